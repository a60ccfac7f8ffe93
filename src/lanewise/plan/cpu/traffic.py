"""The cost model's memory: the cache lines that a read or a store moves, from its strides and its loops."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.costs.cpu import CACHE_LINE, OPEN_SIZE, PAGE
from lanewise.ir.expr import Computed, Read
from lanewise.ir.index import ZERO, Axis, as_index, shortest, total
from lanewise.plan.machine import Machine
from lanewise.plan.schedule import Loop
from lanewise.plan.sizes import is_open, nominal, span, typical


class Trips(NamedTuple):
    loop: Loop
    axis: Axis
    turns: int
    width: float  # positions in a turn, on average and with the idle ones
    reach: int  # positions in all the turns
    is_masked: bool  # in every turn


def trips_of(loops: Sequence[Loop], vscale: int) -> list[Trips]:
    found, tiled = [], dict[Axis, int]()
    for loop in loops:
        reach = tiled.get(loop.axis) or nominal(loop.axis.extent)
        factor = loop.factor.value or shortest(loop.factor) * vscale
        steps = -(-reach // factor)
        turns, width = sum(divmod(steps, loop.unroll)), float(factor * loop.unroll)
        if loop.kind == "tile":
            tiled[loop.axis] = -(-reach // steps)
        elif loop.tail == "overlap":
            turns = -(-steps // loop.unroll)
        else:  # what is left goes a register at a time
            width = factor * steps / turns
        found.append(Trips(loop, loop.axis, turns, width, reach, loop.has_lanes and reach < factor))
    return found


class Access:
    """Reads that differ by constants alone, as a stencil's do, or a store."""

    def __init__(self, reads: Sequence[Read], *, is_store: bool = False) -> None:
        self.read = read = reads[0]
        starts = sorted({dict(each.offset.terms).get((), 0) // CACHE_LINE for each in reads})
        self.is_store, self.count, self.span = (
            is_store,
            len(reads),
            span(read) + (starts[-1] - starts[0]) * CACHE_LINE,
        )
        self._places = {dict(each.offset.terms).get((), 0) for each in reads}
        sliding = sum(read.offset.stride(axis) == read.dtype.itemsize for axis in read.axes)
        self.slides = sliding > 1 or len({place % CACHE_LINE for place in self._places}) > 1
        self.lines = Axis("line", as_index(len(starts)))
        # An index from data is taken to go on by two at each step.
        offset = read.offset.replace(
            lambda atom: 2 * total(axis.index for axis in atom.axes) if isinstance(atom, Computed) else None
        )

        def stride(axis: Axis) -> int:
            step = offset.stride(axis)
            return read.dtype.itemsize if step is None else abs(typical(step))

        apart = (starts[-1] - starts[0]) * CACHE_LINE // max(len(starts) - 1, 1)
        self.strides = sorted(
            [*((stride(axis), axis) for axis in read.axes), (apart, self.lines)], key=lambda each: each[0]
        )

    def share_of(self, axis: Axis, copies: int) -> float:
        """Of its loads, those that are left once so many copies along that axis take each other's."""
        step = (self.read.offset.stride(axis) or ZERO).value
        if self.count == 1 or not step:
            return 1
        places = {place + copy * step for place in self._places for copy in range(copies)}
        return len(places) / (len(self._places) * copies)

    def footprint(self, covered: Mapping[Axis, float]) -> tuple[float, float, float]:
        """The bytes of its lines, the cache that those fill if they share sets, and the bytes in a run."""
        run, runs, apart = float(self.read.dtype.itemsize), 1.0, 0
        for stride, axis in self.strides:
            if (count := covered.get(axis, 1)) <= 1:
                continue
            if stride <= max(run, CACHE_LINE):
                run += stride * (count - 1)
            else:
                runs, apart = runs * count, math.gcd(apart, stride, PAGE)
        lines = math.ceil(run / CACHE_LINE) * CACHE_LINE
        return (
            min(runs * lines, self.span + CACHE_LINE),
            min(runs * max(lines, apart * (1 + (apart == PAGE))), self.span),
            run,
        )


def cycles_waiting(access: Access, path: Sequence[Trips], machine: Machine) -> float:
    """A loop reuses lines only if those of one of its turns stay in the cache."""
    costs, caches = machine.costs, machine.caches
    if access.span <= caches.l1 / 2:
        return 0
    covered = {each.axis: min(each.width, each.reach) for each in path if each.loop.kind != "tile"}
    covered[access.lines] = nominal(access.lines.extent)
    strides, turns = {axis: stride for stride, axis in access.strides}, math.prod(each.turns for each in path)
    size, fills, run = access.footprint(covered)
    moved, streams = [size * turns] * 2, size / max(run, CACHE_LINE)
    is_endless = False  # a caller's array along an open axis may outgrow any cache
    for each in reversed(path):
        if each.turns == 1:
            continue
        step, is_kept = (
            strides.get(each.axis, 0) * covered.get(each.axis, 1),
            [fills <= most / 2 and not is_endless for most in caches],
        )
        is_endless |= (
            bool(step)
            and access.read.buffer.size is None
            and is_open(each.axis.extent)
            and each.reach >= OPEN_SIZE
        )
        covered[each.axis], turns = each.reach, turns // each.turns
        size, fills, whole = access.footprint(covered)
        moved = [size * turns if kept else earlier for kept, earlier in zip(is_kept, moved, strict=True)]
        if streams <= costs.streams and step <= run + CACHE_LINE:
            run += step * (each.turns - 1)
        else:
            streams *= each.turns
        if whole <= PAGE and size <= PAGE:
            run, streams = max(run, whole), size / max(whole, CACHE_LINE)
    near, far = (
        moved[0] / costs.near_bandwidth,
        moved[1] / costs.far_bandwidth * (1 + costs.restart / (run + costs.restart / 2)),
    )
    return (near if access.span <= caches.l2 / 2 else max(near, far)) * (1 + access.is_store / 2)
