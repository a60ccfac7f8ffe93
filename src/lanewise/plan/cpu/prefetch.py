"""Software prefetch: of long streams, since a core's own may stop at each page, and of the next row."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.combine.inline import WORTH_STORING
from lanewise.ir.expr import Op, Read, Scan
from lanewise.ir.index import ZERO, Axis, Index, as_index, at_least, shortest
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.walk import inner_axes, move, nodes, reads
from lanewise.plan.access import is_contiguous
from lanewise.plan.machine import Machine
from lanewise.plan.schedule import Loop
from lanewise.plan.sizes import nominal, span, typical
from lanewise.plan.stages import Nest


def with_streams(nest: Nest, machine: Machine) -> Nest:
    """Where the lanes take only a short run before the next step of another loop, that gives the distance."""
    costs, schedule, lanes = machine.costs, nest.schedule, nest.schedule.lanes
    far = [read for read in reads(nest.value, nest.destination) if not read.parts and span(read) >= costs.far]

    def fetching(loop: Loop, along: Axis, between: Loop | None) -> Loop:
        def distance(read: Read) -> Index:
            if costs.ahead < (block := _out_of_order(read, nest)) <= machine.caches.l2 // 4:
                return as_index(block)
            step = (read.offset.stride(between.axis) or ZERO) * between.step if between else ZERO
            if step.value is not None and abs(step.value) <= costs.ahead // 2:
                return step * (costs.ahead // abs(step.value)) if step.value else as_index(costs.ahead)
            return step * costs.runs_ahead

        return replace(
            loop,
            ahead={
                read.buffer: distance(read)
                for read in far
                if is_contiguous(read, along) and loop.axis in read.axes
            },
        )

    def reducing(loop: Loop) -> Loop:
        if loop.kind == "vector":
            return fetching(loop, loop.axis, None)
        is_followed = costs.follows_tiles and at_least(costs.reduction_tile, loop.axis.extent)
        return (
            loop if is_followed or not lanes or lanes.kind != "vector" else fetching(loop, lanes.axis, loop)
        )

    loops = schedule.loops
    if (
        far and lanes and lanes.kind == "vector" and not isinstance(nest.value, Scan)
    ):  # whose axis has no value yet
        outer = [loop for loop in loops if not loop.is_whole and loop is not lanes]
        between = outer[-1] if outer and nominal(lanes.axis.extent) <= costs.short_run else None
        loops = tuple(fetching(loop, loop.axis, between) if loop is lanes else loop for loop in loops)
    return replace(
        nest, schedule=replace(schedule, loops=loops, reductions=tuple(map(reducing, schedule.reductions)))
    )


def _out_of_order(read: Read, nest: Nest) -> int:
    """The bytes of the greatest block that the loops don't walk in order. The next is to be fetched."""
    schedule, covered, block = nest.schedule, read.dtype.itemsize, 0
    bound = [Loop(axis) for part in nodes(nest.value) for axis in part.binds]
    for loop in reversed([loop for loop in (*schedule.loops, *bound) if loop.kind != "tile"]):
        if stride := abs(typical(read.offset.stride(loop.axis) or ZERO)):
            is_across, is_within = loop.kind in ("horizontal", "unroll"), stride < covered
            covered = max(covered, stride * nominal(loop.axis.extent))
            block = covered if is_within else max(block, stride * shortest(loop.factor) * is_across)
    return block


def with_next_row(nests: Sequence[Nest], row: Axis, machine: Machine) -> tuple[Nest, ...]:
    """The pass that computes most fetches what the others would wait for: the next row, and the result.

    If all are light, a first pass that only reads does so for large arrays, on the cores that gain by it.
    """
    busy = [nest for nest in nests if _cost_in_lanes(nest) >= WORTH_STORING]
    chosen, last = max(busy, key=_cost_in_lanes, default=nests[0]), nests[-1]
    summed = [axis for part in nodes(chosen.value) for axis in part.binds]
    if not busy and (chosen.axes or len(summed) != 1 or not machine.costs.two_streams):
        return tuple(nests)
    along = chosen.schedule.lanes.axis if chosen.schedule.lanes else summed[0]
    ahead = [
        Read(read.buffer, move(read.offset, {row: row.index + 1}), read.dtype)
        for read in reads(chosen.value)
        if row in read.axes and not read.parts and is_contiguous(read, along)
    ]
    alike = [axis.extent for axis in last.axes] == [along.extent]
    if last is not chosen and alike and is_contiguous(last.destination, last.axes[0]):
        offset = move(last.destination.offset, {last.axes[0]: along.index})
        ahead.append(Read(last.destination.buffer, offset, last.destination.dtype))
    unrolled = {loop.axis for loop in chosen.schedule.loops if loop.kind == "unroll"}
    inner = inner_axes(chosen.value, last.value) - {along} | unrolled  # these have no value at the prefetch
    later = tuple(read for read in ahead if read.axes.isdisjoint(inner))
    if not later or not (busy or (alike and all(span(read) >= machine.costs.far for read in later))):
        return tuple(nests)

    def alone(nest: Nest) -> Nest:
        loops, reductions = (
            tuple(replace(loop, ahead={}) for loop in own)
            for own in (nest.schedule.loops, nest.schedule.reductions)
        )
        return replace(
            nest,
            schedule=replace(
                nest.schedule, loops=loops, reductions=reductions, later=later * (nest is chosen)
            ),
        )

    return tuple(map(alone, nests))


def _cost_in_lanes(nest: Nest) -> int:
    lanes = nest.schedule.lanes
    varying = [
        part for part in nodes(nest.value) if lanes and lanes.kind == "vector" and lanes.axis in part.axes
    ]
    return sum(OPERATIONS[part.name].cost for part in varying if isinstance(part, Op))
