"""Views that rearrange an array's axes."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.errors import ShapeError
from lanewise.ir.expr import dense_strides, offset_of, unravel
from lanewise.ir.index import ONE, Index, product
from lanewise.trace.array import Array
from lanewise.trace.assumptions import spell_shape
from lanewise.trace.operands import as_array, broadcast_value, is_usually_one
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import from_index, one_or_many, to_index, to_shape
from lanewise.trace.source import located
from lanewise.trace.table import call, implements
from lanewise.trace.value import Place, Shape, Value, inverse_of, transposed


def _runs(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    cuts = [(0, 0)]
    for end in range(1, len(old)):
        done, start = cuts[-1]
        count = product(old[done:end])
        stop = next((stop for stop in range(start, len(new) + 1) if product(new[start:stop]) == count), None)
        if stop is not None and count != 0:
            cuts.append((end, stop))
    cuts.append((len(old), len(new)))
    return [(slice(a, b), slice(c, d)) for (a, c), (b, d) in itertools.pairwise(cuts)]


def reshaped(value: Value, shape: Shape) -> Value:
    def source(place: Place) -> list[Index]:
        return [
            index
            for old, new in _runs(value.shape, shape)
            for index in unravel(offset_of(place[new], dense_strides(shape[new])), value.shape[old])
        ]

    return value.remap(shape, source)


def _never_copied(array: Array, shape: Shape) -> bool:
    """NumPy can always split axes in place, but merges them only if they are adjacent in memory."""
    runs = (array.extents[old] for old, _ in _runs(array.extents, shape))
    return not (array.permuted or array.strided) or all(sum(size != 1 for size in run) <= 1 for run in runs)


def _reshape_view(array: Array, shape: Shape, *, may_copy: bool = False) -> Array:
    if array.scalar and not shape:
        return array
    return array.viewed(
        lambda value: reshaped(value, shape),
        lambda parent, value: reshaped(value, parent.shape),
        certain=not may_copy and _never_copied(array, shape),
    )


def _is_column_major(order: str) -> bool:
    if order not in ("C", "F"):
        raise ValueError("Its order must be 'C' or 'F'.")
    return order == "F"


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    array = as_array(a)
    if _is_column_major(order):
        return _transpose(_reshape(_transpose(array), one_or_many(shape)[::-1], copy=copy))
    wanted = [to_index(size) for size in one_or_many(shape)]
    problem = f"The shape {spell_shape(array.extents)} can't be reshaped to {spell_shape(wanted)}."
    count = sizes().simplify(product(array.extents))
    given = product(to_shape([from_index(size) for size in wanted if size != -1]))
    if wanted.count(-ONE) > 1 or (-ONE in wanted and given == 0):
        raise ShapeError(located(problem))
    extents = tuple(count // given if size == -1 else size for size in wanted)
    sizes().require(product(extents) - count, "==", problem)
    return _reshape_view(array.copy() if copy else array, extents)


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Array:
    """Unlike `reshape`, it copies a vector that has gaps."""
    array = _transpose(a) if _is_column_major(order) else as_array(a)
    return _reshape_view(array, _reshape(array, array.size).extents, may_copy=array.strided)


class _Flat(Array):
    """`a.flat`, whose slices are copies."""

    def __getitem__(self, key: Any) -> Any:
        return call(operator.getitem, self, key).copy()


@implements(np.ndarray.flat)
def _flat(array: Array) -> Array:
    """Unlike a reshape, it shares writes whatever the strides."""
    shape = (product(array.extents),)
    flat = array.viewed(
        lambda value: reshaped(value, shape), lambda parent, value: reshaped(value, parent.shape)
    )
    object.__setattr__(flat, "__class__", _Flat)
    return flat


def flattened_if_no_axis(a: Any, axis: Any) -> tuple[Array, int]:
    array = as_array(a)
    if axis is None or not array.ndim:
        array = _ravel(array)
    return array, normalize_axis_index(int(axis or 0), array.ndim)


@implements(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Array:
    array = as_array(a)
    if axis is None:
        extents = enumerate(array.extents)
        axis = [at for at, size in extents if sizes().decide(size - 1, "==", guess=is_usually_one(size))]
    dropped = normalize_axis_tuple(axis, array.ndim)
    for at in dropped:
        sizes().require(
            array.extents[at] - 1, "==", f"Axis {at} of {spell_shape(array.extents)} isn't of size 1."
        )
    return _reshape_view(array, tuple(size for at, size in enumerate(array.extents) if at not in dropped))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array = as_array(a)
    array = Array(array.value) if array.scalar else array
    rank = array.ndim + len(one_or_many(axis))
    added, kept = normalize_axis_tuple(axis, rank), iter(array.extents)
    return _reshape_view(array, tuple(ONE if at in added else next(kept) for at in range(rank)))


def with_rank(a: Any, rank: int) -> Array:
    array = as_array(a)
    return expand_dims(array, range(rank - array.ndim)) if array.ndim < rank else array


@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Array:
    array = as_array(a)
    order = normalize_axis_tuple(range(array.ndim)[::-1] if axes is None else axes, array.ndim)
    if len(order) != array.ndim:
        raise ShapeError(located(f"The axes {order} don't fit the shape {spell_shape(array.extents)}."))
    if array.scalar:
        return array
    return array.viewed(
        lambda value: transposed(value, order),
        lambda _, value: transposed(value, inverse_of(order)),
        permuted=True,
    )


@implements(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    array = as_array(a)
    first, second = (normalize_axis_index(axis, array.ndim) for axis in (axis1, axis2))
    return _transpose(array, [{first: second, second: first}.get(at, at) for at in range(array.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Any) -> Array:
    return _swapaxes(x, -2, -1)


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    moved, to = (normalize_axis_tuple(axes, array.ndim) for axes in (source, destination))
    placed = dict(zip(to, moved, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in moved)
    return _transpose(array, [placed[at] if at in placed else next(others) for at in range(array.ndim)])


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    flipped = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if at in flipped else 1) for at in range(array.ndim))]


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Array:
    extents = to_shape(shape)
    return as_array(array).viewed(lambda value: broadcast_value(value, extents), strided=True)


@implements(sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    array, window = as_array(x), to_shape(window_shape)
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim, allow_duplicate=True)
    problem = f"A window of {spell_shape(window)} doesn't fit the shape {spell_shape(array.extents)}."
    if len(axes) != len(window):
        raise ShapeError(located(problem))
    starts = list(array.extents)
    for at, size in zip(axes, window, strict=True):
        sizes().require(starts[at] - size, ">=", problem)
        starts[at] -= size - 1

    def source(place: Place) -> list[Index]:
        indices = list(place[: array.ndim])
        for at, offset in zip(axes, place[array.ndim :], strict=True):
            indices[at] += offset
        return indices

    return array.viewed(lambda value: value.remap([*starts, *window], source), permuted=True)


@implements(np.shape)
def _shape(a: Any) -> tuple[Any, ...]:
    return as_array(a).shape


@implements(np.ndim)
def _ndim(a: Any) -> int:
    return as_array(a).ndim


@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    return array.size if axis is None else array.shape[operator.index(axis)]
