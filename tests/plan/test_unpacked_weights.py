"""Products whose weights aren't constants, and so are read where they lie at each call."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from differential import interpreted
from emulators import marks_for
from guarded import guarded

TARGETS = [pytest.param(name, marks=marks_for(name)) for name in ["native", "x86-64", "neoverse-v1"]]
rng = np.random.default_rng(0)


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def convolve(image, filters):
    patches = sliding_window_view(image, filters.shape[2:], axis=(0, 1))
    return np.einsum("yxcrs,ocrs->yxo", patches, filters)


@pytest.mark.parametrize("shape", [(32, 16, 3, 3), (21, 13, 3, 2), (18, 9, 2, 2), (5, 3, 5, 1)])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_filters_whose_taps_are_innermost(shape, target, dtype):
    image, filters = (guarded(whole(*each).astype(dtype)) for each in ((9, 8, shape[1]), shape))
    for passed in filters, lw.constant(filters):
        actual = lw.jit(convolve).compile(image, passed, target=target).emulate(image, passed)
        np.testing.assert_array_equal(actual, convolve(image, filters), strict=True)


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 16, 37, 100])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_few_rows_by_big_weights(rows, order):
    def layer(x, w, bias):
        return np.maximum(x @ w + bias, 0)

    x, w, bias = whole(rows, 515), whole(515, 531).copy(order), whole(531)
    kernel, any_rows = lw.jit(layer), lw.jit(layer).compile(lw.Spec(("M", 515), np.float32), w, bias)
    for _ in range(2):
        for call in kernel, any_rows:
            np.testing.assert_array_equal(call(x, w, bias), layer(x, w, bias), strict=True)
        w[::3] += 1


GEMVS = {
    "with a bias": lambda w, x, bias: x @ w.T + bias,
    "gated": lambda w, x, bias: np.maximum(x @ w.T, 0) * (x[::-1] @ w.T > bias),
    "in groups": lambda w, x, bias: np.einsum("gnk,gk->gn", w[: len(w) // 2 * 2].reshape(2, -1, 260), x),
    "joined": lambda w, x, bias: np.concatenate([w @ x[0], w[3:] @ x[1]]),
    "of integers": lambda w, x, bias: w.view(np.int8).astype(np.int32) @ x[0].view(np.int8).astype(np.int32),
}


@pytest.mark.parametrize("name", GEMVS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("count", [1024, 1263])
def test_a_gemv_in_streams(name, target, count):
    arguments = [guarded(each) for each in (whole(count, 260), whole(2, 260), whole(count))]
    compiled = lw.jit(GEMVS[name]).compile(*arguments, target=target)
    np.testing.assert_array_equal(compiled.emulate(*arguments), GEMVS[name](*arguments), strict=True)


@pytest.mark.parametrize("count", [0, 1, 3, 4, 9, 253, 258])
def test_streams_cover_any_number_of_rows_once(count):
    function, arguments = GEMVS["with a bias"], [whole(count, 260), whole(2, 260), whole(count)]
    specs = lw.Spec(("N", 260), np.float32), arguments[1], lw.Spec("N", np.float32)
    compiled, expected = lw.jit(function).compile(*specs), function(*arguments)
    assert "stream" in compiled._listing("plan")
    np.testing.assert_array_equal(compiled(*arguments), expected, strict=True)
    np.testing.assert_array_equal(interpreted(compiled, arguments, [expected], workers=2)[0], expected)
