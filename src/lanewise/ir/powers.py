"""Powers whose exponent is a known number, as cheaper operations."""

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.types import is_integer

WITHIN_4_ULP = range(-2, 5)  # the powers of a float that may be multiplied out


def exact_power(base: Expr, exponent: float) -> Expr | None:
    """Those that NumPy too takes without `pow`. An integer's exponent isn't negative."""
    if is_integer(base.dtype) or exponent in (-1, 0, 1, 2):
        return _whole_power(base, int(exponent))
    return op("sqrt", base) if exponent == 0.5 else None  # although C's pow differs at -0 and -inf


def constant_power(base: Expr, exponent: float, multiplied_out: range = WITHIN_4_ULP) -> Expr | None:
    """None if it takes a real `pow`."""
    if exponent == -0.5:  # at -0 and -inf, pow differs from the reciprocal of a root
        return op("select", op("eq", base, -math.inf), 0, 1 / op("abs", op("sqrt", base)))
    return _whole_power(base, int(exponent)) if exponent in multiplied_out else exact_power(base, exponent)


def _whole_power(base: Expr, exponent: int) -> Expr:
    return _repeated_product(base if exponent >= 0 else 1 / base, abs(exponent))


def _repeated_product(base: Expr, count: int) -> Expr:
    if count <= 1:
        return base if count > 0 else const(1, base.dtype)
    root = _repeated_product(base, count // 2)
    return root * root * base if count % 2 else root * root
