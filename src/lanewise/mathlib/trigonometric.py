"""sin, cos and tan, from the nearest quarter turn and the angle left over."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from lanewise.ir.expr import Buffer, Computed, Expr, Read, const, op
from lanewise.ir.index import as_index
from lanewise.ir.types import DType, bits, float32, float64, int64, uint32, uint64
from lanewise.mathlib.coefficients import COS, COT, HALF_PI, INVERSE_TURN, INVERSE_TURN_BITS, RIGHT_ANGLE, SIN
from lanewise.mathlib.floats import (
    LAYOUTS,
    convert,
    decompose,
    flip_sign,
    muladd,
    nearest_integer,
    polynomial,
    select,
    sign_of,
    subtract_multiple,
)

# Up to here, the count of quarter turns times a piece of HALF_PI is exact.
MODERATE = {float32: 2.0**14 * 1.5, float64: 2.0**23 * 1.5}
# How many 32-bit limbs of 1 / (2 * pi) outlast the worst cancellation.
LIMBS = {float32: 3, float64: 6}
LIMB_MASK = (1 << 32) - 1


def sin(x: Expr) -> Expr:
    return flip_sign(_sine(op("abs", x), quarters_ahead=0), sign_of(x))


def cos(x: Expr) -> Expr:
    return _sine(op("abs", x), quarters_ahead=1)


def tan(x: Expr) -> Expr:
    def from_reduced(quarters: Expr, angle: Expr) -> Expr:
        square, is_even = angle * angle, op("eq", quarters & 1, 0)
        q = muladd(polynomial(square, COT), square, 1)
        return select(is_even, angle, -q) / select(is_even, q, angle)

    return flip_sign(_periodic(op("abs", x), from_reduced), sign_of(x))


def _sine(magnitude: Expr, quarters_ahead: int) -> Expr:
    def from_reduced(quarters: Expr, angle: Expr) -> Expr:
        quarters += quarters_ahead
        square = angle * angle
        sine = muladd(polynomial(square, SIN), square * angle, angle)
        cosine = muladd(polynomial(square, COS), square, 1)
        sign = (quarters & 2) << bits(angle.dtype) - 2
        return flip_sign(select(op("eq", quarters & 1, 0), sine, cosine), sign)

    return _periodic(magnitude, from_reduced)


def _periodic(magnitude: Expr, from_reduced: Callable[[Expr, Expr], Expr]) -> Expr:
    n, quarters = nearest_integer(magnitude, 2 / math.pi)
    usual = from_reduced(quarters, subtract_multiple(magnitude, n, HALF_PI))
    huge = select(magnitude < math.inf, from_reduced(*_reduce_huge(magnitude)), math.nan)
    return op("rarely", magnitude > MODERATE[magnitude.dtype], huge, usual)


def _reduce_huge(magnitude: Expr) -> tuple[Expr, Expr]:
    """The nearest quarter turn and the angle beyond it."""
    dtype = magnitude.dtype
    limbs = _fraction_of_turn(magnitude)
    high = limbs[0] << 32 | limbs[1]
    quarters = high + (1 << 61) >> 62
    beyond = (high - (quarters << 62)).bitcast(int64)
    if dtype == float32:  # scaled as an integer, so that it rounds once
        tau = round(math.tau * 2**28)
        angle = ((beyond >> 32) * tau + ((beyond & LIMB_MASK) * tau >> 32)).cast(dtype) * 2.0**-60
    else:
        # Taken as signed, the low word can't cancel the high one.
        low = (limbs[2] << 32 | limbs[3]).bitcast(int64)
        whole = beyond - (low >> 63)
        turns = whole.cast(dtype)
        rest = muladd(low.cast(dtype), 2.0**-64, (whole - convert(turns, int64)).cast(dtype))
        scale, excess = (piece * 2.0**-62 for piece in RIGHT_ANGLE[dtype])
        angle = muladd(turns, scale, muladd(turns, excess, rest * scale))
    return quarters.cast(LAYOUTS[dtype].unsigned), angle


def _fraction_of_turn(magnitude: Expr) -> list[Expr]:
    """The fraction of `magnitude / (2 * pi)` in 32-bit limbs, highest first, by Payne and Hanek's method.

    The exponent picks the bits of 1 / (2 * pi) that matter: earlier ones only add whole turns.
    """
    dtype = magnitude.dtype
    significand, exponent = decompose(magnitude)
    factor = (significand << (exponent & 7)).bitcast(uint64)
    first = Computed(exponent >> 3, as_index(_exponent_groups(dtype))).index
    places = range(LIMBS[dtype])
    window = [Read(_windows(dtype), (first + 4 * place) * 4, uint32).cast(uint64) for place in places]

    zero: Expr = const(0, uint64)
    limbs = [zero] * len(window)
    for shift, digit in enumerate([factor] if dtype == float32 else [factor & LIMB_MASK, factor >> 32]):
        carry = zero
        for place in reversed(places[shift:]):
            column = digit * window[place] + limbs[place - shift] + carry
            limbs[place - shift], carry = column & LIMB_MASK, column >> 32
    return limbs


def _exponent_groups(dtype: DType) -> int:
    return (2 * LAYOUTS[dtype].bias + 2) // 8


@cache
def _windows(dtype: DType) -> Buffer:
    """Entry `j` is 32 bits of the fraction of u / (2 * pi), where u is the ULP at biased exponent 8 * j."""
    layout = LAYOUTS[dtype]
    dropped = INVERSE_TURN_BITS + layout.bias + layout.fraction_bits - 32
    entries = range(_exponent_groups(dtype) + 4 * (LIMBS[dtype] - 1))
    data = np.array([INVERSE_TURN >> dropped - 8 * entry & LIMB_MASK for entry in entries], uint32)
    return Buffer(f"inverse_turn_{dtype}", as_index(data.nbytes), constant=True, data=data)
