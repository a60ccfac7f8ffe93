"""What a product's instructions ask of its packed operands."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from lanewise.combine import simplify
from lanewise.ir.expr import Expr, PartialReduce
from lanewise.ir.index import Axis
from lanewise.ir.loops import TABLE_ENTRIES
from lanewise.ir.types import bits, float32, int8, uint8
from lanewise.isa import Instruction, MatrixInstruction, file_of
from lanewise.isa.tables import permute_for
from lanewise.plan.cpu.packing import Operands
from lanewise.plan.cpu.products import FewRows, instruction_of, lanes_of
from lanewise.plan.cpu.storage import Storage
from lanewise.plan.machine import Machine
from lanewise.plan.select import Dot
from lanewise.plan.sizes import positions
from lanewise.plan.structure import Structure, sides


def operands_of(
    structure: Structure, few: FewRows | None, machine: Machine, *, constant: bool
) -> tuple[Operands, ...]:
    """For each product."""
    lead = instruction_of(structure.products[0])
    operands = tuple(
        _operands(
            found, structure.column, few.instructions[part] if few else None, machine, constant=constant
        )
        for part, found in enumerate(structure.products)
    )
    return _in_spans(operands, lead) if isinstance(lead, MatrixInstruction) and lead.steps > 1 else operands


def _operands(
    found: PartialReduce, column: Axis, for_few: Instruction | None, machine: Machine, *, constant: bool
) -> Operands:
    row, columns = sides(found, column)
    readers = [each for each in (instruction_of(found), for_few) if each]
    group, steps, longest = lanes_of(found, machine)[1], 2, sys.maxsize
    if not isinstance(found, Dot):
        row, columns = simplify(row.cast(found.dtype)), columns.cast(found.dtype)
    else:
        longest = found.run or longest
        if any(each.by_element for each in readers):
            steps = machine.registers.width // (group * bits(row.dtype))
    # Constants are read from memory at each call, so they stay narrow. Others were just written.
    storage = Storage(simplify(columns), columns.dtype)
    if constant:
        files = [file for each in readers if (file := file_of(each))]
        has_table = len(files) == len(readers) > 0 and all(
            file.groups_need in machine.target.features for file in files
        )
        # A shuffle is ordinary vector code.
        permutes = () if any(file.mode and file.mode.is_exclusive for file in files) else machine.permutes
        types = [each for each in (int8, uint8, float32) if permute_for(each, TABLE_ENTRIES, permutes)]
        most = min(longest, max(-(-positions(found.over) // group), steps))  # more would only be padding

        def store(value: Expr) -> Storage:
            tabled = Storage.of_table(value) if has_table else None
            return (
                tabled
                or Storage.of_indices(value, types, most_fields=most)
                or Storage.narrow(value, most_fields=most)
            )

        storage = Storage.of_levels(columns, found.over, store)
        # Padding is multiplied by zero, so it mustn't meet a scale that could make it infinite.
        if group > 1 or Operands(found.over, row, storage, 1, max(steps, storage.fields)).is_padded:
            storage = store(columns)
    while steps > longest:
        steps //= 2
    return Operands(found.over, row, storage, group, max(steps, storage.fields))


def _in_spans(operands: Sequence[Operands], instruction: MatrixInstruction) -> tuple[Operands, ...]:
    """A tile may be less deep than the instruction allows, so that little of the last one is padding."""
    steps = max(each.steps for each in operands)  # the products share its shape
    most, chunks = instruction.steps // steps, replace(operands[0], steps=steps).chunks.value
    span = -(-chunks // -(-chunks // most)) if chunks else most
    return tuple(replace(each, steps=steps, span=span) for each in operands)
