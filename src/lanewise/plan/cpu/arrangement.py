"""A contraction whose instructions are chosen: its operands, its cuts, and where they are packed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Computed, Expr, PartialReduce, Read, position, unravel
from lanewise.ir.index import ONE, Axis, Index, as_index, at_least, interval, least, product
from lanewise.ir.types import int64
from lanewise.ir.walk import substitute
from lanewise.isa.matrix import Mode
from lanewise.plan.cpu.factors import Factors
from lanewise.plan.cpu.formats import operands_of
from lanewise.plan.cpu.layout import PanelLayout, RowLayout
from lanewise.plan.cpu.packing import Operands
from lanewise.plan.cpu.products import FewRows, few_rows
from lanewise.plan.cpu.runs import Runs, runs_of
from lanewise.plan.cpu.seen import Seen
from lanewise.plan.cpu.storage import Storage
from lanewise.plan.cpu.tiling import Tiling, panels_for, tiling
from lanewise.plan.definitions import Definition
from lanewise.plan.machine import Machine
from lanewise.plan.rates import usual
from lanewise.plan.sizes import nominal, positions
from lanewise.plan.stages import Blocking, Routing
from lanewise.plan.structure import Structure, sides


@frozen
class Contracting:
    """A definition whose value is an epilogue round the structure's reduction."""

    definition: Definition
    structure: Structure

    @property
    def row_axes(self) -> tuple[Axis, ...]:
        return *self.structure.batch, *self.structure.rows

    @property
    def column_sides(self) -> list[Expr]:
        return [sides(found, self.structure.column)[1] for found in self.structure.products]


@frozen
class Arrangement:
    """The parts of a panel, and of a packed row, are the products' operands and then the factors."""

    definition: Definition
    structure: Structure
    machine: Machine
    operands: tuple[Operands, ...]
    runs: Runs | None
    factors: Factors
    column_factors: tuple[Storage, ...]
    tiling: Tiling
    blocking: Blocking  # a fusion group changes its rows
    panels: PanelLayout
    lane: Axis
    first_row: Axis
    first_panel: Axis
    listed: Buffer  # the rows that picked one slice
    few: Arrangement | None = None  # as in a `Contraction`
    seen: Seen | None = None  # of its depth

    @property
    def height(self) -> Index:
        return self.first_row.extent

    @property
    def panel(self) -> Axis:
        return self.panels.outer[-1]

    @property
    def mode(self) -> Mode | None:
        return self.tiling.grid.instruction.file.mode if self.tiling.grid else None

    @property
    def spills(self) -> bool:
        """Whether what a matrix unit's tiles hold is only a part of the sums, or of another type."""
        cuts = self.tiling
        if cuts.grid is None:
            return False
        is_whole = not cuts.in_blocks and (
            cuts.blocking.depth == sys.maxsize or at_least(cuts.blocking.depth, cuts.depth)
        )
        return not (is_whole and cuts.grid.instruction.accumulator == self.structure.reduction.dtype)

    @cached_property
    def slot(self) -> Axis:
        return Axis("slot", least(self.blocking.rows, self.height))

    @cached_property
    def rows(self) -> RowLayout:
        sizes = [each.row_bytes for each in self.operands]
        sizes += [as_index(factor.dtype.itemsize) for factor in self.factors.of_rows]
        own, grid = self.tiling.instructions[0], self.tiling.grid
        together, spare = own.rows if own else ONE, 0
        if grid:
            together = self.slot.extent if grid.instruction.layouts[0] == "words" else ONE
            spare = usual(grid.instruction.rows) - 1
        return RowLayout(
            self.slot, self.panels.block, self.structure.blocks, tuple(sizes), together, spare, self.seen
        )

    def at_row(self, expr: Expr) -> Expr:
        """In terms of `first_row` and `slot`."""
        row = self.first_row.index + self.slot.index
        if self.routing:
            row = Computed(Read(self.routing.listed, row * int64.itemsize, int64), self.height).index
        return self._at(expr, row)

    def _at(self, expr: Expr, row: Index) -> Expr:
        rows = self.structure.rows
        return substitute(expr, dict(zip(rows, unravel(row, [axis.extent for axis in rows]), strict=True)))

    @cached_property
    def routing(self) -> Routing | None:
        pick, row = self.structure.pick, Axis("row", self.height)
        if pick is None or not self.structure.is_routed:
            return None
        return Routing(pick.axis, row, self._at(position(pick.index), row.index), self.listed)


def _for_each_slice(step: Contracting, is_constant: Callable[[Expr], bool]) -> Contracting:
    """With the stack's axis in place of the index that picks from it. Tokens that pick become rows."""
    old, pick = step.structure, step.structure.pick
    if pick is None:
        return step

    def lifted(found: PartialReduce) -> PartialReduce:
        moved = pick.lifted(found)
        assert isinstance(moved, PartialReduce)
        return moved

    structure = replace(
        old,
        reduction=lifted(old.reduction),
        term=pick.lifted(old.term),
        products=tuple(map(lifted, old.products)),
        subtracted=frozenset(map(lifted, old.subtracted)),
    )
    new = Contracting(replace(step.definition, value=pick.lifted(step.definition.value)), structure)
    of_columns = [*new.column_sides, *Factors.of(structure, is_constant).of_columns]
    if not all(map(is_constant, of_columns)):
        return replace(step, structure=replace(old, pick=None))
    tokens = tuple(axis for axis in old.batch if not any(axis in expr.axes for expr in of_columns))
    shares_slices = positions(tokens) > nominal(pick.axis.extent) or not all(a.extent.value for a in tokens)
    weights = positions([old.column, *old.blocks, *old.products[0].over])
    if old.rows or not shares_slices or weights < USUAL.weights_to_list * nominal(pick.axis.extent):
        return new
    batch = tuple(axis for axis in old.batch if axis not in tokens)
    return replace(new, structure=replace(structure, rows=tokens, batch=batch))


def arrange(step: Contracting, machine: Machine, is_constant: Callable[[Expr], bool]) -> Arrangement:
    step = _for_each_slice(step, is_constant)
    structure, factors = step.structure, Factors.of(step.structure, is_constant)
    of_columns = [*step.column_sides, *factors.of_columns]
    constant = all(map(is_constant, of_columns))
    few = few_rows(structure, machine) if constant else None
    operands = operands_of(structure, few, machine, constant=constant)
    inside = (factor for each in operands if each.column.scaled for factor in each.column.scaled.factors)
    factors.of_columns = list(dict.fromkeys([*factors.of_columns, *inside]))
    column_factors = tuple(Storage.narrow(factor, most_fields=1) for factor in factors.of_columns)

    factor_sizes = [storage.value.dtype.itemsize for storage in column_factors]
    factor_bytes = sum(factor.dtype.itemsize for factor in factors.of_rows), sum(factor_sizes)
    runs = runs_of(structure, operands, machine.costs)
    cuts = panels_for(structure, operands, runs, few, machine, constant=constant)

    block = Axis("block", product(axis.extent for axis in structure.blocks))
    panel, first_panel = Axis("panel", cuts.count), Axis("first_panel", cuts.count)
    stacked = (structure.pick.axis, *structure.batch) if structure.pick else structure.batch
    outer = (*(axis for axis in stacked if any(axis in expr.axes for expr in of_columns)), panel)
    sizes = [cuts.width * each.column_bytes for each in operands]
    sizes += [cuts.width * size for size in factor_sizes]
    sub_blocks, numbered = structure.sub_blocks, enumerate(factors.of_columns, len(operands))
    shared = frozenset(part for part, each in numbered if sub_blocks and each.axes.isdisjoint(sub_blocks))
    height = product(axis.extent for axis in structure.rows)
    lowest, highest = interval(height)

    def tiled(few: FewRows | None) -> Tiling:
        return tiling(structure, operands, runs, factor_bytes, cuts, few, machine, constant=constant)

    own = tiled(few if few and highest <= few.most else None)
    arranged = Arrangement(
        definition=step.definition,
        structure=structure,
        machine=machine,
        operands=operands,
        runs=runs,
        factors=factors,
        column_factors=column_factors,
        tiling=own,
        blocking=own.blocking,
        panels=PanelLayout(outer, block, structure.blocks, sub_blocks, tuple(sizes), shared, constant),
        lane=Axis("lane", cuts.width),
        first_row=Axis("first_row", height),
        first_panel=first_panel,
        listed=Buffer("listed", height * int64.itemsize),
    )
    if few is None or highest <= few.most or (lowest > few.most and not structure.is_routed):
        return arranged
    short = tiled(few)
    return replace(
        arranged, few=replace(arranged, tiling=short, blocking=replace(short.blocking, rows=few.most))
    )
