"""sinh and cosh by the addition formulas, and the inverse hyperbolic functions by log1p."""

import math

from lanewise.ir.expr import Expr, op
from lanewise.mathlib.coefficients import COSH, LN2, SINH
from lanewise.mathlib.floats import (
    LAYOUTS,
    bits_of,
    flip_sign,
    itself_if_tiny,
    muladd,
    nearest_integer,
    polynomial,
    power_of_two,
    select,
    sign_of,
    subtract_multiple,
)
from lanewise.mathlib.logarithm import log1p


def sinh(x: Expr) -> Expr:
    odd, even, rest = _reduced(x)
    return itself_if_tiny(x, flip_sign(_twice_sum(odd, even, rest), sign_of(x)))


def cosh(x: Expr) -> Expr:
    odd, even, rest = _reduced(x)
    return _twice_sum(even, odd, rest)


def _reduced(x: Expr) -> tuple[Expr, Expr, Expr]:
    """|x| is n * log(2) + rest. Half the sinh and cosh of the first term, which stay finite, and the rest."""
    layout = LAYOUTS[x.dtype]
    magnitude = op("min", op("abs", x), (layout.bias + 2.25) * math.log(2))
    n, biased = nearest_integer(magnitude, 1 / math.log(2), offset=layout.bias - 2)
    up = power_of_two(biased, x.dtype)
    both_exponents = 2 * (layout.bias - 2) << layout.fraction_bits
    down = (both_exponents - bits_of(op("min", up, layout.hidden_bit))).bitcast(x.dtype)
    return up - down, up + down, subtract_multiple(magnitude, n, LN2)


def _twice_sum(a: Expr, b: Expr, r: Expr) -> Expr:
    """Of a * cosh(r) and b * sinh(r)."""
    square = r * r
    small = muladd(polynomial(square, COSH), a, polynomial(square, SINH) * r * b)
    return (a + muladd(small, square, b * r)) * 2


def asinh(x: Expr) -> Expr:
    a = op("abs", x)
    square = a * a
    return flip_sign(_log_of_one_plus(a + square / (1 + op("sqrt", square + 1)), a), sign_of(x))


def acosh(x: Expr) -> Expr:
    t = x - 1
    return select(x < 1, math.nan, _log_of_one_plus(t + op("sqrt", muladd(t, t, t + t)), x))


def atanh(x: Expr) -> Expr:
    a = op("abs", x)
    twice = a + a
    odds = select(a < 0.5, twice, 0) + select(a < 0.5, twice * a, twice) / (1 - a)
    return flip_sign(log1p(odds) * 0.5, sign_of(x))


def _log_of_one_plus(excess: Expr, a: Expr) -> Expr:
    """For an `excess` that tends to 2 * a, but overflows on the way."""
    is_huge = a > 16 * LAYOUTS[a.dtype].hidden_bit
    logarithm = log1p(select(is_huge, a, excess))
    return select(is_huge, logarithm + math.log(2), logarithm)
