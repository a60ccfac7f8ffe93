"""Look-ups in small tables are permutes, and read nothing beyond the table."""

import re

import numpy as np
import pytest

import lanewise as lw
from cases import random
from differential import interpreted
from guarded import guarded

rng = np.random.default_rng(0)


def checked(kernel, *arguments, target):
    compiled = lw.jit(kernel).compile(*arguments, target=target)
    np.testing.assert_array_equal(compiled.emulate(*arguments), kernel(*arguments), strict=True)
    return compiled


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize(
    ("target", "dtype", "entries", "instruction"),
    [
        ("x86-64-v2", np.uint8, 50, "pshufb"),
        ("x86-64-v3", np.int8, 13, "vpshufb"),
        ("x86-64-v3", np.uint8, 100, "vpshufb"),
        ("x86-64-v3", np.int32, 21, "vperm(ps|d)"),
        ("skylake-avx512", np.uint8, 256, "vpshufb"),
        ("znver4", np.uint8, 63, "vpermb"),
        ("znver4", np.uint8, 256, "vperm[it]2b"),
        ("znver4", np.float16, 32, "vpermw"),
        ("znver4", np.int16, 200, "vperm[it]2w"),
        ("znver4", np.float32, 3, "vperm(ps|d)"),
        ("znver4", np.float32, 200, "vperm[it]2(ps|d)"),
        ("cortex-a72", np.uint8, 9, "tbl"),
        ("cortex-a72", np.uint8, 256, "tbl"),
        ("cortex-a72", np.float32, 11, "tbl"),
        ("neoverse-v1", np.int8, 40, "tbl"),
    ],
)
def test_a_table_is_held_in_registers(target, dtype, entries, instruction, is_known):
    table = guarded(random(rng, dtype, entries), "end")
    ids = (rng.permutation(3 * 259) % entries).astype(np.uint8)
    if is_known:
        compiled = checked(lambda ids: table[ids], ids, target=target)
    else:
        compiled = checked(lambda table, ids: table[ids], table, ids, target=target)
    assert re.search(instruction, compiled.asm)
    assert "gather" not in compiled._listing("llvm")
    assert "slow" not in compiled.explain()


@pytest.mark.parametrize("registers", [1, 2])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_a_host_without_the_permute_emulates_it(dtype, registers):
    table = random(rng, dtype, registers * 64 // np.dtype(dtype).itemsize)
    ids = (rng.permutation(512) % len(table)).astype(np.uint8)
    compiled = checked(lambda table, ids: table[ids], table, ids, target="graniterapids+avx10.2")
    assert ("vpermi2var" if registers == 2 else "permvar") in compiled._listing("llvm")


def colours(palette, ids):
    return palette[ids]


def by_rows(palette, ids):
    return np.take_along_axis(palette.T, ids[:300].reshape(3, -1), 1)


def padded(palette, ids):
    return np.pad(palette[:, 0], 4)[ids + 3]


def backwards(palette, ids):
    return palette[::-1, 1][ids]


@pytest.mark.parametrize("target", ["native", "x86-64-v3", "cortex-a72"])
@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("kernel", [colours, by_rows, padded, backwards])
def test_a_table_may_be_a_view(kernel, side, target):
    palette, ids = guarded(random(rng, np.uint8, 21, 3), side), rng.integers(-21, 21, 333)
    compiled, expected = checked(kernel, palette, ids, target=target), kernel(palette, ids)
    np.testing.assert_array_equal(interpreted(compiled, (palette, ids), expected), expected)
