"""A ufunc's `reduce`, `accumulate` and `outer`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise.ir.types import is_float
from lanewise.trace.elements import unsigned
from lanewise.trace.everyday.library import defines, unwrapped, xp
from lanewise.trace.operands import as_array, deliver
from lanewise.trace.reductions import FOLDS, Reduction, accumulator, fold, folded_type, scan
from lanewise.trace.table import Function, call
from lanewise.trace.ufuncs import UFUNCS, WITH_TWO_RESULTS

_IGNORING_NAN: dict[np.ufunc, tuple[np.ufunc, float]] = {
    np.fmax: (np.maximum, -math.inf),
    np.fmin: (np.minimum, math.inf),
}
_LOGS_OF_SUMS: dict[np.ufunc, tuple[np.ufunc, np.ufunc]] = {
    np.logaddexp: (np.exp, np.log),
    np.logaddexp2: (np.exp2, np.log2),
}


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    right = as_array(b)
    return call(ufunc, as_array(a)[(..., *[None] * right.ndim)], right, **keywords)


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if ufunc in FOLDS:
        return fold(ufunc, array, axis, dtype, out, keepdims, initial, where)
    terms = as_array(array)
    terms = terms.astype(folded_type(ufunc, terms, dtype, out), copy=False)
    how = _without_nan if ufunc in _IGNORING_NAN else _log_of_sum
    result = how(ufunc, terms, Reduction(terms, axis, keepdims), initial, where)
    return deliver(result, out, "unsafe")


def _without_nan(ufunc: np.ufunc, terms: Any, reduction: Reduction, initial: Any, where: Any) -> Any:
    (plain, nothing), axes, keepdims = _IGNORING_NAN[ufunc], reduction.axes, reduction.keepdims
    if not is_float(terms.dtype):
        return fold(plain, terms, axes, None, None, keepdims, initial, where)
    is_number, start = terms == terms, None if initial is None else nothing
    extreme = fold(
        plain, xp.where(is_number, terms, _as(nothing, terms)), axes, None, None, keepdims, start, where
    )
    flags = is_number.astype(unsigned(terms.dtype))  # as wide as the terms, so that both take one pass
    result = xp.where(
        fold(np.bitwise_or, flags, axes, None, None, keepdims, where=where), extreme, _as(math.nan, terms)
    )
    return unwrapped(result) if initial is None else call(ufunc, result, _as(initial, terms))


def _log_of_sum(ufunc: np.ufunc, terms: Any, reduction: Reduction, initial: Any, where: Any) -> Any:
    (exp, log), wide = _LOGS_OF_SUMS[ufunc], terms.astype(accumulator(terms.dtype), copy=False)
    top = wide.max(reduction.axes, keepdims=True, initial=-math.inf, where=where)
    top = xp.where(np.isfinite(top), top, 0)
    result = log(exp(wide - top).sum(reduction.axes, keepdims=True, where=where)) + top
    result = result if reduction.keepdims else unwrapped(result.squeeze(reduction.axes))
    return (result if initial is None else call(ufunc, result, _as(initial, wide))).astype(terms.dtype)


def _as(number: Any, like: Any) -> Any:
    return xp.asarray(number, like.dtype)


def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    terms = as_array(array)
    if not terms.ndim or (axis is None and terms.ndim > 1):
        raise ValueError("It works along exactly one axis.")
    if ufunc in FOLDS:
        return scan(ufunc, terms, axis, dtype, out)
    terms = terms.astype(folded_type(ufunc, terms, dtype, out), copy=False)
    plain, nothing = _IGNORING_NAN[ufunc]
    if not is_float(terms.dtype):
        return scan(plain, terms, axis, dtype, out)
    is_number = terms == terms
    extremes = scan(plain, xp.where(is_number, terms, _as(nothing, terms)), axis)
    return deliver(xp.where(scan(np.logical_or, is_number, axis), extremes, terms), out, "unsafe")


def _define(method: Function, ufunc: np.ufunc, name: str) -> None:
    defines(getattr(ufunc, name))(functools.partial(method, ufunc))


for _ufunc in [*UFUNCS, *WITH_TWO_RESULTS]:
    if _ufunc.nin == 2:
        _define(_outer, _ufunc, "outer")
for _ufunc in [*FOLDS, *_IGNORING_NAN]:
    _define(_accumulate, _ufunc, "accumulate")
for _ufunc in [*FOLDS, *_IGNORING_NAN, *_LOGS_OF_SUMS]:
    _define(_reduce, _ufunc, "reduce")
