"""The row planner: stages that work on the same row run back to back, while it is in cache."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Buffer, Expr, Read, Scan, flat
from lanewise.ir.index import ONE, ZERO, Axis, Index, at_least, ceil_div, least, product
from lanewise.ir.walk import move, nodes, reads, rewrite, substitute
from lanewise.plan.access import vector_axis
from lanewise.plan.columns import BANDED_STRIP, down_columns, in_bands
from lanewise.plan.definitions import Definition
from lanewise.plan.folding import TOGETHER, folds_together
from lanewise.plan.interleaving import interleaved, written_out
from lanewise.plan.machine import Machine
from lanewise.plan.nests import moved, plan_nests, tidied
from lanewise.plan.outline import is_slow_as_scalar
from lanewise.plan.packing import CACHE_LINE
from lanewise.plan.prefetch import with_prefetch
from lanewise.plan.select import positions
from lanewise.plan.squares import with_transposing
from lanewise.plan.stages import Nest, Rows, Stage, expressions_of
from lanewise.plan.streams import in_streams

# A lone stage's innermost loop is cut into strips, so that there is something for threads to share.
ELEMENTWISE_STRIP = 16384
REDUCING_STRIP = 256
SHARED_STRIP = 2048  # stays in L1 for each of the channels that are interleaved in it
# A pass over one short row would only wait for the pass before it.
SHORT_ROW, SHORT_ROWS_STRIP = 128, 16


@dataclass
class Group:
    """Its members share their first `depth` axes."""

    members: list[Definition]
    depth: int


def plan_rows(
    steps: Sequence[Definition | Stage], outputs: Sequence[Buffer], machine: Machine
) -> list[Stage]:
    """Replace the definitions among `steps` with stages."""
    readers: defaultdict[Buffer, set[int]] = defaultdict(set)  # places in `order`
    order: list[Group | Stage] = []  # the last to run comes first
    for step in reversed(steps):
        place = len(order)
        if not isinstance(step, Definition):
            order.append(step)
        elif readers[step.buffer] and _join(order[max(readers[step.buffer])], step):
            place = max(readers[step.buffer])
        else:
            order.append(Group([step], _outside_the_lanes(step)))
        for read in reads(*([step.value] if isinstance(step, Definition) else expressions_of(step))):
            readers[read.buffer].add(place)
    kept = [*outputs, *(buffer for buffer, places in readers.items() if len(places) > 1)]
    return [_stage(item, kept, machine) if isinstance(item, Group) else item for item in reversed(order)]


def _loop_axes(definition: Definition) -> tuple[Axis, ...]:
    along = definition.value.along if isinstance(definition.value, Scan) else None
    return tuple(axis for axis in definition.axes if axis is not along)


def _outside_the_lanes(definition: Definition) -> int:
    """How many leading axes can be an outer loop's."""
    inside = [vector_axis(definition.element, definition.value, _loop_axes(definition))]
    inside += written_out(definition.value, definition.axes)
    if isinstance(definition.value, Scan):
        inside.append(definition.value.along)
    return min(
        (place for place, axis in enumerate(definition.axes) if axis in inside), default=len(definition.axes)
    )


def _row_bytes(definition: Definition, depth: int) -> Index:
    return product(axis.extent for axis in definition.axes[depth:]) * definition.value.dtype.itemsize


def _join(group: Group | Stage, producer: Definition) -> bool:
    if not isinstance(group, Group) or group.members[-1].buffer.constant != producer.buffer.constant:
        return False
    if (overwrite := group.members[-1].overwrite) and overwrite.disturbs(producer.value):
        return False
    # One number for each row may as well be computed alone, if it reads only the rows of this group.
    loops = has_reduction(producer.value) or isinstance(producer.value, Scan)
    scalar = not loops and len(producer.axes) <= group.depth
    scalar = scalar and not is_slow_as_scalar(producer.value, group.members[-1].axes[len(producer.axes) :])
    for depth in range(
        min(group.depth, len(producer.axes) if scalar else _outside_the_lanes(producer)), 0, -1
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


def _stage(group: Group, kept: Sequence[Buffer], machine: Machine) -> Rows:
    if not group.members[1:]:
        return _lone_stage(group.members[0], machine)
    longest = max(
        positions(member.axes[group.depth :]) * max(positions(part.binds) for part in nodes(member.value))
        for member in group.members
    )
    return plan_group(group, kept, machine, SHORT_ROWS_STRIP if longest <= SHORT_ROW else 1)


def plan_group(group: Group, kept: Sequence[Buffer], machine: Machine, at_once: int = 1) -> Rows:
    """Each pass takes `at_once` rows. Only the last member, and those `kept`, are stored whole."""
    *producers, last = group.members
    *outer, row = last.axes[: group.depth]
    step, within = (row, Axis(row.name, ONE)) if at_once == 1 else _strips(row, at_once)
    place = [*(axis.index for axis in outer), step.index * at_once + (within.index if at_once > 1 else 0)]
    first = move(flat((*outer, row)), {row: step.index * at_once})
    sizes = {
        member.buffer: _row_bytes(member, group.depth) for member in producers if member.buffer not in kept
    }
    private = {
        buffer: Buffer(buffer.name, size * at_once, bounds=buffer.bounds) for buffer, size in sizes.items()
    }

    def within_rows(expr: Expr) -> Expr | None:
        if isinstance(expr, Read) and expr.buffer in private:
            return Read(private[expr.buffer], expr.offset - first * sizes[expr.buffer], expr.dtype)
        return None

    nests: list[Nest] = []
    for member in group.members:
        shared = dict(zip(member.axes, place, strict=False))
        element, value = (
            rewrite(substitute(expr, shared), after=within_rows) for expr in (member.element, member.value)
        )
        assert isinstance(element, Read)
        nests += plan_nests(element, value, (within, *_loop_axes(member)[group.depth :]), machine)
    planned = with_prefetch(nests, row, machine) if nests and at_once == 1 else tuple(nests)
    return Rows(last.source, (*outer, step), planned, tuple(private.values()))


def _strips(axis: Axis, length: int) -> tuple[Axis, Axis]:
    """An axis that counts the strips, and one along a strip."""
    strips = Axis("strip", ceil_div(axis.extent, length))
    return strips, Axis(axis.name, least(length, axis.extent - strips.index * length))


def _shares_lines(value: Expr, axis: Axis, inner: Axis) -> bool:
    """Whether a step along `axis` reads what lies between the lanes' elements."""
    steps = ([read.offset.stride(each) or ZERO for each in (axis, inner)] for read in reads(value))
    return any(0 < (own.value or 0) < (lanes.value or 0) < CACHE_LINE for own, lanes in steps)


def _lone_stage(definition: Definition, machine: Machine) -> Rows:
    nest = tidied(Nest(definition.element, definition.value, _loop_axes(definition)))
    inner = vector_axis(nest.destination, nest.value, nest.axes)
    strip = REDUCING_STRIP if has_reduction(nest.value) or isinstance(nest.value, Scan) else ELEMENTWISE_STRIP
    count = interleaved(nest.destination, nest.value, nest.axes)
    if banded := inner is not None and not count and down_columns(nest, inner) is not None:
        strip = BANDED_STRIP
    if inner is None and nest.axes and folds_together([nest.value], nest.axes[-1]):
        if streamed := in_streams(definition.source, nest, machine):
            return streamed
        longest = max(positions(part.binds) for part in nodes(nest.value))
        inner, strip = nest.axes[-1], TOGETHER * max(ELEMENTWISE_STRIP // TOGETHER // longest, 4)
    whole: list[Axis] = []
    if count:
        whole = list(nest.axes[-count:])
    elif (squares := with_transposing(nest, machine)).square:
        (inner, *whole), strip = squares.axes[-2:], 2 * squares.square
    outer = tuple(axis for axis in nest.axes if axis is not inner and axis not in whole)
    sharing = [axis for axis in outer if inner is not None and _shares_lines(nest.value, axis, inner)]
    strip = min(strip, SHARED_STRIP) if sharing else strip
    if inner is not None and not at_least(2 * strip, inner.extent):
        strips, within = _strips(inner, strip)
        nest = moved(nest, (), {inner: strips.index * strip + within.index})
        outer, inner = (*(axis for axis in outer if axis not in sharing), strips, *sharing), within
    if banded and inner is not None and (reduction := down_columns(nest, inner)):
        nests, totals = in_bands(nest, reduction, inner, machine)
        return Rows(definition.source, outer, tuple(nests), (totals,))
    nests = plan_nests(nest.destination, nest.value, [] if inner is None else [inner, *whole], machine)
    return Rows(definition.source, outer, tuple(nests), ())
