"""Products and extremes of complex numbers, which no reduction of their parts gives."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from lanewise.ir.types import COMPLEX_TYPES
from lanewise.trace.array import Array
from lanewise.trace.flow import steered, xp
from lanewise.trace.operands import deliver
from lanewise.trace.reductions import Reduction
from lanewise.trace.shapes import flattened_if_no_axis
from lanewise.trace.table import FOR_COMPLEX, Function

WRITTEN_OUT = 8  # factors


def _in_rows(reduction: Reduction) -> Any:
    """With the reduced axes as one, in front."""
    moved = xp.moveaxis(reduction.array, sorted(reduction.axes), range(len(reduction.axes)))
    count = len(reduction.axes)
    return moved.copy().reshape(math.prod(moved.shape[:count]), *moved.shape[count:])


def _finished(reduction: Reduction, result: Any, out: Any) -> Array:
    kept = xp.expand_dims(result, reduction.axes) if reduction.keepdims else result
    return deliver(kept if kept.ndim else kept[()], out, "unsafe")


def _as_complex(array: Array, dtype: Any) -> Any:
    if np.dtype(dtype or array.dtype) not in COMPLEX_TYPES:
        raise TypeError("Its dtype must be complex.")
    return array.astype(dtype or array.dtype)


@steered
def _running_products(rows: Any) -> None:
    for at in range(1, rows.shape[0]):
        rows[at] *= rows[at - 1]


def _cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    array, along = flattened_if_no_axis(a, axis)
    result = _as_complex(array, dtype)
    _running_products(xp.moveaxis(result, along, 0))
    return deliver(result, out, "unsafe")


@steered
def _product(rows: Any) -> Any:
    total = xp.ones(rows.shape[1:], rows.dtype)
    for at in range(rows.shape[0]):
        total *= rows[at]
    return total


def _prod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    rows = _as_complex(_in_rows(reduction), dtype)
    is_short = 0 < (rows.extents[0].value or 0) <= WRITTEN_OUT
    return _finished(
        reduction, functools.reduce(operator.mul, rows).copy() if is_short else _product(rows), out
    )


def _first_extreme(largest: bool, rows: Any) -> Any:
    """By real part and then by imaginary part, but a NaN in either wins."""
    real, imag = (part if largest else -part for part in (rows.real, rows.imag))
    real = xp.where(rows == rows, real, math.nan)
    is_tied = real == real.max(0)
    top = xp.where(is_tied, imag, -math.inf).max(0)
    return (is_tied & (imag == top) | (real != real)).argmax(0)


def _position(largest: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Array:
    reduction = Reduction(a, axis if axis is None else operator.index(axis), keepdims)
    return _finished(reduction, _first_extreme(largest, _in_rows(reduction)), out)


def _extreme(largest: bool, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    rows = _in_rows(reduction)
    return _finished(
        reduction, xp.take_along_axis(rows, _first_extreme(largest, rows)[None], 0)[0].copy(), out
    )


_FOLDS: dict[Function, Function] = {
    **dict.fromkeys((np.prod, np.ndarray.prod), _prod),
    **dict.fromkeys((np.cumprod, np.ndarray.cumprod), _cumprod),
    **dict.fromkeys((np.max, np.amax), functools.partial(_extreme, True)),
    **dict.fromkeys((np.min, np.amin), functools.partial(_extreme, False)),
    np.argmax: functools.partial(_position, True),
    np.argmin: functools.partial(_position, False),
}
FOR_COMPLEX.update(_FOLDS)
