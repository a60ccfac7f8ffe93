"""Spreading an axis over lanes: whole vectors first, and a mask for what is left."""

from collections.abc import Iterator

from lanewise.frozen import frozen
from lanewise.ir.index import ONE, ZERO, Axis, Index, greatest, least
from lanewise.ir.loops import Type, Value
from lanewise.ir.types import int32
from lanewise.isa import Registers
from lanewise.lower.builder import Builder
from lanewise.plan.schedule import Loop


@frozen
class Lanes:
    """Lane i is at position `axis + shift + i`. With no axis, everything is a scalar."""

    axis: Axis | None = None
    count: Index = ONE
    shift: Index = ZERO
    mask: Value | None = None
    horizontal: bool = False  # each lane's reductions have registers of their own, and are folded into it


def sweep(
    build: Builder, registers: Registers, loop: Loop, start: Index = ZERO, stop: Index | None = None
) -> Iterator[Lanes]:
    """Yields inside each of the loops that together cover `range(start, stop)`, by default the whole axis."""
    axis, lanes, stop = loop.axis, loop.factor, loop.axis.extent if stop is None else stop
    length, counts, is_horizontal = stop - start, [loop.step], loop.kind == "horizontal"
    if loop.tail == "shift":
        counts = counts[: loop.unroll - 1]
    elif loop.unroll > 1 and (not registers.predicated or length % lanes == 0):
        counts.append(lanes)
    for count in counts:
        end = start + (stop - start) // count * count
        for _ in build.loop(axis, start, end, count):
            yield Lanes(axis, count, horizontal=is_horizontal)
        start = end
    if loop.tail == "shift":
        for _ in build.when_below(lanes - 1, length):
            for _ in shifting(build, axis, start, lanes):
                yield Lanes(axis, lanes)
    for _ in build.when_below(length, lanes) if loop.tail == "shift" else [None]:
        for _ in build.loop(axis, start, stop, lanes):
            yield Lanes(
                axis, lanes, mask=first_lanes(build, stop - axis.index, lanes), horizontal=is_horizontal
            )


def shifting(build: Builder, axis: Axis, start: Index, step: Index) -> Iterator[None]:
    """A loop whose last turn steps back to end with the axis."""
    if (axis.extent - start) % step == 0:
        yield from build.loop(axis, start, axis.extent, step)
        return
    for _ in build.loop(wanted := Axis(axis.name, axis.extent), start, axis.extent, step):
        build.let(axis, least(wanted.index, greatest(axis.extent - step, 0)))
        yield


def first_lanes(builder: Builder, count: Index, lanes: Index) -> Value:
    return builder.apply("lt", builder.iota(Type(int32, lanes)), builder.cast(builder.index(count), int32))
