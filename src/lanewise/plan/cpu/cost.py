"""The cost model: a nest's cycles under a schedule.

Each loop's body takes the longest of its ports' work and its chain of accumulations. Memory overlaps that.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

from lanewise.costs.cpu import CACHE_LINE
from lanewise.ir.expr import Expr, Guard, Op, PartialReduce, Position, Read, Scan
from lanewise.ir.index import ZERO, Axis, interval
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.types import is_float
from lanewise.ir.walk import nodes
from lanewise.isa.shuffles import lane_offsets, windows
from lanewise.isa.tables import table_of
from lanewise.plan.access import interleaved_run, is_contiguous
from lanewise.plan.cpu.lane_dots import LaneDot
from lanewise.plan.cpu.traffic import Access, Trips, cycles_waiting, trips_of
from lanewise.plan.machine import Machine
from lanewise.plan.schedule import Loop, Schedule
from lanewise.plan.select import Dot
from lanewise.plan.sizes import positions, typical
from lanewise.plan.stages import Nest

ARITHMETIC, MULTIPLIES, SHUFFLES, LOADS, STORES, SCALAR, CHAIN = range(7)
Axes = frozenset[Axis]


class Price(NamedTuple):
    cycles: float  # with the charge for code size
    is_memory_bound: bool


class _Place(NamedTuple):
    """Where something that depends on some axes is computed, once what is invariant has been lifted."""

    path: list[Trips]  # the loops round it
    runs: float
    copies: float
    lanes: Trips | None


class Profile:
    """A nest's work, gathered by the axes that it depends on, so that a schedule is priced quickly."""

    def __init__(self, nest: Nest, machine: Machine) -> None:
        self.nest, self.machine = nest, machine
        # By axes, element size and port, and for a conversion by the read that it is shared with.
        self.work: defaultdict[tuple[Axes, int, int, Read | None], float] = defaultdict(float)
        self.reductions: list[Expr] = []
        self.inside: dict[Axis, Axes] = {}  # the loops round each reduction's axis, the inner ones first
        self._alike: defaultdict[object, list[Read]] = defaultdict(list)
        waits: dict[Expr, float] = {}  # cycles, of the operations that each waits for
        for part, share in _shares(nest.value, *nest.destination.parts).items():
            earlier = (waits[each] for each in part.parts if each.axes == part.axes and not part.binds)
            waits[part] = max(earlier, default=0) + self._counted(part, share)
        self.accesses = [*map(Access, self._alike.values()), Access([nest.destination], is_store=True)]
        self.longest, self.repeats = waits[nest.value], repeats_of(nest, machine)
        self.versions = 1 + bool(nest.guarded)  # inside, and at the edges

    def _counted(self, part: Expr, share: float) -> float:
        """Gives its latency."""
        size, latency = part.dtype.itemsize, self.machine.costs.latency
        match part:
            case Op("join"):
                self.work[part.axes, size, SHUFFLES, None] += 2
            case Op(name, operands):
                widest = max(size, operands[-1].dtype.itemsize)
                read = self._fellows(operands[0])[0] if name == "cast" and type(operands[0]) is Read else None
                port = MULTIPLIES if name in ("mul", "muladd", "fma") else ARITHMETIC
                self.work[part.axes, widest, port, read] += OPERATIONS[name].cost * share
                return (OPERATIONS[name].cost + 1) // 2 * (latency if is_float(part.dtype) else 1)
            case LaneDot():
                self.work[part.axes, size, MULTIPLIES, None] += 1
                return latency
            case Guard(index) | Position(index):
                self.work[index.axes, 8, ARITHMETIC, None] += 1 + 3 * isinstance(part, Guard)
            case Read():
                self._fellows(part).append(part)
            case _ if over := _over(part):
                self.reductions.append(part)
                for place, axis in reversed(list(enumerate(over))):
                    self.inside[axis] = self.inside.pop(axis, Axes()) | part.axes.union(over[:place])
        return 0

    def _fellows(self, read: Read) -> list[Read]:
        return self._alike[
            read.buffer, tuple(term for term in read.offset.terms if term[0]), read.dtype.itemsize
        ]

    def price(self, schedule: Schedule) -> Price:
        return _Tally(self, schedule).price()


def _shares(*roots: Expr) -> dict[Expr, float]:
    """Each part, operands first, with the share of positions that compute it: a guard takes one side."""
    shares = dict.fromkeys(nodes(*roots), 0.0) | dict.fromkeys(roots, 1.0)
    for part in reversed(shares):
        low, high = interval(part.index) if isinstance(part, Guard) else (0, math.inf)
        below = min(max(-low / (high - low + 1), 0), 1)
        sides = chain((below, 1 - below) if math.isfinite(high - low) else (), repeat(1))
        for each, own in zip(part.parts, sides, strict=False):
            shares[each] = min(shares[each] + shares[part] * own, 1)
    return shares


def repeats_of(nest: Nest, machine: Machine) -> int:
    outer = (nest.destination.axes | nest.value.axes).difference(nest.axes, _over(nest.value))
    return machine.repeats or positions(outer)


def _over(expr: Expr) -> tuple[Axis, ...]:
    return (expr.along,) if isinstance(expr, Scan) else expr.binds


class _Tally:
    def __init__(self, profile: Profile, schedule: Schedule) -> None:
        self.profile, self.costs, self.registers = profile, profile.machine.costs, profile.machine.registers
        own = {loop.axis: loop for loop in schedule.reductions}
        bound = [own.get(axis) or Loop(axis) for axis in reversed(profile.inside)]
        trips = trips_of([*schedule.loops, *bound], profile.machine.vscale)
        self.free, self.bound = trips[: len(schedule.loops)], trips[len(schedule.loops) :]
        self.bodies: defaultdict[int | None, list[float]] = defaultdict(lambda: [0.0] * (CHAIN + 1))
        self.places: dict[Axes, _Place] = {}
        self.size = 0.0

    def place(self, axes: Axes) -> _Place:
        if axes not in self.places:
            around, inner = set(axes), []
            for each in reversed(self.bound):
                if each.axis in around:
                    around |= self.profile.inside[each.axis]
                    inner.append(each)
            depth = max(
                (n for n, each in enumerate(self.free, 1) if each.axis in around and each.turns > 1),
                default=0,
            )
            path = [
                *self.free[:depth],
                *(each for each in self.free[depth:] if each.turns == 1),
                *inner[::-1],
            ]
            own = [each for each in path if each.axis in axes and each.loop.kind != "tile"]
            lanes = next((each for each in reversed(own) if each.loop.has_lanes), None)
            copies = math.prod(each.width for each in own if each is not lanes)
            self.places[axes] = _Place(path, math.prod(each.turns for each in path), copies, lanes)
        return self.places[axes]

    def body(self, place: _Place) -> list[float]:
        return self.bodies[next((id(each) for each in reversed(place.path) if each.turns > 1), None)]

    def add(self, place: _Place, port: int, count: float) -> None:
        self.body(place)[port] += place.runs * place.copies * count
        self.size += place.copies * count * self.profile.versions

    def pipes(self, place: _Place, size: int) -> int:
        """The micro-operations for one vector of elements of this size."""
        bits = min(self.costs.pipe_bits, self.registers.width) * self.profile.machine.vscale
        return math.ceil(place.lanes.width * size * 8 / bits) if place.lanes else 1

    def price(self) -> Price:
        costs, profile, waiting = self.costs, self.profile, 0.0
        shares: dict[Read | None, float] = {None: 1}
        for access in profile.accesses:
            place = self.place(access.read.axes)
            moves, shuffles = self._moving(access, place)
            jams = (each for each in place.path if each.loop.kind == "unroll")
            share = math.prod(access.share_of(each.axis, int(each.width)) for each in jams)
            shares.setdefault(access.read, share)
            self.add(place, STORES if access.is_store else LOADS, moves * access.count * share)
            self.add(place, SHUFFLES, shuffles * access.count * share)
            waiting += cycles_waiting(access, place.path, profile.machine)
        for (axes, size, port, read), count in profile.work.items():
            self.add(place := self.place(axes), port, count * self.pipes(place, size) * shares[read])
        self._reload_invariants()
        if any(each.loop.kind == "transpose" for each in self.free):  # once, after the work along that axis
            place, size = self.place(profile.nest.value.axes), profile.nest.value.dtype.itemsize
            self.add(
                place, SHUFFLES, self.pipes(place, size) * math.log2(place.lanes.width if place.lanes else 1)
            )
        by_loop: defaultdict[Axis, list[Expr]] = defaultdict(list)
        for each in profile.reductions:
            by_loop[_over(each)[-1]].append(each)
        for group in by_loop.values():
            self._accumulate(group)
        for trips in (*self.free, *self.bound):
            if trips.turns > 1:
                runs = self.place(frozenset([trips.axis])).runs
                self.bodies[id(trips)][SCALAR] += 2 * runs * (1 + 2 / trips.turns)
                self.bodies[id(trips)][CHAIN] = max(self.bodies[id(trips)][CHAIN], costs.turn * runs)
        body = self.body(place := self.place(profile.nest.value.axes))
        body[CHAIN] = max(body[CHAIN], profile.longest * min(sum(body[:CHAIN]) / costs.window, place.runs))
        computing = sum(map(self._cycles, self.bodies.values()))
        cycles = (computing + waiting - costs.overlap * min(computing, waiting)) * profile.repeats
        charge = max(cycles, profile.machine.beside) * (self.size / costs.code_size) ** 1.5 + self.size
        return Price(cycles + charge, waiting > computing * (1 - costs.overlap))

    def _reload_invariants(self) -> None:
        """What is lifted out of the innermost loop is loaded at each turn, once the registers are full."""
        inner = self.place(self.profile.nest.value.axes)
        places = ((each, self.place(each.read.axes)) for each in self.profile.accesses if not each.is_store)
        lifted = sum(each.count * place.copies for each, place in places if place.runs < inner.runs)
        spilled = max(lifted - self.registers.count, 0)
        self.add(inner._replace(copies=1), LOADS, spilled * self.profile.machine.pipes)

    def _cycles(self, body: Sequence[float]) -> float:
        costs, issuing = self.costs, sum(body[:CHAIN]) / self.costs.issue
        rates = costs.arithmetic, costs.multiplies, costs.shuffles, costs.loads, costs.stores
        ports = (count / rate for count, rate in zip(body, rates, strict=False))
        longest = max(*ports, sum(body[: SHUFFLES + 1]) / costs.arithmetic, issuing, body[CHAIN])
        return longest * costs.overlap + issuing * (1 - costs.overlap)

    def _accumulate(self, group: Sequence[Expr]) -> None:
        """The reductions that share a loop: their steps, starts, ends, spills and chain."""
        costs, each_register, live, latency = self.costs, self.profile.machine.pipes, 2.0, 1
        for each in group:
            place, end = self.place(each.axes.union(_over(each))), self.place(each.axes)
            last, pipes, is_slow = (
                place.path[-1],
                float(self.pipes(place, each.dtype.itemsize)),
                is_float(each.dtype),
            )
            if isinstance(each, Dot):
                own = each.instruction
                pipes, latency = (
                    last.loop.unroll * max(own.width // costs.pipe_bits, 1),
                    max(latency, own.latency),
                )
                self.add(place, MULTIPLIES, pipes * own.cost * costs.multiplies / min(own.speed, 1))
            elif isinstance(each, PartialReduce) and each.b.axes:
                self.add(place, MULTIPLIES, pipes * (1 if is_slow else 2))
            else:
                self.add(place, ARITHMETIC, pipes)
            widened = [side for side in each.parts if side.dtype.itemsize < each.dtype.itemsize and side.axes]
            for side in () if isinstance(each, Dot) else widened:
                self.add(
                    own_place := self.place(side.axes), SHUFFLES, self.pipes(own_place, each.dtype.itemsize)
                )
            latency = max(latency, costs.latency * is_slow)
            live += place.copies * math.ceil(pipes / each_register)
            start = place._replace(path=end.path, runs=place.runs / last.turns)
            self.add(start, ARITHMETIC, pipes)
            self.add(start, STORES, 2 * pipes * any(tile.axis is last.axis for tile in self.free))
            if last.loop.has_lanes:
                steps, together = (
                    math.log2(last.width / last.loop.unroll) + 1,
                    end.lanes.width if end.lanes else 1,
                )
                self.add(end, SHUFFLES, 2 * (together - 1) + steps - math.log2(together))
                self.add(end, ARITHMETIC, together - 1 + steps)
        spilled, body = max(live + math.sqrt(live) - self.registers.count, 0), self.body(place)
        self.add(place._replace(copies=1), STORES, 2 * spilled * each_register)
        # Copies hold what they share in registers too, and a sum that loses its own waits for memory.
        across = end.lanes.width if end.lanes and end.lanes.loop.kind == "horizontal" else 0
        shared = min(across, end.copies) if across else math.ceil(pipes / each_register)
        latency += costs.forwarding * (end.copies > 1 and live - 1 + shared > self.registers.count)
        length = positions(_over(group[0])[:-1]) * last.turns * sum(body[:CHAIN]) / place.runs
        body[CHAIN] += place.runs * latency * min(length / costs.window, 1)

    def _moving(self, access: Access, place: _Place) -> tuple[float, float]:
        """The loads or stores for one vector, and the shuffles."""
        read, costs, lanes, size = access.read, self.costs, place.lanes, access.read.dtype.itemsize
        pipes, rate = self.pipes(place, size), costs.stores if access.is_store else costs.loads
        if lanes is None:
            return 1, 0
        if is_contiguous(read, lanes.axis):
            is_split = (read.buffer.size is None or access.slides) and lanes.width * size >= CACHE_LINE
            masking = (costs.masked if size >= 4 else lanes.width) * (
                lanes.is_masked and not self.registers.predicated
            )
            return pipes * (costs.unaligned if is_split else 1) + masking * rate, 0
        if not access.is_store and (table := table_of(read, lanes.axis, self.profile.machine.permutes)):
            uses = pipes * table.permute.uses(table.entries)
            return uses * table.permute.registers * (read.buffer.data is None), 2 * uses - pipes
        loops, count = (
            [each.loop for each in place.path],
            None if lanes.is_masked else lanes.loop.factor.value,
        )
        offsets = lane_offsets(read.offset, lanes.axis, count) if count and not read.parts else None
        if any(loop.kind == "transpose" and is_contiguous(read, loop.axis) for loop in loops):
            return pipes, 0
        if access.is_store and count and (run := interleaved_run(read, lanes.axis, loops)) > 1:
            return pipes, pipes * min(run - 1, lanes.width / 2)
        if not access.is_store and offsets and (found := windows(offsets, read.dtype)):
            return pipes * len(found), pipes * max(len(found) - 1, 1) * (
                costs.narrow_shuffle if found[0].step < 4 else 1
            )
        stride = read.offset.stride(lanes.axis)
        is_divided = not read.parts and not offsets and stride is None
        is_far = abs(typical(stride or ZERO)) >= CACHE_LINE and access.span > self.profile.machine.caches.l1
        each = (costs.far_scatter if is_far else costs.scatter) if access.is_store else costs.gather
        return lanes.width * rate * (each + costs.latency * is_divided), 0
