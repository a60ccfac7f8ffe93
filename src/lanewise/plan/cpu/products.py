"""The instruction for each of a contraction's products, and what it asks of the operands."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

from lanewise.combine import simplify
from lanewise.costs.cpu import USUAL
from lanewise.ir.expr import Expr, PartialReduce
from lanewise.ir.index import Axis, Index
from lanewise.ir.types import bits, int16
from lanewise.ir.walk import nodes
from lanewise.ir.walk import replace as replace_nodes
from lanewise.isa import Instruction
from lanewise.isa.shuffles import shuffled_types
from lanewise.plan.access import in_memory_order
from lanewise.plan.cpu.packing import Operands
from lanewise.plan.cpu.storage import Storage
from lanewise.plan.machine import Machine
from lanewise.plan.select import Dot, select
from lanewise.plan.sizes import positions
from lanewise.plan.structure import Structure, sides


def choose_instructions(
    structure: Structure, machine: Machine, is_constant: Callable[[Expr], bool]
) -> tuple[Structure, Expr]:
    """The structure with its instructions, and what stands for the old reduction: it may gain corrections."""
    rows = [row for row in machine.instructions if _suits(row, structure, machine)]
    free = (lambda _: False) if structure.blocks else is_constant
    chosen: dict[Expr, Expr] = {}
    products: list[PartialReduce] = []
    for found in structure.products:
        product, chosen[found] = choose_instruction(found, structure.column, rows, free)
        while structure.blocks and isinstance(product, Dot) and _overflows_in_a_block(product):
            rows.remove(product.instruction)
            product, chosen[found] = choose_instruction(found, structure.column, rows, free)
        products.append(product)
        lanes = lanes_of(products[0], machine)[0]
        rows = [row for row in rows if _lanes(row)[0] == lanes]
    if not structure.blocks:
        plain = products[0]
        return replace(structure, reduction=plain, term=plain, products=(plain,)), chosen[structure.reduction]
    term = replace_nodes(structure.term, chosen)
    return replace(structure, term=term, products=tuple(products)), structure.reduction


def choose_instruction(
    found: PartialReduce, column: Axis, rows: Iterable[Instruction], sum_is_free: Callable[[Expr], bool]
) -> tuple[PartialReduce, Expr]:
    """The product to compute, and `found` in terms of it."""
    row, columns = sides(found, column)
    ordered = PartialReduce(in_memory_order(found.over, [row]), columns, row, found.dtype)
    corrected = select(
        ordered, rows, longest_int16_run=USUAL.int16_run, sum_is_free=sum_is_free, whole_lanes=True
    )
    dots = [part for part in nodes(corrected, into=lambda part: not part.binds) if isinstance(part, Dot)]
    return dots[0] if dots else ordered, corrected


def _overflows_in_a_block(dot: Dot) -> bool:
    """Only an int16 accumulator is emptied before a block ends."""
    row = dot.instruction
    return dot.run is not None and row.accumulator != int16 and dot.run * row.depth < positions(dot.over)


def _suits(row: Instruction, structure: Structure, machine: Machine) -> bool:
    if row.pairing != "product" or row.width != machine.registers.width:
        return False
    # Scaling each block would empty ZA too often, and interleaved rows serve one product.
    return {
        "neighbours": True,
        "strided": False,
        "2 x 2": len(structure.products) == 1,
        "outer": not structure.blocks,
    }[row.lane_map]


def lanes_of(found: PartialReduce, machine: Machine) -> tuple[Index, int]:
    """The columns in a vector of sums, and the elements that each takes in a step."""
    return _lanes(found.instruction) if isinstance(found, Dot) else (machine.registers.lanes(found.dtype), 1)


def _lanes(row: Instruction) -> tuple[Index, int]:
    paired = 2 if row.accumulator == int16 else 1
    return row.lanes // paired, row.depth * paired


def operands_of(found: PartialReduce, column: Axis, machine: Machine, *, constant: bool) -> Operands:
    row, columns = sides(found, column)
    group, steps, longest = lanes_of(found, machine)[1], 2, sys.maxsize
    if not isinstance(found, Dot):
        row, columns = simplify(row.cast(found.dtype)), columns.cast(found.dtype)
    else:
        longest = found.run or longest
        if found.instruction.by_element:
            steps = machine.registers.width // (group * bits(row.dtype))
    # Constants are read from memory at each call, so they stay narrow. Others were just written.
    storage = Storage(simplify(columns), columns.dtype)
    if constant:
        is_streaming = isinstance(found, Dot) and found.instruction.is_streaming
        types = () if is_streaming else shuffled_types(machine.target)
        most = min(longest, max(-(-positions(found.over) // group), steps))  # more would only be padding

        def store(value: Expr) -> Storage:
            return Storage.of_indices(value, types, most_fields=most) or Storage.narrow(
                value, most_fields=most
            )

        storage = Storage.of_levels(columns, found.over, store)
        # Padding is multiplied by zero, so it mustn't meet a scale that could make it infinite.
        if (
            is_streaming
            or group > 1
            or Operands(found.over, row, storage, 1, max(steps, storage.fields)).is_padded
        ):
            storage = store(columns)
    while steps > longest:
        steps //= 2
    return Operands(found.over, row, storage, group, max(steps, storage.fields))
