"""Loops for a nest."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Expr, PartialReduce, Read, Reorder, Scan
from lanewise.ir.index import ZERO, Axis, Index, as_index, at_least, every_place, greatest
from lanewise.ir.loops import Address, Type
from lanewise.ir.ops import identity
from lanewise.ir.switches import chosen
from lanewise.ir.types import is_float
from lanewise.ir.walk import moved_read, nodes, reads, rewrite, substitute
from lanewise.isa import Registers
from lanewise.lower.builder import Builder
from lanewise.lower.edges import inside_and_at_edges
from lanewise.lower.finding import lower_find
from lanewise.lower.lanes import Lanes, fewest_lanes, sweep, sweep_overlapping, widest_type
from lanewise.lower.prefetch import BAND_CORES, prefetch_for_later, prefetch_streams
from lanewise.lower.reciprocals import with_reciprocals
from lanewise.lower.reductions import Reducer
from lanewise.lower.sorting import lower_sort
from lanewise.lower.squares import transpose
from lanewise.lower.values import Scope
from lanewise.mathlib import legalise
from lanewise.plan.folding import TOGETHER
from lanewise.plan.interleaving import is_dense
from lanewise.plan.select import Dot
from lanewise.plan.squares import narrowest_square
from lanewise.plan.stages import Nest, Rows
from lanewise.plan.tables import shuffled_types
from lanewise.targets import Target

SHORT_RUN = 128  # elements


@frozen
class Cpu:
    """Where CPU loops are being written, and for what."""

    builder: Builder
    target: Target
    registers: Registers
    streams: bool = True  # long reads are prefetched just ahead of their use

    def scope(self, lanes: Lanes | None = None, for_later: tuple[Read, ...] = ()) -> Scope:
        return Scope(
            self.builder,
            Reducer(self.registers, self.streams, for_later, self.target.cpu.startswith(BAND_CORES)),
            lanes or Lanes(),
            ChainMap(),
            shuffled_types(self.target),
            divides_in_floats=True,
        )

    def legal(self, expr: Expr) -> Expr:
        """With only what the target has. A sum with no instruction extends its operands itself."""

        def extend(part: Expr) -> Expr | None:
            if isinstance(part, PartialReduce) and not isinstance(part, Dot):
                return part.mapped(lambda side: side.cast(part.dtype), lambda index: index)
            return None

        return legalise(rewrite(expr, after=extend), self.target)


def lower_passes(cpu: Cpu, stage: Rows) -> None:
    """One row. If a pass fetches the next row, the others needn't."""
    own = replace(cpu, streams=not any(nest.prefetch for nest in stage.nests))
    for nest in stage.nests:
        lower_nest(own, nest)


def lower_nest(cpu: Cpu, nest: Nest) -> None:
    value = nest.value
    if isinstance(value, Reorder):
        for _ in cpu.builder.each(nest.axes):
            if value.operation == "sort":
                lower_sort(cpu.builder, cpu.registers, nest.destination, value)
            else:
                lower_find(cpu.builder, nest.destination, value)
        return
    if nest.vectorised and not nest.square:
        value = with_reciprocals(value, nest.axes[-1], cpu.target, cpu.registers)
    value = cpu.legal(value)
    along = (value.along,) if isinstance(value, Scan) else ()
    for _ in cpu.builder.unless_empty((*nest.axes, *along)):
        _loops(cpu, cpu.scope(for_later=nest.prefetch), nest, value, nest.axes)


def _loops(cpu: Cpu, scope: Scope, nest: Nest, value: Expr, axes: tuple[Axis, ...]) -> None:
    if not axes:
        assign(scope, nest.destination, value)
        return
    axis, inner = axes[0], axes[1:]
    scope.lift([value], [*axes, *nest.interleaved])
    if len(axes) == 2 and nest.square:
        _squares(cpu, scope, nest, value)
        return
    if not inner and nest.vectorised:
        for own, version in inside_and_at_edges(scope, value, (axis, *nest.interleaved)):
            if nest.interleaved:
                _interleaved(cpu, own, nest, version)
            else:
                _vectors(cpu, own, nest, version, _unroll(cpu, nest))
        return
    if not inner and nest.folded:
        for lanes in sweep(cpu.builder, cpu.registers, axis, ZERO, axis.extent, as_index(TOGETHER), 1):
            assign(scope.inner(replace(lanes, folded=True)), nest.destination, value)
        return
    for _ in cpu.builder.loop(axis, 0, axis.extent):
        _loops(cpu, scope.inner(), nest, value, inner)


def _sweep(cpu: Cpu, nest: Nest, count: Index, unroll: int) -> Iterator[Lanes]:
    updates = any(read.buffer is nest.destination.buffer for read in reads(nest.value))
    axis, cover = nest.axes[-1], sweep if updates else sweep_overlapping
    return cover(cpu.builder, cpu.registers, axis, ZERO, axis.extent, count, unroll)


def _vectors(cpu: Cpu, scope: Scope, nest: Nest, value: Expr, unroll: int) -> None:
    axis = nest.axes[-1]
    count = fewest_lanes(cpu.registers.lanes(widest_type(axis, value, nest.destination)), axis)
    while unroll > 1 and at_least(count * unroll, axis.extent + 1):
        unroll //= 2
    for lanes in _sweep(cpu, nest, count, unroll):
        prefetch_for_later(cpu.builder, nest.prefetch, lanes, near=False)
        if cpu.streams and not isinstance(value, Scan):  # whose axis has no value yet
            short = len(nest.axes) > 1 and at_least(SHORT_RUN, axis.extent)
            prefetch_streams(cpu.builder, [value, nest.destination], lanes, nest.axes[-2] if short else None)
        assign(scope.inner(lanes), nest.destination, value)


def _interleaved(cpu: Cpu, scope: Scope, nest: Nest, value: Expr) -> None:
    """Masked and scalable vectors are scattered instead."""
    build, axis, short = cpu.builder, nest.axes[-1], nest.interleaved
    moves = every_place(short)
    values = [chosen(substitute(value, moved)) for moved in moves]
    destinations = [moved_read(nest.destination, moved) for moved in moves]
    scope.lift(values, [axis])
    count = cpu.registers.lanes(widest_type(axis, *values, nest.destination))
    while count.value and count.value > 1 and at_least(count - 1, axis.extent):
        count //= 2
    runs = (short[first:] for first in range(len(short)))
    run = len(every_place(next((run for run in runs if is_dense(nest.destination, [axis, *run])), ())))
    for lanes in _sweep(cpu, nest, count, 1):
        inner = scope.inner(lanes)
        inner.compute(*values)
        vectors = list(map(inner.vector, values))
        if lanes.mask is None and (count.value or 0) > 1 and run > 1:
            for start in range(0, len(vectors), run):
                first = Address(nest.destination.buffer, destinations[start].offset)
                build.add(loops.Store(first, build.interleave(vectors[start : start + run])))
            continue
        for destination, vector in zip(destinations, vectors, strict=True):
            inner.store(destination, vector)


def _squares(cpu: Cpu, scope: Scope, nest: Nest, value: Expr) -> None:
    """An array too narrow for a square is scattered or gathered, along its longer side."""
    build, side, (along, written) = cpu.builder, as_index(nest.square), nest.axes[-2:]
    narrowest = as_index(narrowest_square(cpu.registers, nest.square))
    for _ in build.when_below(side - 1, along.extent):
        for _ in build.when_below(narrowest - 1, written.extent):
            transpose(scope, nest, value, masked=not at_least(greatest(written.extent, narrowest), side))
        for _ in build.when_below(written.extent, narrowest):
            for _ in build.loop(written, 0, written.extent):
                _vectors(cpu, scope.inner(), replace(nest, axes=(written, along)), value, 1)
    for _ in build.when_below(along.extent, side):
        for _ in build.loop(along, 0, along.extent):
            _vectors(cpu, scope.inner(), nest, value, 1)


def _unroll(cpu: Cpu, nest: Nest) -> int:
    """Registers at a time. Several hide latency and fill narrow stores, until the work itself spills."""
    if reductions := [part for part in nodes(nest.value) if part.binds]:
        return 8 if cost(nest.value) < WORTH_STORING else 4 if cost(*reductions) < WORTH_STORING else 2
    if cost(nest.value) >= WORTH_STORING:
        return cpu.registers.count // 8
    return 4


def assign(scope: Scope, destination: Read, value: Expr) -> None:
    if not isinstance(value, Scan):
        scope.store(destination, scope.value(value))
        return
    build = scope.builder
    # Adding to -0.0 changes nothing, not even a zero's sign.
    is_float_sum = is_float(value.dtype) and value.operation == "add"
    nothing = -0.0 if is_float_sum else identity(value.operation, value.dtype)
    total = build.variable(build.literal(nothing, Type(value.dtype, scope.count(value.axes))))
    for _ in build.loop(value.along, 0, value.along.extent):
        inner = scope.inner()
        build.set(total, build.apply(value.operation, build.get(total), inner.value(value.body)))
        inner.store(destination, build.get(total))
