"""Bad kernels and bad indices, through `jit`: each gets an error, and none harms the process."""

import functools
import itertools

import numpy as np
import pytest
from calling import assert_same

import lanewise as lw
from guarded import guarded

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def repeated(step, times):
    def kernel(x):
        for _ in range(times):
            x = step(x)
        return x

    return lw.jit(kernel)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.roots(x[0]), "np.roots"),
        (lambda x: x if x[0, 0] else None, "depends on the data"),
        (lambda x: x + x[:, :5], "broadcast"),
        (lambda x: x[:, 6], "index 6"),
    ],
)
def test_a_refusal_shows_the_users_line_at_every_call(function, cause):
    kernel = lw.jit(function)
    for _ in range(2):
        with pytest.raises(lw.LanewiseError, match=rf"(?s){cause}.*test_bad_input.py:\d+ +\(lambda x"):
            kernel(X)


def test_a_loop_unrolled_100000_times_is_refused_long_before_its_end():
    @lw.jit
    def unrolled(x):
        for turn in itertools.islice(itertools.count(), 100_000):
            assert turn < 11_000
            x = x + turn
        return x

    with pytest.raises(lw.UnsupportedError, match="5,000 array operations"):
        unrolled(X)


def test_reshapes_of_transposes_do_not_grow_without_end():
    with pytest.raises(lw.UnsupportedError, match="chain of reshapes"):
        lw.jit(lambda x: functools.reduce(lambda y, _: y.T.reshape(4, 6), range(200), x))(X)
    for kernel in repeated(lambda x: x.T.reshape(4, 6) + 1, 30), repeated(lambda x: x.T.reshape(4, 6), 200):
        assert_same(kernel(X), kernel.py_func(X))


@pytest.mark.parametrize("edge", ["start", "end"])
@pytest.mark.parametrize("index", [np.int8(-128), np.int32(24), np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_reads_nothing(edge, index):
    table, indices = guarded(X.reshape(-1), edge), np.zeros(40, index.dtype)
    indices[-1] = index
    with pytest.raises(lw.BoundsError, match="size 24"):
        lw.jit(lambda table, indices: table[indices][:1])(table, indices)


def test_any_index_into_an_empty_table_is_out_of_range():
    with pytest.raises(lw.BoundsError, match="size 0"):
        lw.jit(lambda table, indices: table[indices])(guarded(X[0, :0]), np.zeros(1, np.int32))


@pytest.mark.parametrize("side", [2**31, "N"])
def test_a_temporary_whose_size_wraps_round_is_a_memory_error(side):
    column = np.broadcast_to(np.float32(1), 2**31)

    def corner(x):
        return (x[:, None] * x).cumsum(1)[:1, :1]

    kernel = lw.jit(corner)
    if side == "N":
        kernel(column[:3]), kernel(column[:4])
    with pytest.raises(lw.LanewiseError, match="memory"):
        kernel(column)
