"""Sharing units of work among threads. A small job is one task, which the caller runs itself."""

from collections.abc import Iterator, Sequence

from lanewise.ir import loops
from lanewise.ir.expr import Buffer, Expr, Op, Read, Reorder, unravel
from lanewise.ir.index import WORKERS, ZERO, Axis, Index, as_index, greatest, least, product, total
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.walk import nodes
from lanewise.lower.builder import Builder
from lanewise.plan.select import nominal
from lanewise.plan.stages import Nest

GRAIN = 400_000  # operations on single elements, some 20 microseconds: less doesn't pay for waking a thread
REORDERING = {"sort": 64, "find": 4}  # operations for each element
TASKS_EACH = 8  # for a worker, so that one that starts late or is interrupted holds nobody up


def most_positions(axes: Sequence[Axis]) -> Index:
    return product(axis.extent.bounds[1] or as_index(nominal(axis.extent)) for axis in axes)


def work_of(nest: Nest) -> Index:
    def inside(*exprs: Expr) -> Index:
        parts = nodes(*exprs, into=lambda part: not part.binds)
        own = sum(
            OPERATIONS[part.name].cost if isinstance(part, Op) else 2 * isinstance(part, Read)
            for part in parts
        )
        return (
            total(most_positions(part.binds) * (inside(*part.parts) + 1) for part in parts if part.binds)
            + own
        )

    if isinstance(nest.value, Reorder):
        return most_positions((*nest.axes, nest.value.along)) * REORDERING[nest.value.operation]
    return most_positions((*nest.axes, *nest.interleaved)) * inside(nest.destination, nest.value)


def tasks_wanted(work: Index) -> Index:
    return greatest(
        1, least(work // GRAIN, WORKERS.index * TASKS_EACH, (WORKERS.index - 1) * 2 * TASKS_EACH + 1)
    )


def share(build: Builder, axes: Sequence[Axis], tasks: Index, private: Sequence[Buffer]) -> Iterator[None]:
    """Yields inside a loop over `axes` that is cut into at most `tasks` tasks."""
    extents = [axis.extent for axis in axes]
    unit = Axis("unit", product(extents))
    task = Axis("task", least(tasks, unit.extent))
    build.add(parallel := loops.Parallel(task, tuple(private), []))
    first, last = (ZERO, unit.extent)
    if task.extent != 1:
        first, last = (number * unit.extent // task.extent for number in (task.index, task.index + 1))
    with build.inside(parallel.body):
        for _ in build.loop(unit, first, last):
            for axis, index in zip(axes, unravel(unit.index, extents), strict=True):
                build.let(axis, index)
            yield
