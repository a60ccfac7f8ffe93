"""A contraction whose instructions are chosen: its operands, its cuts, and where they are packed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Computed, Expr, PartialReduce, Read, position, unravel
from lanewise.ir.index import Axis, Index, as_index, least, product
from lanewise.ir.types import int64
from lanewise.ir.walk import substitute
from lanewise.isa import sme
from lanewise.plan.cpu.factors import Factors
from lanewise.plan.cpu.layout import PanelLayout, RowLayout
from lanewise.plan.cpu.packing import Operands
from lanewise.plan.cpu.products import operands_of
from lanewise.plan.cpu.storage import Storage
from lanewise.plan.cpu.tiles import ZA_SIDE
from lanewise.plan.cpu.tiling import Tiling, tiling
from lanewise.plan.definitions import Definition
from lanewise.plan.machine import Machine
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
    factors: Factors
    column_factors: tuple[Storage, ...]
    tiling: Tiling
    blocking: Blocking  # a fusion group changes its rows
    panels: PanelLayout
    lane: Axis
    first_row: Axis
    first_panel: Axis

    @property
    def height(self) -> Index:
        return self.first_row.extent

    @property
    def panel(self) -> Axis:
        return self.panels.outer[-1]

    @cached_property
    def slot(self) -> Axis:
        return Axis("slot", least(self.blocking.rows, self.height))

    @cached_property
    def rows(self) -> RowLayout:
        sizes = [each.row_bytes for each in self.operands]
        sizes += [as_index(factor.dtype.itemsize) for factor in self.factors.of_rows]
        together, slack = self.tiling.together, 0
        if self.tiling.is_streaming:
            together, slack = self.slot.extent, ZA_SIDE * sme.LONGEST_VECTOR // 8
        return RowLayout(self.slot, self.panels.block, self.structure.blocks, tuple(sizes), together, slack)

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
        listed = Buffer("listed", self.height * int64.itemsize)
        return Routing(pick.axis, row, self._at(position(pick.index), row.index), listed)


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
    operands = tuple(
        operands_of(found, structure.column, machine, constant=constant) for found in structure.products
    )
    inside = (factor for each in operands if each.column.scaled for factor in each.column.scaled.factors)
    factors.of_columns = list(dict.fromkeys([*factors.of_columns, *inside]))
    column_factors = tuple(Storage.narrow(factor, most_fields=1) for factor in factors.of_columns)

    factor_sizes = [storage.value.dtype.itemsize for storage in column_factors]
    factor_bytes = sum(factor.dtype.itemsize for factor in factors.of_rows), sum(factor_sizes)
    cuts = tiling(structure, operands, factor_bytes, machine, constant=constant)

    block = Axis("block", product(axis.extent for axis in structure.blocks))
    panel, first_panel = Axis("panel", cuts.panels), Axis("first_panel", cuts.panels)
    stacked = (structure.pick.axis, *structure.batch) if structure.pick else structure.batch
    outer = (*(axis for axis in stacked if any(axis in expr.axes for expr in of_columns)), panel)
    sizes = [cuts.panel_width * each.column_bytes for each in operands]
    sizes += [cuts.panel_width * size for size in factor_sizes]
    return Arrangement(
        definition=step.definition,
        structure=structure,
        machine=machine,
        operands=operands,
        factors=factors,
        column_factors=column_factors,
        tiling=cuts,
        blocking=cuts.blocking,
        panels=PanelLayout(outer, block, structure.blocks, tuple(sizes), constant),
        lane=Axis("lane", cuts.panel_width),
        first_row=Axis("first_row", product(axis.extent for axis in structure.rows)),
        first_panel=first_panel,
    )
