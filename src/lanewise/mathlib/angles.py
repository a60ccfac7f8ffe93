"""The inverses of sin, cos and tan."""

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.mathlib.coefficients import ASIN, ATAN, RIGHT_ANGLE
from lanewise.mathlib.floats import LAYOUTS, flip_sign, muladd, polynomial, select, sign_of


def asin(x: Expr) -> Expr:
    is_small, angle = _small_asin(op("abs", x))
    return flip_sign(select(is_small, angle, _complement(angle + angle)), sign_of(x))


def acos(x: Expr) -> Expr:
    is_small, angle = _small_asin(op("abs", x))
    far = select(x < 0, muladd(angle, -2, math.pi), angle + angle)
    return select(is_small, _complement(flip_sign(angle, sign_of(x))), far)


def atan(x: Expr) -> Expr:
    return flip_sign(_first_quadrant(op("abs", x), const(1, x.dtype)), sign_of(x))


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = op("abs", y), op("abs", x)
    angle = select(op("eq", rise + run, 0), 0, _first_quadrant(rise, run))
    is_left = x.bitcast(LAYOUTS[x.dtype].signed) < 0
    return flip_sign(select(is_left, math.pi - angle, angle), sign_of(y))


def _small_asin(a: Expr) -> tuple[Expr, Expr]:
    """Up to 1/2, asin(a). Beyond, half of acos(a), which is asin(sqrt((1 - a) / 2))."""
    is_small, half_gap = a <= 0.5, muladd(a, -0.5, 0.5)
    square, s = select(is_small, a * a, half_gap), select(is_small, a, op("sqrt", half_gap))
    return is_small, muladd(polynomial(square, ASIN), square * s, s)


def _first_quadrant(rise: Expr, run: Expr) -> Expr:
    is_steep = rise > run
    t = select(is_steep, run, rise) / select(is_steep, rise, run)
    square = t * t
    angle = muladd(polynomial(square, ATAN), square * t, t)
    return select(op("eq", rise, run), math.pi / 4, select(is_steep, _complement(angle), angle))


def _complement(angle: Expr) -> Expr:
    high, low = RIGHT_ANGLE[angle.dtype]
    return high - (angle - low)
