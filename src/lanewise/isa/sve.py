"""The dots and matrix multiplies of SVE, and SVE2's bottom and top forms. Costs are for two vector pipes."""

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

CALL = "%r = call {acc} @llvm.aarch64.sve.NAME({acc} %acc, {a} %a, {b} %b)"
DOT_DIFFERENCES = (
    "%apart = call {a} @llvm.aarch64.sve.uabd.u({mask} splat (i1 true), {a} %a, {b} %b)\n"
    "%r = call {acc} @llvm.aarch64.sve.udot({acc} %acc, {a} %apart, {b} splat (i8 1))"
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
    features = frozenset(["sve", needs])
    others = {"cost": 0.5, "latency": 2, "scalable": True} | others
    return Instruction(
        name, "aarch64", features, operands, accumulator, depth, 128, code.replace("NAME", name), **others
    )


def _bottom_and_top(stem: str, operand: DType, accumulator: DType, *, multiplies: bool) -> Instruction:
    """The first instruction takes the even elements, and the second the odd."""
    arguments = "{a} %a, {b} %b" if multiplies else "{a} %a"
    code = (
        f"%even = call {{acc}} @llvm.aarch64.sve.{stem}b({{acc}} %acc, {arguments})\n"
        f"%r = call {{acc}} @llvm.aarch64.sve.{stem}t({{acc}} %even, {arguments})"
    )
    pairing = "product" if multiplies else "first"
    cost = 2 if multiplies and operand.kind in "iu" else 1  # half of the pipes multiply integers
    return _row(
        f"{stem}b", "sve2", (operand, operand), accumulator, 2, code, pairing=pairing, cost=cost, latency=4
    )


_matrix = partial(_row, lane_map="2 x 2")
_wide_add = partial(_bottom_and_top, multiplies=False)
_multiply_long = partial(_bottom_and_top, multiplies=True)

# Of two rows that cost the same, the earlier is taken.
INSTRUCTIONS = (
    _row("uabd", "sve", (uint8, uint8), int32, 4, DOT_DIFFERENCES, pairing="distance", cost=1),
    _wide_add("saddw", int16, int32),
    _wide_add("uaddw", uint16, int32),
    _wide_add("saddw", int32, int64),
    _wide_add("uaddw", uint32, int64),
    _row("sdot", "sve", (int8, int8), int32, 4),
    _row("udot", "sve", (uint8, uint8), int32, 4),
    _row("usdot", "i8mm", (uint8, int8), int32, 4),
    _row("sdot", "sve", (int16, int16), int64, 4, cost=1),
    _row("udot", "sve", (uint16, uint16), int64, 4, cost=1),
    _matrix("smmla", "i8mm", (int8, int8), int32, 8),
    _matrix("ummla", "i8mm", (uint8, uint8), int32, 8),
    _matrix("usmmla", "i8mm", (uint8, int8), int32, 8),
    _multiply_long("smlal", int16, int32),
    _multiply_long("umlal", uint16, int32),
    _multiply_long("smlal", int32, int64),
    _multiply_long("umlal", uint32, int64),
    _row("bfdot", "bf16", (bfloat16, bfloat16), float32, 2, latency=4),
    _matrix("bfmmla", "bf16", (bfloat16, bfloat16), float32, 4, latency=4),
    _multiply_long("fmlal", float16, float32),
    _row("fmla", "sve", (float32, float32), float32, 1, FUSED_MULTIPLY_ADD, latency=4),
    _row("fmla", "sve", (float64, float64), float64, 1, FUSED_MULTIPLY_ADD, latency=4),
)
