"""A nest as one way to fill its lanes rewrites it, and the candidates that are schedules of that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, Scan
from lanewise.ir.index import Axis, shortest
from lanewise.ir.walk import reads
from lanewise.plan import splits
from lanewise.plan.cpu.cost import Price, Profile
from lanewise.plan.cpu.ways import Way, ways_of
from lanewise.plan.machine import Machine
from lanewise.plan.reductions import ReductionLoops, finishes_together, unrolled, with_windows_unrolled
from lanewise.plan.schedule import Loop, Schedule
from lanewise.plan.sizes import nominal, positions, span
from lanewise.plan.stages import Nest

# Gives the value with its operands stored along the lanes, and the cycles that storing them takes.
Packing = Callable[[Expr, Way], tuple[Expr, float]]


class Variant:
    def __init__(
        self,
        nest: Nest,
        way: Way,
        machine: Machine,
        packing: float | None,
        *,
        spreads: bool = False,
        slides: Axis | None = None,
    ) -> None:
        """`packing` is the cycles that its operands take, if they are stored first."""
        self.way, self.machine, self.packing, self.spreads = way, machine, packing, spreads
        self.slides = slides  # the axis along which its windows' sides are written out
        self.rest: Nest | None = None  # what whole turns leave
        if way.fused:
            nest, self.rest = (
                splits.fused(nest, way.lanes, way.fused),
                splits.remainder(nest, way.lanes[0], way.fused),
            )
        elif spreads:
            last = nest.axes[-1], machine.costs.horizontal
            nest, self.rest = splits.spread(nest, *last), splits.remainder(nest, *last)
        self.lanes = nest.axes[-1:] if way.fused else way.lanes
        across = nest.axes if way.is_scalar else self.lanes
        self.reductions = ReductionLoops(unrolled(nest.value, across, machine), across, way.lends, machine)
        self.nest = replace(nest, value=self.reductions.value)
        self.profile = Profile(self.nest, machine)

    def scheduled(self, loops: Sequence[Loop]) -> Scheduled:
        copies = math.prod(shortest(loop.factor) for loop in loops if loop.kind in ("unroll", "horizontal"))
        inner = self.reductions.loops(copies)
        if self.way.scans and isinstance(scan := self.nest.value, Scan):
            inner = (Loop(scan.along, "vector", self.machine.registers.lanes(scan.dtype)),)
        price = self.profile.price(schedule := Schedule(tuple(loops), inner))
        left = positions(self.rest.axes) / positions(self.nest.axes) if self.rest else 0
        return Scheduled(self, schedule, price, price.cycles * (1 + 2 * left) + (self.packing or 0))

    def ordered(self, *inner: Loop) -> list[Loop]:
        """With serial loops for the other axes. Lanes that take one turn lead, so that more is lifted."""
        may_lead = not self.nest.guarded and all(loop.kind != "transpose" for loop in inner)
        first = [loop for loop in inner if loop.kind == "vector" and loop.is_whole and may_lead]
        serial = [Loop(axis) for axis in self.nest.axes if all(loop.axis is not axis for loop in inner)]
        return [*first, *serial, *(loop for loop in inner if loop not in first)]


@frozen
class Scheduled:
    variant: Variant
    schedule: Schedule
    price: Price
    cycles: float

    @property
    def nest(self) -> Nest:
        return replace(self.variant.nest, schedule=self.schedule)

    @property
    def label(self) -> str:
        own, way = self.variant, self.variant.way
        notes = {
            "packed": own.packing is not None,
            f"fusing {len(way.lanes)}": way.fused,
            "spread": own.spreads,
            "lending": way.lends,
            "scalar": way.is_scalar,
            f"sliding a{own.slides and own.nest.axes.index(own.slides)}": own.slides,
        }
        axes = [*own.nest.axes, *(loop.axis for loop in self.schedule.reductions)]
        return ", ".join(
            [*filter(notes.get, notes), self.schedule.described(lambda axis: f"a{axes.index(axis)}")]
        )


def cheapest(found: Sequence[Scheduled]) -> Scheduled:
    return min(found, key=attrgetter("cycles"))


def variants_of(nest: Nest, machine: Machine, packing: Packing | None) -> Iterator[Variant]:
    for way in ways_of(nest, machine):
        values: dict[Expr, float | None] = {(settled := way.settled(nest.value, machine)): None}
        values.setdefault(*packing(settled, way) if packing else (settled, None))
        for value, cycles in values.items():
            variant = Variant(own := replace(nest, value=value), way, machine, cycles)
            if not way.fused or variant.nest.guarded.isdisjoint(variant.lanes):
                yield variant
            for axis in nest.axes[-3:] if way.lanes and not way.fused and variant.profile.reductions else ():
                if (
                    axis not in way.lanes
                    and (slid := with_windows_unrolled(value, axis, machine)) is not value
                ):
                    yield Variant(replace(own, value=slid), way, machine, cycles, slides=axis)
            if not (way.lanes or way.is_scalar) and _may_spread(own, machine):
                yield Variant(own, way, machine, cycles, spreads=True)


def _may_spread(nest: Nest, machine: Machine) -> bool:
    if (
        not nest.axes
        or nest.guarded
        or nominal((axis := nest.axes[-1]).extent) <= machine.costs.horizontal**2
    ):
        return False
    is_far = any(axis in read.axes and span(read) >= machine.costs.far for read in reads(nest.value))
    return is_far and axis in nest.destination.axes and finishes_together([nest.value], axis, machine)
