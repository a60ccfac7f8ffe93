"""Scheduling one assignment: as nests inside a stage, or as a stage of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Read, const, op
from lanewise.ir.index import Axis, as_index, at_least, ceil_div, least
from lanewise.ir.ops import identity
from lanewise.ir.walk import replace as replace_nodes
from lanewise.plan import splits
from lanewise.plan.access import Reduction
from lanewise.plan.cpu.candidates import candidates
from lanewise.plan.cpu.prefetch import with_streams
from lanewise.plan.cpu.reciprocals import reciprocal_divisors
from lanewise.plan.cpu.transformations import tiled_reductions
from lanewise.plan.cpu.units import in_units
from lanewise.plan.cpu.variants import Scheduled, cheapest
from lanewise.plan.machine import Machine
from lanewise.plan.reductions import ReductionLoops, over_axes
from lanewise.plan.schedule import Loop, Schedule
from lanewise.plan.stages import LoopNest, Nest


@frozen
class Draft:
    """One way to do some work, with the candidates of each of its nests."""

    label: str
    nests: Sequence[list[Scheduled]]
    extra: float = 0

    @property
    def cycles(self) -> float:
        return self.extra + sum(cheapest(each).cycles for each in self.nests)

    def decided(self, machine: Machine) -> list[Nest]:
        planned = []
        for chosen in map(machine.choose, self.nests):
            planned.append(_finished(chosen.nest, machine))
            if rest := chosen.variant.rest:
                planned += plan_nests(rest.destination, rest.value, rest.axes, machine)
        return planned


def drafted(nest: Nest, machine: Machine) -> list[list[Scheduled]]:
    """Other axes that the expressions use belong to enclosing loops."""
    if any(axis.extent == 0 for axis in nest.axes):
        return []
    best = cheapest(found := candidates(nest := splits.tidied(nest), machine))
    pieces = _pieces(replace(nest, schedule=best.schedule), best.cycles, machine)
    return [found] if pieces is None else pieces


def _pieces(nest: Nest, cycles: float, machine: Machine) -> list[list[Scheduled]] | None:
    """The candidates of each, if a guard cuts one of its loops."""
    looped = [loop.axis for loop in nest.schedule.loops if not loop.is_unrolled]
    pieces = splits.pieces(nest, [axis for axis in nest.axes if axis in looped])
    return (
        None
        if pieces == [nest]
        else [candidates(splits.tidied(each), replace(machine, beside=cycles)) for each in pieces]
    )


def plan_nests(destination: Read, value: Expr, axes: Sequence[Axis], machine: Machine) -> list[Nest]:
    return Draft("", drafted(Nest(destination, value, tuple(axes)), machine)).decided(machine)


def plan_stages(source: str, nest: Nest, machine: Machine) -> Iterator[LoopNest]:
    chosen = machine.choose(candidates(splits.tidied(nest), machine, is_stage=True))
    outer, nest = in_units(chosen.nest, chosen.price.cycles, machine)
    if any(loop.kind == "tile" for loop in nest.schedule.loops):
        yield LoopNest(source, outer, *_by_reduction_tiles(nest, machine))
    else:
        pieces = _pieces(nest, chosen.cycles, machine)
        nests = [_finished(nest, machine)] if pieces is None else Draft("", pieces).decided(machine)
        yield LoopNest(source, outer, tuple(nests), ())
    if chosen.variant.rest:
        yield from plan_stages(source, chosen.variant.rest, machine)


def _by_reduction_tiles(nest: Nest, machine: Machine) -> tuple[tuple[Nest, ...], tuple[Buffer, ...]]:
    """The totals start, take the whole tiles, take the rows that are left, and give the result."""
    rows, lanes = nest.schedule.loops
    across, down, length = lanes.axis, rows.axis, rows.factor
    size = across.extent.bounds[1]
    assert size is not None
    tile, whole = Axis("tile", down.extent // length), down.extent // length * length
    totals: dict[Expr, Read] = {}
    steps: list[list[Nest]] = [[], [], []]
    for each in tiled_reductions(nest.value, across):
        assert isinstance(each, Reduction)
        buffer = Buffer("totals", size * each.dtype.itemsize)
        total = totals[each] = Read(buffer, across.index * each.dtype.itemsize, each.dtype)
        steps[0].append(Nest(total, const(identity(each.operation, each.dtype), each.dtype), (across,)))
        for own, start, count, axes in (
            (steps[1], tile.index * length, length, (tile, across)),
            (steps[2], whole, down.extent - whole, (across,)),
        ):
            within = Axis(down.name, count)
            part = over_axes(each, (within,), {down: start + within.index})
            own += [Nest(total, op(each.operation, total, part), axes)] if count != 0 else []
    last = Nest(nest.destination, replace_nodes(nest.value, totals), (across,))

    def scheduled(own: Nest) -> Nest:
        reductions = ReductionLoops(own.value, [across], False, machine)
        schedule = Schedule((*map(Loop, own.axes[:-1]), lanes), reductions.loops(1))
        return _finished(replace(own, value=reductions.value, schedule=schedule), machine)

    nests = (*(each for own in steps for each in own), last)
    return tuple(map(scheduled, nests)), tuple(total.buffer for total in totals.values())


def _by_registers(nest: Nest, lanes: Loop) -> Nest:
    """Each register is a copy, at a place of its own."""
    axis, count = lanes.axis, lanes.factor
    register, lane = Axis("register", ceil_div(axis.extent, count)), Axis(axis.name, count)
    index = least(register.index * count, axis.extent - count) + lane.index
    pair = Loop(register, "unroll", as_index(lanes.unroll)), Loop(lane, "vector", count)
    loops = tuple(new for each in nest.schedule.loops for new in (pair if each is lanes else [each]))
    return replace(
        splits.in_place_of(nest, axis, [register, lane], index), schedule=replace(nest.schedule, loops=loops)
    )


def _finished(nest: Nest, machine: Machine) -> Nest:
    """With what follows from its loops: their tails, the prefetches, and which divisors are inverted."""
    if (lanes := nest.schedule.lanes) and lanes.tail == "overlap":
        nest = _by_registers(nest, lanes)

    def with_tail(loop: Loop) -> Loop:
        is_long = at_least(loop.axis.extent, loop.factor)
        may_branch = loop.kind == "vector" and not machine.registers.predicated
        is_uneven = loop.kind != "horizontal" and loop.factor.value and loop.axis.extent % loop.factor != 0
        return (
            replace(loop, tail="shift")
            if is_uneven and not nest.updates and (is_long or may_branch)
            else loop
        )

    loops, divisors = tuple(map(with_tail, nest.schedule.loops)), reciprocal_divisors(nest, machine)
    return with_streams(
        replace(nest, schedule=replace(nest.schedule, loops=loops, reciprocals=divisors)), machine
    )
