"""What each of a target's features changes, and what a kernel does without it."""

import re

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
import workloads
from cases import random
from lanewise.isa.spirv import DOTS
from lanewise.runtime.vulkan.device import present_hardware
from lanewise.spirv import Module, TensorType
from vulkan_tools import BARE, BUFFERS, TENSORS, agreeing, needs_lavapipe

pytestmark = needs_lavapipe


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_same_bits(function, arguments, target):
    with np.errstate(all="ignore"):
        results = agreeing(function, arguments, target)(*arguments)
        for got, wanted in zip(results, function(*arguments), strict=True):
            np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))


@pytest.mark.parametrize("row", DOTS, ids=lambda row: row.signature)
def test_each_row(row, rng):
    a, b = (random(rng, dtype, 50, 8) for dtype in row.operands)
    a[:2], b[:2] = ([[np.iinfo(dtype).min], [np.iinfo(dtype).max]] for dtype in row.operands)
    compiled = agreeing(lambda a, b: np.vecdot(a, b, dtype=np.int32), [a, b], "vulkan1.3+dotprod")
    assert set(re.findall(r"= (Op\w+Dot) ", compiled.asm)) == {row.name}
    assert Module.from_bytes(compiled.binary).capabilities == {
        "Shader",
        "DotProduct",
        "DotProductInput4x8BitPacked",
    }


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2", "1.4"])
def test_each_version_of_vulkan(version, rng):
    def scaled(a, b):
        return (np.vecdot(a, b, dtype=np.int32).astype(np.float32) / 1024).astype(np.float16)

    arguments = [random(rng, np.int8, 5, 64) for _ in range(2)]
    agreeing(scaled, arguments, f"vulkan{version}+int16+fp16+dotprod{'+subgroups' * (version > '1.0')}")


@pytest.mark.parametrize(
    ("function", "feature"),
    [
        (lambda x: x.astype(np.int8).sum(), "int64"),
        (lambda x: x.argmax(), "int64"),
        (lambda x: x.astype(np.float64), "fp64"),
        (lambda x: (x.astype(np.float64).sum() / 3).astype(np.float32), "fp64"),
    ],
)
def test_what_a_target_cannot_express_is_refused(function, feature):
    x = np.arange(9, dtype=np.float32)
    with pytest.raises(lw.TargetError, match=f"needs the feature {feature}"):
        lw.jit(function).compile(x, target=BARE)
    agreeing(function, [x], f"{BARE}+{feature}")


def test_a_missed_dot_names_the_feature(rng):
    arguments = [random(rng, np.int8, 9, 16)] * 2
    assert "+dotprod" in lw.jit(workloads.gemm).compile(*arguments, target=BARE).explain()
    with pytest.raises(lw.UnsupportedError, match=r"\+dotprod"):
        lw.jit(workloads.gemm, strict=True).compile(*arguments, target=BARE)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_arithmetic_in_words(dtype, rng):
    def arithmetic(a, b, count):
        wide = a + b, a - b, a * b, a // (b | 1), a << count, a >> count, np.minimum(a, b), abs(a) ^ -b
        halves = [half.astype(np.uint32) for value in wide for half in (value, value >> 32)]
        whole = (a >> 2).astype(np.float32).astype(dtype) >> 20
        return (
            np.stack(halves),
            np.stack([a < b, a <= b, a == b]),
            np.bitwise_count(a),
            a.astype(np.float32),
            whole.astype(np.int32),
        )

    a, b = (random(rng, dtype, 301) >> rng.integers(0, 64, 301).astype(dtype) for _ in range(2))
    a[:4], b[:4] = [0, 2**32, 2**63 - 1, 2**40 + 2**16 + 1], [0, 2**32, 1, 2**32 - 1]
    assert_same_bits(arithmetic, [a, b, rng.integers(0, 70, 301).astype(dtype)], BARE)


def test_float64_narrows_without_fp64(rng):
    x = rng.standard_normal(200) * 10.0 ** rng.integers(-30, 42, 200)
    x[:8] = (
        0,
        np.inf,
        -np.inf,
        np.nan,
        1 + 2.0**-24,
        1 + 2.0**-24 + 2.0**-50,
        1 + 3 * 2.0**-24,
        1 + 2.0**-11 + 2.0**-40,
    )
    assert_same_bits(lambda x: (x.astype(np.float32), x.astype(np.float16)), [x], BARE)
    agreeing(lambda x, alpha: x * alpha, [np.arange(5, dtype=np.float32), 0.1], BARE)


@pytest.mark.parametrize("target", [BARE, BUFFERS], ids=["bare", "buffers"])
def test_16_bit_floats_convert_exactly(target):
    def convert(half, wide):
        return half.astype(np.float32), wide.astype(np.float16), wide.astype(ml_dtypes.bfloat16)

    half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        low = half.astype(np.float32)
        ties = (low + np.roll(low, 1)) / 2
        wide = np.concatenate(
            [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([65520, 1e9])]
        )
    assert_same_bits(convert, [half, wide], target)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_narrow_lanes_do_not_disturb_their_neighbours(dtype, rng):
    def mix(a, b):
        return a + b, (a >> 3) - (b & 15), a[1:] * b[:-1], abs(a[::3]), a > b

    assert_same_bits(mix, [random(rng, dtype, 203) for _ in range(2)], BARE)


def test_math_functions_without_features(rng):
    def functions(x):
        return np.sin(x * 1e4), np.exp(x), np.log(abs(x)), np.tanh(x), lw.erf(x), np.maximum(x, 0)

    x = np.float32([*rng.standard_normal(50) * 4, np.nan, np.inf, -np.inf, 0, 1e30])
    got = lw.jit(functions, target=BARE)(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, functions(x), rtol=1e-6)


def test_indices_are_checked_and_tables_are_bound(rng):
    table = np.arange(16, dtype=np.int8) * 7
    values, places = random(rng, np.float16, 37), rng.integers(-37, 37, 50)
    compiled = agreeing(lambda values, places: (values[places], table[places & 15]), [values, places], BARE)
    places[20] = 2**32
    with pytest.raises(lw.BoundsError):
        compiled(values, places)


def test_an_index_that_is_a_large_value():
    def steps(x):
        return np.arange(0, len(x) * 10**11, 10**11) // 7 + x

    agreeing(steps, [np.arange(9)], BUFFERS)


def test_sizes_past_32_bits_are_refused():
    with pytest.raises(lw.UnsupportedError, match="32 bits"):
        lw.jit(lambda x: x + 1).compile(lw.Spec((2**16, 2**16), np.int8), target=BARE)
    row = lw.Spec(("N",), np.int32)
    compiled = lw.jit(lambda x: (x[:, None] ^ x).max()).compile(row, target=BARE)
    with pytest.raises(lw.UnsupportedError, match="32 bits"):
        compiled(np.zeros(2**17, np.int32))


def test_more_workgroups_than_fit_across(rng, monkeypatch):
    monkeypatch.setitem(present_hardware().facts, "maxComputeWorkGroupCount", [7, 65535, 65535])
    rows = random(rng, np.int8, 3001, 8)
    agreeing(lambda rows: rows.max(-1), [rows], BUFFERS, [lw.Spec(("M", 8), np.int8)])


def test_explain_says_what_stays_a_buffer(rng):
    def kernel(plain, blocks, turned, wide, deep, pieces, half):
        total = plain.sum() + blocks["d"].astype(np.float32).sum() + deep.sum()
        return turned + wide.astype(np.float32), pieces.view(np.uint8)[1::4], half * 2, total

    arguments = [
        random(rng, np.float32, 3, 5),
        random(rng, workloads.Q8_0, 3),
        random(rng, np.float32, 5, 3).T,
        rng.integers(9, size=5),
        random(rng, np.float32, 2, 1, 2, 1, 2),
        random(rng, np.int32, 6),
        random(rng, np.float16, 6),
    ]
    compiled = agreeing(kernel, arguments, "vulkan1.3+int8+arm-tensors")
    for line in (
        "plain is a tensor: !spirv.arm.tensor<?x?xf32>",
        "blocks stays a buffer: its elements are records",
        "turned stays a buffer: it isn't C-contiguous",
        "wide stays a buffer",
        "deep stays a buffer: it has rank 5",
        "pieces stays a buffer: the kernel takes its elements apart",
        "half stays a buffer: a tensor of float16 needs +fp16",
        "result 1 is a tensor: !spirv.arm.tensor<?xi8>",
        "result 3 stays a buffer: it has rank 0",
    ):
        assert line in compiled.explain()
    assert set(Module.from_bytes(compiled.binary).tensor_types) == {
        TensorType("f32", rank=2),
        TensorType("i8", rank=1),
    }


def test_tensors_whose_rows_are_not_whole_words(rng):
    arguments = [random(rng, np.int8, 2, 3, 5), random(rng, np.int16, 2, 3, 5)]
    agreeing(lambda a, b: a > b, arguments, TENSORS)


def test_an_8_bit_float_is_a_tensor_of_bytes(rng):
    x = random(rng, np.float32, 3, 8).astype(ml_dtypes.float8_e4m3fn)
    compiled = agreeing(lambda x: x.astype(np.float32), [x], TENSORS)
    assert "x is a tensor: !spirv.arm.tensor<?x?xi8>" in compiled.explain()
