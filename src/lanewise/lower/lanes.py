"""Spreading an axis over lanes: whole vectors first, and a mask for what is left."""

from collections.abc import Iterator

from lanewise.frozen import frozen
from lanewise.ir.expr import Computed, Expr, Position
from lanewise.ir.index import ONE, ZERO, Axis, Index, at_least, least
from lanewise.ir.loops import Type, Value
from lanewise.ir.types import DType, boolean, int8, int32
from lanewise.ir.walk import nodes
from lanewise.isa import Registers
from lanewise.lower.builder import Builder


@frozen
class Lanes:
    """Lane i is at position `axis + shift + i`. With no axis, everything is a scalar."""

    axis: Axis | None = None
    count: Index = ONE
    shift: Index = ZERO
    mask: Value | None = None
    folded: bool = False  # each lane's reductions have registers of their own, and are folded into it


def widest_type(axis: Axis, *exprs: Expr) -> DType:
    """The type that decides how many positions on `axis` fill a register. Indices don't count."""

    def is_data(expr: Expr) -> bool:
        return not any(isinstance(atom, Computed) for index in expr.indices for atom in index.atoms())

    parts = [part for part in nodes(*exprs, into=is_data) if axis in part.axes or part in exprs]
    types = [int32 if isinstance(part, Position) or not is_data(part) else part.dtype for part in parts]
    types += [expr.dtype for expr in exprs]
    return max((dtype for dtype in types if dtype != boolean), key=lambda dtype: dtype.itemsize, default=int8)


def fewest_lanes(lanes: Index, axis: Axis) -> Index:
    """Part of a register will do for a short axis."""
    while lanes.value and lanes.value > 2 and at_least(lanes // 2, axis.extent):
        lanes //= 2
    return lanes


def sweep(
    builder: Builder, registers: Registers, axis: Axis, start: Index, stop: Index, lanes: Index, unroll: int
) -> Iterator[Lanes]:
    """Yields inside each of the loops that together cover `range(start, stop)`."""
    counts = [lanes * unroll]
    if unroll > 1 and (not registers.predicated or (stop - start) % lanes == 0):
        counts.append(lanes)
    for count in counts:
        end = start + (stop - start) // count * count
        for _ in builder.loop(axis, start, end, count):
            yield Lanes(axis, count)
        start = end
    yield from _masked(builder, axis, start, stop, lanes)


def sweep_overlapping(
    builder: Builder, registers: Registers, axis: Axis, start: Index, stop: Index, lanes: Index, unroll: int
) -> Iterator[Lanes]:
    """For work that may be done twice. The last vector steps back to end at `stop`, and needs no mask."""
    length = stop - start
    if lanes.value is None or length % lanes == 0 or (registers.predicated and not at_least(length, lanes)):
        yield from sweep(builder, registers, axis, start, stop, lanes, unroll)
        return
    end = start + (length // (lanes * unroll) * lanes * unroll if unroll > 1 else 0)
    for _ in builder.loop(axis, start, end, lanes * unroll):
        yield Lanes(axis, lanes * unroll)
    for _ in builder.when_below(lanes - 1, length):
        for _ in builder.loop(wanted := Axis(axis.name, axis.extent), end, stop, lanes):
            builder.let(axis, least(wanted.index, stop - lanes))
            yield Lanes(axis, lanes)
    for _ in builder.when_below(length, lanes):
        yield from _masked(builder, axis, start, stop, lanes)


def _masked(builder: Builder, axis: Axis, start: Index, stop: Index, lanes: Index) -> Iterator[Lanes]:
    for _ in builder.loop(axis, start, stop, lanes):
        yield Lanes(axis, lanes, mask=first_lanes(builder, stop - axis.index, lanes))


def first_lanes(builder: Builder, count: Index, lanes: Index) -> Value:
    return builder.apply("lt", builder.iota(Type(int32, lanes)), builder.cast(builder.index(count), int32))
