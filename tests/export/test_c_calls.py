"""What an exported function does with its arguments and its context, on this machine."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
import workloads
from c_library import CLibrary
from cases import random
from lanewise.agreement import disagreement
from lanewise.exporter.interface import Status

rng = np.random.default_rng(3)
M, K, N = 70, 1100, 130
WEIGHTS = random(rng, np.int8, 48, 64)

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
ParallelFor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, Task, ctypes.c_void_p, ctypes.c_int64)
Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Context(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        ("parallel_for", ParallelFor),
        ("allocate", Allocate),
        ("release", Release),
        ("user", ctypes.c_void_p),
    )


def context(**fields):
    return ctypes.pointer(Context(**fields))


def layer(x, w, bias, scale):
    return workloads.gemm(x, w).astype(np.float32) * scale + bias


@pytest.fixture(scope="module")
def library():
    w, scale = lw.Spec(("N", "K"), np.int8, constant=True), lw.Spec("N", np.float32, constant=True)
    return CLibrary(layer, lw.Spec(("M", "K"), np.int8), w, lw.Spec("N", np.float32), scale)


class Layer:
    """Good arguments, of which a call replaces some."""

    def __init__(self, library):
        self.library = library
        x, w = random(rng, np.int8, M, K), random(rng, np.int8, N, K)
        bias, scale = random(rng, np.float32, 2, N)
        self.expected, self.constants = layer(x, w, bias, scale), [w, scale]
        self.out = np.zeros((M, N), np.float32)
        packed = library.packed(self.constants, K, N)
        self.arguments = dict(x=x, packed=packed, bias=bias, out=self.out, M=M, K=K, N=N, context=None)  # noqa: C408

    def __call__(self, **changes):
        return self.library(*(self.arguments | changes).values())

    def succeeds(self, **changes):
        self.out.fill(0)
        return self(**changes) == Status.OK and disagreement(self.out, self.expected) is None


@pytest.fixture
def call(library):
    return Layer(library)


def test_the_header_names_each_status(library):
    listed = re.findall(r"LW_(?:ERROR_)?(\w+) = (\d+)", library.header)
    assert {name: int(number) for name, number in listed} == {status.name: status for status in Status}


def test_the_packed_buffer_holds_all_the_constants(call):
    for constant in call.constants:
        constant.fill(0)
    assert call.succeeds()
    assert call.succeeds(context=context())


@pytest.mark.parametrize("offset", [1, 24, 63])
def test_a_packed_buffer_may_lie_anywhere_and_move(call, library, offset):
    size = len(call.arguments["packed"])
    memory = np.full(size + 128, 0xA5, np.uint8)
    packed = memory[offset : offset + size]
    assert library(*call.constants, packed, K, N, None, suffix="_pack") == Status.OK
    assert set(memory[:offset]) == set(memory[offset + size :]) == {0xA5}
    assert call.succeeds(packed=packed)
    assert call.succeeds(packed=packed.copy())


def test_a_buffer_that_was_not_packed_for_the_call_is_refused(call):
    assert call(packed=None) == Status.PACKED
    assert call(packed=call.constants[0]) == Status.PACKED
    assert call(N=N - 1) == call(K=K - 1) == Status.PACKED
    assert not call.out.any()


@pytest.mark.parametrize(
    "sizes", [{"M": -1}, {"K": -(2**63)}, {"M": 2**62}, {"M": 2**32, "K": 2**32}, {"N": 2**55}]
)
def test_negative_and_overflowing_sizes_are_refused(call, sizes):
    assert call(**sizes) == Status.SIZE
    assert not call.out.any()


@pytest.mark.parametrize("sizes", [(-1, N), (2**40, 2**40)])
def test_packing_refuses_such_sizes_too(call, library, sizes):
    assert library(*sizes, suffix="_packed_size") == 0
    assert library(*call.constants, call.arguments["packed"], *sizes, None, suffix="_pack") == Status.SIZE
    assert call.succeeds()


def test_null_and_overlapping_arrays_are_refused_unless_empty(call, library):
    assert call(x=None) == call(out=None) == call(bias=call.out[-1]) == Status.POINTER
    assert library(*call.constants, None, K, N, None, suffix="_pack") == Status.POINTER
    assert call(x=None, out=None, M=0) == Status.OK


@pytest.mark.parametrize("threads", [-1, 1, 3, 2**62])
def test_the_callers_parallel_for_shares_the_work(call, threads):
    counts = []

    def backwards(user, task, closure, count):
        counts.append((user, count))
        for index in reversed(range(count)):
            task(closure, index)

    assert call.succeeds(context=context(threads=threads, parallel_for=ParallelFor(backwards), user=42))
    assert bool(counts) == (threads > 1)
    assert all(user == 42 and 2 <= count <= threads for user, count in counts)
    assert call.succeeds(context=context(threads=threads))


def outer_products(x, y):
    """Its temporary can be far bigger than its arguments."""
    products = np.cumsum((x[:, None] * y).reshape(-1))
    return products[::2].sum() + products.max(initial=0)


@pytest.fixture(scope="module")
def hungry():
    return CLibrary(outer_products, lw.Spec("A", np.int64), lw.Spec("B", np.int64))


@pytest.mark.parametrize("offset", [0, 1, 63])
def test_the_callers_allocator_may_give_any_address(hungry, offset):
    x, out, blocks, released = np.arange(90), np.zeros((), np.int64), {}, []

    def allocate(user, size):
        memory = np.full(size + 192, 0xA5, np.uint8)
        start = -memory.ctypes.data % 64 + offset
        blocks[memory.ctypes.data + start] = memory[:start], memory[start + size :]
        return memory.ctypes.data + start

    release = Release(lambda user, memory: released.append(memory))
    assert hungry(x, x, out, 90, 90, context(allocate=Allocate(allocate), release=release)) == Status.OK
    assert out == outer_products(x, x)
    assert released == list(blocks) != []
    assert all((guard == 0xA5).all() for guards in blocks.values() for guard in guards)
    assert hungry(x, x, out, 90, 90, context(allocate=Allocate(allocate))) == Status.OK


def test_a_temporary_that_is_too_big_gives_an_error(hungry):
    x, out = np.arange(90), np.zeros((), np.int64)
    assert hungry(x, x, out, 90, 90, context(allocate=Allocate(lambda user, size: None))) == Status.MEMORY
    assert hungry(x, x, out, 2**31, 2**31, None) == Status.SIZE


def test_scalars_go_by_value_and_ints_are_fixed():
    def kernel(x, gain, shift, flip, half, steps, bias=0.5):
        y = np.where(flip, -x, x) * gain + shift
        return y * steps + bias, x.astype(bfloat16), x.sum() * half

    x = random(rng, np.int8, 9, 5) / np.float32(8)  # every order of the sum is exact
    scalars = [np.float32(1.5), np.int8(-3), np.True_, np.float16(0.25)]
    library = CLibrary(kernel, np.asfortranarray(x), *scalars, 4)
    by_value = [ctypes.c_float(1.5), ctypes.c_int8(-3), ctypes.c_bool(True), ctypes.c_uint16(0x3400)]
    expected = tuple(map(np.asarray, kernel(x, *scalars, 4, 2.0)))
    outs = tuple(map(np.zeros_like, expected))
    assert library(x, *by_value, ctypes.c_double(2.0), *outs, None) == Status.OK
    assert disagreement(outs, expected) is None
    declared = "float gain, int8_t shift, bool flip, uint16_t half, double bias, float *out0, uint16_t *out1,"
    assert declared in " ".join(library.header.split())


def test_what_the_trace_assumed_is_checked_and_so_are_indices():
    def kernel(table, rows, offsets):
        return table[rows] + offsets[:, None]

    library = CLibrary(kernel, lw.Spec(("V", 4), np.int32), lw.Spec("R", np.int32), lw.Spec("S", np.int32))
    table, rows, out = random(rng, np.int32, 6, 4), np.array([5, 0, -1], np.int32), np.zeros((3, 4), np.int32)
    assert library(table, rows, rows, out, 6, 3, 2, None) == Status.SIZE
    assert library(table, rows, rows, out, 5, 3, 3, None) == Status.INDEX
    assert not out.any()
    assert library(table, rows, rows, out, 6, 3, 3, None) == Status.OK
    np.testing.assert_array_equal(out, kernel(table, rows, rows))
    assert "It needs R - S == 0" in library.header


def test_captured_weights_are_in_the_library_and_threads_may_race_to_the_first_call():
    library = CLibrary(lambda x: workloads.gemm(x, WEIGHTS), lw.Spec(("M", 64), np.int8))
    x, outs = random(rng, np.int8, 20, 64), np.zeros((8, 20, 48), np.int32)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda out: library(x, out, 20, None), outs)) == {Status.OK}
    assert (outs == workloads.gemm(x, WEIGHTS)).all()
    assert "kernel_pack" not in library.header
