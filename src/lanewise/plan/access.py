"""How expressions step through memory."""

from collections.abc import Sequence

from lanewise.combine.axes import merge_neighbours
from lanewise.combine.reductions import has_reduction
from lanewise.costs.cpu import USUAL
from lanewise.ir.expr import Computed, Expr, PartialReduce, Position, Read, Reduce, flat
from lanewise.ir.index import ZERO, Axis
from lanewise.ir.switches import switched_axes
from lanewise.ir.types import DType, boolean, int8, int32
from lanewise.ir.walk import nodes, reads
from lanewise.plan.schedule import Loop
from lanewise.plan.sizes import nominal, typical

Reduction = Reduce | PartialReduce


def is_contiguous(read: Read, axis: Axis) -> bool:
    return read.offset.stride(axis) == read.dtype.itemsize


def is_dense(read: Read, axes: Sequence[Axis]) -> bool:
    return (read.offset - flat(axes) * read.dtype.itemsize).axes.isdisjoint(axes)


def written_out(value: Expr, axes: Sequence[Axis]) -> list[Axis]:
    """Those of `axes` that `value` switches on, if another is left. Every schedule unrolls them in full."""
    switched = switched_axes(value)
    found = [axis for axis in axes if axis in switched]
    return found if found and len(found) < len(axes) and not has_reduction(value) else []


def widest_type(axis: Axis, *exprs: Expr) -> DType:
    """The type that decides how many positions on `axis` fill a register. Indices don't count."""

    def is_data(expr: Expr) -> bool:
        return not any(isinstance(atom, Computed) for index in expr.indices for atom in index.atoms())

    parts = [part for part in nodes(*exprs, into=is_data) if axis in part.axes or part in exprs]
    types = [int32 if isinstance(part, Position) or not is_data(part) else part.dtype for part in parts]
    types += [expr.dtype for expr in exprs]
    return max((dtype for dtype in types if dtype != boolean), key=lambda dtype: dtype.itemsize, default=int8)


def stepping_cost(exprs: Sequence[Expr], axis: Axis) -> float:
    """Per element, in gathered reads: a contiguous read is nearly free, unless the axis is short."""
    own = [read for read in reads(*exprs) if axis in read.axes]
    idle = max(USUAL.shortest_vector / nominal(axis.extent) - 1, 0)
    return sum(_gathering(read, axis) for read in own) + idle * (len(own) + 1) / 2


def _gathering(read: Read, axis: Axis) -> float:
    """Elements that lie close together take a few loads and shuffles."""
    step = abs((read.offset.stride(axis) or ZERO).value or 0) / read.dtype.itemsize
    return 0 if is_contiguous(read, axis) else min(step / USUAL.shortest_vector, 1) or 1


def in_memory_order(over: Sequence[Axis], exprs: Sequence[Expr]) -> tuple[Axis, ...]:
    """A short axis comes last only if it runs on from the one before, as a pixel's channels do."""

    def step(axis: Axis) -> int:
        strides = (read.offset.stride(axis) or ZERO for read in reads(*exprs))
        return sum(abs(typical(stride)) for stride in strides if not stride.axes)

    by_step = sorted(over, key=step, reverse=True)
    if merge_neighbours(tuple(by_step[-2:]), *exprs):
        return tuple(by_step)
    return tuple(sorted(over, key=lambda axis: -stepping_cost(exprs, axis)))


def interleaved_run(destination: Read, lanes: Axis, loops: Sequence[Loop]) -> int:
    """How many of the last copies of the loops that are unrolled in full fill the gaps between the lanes."""
    run = 1
    for loop in reversed([loop for loop in loops if loop.is_unrolled]):
        if destination.offset.stride(loop.axis) != run * destination.dtype.itemsize:
            break
        run *= nominal(loop.factor)
        if destination.offset.stride(lanes) == run * destination.dtype.itemsize:
            return run
    return 1
