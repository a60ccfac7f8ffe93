"""Differences, slopes, integrals and running totals along an axis."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.ir.types import float64, is_float, is_integer
from lanewise.trace.everyday.library import along, defines, holds_nan, lying_along, weak
from lanewise.trace.flow import xp
from lanewise.trace.operands import as_array, deliver, same_size, sample
from lanewise.trace.recording import sizes
from lanewise.trace.reductions import scan
from lanewise.trace.shapes import with_rank


def _slab(fill: Any, array: Any, axis: int) -> Any:
    """A scalar fills one position on the axis."""
    if xp.ndim(fill):
        return fill
    return xp.broadcast_to(fill, (*array.shape[:axis], 1, *array.shape[axis + 1 :]))


def _neighbours(array: Any, axis: int) -> tuple[Any, Any]:
    """All but the first, and all but the last."""
    later = array[along(axis, slice(1, None))]
    return later, array[along(axis, slice(later.shape[axis]))]


@defines(np.diff)
def _diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError("Its order can't be negative.")
    if n == 0:
        return a
    array = as_array(a)
    at = normalize_axis_index(axis, array.ndim)
    pieces = [_slab(piece, array, at) for piece in (prepend, array, append) if piece is not None]
    result = xp.concatenate(pieces, at) if len(pieces) > 1 else array
    for _ in range(n):
        result = (np.not_equal if result.dtype == bool else np.subtract)(*_neighbours(result, at))
    return result


@defines(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = np.subtract(*_neighbours(as_array(ary).ravel(), 0))
    pieces = [piece for piece in (to_begin, steps, to_end) if piece is not None]
    return xp.concatenate(pieces, None, dtype=steps.dtype)


@defines(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = as_array(f)
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    spacings = list(varargs or [1.0])
    spacings *= len(axes) if len(spacings) == 1 and not xp.ndim(spacings[0]) else 1
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise TypeError("It takes one spacing for all axes or one for each, and an edge_order of 1 or 2.")
    array = array.astype(float64) if is_integer(array.dtype) else array
    slopes = [_slopes(array, *pair, edge_order) for pair in zip(axes, spacings, strict=True)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def _slopes(f: Any, axis: int, spacing: Any, order: int) -> Any:
    sizes().require(f.extents[axis] - order - 1, ">=", f"np.gradient needs {order + 1} elements or more.")
    size, kind = f.shape[axis], f.dtype if holds_nan(f.dtype) else float64

    def run(start: Any, count: Any, width: int) -> list[Any]:
        return [f[along(axis, slice(start + step, start + step + count))] for step in range(width)]

    def joined(*parts: Any) -> Any:
        return np.concatenate([part.astype(kind) for part in parts], axis)

    inside, first, last = run(0, size - 2, 3), run(0, 1, order + 1), run(size - order - 1, 1, order + 1)

    def evenly(h: Any) -> Any:
        middle = (inside[2] - inside[0]) / (2.0 * h)
        if order == 1:
            return joined((first[1] - first[0]) / h, middle, (last[1] - last[0]) / h)
        return joined(
            _weighted(first, -1.5 / h, 2.0 / h, -0.5 / h), middle, _weighted(last, 0.5 / h, -2.0 / h, 1.5 / h)
        )

    if not xp.ndim(spacing):
        return evenly(spacing)
    points = as_array(spacing)
    if points.ndim != 1:
        raise ValueError("A spacing is a scalar or a vector.")
    same_size(points.extents[0], f.extents[axis], "np.gradient needs a coordinate for each element.")
    gaps = _diff(points.astype(float64) if is_integer(points.dtype) else points)
    b, a = (lying_along(each, axis, f.ndim) for each in _neighbours(gaps, 0))
    middle = _weighted(inside, -b / (a * (a + b)), (b - a) / (a * b), a / (b * (a + b)))
    if order == 1:
        start, end = (first[1] - first[0]) / gaps[0], (last[1] - last[0]) / gaps[-1]
    else:
        a, b = gaps[0], gaps[1]
        start = _weighted(first, -(2.0 * a + b) / (a * (a + b)), (a + b) / (a * b), -a / (b * (a + b)))
        a, b = gaps[-2], gaps[-1]
        end = _weighted(last, b / (a * (a + b)), -(b + a) / (a * b), (2.0 * b + a) / (b * (a + b)))
    return xp.where((gaps == gaps[0]).all(), evenly(gaps[0]), joined(start, middle, end))


def _weighted(values: list[Any], a: Any, b: Any, c: Any) -> Any:
    return a * values[0] + b * values[1] + c * values[2]


@defines(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = as_array(y)
    at = normalize_axis_index(axis, heights.ndim)
    if x is not None:
        dx = lying_along(_diff(x), at, heights.ndim) if xp.ndim(x) == 1 else _diff(x, axis=axis)
    return (weak(dx) * np.add(*_neighbours(heights, at)) / 2.0).sum(axis)


@defines(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Any:
    angles = as_array(p)
    at, steps = normalize_axis_index(axis, angles.ndim), _diff(angles, axis=axis)
    kind = np.result_type(steps.dtype, sample(period))
    half, is_ambiguous = (period / 2, True) if is_float(kind) else (period // 2, period % 2 == 0)
    shortest = (steps + half) % period - half
    shortest = xp.where((shortest == -half) & (steps > 0) & is_ambiguous, half, shortest).astype(
        shortest.dtype
    )
    turns = xp.where(abs(steps) < (period / 2 if discont is None else discont), 0, shortest - steps)
    rest = angles[along(at, slice(1, None))] + turns.cumsum(at)
    return np.concatenate([angles[along(at, slice(1))].astype(kind), rest.astype(kind)], at)


def _cumulative(
    ufunc: np.ufunc,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    array = with_rank(x, 1)
    if axis is None and array.ndim > 1:
        raise ValueError("It needs an axis.")
    if not include_initial:
        return scan(ufunc, array, axis, dtype, out)
    totals, at = scan(ufunc, array, axis, dtype), normalize_axis_index(axis or 0, array.ndim)
    start = _slab(xp.asarray(ufunc.identity, totals.dtype), totals, at)
    return deliver(xp.concatenate([start, totals], at), out, "unsafe")


defines(np.cumulative_sum)(functools.partial(_cumulative, np.add))
defines(np.cumulative_prod)(functools.partial(_cumulative, np.multiply))
