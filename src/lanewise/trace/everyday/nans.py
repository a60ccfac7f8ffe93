"""The reductions that skip NaN, and replacing what isn't finite."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise.ir.failures import DomainError
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import defines, holds_nan, unwrapped
from lanewise.trace.flow import xp
from lanewise.trace.operands import as_array, deliver
from lanewise.trace.table import Function, call, implements


def _filled(a: Any, fill: float) -> Any:
    array = as_array(a)
    return xp.where(array == array, array, fill) if holds_nan(array.dtype) else array


def _with_fill(function: Function, fill: float, a: Any, *arguments: Any, **keywords: Any) -> Any:
    return call(function, _filled(a, fill), *arguments, **keywords)


def _taken(array: Any, where: Any) -> Any:
    return (
        where if not holds_nan(array.dtype) else array == array if where is True else (array == array) & where
    )


@defines(np.nanmean)
def _nanmean(a: Any, *arguments: Any, where: Any = True, **keywords: Any) -> Any:
    return xp.mean(a, *arguments, where=_taken(as_array(a), where), **keywords)


def _spread(
    function: Function,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    **keywords: Any,
) -> Any:
    array = as_array(a)
    taken = _taken(array, where)
    result = call(function, array, axis, dtype, None, ddof, keepdims, where=taken, **keywords)
    if holds_nan(array.dtype):
        is_free = taken.sum(axis, keepdims=keepdims) > keywords.get("correction", ddof)
        result = unwrapped(xp.where(is_free, result, math.nan))
    return deliver(result, out, "unsafe")


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return call(ufunc.reduce, as_array(a), axis, None, out, keepdims, initial, where)


def _position(
    function: Function, fill: float, a: Any, axis: Any = None, out: Any = None, **keywords: Any
) -> Any:
    array = as_array(a)
    result = call(function, _filled(array, fill), axis, **keywords)
    if holds_nan(array.dtype):
        check_none((array != array).all(axis), "A slice holds only NaN.", DomainError)
    return deliver(result, out)


_DEFINITIONS: dict[Function, Function] = {
    np.nansum: functools.partial(_with_fill, np.sum, 0),
    np.nanprod: functools.partial(_with_fill, np.prod, 1),
    np.nancumsum: functools.partial(_with_fill, np.cumsum, 0),
    np.nancumprod: functools.partial(_with_fill, np.cumprod, 1),
    np.nanvar: functools.partial(_spread, np.var),
    np.nanstd: functools.partial(_spread, np.std),
    np.nanmax: functools.partial(_extreme, np.fmax),
    np.nanmin: functools.partial(_extreme, np.fmin),
    np.nanargmax: functools.partial(_position, np.argmax, -math.inf),
    np.nanargmin: functools.partial(_position, np.argmin, math.inf),
}
for _function, _definition in _DEFINITIONS.items():
    defines(_function)(_definition)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    array = xp.array(x, copy=copy or None)
    if holds_nan(array.dtype):
        info = np.finfo(array.dtype)
        fills = nan, info.max if posinf is None else posinf, info.min if neginf is None else neginf
        for fill, faulty in zip(fills, (array != array, array == math.inf, array == -math.inf), strict=True):
            np.copyto(array, fill, where=faulty)
    return unwrapped(array)


@defines(np.isposinf)
def _isposinf(x: Any, out: Any = None) -> Any:
    return xp.equal(x, math.inf, out)


@defines(np.isneginf)
def _isneginf(x: Any, out: Any = None) -> Any:
    return xp.equal(x, -math.inf, out)
