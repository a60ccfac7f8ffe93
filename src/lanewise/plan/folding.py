"""Reductions that run along their own axes, but give their results in lanes.

Folding a register into one number takes about ten instructions. Four registers fold together in little more,
and what follows is then done for all four at once.
"""

from collections.abc import Iterable

from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Expr
from lanewise.ir.index import Axis
from lanewise.ir.walk import nodes
from lanewise.plan.select import Dot, nominal, positions

TOGETHER = 4
LONGEST_SHORT = 256  # elements; after more, a fold is nothing beside the loop


def folds_together(exprs: Iterable[Expr], axis: Axis) -> bool:
    """Whether neighbours on `axis` gain by it: their reductions are short, or read one same operand."""
    found = [
        part for part in nodes(*exprs, into=lambda part: not part.binds) if part.binds and axis in part.axes
    ]
    if not found or nominal(axis.extent) < TOGETHER or any(has_reduction(*each.parts) for each in found):
        return False
    return all(positions(each.binds) <= LONGEST_SHORT for each in found) or any(
        _shares_operand(each, axis) for each in found
    )


def _shares_operand(reduction: Expr, axis: Axis) -> bool:
    """As the rows of a GEMV do."""
    return isinstance(reduction, Dot) and any(
        side.axes and axis not in side.axes for side in reduction.operands
    )
