"""How one contraction is cut up, for its instructions and its operands."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.ir.index import (
    Index,
    as_index,
    at_least,
    ceil_div,
    interval,
    product,
    round_up,
    shortest,
    total,
)
from lanewise.ir.types import bits, int16, is_float
from lanewise.isa import Instruction, MatrixInstruction
from lanewise.plan.cpu.packing import Operands
from lanewise.plan.cpu.products import FewRows, instruction_of, lanes_of
from lanewise.plan.cpu.runs import Runs
from lanewise.plan.cpu.tiles import Demands, blocking, panels_at_once, register_tile, tiles_for
from lanewise.plan.machine import Machine
from lanewise.plan.rates import usual
from lanewise.plan.select import Dot
from lanewise.plan.sizes import nominal, positions
from lanewise.plan.stages import Blocking, Grid, Tile
from lanewise.plan.structure import Structure


@frozen
class Panels:
    """What every count of rows shares."""

    width: Index
    count: Index
    tallest: int  # rows of a tile in vector registers, and its vectors
    vectors: int
    useful: int  # of the panels


@frozen
class Tiling:
    instructions: tuple[Instruction | None, ...]  # for each product
    lanes: Index
    tallest: int
    tiles: tuple[Tile, ...]
    grid: Grid | None
    in_blocks: bool  # the term is worked out for each block, if there is only one too
    depth: Index
    blocking: Blocking
    widens: bool  # each K block of a panel is unpacked into L1, once for all the tallest tiles


def panels_for(
    structure: Structure,
    operands: Sequence[Operands],
    runs: Runs | None,
    few: FewRows | None,
    machine: Machine,
    *,
    constant: bool,
) -> Panels:
    first, width, costs = structure.products[0], structure.column.extent, machine.costs
    lead, lanes = instruction_of(first), lanes_of(first, machine)[0]
    needs = _demands(structure, operands, lanes, nominal(lead.rows) if lead else 1)
    if runs and runs.run.extent != 1 and runs.stride is None:
        needs = replace(needs, knows_stride=False)
    unpacking = replace(needs, reserved=needs.reserved + 3 * any(each.column.fields > 1 for each in operands))
    if not isinstance(lead, MatrixInstruction):
        tallest, vectors = register_tile(machine, needs)
        # With few rows, the tile unpacks its own columns, which takes registers.
        if machine.tile is None and nominal(_height(structure)) < costs.tiles_to_widen_for * tallest:
            while tallest > needs.together and not unpacking.fits(tallest, vectors, machine):
                tallest -= needs.together
        if machine.tile is None and structure.blocks and nominal(operands[0].depth) <= costs.scaled_block:
            tallest = min(tallest, round(costs.scaled_tile / vectors / needs.together) * needs.together)
        panel_width = lanes * vectors
    else:
        panel_width = as_index(lead.file.panel_bytes // lead.accumulator.itemsize)
        tallest, vectors = 1, shortest(panel_width) // shortest(lanes)
        needs = replace(unpacking, together=1, by_element=bool(few and few.instructions[0].by_element))
        while tallest < costs.short_tile and needs.fits(tallest + 1, vectors, machine):
            tallest += 1
    useful, height = -(-nominal(width) // shortest(panel_width)), _height(structure).value
    # Every batch size shares one packing of a constant, so it is padded for the shortest tile.
    shortest_tile = 1 if constant or not height else height % tallest or tallest
    is_alone = isinstance(lead, MatrixInstruction) and not few
    at_once = 1 if is_alone else panels_at_once(shortest_tile, tallest, vectors, useful, costs)
    return Panels(panel_width, round_up(ceil_div(width, panel_width), at_once), tallest, vectors, useful)


def tiling(
    structure: Structure,
    operands: Sequence[Operands],
    runs: Runs | None,
    factor_bytes: tuple[int, int],
    panels: Panels,
    few: FewRows | None,
    machine: Machine,
    *,
    constant: bool,
) -> Tiling:
    """For `few` rows, if that is given. `factor_bytes` are a block's, for one row and for one column."""
    first, costs, height = structure.products[0], machine.costs, _height(structure)
    instructions = few.instructions if few else tuple(map(instruction_of, structure.products))
    own, column, span = instructions[0], operands[0].column, operands[0].span
    most = min(interval(height)[1], few.most if few else sys.maxsize)
    known = height.value if height.value == most and not structure.is_routed else None
    if isinstance(own, MatrixInstruction):
        grid = Grid(own, _heights(own, known, most), span)
        tallest = usual(own.rows) * grid.heights[0]
        tiles: tuple[Tile, ...] = (Tile(tallest, 1),)
        widens = own.file.reads_memory and any(each.column.is_narrower for each in operands)
    else:
        grid, tallest = None, panels.tallest
        registers = panels.vectors * (operands[0].group // own.depth if few and own else 1)
        tiles = tiles_for(known, tallest, registers, panels.useful, len(operands), machine)
        tiles = tuple(tile for tile in tiles if not few or tile.rows <= most)
        many_tiles = (
            not few and nominal(height) >= costs.tiles_to_widen_for * tallest and tiles[0].panels == 1
        )
        widens = many_tiles and any(each.column.is_narrower for each in operands)

    in_blocks, longest = bool(structure.blocks or (few and structure.is_gathered)), sys.maxsize
    each_column = [
        each.padded * bits(each.column.unpacked) // 8 if widens else each.column_bytes for each in operands
    ]
    if structure.blocks or structure.is_gathered:
        depth, whole = product(axis.extent for axis in structure.blocks), positions(structure.sub_blocks)
        row_bytes = nominal(total(each.row_bytes for each in operands)) + factor_bytes[0]
        column_bits = 8 * (nominal(total(each_column)) + factor_bytes[1])
    else:
        chunk, depth, whole = operands[0].group * operands[0].steps, operands[0].chunks, span if grid else 1
        if isinstance(first, Dot) and first.run and first.instruction.accumulator != int16:
            longest = first.run // operands[0].steps // whole * whole
        elif grid and is_float(first.dtype):
            longest = costs.longest_float_run // operands[0].steps
        row_bytes = chunk * operands[0].row.dtype.itemsize
        if runs and not grid:  # a window's rows overlap
            row_bytes //= nominal(runs.run.extent)
        column_bits = chunk * (bits(column.unpacked) if widens else column.bits)
    blocks = blocking(
        machine,
        tile_rows=tallest,
        panel_columns=shortest(panels.width),
        depth=depth.value,
        longest=longest,
        row_bytes=max(row_bytes, 1),
        panel_bytes=0 if grid and not widens else column_bits * shortest(panels.width) // 8,
        constant=constant,
        on_unit=grid is not None,
    )
    # A K block takes whole super-blocks, and whole instructions.
    if blocks.depth < sys.maxsize:
        blocks = replace(blocks, depth=max(blocks.depth // whole, 1) * whole)
    lanes = own.lanes if few and own else lanes_of(first, machine)[0]
    return Tiling(instructions, lanes, tallest, tiles, grid, in_blocks, depth, blocks, widens)


def _height(structure: Structure) -> Index:
    return product(axis.extent for axis in structure.rows)


def _heights(instruction: MatrixInstruction, known: int | None, most: float) -> tuple[int, ...]:
    """Of a grid, in tiles."""
    down, rows = instruction.file.grid[0], instruction.rows.value
    if known and rows:
        count = -(-known // rows)
        return tuple(each for each in (down, count % down) if 0 < each <= count)
    halved = (down >> times for times in range(down.bit_length()))
    return tuple(each for each in halved if each == 1 or (each - 1) * shortest(instruction.rows) < most)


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
    ones = any(dot.instruction.accumulator == int16 and dot.run == 1 for dot in dots)
    return Demands(
        each=len(operands) + two_levels,
        reserved=max((dot.instruction.temporaries for dot in dots), default=1) + ones,
        by_element=any(dot.instruction.by_element for dot in dots),
        together=together,
        widest=-(-nominal(structure.column.extent) // shortest(lanes)),
        knows_stride=not structure.blocks and all(each.depth.value for each in operands),
    )


def _is_one_run(dot: Dot, operands: Operands) -> bool:
    return at_least((dot.run or 0) // operands.steps * operands.steps * operands.group, operands.padded)
