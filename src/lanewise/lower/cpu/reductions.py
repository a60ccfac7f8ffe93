"""Loops for reductions. Those over the same axes share one, and so share their loads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from lanewise.combine.reductions import has_reduction, is_one
from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, PartialReduce
from lanewise.ir.index import ZERO, Axis, Index, at_least, least, product, shortest
from lanewise.ir.loops import Type, Value, Variable
from lanewise.ir.ops import identity
from lanewise.ir.types import int16, int32, is_float
from lanewise.ir.walk import substitute
from lanewise.isa import Instruction, Registers
from lanewise.lower.builder import Builder
from lanewise.lower.cpu.prefetch import prefetch_for_later, prefetch_streams
from lanewise.lower.cpu.totals import Total
from lanewise.lower.lanes import Lanes, sweep
from lanewise.lower.values import Scope
from lanewise.plan.access import Reduction
from lanewise.plan.schedule import Loop, Schedule
from lanewise.plan.select import Dot, pair_adder

FLOAT_RUN = 1024  # steps; a longer float sum is added up in runs, which keeps its error near NumPy's
SEQUENTIAL_RUN = 256  # steps, where one accumulator takes them all
FEW_RUNS = 8


def widen_pairs(build: Builder, instruction: Instruction, total: Value, narrow: Value) -> Value:
    """Add an int16 accumulator's neighbouring lanes into an int32 one."""
    return build.accumulate(pair_adder(instruction), total, narrow, build.literal(1, narrow.type))


def add_products(build: Builder, row: Instruction | None, total: Value, a: Value, b: Value) -> Value:
    """One step. An int32 `total` takes the int16 sums of a narrower instruction at once."""
    if row is None:
        return build.multiply_add(total, a, b)
    if row.accumulator == total.type.dtype:
        return build.accumulate(row, total, a, b)
    return widen_pairs(
        build, row, total, build.accumulate(row, build.literal(0, Type(int16, row.lanes)), a, b)
    )


@frozen
class Reducer:
    registers: Registers
    schedule: Schedule

    def __call__(self, scope: Scope, exprs: Sequence[Expr]) -> list[Value]:
        build, lanes = scope.builder, scope.lanes
        reductions = [expr for expr in exprs if isinstance(expr, Reduction)]
        by_lane = [expr for expr in reductions if lanes.horizontal and lanes.axis in expr.axes]
        totals = self._totals(scope, [expr for expr in reductions if expr not in by_lane])
        if by_lane:
            moves = list(_in_each_lane(build, lanes))
            copies = {expr: [substitute(expr, moved) for moved in moves] for expr in by_lane}
            # What the inner order picks stays in registers, so that is the shorter.
            orders = zip(*copies.values(), strict=True) if len(copies) < len(moves) else copies.values()
            own = self._totals(scope.inner(Lanes()), [copy for each in orders for copy in each])

        def horizontal(expr: Reduction) -> Value:
            if expr in by_lane:
                return build.horizontal_each(expr.operation, [own[copy] for copy in copies[expr]])
            return (
                build.horizontal(expr.operation, totals[expr])
                if self._loop(expr.over).has_lanes
                else totals[expr]
            )

        return list(map(horizontal, reductions))

    def _totals(self, scope: Scope, exprs: Sequence[Expr]) -> dict[Expr, Value]:
        """Those that run along their own axes are left unfolded."""
        groups: defaultdict[tuple[Axis, ...], list[Reduction]] = defaultdict(list)
        for expr in exprs:
            assert isinstance(expr, Reduction)
            groups[expr.over].append(expr)
        totals: dict[Expr, Value] = {}
        for over, group in groups.items():
            loop = self._loop(over)
            totals.update(
                zip(
                    group,
                    (self._along if loop.has_lanes else _in_sequence)(scope, over, loop, group),
                    strict=True,
                )
            )
        return totals

    def _loop(self, over: tuple[Axis, ...]) -> Loop:
        return next((loop for loop in self.schedule.reductions if loop.axis is over[-1]), Loop(over[-1]))

    def _along(self, scope: Scope, over: tuple[Axis, ...], loop: Loop, group: list[Reduction]) -> list[Value]:
        build, axis, step, copies = scope.builder, loop.axis, loop.factor, loop.unroll
        parts = [part for expr in group for part in _operands(expr)]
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
            for lanes in sweep(build, self.registers, loop, first, last):
                prefetch_streams(build, parts, lanes, loop.ahead)
                for copy in range(1 if lanes.count == step else copies):
                    inner = outer.inner(replace(lanes, count=step, shift=step * copy))
                    prefetch_for_later(build, self.schedule.later, inner.lanes, near=True)
                    inner.compute(*filter(has_reduction, parts))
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
        return scope.builder.multiply_add(total, first, *others)
    # x86 tests an extreme's first operand for NaN, and the total mustn't wait for that.
    return scope.builder.apply(expr.operation, first, total)


def _in_sequence(scope: Scope, over: tuple[Axis, ...], loop: Loop, group: list[Reduction]) -> list[Value]:
    build = scope.builder
    parts = [part for expr in group for part in _operands(expr)]
    kinds = [Type(expr.dtype, scope.count(expr.axes)) for expr in group]
    cut = _cut_into_runs(over) if any(is_float(expr.dtype) and _run(expr) for expr in group) else None
    totals = [
        Total.empty(build, expr.operation, kind, many_parts=cut is not None)
        for expr, kind in zip(group, kinds, strict=True)
    ]

    def take(outer: Scope, accumulators: list[Variable]) -> None:
        prefetch_streams(build, parts, scope.lanes, loop.ahead)
        inner = outer.inner()
        inner.compute(*filter(has_reduction, parts))  # so that those inside share their loops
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
