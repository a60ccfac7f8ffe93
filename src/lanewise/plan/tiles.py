"""The register tile and the cache blocks, from the instruction and the machine's budgets."""

import sys

from lanewise.frozen import frozen
from lanewise.plan.machine import Machine
from lanewise.plan.stages import Blocking, Tile

BUSY_ACCUMULATORS = 8  # enough to hide a multiply-add's latency on two pipes
MOST_PANELS = 4
TALLEST_TILE = 12
ADDRESS_REGISTERS = 8  # each row takes one, unless the distance between rows is known
SHORTEST_BLOCK, TALLEST_BLOCK = 96, 192  # rows, each block of which reads all the columns
REPACKING_BLOCK = 384  # rows, where each block also packs the columns
WIDEST_BLOCK = 256  # columns; their sums stay in L2

ZA_SIDE = 2  # ZA's tiles are used as a square with this many on a side
STREAMING_ROWS = 32  # in that square, at the usual length
STREAMING_BLOCKING = Blocking(rows=4 * STREAMING_ROWS, panels=2, depth=sys.maxsize)  # ZA takes the whole sum


@frozen
class Demands:
    """What a contraction's inner loop asks of the registers."""

    each: int  # registers for one vector of sums
    reserved: int
    by_element: bool
    together: int  # rows that share a register; a vector's columns then fill that many
    widest: int  # vectors, in all the columns
    knows_stride: bool


def register_tile(machine: Machine, needs: Demands) -> tuple[int, int]:
    """The rows and vectors that load least for each multiply."""
    together = needs.together
    if machine.tile is not None:
        return -(-machine.tile[0] // together) * together, machine.tile[1]

    def fits(rows: int, vectors: int) -> bool:
        operands = vectors * together + (rows + 1 if needs.by_element else together)
        return rows * vectors * needs.each + operands + needs.reserved <= machine.registers.count

    def reuse(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        return rows * vectors / (rows // together + vectors * together)

    tallest = TALLEST_TILE if needs.knows_stride else min(ADDRESS_REGISTERS * together, TALLEST_TILE)
    shapes = [(rows, vectors) for vectors in (1, 2, 4) for rows in range(together, tallest + 1, together)]
    possible = [
        (rows, vectors) for rows, vectors in shapes if vectors < 2 * needs.widest and fits(rows, vectors)
    ]
    return max(possible, key=reuse, default=(together, 1))


def panels_at_once(rows: int, tallest: int, vectors: int, most: int) -> int:
    """A short tile takes several panels, for its accumulators and for the streams from memory."""
    panels = 1
    while panels < min(MOST_PANELS, most) and 2 * panels * rows * vectors <= min(
        BUSY_ACCUMULATORS, tallest * vectors
    ):
        panels *= 2
    return panels


def tiles_for(height: int | None, tallest: int, vectors: int, panels: int) -> tuple[Tile, ...]:
    if height is None:
        heights = [tallest, *(rows for rows in (4, 2, 1) if rows < tallest)]
    else:
        heights = [rows for rows in (tallest, height % tallest) if 0 < rows <= height]
    return tuple(Tile(rows, panels_at_once(rows, tallest, vectors, panels)) for rows in heights)


def blocking(
    machine: Machine,
    *,
    tile_rows: int,
    panel_columns: int,
    depth: int | None,
    longest: int,
    row_bytes: int,
    panel_bytes: int,
    constant: bool,
) -> Blocking:
    """`depth` is the whole sum's, and `longest` what an accumulator holds. Bytes are for a unit of depth."""
    stretch = max(min(machine.caches.l1 // 2 // panel_bytes, longest), 1)
    if depth is not None:
        stretch = depth if depth <= min(2 * stretch, longest) else stretch  # one is less code and less adding
        stretch = -(-depth // -(-depth // stretch)) if depth else 1
    rows = min(max(machine.caches.l2 // 2 // ((depth or stretch) * row_bytes), SHORTEST_BLOCK), TALLEST_BLOCK)
    rows = rows if constant else REPACKING_BLOCK
    panels = max(WIDEST_BLOCK // panel_columns // MOST_PANELS, 1) * MOST_PANELS
    return Blocking(max(rows // tile_rows, 1) * tile_rows, panels, stretch)
