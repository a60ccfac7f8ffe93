"""Results whose last axis is only a few long, such as pixels, pairs and corners.

The axis before it fills the lanes. The few are each computed in a register, and stored interleaved.
The axes that a switch chooses by are written out in the same way, wherever they lie in the result.
"""

import math
from collections.abc import Sequence

from lanewise.combine.inline import cost
from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Expr, Read, Scan, flat
from lanewise.ir.index import Axis
from lanewise.ir.switches import switched_axes
from lanewise.ir.walk import nodes, reads
from lanewise.plan.select import Dot, nominal
from lanewise.plan.tables import is_short_step

MOST_INTERLEAVED = 8
FEWEST_LANES = 16
MOST_COST = 600  # of all the copies


def interleaved(destination: Read, value: Expr, axes: Sequence[Axis]) -> int:
    """How many of the last axes to write out in full, or 0."""
    if any(
        isinstance(part, Scan | Dot) or (part.binds and has_reduction(*part.parts)) for part in nodes(value)
    ):
        return 0
    if switched := written_out(value, axes):
        return len(switched) if set(axes[-len(switched) :]) == set(switched) else 0
    for count in range(1, len(axes)):
        across, *short = axes[-count - 1 :]
        copies = math.prod(axis.extent.value or math.inf for axis in short)
        if copies > MOST_INTERLEAVED or copies * cost(value) > MOST_COST:
            break
        if is_dense(destination, [across, *short]) and nominal(across.extent) >= FEWEST_LANES:
            return count if all(_needs_no_gather(read, across) for read in reads(value)) else 0
    return 0


def written_out(value: Expr, axes: Sequence[Axis]) -> list[Axis]:
    """Those of `axes` that `value` switches on, if another is left for the lanes."""
    switched = switched_axes(value)
    found = [axis for axis in axes if axis in switched]
    return found if found and len(found) < len(axes) and not has_reduction(value) else []


def is_dense(destination: Read, axes: Sequence[Axis]) -> bool:
    return (destination.offset - flat(axes) * destination.dtype.itemsize).axes.isdisjoint(axes)


def _needs_no_gather(read: Read, axis: Axis) -> bool:
    """A look-up by data needs one whichever axis fills the lanes."""
    step = read.offset.stride(axis)
    if read.parts or step is None:
        return bool(read.parts)
    return step.value in (0, read.dtype.itemsize) or is_short_step(step.value, read.dtype)
