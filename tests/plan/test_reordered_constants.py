"""A constant that the lanes would gather is packed in their order."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from lanewise.agreement import Reference, disagreement


def depthwise(x, w):
    windows = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), axis=(0, 1))
    return np.einsum("hwcrs,crs->hwc", windows, w)


def test_a_filter_with_its_channels_first_is_not_gathered():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((7, 9, 37), np.float32), rng.standard_normal((37, 3, 3), np.float32)
    for weights in w, lw.constant(w):
        compiled = lw.jit(depthwise).compile(x, weights, target="znver4")
        assert not disagreement(compiled.emulate(x, weights), Reference(depthwise, [x, w]))
        assert "one at a time" not in compiled.explain().rpartition("one pass")[2]
        assert ("prepare:" in compiled._listing("plan")) == (weights is not w)
