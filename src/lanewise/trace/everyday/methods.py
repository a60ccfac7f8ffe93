"""A ufunc's `reduce`, `accumulate`, `reduceat` and `outer`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise.ir.types import float16, float32, int64, is_float
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.elements import unsigned
from lanewise.trace.everyday.library import defines, unwrapped
from lanewise.trace.flow import bounded, steered, xp
from lanewise.trace.operands import as_array, deliver
from lanewise.trace.reductions import FOLDS, Reduction, accumulator, fold, folded_type, scan
from lanewise.trace.table import Function, call
from lanewise.trace.ufuncs import UFUNCS, WITH_TWO_RESULTS, mask_of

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
    terms = as_array(array)
    if _is_folded(ufunc, terms):
        return fold(ufunc, terms, axis, dtype, out, keepdims, initial, where)
    terms = terms.astype(folded_type(ufunc, terms, dtype, out), copy=False)
    how = _without_nan if ufunc in _IGNORING_NAN else _log_of_sum if ufunc in _LOGS_OF_SUMS else _in_order
    how = _in_order if terms.is_complex else how
    result = how(ufunc, terms, Reduction(terms, axis, keepdims), initial, where)
    return deliver(result, out, "unsafe")


def _is_folded(ufunc: np.ufunc, terms: Array) -> bool:
    return ufunc in FOLDS and not (terms.is_complex and ufunc in (np.multiply, np.maximum, np.minimum))


def _in_order(ufunc: np.ufunc, terms: Any, reduction: Reduction, initial: Any, where: Any) -> Any:
    axes, shape = sorted(reduction.axes), terms.shape
    ufunc.reduce(np.ones([1] * terms.ndim, terms.dtype), tuple(axes))  # not every ufunc takes several
    kept = [size for axis, size in enumerate(shape) if axis not in axes]

    def as_rows(array: Any) -> Any:
        moved = xp.moveaxis(xp.broadcast_to(array, shape), axes, range(len(axes)))
        return moved.reshape(math.prod(moved.shape[: len(axes)]), *kept)

    # NumPy keeps a float16 total wide while it runs along a row.
    is_wide = terms.dtype == float16 and ufunc in (np.subtract, np.divide) and terms.ndim - 1 in axes
    rows, mask = as_rows(terms.astype(float32) if is_wide else terms), mask_of(where)
    if initial is None and ufunc.identity is None:
        if mask is not None:
            raise ValueError("With `where` it needs `initial` too.")
        reduction.require_elements(ufunc.__name__)
        total, rows = rows[0].copy(), rows[1:]
    else:
        total = unwrapped(
            xp.full(kept, ufunc.identity if initial is None else initial, terms.dtype).astype(rows.dtype)
        )
    total = _taken_in_turn(ufunc, total, rows, None if mask is None else as_rows(mask)).astype(terms.dtype)
    return xp.expand_dims(total, axes) if reduction.keepdims and axes else total


@steered
def _taken_in_turn(ufunc: np.ufunc, total: Any, rows: Any, masks: Any) -> Any:
    for at in range(len(rows)):
        after = call(ufunc, total, rows[at])
        total = after if masks is None else unwrapped(xp.where(masks[at], after, total))
    return total


@steered
def _kept_at_each_turn(ufunc: np.ufunc, rows: Any) -> Any:
    totals = xp.empty(rows.shape, rows.dtype)
    if len(rows) > 0:
        totals[0] = total = rows[0].copy()
        for at in range(1, len(rows)):
            totals[at] = total = call(ufunc, total, rows[at])
    return totals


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
    if _is_folded(ufunc, terms):
        return scan(ufunc, terms, axis, dtype, out)
    terms = terms.astype(folded_type(ufunc, terms, dtype, out), copy=False)
    if ufunc not in _IGNORING_NAN or terms.is_complex:
        totals = _kept_at_each_turn(ufunc, xp.moveaxis(terms, axis or 0, 0))
        return deliver(xp.moveaxis(totals, 0, axis or 0), out, "unsafe")
    plain, nothing = _IGNORING_NAN[ufunc]
    if not is_float(terms.dtype):
        return scan(plain, terms, axis, dtype, out)
    is_number = terms == terms
    extremes = scan(plain, xp.where(is_number, terms, _as(nothing, terms)), axis)
    return deliver(xp.where(scan(np.logical_or, is_number, axis), extremes, terms), out, "unsafe")


def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    terms, starts = as_array(array), as_array(indices).astype(int64, casting="same_kind")
    if starts.ndim != 1:
        raise ValueError("Its indices must be a vector.")
    rows = xp.moveaxis(terms, axis, 0)
    check_none((starts < 0) | (starts >= rows.length), "An index of reduceat is out of bounds.")
    stops = xp.concatenate([starts[1:], [rows.length]])
    totals = xp.empty((starts.size, *rows.shape[1:]), folded_type(ufunc, terms, dtype, out))
    _each_run(ufunc, totals, rows, starts, xp.maximum(stops - starts, 1))
    return deliver(xp.moveaxis(totals, 0, axis), out, "unsafe")


@steered
def _each_run(ufunc: np.ufunc, totals: Any, rows: Any, starts: Any, counts: Any) -> None:
    for at in range(len(starts)):
        start = bounded(starts[at], 0, len(rows) - 1)
        run = rows[start : start + bounded(counts[at], 1, len(rows) - start)]
        if len(run) == 1:  # which keeps a zero's sign
            totals[at] = run[0]
        else:
            totals[at] = _reduce(ufunc, run, 0, totals.dtype)


_METHODS: dict[str, Function] = {
    "outer": _outer,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
}
for _ufunc in [*UFUNCS, *WITH_TWO_RESULTS, np.gcd, np.lcm]:
    for _name, _method in _METHODS.items():
        if _ufunc.nin == 2 and (_ufunc.nout == 1 or _method is _outer):
            defines(getattr(_ufunc, _name))(functools.partial(_method, _ufunc))
