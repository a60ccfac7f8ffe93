"""A sum's operand that many sums share, such as one query against every key."""

from lanewise.combine.axes import merge_neighbours
from lanewise.combine.inline import cost
from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Expr, Guard, Op, PartialReduce
from lanewise.ir.index import Axis
from lanewise.ir.types import is_float
from lanewise.ir.walk import nodes, rewrite
from lanewise.plan.access import Reduction
from lanewise.plan.nests import over_axes
from lanewise.plan.outline import FEWEST_REPEATS, Store
from lanewise.plan.select import positions

DEAR_OPERAND = 3  # in cost; a turn of the sum itself costs about this


def with_shared_operands(value: Expr, loops: tuple[Axis, ...], store: Store) -> Expr:
    """Stores each that takes arithmetic, so that the sums only load it."""

    def visit(expr: Expr) -> Expr | None:
        if not isinstance(expr, PartialReduce) or not is_float(expr.dtype) or has_reduction(*expr.parts):
            return None if isinstance(expr, Op) else expr
        around = [axis for axis in loops if axis in expr.axes]

        def stored(side: Expr) -> Expr:
            is_dear = cost(side) >= DEAR_OPERAND or any(isinstance(part, Guard) for part in nodes(side))
            repeats = positions(axis for axis in around if axis not in side.axes)
            if not is_dear or repeats < FEWEST_REPEATS or side.axes.isdisjoint(expr.over):
                return side
            return store([axis for axis in (*around, *expr.over) if axis in side.axes], side)

        total: Reduction = PartialReduce(expr.over, stored(expr.a), stored(expr.b), expr.dtype)
        while total is not expr and (change := merge_neighbours(total.over, *total.parts)):
            total = over_axes(total, *change)  # the operand may have been all that split an axis
        return total

    return rewrite(value, before=visit)
