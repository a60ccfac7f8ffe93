"""Small reductions written out, so that each term's invariants and edges can leave the loops round it."""

from lanewise.combine.inline import cost
from lanewise.combine.reductions import has_reduction, is_one
from lanewise.ir.expr import Expr, PartialReduce, Reduce, const, op
from lanewise.ir.index import Axis, every_place
from lanewise.ir.types import is_float
from lanewise.ir.walk import rewrite, substitute
from lanewise.plan.select import positions

WIDEST, MOST_COST = 5, 50  # positions on one axis, and the cost of all


def unrolled(value: Expr, across: Axis) -> Expr:
    def write_out(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduce | PartialReduce) or across not in expr.axes or not _is_small(expr):
            return None
        first_side, *rest = expr.parts
        sides = [part.cast(expr.dtype) for part in (first_side, *(part for part in rest if not is_one(part)))]
        terms = [[substitute(side, place) for side in sides] for place in every_place(expr.over)]
        is_float_sum = is_float(expr.dtype) and expr.operation == "add"  # which is never -0.0
        total = const(0, expr.dtype) if is_float_sum else _product(terms.pop(0))
        for term in terms:
            fuses = len(term) == 2 and is_float(expr.dtype)
            total = op("muladd", *term, total) if fuses else op(expr.operation, total, _product(term))
        return total

    return rewrite(value, after=write_out)


def _product(factors: list[Expr]) -> Expr:
    return op("mul", *factors) if factors[1:] else factors[0]


def _is_small(reduction: Reduce | PartialReduce) -> bool:
    over, parts = reduction.over, reduction.parts
    is_narrow = all(0 < (axis.extent.value or 0) <= WIDEST for axis in over)
    return is_narrow and not has_reduction(*parts) and positions(over) * (cost(*parts) + 1) <= MOST_COST
