"""cbrt and hypot."""

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.mathlib.coefficients import CBRT, ROUGH_CBRT
from lanewise.mathlib.floats import (
    LAYOUTS,
    bits_of,
    flip_sign,
    muladd,
    nearest_integer,
    polynomial,
    power_of_two,
    select,
    sign_of,
)
from lanewise.mathlib.logarithm import is_positive_and_finite, split

GUESS_BITS = 8  # three such numbers multiply exactly


def cbrt(x: Expr) -> Expr:
    """A guess whose cube is exact, and a small correction. So a perfect cube gives its root."""
    layout, magnitude = LAYOUTS[x.dtype], op("abs", x)
    e, m = split(magnitude)
    third, biased = nearest_integer(e, 1 / 3, offset=layout.bias)
    t = m * power_of_two(nearest_integer(muladd(third, -3, e), offset=layout.bias)[1], x.dtype)
    guess = (bits_of(polynomial(t, ROUGH_CBRT)) & -1 << layout.fraction_bits + 1 - GUESS_BITS).bitcast(
        x.dtype
    )
    cube = guess * guess * guess
    d = (t - cube) / cube
    root = muladd(polynomial(d, CBRT), d * guess, guess) * power_of_two(biased, x.dtype)
    return select(is_positive_and_finite(magnitude), flip_sign(root, sign_of(x)), x)


def hypot(x: Expr, y: Expr) -> Expr:
    def length(a: Expr, b: Expr) -> Expr:
        return op("sqrt", muladd(a, a, b * b))

    a, b = op("abs", x), op("abs", y)
    size, far = a + b, 2.0 ** (2 * LAYOUTS[x.dtype].bias // 5)
    is_usual = (size < far) & ((size > 1 / far) | op("eq", size, 0))
    scale = select(is_usual, 1, select(size < 1, far**2, const(far**-2, x.dtype)))
    is_infinite = op("eq", a, math.inf) | op("eq", b, math.inf)  # even beside a NaN
    careful = select(is_infinite, math.inf, length(a * scale, b * scale) / scale)
    return op("rarely", ~is_usual, careful, length(a, b))
