"""Products and bitwise reductions of intervals, and scans other than sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lanewise.agreement.interval import Interval, anything, between, exactly, info, rounded, widest
from lanewise.agreement.liberties import Liberties
from lanewise.ir.evaluate import Values
from lanewise.ir.ops import OPERATIONS, identity
from lanewise.ir.types import is_float

Fold: TypeAlias = Callable[[str, Values], Values]  # by an operation, along the axes in hand


def in_any_order(
    operation: str, terms: Interval, extents: tuple[int, ...], rank: int, liberties: Liberties
) -> Interval:
    """Over axes of these extents, which come before the last `rank`."""

    def fold(name: str, part: Values) -> Values:
        ufunc: Any = OPERATIONS[name].meaning
        start = np.array(identity(name, part.dtype), part.dtype)[()]
        whole = _spread(part, extents + (1,) * rank)
        return np.asarray(ufunc.reduce(whole, tuple(range(len(extents))), part.dtype, initial=start))

    return _folded(operation, terms, fold, math.prod(extents), liberties)


def running(operation: str, terms: Interval, shape: tuple[int, ...], liberties: Liberties) -> Interval:
    """Along the first axis of `shape`, which lines up with the terms' last axes."""

    def fold(name: str, part: Values) -> Values:
        ufunc: Any = OPERATIONS[name].meaning
        return np.asarray(ufunc.accumulate(_spread(part, shape), -len(shape), part.dtype))

    if operation not in ("max", "min"):
        return _folded(operation, terms, fold, shape[0], liberties)
    low, high = map(partial(fold, operation), (terms.low, terms.high))
    if is_float(terms.dtype):  # Which of two zeros wins depends on the machine.
        zero = np.zeros((), terms.dtype)
        low = np.where(low == 0, np.where(fold("max", terms.holds(-zero)), -zero, zero), low)
        high = np.where(high == 0, np.where(fold("max", terms.holds(zero)), zero, -zero), high)
    return between(low, high, fold("max", terms.nan))


def _spread(part: Values, shape: tuple[int, ...]) -> Values:
    return np.broadcast_to(part, np.broadcast_shapes(part.shape, shape))


def _folded(operation: str, terms: Interval, fold: Fold, count: int, liberties: Liberties) -> Interval:
    if is_float(terms.dtype):
        return _float_product(terms, fold, count, liberties)
    return exactly(fold(operation, terms.low)).unless(fold("max", terms.is_open), anything(terms.dtype))


def _float_product(terms: Interval, fold: Fold, count: int, liberties: Liberties) -> Interval:
    """Each factor adds a rounding. Some order takes all the large factors first, and some all the small."""
    dtype, kind = terms.dtype, info(terms.dtype)
    if liberties.numpy_sums_in is not None and liberties.numpy_sums_in.itemsize < dtype.itemsize:
        kind = info(liberties.numpy_sums_in)
    straddles = np.signbit(terms.low) != np.signbit(terms.high)
    most = terms.magnitude
    least = np.where(straddles, 0, np.minimum(np.abs(widest(terms.low)), np.abs(widest(terms.high))))
    drift = np.power(1 + widest(np.asarray(kind.eps)) / 2, count)
    large, small = (
        fold("mul", np.maximum(most, 1)) * drift,
        fold("mul", np.where(most == 0, 1, np.minimum(least, 1))) / drift,
    )
    overflows, underflows = large > float(kind.max), small < float(kind.tiny)
    lost = np.where(underflows, large * count * float(kind.tiny), 0)
    near = np.where(underflows, 0, np.minimum(fold("mul", least) / drift, float(kind.max)))
    far = np.where(overflows, np.inf, fold("mul", most) * drift + lost)
    far = np.where(fold("max", most == 0), 0, far)
    is_negative, is_either = fold("xor", np.signbit(terms.low)), fold("max", straddles)
    low = np.where(is_negative | is_either, -far, near)
    high = np.where(is_negative & ~is_either, -near, far)
    nan = fold("max", terms.nan) | overflows & (underflows | fold("max", least == 0))
    return between(rounded(low, dtype), rounded(high, dtype), nan)
