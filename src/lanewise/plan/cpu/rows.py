"""Fusing stages that work on the same rows: they run back to back on a few, while those are in cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Buffer, Expr, Read, Scan, flat
from lanewise.ir.index import ONE, Axis, Index, as_index, at_least, product
from lanewise.ir.walk import move, nodes, reads, rewrite, substitute
from lanewise.plan import splits
from lanewise.plan.access import written_out
from lanewise.plan.cpu.nests import Draft, drafted, plan_stages
from lanewise.plan.cpu.prefetch import with_next_row
from lanewise.plan.cpu.seen import Seen
from lanewise.plan.cpu.ways import ways_of
from lanewise.plan.definitions import Definition
from lanewise.plan.fusion import fuse
from lanewise.plan.machine import Machine
from lanewise.plan.outline import is_slow_as_scalar
from lanewise.plan.sizes import is_open, nominal, positions
from lanewise.plan.stages import LoopNest, Nest, Stage, expressions_of


@dataclass
class Group:
    """Its members share their first `depth` axes."""

    members: list[Definition]
    depth: int


def plan_rows(
    steps: Sequence[Definition | Stage], outputs: Sequence[Buffer], machine: Machine
) -> list[Stage]:
    """Replace the definitions among `steps` with stages."""

    def read_by(step: Definition | Group | Stage) -> set[Buffer]:
        own = step.members if isinstance(step, Group) else [step]
        exprs = (
            expr
            for each in own
            for expr in ([each.value] if isinstance(each, Definition) else expressions_of(each))
        )
        return {read.buffer for read in reads(*exprs)}

    def start(step: Definition | Stage) -> Group | Stage:
        return Group([step], len(step.axes)) if isinstance(step, Definition) else step

    def join(group: Group | Stage, step: Definition | Stage, _: bool) -> bool:
        return isinstance(group, Group) and isinstance(step, Definition) and _join(group, step, machine)

    order = fuse(
        reversed(steps),
        lambda step: [step.buffer] if isinstance(step, Definition) else [],
        read_by,
        start,
        join,
    )
    readers = Counter(buffer for each in order for buffer in read_by(each))
    kept = [*outputs, *(buffer for buffer, count in readers.items() if count > 1)]
    return [
        stage
        for each in reversed(order)
        for stage in (_stages(each, kept, machine) if isinstance(each, Group) else [each])
    ]


def _rows_in_cache(members: Sequence[Definition], depth: int, machine: Machine) -> int:
    """How many positions on the first `depth` axes fit L1, as a power of two."""
    touched: dict[Buffer, int] = {}
    for member in members:
        shared = set(member.axes[:depth])
        for read in reads(member.element, member.value):
            size = positions(read.axes - shared) * read.dtype.itemsize * (member.axes[depth - 1] in read.axes)
            touched[read.buffer] = max(touched.get(read.buffer, 0), size)
    return 1 << (machine.caches.l1 // 2 // max(sum(touched.values()), 1)).bit_length() >> 1


def _lanes(definition: Definition, machine: Machine) -> tuple[Axis, ...]:
    return ways_of(Nest(definition.element, definition.value, definition.looped), machine)[0].lanes


def _outside_the_lanes(definition: Definition, machine: Machine) -> int:
    """How many leading axes can be an outer loop's. A tile of short rows will do for the lanes."""
    inside = written_out(definition.value, definition.axes)
    inside += [definition.value.along] if isinstance(definition.value, Scan) else []
    lanes = _lanes(definition, machine)
    for place, axis in enumerate(definition.axes):
        if axis in inside or _shares_a_stream(definition, place, machine):
            return place
        if axis in lanes:
            return place + (_rows_in_cache([definition], place + 1, machine) >= machine.costs.short_rows)
    return len(definition.axes)


def _shares_a_stream(definition: Definition, place: int, machine: Machine) -> bool:
    """Whether a few positions on that axis all sum over one large operand, as grouped heads do their keys."""
    axis, outer = definition.axes[place], set(definition.axes[:place])
    own = reads(*(part for part in nodes(definition.value) if part.binds and axis in part.axes))

    def largest(*, is_shared: bool) -> int:
        found = (read for read in own if (axis not in read.axes) == is_shared)
        return max((positions(read.axes - {*outer, axis}) * read.dtype.itemsize for read in found), default=0)

    is_large = largest(is_shared=True) > max(machine.caches.l1, largest(is_shared=False))
    return is_large and nominal(axis.extent) <= machine.costs.short_rows


def _row_bytes(definition: Definition, depth: int) -> Index:
    return product(axis.extent for axis in definition.axes[depth:]) * definition.value.dtype.itemsize


def _join(group: Group, producer: Definition, machine: Machine) -> bool:
    if group.members[-1].buffer.constant != producer.buffer.constant:
        return False
    if (overwrite := group.members[-1].overwrite) and overwrite.disturbs(producer.value):
        return False
    if not group.members[1:]:
        group.depth = _outside_the_lanes(group.members[0], machine)
    # One number for each row may as well be computed alone, if it reads only the rows of this group.
    loops = has_reduction(producer.value) or isinstance(producer.value, Scan)
    scalar = (
        not loops and len(producer.axes) <= group.depth and not written_out(producer.value, producer.axes)
    )
    scalar = scalar and not is_slow_as_scalar(producer.value, group.members[-1].axes[len(producer.axes) :])
    for depth in range(
        min(group.depth, len(producer.axes) if scalar else _outside_the_lanes(producer, machine)), 0, -1
    ):
        if all(_reads_own_row(member, producer, depth) for member in group.members):
            group.members.insert(0, producer)
            group.depth = depth
            return True
    return False


def _reads_own_row(reader: Definition, producer: Definition, depth: int) -> bool:
    if any(
        mine.extent != theirs.extent for mine, theirs in zip(reader.axes[:depth], producer.axes, strict=False)
    ):
        return False
    size = _row_bytes(producer, depth)
    own = [read for read in reads(reader.value) if read.buffer is producer.buffer]
    return all(is_within_row(read, reader.axes[:depth], size) for read in own)


def is_within_row(read: Read, axes: Sequence[Axis], size: Index) -> bool:
    """Of a buffer that has `size` bytes for each position on `axes`."""
    within = read.offset - flat(axes) * size
    return at_least(within, 0) and at_least(size, within + 1)


def _stages(group: Group, kept: Sequence[Buffer], machine: Machine) -> Iterator[LoopNest]:
    last, depth = group.members[-1], group.depth
    if not group.members[1:]:
        yield from plan_stages(last.source, Nest(last.element, last.value, last.looped), machine)
        return
    while depth > 1 and _rows_in_cache(group.members, depth, machine) >= 2 * nominal(
        last.axes[depth - 1].extent
    ):
        depth -= 1
    count, costs = _rows_in_cache(group.members, depth, machine), machine.costs
    if any(
        each.axes[depth - 1] in _lanes(each, machine)
        for each in group.members
        if each is last or has_reduction(each.value)
    ):
        count = max(count, costs.short_rows)
    if costs.short_rows <= count < (rows := last.axes[depth - 1].extent.value or 0) <= 2 * count:
        count = rows  # a second tile would make every extent a run-time one
    is_short = 2 * count >= costs.horizontal and not any(
        is_open(axis.extent) for each in group.members for axis in each.axes[depth:]
    )
    tiled = [(Group(group.members, depth), max(count, costs.horizontal))] * is_short
    yield plan_group([(group, 1)] * (not is_short or count < costs.short_rows) + tiled, kept, machine)


def plan_group(
    ways: Sequence[tuple[Group, int]], kept: Sequence[Buffer], machine: Machine, seen: Seen | None = None
) -> LoopNest:
    """In the cheapest of the ways, each of which says how many rows a pass takes."""
    found = [_drafted(group, count, kept, machine, seen) for group, count in ways]
    chosen = machine.choose([draft for _, draft in found])
    place = next(place for place, (_, draft) in enumerate(found) if draft is chosen)
    stage, nests = found[place][0], chosen.decided(machine)
    is_by_row = bool(nests) and ways[place][1] == 1
    return replace(stage, nests=with_next_row(nests, stage.outer[-1], machine) if is_by_row else tuple(nests))


def _drafted(
    group: Group, count: int, kept: Sequence[Buffer], machine: Machine, seen: Seen | None
) -> tuple[LoopNest, Draft]:
    """Only the last member, and those `kept`, are stored whole."""
    *producers, last = group.members
    *outer, row = last.axes[: group.depth]
    step, within = (
        (row, Axis(row.name, ONE)) if count == 1 else splits.tiles(row, as_index(count), evenly=False)
    )
    place = [*(axis.index for axis in outer), step.index * count + (within.index if count > 1 else 0)]
    first = move(flat((*outer, row)), {row: step.index * count})
    sizes = {
        member.buffer: _row_bytes(member, group.depth) for member in producers if member.buffer not in kept
    }
    private = {
        buffer: Buffer(buffer.name, size * count, bounds=buffer.bounds) for buffer, size in sizes.items()
    }

    def within_rows(expr: Expr) -> Expr | None:
        if isinstance(expr, Read) and expr.buffer in private:
            return Read(private[expr.buffer], expr.offset - first * sizes[expr.buffer], expr.dtype)
        return None

    nests, machine = [], replace(machine, repeats=positions([*outer, step]))
    for member in group.members:
        shared = dict(zip(member.axes, place, strict=False))
        nest = Nest(member.element, member.value, (within, *member.looped[group.depth :]))
        nest = seen.restricted(nest) if seen else nest
        element, value = (
            rewrite(substitute(expr, shared), after=within_rows) for expr in (nest.destination, nest.value)
        )
        assert isinstance(element, Read)
        nests += drafted(Nest(element, value, nest.axes), machine)
    stalls = machine.repeats * len(group.members) * machine.costs.stall
    return LoopNest(last.source, (*outer, step), (), tuple(private.values())), Draft(
        f"{count} rows at a time", nests, stalls
    )
