"""How one contraction is cut up, for its instructions and its operands."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.ir.index import ONE, Index, as_index, at_least, ceil_div, product, round_up, shortest, total
from lanewise.ir.types import bits, int16
from lanewise.isa import Instruction, sme
from lanewise.plan.cpu.packing import Operands
from lanewise.plan.cpu.products import lanes_of
from lanewise.plan.cpu.tiles import (
    ZA_SIDE,
    Demands,
    blocking,
    panels_at_once,
    register_tile,
    tiles_for,
)
from lanewise.plan.machine import Machine
from lanewise.plan.select import Dot
from lanewise.plan.sizes import nominal, positions
from lanewise.plan.stages import Blocking, Tile
from lanewise.plan.structure import Structure


@frozen
class Tiling:
    lanes: Index
    vectors: int
    tallest: int
    tiles: tuple[Tile, ...]
    panel_width: Index
    panels: Index
    depth: Index
    blocking: Blocking
    together: Index  # rows that one instruction takes
    is_streaming: bool = False
    widens: bool = False  # each K block of a panel is unpacked into L1, once for all the tallest tiles


def tiling(
    structure: Structure,
    operands: Sequence[Operands],
    factor_bytes: tuple[int, int],
    machine: Machine,
    *,
    constant: bool,
) -> Tiling:
    """`factor_bytes` are those of a block's other factors, for one row and for one column."""
    first, width = structure.products[0], structure.column.extent
    lead, lanes = first.instruction if isinstance(first, Dot) else None, lanes_of(first, machine)[0]
    if lead is not None and lead.is_streaming:
        return _streaming(lead, width, operands[0].chunks, machine.costs.streaming_rows)
    together, height = ONE if lead is None else lead.rows, product(axis.extent for axis in structure.rows)
    tallest, vectors = register_tile(machine, _demands(structure, operands, lanes, nominal(together)))
    panel_width = lanes * vectors
    most = -(-nominal(width) // shortest(panel_width))
    tiles = tiles_for(
        None if structure.is_routed else height.value, tallest, vectors, most, len(operands), machine
    )
    # Every batch size shares one packing of a constant, so it is padded for the shortest tile.
    at_once = panels_at_once(
        1 if constant or not tiles else tiles[-1].rows, tallest, vectors, most, machine.costs
    )

    column = operands[0].column
    many_tiles = nominal(height) >= machine.costs.tiles_to_widen_for * tallest and tiles[0].panels == 1
    widens = many_tiles and not structure.blocks and column.bits < bits(column.unpacked)
    if structure.blocks:
        depth, longest = product(axis.extent for axis in structure.blocks), sys.maxsize
        row_bytes = shortest(total(each.row_bytes for each in operands)) + factor_bytes[0]
        column_bits = 8 * (shortest(total(each.column_bytes for each in operands)) + factor_bytes[1])
    else:
        chunk = operands[0].group * operands[0].steps
        depth, longest = operands[0].chunks, sys.maxsize
        if isinstance(first, Dot) and first.run and first.instruction.accumulator != int16:
            longest = first.run // operands[0].steps
        row_bytes = chunk * operands[0].row.dtype.itemsize
        column_bits = chunk * (bits(column.unpacked) if widens else column.bits)
    blocks = blocking(
        machine,
        tile_rows=tallest,
        panel_columns=shortest(panel_width),
        depth=depth.value,
        longest=longest,
        row_bytes=row_bytes,
        panel_bytes=column_bits * shortest(panel_width) // 8,
        constant=constant,
    )
    whole = positions(structure.sub_blocks)  # a K block takes whole super-blocks
    blocks = replace(blocks, depth=max(blocks.depth // whole, 1) * whole)
    panels = round_up(ceil_div(width, panel_width), at_once)
    return Tiling(lanes, vectors, tallest, tiles, panel_width, panels, depth, blocks, together, widens=widens)


def _streaming(row: Instruction, width: Index, depth: Index, rows: int) -> Tiling:
    # The streaming length is unknown outside streaming mode, so a panel serves the longest.
    panel_width = as_index(ZA_SIDE * sme.LONGEST_VECTOR // bits(row.accumulator))
    tiles, panels = (Tile(rows, 1),), ceil_div(width, panel_width)
    return Tiling(
        row.lanes,
        ZA_SIDE,
        rows,
        tiles,
        panel_width,
        panels,
        depth,
        Blocking(4 * rows, panels=2, depth=sys.maxsize),
        row.rows,
        True,
    )


def _demands(structure: Structure, operands: Sequence[Operands], lanes: Index, together: int) -> Demands:
    dots = {
        found: each
        for found, each in zip(structure.products, operands, strict=True)
        if isinstance(found, Dot)
    }
    two_levels = any(
        dot.instruction.accumulator == int16 and dot.run != 1 and not _is_one_run(dot, each)
        for dot, each in dots.items()
    )
    unpacking = 3 if any(each.column.fields > 1 for each in operands) else 0
    ones = any(dot.instruction.accumulator == int16 and dot.run == 1 for dot in dots)
    return Demands(
        each=len(operands) + two_levels,
        reserved=max((dot.instruction.temporaries for dot in dots), default=1) + unpacking + ones,
        by_element=any(dot.instruction.by_element for dot in dots),
        together=together,
        widest=-(-nominal(structure.column.extent) // shortest(lanes)),
        knows_stride=not structure.blocks and all(each.depth.value for each in operands),
    )


def _is_one_run(dot: Dot, operands: Operands) -> bool:
    return at_least((dot.run or 0) // operands.steps * operands.steps * operands.group, operands.padded)
