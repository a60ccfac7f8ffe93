"""Medians and quantiles, read from sorted rows with NumPy's own arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import NumpyVersion

from lanewise.ir.expr import Expr, const, guard
from lanewise.ir.failures import DomainError
from lanewise.ir.index import ZERO, greatest
from lanewise.ir.types import float64, int64, is_float
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.elements import is_opaque
from lanewise.trace.everyday.library import holds_nan, unwrapped
from lanewise.trace.flow import xp
from lanewise.trace.irregular.bands import band, is_worth_a_band
from lanewise.trace.irregular.library import provides
from lanewise.trace.irregular.networks import of_rank, suits_a_network
from lanewise.trace.irregular.ranking import in_order, look_up
from lanewise.trace.operands import as_array, broadcast_shapes, deliver, sample
from lanewise.trace.recording import sizes
from lanewise.trace.reductions import Reduction
from lanewise.trace.scalars import from_index, is_python_number
from lanewise.trace.table import Function
from lanewise.trace.value import Place, Value, compute

# Before this, a Python number for `q` took the array's float type at once.
WEIGHS_IN_FLOAT64 = NumpyVersion(np.__version__) >= "2.4.0"


def _never_empty(rows: Value) -> Value:
    *outer, length = rows.shape
    if sizes().proved(length - 1, ">="):
        return rows
    nothing = const(0, rows.dtype)
    return compute(
        "sorted", (*outer, greatest(length, 1)), lambda at: guard(at[-1] - length, rows.at(at), nothing)
    )


def _taken(rows: Value, ranks: Value) -> Array:
    def element(place: Place) -> Expr:
        return look_up(rows, (*place[len(place) + 1 - rows.ndim :], ZERO), ranks.broadcast_at(place))

    return Array(compute("take", broadcast_shapes(ranks.shape, rows.shape[:-1]), element))


class _Sorted:
    """The rows that a call reduces. `count` is how many of each count, and has the results' shape."""

    def __init__(self, a: Any, axis: Any, *, skips_nan: bool) -> None:
        self.reduction = reduction = Reduction(a, axis, keepdims=False)
        array, axes = reduction.array, reduction.axes
        if is_opaque(array.dtype):
            raise TypeError("It takes numbers. Convert the array first.")
        kept = [at for at in range(array.ndim) if at not in axes]
        rows = array.transpose((*kept, *axes)).reshape(
            (*(array.shape[at] for at in kept), from_index(reduction.count))
        )
        self.skips_nan = skips_nan and holds_nan(array.dtype)
        self.count = (rows == rows).sum(-1) if self.skips_nan else rows.shape[-1]
        self._rows = rows

    def at(self, *ranks: Any) -> list[Any]:
        """Ranks rise. Those beyond a row's ends give the ends. Their leading axes are the results'."""
        rows = self._rows
        inside = [xp.maximum(xp.minimum(rank, self.count - 1), 0).astype(int64) for rank in ranks]
        is_one_rank = inside[0].ndim < rows.ndim and all(extent == 1 for extent in inside[0].extents)
        if is_one_rank and suits_a_network(rows.value) and all(rank.is_known for rank in inside):
            ranked = functools.cache(functools.partial(of_rank, rows.value))
            return [Array(ranked(int(rank.item()))) for rank in inside]
        if is_worth_a_band(rows) and not inside[0].ndim:
            is_below, is_inside = band(rows, inside[0], inside[-1])
            rows, inside = rows[is_inside], [rank - is_below.sum() for rank in inside]
        ordered = _never_empty(in_order(rows.value))
        return [_taken(ordered, rank.value) for rank in inside]

    def finished(self, result: Any, leading: int, keepdims: Any, out: Any) -> Any:
        if is_float(result.dtype):
            is_missing = xp.equal(self.count, 0)
            if holds_nan(self._rows.dtype) and not self.skips_nan:
                is_missing = is_missing | xp.isnan(self._rows).any(-1)
            result = xp.where(is_missing, xp.asarray(math.nan, result.dtype), result)
        if keepdims:
            result = xp.expand_dims(result, [leading + at for at in self.reduction.axes])
        return deliver(unwrapped(result), out, "unsafe")


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: Any = False,
) -> Any:
    rows = _Sorted(a, axis, skips_nan=skips_nan)
    low, high = rows.at((rows.count - 1) // 2, rows.count // 2)
    kind = np.mean(sample(low)).dtype
    wide = np.float32 if kind == np.float16 else kind
    both = ((low.astype(wide) + high.astype(wide)) / 2).astype(kind)
    return rows.finished(xp.where(rows.count % 2, low.astype(kind), both), 0, keepdims, out)


def _plotted(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    """Hyndman and Fan's family."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _nearest_even(rank: Any) -> Any:
    return xp.floor(rank) + ((rank % 1 != 0) | (xp.floor(rank) % 2 != 1))


# For each method, the rank from the count and the quantile. These ranks are whole.
_PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda n, q: _nearest_even(n * q - 1 - 0.5),
}
_INTERPOLATING: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}


def _interpolated(rows: _Sorted, rank: Any, method: str, *, is_weak: bool) -> Any:
    below = xp.floor(rank)
    low, high = rows.at(below, below + 1)
    share = rank - xp.where(rank >= rows.count - 1, -1, xp.maximum(below, 0)).astype(rank.dtype)
    if method == "midpoint":
        share = rank % 1
    elif method == "averaged_inverted_cdf":
        share = xp.where(share == 0, 0.5, 1).astype(rank.dtype)
    kind = np.result_type(low.dtype, 0.5 if is_weak else rank.dtype)
    gap = high - low
    return xp.where(share >= 0.5, high - gap * (1 - share).astype(kind), low + gap * share.astype(kind))


def _quantile(
    function: Function,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
) -> Any:
    if weights is not None or method not in _PICKING | _INTERPOLATING:
        raise ValueError(
            f"It takes no weights, and one of the methods {', '.join(_PICKING | _INTERPOLATING)}."
        )
    rows = _Sorted(a, axis, skips_nan=function in (np.nanquantile, np.nanpercentile))
    array, shares = rows.reduction.array, as_array(q)
    kind = function(
        sample(array), 0 * sample(q) if is_python_number(q) else np.zeros(1, shares.dtype), method=method
    ).dtype
    if function in (np.percentile, np.nanpercentile):
        shares = shares / (100 if WEIGHS_IN_FLOAT64 or not holds_nan(array.dtype) else array.dtype.type(100))
    if is_python_number(q) and holds_nan(array.dtype) and not WEIGHS_IN_FLOAT64 and is_float(shares.dtype):
        shares = shares.astype(array.dtype)
    check_none(
        ~((shares >= 0) & (shares <= 1)), "A quantile must be from 0 to 1, or 100 percent.", DomainError
    )
    if function in (np.quantile, np.percentile) or not is_float(kind):
        rows.reduction.require_elements("quantile")
    picks = method == "linear" and not is_float(shares.dtype)
    spread = shares[(..., *[None] * (array.ndim - len(rows.reduction.axes)))]
    spread = spread if is_float(spread.dtype) else spread.astype(float64)
    count = rows.count.astype(spread.dtype) if rows.skips_nan else rows.count
    rank = (_PICKING | _INTERPOLATING)[method](count, spread)
    if picks or method in _PICKING:
        (result,) = rows.at(rank)
    else:
        result = _interpolated(rows, rank, method, is_weak=is_python_number(q))
    return rows.finished(result.astype(kind), shares.ndim, keepdims, out)


provides(np.median)(functools.partial(_median, False))
provides(np.nanmedian)(functools.partial(_median, True))
for _function in np.quantile, np.percentile, np.nanquantile, np.nanpercentile:
    provides(_function)(functools.partial(_quantile, _function))
