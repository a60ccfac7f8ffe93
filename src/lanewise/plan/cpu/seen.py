"""Holding a fusion group's work to the keys that a block of its rows can see."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, PartialReduce, Reduce
from lanewise.ir.index import Axis, Index, ceil_div
from lanewise.ir.walk import reads, rewrite
from lanewise.plan.definitions import Definition, define
from lanewise.plan.reductions import over_axes
from lanewise.plan.splits import in_place_of
from lanewise.plan.stages import KeyRange, Nest

if TYPE_CHECKING:
    from lanewise.plan.cpu.arrangement import Arrangement


@frozen
class Seen:
    range: KeyRange
    wide: frozenset[Buffer]  # those with an element for each key
    checks: list[Definition]  # that the range's limits read

    def restricted(self, nest: Nest, key: Axis | None = None) -> Nest:
        """Its loops over the keys, and that over `key`, take only those that are seen."""
        own = self.range

        def is_key(axis: Axis, *exprs: Expr) -> bool:
            return any(
                read.buffer in self.wide and read.offset.stride(axis) == read.dtype.itemsize
                for read in reads(*exprs)
            )

        def shortened(expr: Expr) -> Expr | None:
            if not (isinstance(expr, Reduce | PartialReduce) and is_key(expr.over[0], expr)):
                return None
            axis = Axis(expr.over[0].name, own.count.index)
            return over_axes(expr, (axis,), {expr.over[0]: own.first + axis.index})

        nest = Nest(nest.destination, rewrite(nest.value, after=shortened), nest.axes)
        for old in nest.axes:
            if old is key or is_key(old, nest.destination):
                nest = in_place_of(
                    nest, old, [axis := Axis(old.name, own.count.index)], own.first + axis.index
                )
        return nest

    def chunks(self, length: int, span: int) -> tuple[Index, Index]:
        """Of the second product's depth."""
        first = self.range.start.index * (self.range.grain // length)
        return first, first + ceil_div(self.range.count.index, length * span) * span


def keys_seen(members: Sequence[Definition], last: Arrangement, needed: Set[Buffer]) -> Seen | None:
    """`members` lead up to the second product, from the first."""
    limits, structure, keys = last.definition.limits, last.structure, members[0].axes[-1].extent
    depth, (operands, *_) = len(structure.batch) + len(structure.rows), last.operands
    wide = frozenset(each.buffer for each in members if [axis.extent for axis in each.axes[depth:]] == [keys])
    if limits is None or structure.blocks or structure.is_gathered or last.few or not needed.isdisjoint(wide):
        return None
    if [axis.extent for axis in operands.over] != [keys] or members[0].buffer not in wide:
        return None
    checks: dict[Expr, Definition] = {}

    def stored(expr: Expr) -> Expr | None:
        if not expr.binds or expr.axes:
            return None
        return checks.setdefault(expr, define("check", (), expr, members[0].source, constant=False)).element

    bounds = limits.mapped(lambda bound: last.at_row(rewrite(bound, before=stored))).each
    grain = math.lcm(operands.group * operands.steps * operands.span, last.machine.lanes)
    start, count = Axis("first_seen", keys // grain + 1), Axis("seen", keys + 1)
    firsts, ends = (tuple(bound for is_end, bound in bounds if is_end == wanted) for wanted in (False, True))
    return Seen(KeyRange(firsts, ends, last.slot, grain, start, count), wide, list(checks.values()))
