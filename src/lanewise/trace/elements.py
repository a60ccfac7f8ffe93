"""One element: the types that it may have, and its conversions and bits."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr, op
from lanewise.ir.types import (
    CODED_TYPES,
    COMPLEX_TYPES,
    ELEMENT_TYPES,
    DType,
    bits,
    boolean,
    integer,
    is_complex,
    part_type,
    uint8,
)
from lanewise.trace.complex.pairs import pair
from lanewise.trace.source import unsupported


def is_opaque(dtype: DType) -> bool:
    """Whether its elements are moved about as bytes, since no expression can have the type."""
    return bool(dtype.names) or dtype in CODED_TYPES


def storable_dtype(spelling: Any) -> DType:
    """A type that an array can have."""
    dtype: DType = np.dtype(spelling)
    return dtype if dtype in CODED_TYPES else checked_dtype(dtype)


def checked_dtype(spelling: Any) -> DType:
    """A type that a computation can give."""
    dtype: DType = np.dtype(spelling)
    if dtype.names:
        for name in dtype.names:
            storable_dtype(dtype[name].base)
        return dtype
    if dtype in CODED_TYPES:
        wider = "np.int32" if "int" in dtype.name else "np.float32"
        raise unsupported(f"Computing in {dtype}", f"Convert it first, with .astype({wider}).")
    if dtype in COMPLEX_TYPES:
        return dtype
    if dtype not in ELEMENT_TYPES:
        raise unsupported(
            f"An array of {dtype}",
            "Use bool, or numbers whose parts have up to 64 bits, in native byte order.",
        )
    return ELEMENT_TYPES[ELEMENT_TYPES.index(dtype)]


def convert(expr: Expr, dtype: DType) -> Expr:
    """`astype`, for one element."""
    return op("ne", expr, 0) if dtype == boolean != expr.dtype else expr.cast(dtype)


def unsigned(dtype: DType) -> DType:
    return integer(bits(dtype), signed=False)


def to_bits(expr: Expr) -> Expr:
    return expr.cast(uint8) if expr.dtype == boolean else expr.bitcast(unsigned(expr.dtype))


def from_bits(expr: Expr, dtype: DType) -> Expr:
    return convert(expr, dtype) if dtype == boolean else expr.bitcast(dtype)


def join_bits(pieces: Sequence[Expr], dtype: DType) -> Expr:
    """The element that `pieces` make when they lie side by side in little-endian memory."""
    if is_complex(dtype):
        half = len(pieces) // 2
        return pair(join_bits(pieces[:half], part_type(dtype)), join_bits(pieces[half:], part_type(dtype)))
    first, *rest = (to_bits(piece).cast(unsigned(dtype)) for piece in pieces)
    shifted = (piece << bits(pieces[0].dtype) * number for number, piece in enumerate(rest, 1))
    return from_bits(functools.reduce(operator.or_, shifted, first), dtype)
