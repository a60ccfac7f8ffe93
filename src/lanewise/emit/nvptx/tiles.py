"""wgmma as inline PTX, since LLVM has no intrinsic for it."""

from lanewise.emit.text import FunctionText
from lanewise.ir.gpu import TILE_BYTES
from lanewise.isa import MatrixInstruction
from lanewise.isa.nvidia import TILE_STEP

UNIT = 16  # bytes that a matrix descriptor counts in
# All of a descriptor but its address: the 128-byte swizzle, the step to the next 8 rows, and an unused one.
LAYOUT = 1 << 62 | 8 * TILE_BYTES // UNIT << 32 | 1 << 16
STEPS = TILE_BYTES // TILE_STEP


def descriptors(text: FunctionText, pointer: str) -> list[str]:
    """One for each step along a tile's rows."""
    address = text.value(f"ptrtoint {pointer} to i32")
    units = text.value(f"udiv i32 {text.value(f'and i32 {address}, {2**18 - 1}')}, {UNIT}")
    first = text.value(f"or i64 {text.value(f'zext i32 {units} to i64')}, {LAYOUT}")
    return [text.value(f"or i64 {first}, {step * TILE_STEP // UNIT}") for step in range(STEPS)]


def multiply_tiles(row: MatrixInstruction, count: int) -> str:
    """Its operands are `count` sums, the same again, and then each tile's descriptors."""
    sums = "{" + ", ".join(f"${place}" for place in range(count)) + "}"
    steps = [
        row.code.format(sums=sums, a=f"${a}", b=f"${a + STEPS}") for a in range(2 * count, 2 * count + STEPS)
    ]
    return r"\0A\09".join(["wgmma.fence.sync.aligned;", *steps, "wgmma.commit_group.sync.aligned;"])


def await_tiles(pending: int) -> str:
    """It takes the sums as operands too, or LLVM could read them before it."""
    return f"wgmma.wait_group.sync.aligned {pending};"
