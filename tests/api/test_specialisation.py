import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calling import add, assert_same, check_cold_and_warm, gemm, integers, python_frames_in

import lanewise as lw
from lanewise.api.generalise import EXACT_CONSTANT_SHAPES, History
from lanewise.api.matching import exact_pattern
from lanewise.costs.classes import BATCH_CLASSES
from lanewise.ir.index import Size


def patterns_after(*calls):
    history = History()
    for values in calls:
        exact = [exact_pattern(value, "") for value in values]
        patterns = history.guess(exact, by_class=False).patterns
        history.record(exact)
    return patterns


def test_only_sizes_that_change_become_run_time_sizes():
    a, b = patterns_after([np.empty((4, 4)), np.empty((4, 9))], [np.empty((5, 4)), np.empty((5, 6))])
    assert a.shape[1] == 4
    assert isinstance(a.shape[0], Size)
    assert a.shape[0] is b.shape[0] is not b.shape[1]


def test_one_row_after_many_stays_exact_but_not_for_ever():
    rows, position = patterns_after([np.empty((5, 4)), 0], [np.empty((1, 4)), 5])
    assert rows.shape == (1, 4)
    assert isinstance(position.value, Size)
    (late,) = patterns_after(*([np.empty(shape)] for shape in [(2, 2), (1, 3), (3, 1), (1, 1)]))
    assert all(isinstance(size, Size) for size in late.shape)


def test_a_strided_array_keeps_its_unit_stride():
    (pattern,) = patterns_after([np.empty((4, 9))[:, :3]], [np.empty((4, 7))[:, :3]])
    assert isinstance(pattern.layout[0], Size)
    assert pattern.layout[1] == 8


def test_the_shapes_of_the_first_constants_stay_exact():
    calls = [[lw.constant(np.empty(size))] for size in range(1, EXACT_CONSTANT_SHAPES + 3)]
    assert patterns_after(*calls[:EXACT_CONSTANT_SHAPES])[0].shape == (EXACT_CONSTANT_SHAPES,)
    assert isinstance(patterns_after(*calls)[0].shape[0], Size)


def test_a_hundred_batch_sizes_cost_a_few_compiles_and_run_no_python():
    kernel, w = lw.jit(gemm), lw.constant(integers(24, 40, dtype=np.int8))
    for rows in range(100):
        x = integers(rows, 40, dtype=np.int8, seed=rows)
        frames, result = python_frames_in(lambda x=x: kernel(x, w))
        assert_same(result, gemm(x, w))
    assert frames == []
    assert len(kernel._specialisations) <= 3 + len(BATCH_CLASSES)


def test_a_hundred_positions_cost_a_few_compiles():
    kernel, table = lw.jit(lambda table, position: table[position] + position), integers(100, 8)
    for position in range(100):
        assert_same(kernel(table, position), table[position] + position)
    assert len(kernel._specialisations) <= 3
    for position in (100, 2**62, -(2**63), 2**70):
        with pytest.raises(lw.LanewiseError):
            kernel(table, position)


def test_conditions_and_shared_sizes_are_checked_when_warm():
    kernel = lw.jit(lambda a, b: (a + b).reshape(-1, 4).sum(1))
    for size in (8, 12, 16):
        check_cold_and_warm(kernel, integers(size), integers(size))
    with pytest.raises(lw.ShapeError):
        kernel(integers(10), integers(10))
    with pytest.raises(lw.ShapeError):
        kernel(integers(16), integers(12))
    check_cold_and_warm(kernel, integers(16), integers(1))


def test_a_branch_on_a_size_compiles_each_side():
    kernel = lw.jit(lambda x: x + 1 if len(x) > 5 else x - 1)
    for size in (2, 3, 9, 4, 12):
        check_cold_and_warm(kernel, integers(size))


def test_threads_that_call_a_cold_kernel_compile_it_once():
    kernel, x = lw.jit(add), integers(50)
    with ThreadPoolExecutor(4) as callers:
        for result in callers.map(lambda _: kernel(x, x), range(100)):
            assert_same(result, x * 2)
    assert len(kernel._specialisations) == 1


def packed_buffers(kernel):
    tables = [each.executor.packs.table for each in kernel._specialisations]
    return {id(buffers[0]): buffers[0] for table in tables for buffers in table.values()}


def test_a_constant_is_packed_once_and_freed_with_its_packing():
    kernel = lw.jit(gemm)
    weights = [lw.constant(integers(48, 64, dtype=np.int8, seed=seed)) for seed in range(2)]
    for rows in (30, 1, 50, 30):
        for number in range(2):
            check_cold_and_warm(kernel, integers(rows, 64, dtype=np.int8), weights[number])
    packed = list(map(weakref.ref, packed_buffers(kernel).values()))
    assert len(packed) == 2
    weights.pop()
    assert [each() is None for each in packed] == [False, True]


def test_a_new_constant_never_gets_a_dead_ones_packing():
    kernel, x = lw.jit(gemm), integers(8, 32, dtype=np.int8)
    for seed in range(20):
        w = integers(16, 32, dtype=np.int8, seed=seed)
        assert_same(kernel(x, lw.constant(w)), gemm(x, w))


def test_kernels_that_capture_different_tables_pack_separately():
    def lookup(table):
        return lw.jit(lambda x, w: gemm(x, table[w & 15]))

    x, w = integers(8, 32, dtype=np.int8), lw.constant(integers(16, 32, dtype=np.int8))
    kernels = [lookup(integers(16, dtype=np.int8, seed=seed)) for seed in range(2)]
    for kernel in kernels:
        check_cold_and_warm(kernel, x, w)


def test_a_kernel_can_call_a_kernel_and_capture_a_constant():
    inner, w = lw.jit(gemm), lw.constant(integers(16, 32, dtype=np.int8))
    outer = lw.jit(lambda x: inner(x, w) + 1)
    check_cold_and_warm(outer, integers(8, 32, dtype=np.int8), reference=lambda x: gemm(x, w) + 1)


def test_a_kernel_is_freed():
    kernel = lw.jit(add)
    check_cold_and_warm(kernel, integers(3), integers(3))
    library = weakref.ref(kernel._specialisations[0].executor.library)
    del kernel
    gc.collect()
    assert library() is None


def test_a_constant_acts_as_a_read_only_array():
    array = integers(3, 4)
    w = lw.constant(array)
    assert_same((1 + w.T @ w)[0] * w[len(w) - 1], (1 + array.T @ array)[0] * array[2])
    assert_same(np.asarray(pickle.loads(pickle.dumps(w))), array)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(w)[0] = 1
