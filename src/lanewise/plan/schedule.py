"""From a combined program to a plan: each stage goes to the planner that its structure calls for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.combine.axes import split_at_division
from lanewise.combine.reductions import has_reduction
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Op, Read, Reorder, Scan, const
from lanewise.ir.index import Axis, product
from lanewise.ir.program import Program
from lanewise.ir.walk import nodes, reads, substitute
from lanewise.ir.walk import replace as replace_nodes
from lanewise.options import Options
from lanewise.plan.access import is_contiguous, vector_axis
from lanewise.plan.arrangement import Contracting
from lanewise.plan.chains import Step, plan_contractions
from lanewise.plan.copies import without_copies
from lanewise.plan.definitions import Definition, define, definitions, is_constant
from lanewise.plan.lane_dots import with_lane_dots
from lanewise.plan.machine import Machine
from lanewise.plan.nests import select_instructions
from lanewise.plan.operands import with_shared_operands
from lanewise.plan.outline import (
    FEWEST_PARTS,
    Store,
    by_slice,
    in_parts,
    is_repeated,
    outline,
    with_operands_along,
    without_repeats,
)
from lanewise.plan.overwrites import Overwrite
from lanewise.plan.picks import Pick, Stacks
from lanewise.plan.products import choose_instructions
from lanewise.plan.rows import plan_rows
from lanewise.plan.select import positions
from lanewise.plan.stages import Plan, Stage, Verify, nests_of
from lanewise.plan.streaming import gather_terms
from lanewise.plan.structure import Structure, recognise, with_wider_columns
from lanewise.plan.taps import join_taps
from lanewise.targets import Target

DEEPEST, SHALLOW = 8192, 256
FEW_ROWS = 16  # so that the parts' sums are small beside the matrix
SMALL_RESULT = 8  # times DEEPEST elements, so that the parts take less memory than the operands


@frozen
class Planned:
    stages: list[Stage]
    outputs: list[Buffer]
    copied: Read | None  # as in `Control`


def plan(program: Program, target: Target, options: Options) -> Plan:
    planned = plan_stages(program, Machine.of(target, options))
    return with_preparation(program, planned.stages, planned.outputs)


def plan_stages(
    program: Program,
    machine: Machine,
    buffers: Sequence[Buffer] = (),
    overwrite: Overwrite | None = None,
    *,
    repeats: bool = False,
) -> Planned:
    """For a pure program, which `repeats` if it is in a loop. The other arguments are `definitions`'s."""
    steps, outputs = definitions(program, buffers, overwrite)
    schedule, copied = _Schedule(machine, program, repeats), None
    for step in steps:
        if isinstance(step, Verify):
            schedule.steps.append(step)
            continue
        step = replace(step, value=join_taps(step.value, partial(schedule.is_contraction, loops=step.axes)))
        if step.overwrite:
            step, copied = schedule.reading_first(step, step.overwrite)
        schedule.add(step, may_cut=True)
    contracted = plan_contractions(schedule.steps, outputs, machine, schedule.is_constant)
    return Planned(plan_rows(contracted, outputs, machine), outputs, copied)


def with_preparation(program: Program, stages: Sequence[Stage], outputs: Sequence[Buffer]) -> Plan:
    """The stages that make constants run once."""
    once: list[Stage] = []
    always: list[Stage] = []
    for stage in without_copies(stages):
        (once if any(nest.destination.buffer.constant for nest in nests_of(stage)) else always).append(stage)
    written = tuple(map(program.inputs.index, program.written))
    return Plan(
        program.name,
        program.inputs,
        tuple(outputs),
        program.sizes,
        tuple(once),
        tuple(always),
        written,
        program.handed,
    )


class _Schedule:
    """Tells contractions from other definitions, chooses their instructions, and stores what is worth it."""

    def __init__(self, machine: Machine, program: Program, repeats: bool) -> None:
        self.repeats = repeats
        self.machine, self.fixed, self.stacks = machine, program.fixed, Stacks(program)
        self.steps: list[Step] = []
        self.stored: dict[Expr, Expr] = {}

    def is_constant(self, expr: Expr) -> bool:
        return is_constant(expr, self.fixed)

    def add(self, definition: Definition, *, may_cut: bool = False) -> None:
        value = by_slice(definition.value, definition.axes, self._is_picked, self._store(definition.source))
        definition = replace(definition, value=value)
        structure = self._own_contraction(definition)
        if structure is None:
            self._add_rows(definition, may_cut)
        elif fused := with_wider_columns(definition, structure, self.is_constant):
            self.add(fused, may_cut=may_cut)
        elif may_cut and (length := self._part_length(structure)):
            store = self._store(definition.source)
            self.add(replace(definition, value=in_parts(definition.value, store, length, definition.axes)))
        else:
            self._add_contraction(definition, structure)

    def reading_first(self, update: Definition, overwrite: Overwrite) -> tuple[Definition, Read | None]:
        """Stores what the update would overwrite before reading it: small operands, or else all its value."""
        if not (conflicts := overwrite.conflicts(update.value)):
            return update, None

        def is_small(expr: Expr, _: tuple[Axis, ...]) -> bool:
            return expr.axes < set(update.axes) and not set(conflicts).isdisjoint(reads(expr))

        rest = outline(update.value, update.axes, is_small, lambda _, part: const(1, part.dtype))
        if not (left := overwrite.conflicts(rest)):
            value = outline(update.value, update.axes, is_small, self._store(update.source))
            return replace(update, value=value), None
        copy = define("copy", update.axes, update.value, update.source, constant=False)
        self.add(copy, may_cut=True)
        return replace(update, value=copy.element), left[0]

    def _part_length(self, structure: Structure) -> int | None:
        """A task packs the whole depth, so a Gram matrix of many rows is summed in parts.

        So are a few rows by a deep matrix whose own rows are long, of which a panel takes one line each.
        """
        reduction, column = structure.reduction, structure.column
        depth = product(axis.extent for axis in reduction.over).value or 0
        if any(map(self.is_constant, reduction.parts)):
            return None
        is_wide = (column.extent.value or 0) >= SHALLOW and not structure.blocks
        if is_wide and positions(structure.rows) <= FEW_ROWS and depth >= SHALLOW * FEWEST_PARTS:
            own = [read for read in reads(reduction) if column in read.axes]
            if own and all(is_contiguous(read, column) for read in own):
                return SHALLOW
        is_small = positions(reduction.axes) <= DEEPEST * SMALL_RESULT
        return DEEPEST if is_small and depth >= DEEPEST * FEWEST_PARTS else None

    def _store(self, source: str) -> Store:
        def store(axes: Sequence[Axis], value: Expr) -> Expr:
            if value not in self.stored:
                definition = define(
                    "part", axes, value, source, constant=is_constant(value, self.fixed, axes)
                )
                self.add(definition)
                self.stored[value] = definition.element
            return self.stored[value]

        return store

    def _own_contraction(self, definition: Definition) -> Structure | None:
        """A contraction that the rest of the definition can be the epilogue of."""
        for part in nodes(definition.value, into=lambda part: isinstance(part, Op)):
            if part.axes == set(definition.axes) and (
                found := recognise(part, definition.axes, self.is_constant, self.stacks)
            ):
                return found
        return None

    def is_contraction(self, expr: Expr, loops: tuple[Axis, ...]) -> bool:
        return recognise(expr, loops, self.is_constant, self.stacks) is not None

    def _is_picked(self, expr: Expr, loops: tuple[Axis, ...]) -> bool:
        found = recognise(expr, loops, self.is_constant, self.stacks)
        return found is not None and found.pick is not None

    def _add_contraction(self, definition: Definition, found: Structure) -> None:
        packs_once = found.packs_once(self.is_constant)
        structure, corrected = choose_instructions(found, self.machine, packs_once)
        epilogue = replace_nodes(definition.value, {found.reduction: corrected})
        structure, epilogue = gather_terms(structure, epilogue, definition.axes, self.machine, packs_once)
        if structure.pick:
            epilogue = self._with_stacked_sums(replace(definition, value=epilogue), structure, structure.pick)

        def wanted(expr: Expr, loops: tuple[Axis, ...]) -> bool:
            if structure.reduction in nodes(expr):
                return False
            partial = expr.axes != set(loops)
            return bool(expr.binds) or (partial and (has_reduction(expr) or is_repeated(expr, loops)))

        epilogue = outline(
            epilogue, definition.axes, wanted, self._store(definition.source), structure.reduction
        )
        self.steps.append(Contracting(replace(definition, value=epilogue), structure))

    def _with_stacked_sums(self, definition: Definition, structure: Structure, pick: Pick) -> Expr:
        """A correction that sums a slice's weights is stored for each slice, beside their packing."""

        def wanted(expr: Expr, _: tuple[Axis, ...]) -> bool:
            return bool(expr.binds) and not self.is_constant(expr) and self.is_constant(pick.lifted(expr))

        def store(axes: Sequence[Axis], value: Expr) -> Expr:
            each = pick.lifted(value)
            stored = self._store(definition.source)([pick.axis, *filter(each.axes.__contains__, axes)], each)
            return substitute(stored, {pick.axis: pick.index})

        return outline(definition.value, definition.axes, wanted, store, structure.reduction)

    def _add_rows(self, definition: Definition, may_cut: bool) -> None:
        store, axes = self._store(definition.source), definition.axes
        if isinstance(row := definition.value, Reorder):  # it takes whole vectors from memory
            if not (isinstance(row.body, Read) and not row.body.parts and is_contiguous(row.body, row.along)):
                row = row.mapped(partial(store, axes), lambda index: index)
            self.steps.append(replace(definition, value=row))
            return
        value = outline(definition.value, axes, self.is_contraction, store)
        if may_cut and not axes:
            value = in_parts(value, store, if_sure=self.repeats)
        definition = replace(definition, value=value)
        while not isinstance(value, Scan) and (change := split_at_division(axes, value)):
            definition = definition.over(*change)
            axes, value = definition.axes, definition.value
        if not isinstance(value, Scan):
            value = with_shared_operands(value, axes, store)
            # Instructions come first, because their corrections are often worth storing.
            across = vector_axis(definition.element, value, axes)
            value = select_instructions(value, across, self.machine)
            value = value if across is None else with_lane_dots(value, across, self.machine)
            if across is not None and not definition.buffer.constant:
                value = with_operands_along(across, value, axes, self.is_constant, store)
        self.steps.append(replace(definition, value=without_repeats(value, axes, store)))
