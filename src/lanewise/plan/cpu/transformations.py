"""The transformations of a schedule. Each gives the loops of the legal candidates that it makes from one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product as every
from typing import TypeAlias

from lanewise.ir.expr import Expr, Op, Reorder
from lanewise.ir.index import Axis, as_index, shortest
from lanewise.ir.walk import nodes, reads
from lanewise.plan.cpu.variants import Scheduled
from lanewise.plan.schedule import Loop
from lanewise.plan.sizes import nominal, positions

Transformation: TypeAlias = Callable[[Scheduled], Iterator[list[Loop]]]


def unroll_and_jam(base: Scheduled) -> Iterator[list[Loop]]:
    """Copies along another axis share loads, and more registers along the lanes hide latency."""
    variant, loops, machine = base.variant, base.schedule.loops, base.variant.machine
    if isinstance(variant.nest.value, Reorder) or any(loop.kind == "transpose" for loop in loops):
        return
    axes = [loop.axis for loop in loops if loop.kind == "serial" and _gains_by_copies(base, loop.axis)]
    if not axes and not variant.profile.reductions:
        return
    jams = [
        [Loop(axis, "unroll", as_index(count))]
        for axis in axes[-3:]
        for count in _even(nominal(axis.extent), machine.costs.jams)
    ]
    for jam, lanes in every([[], *jams], _wider(base)):
        own = [*jam, *lanes, *(loop for loop in loops if loop.kind == "unroll")]
        held = math.prod(loop.unroll if loop.kind == "vector" else shortest(loop.factor) for loop in own)
        if held < machine.registers.count and (not jam or held >= machine.costs.horizontal):
            yield variant.ordered(*own)


def unroll_cases(base: Scheduled) -> Iterator[list[Loop]]:
    """A short axis that guards choose by, as a stack's is. Its copies share what the cases have in common."""
    variant, loops = base.variant, base.schedule.loops
    inner = [replace(loop, unroll=1) for loop in loops if loop.kind != "serial"]
    if any(loop.kind == "transpose" for loop in loops):
        return
    for axis in (loop.axis for loop in loops if loop.kind == "serial" and loop.axis in variant.nest.guarded):
        if 0 < (axis.extent.value or 0) <= max(variant.machine.costs.jams):
            yield variant.ordered(*inner[:1], Loop(axis, "unroll", axis.extent), *inner[1:])


def _gains_by_copies(base: Scheduled, axis: Axis) -> bool:
    """With no reduction, only a stencil's loads can be shared, and what the lanes load again at each turn."""
    profile, lanes = base.variant.profile, base.schedule.lanes
    loaded = [
        each for each in profile.accesses if lanes and lanes.axis in each.read.axes and not lanes.is_whole
    ]
    shares = profile.reductions or sum(each.count for each in loaded if axis not in each.read.axes) > 1
    shares = shares or any(each.share_of(axis, 2) < 1 for each in profile.accesses)
    return bool(shares) and axis not in base.variant.nest.guarded


def _even(count: int, most: tuple[int, ...]) -> list[int]:
    """For each of `most`, the least that takes as few turns."""
    return sorted({math.ceil(count / math.ceil(count / each)) for each in most} - {1})


def _wider(base: Scheduled) -> list[list[Loop]]:
    nest, machine, lanes = base.variant.nest, base.variant.machine, base.schedule.lanes
    if lanes is None or lanes.kind != "vector" or base.variant.way.fused:
        return [[lanes] if lanes else []]
    extent, unrolls = lanes.axis.extent, machine.costs.unrolls
    count = math.ceil(nominal(extent) / shortest(lanes.factor))
    found = [[replace(lanes, unroll=each)] for each in (1, *unrolls) if each <= count]
    is_known = extent.value and lanes.factor.value and count <= machine.registers.count
    for each in (
        _even(count, unrolls) if is_known and not nest.updates and lanes.axis not in nest.guarded else ()
    ):
        if each not in unrolls or extent % (lanes.factor * each) != 0:
            found.append([replace(lanes, unroll=each, tail="overlap")])
    return found


def reorder(base: Scheduled) -> Iterator[list[Loop]]:
    """Each serial loop as the innermost of those."""
    loops = base.schedule.loops
    serial = [loop for loop in loops if loop.kind == "serial" and not loop.is_whole]
    for loop in serial[:-1]:
        others = [each for each in loops if each is not loop]
        yield [*others[: loops.index(serial[-1])], loop, *others[loops.index(serial[-1]) :]]


def tile(base: Scheduled) -> Iterator[list[Loop]]:
    """The innermost loop is split, and its outer part goes outside the next loop, or outside all."""
    loops, nest, inside = base.schedule.loops, base.variant.nest, base.variant.profile.inside
    if len(turning := [loop for loop in loops if not loop.is_whole]) < 2 or turning[-1].tail == "overlap":
        return
    *outer, last = turning
    own = [read for read in reads(nest.value, nest.destination) if last.axis in read.axes]
    step = shortest(last.step)
    turn = step * max((positions(read.axes & inside.keys()) * read.dtype.itemsize for read in own), default=1)
    counts = {
        *base.variant.machine.costs.tile_turns,
        *(max(size // 4 // turn, 1) for size in base.variant.machine.caches),
    }
    for length, around in every(sorted(count * step for count in counts), outer[:1] + outer[1:][-1:]):
        if 2 * length <= nominal(last.axis.extent):
            new, place = Loop(last.axis, "tile", as_index(length)), loops.index(around)
            yield [*loops[:place], new, *loops[place:]]
            if "transpose" in (around.kind, last.kind) and 2 * length <= nominal(around.axis.extent):
                yield [*loops[:place], replace(new, axis=around.axis), new, *loops[place:]]


def tile_reduction(base: Scheduled) -> Iterator[list[Loop]]:
    """A few rows of a wide array at a time are added to totals in L1, so that memory is read in order."""
    nest, machine, lanes = base.variant.nest, base.variant.machine, base.schedule.lanes
    serial = [loop for loop in base.schedule.loops if loop is not lanes]
    if not lanes or lanes.kind != "vector" or lanes.is_whole or lanes.tail == "overlap" or nest.guarded:
        return
    if all(loop.kind == "serial" for loop in serial) and (down := tiled_reductions(nest.value, lanes.axis)):
        rows = max(
            machine.costs.reduction_tile // max(each.count for each in base.variant.profile.accesses), 1
        )
        step, size = shortest(lanes.step), sum(each.dtype.itemsize for each in down)
        columns = max(machine.caches.l1 // machine.costs.totals_share // size // step, 1) * step
        if positions(down[0].binds) > 2 * rows:
            yield [
                *serial,
                Loop(lanes.axis, "tile", as_index(columns)),
                Loop(down[0].binds[0], "tile", as_index(rows)),
                lanes,
            ]


def tiled_reductions(value: Expr, across: Axis) -> list[Expr]:
    """Those across the lanes that share the longest loop, if that is their only one."""
    parts = nodes(value, into=lambda part: isinstance(part, Op))
    found = [part for part in parts if len(part.binds) == 1 and across in part.axes]
    longest = max(found, key=lambda part: positions(part.binds), default=None)
    return [part for part in found if longest and part.binds == longest.binds]


IN_REGISTERS: tuple[Transformation, ...] = (unroll_and_jam, unroll_cases)
IN_CACHES: tuple[Transformation, ...] = (reorder, tile, tile_reduction)  # for a stage that waits for memory
