"""A constant is a snapshot, whoever else can write its array's memory."""

import mmap
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw


def locked(array):
    array.flags.writeable = False
    return array


def with_an_earlier_view(array):
    view = array.view()
    return locked(array), view


def over_a_bytearray(array):
    memory = bytearray(array)
    return np.ndarray(array.shape, array.dtype, memoryview(memory).toreadonly()), np.frombuffer(memory, "f4")


def over_a_shared_mapping(array):
    writable = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes))
    writable[:] = array
    view = writable.view()
    return locked(writable), view


# Each gives an array of ones, and a way to write its memory.
ALIASES = {
    "writable": lambda array: (array, array),
    "read-only view": lambda array: (locked(array.view()), array),
    "broadcast": lambda array: (np.broadcast_to(array[0], array.shape), array),
    "as_strided": lambda array: (np.lib.stride_tricks.as_strided(array, writeable=False), array),
    "earlier view": with_an_earlier_view,
    "bytearray": over_a_bytearray,
    "shared mapping": over_a_shared_mapping,
}


@pytest.mark.parametrize("alias", ALIASES)
def test_a_later_write_does_not_reach_a_constant(alias):
    given, writable = ALIASES[alias](np.ones((64, 64), np.float32))
    kernel, w, x = lw.jit(lambda x, w: x @ w.T), lw.constant(given), np.ones((8, 64), np.float32)
    kernel(x, w)
    writable[:] = 2
    assert given[0, 0] == 2
    np.testing.assert_array_equal(kernel(x, w), 64)
    np.testing.assert_array_equal(kernel.py_func(x, w), 64)


@pytest.mark.parametrize(("mode", "shares"), [("r", True), ("r+", False), ("c", False)])
def test_only_a_file_mapped_for_reading_is_used_where_it_lies(tmp_path, mode, shares):
    np.save(tmp_path / "w.npy", np.ones((4, 8), np.float32))
    mapped = locked(np.load(tmp_path / "w.npy", mmap_mode=mode)[1:].view(np.uint8))
    assert np.shares_memory(lw.constant(mapped), mapped) == shares


def resident_kb(path):
    smaps = Path("/proc/self/smaps").read_text()
    return int(smaps.partition(str(path))[2].partition("Rss:")[2].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapped_file_leaves_memory_once_it_is_packed_and_can_still_be_read(tmp_path):
    weights = np.random.default_rng(0).integers(-9, 9, (1024, 1024)).astype(np.float32)
    np.save(path := tmp_path / "w.npy", weights)
    w, x = lw.constant(np.load(path, mmap_mode="r")), weights[:16]
    np.testing.assert_array_equal(lw.jit(lambda x, w: x @ w.T)(x, w), x @ weights.T)
    assert resident_kb(path) < 256
    np.testing.assert_array_equal(w, weights)
    assert resident_kb(path) >= 4096


MODEL = """
import re, sys, numpy as np, lanewise as lw
from lanewise.runtime import packing

def llvm_kb():
    return int(re.search(r"(?s) r-xp [^\\n]*libllvmlite.*?Rss: +(\\d+)", open("/proc/self/smaps").read())[1])

packing.MODEL_BYTES, x, kernel = 1, np.ones((4, 64), np.float32), lw.jit(lambda x, w: x @ w.T)
w = lw.constant(np.load(sys.argv[1], mmap_mode="r"))
for _ in range(3):
    assert (kernel(x, w) == 64).all()
print(llvm_kb())
assert (lw.jit(lambda x: x + 1)(x) == 2).all()
print(llvm_kb())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_models_weights_take_the_room_of_llvm_until_another_kernel_compiles(tmp_path):
    np.save(path := tmp_path / "w.npy", np.ones((64, 64), np.float32))
    decoding, compiling = map(int, subprocess.check_output([sys.executable, "-c", MODEL, path]).split())
    assert decoding < compiling * 2 / 3


def test_bytes_are_used_where_they_lie():
    array = np.frombuffer(bytes(64), np.float32).reshape(4, 4)
    assert np.shares_memory(lw.constant(array), array)


def test_a_constant_does_not_share_the_buffers_that_it_is_unpickled_from():
    buffers = []
    data = pickle.dumps(lw.constant(np.ones(64)), 5, buffer_callback=buffers.append)
    (received,) = map(bytearray, buffers)
    copy = pickle.loads(data, buffers=[received])
    received[:8] = bytes(8)
    np.testing.assert_array_equal(copy, 1)


def test_a_constant_cannot_be_made_writable():
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(lw.constant(np.ones(4))).flags.writeable = True


def test_constant_takes_an_array_or_a_constant():
    made = lw.constant(np.ones(4))
    assert lw.constant(made) is made
    with pytest.raises(lw.ArgumentError, match="not list"):
        lw.constant([1, 2])
