"""Tiling a contraction together with the work on its rows, and with a second contraction, as attention needs.

A block of rows goes through all of them before the next begins, so what passes between them is never whole.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol, TypeAlias

from lanewise.combine.reductions import has_reduction
from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Scan, flat
from lanewise.ir.index import ZERO, Axis, Index, least, product, total
from lanewise.ir.walk import reads
from lanewise.plan.cpu.arrangement import Arrangement, Contracting, arrange
from lanewise.plan.cpu.contraction import contraction_stages, multiply, pack_columns
from lanewise.plan.cpu.one_token import for_one_token, only_if
from lanewise.plan.cpu.rows import Group, is_within_row, plan_group
from lanewise.plan.cpu.seen import keys_seen
from lanewise.plan.definitions import Definition
from lanewise.plan.machine import Machine
from lanewise.plan.sizes import nominal, positions, typical
from lanewise.plan.stages import Contraction, FusionGroup, LoopNest, Stage, Verify, Window

Step: TypeAlias = Definition | Contracting | Verify


class Planner(Protocol):
    @property
    def machine(self) -> Machine: ...

    def is_constant(self, expr: Expr) -> bool: ...

    def afresh(self, definitions: Sequence[Definition], outputs: Sequence[Buffer]) -> list[Stage]: ...


def plan_contractions(
    steps: Sequence[Step], outputs: Sequence[Buffer], planner: Planner
) -> list[Definition | Stage]:
    """Replace the contractions among `steps` with stages, fused where they can be."""
    pending, planned, machine = list(steps), list[Definition | Stage](), planner.machine
    while pending:
        step = pending.pop(0)
        if not isinstance(step, Contracting):
            planned.append(step)
            continue
        arranged = arrange(step, machine, planner.is_constant)
        found = _group_from(step, pending, outputs, machine, constant=arranged.panels.constant)
        if found is None:
            planned += contraction_stages(arranged)
            continue
        links, independent, pending = found
        needed = {*outputs, *(buffer for later in pending for buffer in _read_by(later))}
        planned += plan_contractions(independent, [*needed, *links.inputs], planner)
        ends = [arrange(end, machine, planner.is_constant) for end in (links.first, links.last) if end]
        stages = list(_stages(links, ends, needed, planner))
        single = links.last and for_one_token(links.first, links.between, links.last, needed, machine.costs)
        if single and not any(end.panels.constant for end in ends):
            count, definitions = single
            stages = only_if(count - 1, stages) + only_if(
                least(count, 2 - count), planner.afresh(definitions, [*needed])
            )
        planned += stages
    return planned


@frozen
class _Links:
    first: Contracting
    between: tuple[Definition, ...]
    last: Contracting | None

    @property
    def inputs(self) -> set[Buffer]:
        steps: list[Step] = [self.first, *self.between, self.last or self.first]
        return {buffer for step in steps for buffer in _read_by(step)}


# A fusion group, the steps among it that don't need it, and those that follow it.
Found: TypeAlias = tuple[_Links, list[Step], list[Step]]


def _group_from(
    step: Contracting, later: Sequence[Step], outputs: Sequence[Buffer], machine: Machine, *, constant: bool
) -> Found | None:
    """Fusing pays where the first result outgrows its operands, which each block reads again."""
    structure = step.structure
    depth = product(axis.extent for axis in (*structure.blocks, *structure.products[0].over)).value
    narrowest = (USUAL.wider_than_weights if constant else 2) * (depth or 0)
    if positions(structure.rows) < 2 * (depth or 0) or nominal(structure.column.extent) < narrowest:
        return None
    options = [each for first in _batchings(step) if (each := _follow(first, later))]
    found, size = next((each for each in options if each[0].last), None), step.definition.buffer.size or ZERO
    is_large = (
        typical(size) > machine.caches.l2 and nominal(structure.column.extent) >= machine.costs.block_columns
    )
    if (
        not found and options and is_large and positions(structure.rows) >= 2 * machine.costs.fused_rows[1]
    ):  # for threads
        is_needed = step.definition.buffer in {
            *outputs,
            *(buffer for each in options[0][2] for buffer in _read_by(each)),
        }
        found = None if is_needed else options[0]
    if found is None or depth is not None:
        return found
    # With no depth to go by, a reduction along the rows is the sign of scores.
    return found if not constant and any(has_reduction(each.value) for each in found[0].between) else None


def _batchings(step: Contracting) -> Iterator[Contracting]:
    """As it is, and then with more and more of the result's leading axes in the batch."""
    yield step
    structure, axes = step.structure, step.definition.axes
    fewest = max((axes.index(axis) + 1 for axis in structure.batch), default=0)
    for count in range(max(fewest, len(structure.batch) + 1), len(axes) - 1):
        if structure.column not in axes[:count]:
            rows = tuple(axis for axis in structure.rows if axis not in axes[:count])
            yield replace(step, structure=replace(structure, batch=axes[:count], rows=rows))


def _expressions(step: Step) -> list[Expr]:
    match step:
        case Contracting(definition, structure):
            return [definition.value, structure.term]
        case Definition():
            return [step.value]
    return [step.failed]


def _read_by(step: Step) -> set[Buffer]:
    return {read.buffer for read in reads(*_expressions(step))}


def _is_prepared_once(step: Definition | Contracting) -> bool:
    return (step.definition if isinstance(step, Contracting) else step).buffer.constant


def _follow(first: Contracting, later: Sequence[Step]) -> Found | None:
    extents = [axis.extent for axis in first.row_axes]
    written, between, independent = {first.definition.buffer}, list[Definition](), list[Step]()
    if not _keeps_to_its_row([first.definition.element], first.row_axes, written):
        return None

    def follows(step: Step, axes: Sequence[Axis]) -> bool:
        return [axis.extent for axis in axes] == extents and _keeps_to_its_row(
            _expressions(step), axes, written
        )

    found: Found | None = None  # with no second contraction
    for place, step in enumerate(later):
        if written.isdisjoint(_read_by(step)):
            independent.append(step)
            continue
        if isinstance(step, Verify) or _is_prepared_once(step) != _is_prepared_once(first):
            break
        earlier = [*_expressions(first), *(each.value for each in between)]
        if (
            overwrite := (step.definition if isinstance(step, Contracting) else step).overwrite
        ) and overwrite.disturbs(*earlier):
            break
        if isinstance(step, Contracting):
            in_rows = written.isdisjoint(read.buffer for read in reads(*step.column_sides))
            last = _with_rows_of(first, step, written)
            if in_rows and last and follows(last, last.row_axes):
                return _Links(first, tuple(between), last), independent, list(later[place + 1 :])
            break
        axes = step.axes[: len(extents)]
        if not follows(step, axes) or (isinstance(step.value, Scan) and step.value.along in axes):
            break
        between.append(step)
        written.add(step.buffer)
        found = _Links(first, tuple(between), None), list(independent), list(later[place + 1 :])
    return found


def _with_rows_of(first: Contracting, last: Contracting, written: set[Buffer]) -> Contracting | None:
    """With its axes in the order in which it reads what the first gives, and as many of them in the batch."""
    own = [read for read in reads(*_expressions(last)) if read.buffer in written]
    steps = {axis: max(typical(read.offset.stride(axis) or ZERO) for read in own) for axis in last.row_axes}
    axes, count = sorted(last.row_axes, key=lambda axis: -steps[axis]), len(first.structure.batch)
    structure = replace(last.structure, batch=tuple(axes[:count]), rows=tuple(axes[count:]))
    return replace(last, structure=structure) if set(last.structure.batch) <= set(structure.batch) else None


def _share_of(buffer: Buffer, axes: Sequence[Axis]) -> Index:
    """The bytes for each position on `axes`."""
    assert buffer.size is not None
    return buffer.size // product(axis.extent for axis in axes)


def _keeps_to_its_row(exprs: Sequence[Expr], axes: Sequence[Axis], buffers: set[Buffer]) -> bool:
    own = [read for read in reads(*exprs) if read.buffer in buffers]
    return all(is_within_row(read, axes, _share_of(read.buffer, axes)) for read in own)


def _stages(
    links: _Links, ends: Sequence[Arrangement], needed: set[Buffer], planner: Planner
) -> Iterator[Stage]:
    machine = planner.machine
    axes, batch = links.first.row_axes, links.first.structure.batch
    read_last = _read_by(links.last) if links.last else set()
    passed = [
        links.first.definition.buffer,
        *(step.buffer for step in links.between if step.buffer in read_last),
    ]
    in_cache = machine.caches.l2 // 2 // max(typical(total(_share_of(buffer, axes) for buffer in passed)), 1)
    multiple = math.lcm(*(end.tiling.tallest for end in ends))
    rows = (
        math.ceil(
            min(max(in_cache, machine.costs.fused_rows[0]), machine.costs.fused_rows[1]) / multiple - 0.5
        )
        * multiple
        or multiple
    )

    ends = [replace(end, blocking=replace(end.blocking, rows=rows)) for end in ends]
    members = [links.first.definition, *links.between]
    seen = keys_seen(members, ends[-1], needed) if links.last and not links.first.structure.blocks else None
    yield from planner.afresh(seen.checks, [each.buffer for each in seen.checks]) if seen else ()
    packs: list[LoopNest] = []
    contractions: list[Contraction] = []
    windows: list[Window] = []
    for end in ends:
        arranged = end if end is ends[0] else replace(end, seen=seen)
        pack, contraction = pack_columns(arranged), multiply(arranged)
        contractions.append(contraction)
        panels = arranged.panels.buffer
        if batch and pack.outer[:-1] == contraction.batch and not panels.constant:
            size = _share_of(panels, batch)
            windows.append(Window(panels, Buffer(panels.name, size), flat(batch) * size))
            packs.append(pack)
        else:
            yield pack
    first, *last = contractions
    for buffer in passed:
        if buffer not in needed:
            size = _share_of(buffer, axes)
            start = (flat(batch) * first.height + first.first_row.index) * size
            windows.append(Window(buffer, Buffer(buffer.name, least(rows, first.height) * size), start))
    kept = [*needed, *passed]
    between = (
        [plan_group([(Group(list(links.between), len(axes)), 1)], kept, machine, seen)]
        if links.between
        else []
    )
    yield FusionGroup(
        first.source,
        rows,
        tuple(packs),
        (first, *between, *last),
        tuple(windows),
        seen.range if seen else None,
    )
