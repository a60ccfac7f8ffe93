"""A line for each row of the instruction table: a plain NumPy kernel reaches it, and gets the right value."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32

import lanewise as lw
from cases import random
from differential import interpreted
from emulators import marks_for
from guarded import guarded
from lanewise import isa
from lanewise.agreement import Reference, disagreement

M, N, K = 29, 45, 76


def shaped(*shapes):
    def decorate(function):
        function.shapes = shapes
        return function

    return decorate


def widened(x):
    return x.astype({"i": int32, "u": int32}.get(x.dtype.kind, float64 if x.dtype == float64 else float32))


@shaped((M, K), (N, K))
def gemm(a, b):
    return widened(a) @ widened(b).T


@shaped((M, K), (N, K))
def gemm64(a, b):
    return a.astype(int64) @ b.astype(int64).T


@shaped((16,), (16,))
def short_dot(a, b):
    return widened(a) @ widened(b)


@shaped((1, K), (N, K))
def gemv(a, b):
    return gemm(a, b)


@shaped((1, 100), (190, 100))
def long_gemv(a, b):
    return gemm(a, b)


@shaped((1, 100), (190, 100))
def long_gemv64(a, b):
    return gemm64(a, b)


@shaped((M, K), (N, K))
def nibble_gemm(a, b):
    return gemm(a, b & 15)


@shaped((M, K), (N, K))
def seven_bit_gemm(a, b):
    return gemm(a, b >> 1)


@shaped((M, K), (N, K))
def difference(a, b):
    return gemm(a[:, :40], b[:, :40]) - gemm(a[:, 40:], b[:, 40:])


@shaped((M, K), (N, K))
def difference64(a, b):
    return gemm64(a[:, :40], b[:, :40]) - gemm64(a[:, 40:], b[:, 40:])


@shaped((M, K), (N, K))
def biased(a, b):
    return gemm(a, b) + b[:, 0]


@shaped((M, K), (N, K))
def biased64(a, b):
    return gemm64(a, b) + b[:, 0]


@shaped((M, K), (N, K))
def zero_point(a, b):
    return a.astype(int32) @ (b.astype(int32) - b[0, 0]).T


@shaped((M, K), (N, K))
def zero_point64(a, b):
    return a.astype(int64) @ (b.astype(int64) - b[0, 0]).T


@shaped((1001,), (1001,))
def dot(a, b):
    return widened(a) @ widened(b)


@shaped((200_003,), (200_003,))
def dot64(a, b):
    return a.astype(int64) @ b.astype(int64)


@shaped((1001,))
def total(a):
    return a.sum(dtype=int32)


@shaped((1001,))
def total64(a):
    return a.sum(dtype=int64)


@shaped((1001,), (1001,))
def distance(a, b):
    return np.abs(a.astype(int32) - b).sum()


@dataclass(frozen=True)
class Case:
    kernel: object
    dtypes: tuple
    target: str
    uses: str
    forced: bool = False  # only where cost would never choose the row
    constant: bool = True

    def __str__(self):
        return "-".join([self.uses, self.target, self.kernel.__name__, *(t.__name__ for t in self.dtypes)])


NEON, DOT, I8MM, SVE, SVE_I8MM, SVE2 = (
    "cortex-a72",
    "neoverse-n1",
    "neoverse-v2",
    "a64fx",
    "neoverse-v1",
    "armv9-a",
)
SME, AMX = "apple-m4", "sapphirerapids"

CASES = [
    Case(gemm, (int8, int8), "x86-64", "pmaddwd"),
    Case(nibble_gemm, (int8, uint8), "x86-64-v2", "pmaddubsw"),
    Case(total64, (uint8,), "x86-64", "psadbw"),
    Case(gemm, (int8, int8), "x86-64-v3", "vpmaddwd"),
    Case(nibble_gemm, (int8, uint8), "x86-64-v3", "vpmaddubsw"),
    Case(seven_bit_gemm, (uint8, int8), "x86-64-v3", "vpmaddubsw"),
    Case(distance, (int8, int8), "x86-64-v3", "vpsadbw"),
    Case(gemm, (float32, float32), "x86-64-v3", "vfmadd231ps"),
    Case(gemm, (float64, float64), "x86-64-v3", "vfmadd231pd"),
    Case(gemm, (uint8, int8), "alderlake", "vpdpbusd"),
    Case(gemv, (int8, int8), "alderlake", "vpdpbusd"),
    Case(gemm, (int16, int16), "alderlake", "vpdpwssd"),
    Case(short_dot, (int16, int16), "znver5", "vpdpwssd"),
    Case(gemm, (int8, int8), "sierraforest", "vpdpbssd"),
    Case(gemv, (uint8, uint8), "arrowlake", "vpdpbuud"),
    Case(gemm, (uint8, uint8), "x86-64-v4", "vpmaddwd"),
    Case(nibble_gemm, (int8, uint8), "x86-64-v4", "vpmaddubsw"),
    Case(distance, (uint8, uint8), "x86-64-v4", "vpsadbw"),
    Case(gemm, (float16, float16), "x86-64-v4", "vfmadd231ps"),
    Case(gemm, (float64, float64), "x86-64-v4", "vfmadd231pd"),
    Case(gemm, (uint8, uint8), "znver4", "vpdpbusd"),
    Case(dot64, (int8, int8), "znver4", "vpdpbusd"),
    Case(gemm, (int16, int16), "znver4", "vpdpwssd"),
    Case(gemm, (bfloat16, bfloat16), "znver4", "vdpbf16ps"),
    Case(gemm, (bfloat16, bfloat16), "sapphirerapids+noamx-tile", "vfmadd231ps"),
    # AMX. Constant weights keep the signs that VNNI has, which one row takes over the same packing.
    Case(gemm, (int8, int8), AMX, "tdpbssd", constant=False),
    Case(gemm, (uint8, uint8), AMX, "tdpbuud", constant=False),
    Case(gemm, (int8, int8), AMX, "tdpbusd"),
    Case(gemm, (int8, uint8), AMX, "tdpbsud"),
    Case(gemv, (int8, int8), AMX, "vpdpbusd"),
    Case(gemm, (bfloat16, bfloat16), AMX, "tdpbf16ps"),
    Case(gemm, (float16, float16), AMX, "vfmadd231ps"),
    Case(gemm, (float16, float16), "graniterapids", "tdpfp16ps"),
    # Armv8.0
    Case(gemm, (int16, int16), NEON, "smlal"),
    Case(gemm, (uint16, uint16), NEON, "umlal"),
    Case(gemm64, (int32, int32), NEON, "smlal"),
    Case(gemm64, (uint32, uint32), NEON, "umlal"),
    Case(nibble_gemm, (int8, uint8), NEON, "smlal"),
    Case(gemv, (int8, int8), NEON, "smull"),
    Case(dot, (uint8, uint8), NEON, "umull"),
    Case(total, (int8,), NEON, "saddlp"),
    Case(total, (uint8,), NEON, "uaddlp"),
    Case(total, (int16,), NEON, "sadalp"),
    Case(total, (uint16,), NEON, "uadalp"),
    Case(total64, (int32,), NEON, "sadalp"),
    Case(total64, (uint32,), NEON, "uadalp"),
    Case(distance, (uint8, uint8), NEON, "uabd"),
    Case(gemm, (float32, float32), NEON, "fmla"),
    Case(gemm, (float64, float64), NEON, "fmla"),
    # Dot products. Mixed signs take a bias and a correction, and int64 is reached through runs in int32.
    Case(gemm, (int8, int8), DOT, "sdot"),
    Case(gemm, (uint8, uint8), DOT, "udot"),
    Case(gemm, (uint8, int8), DOT, "sdot"),
    Case(dot64, (int8, int8), DOT, "sdot"),
    Case(total, (uint8,), DOT, "udot"),
    Case(distance, (int8, int8), DOT, "uabd"),
    # NEON on a core whose SVE is no wider
    Case(gemv, (int8, int8), I8MM, "sdot"),
    Case(gemv, (int8, uint8), I8MM, "usdot"),
    Case(gemv, (uint8, int8), I8MM, "usdot"),
    Case(gemv, (uint8, int8), I8MM, "sudot", constant=False),
    Case(gemm, (int8, int8), I8MM, "smmla"),
    Case(gemm, (uint8, uint8), I8MM, "ummla"),
    Case(gemm, (uint8, int8), I8MM, "usmmla"),
    Case(gemm, (int8, uint8), I8MM, "usmmla"),
    Case(gemv, (bfloat16, bfloat16), I8MM, "bfdot"),
    Case(gemm, (bfloat16, bfloat16), I8MM, "bfmmla"),
    Case(gemm, (float16, float16), I8MM, "fmlal"),
    Case(dot, (float16, float16), I8MM, "fmlal2"),
    Case(gemm64, (int16, int16), I8MM, "sdot"),
    # SVE without SVE2
    Case(gemm, (int8, int8), SVE, "sdot"),
    Case(gemm, (uint8, uint8), SVE, "udot"),
    Case(gemm, (int8, uint8), SVE, "udot"),
    Case(gemm64, (int16, int16), SVE, "sdot"),
    Case(gemm64, (uint16, uint16), SVE, "udot"),
    Case(dot64, (uint8, uint8), SVE, "udot"),
    Case(total, (int16,), SVE, "sdot"),
    Case(distance, (uint8, uint8), SVE, "uabd"),
    Case(gemm, (float32, float32), SVE, "fmla"),
    Case(gemm, (float64, float64), SVE, "fmla"),
    Case(dot, (uint8, int8), SVE_I8MM, "usdot"),
    Case(gemm, (int8, int8), SVE_I8MM, "smmla"),
    Case(gemm, (uint8, uint8), SVE_I8MM, "ummla"),
    Case(gemm, (uint8, int8), SVE_I8MM, "usmmla"),
    Case(gemm, (int8, uint8), SVE_I8MM, "usmmla"),
    Case(dot, (bfloat16, bfloat16), SVE_I8MM, "bfdot"),
    Case(gemm, (bfloat16, bfloat16), SVE_I8MM, "bfmmla"),
    # SVE2
    Case(total64, (int32,), SVE2, "saddwb"),
    Case(total64, (uint32,), SVE2, "uaddwb"),
    Case(total, (int16,), SVE2, "saddwb"),
    Case(total, (uint16,), SVE2, "uaddwb"),
    Case(gemm, (int16, int16), SVE2, "smlalb", forced=True),
    Case(gemm, (uint16, uint16), SVE2, "umlalb", forced=True),
    Case(gemm64, (int32, int32), SVE2, "smlalb"),
    Case(gemm64, (uint32, uint32), SVE2, "umlalb"),
    Case(dot, (float16, float16), SVE2, "fmlalb"),
    # SME
    Case(gemv, (int8, int8), SME, "sdot"),
    *(
        Case(kernel, dtypes, SME, prefix + stem)
        for kernels, signed, unsigned in [
            ((gemm, difference), int8, uint8),
            ((gemm64, difference64), int16, uint16),
        ]
        for kernel, stem in zip(kernels, ("mopa", "mops"), strict=True)
        for prefix, dtypes in {
            "s": (signed, signed),
            "u": (unsigned, unsigned),
            "su": (signed, unsigned),
            "us": (unsigned, signed),
        }.items()
    ),
    *(
        Case(kernel, (dtype, dtype), SME, prefix + stem)
        for kernel, stem in [(gemm, "mopa"), (difference, "mops")]
        for prefix, dtype in [("bf", bfloat16), ("f", float16), ("f", float32), ("f", float64)]
    ),
    # SME2
    *(
        Case(kernel, (dtype, dtype), SME, prefix + stem)
        for kernel, stem in [(gemm, "mopa"), (difference, "mops")]
        for prefix, dtype in [("s", int16), ("u", uint16)]
    ),
    Case(long_gemv, (int8, int8), SME, "sdot"),
    Case(long_gemv, (uint8, uint8), SME, "udot"),
    Case(long_gemv, (int8, uint8), SME, "usdot"),
    Case(long_gemv, (uint8, int8), SME, "sudot"),
    Case(long_gemv, (int16, int16), SME, "sdot"),
    Case(long_gemv, (uint16, uint16), SME, "udot"),
    Case(long_gemv64, (int16, int16), SME, "sdot"),
    Case(long_gemv64, (uint16, uint16), SME, "udot"),
    Case(long_gemv, (bfloat16, bfloat16), SME, "bfdot"),
    Case(long_gemv, (float16, float16), SME, "fdot"),
    Case(long_gemv, (float32, float32), SME, "fmla"),
    Case(long_gemv, (float64, float64), SME, "fmla"),
    Case(biased, (int8, int8), SME, "addha"),
    Case(biased64, (int16, int16), SME, "addha"),
    Case(zero_point, (int8, uint8), SME, "addva"),
    Case(zero_point64, (int16, int16), SME, "addva"),
]


@cache
def compiled_with_arguments(case):
    rng = np.random.default_rng(0)
    arguments = [
        random(rng, dtype, *shape) for dtype, shape in zip(case.dtypes, case.kernel.shapes, strict=True)
    ]
    given = [guarded(argument) for argument in arguments]
    if arguments[-1].ndim == 2 and case.constant:
        given[-1] = lw.constant(given[-1])
    kernel = lw.jit(case.kernel)._forcing(
        instruction=case.uses if case.forced else None, schedule="*: microkernel"
    )
    return kernel.compile(*given, target=case.target), given, Reference(case.kernel, arguments)


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=marks_for(case.target)) for case in CASES], ids=str
)
def test_a_kernel_reaches_its_row(case):
    compiled, given, expected = compiled_with_arguments(case)
    assert case.uses in compiled._instructions
    assert re.search(rf"\b{case.uses.replace('231', '...')}\b", compiled.asm)  # LLVM picks the operand order
    for bits in (128, 2048) if "vscale" in compiled._listing("llvm") else (128,):
        assert disagreement(compiled.emulate(*given, vector_bits=bits), expected) is None
    if case.kernel is not dot64:
        assert disagreement(interpreted(compiled, given, expected, vscale=2), expected) is None


def test_every_row_has_a_case():
    explained = [(lw.Target(case.target), compiled_with_arguments(case)[0].explain()) for case in CASES]

    def is_reached(row):
        return any(
            row.needs <= target.features and f"instruction: {row.signature}" in text
            for target, text in explained
        )

    assert [row.signature for row in isa.INSTRUCTIONS if not is_reached(row)] == []


def test_explain_names_the_winner_and_its_rivals():
    text = compiled_with_arguments(Case(gemm, (int8, int8), I8MM, "smmla"))[0].explain()
    assert "instruction: smmla (int8 x int8 into int32, 128-bit)" in text
    assert "smmla (int8 x int8 into int32, scalable) is no faster" in text
    assert re.search(r"sdot .* would take 2\.0 times as long", text)
