"""Exact division by a divisor that a loop doesn't change: a product and two fused multiply-adds.

With a correctly rounded reciprocal they give the correctly rounded quotient, barring underflow and overflow.
"""

import math

from lanewise.combine import simplify
from lanewise.combine.reductions import as_integer
from lanewise.ir.expr import Expr, Guard, Op, op
from lanewise.ir.walk import rewrite
from lanewise.mathlib.floats import LAYOUTS, select
from lanewise.plan.schedule import Schedule


def with_reciprocals(value: Expr, schedule: Schedule) -> Expr:
    if not (schedule.reciprocals and (lanes := schedule.lanes)):
        return value

    def divide(expr: Expr) -> Expr | None:
        match expr:
            case Op("div", (dividend, divisor)) if (
                divisor in schedule.reciprocals and lanes.axis in dividend.axes
            ):
                return _by_reciprocal(dividend, divisor)
        return None

    return rewrite(value, before=lambda expr: expr if isinstance(expr, Guard) else None, after=divide)


def _by_reciprocal(dividend: Expr, divisor: Expr) -> Expr:
    layout = LAYOUTS[divisor.dtype]
    least = 2.0 ** (layout.fraction_bits + 4 - layout.bias)  # from here up, the remainder is exact
    is_usual = simplify((divisor > least) & (divisor < 1 / least))
    reciprocal = simplify(select(is_usual, 1 / divisor, math.nan))
    rough = dividend * reciprocal
    # In this form a zero keeps its sign, since the divisor is positive. Overflow gives NaN.
    quotient = op("fma", -op("fma", rough, divisor, -dividend), reciprocal, rough)
    if as_integer(dividend):
        is_unsure = ~is_usual
    else:
        is_large = op("abs", quotient) >= op("max", reciprocal, 1) * least
        is_unsure = ~(is_large | op("eq", dividend, reciprocal * 0))  # nothing equals an unusual one's NaN
    return op("rarely", is_unsure, dividend / divisor, quotient)
