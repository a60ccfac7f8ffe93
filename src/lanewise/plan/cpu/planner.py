"""From a combined program to a plan: each stage goes to the planner that its structure calls for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.combine.axes import split_at_division
from lanewise.combine.reductions import has_reduction
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Op, PartialReduce, Read, Reorder, Scan
from lanewise.ir.index import Axis
from lanewise.ir.program import Program
from lanewise.ir.walk import nodes, reads, substitute
from lanewise.ir.walk import replace as replace_nodes
from lanewise.plan.access import is_contiguous
from lanewise.plan.cpu.arrangement import Contracting
from lanewise.plan.cpu.candidates import chosen_variant
from lanewise.plan.cpu.choice import Pricer
from lanewise.plan.cpu.copies import without_copies
from lanewise.plan.cpu.groups import Step, plan_contractions
from lanewise.plan.cpu.operands import with_operands_along, with_shared_operands, with_stored_rows
from lanewise.plan.cpu.products import selections
from lanewise.plan.cpu.rows import plan_rows
from lanewise.plan.cpu.taps import join_taps
from lanewise.plan.cpu.tasks import with_tasks
from lanewise.plan.cpu.terms import gather_terms
from lanewise.plan.definitions import Definition, define, definitions, is_constant
from lanewise.plan.machine import Machine
from lanewise.plan.outline import Store, by_slice, in_parts, is_repeated, outline, without_repeats
from lanewise.plan.overwrites import Overwrite
from lanewise.plan.picks import Pick, Stacks
from lanewise.plan.scores import with_aligned_scores
from lanewise.plan.sizes import is_open, nominal, positions
from lanewise.plan.stages import Nest, Plan, Stage, Verify, nests_of
from lanewise.plan.structure import Structure, structures, with_wider_columns
from lanewise.plan.updates import reading_first


@frozen
class Planned:
    stages: list[Stage]
    outputs: list[Buffer]
    copied: Read | None  # as in `Control`


def plan(program: Program, machine: Machine) -> Plan:
    planned = plan_stages(program, machine)
    return with_preparation(program, planned.stages, planned.outputs, machine)


def plan_stages(
    program: Program,
    machine: Machine,
    buffers: Sequence[Buffer] = (),
    overwrite: Overwrite | None = None,
    *,
    repeats: bool = False,
) -> Planned:
    """For a pure program, which `repeats` if it is in a loop. The other arguments are `definitions`'s."""
    aligned, limits = with_aligned_scores(program, program.results[-1] if overwrite else None)
    steps, outputs = definitions(aligned, buffers, overwrite, limits)
    planner, copied = _Planner(machine, program, repeats), None
    for step in steps:
        if isinstance(step, Verify):
            planner.steps.append(step)
            continue
        step = replace(step, value=join_taps(step.value, partial(planner.is_contraction, loops=step.axes)))
        if step.overwrite:
            step, copied = reading_first(step, planner.store(step.source), partial(planner.add, may_cut=True))
        planner.add(step, may_cut=True)
    return Planned(planner.stages(outputs), outputs, copied)


def with_preparation(
    program: Program, stages: Sequence[Stage], outputs: Sequence[Buffer], machine: Machine
) -> Plan:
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
        with_tasks(once, machine.costs),
        with_tasks(always, machine.costs),
        written,
        program.handed,
    )


class _Planner:
    """Tells contractions from other definitions, chooses their instructions, and stores what is worth it."""

    def __init__(self, machine: Machine, program: Program, repeats: bool) -> None:
        self.program, self.repeats = program, repeats
        self.machine, self.fixed, self.stacks = machine, program.fixed, Stacks(program)
        self.steps: list[Step] = []
        self.stored: dict[tuple[tuple[Axis, ...], Expr], Expr] = {}
        self.pricer, self.chosen = Pricer(machine, self.is_constant), dict[Expr, Structure | None]()

    def is_constant(self, expr: Expr) -> bool:
        return is_constant(expr, self.fixed)

    def stages(self, outputs: Sequence[Buffer]) -> list[Stage]:
        return plan_rows(plan_contractions(self.steps, outputs, self), outputs, self.machine)

    def afresh(self, definitions: Sequence[Definition], outputs: Sequence[Buffer]) -> list[Stage]:
        other = _Planner(self.machine, self.program, self.repeats)
        for definition in definitions:
            other.add(definition, may_cut=True)
        return other.stages(outputs)

    def add(self, definition: Definition, *, may_cut: bool = False) -> None:
        store = self.store(definition.source)
        value = by_slice(definition.value, definition.axes, self._is_picked, store)
        definition = replace(definition, value=value)
        own = [  # those that the rest of the definition can be the epilogue of
            part
            for part in nodes(value, into=lambda part: isinstance(part, Op))
            if part.axes == set(definition.axes)
        ]
        options = (each for part in own for each in structures(part, definition.axes, self.stacks))
        if fused := next(
            filter(None, (with_wider_columns(definition, each, self.is_constant) for each in options)), None
        ):
            self.add(fused, may_cut=may_cut)
        elif not (
            structure := next(filter(None, (self._structure(part, definition.axes) for part in own)), None)
        ):
            self._add_rows(definition, may_cut)
        elif may_cut and (length := self._part_length(structure)):
            self.add(replace(definition, value=in_parts(value, store, length, definition.axes, fewest=2)))
        elif (stored := with_stored_rows(structure, value, store, self.machine.costs)) is not value:
            self.add(replace(definition, value=stored))
        else:
            self._add_contraction(definition, structure)

    def _part_length(self, structure: Structure) -> int | None:
        """A task packs the whole depth, so a product that is too deep for L2 is summed in parts.

        So are a few rows by a deep matrix whose own rows are long, of which a panel takes one line each.
        """
        reduction, column, costs = structure.reduction, structure.column, self.machine.costs
        if any(map(self.is_constant, reduction.parts)) or structure.pick or self.pricer.is_passed(structure):
            return None
        depth, height, width = positions(reduction.over), positions(structure.rows), nominal(column.extent)
        if any(is_open(axis.extent) for axis in (*reduction.over, *reduction.axes)):
            return None
        is_wide = width >= costs.shallow and not structure.blocks
        if is_wide and height <= costs.few_rows and depth >= costs.shallow * costs.fewest_parts:
            own = [read for read in reads(reduction) if column in read.axes]
            if own and all(is_contiguous(read, column) for read in own):
                return costs.shallow
        size = max(min(part.dtype.itemsize for part in reduction.parts), 1)
        packed = (min(height, costs.repacking_rows) + min(width, costs.usual_panel)) * size
        # The parts' sums are to take little memory beside the operands.
        length = (
            1
            << max(
                self.machine.caches.l2 // 2 // packed,
                costs.shallow,
                4 * min(height, width) * reduction.dtype.itemsize // size,
            ).bit_length()
            - 1
        )
        return length if depth >= 4 * length and not structure.blocks else None

    def store(self, source: str) -> Store:
        def store(axes: Sequence[Axis], value: Expr) -> Expr:
            if (key := (tuple(axes), value)) not in self.stored:
                definition = define(
                    "part", axes, value, source, constant=is_constant(value, self.fixed, axes)
                )
                self.add(definition)
                self.stored[key] = definition.element
            return self.stored[key]

        return store

    def _structure(self, expr: Expr, loops: tuple[Axis, ...]) -> Structure | None:
        if isinstance(expr, PartialReduce) and expr not in self.chosen:
            self.chosen[expr] = self.pricer.chosen(structures(expr, loops, self.stacks), loops)
        found = self.chosen.get(expr)
        if found is None:
            return None
        return next(
            (each for each in structures(expr, loops, self.stacks) if each.column is found.column), None
        )

    def is_contraction(self, expr: Expr, loops: tuple[Axis, ...]) -> bool:
        return self._structure(expr, loops) is not None

    def _is_picked(self, expr: Expr, loops: tuple[Axis, ...]) -> bool:
        return any(each.pick for each in structures(expr, loops, self.stacks)) and self.is_contraction(
            expr, loops
        )

    def _add_contraction(self, definition: Definition, found: Structure) -> None:
        packs_once = found.packs_once(self.is_constant)
        chosen = self.machine.choose(selections(found, self.machine, packs_once))
        epilogue = replace_nodes(definition.value, {found.reduction: chosen.corrected})
        structure, epilogue = gather_terms(
            chosen.structure, epilogue, definition.axes, self.machine, packs_once
        )
        if structure.pick:
            epilogue = self._with_stacked_sums(replace(definition, value=epilogue), structure, structure.pick)

        def wanted(expr: Expr, loops: tuple[Axis, ...]) -> bool:
            if structure.reduction in nodes(expr):
                return False
            partial = expr.axes != set(loops) or (self.is_constant(expr) and not definition.buffer.constant)
            return bool(expr.binds) or (partial and (has_reduction(expr) or is_repeated(expr, loops)))

        epilogue = outline(
            epilogue, definition.axes, wanted, self.store(definition.source), structure.reduction
        )
        self.steps.append(Contracting(replace(definition, value=epilogue), structure))

    def _with_stacked_sums(self, definition: Definition, structure: Structure, pick: Pick) -> Expr:
        """A correction that sums a slice's weights is stored for each slice, beside their packing."""

        def wanted(expr: Expr, _: tuple[Axis, ...]) -> bool:
            return bool(expr.binds) and not self.is_constant(expr) and self.is_constant(pick.lifted(expr))

        def store(axes: Sequence[Axis], value: Expr) -> Expr:
            each = pick.lifted(value)
            stored = self.store(definition.source)([pick.axis, *filter(each.axes.__contains__, axes)], each)
            return substitute(stored, {pick.axis: pick.index})

        return outline(definition.value, definition.axes, wanted, store, structure.reduction)

    def _add_rows(self, definition: Definition, may_cut: bool) -> None:
        store, axes = self.store(definition.source), definition.axes
        if isinstance(row := definition.value, Reorder):  # it takes whole vectors from memory
            if not (isinstance(row.body, Read) and not row.body.parts and is_contiguous(row.body, row.along)):
                row = row.mapped(partial(store, axes), lambda index: index)
            self.steps.append(replace(definition, value=row))
            return
        value = outline(definition.value, axes, self.is_contraction, store)
        if may_cut and not axes:
            value = in_parts(value, store, self.machine.costs.part, if_sure=self.repeats)
        definition = replace(definition, value=value)
        while not isinstance(value, Scan) and (change := split_at_division(axes, value)):
            definition = definition.over(*change)
            axes, value = definition.axes, definition.value
        costs, is_scan = self.machine.costs, isinstance(value, Scan)
        value = value if is_scan else with_shared_operands(value, axes, store, costs)
        value = without_repeats(value, axes, store)
        # Instructions come first, because their corrections are often worth storing.
        packing = None if is_scan or definition.buffer.constant else self.pricer.packing(axes)
        nest = Nest(definition.element, value, definition.looped)
        if variant := chosen_variant(nest, self.machine, packing):
            value = variant.way.settled(value, self.machine)
            if variant.packing is not None:
                value = with_operands_along(variant.way.lanes, value, axes, store, costs)
            value = without_repeats(value, axes, store)
        self.steps.append(replace(definition, value=value))
