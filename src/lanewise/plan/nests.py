"""Turning one assignment into loop nests: where a loop is cut in two, and how each reduction runs."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

from lanewise.combine import simplify
from lanewise.combine.axes import merge_neighbours, split_at_division
from lanewise.combine.reductions import has_reduction, is_one
from lanewise.ir.expr import Computed, Expr, Guard, PartialReduce, Read, Reduce, Scan, op
from lanewise.ir.index import ZERO, Axis, Index, greatest, least
from lanewise.ir.walk import inner_axes, moved_read, nodes, rewrite, substitute
from lanewise.plan.access import Reduction, in_memory_order, is_contiguous, lends_lanes, vector_axis
from lanewise.plan.folding import folds_together
from lanewise.plan.interleaving import interleaved, written_out
from lanewise.plan.machine import HasInstructions, Machine
from lanewise.plan.select import Dot, select
from lanewise.plan.squares import with_transposing
from lanewise.plan.stages import Nest
from lanewise.plan.unrolling import unrolled

MOST_CUTS = 3  # nested; past that, a concatenation is evaluated under masks


def plan_nests(destination: Read, value: Expr, axes: Sequence[Axis], machine: Machine) -> list[Nest]:
    """Other axes that the expressions use belong to enclosing loops."""
    if any(axis.extent == 0 for axis in axes):
        return []
    nest = tidied(Nest(destination, value, tuple(axes)))
    return [_vectorised(tidied(piece), machine) for piece in _pieces(nest, MOST_CUTS)]


def moved(nest: Nest, axes: tuple[Axis, ...], old: dict[Axis, Index]) -> Nest:
    return Nest(moved_read(nest.destination, old), simplify(substitute(nest.value, old)), axes)


def tidied(nest: Nest) -> Nest:
    """With as few axes as possible, along each of which the indices grow evenly."""
    single = {axis: ZERO for axis in nest.axes if axis.extent == 1}
    nest = moved(nest, tuple(axis for axis in nest.axes if axis not in single), single)
    while change := split_at_division(nest.axes, nest.value):
        nest = moved(nest, *change)
    if switched := written_out(nest.value, nest.axes):
        nest = replace(nest, axes=(*(axis for axis in nest.axes if axis not in switched), *switched))
    while change := merge_neighbours(nest.axes, nest.destination, nest.value):
        nest = moved(nest, *change)
    return nest


def select_instructions(value: Expr, across: Axis | None, machine: HasInstructions) -> Expr:
    """Settle each reduction that is vectorised along its own axes: their order, and its instruction."""

    @cache
    def settle(expr: Expr) -> Expr | None:
        if isinstance(expr, Dot) or (across is not None and across in expr.axes and expr.binds):
            return expr
        if not isinstance(expr, Reduction):
            return None
        if lends_lanes(expr):
            return expr
        inner = expr.mapped(lambda part: rewrite(part, before=settle), lambda index: index)
        assert isinstance(inner, Reduction)
        if any(part.binds and not part.axes.isdisjoint(expr.over) for part in nodes(*inner.parts)):
            return inner
        return _along(inner, machine, MOST_CUTS)

    return rewrite(value, before=settle)


def over_axes(
    reduction: Reduction, axes: tuple[Axis, ...], change: dict[Axis, Index], *parts: Expr
) -> Reduction:
    changed = [simplify(substitute(part, change)) for part in parts or reduction.parts]
    if isinstance(reduction, Reduce):
        return Reduce(reduction.operation, axes, changed[0], reduction.dtype)
    return PartialReduce(axes, changed[0], changed[1], reduction.dtype)


def _along(reduction: Reduction, machine: HasInstructions, cuts: int) -> Expr:
    reduction = over_axes(reduction, in_memory_order(reduction.over, reduction.parts), {})
    *outer, axis = reduction.over
    # The new extents may depend on no axis, since substitution leaves a reduction's extents alone.
    if cuts and (sides := _cut(axis, (*reduction.over, *reduction.axes), reduction.parts)):
        halves = [
            over_axes(reduction, (*outer, piece), {axis: index}, *parts) for piece, index, parts in sides
        ]
        return op(reduction.operation, *(_along(half, machine, cuts - 1) for half in halves))
    while change := merge_neighbours(reduction.over, *reduction.parts):
        reduction = over_axes(reduction, *change)
    if isinstance(reduction, Reduce) or reduction.over[-1].extent == 0:
        return reduction
    if is_one(reduction.b) and isinstance(reduction.a, Read) and reduction.a.dtype == reduction.dtype:
        return reduction  # narrowing it for an instruction would cost more than adding it
    rows = [row for row in machine.instructions if row.rows == 1]
    chosen = select(reduction, rows, longest_int16_run=1, sum_is_free=lambda _: False)
    return chosen if chosen is reduction else select_instructions(chosen, None, machine)


def _cut(
    axis: Axis, own: Sequence[Axis], exprs: Sequence[Expr]
) -> list[tuple[Axis, Index, list[Expr]]] | None:
    """Each side of a guard on `axis`: a new axis, the old in terms of it, and `exprs` unguarded."""
    bound = inner_axes(*exprs)
    for found in reversed(nodes(*exprs)):
        if not isinstance(found, Guard) or (step := found.index.stride(axis)) not in (1, -1):
            continue
        rest = found.index - axis.index * (step or 0)
        if rest.axes & {*own, *bound} or any(isinstance(atom, Computed) for atom in rest.atoms()):
            continue
        point = greatest(0, least(-rest if step == 1 else rest + 1, axis.extent))
        first, second = Axis(axis.name, point), Axis(axis.name, axis.extent - point)
        return [
            (first, first.index, [_decided(expr, found.index, step == 1) for expr in exprs]),
            (second, second.index + point, [_decided(expr, found.index, step != 1) for expr in exprs]),
        ]
    return None


def _decided(value: Expr, index: Index, negative: bool) -> Expr:
    def choose(expr: Expr) -> Expr | None:
        if isinstance(expr, Guard) and expr.index == index:
            return expr.below if negative else expr.above
        return None

    return rewrite(value, after=choose)


def _pieces(nest: Nest, cuts: int) -> list[Nest]:
    looped = len(nest.axes) - interleaved(nest.destination, nest.value, nest.axes) if cuts else 0
    for place, axis in reversed(list(enumerate(nest.axes[:looped]))):
        if sides := _cut(axis, nest.axes, [nest.value]):
            halves = [
                moved(
                    replace(nest, value=value),
                    (*nest.axes[:place], piece, *nest.axes[place + 1 :]),
                    {axis: index},
                )
                for piece, index, (value,) in sides
                if piece.extent != 0
            ]
            return [piece for half in halves for piece in _pieces(half, cuts - 1)]
    return [nest]


def _vectorised(nest: Nest, machine: Machine) -> Nest:
    if count := interleaved(nest.destination, nest.value, nest.axes):
        lanes, short = vector_axis(nest.destination, nest.value, nest.axes), nest.axes[-count:]
        axes = tuple(sorted(nest.axes[:-count], key=lambda axis: axis is lanes))
        value = _sharing_loops(unrolled(select_instructions(nest.value, axes[-1], machine), axes[-1]))
        return Nest(nest.destination, value, axes, vectorised=True, interleaved=short)
    across = vector_axis(nest.destination, nest.value, nest.axes)
    if isinstance(nest.value, Scan) and across and not is_contiguous(nest.destination, across):
        across = None
    value = _sharing_loops(select_instructions(nest.value, across, machine))
    if across is not None:
        axes = (*(axis for axis in nest.axes if axis is not across), across)
        return with_transposing(
            Nest(nest.destination, unrolled(value, across), axes, vectorised=True), machine
        )
    folded = bool(nest.axes) and not isinstance(value, Scan) and folds_together([value], nest.axes[-1])
    return Nest(nest.destination, value, nest.axes, folded=folded)


def _sharing_loops(value: Expr) -> Expr:
    """Reductions of one length take the same axes, so that they share a loop and its loads."""
    firsts: dict[tuple[Index, ...], tuple[Axis, ...]] = {}

    def share(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduction) or any(map(has_reduction, expr.parts)):
            return expr if isinstance(expr, Scan) else None
        over = firsts.setdefault(tuple(axis.extent for axis in expr.over), expr.over)
        renamed = {old: new.index for old, new in zip(expr.over, over, strict=True)}
        moved = expr.mapped(lambda part: substitute(part, renamed), lambda index: index)
        assert isinstance(moved, Reduction)
        values: list[Any] = [
            over if each.name == "over" else getattr(moved, each.name) for each in fields(moved)
        ]
        return type(moved)(*values)

    return rewrite(value, before=share)
