import collections
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

import lanewise as lw

X = np.arange(12, dtype=np.float32).reshape(4, 3)
Pair = collections.namedtuple("Pair", "low high")


@pytest.mark.parametrize(
    "function", [lambda x: np.split(x, 2), lambda x: [-x], lambda x: Pair(x.min(), x + 1)]
)
def test_a_list_or_named_tuple_comes_back_as_one(function):
    kernel = lw.jit(function)
    for _ in range(4):  # the later calls are native
        result = kernel(X)
        assert type(result) is type(function(X))
        assert_equal(result, function(X))
        assert sys.getrefcount(result[-1]) <= 3


@pytest.mark.parametrize(
    "view",
    [
        lambda y: y.T.T,
        lambda y: y[::-1][::-1],
        lambda y: y.T[:, 1],
        lambda y: y[:1].T,
        lambda y: y.T,
        lambda y: y[::2],
        lambda y: y[:, 1],
    ],
)
def test_ascontiguousarray_copies_only_when_numpy_does(view):
    def function(x):
        y = x + 1
        np.ascontiguousarray(view(y))[...] = 0
        return y

    assert_equal(lw.jit(function)(X), function(X))
