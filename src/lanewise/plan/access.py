"""How expressions step through memory, and so which axis should fill the lanes."""

from collections.abc import Sequence

from lanewise.combine.axes import merge_neighbours
from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Expr, PartialReduce, Read, Reduce, Reorder
from lanewise.ir.index import ZERO, Axis, interval
from lanewise.ir.walk import nodes, reads
from lanewise.plan.interleaving import interleaved, written_out
from lanewise.plan.select import Dot, nominal, typical
from lanewise.plan.tables import is_short_step

SHORTEST_VECTOR = 8  # elements; a shorter axis leaves most lanes idle
FAR = 1 << 20  # a read that ranges over this many bytes is taken to come from beyond L2

Reduction = Reduce | PartialReduce


def vector_axis(destination: Read, value: Expr, axes: Sequence[Axis]) -> Axis | None:
    """The axis to spread over lanes, or None if the reductions inside do better along their own."""
    if not axes or any(isinstance(part, Dot) and not part.axes.isdisjoint(axes) for part in nodes(value)):
        return None
    if isinstance(value, Reorder):
        return None
    if switched := written_out(value, axes):
        others = [axis for axis in axes if axis not in switched]
        return min(reversed(others), key=lambda axis: _stepping_cost([destination, value], axis, close=True))
    if count := interleaved(destination, value, axes):
        return axes[-count - 1]
    best = min(reversed(axes), key=lambda axis: _stepping_cost([destination, value], axis))
    return best if _beats_their_own_axes(best, value) else None


def _beats_their_own_axes(across: Axis, *exprs: Expr) -> bool:
    along = [part for part in nodes(*exprs) if isinstance(part, Reduction) and across in part.axes]
    innermost = [part for part in along if not any(map(has_reduction, part.parts))]
    own = sum(min(_stepping_cost(part.parts, axis) for axis in part.binds) for part in innermost)
    return not innermost or own > sum(_stepping_cost(part.parts, across) for part in innermost)


def lends_lanes(reduction: Reduction) -> bool:
    """Whether the reductions inside do best with this one's last axis in their lanes."""
    axis = reduction.over[-1]
    inner = [part for part in nodes(*reduction.parts) if part.binds and axis in part.axes]
    is_open = bool(inner) and not any(isinstance(part, Dot) for part in inner)
    return is_open and _beats_their_own_axes(axis, *inner)


def is_contiguous(read: Read, axis: Axis) -> bool:
    return read.offset.stride(axis) == read.dtype.itemsize


def is_far(read: Read) -> bool:
    low, high = interval(read.offset)
    return high - low >= FAR


def _is_close(read: Read, axis: Axis) -> bool:
    return is_short_step((read.offset.stride(axis) or ZERO).value, read.dtype)


def _stepping_cost(exprs: Sequence[Expr], axis: Axis, *, close: bool = False) -> float:
    """Per element, in gathered reads: a contiguous read is nearly free, unless the axis is short."""
    reads = [part for part in nodes(*exprs) if isinstance(part, Read) and axis in part.axes]
    gathered = sum(not is_contiguous(read, axis) and not (close and _is_close(read, axis)) for read in reads)
    idle = max(SHORTEST_VECTOR / nominal(axis.extent) - 1, 0)
    return gathered + idle * (len(reads) + 1) / 2


def in_memory_order(over: Sequence[Axis], exprs: Sequence[Expr]) -> tuple[Axis, ...]:
    """A short axis comes last only if it runs on from the one before, as a pixel's channels do."""

    def step(axis: Axis) -> int:
        strides = (read.offset.stride(axis) or ZERO for read in reads(*exprs))
        return sum(abs(typical(stride)) for stride in strides if not stride.axes)

    by_step = sorted(over, key=step, reverse=True)
    if merge_neighbours(tuple(by_step[-2:]), *exprs):
        return tuple(by_step)
    return tuple(sorted(over, key=lambda axis: -_stepping_cost(exprs, axis)))
