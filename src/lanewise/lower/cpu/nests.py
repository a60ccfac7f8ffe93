"""Loops for a nest, as its schedule gives them."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence

from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Const, Expr, Op, PartialReduce, Read, Reorder, Scan
from lanewise.ir.index import ZERO, Axis, Index, as_index, least, shortest
from lanewise.ir.switches import chosen
from lanewise.ir.walk import moved_read, nodes, rewrite, substitute
from lanewise.isa import Registers
from lanewise.isa.tables import permutes
from lanewise.lower.builder import Builder
from lanewise.lower.cpu.edges import inside_and_at_edges
from lanewise.lower.cpu.finding import lower_find
from lanewise.lower.cpu.prefetch import foremost, prefetch_for_later, prefetch_streams
from lanewise.lower.cpu.reciprocals import with_reciprocals
from lanewise.lower.cpu.reductions import Reducer
from lanewise.lower.cpu.scans import scan_in_lanes
from lanewise.lower.cpu.sorting import lower_sort
from lanewise.lower.cpu.transposes import transpose
from lanewise.lower.lanes import Lanes, shifting, sweep
from lanewise.lower.values import Scope, assign
from lanewise.mathlib import legalise
from lanewise.plan.access import interleaved_run
from lanewise.plan.schedule import Loop, Schedule
from lanewise.plan.select import Dot
from lanewise.plan.stages import Nest
from lanewise.targets import Target

Stores = list[tuple[Read, Expr]]  # one for each copy


@frozen
class Cpu:
    """Where CPU loops are being written, and for what."""

    builder: Builder
    target: Target
    registers: Registers

    def scope(self, lanes: Lanes | None = None, schedule: Schedule | None = None) -> Scope:
        reducer = Reducer(self.registers, schedule or Schedule())
        return Scope(self.builder, reducer, lanes or Lanes(), ChainMap(), permutes(self.target), is_cpu=True)

    def legal(self, expr: Expr) -> Expr:
        """With only what the target has. A sum with no instruction extends its operands itself."""

        def extend(part: Expr) -> Expr | None:
            if isinstance(part, PartialReduce) and not isinstance(part, Dot):
                return part.mapped(lambda side: side.cast(part.dtype), lambda index: index)
            return None

        return legalise(rewrite(expr, after=extend), self.target)


def lower_nests(cpu: Cpu, nests: Sequence[Nest]) -> None:
    for nest in nests:
        lower_nest(cpu, nest)


def lower_nest(cpu: Cpu, nest: Nest) -> None:
    value, schedule = nest.value, nest.schedule
    if isinstance(value, Reorder):
        for _ in cpu.builder.each(nest.axes):
            if value.operation == "sort":
                lower_sort(cpu.builder, cpu.registers, nest.destination, value)
            else:
                lower_find(cpu.builder, nest.destination, value)
        return
    value = cpu.legal(with_reciprocals(value, schedule))
    whole = [loop for loop in schedule.loops if loop.is_unrolled]
    stores = [(nest.destination, value)]
    for loop in reversed(whole):
        stores = _copied(stores, loop.axis, list(map(as_index, range(shortest(loop.factor)))))
    for _ in cpu.builder.unless_empty((*nest.axes, *([value.along] if isinstance(value, Scan) else []))):
        _loops(
            cpu,
            cpu.scope(schedule=schedule),
            nest,
            stores,
            [loop for loop in schedule.loops if loop not in whole],
        )


def _copied(stores: Stores, axis: Axis, places: Sequence[Index]) -> Stores:
    return [
        (moved_read(read, {axis: at}), substitute(value, {axis: at}))
        for at in places
        for read, value in stores
    ]


def _loops(cpu: Cpu, scope: Scope, nest: Nest, stores: Stores, left: Sequence[Loop]) -> None:
    build, destinations, values = (
        cpu.builder,
        [read for read, _ in stores],
        [chosen(value) for _, value in stores],
    )
    if not left and (along := nest.scanned):
        scan_in_lanes(scope, cpu.registers, along, destinations, values)
        return
    if not left:
        _store(scope, nest, destinations, values)
        return
    loop, *inner = left
    scope.lift(values, [each.axis for each in left])
    if any(each.kind == "transpose" for each in left) and len(left) == 2:
        transpose(scope, cpu.registers, *stores[0], left)
    elif loop.has_lanes:
        for own, versions in inside_and_at_edges(scope, values, [each.axis for each in left]):
            for lanes in sweep(build, cpu.registers, loop):
                _loops(cpu, own.inner(lanes), nest, list(zip(destinations, versions, strict=True)), inner)
    elif loop.kind == "unroll":
        for places in _jammed(build, loop):
            _loops(cpu, scope.inner(), nest, _copied(stores, loop.axis, places), inner)
    else:
        for _ in build.loop(loop.axis, 0, loop.axis.extent):
            _loops(cpu, scope.inner(), nest, stores, inner)


def _jammed(build: Builder, loop: Loop) -> Iterator[list[Index]]:
    """Yields each copy's position, inside the loop."""
    axis, count = loop.axis, shortest(loop.factor)
    if loop.tail == "shift" or axis.extent % count == 0:
        for _ in shifting(build, axis, ZERO, loop.factor):
            yield [axis.index + copy for copy in range(count)]
        return
    for _ in build.loop(axis, 0, axis.extent, count):
        copies = [Axis(axis.name, axis.extent) for _ in range(count)]
        for copy, own in enumerate(copies):
            build.let(own, least(axis.index + copy, axis.extent - 1))
        yield [own.index for own in copies]


def _store(scope: Scope, nest: Nest, destinations: Sequence[Read], values: Sequence[Expr]) -> None:
    """Copies that fill the gaps between the lanes are interleaved, unless those are masked or scalable."""
    build, lanes, loop = scope.builder, scope.lanes, nest.schedule.lanes
    prefetch_for_later(build, nest.schedule.later, lanes, near=False)
    if loop and loop.ahead:
        prefetch_streams(build, foremost([*values, *destinations], nest.schedule), lanes, loop.ahead)
    if any(each.kind == "unroll" and not each.is_unrolled for each in nest.schedule.loops):
        scope.compute(*_in_memory_order(values, lanes.axis))
    is_whole = lanes.mask is None and lanes.count.value and not isinstance(values[0], Scan)
    if not (
        loop and is_whole and (run := interleaved_run(nest.destination, loop.axis, nest.schedule.loops)) > 1
    ):
        assign(scope, destinations, values)
        return
    scope.compute(*values)
    vectors = list(map(scope.vector, values))
    for start in range(0, len(vectors), run):
        first = scope.inner(Lanes()).address(destinations[start])
        build.add(loops.Store(first, build.interleave(vectors[start : start + run])))


def _in_memory_order(values: Sequence[Expr], lanes: Axis | None) -> list[Expr]:
    """Their operations by the last address that each needs, so that a stencil's copies use a load up."""
    parts = nodes(*values, into=lambda part: isinstance(part, Op))
    if any(
        not isinstance(part, Op | Read | Const) or (isinstance(part, Op) and part.name == "rarely")
        for part in parts
    ):
        return []
    latest: dict[Expr, float] = {}
    for part in parts:
        if isinstance(part, Read) and lanes in part.axes:
            latest[part] = dict(part.offset.terms).get((), 0)
        elif isinstance(part, Op) and lanes in part.axes:
            latest[part] = max(latest.get(each, -math.inf) for each in part.parts)
    return sorted(latest, key=latest.__getitem__)
