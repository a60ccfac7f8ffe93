"""NEON's widening multiply-adds, sums and distances. Costs are for a core with two vector pipes."""

from functools import partial
from typing import Any

from lanewise.ir.types import (
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
)
from lanewise.isa.instruction import FUSED_MULTIPLY_ADD, Instruction

CALL = "%r = call {acc} @llvm.aarch64.neon.NAME({acc} %acc, {a} %a, {b} %b)"
SWAPPED_USDOT = "%r = call {acc} @llvm.aarch64.neon.usdot({acc} %acc, {b} %b, {a} %a)"
MULTIPLY_LONG = "%wide = call {acc} @llvm.aarch64.neon.SIGNmull({a} %a, {b} %b)\n%r = add {acc} %acc, %wide"
ADD_PAIRS = "%pairs = call {acc} @llvm.aarch64.neon.SIGNaddlp({a} %a)\n%r = add {acc} %acc, %pairs"
ADD_WIDE_PAIRS = (
    "\n%pairs = call {acc} @llvm.aarch64.neon.SIGNaddlp(<8 x i16> %wide)\n%r = add {acc} %acc, %pairs"
)
MULTIPLY_BYTES = "%wide = call <8 x i16> @llvm.aarch64.neon.SIGNmull({a} %a, {b} %b)" + ADD_WIDE_PAIRS
ADD_BYTES = "%wide = call <8 x i16> @llvm.aarch64.neon.SIGNaddlp({a} %a)" + ADD_WIDE_PAIRS
DIFFERENCES = "%apart = call {a} @llvm.aarch64.neon.uabd({a} %a, {b} %b)\n"
ADD_DIFFERENCES = DIFFERENCES + ADD_BYTES.replace("%a)", "%apart)")
DOT_DIFFERENCES = DIFFERENCES + CALL.replace("NAME", "udot").replace("%a,", "%apart,").replace(
    "%b", "splat (i8 1)"
)
TWICE = "<8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 poison, i32 poison, i32 poison, i32 poison>"
LOW_HALVES = (
    f"%x = shufflevector {{a}} %a, {{a}} poison, {TWICE}\n"
    f"%y = shufflevector {{b}} %b, {{b}} poison, {TWICE}\n"
    "%r = call {acc} @llvm.aarch64.neon.fmlal({acc} %acc, <8 x half> %x, <8 x half> %y)"
)
BOTH_HALVES = (
    "%low = call {acc} @llvm.aarch64.neon.fmlal({acc} %acc, {a} %a, {b} %b)\n"
    "%r = call {acc} @llvm.aarch64.neon.fmlal2({acc} %low, {a} %a, {b} %b)"
)


def _row(
    name: str,
    needs: str,
    operands: tuple[DType, DType],
    accumulator: DType,
    depth: int,
    code: str = CALL,
    **others: Any,
) -> Instruction:
    code = code.replace("NAME", name).replace("SIGN", "u" if operands[0].kind == "u" else "s")
    others = {"cost": 0.5, "latency": 2} | others
    return Instruction(name, "aarch64", frozenset([needs]), operands, accumulator, depth, 128, code, **others)


_by_element = partial(_row, by_element=True)
_sum = partial(_row, pairing="first")
_matrix = partial(_row, lane_map="2 x 2")

# Of two rows that cost the same, the earlier is taken.
INSTRUCTIONS = (
    _row("uabd", "dotprod", (uint8, uint8), int32, 4, DOT_DIFFERENCES, pairing="distance", cost=1),
    _row("uabd", "simd", (uint8, uint8), int32, 4, ADD_DIFFERENCES, pairing="distance", cost=1.75),
    _by_element("sdot", "dotprod", (int8, int8), int32, 4),
    _by_element("udot", "dotprod", (uint8, uint8), int32, 4),
    _by_element("usdot", "i8mm", (uint8, int8), int32, 4),
    _by_element("sudot", "i8mm", (int8, uint8), int32, 4, SWAPPED_USDOT),
    _matrix("smmla", "i8mm", (int8, int8), int32, 8),
    _matrix("ummla", "i8mm", (uint8, uint8), int32, 8),
    _matrix("usmmla", "i8mm", (uint8, int8), int32, 8),
    _sum("saddlp", "simd", (int8, int8), int32, 4, ADD_BYTES, cost=1.25),
    _sum("uaddlp", "simd", (uint8, uint8), int32, 4, ADD_BYTES, cost=1.25),
    _sum("sadalp", "simd", (int16, int16), int32, 2, ADD_PAIRS, cost=1),
    _sum("uadalp", "simd", (uint16, uint16), int32, 2, ADD_PAIRS, cost=1),
    _sum("sadalp", "simd", (int32, int32), int64, 2, ADD_PAIRS, cost=1),
    _sum("uadalp", "simd", (uint32, uint32), int64, 2, ADD_PAIRS, cost=1),
    _by_element("smlal", "simd", (int16, int16), int32, 1, MULTIPLY_LONG, cost=1),
    _by_element("umlal", "simd", (uint16, uint16), int32, 1, MULTIPLY_LONG, cost=1),
    _by_element("smlal", "simd", (int32, int32), int64, 1, MULTIPLY_LONG, cost=1),
    _by_element("umlal", "simd", (uint32, uint32), int64, 1, MULTIPLY_LONG, cost=1),
    _row("smull", "simd", (int8, int8), int32, 2, MULTIPLY_BYTES, cost=1, temporaries=2),
    _row("umull", "simd", (uint8, uint8), int32, 2, MULTIPLY_BYTES, cost=1, temporaries=2),
    _row("smlal", "simd", (int8, int8), int16, 1, MULTIPLY_LONG),
    _by_element("bfdot", "bf16", (bfloat16, bfloat16), float32, 2, latency=4),
    _matrix("bfmmla", "bf16", (bfloat16, bfloat16), float32, 4, latency=4),
    _row(
        "fmlal2",
        "fp16fml",
        (float16, float16),
        float32,
        2,
        BOTH_HALVES,
        lane_map="strided",
        cost=0.95,
        latency=8,
    ),
    _by_element("fmlal", "fp16fml", (float16, float16), float32, 1, LOW_HALVES, latency=4),
    _by_element("fmla", "simd", (float32, float32), float32, 1, FUSED_MULTIPLY_ADD, latency=4),
    _by_element("fmla", "simd", (float64, float64), float64, 1, FUSED_MULTIPLY_ADD, latency=4),
)
