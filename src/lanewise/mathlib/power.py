"""Powers. For floats, 2 ** (y * log2(x)) with the exponent in two numbers, since its error is magnified."""

import math
from typing import NamedTuple

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.powers import constant_power
from lanewise.ir.types import bits, is_integer, is_signed
from lanewise.mathlib.coefficients import ATANH_TO_LOG2, LOG2_TO_LOG10, PRECISE_LOG
from lanewise.mathlib.exponential import exp2_of_sum
from lanewise.mathlib.floats import (
    LAYOUTS,
    clamp,
    flip_sign,
    high_half,
    is_nan,
    muladd,
    number_in,
    polynomial,
    select,
    sign_of,
)
from lanewise.mathlib.logarithm import is_positive_and_finite, log_at_edges, split

USUAL_EXPONENT_BITS = 6  # of an integer exponent; any more overflow, unless the base is 0, 1 or -1


class Pair(NamedTuple):
    """An unrounded sum."""

    high: Expr
    low: Expr

    def shortened(self) -> "Pair":
        """The same sum, with a `high` that multiplies exactly."""
        high = high_half(self.high + self.low)
        return Pair(high, self.high - high + self.low)

    def plus(self, larger: Expr) -> "Pair":
        """A shortened sum with a number that is 0 or outweighs this one."""
        high = high_half(larger + self.high + self.low)
        return Pair(high, larger - high + self.high + self.low)

    def times(self, other: "Pair") -> "Pair":
        """The product of two shortened pairs."""
        return Pair(self.high * other.high, muladd(self.high, other.low, self.low * (other.high + other.low)))


def power(x: Expr, y: Expr) -> Expr:
    if (known := number_in(y)) is not None and (simpler := constant_power(x, known)) is not None:
        return simpler
    return _integer_power(x, y) if is_integer(x.dtype) else _float_power(x, y)


def log10(x: Expr) -> Expr:
    """It rounds only once, so that a power of ten gives a whole number."""
    scale = Pair(*(const(piece, x.dtype) for piece in LOG2_TO_LOG10[x.dtype]))
    high, low = _precise_log2(x).times(scale)
    return op("rarely", ~is_positive_and_finite(x), log_at_edges(x), high + low)


def _integer_power(x: Expr, y: Expr) -> Expr:
    by_bits_used: list[Expr] = [const(1, x.dtype)]
    for bit in range(bits(y.dtype) - is_signed(y.dtype)):
        by_bits_used.append(by_bits_used[-1] * select(op("ne", y & 1 << bit, 0), x, 1))
        x *= x
    return op("rarely", y >= 1 << USUAL_EXPONENT_BITS, by_bits_used[-1], by_bits_used[USUAL_EXPONENT_BITS])


def _float_power(x: Expr, y: Expr) -> Expr:
    magnitude = op("abs", x)
    # An exponent this large already takes every base but 1 out of range.
    limit = 16.0 * LAYOUTS[x.dtype].bias * LAYOUTS[x.dtype].hidden_bit
    bounded = clamp(y, -limit, limit)
    exponent = Pair(high_half(bounded), bounded - high_half(bounded))
    usual = exp2_of_sum(*_precise_log2(magnitude).times(exponent))
    return op("rarely", ~is_positive_and_finite(x) | is_nan(y), _power_at_edges(x, y, usual), usual)


def _precise_log2(x: Expr) -> Pair:
    e, m = split(x)
    one = const(1, x.dtype)
    divisor_high = high_half(m + 1)
    divisor_low = one - divisor_high + m
    rounded = (m - 1) / (m + 1)
    high = high_half(rounded)
    s = Pair(high, (m - 1 - high * divisor_high - high * divisor_low) / (m + 1))

    square = rounded * rounded
    tail = muladd(square * square, polynomial(square, PRECISE_LOG), s.low * (rounded + s.high))
    series = Pair(s.high * s.high, tail).plus(const(3, x.dtype))
    scale = Pair(*(const(piece, x.dtype) for piece in ATANH_TO_LOG2[x.dtype]))
    return s.times(series).shortened().times(scale).plus(e)


def _power_at_edges(x: Expr, y: Expr, of_magnitude: Expr) -> Expr:
    """C's rules for a base that is negative, zero, infinite or NaN, and for a NaN exponent."""
    zero, infinite = op("eq", x, 0), op("eq", op("abs", x), math.inf)
    whole = _is_whole(y)
    result = select(zero | infinite, select(zero ^ (y < 0), const(0, x.dtype), math.inf), of_magnitude)
    result = select(whole & ~_is_whole(y * 0.5), flip_sign(result, sign_of(x)), result)
    result = select(is_nan(x) | is_nan(y) | (x < 0) & ~infinite & ~whole, math.nan, result)
    return select(op("eq", y, 0) | op("eq", x, 1), 1, result)


def _is_whole(x: Expr) -> Expr:
    return op("eq", op("rint", x), x)
