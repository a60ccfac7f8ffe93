"""Sums of products of intervals, in any order."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.agreement.interval import (
    Interval,
    anything,
    between,
    exactly,
    info,
    is_nan,
    rounded,
    widest,
)
from lanewise.agreement.liberties import Liberties
from lanewise.ir.evaluate import Values
from lanewise.ir.types import DType, float64, limits

LEAST_MULTIPLE = 4  # of eps * sum(abs(terms)), to which the rounding of each addition adds
BLOCK = 1 << 18  # elements that are sorted at once


@dataclass(frozen=True)
class Summation:
    """Along some axes, of two arrays' products."""

    total: Callable[[Values, Values], Values]
    axes: tuple[int, ...]
    count: int


def integer_sum(how: Summation, a: Interval, b: Interval) -> Interval:
    lowest = how.total(a.low, b.low)
    if a.is_exact and b.is_exact:
        return exactly(lowest)
    (x, y), (dx, dy) = (widest(a.low), widest(b.low)), (widest(f.high) - widest(f.low) for f in (a, b))
    both = how.total(dx, dy)
    down = how.total(np.minimum(x, 0), dy) + how.total(dx, np.minimum(y, 0))
    up = how.total(np.maximum(x, 0), dy) + how.total(dx, np.maximum(y, 0)) + both
    (least, most), low, high = limits(a.dtype), widest(lowest) + down, widest(lowest) + up
    wraps = (low < least) | (high > most) | (up - down > 2**52)
    return between(low.astype(a.dtype), high.astype(a.dtype)).unless(wraps, anything(a.dtype))


def float_sum(how: Summation, a: Interval, b: Interval, liberties: Liberties, *, flushes: bool) -> Interval:
    """With `flushes`, a subnormal product may be taken for zero."""
    dtype = a.dtype
    a, b = (factor.unless(np.isinf(factor.slack), anything(dtype)) for factor in (a, b))
    finite = _of_finite_terms(how, a, b, liberties, flushes=flushes)
    return finite if is_finite(a) and is_finite(b) else _with_infinities(how, a, b, finite)


def is_finite(x: Interval) -> bool:
    return bool(np.isfinite(x.low).all() and np.isfinite(x.high).all() and not x.nan.any())


def _of_finite_terms(
    how: Summation, a: Interval, b: Interval, liberties: Liberties, *, flushes: bool
) -> Interval:
    dtype, (x, dx), (y, dy) = a.dtype, _centred(a), _centred(b)
    centre, size = how.total(x, y), how.total(np.abs(x), np.abs(y))
    spread = np.zeros_like(size)
    if dx.any() or dy.any():
        spread = how.total(dx, np.abs(y) + dy) + how.total(np.abs(x), dy)
    kind = dtype if liberties.numpy_sums_in is None else _coarser(dtype, liberties.numpy_sums_in)
    if liberties.numpy_sums_in is None:
        repeats = min(_repeats(how, x), _repeats(how, y))
        multiple = min(LEAST_MULTIPLE + math.sqrt(repeats), LEAST_MULTIPLE / 2 + how.count / 2)
    else:
        multiple = LEAST_MULTIPLE + how.count
    underflow = float(info(dtype).tiny if flushes else info(kind).smallest_subnormal) * how.count
    error = multiple * float(info(kind).eps) * (size + spread) + np.where(size + spread > 0, underflow, 0)
    reach = np.where(np.isnan(spread + error), np.inf, spread + error)
    low, high = centre - reach, centre + reach
    if not (np.any(a.low < 0) or np.any(b.low < 0) or (a.slack.any() or b.slack.any())):
        low = np.maximum(low, 0)
    # Some order takes all the terms of one sign first.
    rises, falls = ((size + sign * centre) / 2 + reach > float(info(kind).max) for sign in (1, -1))
    largest = float(info(dtype).max)  # None has to overflow: it may be part of a longer sum.
    low, high = (
        np.where(falls, -np.inf, np.minimum(low, largest)),
        np.where(rises, np.inf, np.maximum(high, -largest)),
    )
    return between(rounded(low, dtype), rounded(high, dtype), rises & falls)


def _coarser(a: DType, b: DType) -> DType:
    return b if a.itemsize > b.itemsize else a


def _centred(x: Interval) -> tuple[Values, Values]:
    """The middle and the radius of its finite values, as a term."""
    largest, slack = float(info(x.dtype).max), x.slack
    low = widest(x.low)
    if x.is_exact:
        return np.nan_to_num(low, copy=False, posinf=0, neginf=0), slack.astype(low.dtype)
    has_finite = (x.low < np.inf) & (x.high > -np.inf)
    low, high = (np.where(has_finite, np.clip(end, -largest, largest), 0) for end in (low, widest(x.high)))
    return low / 2 + high / 2, high / 2 - low / 2 + slack


def _repeats(how: Summation, x: Values) -> float:
    """The most pairs of equal terms in one sum. Rounding errors cancel, but equal terms round alike."""
    axes = [axis for axis in how.axes if axis >= -x.ndim]
    length: int = math.prod(x.shape[axis] for axis in axes)
    if not x.size or length == 1:
        return how.count**2
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, length)
    blocks = np.array_split(rows, min(len(rows), rows.size // BLOCK + 1))
    return max(map(_equal_pairs, blocks)) * (how.count / length) ** 2


def _equal_pairs(rows: Values) -> int:
    rows, places = np.sort(rows.astype(float64)), np.arange(rows.shape[1])
    starts = np.maximum.accumulate(np.where(np.diff(rows, prepend=np.nan) == 0, 0, places), axis=1)
    return int(np.where(rows == 0, 0, 2 * (places - starts) + 1).sum(1).max())


def _with_infinities(how: Summation, a: Interval, b: Interval, finite: Interval) -> Interval:
    def some(test: Callable[[Interval, Interval], tuple[Any, Any]]) -> Any:
        """Whether it holds of any term, with the factors either way round."""
        pairs = (test(a, b), test(b, a))
        return sum(how.total(*(np.asarray(each, np.float32) for each in pair)) for pair in pairs) > 0

    def infinite(sign: int, *, surely: bool) -> Any:
        def towards(x: Interval, way: int) -> Any:
            return way * (x.high if (way > 0) != surely else x.low)

        positive = some(lambda x, y: (towards(x, 1) == np.inf, towards(y, sign) > 0))
        return positive | some(lambda x, y: (towards(x, -1) == np.inf, towards(y, -sign) > 0))

    def may_be_zero(x: Interval) -> Any:
        return (x.low <= 0) & (x.high >= 0)

    rises = infinite(1, surely=False) | (finite.high == np.inf)
    falls = infinite(-1, surely=False) | (finite.low == -np.inf)
    must_rise, must_fall = infinite(1, surely=True), infinite(-1, surely=True)
    nan = some(lambda x, y: (x.nan, True)) | some(lambda x, y: (x.magnitude == np.inf, may_be_zero(y)))
    # A term with a factor of zero may be skipped.
    must_nan = some(lambda x, y: (is_nan(x.low), ~may_be_zero(y))) | must_rise & must_fall
    low = np.where(must_rise, np.inf, np.where(falls, -np.inf, widest(finite.low)))
    high = np.where(must_fall, -np.inf, np.where(rises, np.inf, widest(finite.high)))
    low, high = (rounded(np.where(must_nan, np.nan, end), a.dtype) for end in (low, high))
    return between(low, high, nan | rises & falls)
