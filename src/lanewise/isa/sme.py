"""SME's outer products and SME2's multi-vector dots, which add into ZA in streaming mode."""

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
from lanewise.isa.instruction import Pairing
from lanewise.isa.matrix import MatrixInstruction, Mode, RegisterFile, Shape

MODE = Mode("streaming", is_exclusive=True)
TILES = RegisterFile("ZA's tiles", MODE, grid=(2, 2), panel_bytes=256, groups_need="sme2")
GROUPS = RegisterFile("ZA's vector groups", MODE, grid=(4, 1), panel_bytes=256, groups_need="sme2")
GROUP = 4  # vectors

EVERY_LANE = "{mask} splat (i1 true), {mask} splat (i1 true)"
# One matrix unit serves a cluster of cores, at a rate far below that of their own vector pipes.
COST, WIDENING_COST = 2.5, 5

Types = tuple[DType, DType, DType]  # the operands' and the accumulator's


def _instruction(
    name: str, needs: str, types: Types, file: RegisterFile, code: str, pairing: Pairing = "product"
) -> MatrixInstruction:
    a, b, accumulator = types
    depth, lanes, is_dot = accumulator.itemsize // a.itemsize, 16 // accumulator.itemsize, file is GROUPS
    return MatrixInstruction(
        name=name,
        arch="aarch64",
        needs=frozenset(["sme", *needs.split()]),
        operands=(a, b),
        accumulator=accumulator,
        depth=depth,
        width=128,
        code=code,
        cost=COST if depth == 1 else WIDENING_COST,
        scalable=True,
        by_element=is_dot,
        pairing=pairing,
        shape=Shape(1, GROUP * lanes, depth) if is_dot else Shape(lanes, lanes, depth),
        layouts=("rows" if is_dot else "words", "words"),
        file=file,
    )


def _outer(name: str, intrinsic: str, needs: str, types: Types, pairing: Pairing) -> MatrixInstruction:
    taken = {"first": "{a} %a", "second": "{b} %b"}.get(pairing, "{a} %a, {b} %b")
    code = f"call void @llvm.aarch64.sme.{intrinsic}(i32 %tile, {EVERY_LANE}, {taken})"
    return _instruction(name, needs, types, TILES, code, pairing)


def _outer_products(prefix: str, needs: str, *types: DType, suffix: str = "") -> Iterator[MatrixInstruction]:
    a, b, accumulator = types
    forms: dict[str, Pairing] = {"mopa": "product", "mops": "negated product"}
    for stem, pairing in forms.items():
        intrinsic = prefix * (a.kind in "iu") + stem + (suffix or ".wide" * (a != accumulator))
        yield _outer(prefix + stem, intrinsic, needs, (a, b, accumulator), pairing)


def _integers(needs: str, signed: DType, unsigned: DType, total: DType) -> Iterator[MatrixInstruction]:
    yield from _outer_products("s", needs, signed, signed, total)
    yield from _outer_products("u", needs, unsigned, unsigned, total)
    yield from _outer_products("su", needs, signed, unsigned, total)
    yield from _outer_products("us", needs, unsigned, signed, total)
    yield _outer("addva", "addva", needs, (total, total, total), "first")
    yield _outer("addha", "addha", needs, (total, total, total), "second")


def _dot(name: str, needs: str, a: DType, b: DType, accumulator: DType) -> MatrixInstruction:
    """One row by a group of vectors. The mnemonic gives the group's sign first."""
    stem = name.removeprefix("b") + ".lane" + f".za{8 * accumulator.itemsize}" * (a != accumulator)
    parts = [
        f"%b{part} = call {{a}} @llvm.vector.extract({{b}} %b, i64 {part * 16 // b.itemsize})"
        for part in range(GROUP)
    ]
    group = ", ".join(f"{{a}} %b{part}" for part in range(GROUP))
    use = f"call void @llvm.aarch64.sme.{stem}.vg1x4(i32 %tile, {group}, {{a}} %a, i32 %lane)"
    return _instruction(name, f"sme2 {needs}", (a, b, accumulator), GROUPS, "\n".join([*parts, use]))


INSTRUCTIONS = (
    *_integers("sme", int8, uint8, int32),
    *_integers("sme-i16i64", int16, uint16, int64),
    *_outer_products("s", "sme2", int16, int16, int32, suffix=".za32"),
    *_outer_products("u", "sme2", uint16, uint16, int32, suffix=".za32"),
    *_outer_products("bf", "sme", bfloat16, bfloat16, float32),
    *_outer_products("f", "sme", float16, float16, float32),
    *_outer_products("f", "sme", float32, float32, float32),
    *_outer_products("f", "sme-f64f64", float64, float64, float64),
    _dot("sdot", "", int8, int8, int32),
    _dot("udot", "", uint8, uint8, int32),
    _dot("usdot", "", int8, uint8, int32),
    _dot("sudot", "", uint8, int8, int32),
    _dot("sdot", "", int16, int16, int32),
    _dot("udot", "", uint16, uint16, int32),
    _dot("sdot", "sme-i16i64", int16, int16, int64),
    _dot("udot", "sme-i16i64", uint16, uint16, int64),
    _dot("bfdot", "", bfloat16, bfloat16, float32),
    _dot("fdot", "", float16, float16, float32),
    _dot("fmla", "", float32, float32, float32),
    _dot("fmla", "sme-f64f64", float64, float64, float64),
)
