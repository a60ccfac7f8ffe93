"""floor_divide, remainder and fmod, exactly as NumPy has them. An integer divided by 0 gives 0."""

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.types import DType, bits, float32, float64, int32, int64, integer, is_integer, is_signed
from lanewise.mathlib.floats import (
    LAYOUTS,
    convert,
    decompose,
    flip_sign,
    high_half,
    number_in,
    power_of_two,
    select,
    sign_of,
)

# The difference of two exponents, shifted right by this, is a count that an int64 can be shifted by.
SQUARINGS = {float32: 3, float64: 6}


def floordiv(a: Expr, b: Expr) -> Expr:
    if not is_integer(a.dtype):
        return _float_floordiv(a, b)
    if (known := number_in(b)) is not None and known > 0:
        return _floordiv_by_positive(a, int(known))
    quotient = op("quot", a, _harmless(b))
    if is_signed(a.dtype):
        quotient = select(_rounded_up(fmod(a, b), b), quotient - 1, quotient)
        quotient = select(op("eq", b, -1), -a, quotient)
    return select(op("eq", b, 0), 0, quotient)


def mod(a: Expr, b: Expr) -> Expr:
    if is_integer(a.dtype) and (known := number_in(b)) is not None and known > 0:
        return a & known - 1 if int(known).bit_count() == 1 else a - floordiv(a, b) * b
    rest = fmod(a, b)
    floored = select(_rounded_up(rest, b), rest + b, rest)
    return floored if is_integer(a.dtype) else select(op("eq", rest, 0), sign_of(b).bitcast(a.dtype), floored)


def fmod(a: Expr, b: Expr) -> Expr:
    if is_integer(a.dtype):
        return _remainder(a, _harmless(b))
    return flip_sign(_float_remainder(op("abs", a), op("abs", b)), sign_of(a))


def quot_in_floats(a: Expr, b: Expr) -> Expr | None:
    """CPUs divide vectors of floats, but seldom of integers. LLVM turns a constant into a multiply."""
    if number_in(b) is not None or bits(a.dtype) == 64:
        return None
    exact, whole = (float64, a.dtype) if bits(a.dtype) == 32 else (float32, int32)
    # A whole quotient mustn't round down. Any other is too far below the next to be nudged up to it.
    nudge = 1 + 2.0 ** -(bits(a.dtype) + 4)
    return convert(a.cast(exact) * (nudge / b.cast(exact)), whole).cast(a.dtype)


def _harmless(divisor: Expr) -> Expr:
    """1 in place of the divisors that can trap, all of which leave no remainder."""
    trapping = (0, -1) if is_signed(divisor.dtype) else (0,)
    if (known := number_in(divisor)) is not None:
        return const(1, divisor.dtype) if known in trapping else divisor
    for value in trapping:
        divisor = select(op("eq", divisor, value), 1, divisor)
    return divisor


def _remainder(a: Expr, b: Expr) -> Expr:
    return a - op("quot", a, b) * b


def _rounded_up(rest: Expr, divisor: Expr) -> Expr:
    """Whether the division toward zero that left `rest` had a negative, inexact quotient."""
    return op("ne", rest, 0) & ((rest < 0) ^ (divisor < 0))


def _floordiv_by_positive(a: Expr, divisor: int) -> Expr:
    if divisor.bit_count() == 1:
        return a >> divisor.bit_length() - 1
    if not is_signed(a.dtype):
        return op("quot", a, divisor)
    negative = a >> bits(a.dtype) - 1  # a // d is ~(~a // d)
    unsigned = integer(bits(a.dtype), signed=False)
    return op("quot", (a ^ negative).bitcast(unsigned), divisor).bitcast(a.dtype) ^ negative


def _float_floordiv(a: Expr, b: Expr) -> Expr:
    rest = fmod(a, b)
    quotient = (a - rest) / b
    quotient = select(_rounded_up(rest, b), quotient - 1, quotient)
    below = op("floor", quotient)
    whole = select(quotient - below > 0.5, below + 1, below)
    whole = select(op("eq", quotient, 0), (sign_of(a) ^ sign_of(b)).bitcast(a.dtype), whole)
    return select(op("eq", b, 0), a / b, whole)


def _float_remainder(a: Expr, b: Expr) -> Expr:
    """Of two magnitudes. A short quotient times each half of `b` is exact, and is at most 1 too large."""
    quotient = op("trunc", a / b)
    rest = a - quotient * high_half(b) - quotient * (b - high_half(b))
    short = (quotient < 1 << LAYOUTS[a.dtype].fraction_bits // 2) & (b < math.inf)
    defined = (a < math.inf) & (b > 0)
    careful = select(defined, select(a < b, a, _long_remainder(a, b)), math.nan)
    return op("rarely", ~short, careful, select(rest < 0, rest + b, rest))


def _long_remainder(a: Expr, b: Expr) -> Expr:
    """For `a` at least `b`: in units of b's last place, `a` is an integer times a power of two.

    That power is found modulo `b` by repeated squaring, so the work doesn't depend on the operands.
    """
    dtype, layout = a.dtype, LAYOUTS[a.dtype]
    (dividend, a_exponent), (divisor, b_exponent) = decompose(a), decompose(b)
    divisor = op("max", divisor, 1)
    distance = op("max", a_exponent - b_exponent, 0)
    scale = _remainder(op("shl", 1, distance >> SQUARINGS[dtype]), divisor)
    for bit in reversed(range(SQUARINGS[dtype])):
        scale = _remainder(_congruent_product(scale, scale, divisor, dtype) << (distance >> bit & 1), divisor)
    rest = _remainder(_congruent_product(_remainder(dividend, divisor), scale, divisor, dtype), divisor)
    units = select(rest < 0, rest + divisor, rest).cast(dtype)
    return units * (1 / layout.hidden_bit) * power_of_two(b_exponent.cast(layout.signed), dtype)


def _congruent_product(a: Expr, b: Expr, modulus: Expr, dtype: DType) -> Expr:
    """`a * b` less a multiple of `modulus` that makes it fit. Each fits `dtype`'s significand."""
    if dtype == float32:
        return a * b
    # The estimate is only a few away, so the wrapped difference is the true one.
    estimate = convert(a.cast(dtype) * b.cast(dtype) / modulus.cast(dtype), int64)
    return a * b - estimate * modulus
