"""SME's outer products, which add into a tile of ZA in streaming mode. %tile is the tile's number."""

from collections.abc import Iterator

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
)
from lanewise.isa.instruction import Instruction, Pairing

EVERY_LANE = "{mask} splat (i1 true), {mask} splat (i1 true)"
LONGEST_VECTOR = 2048  # bits
# One matrix unit serves a cluster of cores, at a rate far below that of their own vector pipes.
COST, WIDENING_COST = 2.5, 5


def _row(
    name: str, intrinsic: str, needs: str, operands: tuple[DType, DType], accumulator: DType, pairing: Pairing
) -> Instruction:
    taken = {"first": "{a} %a", "second": "{b} %b"}.get(pairing, "{a} %a, {b} %b")
    depth = accumulator.itemsize // operands[0].itemsize
    return Instruction(
        name=name,
        arch="aarch64",
        needs=frozenset(["sme", needs]),
        operands=operands,
        accumulator=accumulator,
        depth=depth,
        width=128,
        code=f"call void @llvm.aarch64.sme.{intrinsic}(i32 %tile, {EVERY_LANE}, {taken})",
        cost=COST if depth == 1 else WIDENING_COST,
        scalable=True,
        pairing=pairing,
        lane_map="outer",
    )


def _outer_products(prefix: str, needs: str, a: DType, b: DType, accumulator: DType) -> Iterator[Instruction]:
    forms: dict[str, Pairing] = {"mopa": "product", "mops": "negated product"}
    for stem, pairing in forms.items():
        intrinsic = prefix * (a.kind in "iu") + stem + ".wide" * (a != accumulator)
        yield _row(prefix + stem, intrinsic, needs, (a, b), accumulator, pairing)


def _integers(needs: str, signed: DType, unsigned: DType, accumulator: DType) -> Iterator[Instruction]:
    yield from _outer_products("s", needs, signed, signed, accumulator)
    yield from _outer_products("u", needs, unsigned, unsigned, accumulator)
    yield from _outer_products("su", needs, signed, unsigned, accumulator)
    yield from _outer_products("us", needs, unsigned, signed, accumulator)
    yield _row("addva", "addva", needs, (accumulator, accumulator), accumulator, "first")
    yield _row("addha", "addha", needs, (accumulator, accumulator), accumulator, "second")


INSTRUCTIONS = (
    *_integers("sme", int8, uint8, int32),
    *_integers("sme-i16i64", int16, uint16, int64),
    *_outer_products("bf", "sme", bfloat16, bfloat16, float32),
    *_outer_products("f", "sme", float16, float16, float32),
    *_outer_products("f", "sme", float32, float32, float32),
    *_outer_products("f", "sme-f64f64", float64, float64, float64),
)

# Those that add one operand alone, to every column or every row of a tile.
ADDERS = {
    (instruction.pairing, instruction.accumulator): instruction
    for instruction in INSTRUCTIONS
    if instruction.pairing in ("first", "second")
}


def subtracting(instruction: Instruction) -> Instruction:
    """Every outer product has such a twin."""
    wanted = instruction.operands, instruction.accumulator, "negated product"
    return next(
        other for other in INSTRUCTIONS if (other.operands, other.accumulator, other.pairing) == wanted
    )
