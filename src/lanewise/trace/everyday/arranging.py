"""Moving elements about: turning, joining, cutting and resizing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.errors import BoundsError
from lanewise.ir.expr import Expr, guard
from lanewise.ir.index import ZERO, Index, greatest, locals_in, product
from lanewise.ir.types import int64
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import along, defines, is_sequence
from lanewise.trace.flow import bounded, xp
from lanewise.trace.operands import as_array, broadcast_shapes
from lanewise.trace.recording import sizes
from lanewise.trace.records import rearrange
from lanewise.trace.scalars import from_index, is_negative, one_or_many, to_index, to_shape
from lanewise.trace.shapes import flattened_if_no_axis, with_rank
from lanewise.trace.table import call, constants_of
from lanewise.trace.value import Place, Value, compute, with_entry


@defines(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        return _roll(array.ravel(), shift, 0).reshape(array.shape)
    shifts, axes = one_or_many(shift), normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    totals: dict[int, Index] = {}
    for at, number in np.broadcast(axes, range(len(shifts))):
        totals[at] = totals.get(at, ZERO) + to_index(shifts[number])
    value = array.value
    for at, total in totals.items():
        value = rearrange([value], functools.partial(_rolled, at, _kept(total, array.extents[at])))
    return Array(value, permuted=array.permuted)


def _kept(shift: Index, size: Index) -> Index:
    """How many elements move towards the end without wrapping round."""
    if shift.value is not None and size.value is None and sizes().expected(size - abs(shift.value), ">="):
        sizes().decide(size - abs(shift.value), ">=")  # which makes far simpler loops than a remainder
        return size - shift if shift.value >= 0 else -shift
    return size - shift % greatest(size, 1)


def _rolled(axis: int, kept: Index, value: Value) -> Value:
    def element(place: Place) -> Expr:
        wrapped = place[axis] + kept
        moved = wrapped - value.shape[axis]
        return guard(moved, *(value.at(with_entry(place, axis, at)) for at in (wrapped, moved)))

    return compute("roll", value.shape, element)


@defines(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    rank = xp.ndim(a)
    source, before = normalize_axis_index(axis, rank), start + rank if start < 0 else start
    return xp.moveaxis(a, source, normalize_axis_index(before, rank + 1) - (source < before))


@defines(np.flipud)
def _flipud(m: Any) -> Any:
    return xp.flip(m, 0)


@defines(np.fliplr)
def _fliplr(m: Any) -> Any:
    return xp.flip(m, 1)


@defines(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, xp.ndim(m))
    turns = int(k % 4)
    flipped = xp.flip(m, [(), (second,), (first, second), (first,)][turns])
    return flipped.swapaxes(first, second) if turns % 2 else flipped


def _with_three_axes(a: Any) -> Any:
    array = with_rank(a, 2)
    return array[..., None] if array.ndim == 2 else array


def _each_with(shaped: Any, *arrays: Any) -> Any:
    return shaped(arrays[0]) if len(arrays) == 1 else tuple(map(shaped, arrays))


defines(np.atleast_1d)(functools.partial(_each_with, functools.partial(with_rank, rank=1)))
defines(np.atleast_2d)(functools.partial(_each_with, functools.partial(with_rank, rank=2)))
defines(np.atleast_3d)(functools.partial(_each_with, _with_three_axes))


@defines(np.broadcast_shapes)
def _broadcast_shapes(*shapes: Any) -> Any:
    return tuple(map(from_index, broadcast_shapes((), *map(to_shape, shapes))))


@defines(np.broadcast_arrays)
def _broadcast_arrays(*items: Any) -> Any:
    arrays = [xp.asarray(item) for item in items]
    shape = broadcast_shapes((), *(array.extents for array in arrays))
    return tuple(
        a if a.extents == shape else np.broadcast_to(a, list(map(from_index, shape))) for a in arrays
    )


@defines(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return xp.concatenate([arr, values], axis)


@defines(np.dstack)
def _dstack(tup: Any) -> Any:
    return xp.concatenate(list(map(_with_three_axes, tup)), 2)


@defines(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return xp.concatenate([each if xp.ndim(each) > 1 else with_rank(each, 2).T for each in tup], 1)


@defines(np.block)
def _block(arrays: Any) -> Any:
    def leaves(part: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(part, tuple) or (type(part) is list and not part):
            raise TypeError("It takes lists that aren't empty.")
        is_list = type(part) is list
        return (
            [leaf for each in part for leaf in leaves(each, depth + 1)]
            if is_list
            else [(depth, xp.ndim(part))]
        )

    depths, ranks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("Its lists must be nested to one depth.")

    def joined(part: Any, left: int) -> Any:
        if not left:
            return with_rank(part, max(*depths, *ranks))
        return xp.concatenate([joined(each, left - 1) for each in part], -left)

    return xp.array(joined(arrays, depths[0]))


@defines(np.unstack)
def _unstack(x: Any, /, *, axis: int = 0) -> Any:
    return tuple(xp.moveaxis(x, axis, 0))


@defines(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    cuts = indices_or_sections
    if not is_sequence(cuts):
        if (count := int(cuts)) < 1:
            raise ValueError("It needs one section or more.")
        each, extra = divmod(xp.size(ary, axis), count)
        cuts = [each * part + call(min, part, extra) for part in range(1, count)]
    return xp.split(ary, cuts, axis)


@defines(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return xp.split(ary, indices_or_sections, int(xp.ndim(ary) > 1))


@defines(np.vsplit)
def _vsplit(ary: Any, indices_or_sections: Any) -> Any:
    normalize_axis_index(1, xp.ndim(ary))
    return xp.split(ary, indices_or_sections)


@defines(np.dsplit)
def _dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return xp.split(ary, indices_or_sections, 2)


def _place(key: Any, size: Index, beyond: int) -> Any:
    """A position that may count from the end, and may be `beyond` past the last element."""
    index = to_index(key)
    for margin in (index + size, size - 1 + beyond - index):
        sizes().require(margin, ">=", "An index is out of bounds for its axis.", BoundsError)
    if not locals_in(index):
        return from_index(index + size if is_negative(index) else index)
    at, length = from_index(index), from_index(size)
    return bounded(xp.where(at < 0, at + length, at), 0, length - 1 + beyond)


@defines(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, at = flattened_if_no_axis(arr, axis)
    if isinstance(obj, slice):
        obj = range(*obj.indices(int(array.shape[at])))
    if not is_sequence(obj):
        place = _place(obj, array.extents[at], 0)
        return xp.concatenate([array[along(at, slice(place))], array[along(at, slice(place + 1, None))]], at)
    if not (isinstance(obj, Array) and obj.depends_on_arguments):
        return array.take(np.delete(np.arange(int(array.shape[at])), constants_of(obj, "np.delete")), at)
    kept = xp.ones(array.shape[at], bool)
    kept[obj] = False
    return array[along(at, kept)]


def _inserted(array: Array, places: Array, added: Any, at: int) -> Any:
    """`np.insert` at a vector of places. `added` has an entry on axis `at` for each."""
    size, count = array.shape[at], places.shape[0]
    wide = places.astype(int64, casting="same_kind")
    check_none((wide < -size) | (wide > size), "An index is out of bounds for its axis.", BoundsError)
    wide = xp.where(wide < 0, wide + size, wide)
    wide[wide.argsort(kind="stable")] += xp.arange(count)
    is_old = xp.ones(size + count, bool)
    is_old[wide] = False
    order = is_old.cumsum() - 1
    order[wide] = size + xp.arange(count)
    return xp.concatenate([array, added], at).take(order, at)


@defines(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, at = flattened_if_no_axis(arr, axis)
    added, is_one = (
        xp.array(values, array.dtype, ndmin=array.ndim),
        not isinstance(obj, slice) and xp.size(obj) == 1,
    )
    if is_one and not is_sequence(obj):
        added = np.moveaxis(added, 0, at)

    def spread(count: Any) -> Any:
        return np.broadcast_to(added, (*array.shape[:at], count, *array.shape[at + 1 :]))

    if is_one:
        place = _place(obj[0] if is_sequence(obj) else obj, array.extents[at], 1)
        ends = array[along(at, slice(place))], array[along(at, slice(place, None))]
        return xp.concatenate([ends[0], spread(added.shape[at]), ends[1]], at)
    if isinstance(obj, Array) and obj.depends_on_arguments:
        places = xp.flatnonzero(obj) if obj.dtype == bool else obj
        return _inserted(array, places, spread(places.size), at)
    size, places = int(array.shape[at]), constants_of(obj, "np.insert at a list of run-time places")
    count = len(np.insert(np.arange(size), places, 0)) - size
    order = np.insert(np.arange(size), places, np.arange(size, size + count))
    return xp.concatenate([array, spread(count)], at).take(order, at)


@defines(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    array = as_array(filt)
    if array.ndim != 1 or trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError("It takes a vector, and trims 'f', 'b' or 'fb'.")
    places, kept = xp.arange(array.size), array != 0
    start = xp.where(kept, places, array.size).min(initial=array.size) if "f" in trim.lower() else None
    return array[start : xp.where(kept, places + 1, 0).max(initial=0) if "b" in trim.lower() else None]


@defines(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    flat, shape = as_array(a).ravel(), to_shape(new_shape)
    (size,), count = flat.extents, product(shape)
    if not sizes().decide(size - 1, ">=", guess=True):
        return xp.zeros(new_shape, flat.dtype)
    repeated = Array(flat.value.remap([count], lambda place: [place[0] % size]))
    return repeated.reshape(new_shape)
