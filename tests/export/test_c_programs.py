"""Exported programs that write, loop, raise, take trees, and return what the data give a size."""

import re
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_c_calls import Allocate, Release, context
from test_dispatch import COMPILERS, HERE

import lanewise as lw
from c_library import CLibrary
from lanewise.exporter.interface import Status

INT = lw.Spec((), int)


def declared(library, suffix=""):
    return " ".join(re.search(rf"kernel{suffix}\((.*?)\);", library.header, re.DOTALL)[1].split())


def collect(x, state, count):
    kept, total = [], 0
    for i in range(count):
        if x[i] == 0:
            raise ValueError("A zero.")
        if x[i] > 0:
            kept.append(x[i] * state["scale"][0])
            total += i
    state["seen"] += len(kept)
    return {"kept": kept, "total": total}


@pytest.mark.parametrize(("arch", "target"), [("x86_64", "x86-64"), ("aarch64", "armv8.2-a+sve")])
def test_from_c(tmp_path, arch, target):
    one = lw.Spec(1, np.int32)
    specs = lw.Spec("N", np.int32), {"scale": one, "seen": one}, INT
    header, archive = lw.export(collect, *specs, targets=target, directory=tmp_path)
    assert "LW_ERROR_RAISED + 0 is ValueError: A zero." in header.read_text()
    older = re.search(r"#ifndef LW_COMMON_DEFINED.*?#endif", header.read_text(), re.DOTALL)[0]
    (tmp_path / "older.h").write_text(f"#include <stddef.h>\n#include <stdint.h>\n{older}\n")
    command = [COMPILERS["gcc"].format(arch=arch), "-std=c99", "-Wall", "-Wextra", "-Werror", "-static"]
    subprocess.run(
        [*command, f"-I{tmp_path}", HERE / "programs.c", archive, "-o", tmp_path / "main"], check=True
    )
    printed = subprocess.check_output([f"qemu-{arch}", "-cpu", "max", tmp_path / "main"], text=True)
    assert printed.splitlines() == ["0 3 30 50 0 103 6", "1 3", "1", "1", "1"]


def test_arguments_are_written_and_only_those_may_not_overlap():
    def kernel(u, a, b, steps, repeats):
        for _ in range(steps * repeats):
            u[1:] = (u[:-1] + a[1:] * b[1:]) % 11

    vector = lw.Spec("N", np.int64)
    library = CLibrary(kernel, vector, vector, vector, INT, 2)
    assert declared(library).startswith(
        "int64_t *u, const int64_t *a, const int64_t *b, int64_t steps, int64_t N"
    )
    for steps in (-3, 0, 1, 40):
        u, expected, a = np.arange(20), np.arange(20), np.arange(20) % 3
        kernel(expected, a, a, steps, 2)
        assert library(u, a, a, steps, 20, None) == Status.OK
        assert_array_equal(u, expected)
    for given in [(u, a, u[9:]), (u[9:], u, a), (None, a, a)]:
        assert library(*given, 1, 10, None) == Status.POINTER
    assert library(u[:10], u[10:], a, 0, 10, None) == Status.OK


@dataclass
class Layer:
    w: object
    unused: object
    h: object

    def step(self, x):
        self.h[...] = self.h + x @ self.w
        return self.h


def test_trees_flatten_in_order():
    def kernel(layers, x):
        return {"last": [each.step(x) for each in layers][-1], "nothing": None, "sums": (x.sum(), len(x))}

    layer = Layer(lw.Spec((4, 3), np.int32, constant=True), lw.Spec("U", np.int8), lw.Spec(3, np.int32))
    library = CLibrary(kernel, [layer, layer], lw.Spec(4, np.int32))
    names = "packed layers_0_unused layers_0_h layers_1_unused layers_1_h x out0 out1 out2 U context"
    assert re.findall(r"(\w+)(?:,|$)", declared(library)) == names.split()
    x, w = np.arange(4, dtype=np.int32), np.arange(24, dtype=np.int32).reshape(2, 4, 3)
    h, last, sums = np.ones((2, 3), np.int32), np.zeros(3, np.int32), np.zeros(2, np.int64)
    packed = library.packed(list(w))
    assert library(packed, None, h[0], None, h[1], x, last, sums[:1], sums[1:], 0, None) == Status.OK
    assert_array_equal([*h, last], 1 + (x @ w)[[0, 1, 1]])
    assert list(sums) == [6, 4]


def test_an_example_in_a_tree_stands_for_a_contiguous_array():
    library = CLibrary(lambda pair: pair[1] - pair[0], (np.ones((3, 2)).T, np.ones((2, 6))[:, ::2]))
    x, out = np.arange(12.0).reshape(2, 2, 3) ** 2, np.zeros((2, 3))
    assert library(*x, out, None) == Status.OK
    assert_array_equal(out, x[1] - x[0])


def test_a_method_takes_the_specs_of_its_instance():
    layer = Layer(np.eye(2), None, lw.Spec(2, np.float64))
    library, h, out = CLibrary(lw.jit(layer.step), lw.Spec(2, np.float64)), np.ones(2), np.zeros(2)
    assert library(h, np.array([2.0, 3.0]), out, None) == Status.OK
    assert_array_equal([h, out], [[3, 4], [3, 4]])


@pytest.fixture(scope="module")
def corner():
    return CLibrary(
        lambda x, ends: (x[: ends[0], :, : ends[1]] + 1, x.sum() // int(ends[2])),
        lw.Spec((4, "N", 5), np.int64),
        lw.Spec(3, np.int64),
    )


@pytest.mark.parametrize(
    ("ends", "capacity", "status"),
    [
        ((3, 2, 1), 6, Status.OK),
        ((3, 0, 1), 0, Status.OK),
        ((3, 2, 1), 5, Status.CAPACITY),
        ((3, 2, 1), -1, Status.SIZE),
        ((3, 2, 1), 2**62, Status.SIZE),
    ],
)
def test_a_result_that_the_data_size_takes_a_capacity(corner, ends, capacity, status):
    x, memory, blocks = np.arange(40).reshape(4, 2, 5), np.full(30, -1), {}
    lengths, total, out = memory[:2], memory[2:3], memory[3:]

    def allocate(user, size):
        block = np.empty(size, np.uint8)
        return blocks.setdefault(block.ctypes.data, block).ctypes.data

    services = context(allocate=Allocate(allocate), release=Release(lambda user, at: blocks.pop(at)))
    assert corner(x, np.array(ends), out, capacity, lengths, total, 2, services) == status
    expected = [*ends[:2], x.sum(), *(x[: ends[0], :, : ends[1]] + 1).ravel()]
    written = {Status.OK: len(expected), Status.CAPACITY: 2, Status.SIZE: 0}[status]
    assert list(memory) == expected[:written] + [-1] * (30 - written)
    assert not blocks


def test_its_pointers_are_checked(corner):
    x, ends, memory = np.arange(40), np.array([1, 1, 1]), np.zeros(30, np.int64)
    assert "int64[out0_length[0], N, out0_length[1]]" in corner.header
    for out, lengths in [(None, memory[20:]), (memory, None), (memory, memory[11:]), (x, memory)]:
        assert corner(x, ends, out, 6, lengths, memory[29:], 2, None) == Status.POINTER


def test_each_raise_has_a_code_of_its_own():
    def kernel(x):
        if x[0] < 0:
            raise KeyError("*/ low")
        if x[0] > 9:
            raise OverflowError
        return 6 // int(x[0])

    library, out = CLibrary(kernel, lw.Spec(1, np.int64)), np.zeros(1, np.int64)
    codes = {name: int(n) for n, name in re.findall(r"RAISED \+ (\d) is (\w+)", library.header)}
    expected = [
        Status.RAISED + codes["KeyError"],
        Status.RAISED + codes["OverflowError"],
        Status.INDEX,
        Status.OK,
    ]
    assert [library(np.array([each]), out, None) for each in (-1, 10, 0, 2)] == expected
    assert (len(set(expected)), out) == (4, 3)


def rebinds(layer, x):
    layer.h = layer.h + x


@pytest.mark.parametrize(
    ("kernel", "specs", "message"),
    [
        (rebinds, [Layer(0, 0, lw.Spec(2, float)), 1], "binds 'h' anew"),
        (Layer.step, [Layer(np.eye(2), 0, np.ones(2)), np.ones(2)], "self.h[...] ="),
        (lambda pair: pair[0] * pair[1], [(np.ones(2), INT)], "`pair[1]` is a run-time int"),
        (lambda pair: pair[0], [(np.ones(2, ">f4"),)], "`pair[0]` is in the other byte order"),
    ],
)
def test_what_c_has_no_place_for_is_refused(tmp_path, kernel, specs, message):
    with pytest.raises(lw.LanewiseError, match=re.escape(message)):
        lw.export(kernel, *specs, targets="native", directory=tmp_path, name="kernel")
