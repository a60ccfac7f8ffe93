"""Seeded random programs with loops, branches and writes. The smallest case of each finding is here too."""

import numpy as np
import pytest

import lanewise as lw
from random_programs import Evaluator, assert_same, run_by


def assert_like_python(function, *makers):
    kernel = lw.jit(function)
    for maker in makers * 3:
        ours, theirs = maker(), maker()
        assert_same(kernel(*ours), function(*theirs))
        assert_same(ours, theirs)


def sums_the_positive(x):
    total = 0
    for each in x:
        if each > 0:
            total += each
    return total, max(x[0], 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_result_has_the_type_that_its_path_gave_it(dtype):
    assert_like_python(sums_the_positive, lambda: [np.ones(99, dtype)], lambda: [-np.ones(99, dtype)])


def test_out_takes_such_a_result_in_its_widest_type():
    out = np.ones((), np.float32), np.ones((), np.float32)
    lw.jit(sums_the_positive)(-np.ones(99, np.float32), out=out)
    assert out == (0, 0.5)


@pytest.mark.parametrize("key", [np.s_[:9], np.s_[-9:], np.s_[1:9], np.s_[9::-1], np.s_[:-9:-1], np.s_[-1:1]])
def test_every_slice_of_an_empty_array_is_empty(key):
    assert_like_python(lambda x: x[:0][key] + 1, lambda: [np.ones(3)])


def test_a_remainder_by_a_run_time_size_is_an_index():
    kernel, x = lw.jit(lambda x: x[5 % len(x)] + x[7 % len(x) - len(x)]), np.arange(9) ** 2
    compiled = kernel.compile(lw.Spec("N", x.dtype))
    assert [compiled(x[:n]) for n in (1, 3, 9)] == [kernel.py_func(x[:n]) for n in (1, 3, 9)]


def appends_on_one_side(x):
    x, kept = x + 1, []
    if x[0] > 5:
        return []
    if x[1] > 0:
        kept.append(x[1])
    return kept


def test_a_list_that_was_there_before_the_paths_parted():
    assert_like_python(appends_on_one_side, *(lambda n=n: [np.full(2, n)] for n in (-1, 1, 9)))
    compiled = lw.jit(appends_on_one_side).compile(np.full(2, -1))
    assert run_by(Evaluator, compiled, [np.full(2, -1)]) == []


def steps_by_data(x):
    total = int(np.arange(len(x)).sum())
    for i in range(1, len(x), int(x[0])):
        if i < len(x) - 2:
            total += x[i]
    return total, isinstance(max(x[0], 0.5), np.ndarray)


def test_a_step_from_data_fixes_no_size():
    compiled = lw.jit(steps_by_data).compile(lw.Spec("N", np.int64))
    for x in np.arange(1, 30), np.arange(3, 12), np.arange(50, 52):
        assert_same(compiled(x), steps_by_data(x))
