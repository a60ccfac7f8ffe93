"""Nests that read along one axis and write along another, and so transpose in registers."""

from dataclasses import replace

from lanewise.ir.expr import Const, Op, Read
from lanewise.ir.walk import nodes
from lanewise.isa import Registers
from lanewise.plan.access import is_contiguous
from lanewise.plan.machine import Machine
from lanewise.plan.select import nominal
from lanewise.plan.stages import Nest

WIDEST_SQUARE = 16  # registers that are transposed at once
NARROWEST_MASKED_SQUARE = 5


def narrowest_square(registers: Registers, side: int) -> int:
    return min(NARROWEST_MASKED_SQUARE, side) if registers.predicated else side


def with_transposing(nest: Nest, machine: Machine) -> Nest:
    """Where the reads run along one axis and the destination along another, go by squares."""
    lanes = machine.registers.lanes(nest.destination.dtype).value
    parts = nodes(nest.value)
    found = [part for part in parts if isinstance(part, Read)]
    if (
        lanes is None
        or lanes > WIDEST_SQUARE
        or not all(isinstance(part, Read | Op | Const) for part in parts)
    ):
        return nest
    narrowest = narrowest_square(machine.registers, lanes)
    wide = [axis for axis in nest.axes if nominal(axis.extent) >= narrowest]
    for written in (axis for axis in wide if is_contiguous(nest.destination, axis)):
        for along in (axis for axis in wide if axis is not written and nominal(axis.extent) >= lanes):
            varying = [read for read in found if along in read.axes]
            if any(written in read.axes for read in varying) and all(
                is_contiguous(read, along) for read in varying
            ):
                others = tuple(axis for axis in nest.axes if axis not in (along, written))
                return replace(nest, axes=(*others, along, written), square=lanes)
    return nest
