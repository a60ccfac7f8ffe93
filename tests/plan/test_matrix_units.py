"""Contractions on AMX and SME: each takes the unit, and gets the right value, emulated and interpreted."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import float16, float32, int8, int32, int64, uint8

import lanewise as lw
import unforeseen
import workloads
from arm_code import sve_outside_streaming, unknown_instructions
from cases import random
from differential import interpreted
from emulators import marks_for, needs_qemu_10
from guarded import guarded
from lanewise.agreement import Reference, disagreement
from lanewise.targets import SCALABLE_BITS
from unforeseen import IQ4_LEVELS, NF4_LEVELS, halves

AMX, SME, SME2 = "graniterapids", "armv9-a+i8mm+sme", "apple-m4"
UNITS = [pytest.param(target, marks=marks_for(target)) for target in (AMX, SME2)]
N, K = 70, 512


def dots(x, w):
    """Of blocks of integers, scaled."""
    sums = np.einsum("mbk,nbk->mnb", x["qs"].astype(int32), w.astype(int32))
    return sums.astype(float32) * x["d"][:, None]


def q4_0(x, w):
    return (dots(x, halves(w["qs"]).astype(int8) - 8) * w["d"]).sum(-1)


def q8_0(x, w):
    return (dots(x, w["qs"]) * w["d"]).sum(-1)


def iq4_nl(x, w):
    return (dots(x, IQ4_LEVELS[halves(w["qs"])]) * w["d"]).sum(-1)


def two_products(x, w):
    low, high = dots(x, w["qs"] & 15), dots(x, w["qs"] >> 3)
    return (low * w["d"] + high * w["d"][:, ::-1]).sum(-1)


def super_blocks(x, w):
    levels = np.concatenate([w["ql"] & 15, w["ql"] >> 4], -1) | np.repeat(w["qh"] & 3, 4, -1) << 4
    split = (each.reshape(*each.shape[:2], 16, 16).astype(int32) for each in (x["qs"], levels))
    subtotals = (np.einsum("mbsk,nbsk->mnbs", *split) * w["scales"]).sum(-1, dtype=int32)
    return (subtotals.astype(float32) * w["d"] * x["d"][:, None]).sum(-1)


def nibbles(x, w):
    return x.astype(int32) @ halves(w).astype(int32).T


def into_int64(x, w):
    return x.astype(int64) @ w.astype(int64).T


def into_int16(x, w):
    return (x[:, None].astype(np.int16) * w).sum(-1, dtype=np.int16)


def requantised(x, w):
    return np.clip(workloads.gemm(x, w) + w[:, 0] >> 12, -128, 127).astype(int8)


def difference(x, w):
    return workloads.gemm(x[:, :200], w[:, :200]) - workloads.gemm(x[:, 200:], w[:, 200:]) + w[:, 1]


def transposed(x, w):
    return workloads.gemm(x, w).T + 1


def bytes_as_floats(x, w):
    return workloads.gemm_float(x, w.astype(bfloat16))


def nibbles_as_floats(x, w):
    return workloads.gemm_float(x, (halves(w).astype(int8) - 8).astype(bfloat16))


def nf4(x, w):
    return x @ NF4_LEVELS[halves(w)].T


def scaled_levels(x, w):
    return x @ ((halves(w).astype(float32) - 8) * (w[:, :1].astype(float32) / 64)).T


def blocks(x, w, size=32):
    return (x, K // size), (w, K // size)


# The kernel, the type and the depth of each operand, and its instruction on AMX and on SME.
KERNELS = {
    "int8": (workloads.gemm, ((int8, K), (int8, K)), "tdpbusd", "smopa"),
    "odd depth": (workloads.gemm, ((uint8, 203), (int8, 203)), "tdpbusd", "usmopa"),
    "bfloat16": (workloads.gemm_float, ((bfloat16, 301), (bfloat16, 301)), "tdpbf16ps", "bfmopa"),
    "float16": (workloads.gemm_float, ((float16, K), (float16, K)), "tdpfp16ps", "fmopa"),
    "deep floats": (workloads.gemm_float, ((bfloat16, 4300), (bfloat16, 4300)), "tdpbf16ps", "bfmopa"),
    "bytes as floats": (bytes_as_floats, ((bfloat16, K), (int8, K)), "tdpbf16ps", "bfmopa"),
    "into int64": (into_int64, ((uint8, K), (int8, K)), "tdpbusd", "usmopa"),
    "into int16": (into_int16, ((uint8, K), (int8, K)), "tdpbusd", "usmopa"),
    "requantised": (requantised, ((uint8, K), (int8, K)), "tdpbusd", "usmopa"),
    "difference": (difference, ((uint8, K), (int8, K)), "tdpbusd", "usmops"),
    "transposed": (transposed, ((uint8, K), (int8, K)), "tdpbusd", "usmopa"),
    "nibbles": (nibbles, ((int8, 2000), (uint8, 1000)), "tdpbsud", "smopa"),
    "nibbles as floats": (nibbles_as_floats, ((bfloat16, K), (uint8, K // 2)), "tdpbf16ps", "bfmopa"),
    "NF4": (nf4, ((float32, K), (uint8, K // 2)), None, "fmopa"),
    "scaled levels": (scaled_levels, ((float32, K), (uint8, K // 2)), None, "fmopa"),
    "Q4_0": (q4_0, blocks(workloads.Q8_0, workloads.Q4_0), "tdpb", "smopa"),
    "Q8_0": (q8_0, blocks(workloads.Q8_0, workloads.Q8_0), "tdpb", "smopa"),
    "IQ4_NL": (iq4_nl, blocks(workloads.Q8_0, unforeseen.IQ4_NL), "tdpb", "smopa"),
    "two products": (two_products, blocks(workloads.Q8_0, workloads.Q8_0), "tdpb", "smopa"),
    "super-blocks": (super_blocks, blocks(unforeseen.Q8_K, unforeseen.Q6_K, 256), "tdpb", "smopa"),
}
INTERPRETED = {"odd depth", "difference", "into int64", "Q4_0", "super-blocks"}


def operands(name, rows, columns=N):
    rng, ((a, a_depth), (b, b_depth)) = np.random.default_rng(rows), KERNELS[name][1]
    return random(rng, a, rows, a_depth), random(rng, b, columns, b_depth)


def check(compiled, function, arguments, constants=(), lengths=(512,), *, interprets=False):
    expected, given = Reference(function, arguments), list(map(guarded, arguments))
    given = [lw.constant(each) if place in constants else each for place, each in enumerate(given)]
    for bits in lengths if "vscale" in compiled._listing("llvm") else lengths[:1]:
        assert disagreement(compiled.emulate(*given, vector_bits=bits), expected) is None
    if interprets:
        assert disagreement(interpreted(compiled, given, expected, vscale=8, workers=2), expected) is None


def compiled_for(name, target, rows, *, constant=True, schedule=None):
    x, w = operands(name, 1)
    specs = lw.Spec((rows, x.shape[1]), x.dtype), lw.Spec(w.shape, w.dtype, constant=constant)
    return lw.jit(KERNELS[name][0])._forcing(schedule=schedule).compile(*specs, target=target)


def mnemonic(name, target):
    return KERNELS[name][2 if target == AMX else 3]


def on_units(*targets, share=1):
    """Each kernel on each of the targets that has its instruction, or on a share of them."""
    return [
        pytest.param(name, target, marks=marks_for(target))
        for place, name in enumerate(KERNELS)
        for target in targets[place % share :: share]
        if mnemonic(name, target)
    ]


ON_UNIT = "*: microkernel along a1\n*: 's tiles"


@pytest.mark.parametrize(("name", "target"), on_units(AMX, SME2))
def test_any_number_of_rows_by_constant_weights(name, target):
    wanted, compiled = mnemonic(name, target), compiled_for(name, target, "M", schedule=ON_UNIT)
    assert re.search(rf"\b{wanted}", compiled.asm)
    for rows, lengths in {0: [128], 1: [128, 2048], 3: [256], 17: [1024], 45: [128, 512], 70: [2048]}.items():
        interprets = rows == 17 and name in INTERPRETED
        check(compiled, KERNELS[name][0], operands(name, rows), [1], lengths, interprets=interprets)
    if target == SME2:
        assert unknown_instructions(compiled, target) == sve_outside_streaming(compiled, target) == []


@pytest.mark.parametrize(("name", "target"), on_units(AMX, SME, share=2))
@pytest.mark.parametrize(("rows", "constant"), [(33, False), (75, True)])
def test_a_known_number_of_rows(name, target, rows, constant):
    compiled = compiled_for(name, target, rows, constant=constant, schedule=ON_UNIT)
    assert re.search(r"\btdp|mopa\b", compiled.asm)
    check(compiled, KERNELS[name][0], operands(name, rows), [1] * constant)


@pytest.mark.parametrize(
    ("name", "target", "for_one", "for_many"),
    [
        ("int8", AMX, "vpdpbusd", "tdpbusd"),
        ("Q4_0", AMX, "vpdpbusd", "tdpbsud"),
        ("super-blocks", AMX, "vpdpbusd", "vpdpbusd"),  # blocks of 16 would fill a quarter of a tile
        ("bfloat16", AMX, "tdpbf16ps", "tdpbf16ps"),
        ("int8", "neoverse-v2", "sdot", "smmla"),
        ("odd depth", "neoverse-v1", "usdot", "usmmla"),
        ("bfloat16", "neoverse-v2", "bfdot", "bfmmla"),
        ("Q4_0", "neoverse-v2", "sdot", "smmla"),
        pytest.param("int8", SME, "sdot", "smopa", marks=marks_for(SME)),
        pytest.param("difference", SME, "sudot", "usmops", marks=marks_for(SME)),
        pytest.param("int8", SME2, "sdot", "smopa", marks=marks_for(SME2)),
        pytest.param("Q4_0", SME2, "sdot", "smopa", marks=marks_for(SME2)),
    ],
)
def test_by_cost_each_height_takes_its_own_instruction_over_one_packing(name, target, for_one, for_many):
    function, w = KERNELS[name][0], operands(name, 1, 128)[1]
    packings = set()
    for rows, wanted in {1: [for_one], 64: [for_many], "M": [for_one, for_many]}.items():
        x = operands(name, 1 if rows == "M" else rows)[0]
        compiled = lw.jit(function).compile(
            lw.Spec((rows, x.shape[1]), x.dtype), lw.constant(w), target=target
        )
        assert set(wanted) <= set(compiled._instructions)
        assert all(re.search(rf"\b{each}\b", compiled.asm) for each in wanted)
        assert rows != 1 or for_one == for_many or for_many not in compiled.asm
        check(compiled, function, [x, w], [1])
        packings.add(compiled._specialisation.build.packing_key)
    assert len(packings) == 1


@needs_qemu_10
@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("int8", r"ld1b\s+\{ z\d+\.b - z\d+\.b \}, pn"),
        ("nibbles", r"luti4\s+\{ z\d+\.b"),
        ("Q4_0", r"luti4\s+\{ z\d+\.b"),
        ("IQ4_NL", r"luti4\s+\{ z\d+\.b"),
        ("nibbles as floats", r"luti4\s+\{ z\d+\.h"),
        ("NF4", r"luti4\s+\{ z\d+\.s"),
        ("scaled levels", r"luti4\s+\{ z\d+\.s"),
    ],
)
def test_a_few_rows_take_groups_of_vectors_at_each_length(name, load):
    function, arguments = KERNELS[name][0], operands(name, 3, 128)
    compiled = lw.jit(function).compile(arguments[0], lw.constant(arguments[1]), target=SME2)
    assert re.search(load, compiled.asm)
    assert re.search(r"(dot|fmla)\s+za\.s\[w\d+, \d, vgx4\]", compiled.asm)
    check(compiled, function, arguments, [1], SCALABLE_BITS)


def experts(x, w, ids):
    return np.einsum("tk,tnk->tn", x.astype(int32), w[ids].astype(int32))


WHOLE = {
    "convolution": (workloads.conv2d, [(uint8, 1, 9, 10, 24), (int8, 40, 3, 3, 24)], [1]),
    "attention": (workloads.attention, [(bfloat16, 2, 150, 64)] * 3, []),
    "GELU": (workloads.linear_gelu, [(int8, 100, 256), (int8, 96, 256), (float32, 96), (float32, 96)], [1]),
    "row blocks and threads": (workloads.gemm, [(int8, 401, 300), (int8, 290, 300)], [1]),
    "experts": (experts, [(int8, 60, 256), (int8, 4, 64, 256), (int64, 60)], [1]),
}


@pytest.mark.parametrize("target", UNITS)
@pytest.mark.parametrize("name", WHOLE)
def test_any_contraction_takes_the_unit_by_cost(name, target):
    (function, kinds, constants), rng = WHOLE[name], np.random.default_rng(0)
    arguments = [random(rng, *kind) for kind in kinds]
    if name == "experts":
        arguments[2] = rng.permutation([0] * 45 + [1] * 14 + [3])
    given = [lw.constant(each) if place in constants else each for place, each in enumerate(arguments)]
    compiled = lw.jit(function, threads=2).compile(*given, target=target)
    assert re.search(r"\btdp|mopa\b", compiled.asm)
    check(compiled, function, arguments, constants)


@pytest.mark.parametrize("shape", [(1, 256, 256), (2, 1024, 1024), (64, 64, 4), (4, 16, 16)])
def test_amx_is_left_off_where_it_would_not_pay(shape):
    specs = lw.Spec((shape[0], shape[2]), int8), lw.Spec(shape[1:], int8, constant=shape[0] < 3)
    assert "tile" not in lw.jit(workloads.gemm).compile(*specs, target=AMX).asm


@pytest.mark.parametrize("name", ["int8", "Q4_0"])
def test_tiles_are_released_before_anything_else_can_run(name):
    """A poll runs signal handlers, which may use AMX in their own way."""
    ir = compiled_for(name, AMX, "M", schedule=ON_UNIT)._listing("llvm")
    scopes = re.findall(r"ldtilecfg(.*?)tilerelease", ir, re.DOTALL)
    assert len(scopes) == ir.count("ldtilecfg") > 0
    assert sum(scope.count("@llvm.x86.tdp") for scope in scopes) == ir.count("@llvm.x86.tdp")
    for scope in scopes:
        assert not re.search(r"call (?!.*@llvm\.|.* asm )|\bret\b|%leave", scope)
