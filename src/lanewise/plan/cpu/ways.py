"""The ways to fill a nest's lanes, and a rough price for each, which spares the search the hopeless ones."""

import math
from collections import Counter
from collections.abc import Sequence

from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, Op, Read, Reorder, Scan
from lanewise.ir.index import Axis
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.types import is_integer
from lanewise.ir.walk import inner_axes, nodes
from lanewise.isa.tables import table_of
from lanewise.plan.access import is_dense, widest_type, written_out
from lanewise.plan.cpu.cost import repeats_of
from lanewise.plan.cpu.lane_dots import LaneDot, counted_by_words, with_lane_dots
from lanewise.plan.machine import Machine
from lanewise.plan.reductions import may_lend, select_instructions
from lanewise.plan.select import Dot
from lanewise.plan.sizes import nominal, positions, span
from lanewise.plan.stages import Nest


@frozen
class Way:
    """With these axes of the nest, or else with each reduction's own."""

    lanes: tuple[Axis, ...] = ()
    fused: int = 0  # positions on the first of several, that fill whole registers along with the others
    lends: bool = False  # a reduction's axis fills the lanes of those inside it
    is_scalar: bool = False  # its reductions have no lanes either
    scans: bool = False  # a scan's own axis fills the lanes

    def settled(self, value: Expr, machine: Machine) -> Expr:
        """With its instructions."""
        if self.is_scalar:
            return value
        value = select_instructions(value, self.lanes, machine, lambda _: self.lends)
        lending = [part.binds[-1] for part in nodes(value) if self.lends and part.binds and may_lend(part)]
        for axis in () if self.fused else (*self.lanes, *lending[-1:]):
            value = with_lane_dots(counted_by_words(value, axis), axis, machine)
        return value


def ways_of(nest: Nest, machine: Machine) -> list[Way]:
    """Those that may win, the likeliest first."""
    if isinstance(nest.value, Reorder):
        return [Way()]
    parts, costs = nodes(nest.value), machine.costs
    dotted = [part for part in parts if isinstance(part, Dot)]
    free = nest.destination.axes.difference(*(dot.axes for dot in dotted), written_out(nest.value, nest.axes))
    tails = [axes for first in range(len(nest.axes) - 1) if free.issuperset(axes := nest.axes[first:])]
    ways = [Way((axis,)) for axis in reversed(nest.axes) if axis in free]
    ways += [*(Way(axes, count) for axes in tails if (count := _fused(nest, axes, machine))), Way()]
    if ways[1:] and not machine.decisions.wants_all:
        cycles = {way: estimate(nest, way.lanes, machine) for way in ways}
        ways.sort(key=cycles.__getitem__)
        least, reduces = cycles[ways[0]], any(part.binds or isinstance(part, Scan) for part in parts)
        most = least * (costs.hopeless if reduces or least * repeats_of(nest, machine) > costs.trivial else 1)
        sure = next(way for way in ways if not way.fused)  # fusing may yet fail
        ways = [way for way in ways if way is sure or cycles[way] <= most]
    reduced = {axis for part in parts for axis in part.binds}
    picks = (pick for part in parts if isinstance(part, Read) for pick in part.parts)
    if nest.axes and not dotted and any(not pick.axes.isdisjoint(reduced) for pick in picks):
        ways.append(Way(is_scalar=True))  # plain loads may beat a gather
    # Floats keep their order, so that a running sum of weights never falls.
    if (
        type(nest.value) is Scan
        and is_integer(nest.value.dtype)
        and not (reduced or machine.registers.scalable)
    ):
        ways.append(Way(scans=True))
    return ways + [Way(lends=True)] * any(may_lend(part) for part in parts if part.binds)


def _fused(nest: Nest, axes: tuple[Axis, ...], machine: Machine) -> int:
    lanes = machine.registers.lanes(widest_type(axes[-1], nest.value, nest.destination)).value
    period = math.prod(axis.extent.value or 0 for axis in axes[1:])
    takes_registers = any(isinstance(part, LaneDot | Scan) for part in nodes(nest.value))
    if (
        not lanes
        or not period
        or takes_registers
        or axes[0] in nest.guarded
        or written_out(nest.value, nest.axes)
    ):
        return 0
    count = math.lcm(lanes, period)
    fits = count <= lanes * machine.costs.unroll and axes[-1].extent % lanes != 0
    return count // period if fits and nominal(axes[0].extent) >= count // period else 0


def estimate(nest: Nest, lanes: Sequence[Axis], machine: Machine) -> float:
    """Roughly, the cycles of the best schedule that has these axes in its lanes."""
    costs, parts, count = machine.costs, nodes(nest.value, nest.destination), machine.lanes
    along = [part for part in parts if part.binds and part.axes.isdisjoint(lanes)]
    own = {axis for part in along for axis in part.binds}

    # For one turn of any loops round the nest.
    inside = {
        *nest.axes,
        *inner_axes(nest.value),
        *([nest.value.along] if isinstance(nest.value, Scan) else []),
    }

    def fillers(axes: frozenset[Axis]) -> list[list[Axis]]:
        return [[axis] for axis in axes & own] or [[axis for axis in lanes if axis in axes]]

    def is_whole(read: Read, axes: list[Axis]) -> bool:
        """Whether a vector of it takes no gather."""
        return is_dense(read, axes) or any(table_of(read, axis, machine.permutes) for axis in axes[-1:])

    cycles, work = 2.0 * sum(positions(part.axes & inside) for part in along), Counter[frozenset[Axis]]()
    moved, scans = [0.0], isinstance(nest.value, Scan)
    for part in parts:
        work[part.axes.union(part.binds) & inside] += (
            OPERATIONS[part.name].cost if isinstance(part, Op) else 1
        )
        if isinstance(part, Read) and not any(is_whole(part, axes) for axes in fillers(part.axes)):
            moved.append(
                min(positions(part.axes & inside), span(part))
                * (costs.gather if part.parts or scans else costs.transposed)
            )
    is_plain = not scans and not any(part.binds or (isinstance(part, Read) and part.parts) for part in parts)
    # Elementwise work may be transposed once, when it is done.
    cycles += max(moved) if is_plain and is_dense(nest.destination, lanes) else sum(moved)
    for axes, operations in work.items():
        filled = max(positions(each) / math.ceil(positions(each) / count) for each in fillers(axes))
        cycles += positions(axes) / filled * operations * machine.pipes / costs.arithmetic
    return cycles
