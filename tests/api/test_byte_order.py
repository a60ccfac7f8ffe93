"""An argument in the other byte order keeps its values, and a view of its bytes is refused."""

import pickle

import numpy as np
import pytest

import lanewise as lw

NATIVE = np.arange(0x0101, 0x0109, dtype=np.uint16)
SWAPPED = NATIVE.astype(NATIVE.dtype.newbyteorder())


def refilled(x):
    y = np.zeros_like(x)
    y[:] = 258
    return y.view(np.uint8)


VIEWS = [
    lambda x: x.view(np.uint8),
    lambda x: x.view(np.uint16),
    lambda x: x[2:].reshape(3, 2).view(np.uint32),
    lambda x: x[::2].copy().view(np.int16),
    refilled,
]


@pytest.mark.parametrize("function", VIEWS)
@pytest.mark.parametrize(
    "passed", [np.asarray, lw.constant, lambda x: pickle.loads(pickle.dumps(lw.constant(x)))]
)
def test_a_view_is_refused_with_its_line_however_warm_the_kernel(function, passed):
    kernel = lw.jit(function)
    for call in kernel, kernel.compile(passed(NATIVE)):
        for _ in range(3):
            np.testing.assert_array_equal(call(passed(NATIVE)), function(NATIVE), strict=True)
            with pytest.raises(
                lw.UnsupportedError, match=r"(?s)`x` is in the other byte order.*\.view\(np\."
            ):
                call(passed(SWAPPED))


def test_a_view_is_refused_when_the_argument_needs_another_layout():
    compiled = lw.jit(VIEWS[0]).compile(NATIVE.reshape(2, 4))
    for passed in np.asarray, lw.constant:
        with pytest.raises(lw.UnsupportedError, match="other byte order"):
            compiled(passed(SWAPPED.reshape(4, 2).T))


def test_another_argument_may_be_viewed():
    def added(x, raw):
        return x + raw[:4].view(np.uint8)

    kernel = lw.jit(added)
    for _ in range(3):
        np.testing.assert_array_equal(kernel(SWAPPED, NATIVE), added(SWAPPED, NATIVE), strict=True)


def test_what_is_converted_to_another_type_may_be_viewed():
    def widened(x):
        return (x.astype(np.uint32) << 16).view(np.float32)

    np.testing.assert_array_equal(lw.jit(widened)(SWAPPED), widened(SWAPPED), strict=True)


def test_a_view_as_the_arguments_own_dtype_is_refused():
    with pytest.raises(lw.UnsupportedError, match="other byte order"):
        lw.jit(lambda x, raw: x + raw.view(x.dtype))(SWAPPED, NATIVE.view(np.uint8))


def test_a_field_that_is_an_array_is_converted_too():
    records = SWAPPED.view([("pair", SWAPPED.dtype, 2)])
    np.testing.assert_array_equal(lw.jit(lambda x: x["pair"] + 1)(records), records["pair"] + 1, strict=True)
    with pytest.raises(lw.UnsupportedError, match="other byte order"):
        lw.jit(VIEWS[0])(records)
