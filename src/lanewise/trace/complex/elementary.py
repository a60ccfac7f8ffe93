"""The elementary functions of one complex element, with C's branch cuts, infinities and signed zeros."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from lanewise.ir.expr import Const, Expr, Operand, const, op
from lanewise.ir.types import complex128, int32
from lanewise.trace.complex.pairs import is_zero, pair, parts
from lanewise.trace.ufuncs import UFUNCS

MULTIPLIED_OUT = 100  # NumPy takes smaller whole powers by products

Unary: TypeAlias = Callable[[Expr], Expr]


def _select(test: Expr, first: Operand, second: Operand) -> Expr:
    return op("select", test, first, second)


def _is(part: Expr, value: Operand) -> Expr:
    return op("eq", part, value)


def _is_infinite(part: Expr) -> Expr:
    return _is(op("abs", part), math.inf)


def _signed(magnitude: Expr | float, like: Expr) -> Expr:
    return UFUNCS[np.copysign](
        magnitude if isinstance(magnitude, Expr) else const(magnitude, like.dtype), like
    )


def _choice(test: Expr, first: float, second: float, like: Expr) -> Expr:
    return _select(test, first, const(second, like.dtype))


def _largest_part(z: Expr) -> Expr:
    x, y = parts(z)
    return op("max", op("abs", x), op("abs", y))


def _overflow(part: Expr) -> float:
    """A little short of where `exp` overflows."""
    return math.log(np.finfo(part.dtype).max) - 1


def scaled(z: Expr, factor: Operand) -> Expr:
    x, y = parts(z)
    return pair(x * factor, y * factor)


def _turned(function: Unary) -> Unary:
    """`-1j * function(1j * z)`, which makes a circular function of a hyperbolic one, and the reverse."""

    def turned(z: Expr) -> Expr:
        x, y = parts(z)
        real, imag = parts(function(pair(-y, x)))
        return pair(imag, -real)

    return turned


def is_nan(z: Expr) -> Expr:
    return op("ne", z, z)


def is_infinite(z: Expr) -> Expr:
    x, y = parts(z)
    return _is_infinite(x) | _is_infinite(y)


def is_finite(z: Expr) -> Expr:
    return _largest_part(z) < math.inf


def absolute(z: Expr) -> Expr:
    return UFUNCS[np.hypot](*parts(z))


def angle(z: Expr) -> Expr:
    x, y = parts(z)
    return UFUNCS[np.arctan2](y, x)


def sign(z: Expr) -> Expr:
    large = _largest_part(z)  # whose size must be a normal number
    z = scaled(z, _select(large < 1e-20, 2.0**64, _choice(large > 1e20, 0.5, 1, large)))
    (x, y), size = parts(z), absolute(z)

    def share(part: Expr, other: Expr) -> Expr:
        at_infinity = _select(_is_infinite(other), math.nan, _signed(1, part))
        usual = _select(_is(size, 0) | _is_infinite(other), 0, part / size)
        return _select(_is_infinite(part), at_infinity, usual)

    return pair(share(x, y), share(y, x))


def precedes(strict: bool, left: Expr, right: Expr) -> Expr:
    """NumPy orders by real part, and then by imaginary part."""
    (a, b), (c, d) = parts(left), parts(right)
    return (a < c) & _is(b, b) & _is(d, d) | _is(a, c) & (b < d if strict else b <= d)


def exp(z: Expr) -> Expr:
    x, y = parts(z)
    is_large = x > _overflow(x)  # the sine or the cosine may bring it back into range
    size = op("exp", _select(is_large, x * 0.5, x))
    rest = _select(is_large, size, 1)
    y = _select(_is(x, -math.inf) & ~(op("abs", y) < math.inf), _signed(0, y), y)
    return pair(size * op("cos", y) * rest, _select(_is(y, 0), y, size * op("sin", y) * rest))


def expm1(z: Expr) -> Expr:
    x, y = parts(z)
    half = op("sin", y * 0.5)
    return pair(UFUNCS[np.expm1](x) * op("cos", y) - 2 * half * half, op("exp", x) * op("sin", y))


def _log_of_size(z: Expr) -> Expr:
    x, y = (op("abs", part) for part in parts(z))
    large = op("max", x, y)
    ratio = _select(_is(large, 0), 0, op("min", x, y) / large)
    return _select(is_infinite(z), math.inf, op("log", large) + op("log1p", ratio * ratio) * 0.5)


def log(z: Expr) -> Expr:
    return pair(_log_of_size(z), angle(z))


def log1p(z: Expr) -> Expr:
    x, y = parts(z)
    return log(pair(x + 1, y))


def sqrt(z: Expr) -> Expr:
    (x, y), large = parts(z), _largest_part(z)
    limits = np.finfo(x.dtype)
    step = 2.0**limits.nmant
    is_huge, is_tiny = large > float(limits.max) / 4, large < float(limits.tiny) * 4
    before = _select(is_huge, 0.25, _choice(is_tiny, step * step, 1, x))
    after = _select(is_huge, 2, _choice(is_tiny, 1 / step, 1, x))
    major = op("sqrt", (op("abs", x) * before + absolute(scaled(z, before))) * 0.5) * after
    minor = _select(_is(major, 0), 0, op("abs", y) / (major + major))
    real, imag = _select(x < 0, minor, major), _select(x < 0, major, minor)
    return pair(_select(_is_infinite(y), math.inf, real), _signed(_select(_is_infinite(y), y, imag), y))


def _hyperbolic(x: Expr) -> tuple[Expr, Expr, Expr]:
    """sinh and cosh, and a factor that both lack where they would overflow."""
    size = op("abs", x)
    is_large = size > _overflow(x)
    less_one = UFUNCS[np.expm1](_select(is_large, size * 0.5, size))
    whole = less_one + 1
    sine = _select(is_large, whole, less_one + less_one / whole) * 0.5
    return _signed(sine, x), (whole + 1 / whole) * 0.5, _select(is_large, whole, 1)


def _times_sine(factor: Expr, y: Expr, rest: Expr) -> Expr:
    return _select(_is(y, 0), y * _signed(1, factor), factor * op("sin", y) * rest)


def sinh(z: Expr) -> Expr:
    x, y = parts(z)
    odd, even, rest = _hyperbolic(x)
    return pair(odd * op("cos", y) * rest, _times_sine(even, y, rest))


def cosh(z: Expr) -> Expr:
    x, y = parts(z)
    odd, even, rest = _hyperbolic(x)
    return pair(even * op("cos", y) * rest, _times_sine(odd, y, rest))


def tanh(z: Expr) -> Expr:
    x, y = parts(z)
    y = _select(_is_infinite(x) & ~(op("abs", y) < math.inf), _signed(0, y), y)
    (odd, even, _), sine, cosine = _hyperbolic(x), op("sin", y), op("cos", y)
    divisor = odd * odd + cosine * cosine
    is_flat = op("abs", x) > _overflow(x) / 4
    imag = sine * cosine * _select(is_flat, 4 * op("exp", op("abs", x) * -2), 1 / divisor)
    return pair(_select(is_flat, _signed(1, x), odd * even / divisor), imag)


def cos(z: Expr) -> Expr:
    x, y = parts(z)
    return cosh(pair(-y, x))


sin, tan = _turned(sinh), _turned(tanh)


def _is_far(z: Expr) -> Expr:
    """Whether 1 is lost beside its square."""
    return is_infinite(z) | (_largest_part(z) > 1 / float(np.finfo(parts(z)[0].dtype).eps))


def _arc(z: Expr) -> tuple[Expr, Expr, Expr]:
    """Kahan's roots of 1 - z and 1 + z, and the size of the imaginary part of arcsin and of arccos."""
    x, y = parts(z)
    below, above = sqrt(pair(1 - x, -y)), sqrt(pair(1 + x, y))
    (a, b), (c, d) = parts(below), parts(above)
    near = op("abs", UFUNCS[np.arcsinh](a * d - b * c))
    return below, above, _select(_is_far(z), _log_of_size(z) + math.log(2), near)


def arcsin(z: Expr) -> Expr:
    (x, y), (below, above, size) = parts(z), _arc(z)
    (a, b), (c, d) = parts(below), parts(above)
    return pair(angle(pair(_select(_is_far(z), op("abs", y), a * c - b * d), x)), _signed(size, y))


def arccos(z: Expr) -> Expr:
    (x, y), (below, above, size) = parts(z), _arc(z)
    is_far = _is_far(z)
    turn = angle(_select(is_far, pair(x, op("abs", y)), pair(parts(above)[0], parts(below)[0])))
    return pair(_select(is_far, turn, turn * 2), -_signed(size, y))


def arccosh(z: Expr) -> Expr:
    turn, size = parts(arccos(z))
    return pair(op("abs", size), _signed(turn, parts(z)[1]))


def arctanh(z: Expr) -> Expr:
    x, y = parts(z)
    size, is_far = op("abs", x), _is_far(z)
    gap = pair(1 - size, y)
    distance = absolute(_select(is_far, scaled(z, 0.5), gap))
    share = size / distance / distance
    at_pole = (_log_of_size(pair(1 + size, y)) - _log_of_size(gap)) * 0.5
    near = _select(distance < 0.5, at_pole, op("log1p", 4 * share) * 0.25)
    real = _select(is_infinite(z), 0, _select(is_far, share * 0.25, near))
    turn = angle(pair((1 - size) * (1 + size) - y * y, y + y)) * 0.5
    return pair(_signed(real, x), _select(is_far & _is(y, y), _signed(math.pi / 2, y), turn))


arcsinh, arctan = _turned(arcsin), _turned(arctanh)


def power(base: Expr, exponent: Expr) -> Expr:
    x, y = parts(exponent)
    if isinstance(x, Const) and is_zero(y) and abs(x.value) < MULTIPLIED_OUT and x.value % 1 == 0:
        result = _known_power(base, int(x.value))
    elif isinstance(x, Const) and isinstance(y, Const):
        result = _any_power(base, exponent)
    else:
        is_whole = _is(y, 0) & _is(op("rint", x), x) & (op("abs", x) < MULTIPLIED_OUT)
        result = _select(is_whole, _whole_power(base, x), _any_power(base, exponent))
    of_zero = _choice(x > 0, 0, math.nan, x)
    result = _select(op("eq", base, 0), pair(of_zero, of_zero), result)
    return _select(op("eq", exponent, 0), 1, result)


def _any_power(base: Expr, exponent: Expr) -> Expr:
    """The logarithm's error is multiplied, so complex64 takes it wide."""
    return exp(exponent.cast(complex128) * log(base.cast(complex128))).cast(base.dtype)


def _squares(base: Expr, count: int) -> list[Expr]:
    squares = [base]
    while 1 << len(squares) <= count:
        squares.append(squares[-1] * squares[-1])
    return squares


def _known_power(base: Expr, exponent: int) -> Expr:
    factors = [square for bit, square in enumerate(_squares(base, abs(exponent))) if abs(exponent) >> bit & 1]
    result = functools.reduce(operator.mul, factors) if factors else const(1, base.dtype)
    return 1 / result if exponent < 0 else result


def _whole_power(base: Expr, exponent: Expr) -> Expr:
    count, result = op("abs", exponent).cast(int32), const(1, base.dtype).cast(base.dtype)
    for bit, square in enumerate(_squares(base, MULTIPLIED_OUT - 1)):
        more = _select(_is(count & (1 << bit) - 1, 0), square, result * square) if bit else square
        result = _select(op("ne", count & 1 << bit, 0), more, result)
    return _select(exponent < 0, 1 / result, result)
