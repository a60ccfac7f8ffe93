"""8-bit floats and 4-bit integers, against ml_dtypes."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu, int4, uint4

import lanewise as lw
import workloads
from coded import CODED_TYPES, CODES, WRITABLE, check, check_decoding, check_encoding
from lanewise.agreement import disagreement

TARGETS = ["native", "armv8-a", "a64fx", "sm_80"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_bit_pattern_is_read_exactly(target):
    check_decoding(target)


@pytest.mark.parametrize("target", TARGETS)
def test_conversion_rounds_to_even_and_overflows_as_ml_dtypes_does(target):
    check_encoding(target)


def test_float64_is_rounded_once_and_floats_saturate_to_four_bits():
    just_past_a_tie = np.array([1.0625 + 1e-12, 100.0, -100.0, np.nan, -2.7])
    small, whole = lw.jit(lambda x: (x.astype(float8_e4m3fn), x.astype(int4)))(just_past_a_tie)
    assert (float(small[0]), whole.astype(int).tolist()) == (1.125, [1, 7, -8, 0, -2])


@pytest.mark.parametrize("dtype", [*map(np.dtype, [float8_e4m3fn, float8_e8m0fnu, int4])], ids=str)
def test_moving_viewing_and_mixing(dtype):
    record, table = np.dtype([("scale", dtype), ("values", dtype, 3)]), CODES[::-1].view(dtype)

    def kernel(x, codes, records, scalar):
        changed = x.copy()
        changed[:3] = x[-3:]
        moved = np.concatenate([x[::2], x.reshape(16, 16).T[3]]), x[codes], table[codes], changed, x[5]
        viewed = (codes ^ 1).view(dtype), x.view(np.uint16), records["values"]
        return *moved, *viewed, x.astype(bfloat16), scalar * codes.astype(np.float32)

    check(kernel, CODES.view(dtype), CODES[::-3], CODES.view(record), dtype.type(2))


@pytest.mark.parametrize("dtype", WRITABLE, ids=str)
def test_making_arrays(dtype):
    def kernel(x):
        made = np.zeros(8, dtype)
        made[1], made[4:] = 3, x
        return made, np.full(3, 2, dtype)

    check(kernel, np.arange(4, dtype=np.float32))


@pytest.mark.parametrize(
    "kernel", [lambda x: x + x, lambda x: x.sum(), lambda x: np.tril(x), lambda x: np.pad(x, 1)]
)
@pytest.mark.parametrize(("dtype", "wider"), [(float8_e5m2, "float32"), (uint4, "int32")])
def test_computing_in_them_is_refused_with_the_fix(kernel, dtype, wider):
    with pytest.raises(lw.UnsupportedError, match=rf"Convert it first, with .astype\(np.{wider}\)"):
        lw.jit(kernel)(np.ones((2, 2), dtype))


def test_the_extremes_of_narrow_integers_are_numpys():
    check(lambda x: (x.max(), x.min(), x.argmax()), np.array([[1, 7], [13, 2]]).astype(uint4))


def test_converting_to_a_bare_exponent_is_refused():
    with pytest.raises(lw.UnsupportedError, match="Converting to float8_e8m0fnu"):
        lw.jit(lambda x: x.astype(float8_e8m0fnu))(np.ones(2))


def test_four_bit_weights_are_packed_to_four_bits_for_a_dot_instruction():
    x, w = CODES.view(np.int8).reshape(4, 64), np.resize(CODES[:251], (20, 64)).view(int4)
    compiled = lw.jit(workloads.gemm).compile(x, lw.constant(w), target="neoverse-n1")
    assert disagreement(compiled(x, lw.constant(w)), workloads.gemm(x, w)) is None
    assert "sdot" in compiled.asm
    assert "4 bits an element" in compiled.explain()


def test_repeated_calls_keep_types_of_one_size_apart():
    kernel = lw.jit(lambda x: (x.astype(np.float32), x[::-1]))
    for dtype in [*CODED_TYPES, np.uint8] * 3:
        x = CODES[1:60].view(dtype)
        assert disagreement(kernel(x), kernel.py_func(x)) is None


def test_the_commands_take_them(lanewise):
    arguments = "--arg", "float8_e4m3fn[5,40]", "--arg", "const int4[9,40]"
    assert lanewise("check", "workloads:gemm_float", *arguments, "--target", "native").status == 0
