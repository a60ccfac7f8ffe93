"""Products whose weights aren't constants, and so are read where they lie at each call."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw

rng = np.random.default_rng(0)


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def convolve(image, filters):
    patches = sliding_window_view(image, filters.shape[2:], axis=(0, 1))
    return np.einsum("yxcrs,ocrs->yxo", patches, filters)


@pytest.mark.parametrize("shape", [(32, 16, 3, 3), (21, 13, 3, 2), (3, 9, 2, 2), (40, 8, 5, 1)])
def test_filters_whose_taps_are_innermost(shape):
    kernel, image, filters = lw.jit(convolve), whole(9, 8, shape[1]), whole(*shape)
    for passed in filters, lw.constant(filters):
        np.testing.assert_array_equal(kernel(image, passed), convolve(image, filters), strict=True)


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
