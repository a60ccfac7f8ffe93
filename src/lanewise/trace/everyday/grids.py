"""Evenly spaced numbers, and grids of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.ir.expr import position
from lanewise.ir.failures import DomainError
from lanewise.ir.types import is_integer
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.elements import checked_dtype, convert
from lanewise.trace.everyday.library import defines, lying_along, weak
from lanewise.trace.flow import xp
from lanewise.trace.operands import as_array, sample
from lanewise.trace.scalars import from_index, to_shape, to_size
from lanewise.trace.table import FOR_COMPLEX, FUNCTIONS, SUBSCRIPTED, Function, call
from lanewise.trace.value import compute


@defines(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count, kind = from_index(to_size(num)), np.linspace(sample(start), sample(stop), 2).dtype
    first, last = xp.asarray(start, kind), xp.asarray(stop, kind)
    span, gaps = last - first, count - 1 if endpoint else count
    places, divisor = lying_along(xp.arange(count), 0, span.ndim + 1), call(max, gaps, 1)
    step = span / divisor
    vanishes = (step == 0).any()  # NumPy then divides first
    result = places.astype(kind) / xp.where(vanishes, xp.asarray(divisor, kind), 1)
    result = result * xp.where(vanishes, span, step) + first
    if endpoint:
        result = xp.where(places == divisor, last, result)
    result = np.moveaxis(result, 0, axis) if axis else result
    if dtype is not None:
        result = (np.floor(result) if is_integer(np.dtype(dtype)) else result).astype(dtype)
    return (result, step if gaps > 0 else math.nan) if retstep else result


@defines(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if xp.ndim(base):
        raise ValueError("Its base must be a scalar.")
    result = xp.power(base, _linspace(start, stop, num, endpoint, axis=axis))
    return result if dtype is None else result.astype(dtype)


@defines(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: int = 0
) -> Any:
    first, last, count = as_array(start), as_array(stop), from_index(to_size(num))
    check_none((first == 0) | (last == 0), "A geometric sequence can't include zero.", DomainError)
    kind = np.result_type(first.dtype, last.dtype, 1.0, np.dtype(dtype))
    sign = np.sign(first.astype(kind))
    first, last = first.astype(kind) / sign, last.astype(kind) / sign
    result = _logspace(np.log10(first), np.log10(last), count, endpoint)
    places = lying_along(xp.arange(count), 0, result.ndim)
    result = xp.where(places == count - 1, last, result) if endpoint else result
    result = np.moveaxis(xp.where(places == 0, first, result) * sign, 0, axis)
    return result.astype(kind if dtype is None else dtype)


@defines(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Its indexing must be 'xy' or 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [_on_axis(as_array(x).reshape(-1), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    whole = grids if sparse else xp.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in whole) if copy else whole


def _on_axis(vector: Any, axis: int, rank: int) -> Any:
    return lying_along(vector, axis, rank)[(None,) * axis]


@defines(np.ix_)
def _ix(*vectors: Any) -> Any:
    arrays = [as_array(vector) for vector in vectors]
    if any(array.ndim != 1 for array in arrays):
        raise ValueError("Each of its indices must have one axis.")
    picks = [xp.nonzero(array)[0] if array.dtype == bool else array for array in arrays]
    return tuple(_on_axis(pick, axis, len(picks)) for axis, pick in enumerate(picks))


@defines(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape, kind = to_shape(list(dimensions)), checked_dtype(dtype)

    def counted(size: Any) -> Array:
        return Array(compute("indices", [size], lambda place: convert(position(place[0]), kind)))

    grids = [_on_axis(counted(size), axis, len(shape)) for axis, size in enumerate(shape)]
    return tuple(grids) if sparse else _stacked(grids) if grids else xp.empty(0, kind)


def _stacked(grids: Sequence[Any]) -> Any:
    return np.stack(xp.broadcast_arrays(*grids)).copy()


@defines(np.fromfunction)
def _fromfunction(function: Function, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    return function(*_indices(shape, dtype), **keywords)


def _ends(key: Any) -> tuple[Any, Any, Any, Any]:
    """A slice's start, stop and step, and its count of points if an imaginary step gives that."""
    if not isinstance(key, slice) or key.stop is None:
        raise TypeError("It takes slices, each with a stop.")
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if not isinstance(step, complex) and np.asarray(sample(step)).dtype.kind != "c":
        return start, key.stop, step, None
    return start, key.stop, abs(step), call(int, abs(step))


def _grid(sparse: bool, key: Any) -> Any:
    slices = [_ends(each) for each in (key if isinstance(key, tuple | list) else [key])]
    if isinstance(key, slice) and slices[0][-1] is None:
        return xp.arange(*slices[0][:3])
    kind = np.result_type(0, *(sample(number) for each in slices for number in each[:3]))
    vectors = []
    for start, stop, step, count in slices:
        if count is not None:
            step = (stop - start) / call(max, count - 1, 1)
        elif is_integer(kind):
            count = -((start - stop) // step)
        else:
            count = call(math.ceil, (stop - start) / step)
        vectors.append((_indices([count], kind)[0] * step + start).astype(kind))
    if isinstance(key, slice):
        return vectors[0]
    grids = [_on_axis(vector, axis, len(vectors)) for axis, vector in enumerate(vectors)]
    return tuple(grids) if sparse else _stacked(grids)


def _joined(axis: int, rank: int, place: int, key: Any) -> Any:
    """A piece with too few axes gets more, and its own then start at `place`."""
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        given = [int(part) for part in items.pop(0).split(",")]
        axis, rank, place = *given, *(axis, rank, place)[len(given) :]
    pieces = [_sliced(item) if isinstance(item, slice) else weak(item) for item in items]
    kind = np.result_type(*map(sample, pieces))

    def shaped(piece: Any) -> Any:
        array = xp.asarray(piece, kind)
        missing = max(rank - array.ndim, 0)
        before = place if place >= 0 else place + missing + 1
        return array[(*[None] * before, ..., *[None] * (missing - before))] if missing else array

    return np.concatenate(list(map(shaped, pieces)), axis)


def _sliced(key: slice) -> Any:
    start, stop, step, count = _ends(key)
    return xp.arange(start, stop, step) if count is None else _linspace(start, stop, count)


def _subscripted(name: str, definition: Function) -> None:
    def subscript() -> None:
        """Its name in the table and in messages."""

    subscript.__module__, subscript.__qualname__ = "numpy", name
    SUBSCRIPTED[type(getattr(np, name))] = subscript
    FUNCTIONS[subscript] = FOR_COMPLEX[subscript] = definition


_subscripted("mgrid", functools.partial(_grid, False))
_subscripted("ogrid", functools.partial(_grid, True))
_subscripted("r_", functools.partial(_joined, 0, 1, -1))
_subscripted("c_", functools.partial(_joined, -1, 2, 0))
