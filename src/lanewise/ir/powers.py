"""Powers whose exponent is a known number, as cheaper operations."""

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.types import is_integer

MOST_FACTORS = 16  # of a float's power; each may add an ULP of error


def constant_power(base: Expr, exponent: float) -> Expr | None:
    """None if it takes a real `pow`. An integer's exponent isn't negative."""
    if is_integer(base.dtype):
        return _repeated_product(base, int(exponent))
    if exponent == 0.5:  # as NumPy does for a scalar exponent, although C's pow differs at -0 and -inf
        return op("sqrt", base)
    if exponent == -0.5:  # at -0 and -inf, pow differs from the reciprocal of a root
        return op("select", op("eq", base, -math.inf), 0, 1 / op("abs", op("sqrt", base)))
    if abs(exponent) <= MOST_FACTORS and exponent == int(exponent):
        return _repeated_product(base if exponent >= 0 else 1 / base, abs(int(exponent)))
    return None


def _repeated_product(base: Expr, count: int) -> Expr:
    if count <= 1:
        return base if count > 0 else const(1, base.dtype)
    root = _repeated_product(base, count // 2)
    return root * root * base if count % 2 else root * root
