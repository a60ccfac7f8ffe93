"""Intel's AMX, which multiplies tiles of 16 rows by 64 bytes. %a and %b are tiles' numbers, as %tile is."""

from itertools import product

from lanewise.ir.types import DType, bfloat16, float16, float32, int8, int32, uint8
from lanewise.isa.matrix import MatrixInstruction, Mode, RegisterFile, Shape

ROWS, ROW_BYTES = 16, 64
MODE = Mode("AMX", is_exclusive=False)
# The other four of its eight tiles hold the operands.
TILES = RegisterFile("AMX's tiles", MODE, grid=(2, 2), panel_bytes=2 * ROW_BYTES, reads_memory=True)
COST = 24  # The unit takes 16 cycles, and then waits for operands from L2.
SIGNS = {int8: "s", uint8: "u"}


def _multiply(name: str, needs: str, operands: tuple[DType, DType], accumulator: DType) -> MatrixInstruction:
    return MatrixInstruction(
        name=name,
        arch="x86_64",
        needs=frozenset(["amx-tile", needs]),
        operands=operands,
        accumulator=accumulator,
        depth=accumulator.itemsize // operands[0].itemsize,
        width=8 * ROW_BYTES,
        code=f"call void @llvm.x86.{name}(i8 %tile, i8 %a, i8 %b)",
        cost=COST,
        shape=Shape(ROWS, ROW_BYTES // accumulator.itemsize, ROW_BYTES // operands[0].itemsize),
        layouts=("rows", "words"),
        file=TILES,
    )


INSTRUCTIONS = (
    *(_multiply(f"tdpb{SIGNS[a]}{SIGNS[b]}d", "amx-int8", (a, b), int32) for a, b in product(SIGNS, SIGNS)),
    _multiply("tdpbf16ps", "amx-bf16", (bfloat16, bfloat16), float32),
    _multiply("tdpfp16ps", "amx-fp16", (float16, float16), float32),
)
