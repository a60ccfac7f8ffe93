"""How a nest's reductions run, once its lanes are chosen: across those, or each along an axis of its own."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import fields, replace
from functools import cache
from typing import Any

from lanewise.combine import simplify
from lanewise.combine.axes import merge_neighbours
from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.combine.reductions import has_reduction, is_one, plain_sum
from lanewise.ir.expr import Expr, Guard, PartialReduce, Read, Reduce, Scan, const, op, reduce
from lanewise.ir.index import ZERO, Axis, Index, as_index, at_least, every_place
from lanewise.ir.types import int16, is_float
from lanewise.ir.walk import nodes, reads, rewrite, substitute
from lanewise.plan.access import Reduction, in_memory_order, widest_type
from lanewise.plan.machine import Chip, Machine
from lanewise.plan.schedule import Loop
from lanewise.plan.select import Dot, select
from lanewise.plan.sizes import nominal, positions
from lanewise.plan.splits import MOST_CUTS, cut

Lends = Callable[[Reduction], bool]  # whether the reductions inside it take its last axis in their lanes


def nested_along(reduction: Expr) -> list[Expr]:
    return [part for part in nodes(*reduction.parts) if part.binds and reduction.binds[-1] in part.axes]


def may_lend(reduction: Expr) -> bool:
    inner = nested_along(reduction)
    return bool(inner) and not any(isinstance(part, Dot) for part in inner)


def select_instructions(value: Expr, lanes: Collection[Axis], chip: Chip, lends: Lends) -> Expr:
    """Settle each reduction that is vectorised along its own axes: their order, and its instruction."""

    @cache
    def settle(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduction):
            return None
        if isinstance(expr, Dot) or not expr.axes.isdisjoint(lanes) or (may_lend(expr) and lends(expr)):
            return expr
        match expr:
            case PartialReduce(over, PartialReduce(within, a, b, dtype), one) if (
                is_one(one) and is_float(dtype) and dtype == expr.dtype and not has_reduction(a, b)
            ):  # its lanes are then folded once, and not for each block
                return settle(PartialReduce((*over, *within), a, b, dtype))
        inner = expr.mapped(lambda part: rewrite(part, before=settle), lambda index: index)
        assert isinstance(inner, Reduction)
        if any(part.binds and not part.axes.isdisjoint(expr.over) for part in nodes(*inner.parts)):
            return inner
        return _along(inner, chip, MOST_CUTS)

    return rewrite(value, before=settle)


def over_axes(
    reduction: Reduction, axes: tuple[Axis, ...], change: dict[Axis, Index], *parts: Expr
) -> Reduction:
    changed = [simplify(substitute(part, change)) for part in parts or reduction.parts]
    if isinstance(reduction, Reduce):
        return Reduce(reduction.operation, axes, changed[0], reduction.dtype)
    return PartialReduce(axes, changed[0], changed[1], reduction.dtype)


def merged(reduction: Reduction) -> Reduction:
    while change := merge_neighbours(reduction.over, *reduction.parts):
        reduction = over_axes(reduction, *change)
    return reduction


def _along(reduction: Reduction, chip: Chip, cuts: int) -> Expr:
    reduction = over_axes(reduction, in_memory_order(reduction.over, reduction.parts), {})
    # The new extents may depend on no axis, since substitution leaves a reduction's extents alone.
    over = reduction.over
    for place, axis in reversed(list(enumerate(over))) if cuts else ():
        if (axis is not over[-1] and nominal(axis.extent) > MOST_CUTS + 1) or not (
            sides := cut(axis, (*over, *reduction.axes), reduction.parts)
        ):
            continue
        halves = [
            over_axes(reduction, (*over[:place], piece, *over[place + 1 :]), {axis: index}, *parts)
            for piece, index, parts in sides
        ]
        return op(reduction.operation, *(_along(half, chip, cuts - 1) for half in halves))
    if single := {axis: ZERO for axis in over[:-1] if axis.extent == 1}:
        reduction = over_axes(reduction, tuple(axis for axis in over if axis not in single), single)
    reduction = merged(reduction)
    if isinstance(reduction, Reduce) or reduction.over[-1].extent == 0:
        return reduction
    if is_one(reduction.b) and isinstance(reduction.a, Read) and reduction.a.dtype == reduction.dtype:
        return reduction  # narrowing it for an instruction would cost more than adding it
    chosen = select(reduction, [row for row in chip.instructions if row.rows == 1])
    return chosen if chosen is reduction else select_instructions(chosen, (), chip, lambda _: False)


def unrolled(value: Expr, lanes: Collection[Axis], machine: Machine) -> Expr:
    """Small reductions across the lanes are written out, so that each term's invariants can be lifted."""
    costs = machine.costs

    def write_out(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduction) or expr.axes.isdisjoint(lanes):
            return None
        is_narrow = all(0 < (axis.extent.value or 0) <= costs.widest_summed for axis in expr.over)
        is_cheap = positions(expr.over) * (cost(*expr.parts) + 1) <= costs.unrolled_cost
        # Each term takes one side of the guards on its axes, as with a stack.
        guards = (part.index.axes for part in nodes(*expr.parts) if isinstance(part, Guard))
        is_few = (
            all(axis.extent.value for axis in expr.over) and positions(expr.over) <= costs.widest_unrolled
        )
        has_cases = is_few and any(axes <= set(expr.over) for axes in guards)
        if not ((is_narrow and is_cheap) or has_cases) or has_reduction(*expr.parts):
            return merged(expr)
        return _term_by_term(expr, expr.over)

    return rewrite(value, after=write_out)


def with_windows_unrolled(value: Expr, along: Axis, machine: Machine) -> Expr:
    """A window's side is written out, so that copies along the axis that it slides on share their loads."""

    def write_out(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduction) or isinstance(expr, Dot) or has_reduction(*expr.parts):
            return None
        if expr.operation == "mul":  # its parts could reach 0 and infinity apart
            return None
        offsets = [read.offset for read in reads(expr) if along in read.axes]
        for axis in (
            axis for axis in expr.over if 1 < (axis.extent.value or 0) <= machine.costs.widest_window
        ):
            if any(
                step and offset.stride(along) == step for offset in offsets for step in [offset.stride(axis)]
            ):
                rest, side = [each for each in expr.over if each is not axis], _term_by_term(expr, (axis,))
                if not rest:
                    return side
                is_sum = isinstance(expr, PartialReduce)
                return plain_sum(rest, side, expr.dtype) if is_sum else reduce(expr.operation, rest, side)
        return None

    return rewrite(value, after=write_out)


def _term_by_term(expr: Reduction, axes: tuple[Axis, ...]) -> Expr:
    first_side, *rest = expr.parts
    sides = [part.cast(expr.dtype) for part in (first_side, *(part for part in rest if not is_one(part)))]
    if axes[1:] and expr.operation in ("max", "min"):  # row by row, as windows that overlap share those
        sides, axes = [_term_by_term(expr, axes[1:])], axes[:1]
    terms = [[substitute(side, place) for side in sides] for place in every_place(axes)]
    is_float_sum = is_float(expr.dtype) and expr.operation == "add"  # which is never -0.0
    total = const(0, expr.dtype) if is_float_sum else _product(terms.pop(0))
    for term in terms:
        fuses = len(term) == 2 and is_float(expr.dtype)
        total = op("muladd", *term, total) if fuses else op(expr.operation, total, _product(term))
    return total


def _product(factors: list[Expr]) -> Expr:
    return op("mul", *factors) if factors[1:] else factors[0]


def fewest_lanes(lanes: Index, axis: Axis) -> Index:
    """Part of a register will do for a short axis."""
    while lanes.value and lanes.value > 2 and lanes.value // 2 >= nominal(axis.extent):
        lanes //= 2
    return lanes


def finishes_together(exprs: Collection[Expr], axis: Axis, machine: Machine) -> bool:
    """Whether neighbours on `axis` can each have registers of their own for their reductions."""
    found = [
        part for part in nodes(*exprs, into=lambda part: not part.binds) if part.binds and axis in part.axes
    ]
    is_long = 2 * nominal(axis.extent) > machine.costs.horizontal
    is_long = is_long and not any(isinstance(each, Scan) for each in exprs)
    return bool(found) and is_long and not any(has_reduction(*each.parts) for each in found)


class ReductionLoops:
    """Reductions of one length and kind take the same new axes, so that they share a loop and its loads."""

    def __init__(self, value: Expr, lanes: Collection[Axis], lends: bool, machine: Machine) -> None:
        self._lanes, self._lends, self._machine = set(lanes), lends, machine
        self._axes: dict[Hashable, tuple[Axis, ...]] = {}
        self._loops: dict[Axis, Loop] = {}
        self._groups: defaultdict[Axis, list[Reduction]] = defaultdict(list)
        self._visit = cache(self._renamed)
        self.value = rewrite(value, before=self._visit)

    def _loop(self, expr: Reduction) -> Loop:
        axis, costs = expr.over[-1], self._machine.costs
        if isinstance(expr, Dot):
            return Loop(axis, "vector", expr.instruction.lanes * expr.instruction.depth)
        lanes = self._machine.registers.lanes(widest_type(axis, *expr.parts, const(0, expr.dtype)))
        # Lanes of floats could reach 0 and infinity apart, and SVE has no horizontal product.
        if not expr.axes.isdisjoint(self._lanes) or (
            expr.operation == "mul" and (is_float(expr.dtype) or not lanes.value)
        ):
            return Loop(axis)
        if self._lends and may_lend(expr):
            lanes *= costs.unroll if axis.extent % (lanes * costs.unroll) == 0 else 1
        elif nested_along(expr):
            is_together = finishes_together(expr.parts, axis, self._machine)
            return Loop(axis, "horizontal", as_index(costs.horizontal)) if is_together else Loop(axis)
        return Loop(axis, "vector", fewest_lanes(lanes, axis))

    def _renamed(self, expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduction):
            return None
        loop = self._loop(expr)
        same = expr.over if has_reduction(*expr.parts) else tuple(axis.extent for axis in expr.over)
        over = self._axes.setdefault(
            (same, loop.kind, loop.factor), tuple(Axis(a.name, a.extent) for a in expr.over)
        )
        self._loops[over[-1]] = replace(loop, axis=over[-1])
        self._groups[over[-1]].append(expr)
        self._lanes |= {over[-1]} if loop.kind == "vector" else set()
        renamed = {old: new.index for old, new in zip(expr.over, over, strict=True)}
        new = expr.mapped(
            lambda part: rewrite(substitute(part, renamed), before=self._visit), lambda index: index
        )
        assert isinstance(new, Reduction)
        values: list[Any] = [over if each.name == "over" else getattr(new, each.name) for each in fields(new)]
        return type(new)(*values)

    def loops(self, copies: int) -> tuple[Loop, ...]:
        """With enough accumulators to hide the latency, unless the nest's `copies` or the body do that."""
        found, most = [], self._machine.costs.accumulators
        for axis, loop in self._loops.items():
            group, count = self._groups[axis], 1
            if loop.kind == "vector" and not any(map(nested_along, group)):
                dots = [expr for expr in group if isinstance(expr, Dot)]
                is_slow = any(dot.instruction.latency > 2 for dot in dots)
                is_slow |= any(is_float(expr.dtype) and expr.operation == "add" for expr in group)
                wanted = (most if is_slow else most // 2) // (len(group) * copies)
                runs = [dot.run for dot in dots if dot.run and dot.instruction.accumulator != int16]
                wanted = min(wanted, 2 if cost(*group) >= WORTH_STORING else most, *runs)
                count = 1 << max(wanted, 1).bit_length() - 1
                while count > 1 and (
                    at_least(loop.factor * count, axis.extent + 1)
                    or (loop.factor.value or 0) * count > nominal(axis.extent)
                ):
                    count //= 2
            found.append(replace(loop, unroll=count))
        return tuple(found)
