"""exp, exp2 and expm1, as a power of two times a polynomial."""

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.mathlib.coefficients import EXP, EXP2, EXPM1, LN2
from lanewise.mathlib.floats import (
    LAYOUTS,
    clamp,
    itself_if_tiny,
    muladd,
    nearest_integer,
    polynomial,
    power_of_two,
    select,
    subtract_multiple,
)

HEADROOM = 32  # binades by which a power of two is raised, to be normal where the result is subnormal


def exp(x: Expr) -> Expr:
    limit = _saturating_exponent(x) * math.log(2)
    return _scale(*_reduced_exp(clamp(x, -limit, limit), 2 * LAYOUTS[x.dtype].bias))


def expm1(x: Expr) -> Expr:
    """Half of it is computed, since 2**n overflows a little before the result does."""
    layout = LAYOUTS[x.dtype]
    bounded = clamp(x, -(layout.fraction_bits + 3) * math.log(2), (layout.bias + 1.25) * math.log(2))
    n, biased = nearest_integer(bounded, 1 / math.log(2), offset=layout.bias - 1)
    rest, half = subtract_multiple(bounded, n, LN2), power_of_two(biased, x.dtype)
    return itself_if_tiny(x, muladd(muladd(polynomial(rest, EXPM1), rest * rest, rest), half, half - 0.5) * 2)


def exp_nonpositive(x: Expr) -> Expr:
    """With no overflow one factor can scale, and at the clamp it is exactly 0."""
    offset = LAYOUTS[x.dtype].bias + HEADROOM
    fraction, biased = _reduced_exp(op("max", x, -offset * math.log(2)), offset, 2.0**-HEADROOM)
    return fraction * power_of_two(biased, x.dtype)


def native_exp_nonpositive(x: Expr) -> Expr:
    """From a GPU's exp2. Rounding its argument loses a `rest`, and exp(rest) is 1 + rest."""
    x = op("max", x, -_saturating_exponent(x))
    raised = x * math.log2(math.e) + HEADROOM
    rough, power = op("native_exp2", raised), raised - HEADROOM
    high = const(math.log(2), x.dtype).value
    rest = muladd(power, high - math.log(2), muladd(power, -high, x))  # these have to be fused
    return muladd(rough, rest, rough) * 2.0**-HEADROOM


def exp2(x: Expr) -> Expr:
    limit = _saturating_exponent(x)
    x = clamp(x, -limit, limit)
    n, twice_biased = nearest_integer(x, offset=2 * LAYOUTS[x.dtype].bias)
    return _scale(_small_exp2(x - n), twice_biased)


def exp2_of_sum(high: Expr, low: Expr) -> Expr:
    """2 ** (high + low), without rounding the sum."""
    limit = _saturating_exponent(high)
    whole = high + low
    n, twice_biased = nearest_integer(clamp(whole, -limit, limit), offset=2 * LAYOUTS[high.dtype].bias)
    return _scale(_small_exp2(select(op("abs", whole) > limit, 0, high - n + low)), twice_biased)


def _saturating_exponent(x: Expr) -> int:
    """2 to this power overflows, and its reciprocal rounds to 0."""
    layout = LAYOUTS[x.dtype]
    return layout.bias + layout.fraction_bits + 2


def _reduced_exp(x: Expr, offset: int, scale: float = 1) -> tuple[Expr, Expr]:
    """scale * exp(x) / 2**n, which is near `scale`, and an integer that ends in `n + offset`."""
    n, biased = nearest_integer(x, 1 / math.log(2), offset=offset)
    rest = subtract_multiple(x, n, LN2)
    scaled = {x.dtype: [coefficient * scale for coefficient in (1, *EXP[x.dtype])]}
    return polynomial(rest, scaled), biased


def _small_exp2(x: Expr) -> Expr:
    return muladd(polynomial(x, EXP2), x, 1)


def _scale(fraction: Expr, twice_biased: Expr) -> Expr:
    """Scales in two halves, so that each factor is normal and only the last product rounds."""
    half = twice_biased >> 1
    return fraction * power_of_two(half, fraction.dtype) * power_of_two(twice_biased - half, fraction.dtype)
