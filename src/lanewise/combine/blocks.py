"""Bringing other spellings of a block format to the one that the planners take: a sum of scaled dots."""

import numpy as np

from lanewise.combine.ranges import table_of
from lanewise.combine.reductions import as_integer, factors_of, product_of
from lanewise.combine.rules import Rules
from lanewise.ir.expr import Buffer, Expr, PartialReduce, Read
from lanewise.ir.index import as_index
from lanewise.ir.types import int8, is_float

RULES = rule = Rules()

FINEST_STEP = 8  # a table's values may be multiples of as little as 2**-8


@rule(PartialReduce)
def look_up_integers(node: PartialReduce) -> Expr | None:
    """sum(TABLE[i] * x) -> sum(int8(4 * TABLE)[i] * x) / 4, for a table of quarters, say."""
    if not is_float(node.dtype):
        return None
    sides = [factors_of(side, node.dtype) for side in node.parts]
    for side in sides:
        for place, factor in enumerate(side):
            others = (other for each in sides for other in each if other is not factor)
            if (found := _in_steps(factor)) and all(map(_is_whole, others)):
                side[place], step = found
                a, b = (product_of(each, node.dtype) for each in sides)
                return PartialReduce(node.over, a, b, node.dtype) * step
    return None


def _is_whole(factor: Expr) -> bool:
    """Beside other floats, a table of floats saves converting."""
    return not is_float(factor.dtype) or as_integer(factor) is not None or _in_steps(factor) is not None


def _in_steps(factor: Expr) -> tuple[Read, float] | None:
    """A look-up of floats by data, as a look-up of int8 and the power of two that those count."""
    if not (isinstance(factor, Read) and factor.parts and is_float(factor.dtype)):
        return None
    table, entry = table_of(factor), factor.offset // factor.dtype.itemsize
    if table is None or entry * factor.dtype.itemsize != factor.offset:
        return None
    values = table.astype(np.float64)
    for step in (0.5**power for power in range(FINEST_STEP + 1)):
        if ((-128 * step <= values) & (values <= 127 * step)).all() and not (values % step).any():
            steps = Buffer(factor.buffer.name, as_index(table.size), True, (values / step).astype(int8))
            return Read(steps, entry, int8), step
    return None
