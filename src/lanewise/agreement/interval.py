"""The values that each element of an array may have."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from lanewise.ir.evaluate import Values
from lanewise.ir.types import DType, float64, is_float, limits


class Interval(NamedTuple):
    """From `low` to `high`, where -0.0 is below 0.0. Both are NaN where nothing else is possible.

    The ends have the element's own type. Rounding is monotonic, so an operation on the ends gives the ends.
    """

    low: Values
    high: Values
    nan: Values  # whether it may be NaN
    slack: Values  # how much further it may move as a term of a sum

    @property
    def dtype(self) -> DType:
        return self.low.dtype

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    @property
    def is_open(self) -> Values:
        """Where it has more than one value."""
        return np.asarray(~same(self.low, self.high) | self.nan & ~is_nan(self.low))

    @property
    def magnitude(self) -> Values:
        return np.asarray(np.maximum(np.abs(widest(self.low)), np.abs(widest(self.high))))

    def holds(self, values: Values) -> Values:
        inside = _ordered(self.low, values) & _ordered(values, self.high)
        return np.asarray(inside | self.nan & is_nan(values))

    def moved(self, move: Callable[[Values], Values]) -> Interval:
        """With the elements rearranged."""
        low = move(self.low)
        nan, slack = (move(part) if part.ndim else part for part in (self.nan, self.slack))
        return Interval(low, low if self.is_exact else move(self.high), nan, slack)

    def unless(self, condition: Any, other: Interval) -> Interval:
        if not np.any(condition):
            return self
        return between(*(np.where(condition, *pair) for pair in zip(other, self, strict=True)))


NO_SLACK = np.zeros(())


def exactly(values: Any) -> Interval:
    values = np.asarray(values)
    return Interval(values, values, _compact(is_nan(values)), NO_SLACK)


def between(low: Any, high: Any, nan: Any = False, slack: Any = NO_SLACK) -> Interval:
    low, high = np.broadcast_arrays(low, high)
    nan = _compact(nan | is_nan(low))
    is_exact = same(low, high).all() and not np.any(nan & ~is_nan(low))
    return Interval(low, low if is_exact else high, nan, _compact(slack))


def anything(dtype: DType) -> Interval:
    low, high = (-np.inf, np.inf) if is_float(dtype) else limits(dtype)
    return between(np.array(low, dtype), np.array(high, dtype), is_float(dtype))


def hull(intervals: Iterable[Interval]) -> Interval:
    return functools.reduce(_joined, intervals)


def _joined(a: Interval, b: Interval) -> Interval:
    low = np.where(_ordered(a.low, b.low) | is_nan(b.low), a.low, b.low)
    high = np.where(_ordered(b.high, a.high) | is_nan(b.high), a.high, b.high)
    return between(low, high, a.nan | b.nan, np.maximum(a.slack, b.slack))


def _compact(part: Any) -> Values:
    return np.asarray(part) if np.any(part) else np.zeros((), np.asarray(part).dtype)


def is_nan(values: Values) -> Any:
    return values != values if is_float(values.dtype) else np.False_


def same(a: Values, b: Values) -> Any:
    """Bit for bit, but a NaN is any NaN."""
    if not is_float(a.dtype):
        return a == b
    bits = f"u{a.itemsize}"
    return (a.view(bits) == b.view(bits)) | is_nan(a) & is_nan(b)


def _ordered(a: Values, b: Values) -> Any:
    if not is_float(a.dtype):
        return a <= b
    return (a < b) | (a == b) & (np.signbit(a) >= np.signbit(b))


def info(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def widest(values: Values) -> Values:
    """In a type whose own rounding is negligible beside theirs."""
    return values.astype(np.longdouble if values.itemsize == float64.itemsize else float64)


def ulp(wide: Values, dtype: DType) -> Values:
    """The spacing of `dtype` at these values, and 0 at those that aren't finite."""
    exponent = np.frexp(np.maximum(np.abs(wide), float(info(dtype).tiny)))[1] - 1
    return np.where(np.isfinite(wide), np.ldexp(wide.dtype.type(1), exponent - info(dtype).nmant), 0)


def rounded(wide: Any, dtype: DType) -> Values:
    return np.asarray(wide).astype(float64).astype(dtype)
