"""Logarithms, from x = 2**e * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""

import math
from collections.abc import Callable

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.types import int32
from lanewise.mathlib.coefficients import LOG
from lanewise.mathlib.floats import LAYOUTS, bits_of, encoding, muladd, polynomial, select


def log(x: Expr) -> Expr:
    return _logarithm(x, _natural)


def log2(x: Expr) -> Expr:
    return _logarithm(x, lambda e, m: muladd(_log_near_one(m), 1 / math.log(2), e))


def log1p(x: Expr) -> Expr:
    whole = x + 1
    lost = x - (whole - 1)
    usual = select(op("eq", whole, 1), x, _natural(*_split_normal(whole)) + lost / whole)
    return op("rarely", ~is_positive_and_finite(whole), log_at_edges(whole), usual)


def split(x: Expr) -> tuple[Expr, Expr]:
    """`e` and `m` for a positive finite float, with `m` between sqrt(1/2) and sqrt(2)."""
    layout = LAYOUTS[x.dtype]
    subnormal = x < 2.0 ** (1 - layout.bias)
    e, m = _split_normal(select(subnormal, x * layout.hidden_bit, x))
    return select(subnormal, e - layout.fraction_bits, e), m


def _split_normal(x: Expr) -> tuple[Expr, Expr]:
    layout = LAYOUTS[x.dtype]
    least = encoding(math.sqrt(0.5), x.dtype)
    above_least = x.bitcast(layout.signed) - least
    e = (above_least >> layout.fraction_bits).cast(int32).cast(x.dtype)
    return e, ((above_least & layout.hidden_bit - 1) + least).bitcast(x.dtype)


def _logarithm(x: Expr, from_split: Callable[[Expr, Expr], Expr]) -> Expr:
    smallest_normal = LAYOUTS[x.dtype].hidden_bit
    unusual = bits_of(x) - smallest_normal >= encoding(math.inf, x.dtype) - smallest_normal
    careful = select(is_positive_and_finite(x), from_split(*split(x)), log_at_edges(x))
    return op("rarely", unusual, careful, from_split(*_split_normal(x)))


def _natural(e: Expr, m: Expr) -> Expr:
    return muladd(e, math.log(2), _log_near_one(m))


def _log_near_one(m: Expr) -> Expr:
    # 2 * s is f - s * f, which leaves the largest term exact.
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return muladd(s, muladd(polynomial(square, LOG), square, -f), f)


def is_positive_and_finite(x: Expr) -> Expr:
    return (x > 0) & (x < math.inf)


def log_at_edges(x: Expr) -> Expr:
    return select(op("eq", x, 0), const(-math.inf, x.dtype), select(x < 0, math.nan, x))
