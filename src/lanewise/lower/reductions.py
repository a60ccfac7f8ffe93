"""Loops for reductions. Those over the same axes share one, and so share their loads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.combine.reductions import is_one
from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, PartialReduce, Read, Reduce
from lanewise.ir.index import ZERO, Axis, Index, as_index, at_least, least, product, shortest
from lanewise.ir.loops import Type, Value, Variable
from lanewise.ir.ops import identity
from lanewise.ir.types import int16, int32, is_float
from lanewise.ir.walk import nodes, substitute
from lanewise.isa import Instruction, Registers
from lanewise.lower.builder import Builder
from lanewise.lower.lanes import Lanes, fewest_lanes, sweep, widest_type
from lanewise.lower.prefetch import prefetch_for_later, prefetch_streams
from lanewise.lower.totals import Total
from lanewise.lower.values import Scope
from lanewise.plan.access import lends_lanes
from lanewise.plan.columns import BAND
from lanewise.plan.folding import TOGETHER, folds_together
from lanewise.plan.select import Dot, pair_adder

Reduction = Reduce | PartialReduce

LENT_REGISTERS = 4  # that one turn of an inner reduction takes
FLOAT_RUN = 1024  # steps; a longer float sum is added up in runs, which keeps its error near NumPy's
SEQUENTIAL_RUN = 256  # steps, where one accumulator takes them all
FEW_RUNS = 8


def widen_pairs(build: Builder, instruction: Instruction, total: Value, narrow: Value) -> Value:
    """Add an int16 accumulator's neighbouring lanes into an int32 one."""
    return build.accumulate(pair_adder(instruction), total, narrow, build.literal(1, narrow.type))


def multiply_add(build: Builder, total: Value, a: Value, b: Value) -> Value:
    if is_float(total.type.dtype):
        return build.apply("muladd", a, b, total)
    return build.apply("add", total, build.apply("mul", a, b))


def add_products(build: Builder, row: Instruction | None, total: Value, a: Value, b: Value) -> Value:
    """One step. An int32 `total` takes the int16 sums of a narrower instruction at once."""
    if row is None:
        return multiply_add(build, total, a, b)
    if row.accumulator == total.type.dtype:
        return build.accumulate(row, total, a, b)
    return widen_pairs(
        build, row, total, build.accumulate(row, build.literal(0, Type(int16, row.lanes)), a, b)
    )


@frozen
class Reducer:
    registers: Registers
    prefetches: bool
    for_later: tuple[Read, ...] = ()
    follows_bands: bool = False  # the core's own prefetcher does

    def __call__(self, scope: Scope, exprs: Sequence[Expr]) -> list[Value]:
        build, lanes = scope.builder, scope.lanes
        reductions = [expr for expr in exprs if isinstance(expr, Reduction)]
        by_lane = [expr for expr in reductions if lanes.folded and lanes.axis in expr.axes]
        totals = self._totals(scope, [expr for expr in reductions if expr not in by_lane])
        if by_lane:
            moves = list(_in_each_lane(build, lanes))
            copies = {expr: [substitute(expr, moved) for moved in moves] for expr in by_lane}
            own = self._totals(scope.inner(Lanes()), [copy for each in copies.values() for copy in each])

        def folded(expr: Reduction) -> Value:
            if expr in by_lane:
                return build.fold_each(expr.operation, [own[copy] for copy in copies[expr]])
            return (
                totals[expr] if self._step(scope, expr) is None else build.fold(expr.operation, totals[expr])
            )

        return list(map(folded, reductions))

    def _totals(self, scope: Scope, exprs: Sequence[Expr]) -> dict[Expr, Value]:
        """Those that run along their own axes are left unfolded."""
        groups: defaultdict[tuple[tuple[Axis, ...], Index | None], list[Reduction]] = defaultdict(list)
        for expr in exprs:
            assert isinstance(expr, Reduction)
            groups[expr.over, self._step(scope, expr)].append(expr)
        totals: dict[Expr, Value] = {}
        for (over, step), group in groups.items():
            if step is None:
                is_followed = self.follows_bands and at_least(BAND, over[-1].extent)
                values = _in_sequence(scope, over, group, prefetches=not is_followed)
            else:
                values = self._along(scope, over, step, group)
            totals.update(zip(group, values, strict=True))
        return totals

    def _step(self, scope: Scope, expr: Reduction) -> Index | None:
        """The positions on its last axis that it takes at once, or None for one at a time."""
        if isinstance(expr, Dot):
            return expr.instruction.lanes * expr.instruction.depth
        axis = expr.over[-1]
        if scope.lanes.axis in expr.axes:
            return None
        lanes = self.registers.lanes(widest_type(axis, *expr.parts))
        if expr.operation == "mul" and (is_float(expr.dtype) or lanes.value is None):
            return None  # lanes of floats could reach 0 and infinity apart, and SVE has no fold for a product
        if lends_lanes(expr):
            lanes *= LENT_REGISTERS if axis.extent % (lanes * LENT_REGISTERS) == 0 else 1
        elif _nests_along(axis, expr.parts):
            return as_index(TOGETHER) if folds_together(expr.parts, axis) else None
        return fewest_lanes(lanes, axis)

    def _along(
        self, scope: Scope, over: tuple[Axis, ...], step: Index, group: list[Reduction]
    ) -> list[Value]:
        build, axis = scope.builder, over[-1]
        parts = [part for expr in group for part in _operands(expr)]
        nested = [expr for expr in group if _nests_along(axis, expr.parts)]
        folded = not all(map(lends_lanes, nested))
        copies = 1 if nested else self._copies(group, axis, step)
        kinds = [_accumulator_type(expr, step) for expr in group]
        runs = [run for expr in group if (run := _run(expr))]
        run = max(min(runs) // copies, 1) * copies if runs else None
        if run is not None and at_least(step * run, product(axis.extent for axis in over)):
            run = None
        many = run is not None and not (len(over) == 1 and at_least(step * run * FEW_RUNS, axis.extent))
        totals = [
            Total.empty(build, expr.operation, Type(expr.dtype, kind.lanes), many_parts=many)
            for expr, kind in zip(group, kinds, strict=True)
        ]

        def start() -> list[list[Variable]]:
            return [
                [_fresh(build, expr, kind) for _ in range(copies)]
                for expr, kind in zip(group, kinds, strict=True)
            ]

        def cover(outer: Scope, accumulators: list[list[Variable]], first: Index, last: Index) -> None:
            for lanes in sweep(build, self.registers, axis, first, last, step, copies):
                prefetch_streams(build, parts if self.prefetches else [], lanes)
                for copy in range(1 if lanes.count == step else copies):
                    inner = outer.inner(replace(lanes, count=step, shift=step * copy, folded=folded))
                    prefetch_for_later(build, self.for_later, inner.lanes, near=True)
                    for expr, own in zip(group, accumulators, strict=True):
                        build.set(own[copy], _take(inner, expr, build.get(own[copy])))

        def flush(accumulators: list[list[Variable]]) -> None:
            for expr, total, own in zip(group, totals, accumulators, strict=True):
                joined = reduce(partial(build.apply, expr.operation), map(build.get, own))
                total.take(build.cast(joined, expr.dtype))

        for _ in build.unless_empty(over):
            lifted = scope.inner(Lanes())
            lifted.lift(parts, over)
            accumulators = start() if run is None else []
            for _ in build.each(over[:-1]):
                row = lifted.inner()
                row.lift(parts, [axis])
                if run is None:
                    cover(row, accumulators, ZERO, axis.extent)
                    continue
                first = Axis("run", axis.extent)
                for _ in build.loop(first, 0, axis.extent, step * run):
                    accumulators = start()
                    cover(
                        row,
                        accumulators,
                        first.index,
                        first.index + least(step * run, axis.extent - first.index),
                    )
                    flush(accumulators)
            if run is None:
                flush(accumulators)
        return [total.value() for total in totals]

    def _copies(self, group: list[Reduction], axis: Axis, step: Index) -> int:
        """Accumulators for each reduction: enough to hide the latency, unless the body does that."""
        wanted = 8 if any(is_float(expr.dtype) and expr.operation == "add" for expr in group) else 4
        wanted = max(
            wanted, *(2 * expr.instruction.latency - 2 for expr in group if isinstance(expr, Dot)), 1
        )
        copies = 1 << max(min(wanted, 8) // len(group), 1).bit_length() - 1
        if cost(*group) >= WORTH_STORING:
            copies = min(copies, 2)
        shortest = min((run for expr in group if (run := _run(expr))), default=copies)
        while copies > 1 and (copies > shortest or at_least(step * copies, axis.extent + 1)):
            copies //= 2
        return copies


def _nests_along(axis: Axis, exprs: Sequence[Expr]) -> bool:
    return any(part.binds and axis in part.axes for part in nodes(*exprs))


def _in_each_lane(build: Builder, lanes: Lanes) -> Iterator[dict[Axis, Index]]:
    """The lanes' axis as a scalar for each. A lane past the end repeats the last position."""
    axis = lanes.axis
    assert axis is not None
    for lane in range(shortest(lanes.count)):
        position = axis.index + lanes.shift + lane
        build.let(
            own := Axis(axis.name, axis.extent),
            position if lanes.mask is None else least(position, axis.extent - 1),
        )
        yield {axis: own.index}


def _operands(expr: Reduction) -> tuple[Expr, ...]:
    if isinstance(expr, Dot):
        return expr.operands
    return expr.parts[:1] if isinstance(expr, PartialReduce) and is_one(expr.b) else expr.parts


def _run(expr: Reduction) -> int | None:
    if is_float(expr.dtype):
        return FLOAT_RUN if expr.operation == "add" else None
    return expr.run if isinstance(expr, Dot) and expr.instruction.accumulator != int16 else None


def _accumulator_type(expr: Reduction, step: Index) -> Type:
    if not isinstance(expr, Dot):
        return Type(expr.dtype, step)
    row = expr.instruction
    return Type(int32, row.lanes // 2) if row.accumulator == int16 else Type(row.accumulator, row.lanes)


def _fresh(build: Builder, expr: Reduction, kind: Type) -> Variable:
    return build.variable(build.literal(identity(expr.operation, kind.dtype), kind))


def _take(scope: Scope, expr: Reduction, total: Value) -> Value:
    """`total`, with the elements in the scope's lanes taken into it."""
    build, mask = scope.builder, scope.lanes.mask
    if not isinstance(expr, Dot):
        taken = _combined(scope, expr, _operands(expr), total)
        return taken if mask is None else build.apply("select", mask, taken, total)
    a, b = map(scope.vector, expr.operands)
    if mask is not None:
        a, b = (build.apply("select", mask, side, build.literal(0, side.type)) for side in (a, b))
    return add_products(build, expr.instruction, total, a, b)


def _combined(scope: Scope, expr: Reduction, terms: Sequence[Expr], total: Value) -> Value:
    first, *others = (scope.builder.cast(scope.value(part), expr.dtype) for part in terms)
    if others:
        return multiply_add(scope.builder, total, first, *others)
    return scope.builder.apply(expr.operation, total, first)


def _in_sequence(
    scope: Scope, over: tuple[Axis, ...], group: list[Reduction], *, prefetches: bool
) -> list[Value]:
    build = scope.builder
    parts = [part for expr in group for part in _operands(expr)]
    kinds = [Type(expr.dtype, scope.count(expr.axes)) for expr in group]
    cut = _cut_into_runs(over) if any(is_float(expr.dtype) and _run(expr) for expr in group) else None
    totals = [
        Total.empty(build, expr.operation, kind, many_parts=cut is not None)
        for expr, kind in zip(group, kinds, strict=True)
    ]

    def take(outer: Scope, accumulators: list[Variable]) -> None:
        prefetch_streams(build, parts if prefetches else [], scope.lanes, over[-1])
        inner = outer.inner()
        inner.compute(*parts)
        for expr, own in zip(group, accumulators, strict=True):
            build.set(own, _combined(inner, expr, _operands(expr), build.get(own)))

    for _ in build.unless_empty(over):
        lifted = scope.inner()
        lifted.lift(parts, over)
        if cut is None:
            for _ in build.each(over):
                take(lifted, [total.variable for total in totals])
            continue
        place, length = cut
        axis, first = over[place], Axis("run", over[place].extent)
        for _ in build.each(over[:place]):
            for _ in build.loop(first, 0, axis.extent, length):
                run = [_fresh(build, expr, kind) for expr, kind in zip(group, kinds, strict=True)]
                for _ in build.loop(axis, first.index, least(first.index + length, axis.extent)):
                    for _ in build.each(over[place + 1 :]):
                        take(lifted, run)
                for total, own in zip(totals, run, strict=True):
                    total.take(build.get(own))
    return [total.value() for total in totals]


def _cut_into_runs(over: tuple[Axis, ...]) -> tuple[int, int] | None:
    """The innermost axis that makes a sum too long for one accumulator, and its positions in a run."""
    inside = 1
    for place, axis in reversed(list(enumerate(over))):
        if axis.extent.value is None or axis.extent.value * inside > SEQUENTIAL_RUN:
            return place, SEQUENTIAL_RUN // inside
        inside *= max(axis.extent.value, 1)
    return None
