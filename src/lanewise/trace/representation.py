"""The functions that take a float apart, or step through its bits. Each is exact."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.types import HALVES, DType, bits, float16, float32, int32
from lanewise.mathlib.floats import LAYOUTS, bits_of, encoding, is_nan, power_of_two, select
from lanewise.trace.elements import from_bits, to_bits


def in_float32(build: Callable[..., Expr]) -> Callable[..., Expr]:
    """16-bit floats are widened, and rounded only at the end."""

    def widened(*operands: Expr) -> Expr:
        result = build(*(each.cast(float32) if each.dtype in HALVES else each for each in operands))
        return result.cast(operands[0].dtype) if result.dtype == float32 else result

    return widened


def sign_mask(dtype: DType) -> int:
    return 1 << bits(dtype) - 1


def copysign(magnitude: Expr, sign: Expr) -> Expr:
    return from_bits(to_bits(op("abs", magnitude)) | to_bits(sign) & sign_mask(sign.dtype), sign.dtype)


def fraction(x: Expr) -> Expr:
    return copysign(select(op("eq", op("abs", x), math.inf), 0, x - op("trunc", x)), x)


def frexp(x: Expr) -> tuple[Expr, Expr]:
    layout, magnitude = LAYOUTS[x.dtype], op("abs", x)
    is_subnormal = magnitude < 2.0 ** (1 - layout.bias)
    encoded = bits_of(select(is_subnormal, x * layout.hidden_bit, x))
    field = (encoded >> layout.fraction_bits).cast(int32) & 2 * layout.bias + 1
    exponent = select(is_subnormal, field - layout.fraction_bits, field) - (layout.bias - 1)
    mantissa = encoded & layout.sign_bit + layout.hidden_bit - 1 | encoding(0.5, x.dtype)
    is_usual = (magnitude > 0) & (magnitude < math.inf)
    return select(is_usual, mantissa.bitcast(x.dtype), x), select(is_usual, exponent, 0)


def ldexp(x: Expr, count: Expr) -> Expr:
    """It scales the mantissa in two halves, so that only the last product rounds."""
    layout, (mantissa, exponent) = LAYOUTS[x.dtype], frexp(x)
    limit = layout.bias + layout.fraction_bits + 2
    total = _clamped(exponent + _clamped(count, 2 * limit).cast(int32), limit)
    for part in (total >> 1, total - (total >> 1)):
        mantissa *= power_of_two((part + layout.bias).cast(layout.signed), x.dtype)
    return mantissa


def _clamped(number: Expr, limit: int) -> Expr:
    return op("min", op("max", number, -limit), limit)


def nextafter(x: Expr, towards: Expr) -> Expr:
    encoded = to_bits(x)
    stepped = select((x < towards) ^ (x > 0), encoded - 1, encoded + 1)
    stepped = select(op("eq", x, 0), to_bits(towards) & sign_mask(x.dtype) | 1, stepped)
    zero = np.zeros((), x.dtype)
    unmoved = towards if np.signbit(np.nextafter(zero, -zero)) else x  # in float16, NumPy's versions differ
    moved = select(op("eq", x, towards), unmoved, from_bits(stepped, x.dtype))
    return select(is_nan(x) | is_nan(towards), math.nan, moved)


def spacing(x: Expr) -> Expr:
    """NumPy steps away from zero, but upwards from a zero and in float16."""
    infinity: Expr = const(math.inf, x.dtype)
    if x.dtype != float16:
        infinity = copysign(infinity, x) if x.dtype in HALVES else select(x < 0, -math.inf, infinity)
    return select(op("abs", x) < math.inf, nextafter(x, infinity) - x, math.nan)
