"""Integers that sort as the elements do, with NaN last."""

from __future__ import annotations

import math

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.types import DType, bits, boolean, int8, integer, is_float, is_signed, limits
from lanewise.trace.elements import convert


def key_type(dtype: DType) -> DType:
    return int8 if dtype == boolean else integer(bits(dtype), signed=True)


def _infinity(dtype: DType) -> int:
    return int(dtype.type(math.inf).view(key_type(dtype)))


def ranking_key(element: Expr) -> Expr:
    """Equal for the two zeros, and for all NaNs."""
    if not is_float(element.dtype):
        return reversible_key(element)
    pattern = element.bitcast(key_type(element.dtype))
    size, infinity = pattern & limits(pattern.dtype)[1], _infinity(element.dtype)
    return op(
        "select", size > infinity, const(infinity + 1, size.dtype), op("select", pattern < 0, -size, size)
    )


def reversible_key(element: Expr) -> Expr:
    """It loses only a NaN's sign."""
    kind = key_type(element.dtype)
    if element.dtype == boolean:
        return element.cast(kind)
    pattern = element.bitcast(kind)
    if not is_float(element.dtype):
        return pattern if is_signed(element.dtype) else pattern ^ limits(kind)[0]
    size = pattern & limits(kind)[1]
    return op("select", size > _infinity(element.dtype), size, _folded(pattern))


def from_key(key: Expr, dtype: DType) -> Expr:
    if dtype == boolean:
        return convert(key, dtype)
    if is_float(dtype):
        return _folded(key).bitcast(dtype)
    return (key if is_signed(dtype) else key ^ limits(key.dtype)[0]).bitcast(dtype)


def _folded(pattern: Expr) -> Expr:
    """Between a sign with a magnitude and two's complement, either way."""
    return op("select", pattern < 0, pattern ^ limits(pattern.dtype)[1], pattern)
