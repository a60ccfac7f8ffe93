"""What a sum may do to its terms: fuse them, move their rounding, flush them, skip them or factor them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.agreement.elementwise import CONVERSIONS
from lanewise.agreement.interval import NO_SLACK, Interval, info, ulp, widest
from lanewise.agreement.sums import LEAST_MULTIPLE, is_finite
from lanewise.ir.evaluate import Values
from lanewise.ir.expr import Const, Expr, Guard, Load, Op, Read, Reduce, Scan
from lanewise.ir.types import HALVES, bfloat16, float16, is_float

SCALINGS = (*CONVERSIONS, "mul", "div", "neg")


def reached(roots: Sequence[Expr], through: tuple[str, ...] | None = None) -> set[Expr]:
    """What these are made of. With `through`, it looks only through moves and those operations."""
    found, waiting = set[Expr](), list(roots)
    while waiting:
        if (expr := waiting.pop()) in found:
            continue
        found.add(expr)
        if isinstance(expr, Load):
            waiting.append(expr.tensor.body)
        elif through is None or isinstance(expr, Guard) or (isinstance(expr, Op) and expr.name in through):
            waiting += expr.parts
    return found


def is_bounded(factor: Expr) -> bool:
    """Whether it is an integer, a 16-bit float or a table's entry, whose range lets a scale leave its sum."""
    is_entry = isinstance(factor, Read) and factor.buffer.data is not None
    return not is_float(factor.dtype) or factor.dtype in HALVES or is_entry


def multiplied_out(roots: Sequence[Expr]) -> set[Expr]:
    """Each `integers * scale + offset` that a sum multiplies by integers, which leaves exact integer sums."""
    sums = [each for each in reached(roots) if isinstance(each, Reduce) and each.operation == "add"]
    terms = [reached([each.body], SCALINGS) for each in sums if is_float(each.dtype)]
    return {
        factor for term in terms if _has_integers(term) for factor in term if _is_scaled_and_offset(factor)
    }


def _has_integers(factors: set[Expr]) -> bool:
    return any(map(_is_whole, factors))


def _is_whole(expr: Expr) -> bool:
    """Whether it is an integer, or a sum or difference of some."""
    if isinstance(expr, Op) and expr.name in ("add", "sub"):
        sides = (reached([side], CONVERSIONS) for side in expr.operands if not isinstance(side, Const))
        return all(any(not is_float(part.dtype) for part in side) for side in sides)
    return not is_float(expr.dtype)


def _is_scaled_and_offset(expr: Expr) -> bool:
    if not (isinstance(expr, Op) and expr.name in ("add", "sub") and is_float(expr.dtype)):
        return False
    factors = reached(expr.operands, SCALINGS)
    return _has_integers(factors) and any(isinstance(each, Op) and each.name == "mul" for each in factors)


def slack_of(expr: Op, operands: Sequence[Interval], result: Interval, *, is_multiplied_out: bool) -> Values:
    """How far beyond its interval a float may move as a term, or a factor of one. Infinite for no limit."""
    x, y = operands[0], operands[-1]
    if expr.name in ("select", "neg"):
        return result.slack if expr.name == "select" else x.slack
    if expr.name in CONVERSIONS and is_float(x.dtype):
        if expr.dtype in HALVES and x.dtype not in HALVES and _is_computed(expr.operands[0]):
            return np.asarray(x.slack + _rounding(result))
        if x.dtype == bfloat16:
            return np.asarray(x.slack + np.where(x.magnitude < float(info(bfloat16).tiny), x.magnitude, 0))
        return x.slack
    if is_multiplied_out:
        slack = 2 * LEAST_MULTIPLE * float(info(expr.dtype).eps) * (x.magnitude + y.magnitude)
        return np.asarray(np.where(np.isnan(slack), 0, slack) + x.slack + y.slack)
    if expr.name not in ("mul", "div"):
        return NO_SLACK
    slack = _rounding(result) if expr.dtype in HALVES and expr.name == "mul" else NO_SLACK
    if x.slack.any() or y.slack.any():
        least = np.fmin(np.abs(widest(y.low)), np.abs(widest(y.high)))
        moved = x.slack / least if expr.name == "div" else x.slack * y.magnitude + y.slack * x.magnitude
        slack = slack + np.where(np.isinf(x.slack + y.slack), np.inf, np.nan_to_num(moved))
    return slack if is_finite(result) else np.where(_may_be_finite(expr, x, y, result), np.inf, slack)


def as_rough_factor(x: Interval) -> Interval:
    """With `approx=True` any factor may leave a sum, and an extreme one then over- or underflows."""
    if not is_float(x.dtype) or x.dtype == float16:
        return x
    size, limit = x.magnitude, float(info(x.dtype).max) ** 0.5
    return x._replace(slack=np.where((size > limit) | (size > 0) & (size < 1 / limit), np.inf, x.slack))


def _may_be_finite(expr: Op, x: Interval, y: Interval, result: Interval) -> Values:
    """Where a product's infinity or NaN needn't be in the sum."""
    is_special = np.isinf(result.magnitude) | result.nan
    if any(map(is_bounded, reached(expr.operands, (*SCALINGS, "add", "sub")))):
        return np.asarray(is_special & ~(x.nan | y.nan))  # It may be a scale's, which leaves the sum.
    is_fused = np.isfinite(x.magnitude) & np.isfinite(y.magnitude) & (y.magnitude > 0)
    is_masked = ((x.magnitude == 0) | (y.magnitude == 0)) & (expr.name == "mul")
    return np.asarray(is_special & (is_fused | is_masked))


def _is_computed(expr: Expr) -> bool:
    parts = reached([expr], CONVERSIONS)
    return any(
        isinstance(p, Reduce | Scan) or (isinstance(p, Op) and p.name not in CONVERSIONS) for p in parts
    )


def _rounding(x: Interval) -> Values:
    """Half an ULP to undo the rounding, and up to one more where it is made at another scale."""
    return np.where(np.isinf(x.magnitude), np.inf, 1.5 * ulp(x.magnitude, x.dtype))
