"""Subscripts, and the gathers that arrays of indices make."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.errors import BoundsError, ShapeError
from lanewise.ir.expr import Computed, Expr, op, position
from lanewise.ir.index import ONE, Index, at_least
from lanewise.ir.types import DType, boolean, int32, int64, is_integer, limits
from lanewise.trace.array import PICKED, Array
from lanewise.trace.assumptions import spell, spell_shape
from lanewise.trace.checks import check_none
from lanewise.trace.choices import Choice
from lanewise.trace.elements import is_opaque
from lanewise.trace.masks import selection_of
from lanewise.trace.operands import (
    as_array,
    broadcast_shapes,
    broadcast_value,
    cast_value,
    deliver,
    elementwise,
    value_of,
)
from lanewise.trace.recording import recording, sizes
from lanewise.trace.records import field
from lanewise.trace.scalars import Integer, from_data, from_index
from lanewise.trace.shapes import flattened_if_no_axis, reshaped
from lanewise.trace.slicing import FromData, sliced
from lanewise.trace.source import located
from lanewise.trace.table import call, implements
from lanewise.trace.value import Place, Shape, Value, compute, of_data, stretched, with_entry

WHOLE = slice(None)


def _is_integer(key: Any) -> bool:
    return isinstance(key, int | np.integer | Integer | FromData) and not isinstance(key, bool)


def _key(key: Any, *, binds: bool) -> Any:
    """Slices, integers, None and Ellipsis as they are, and anything else as an array."""
    if key is None or key is ... or isinstance(key, slice) or _is_integer(key):
        return key
    array = key.as_usual() if isinstance(key, Choice) else as_array(key)
    if array.scalar and binds and (value := from_data(array)) is not None:
        return FromData(value)
    return int(array) if array.scalar and is_integer(array.dtype) and is_fixed(array) else array


def keys_of(subscript: Any, *, binds: bool = True) -> list[Any]:
    """Unless it `binds`, an index from data is a gather, which keeps a kernel in one piece."""
    return [_key(key, binds=binds) for key in (subscript if isinstance(subscript, tuple) else (subscript,))]


def is_fixed(array: Array) -> bool:
    """Whether its contents are known when compiling, and the same for every call."""
    return not array.depends_on_arguments and not array.origins


def _is_mask(key: Any) -> bool:
    return isinstance(key, Array) and key.dtype == boolean


def _axes_taken(key: Any) -> int:
    return int(key.ndim) if _is_mask(key) else int(key is not None and key is not ...)


def expanded(keys: Sequence[Any], array: Array) -> list[Any]:
    """With a key for every axis, and no Ellipsis."""
    missing = array.ndim - sum(map(_axes_taken, keys))
    gaps = [at for at, key in enumerate(keys) if key is ...] or [len(keys)]
    if missing < 0 or len(gaps) > 1:
        raise BoundsError(located(f"There are too many indices for the shape {spell_shape(array.extents)}."))
    return [*keys[: gaps[0]], *[WHOLE] * missing, *keys[gaps[0] + 1 :]]


def _clamped(index: Expr, size: Index) -> Expr:
    return op("max", op("min", index, position(size - 1).cast(index.dtype)), 0)


def checked_positions(indices: Array, size: Index) -> Value:
    """int64 positions in `range(size)`. An index outside it stops the kernel."""
    if not is_integer(indices.dtype) and indices.size != 0:
        raise BoundsError(located(f"Indices must be integers, and these are {indices.dtype}."))
    low, high = limits(indices.dtype if is_integer(indices.dtype) else int64)
    if low == 0 and at_least(size, high + 1):
        return cast_value(indices.value, int64)

    def outside(index: Expr) -> Expr:
        return (index < (position(-size) if low else 0)) | (index >= position(size))

    def inside(index: Expr) -> Expr:
        wrapped = op("select", index < 0, index + position(size).cast(kind), index) if low else index
        return _clamped(wrapped, size).cast(int64)

    kind = int32 if high <= limits(int32)[1] and at_least(limits(int32)[1], size) else int64  # more lanes

    faulty = elementwise("outside", outside, [indices], [int64])
    problem = f"An index is out of bounds for an axis of size {spell(size)}."
    if is_fixed(faulty):
        if faulty.constant("This index", "").any():
            raise BoundsError(located(problem))
    else:
        check_none(faulty, problem)
    return elementwise("index", inside, [indices], [kind]).value


class Picks(NamedTuple):
    """A subscript that has arrays. They pick from `axes` of `view`, and take the shape `block` together."""

    view: Array
    axes: tuple[int, ...]
    block: Shape
    at: int  # the block goes before this one of the other axes
    indices: Callable[[Place], Place]  # on `axes`, for a place in the block

    @property
    def shape(self) -> Shape:
        others = [size for axis, size in enumerate(self.view.extents) if axis not in self.axes]
        return *others[: self.at], *self.block, *others[self.at :]

    def source(self, place: Place) -> Place:
        """The place in the view for one in `shape`."""
        end = self.at + len(self.block)
        picked = dict(zip(self.axes, self.indices(place[self.at : end]), strict=True))
        rest = iter((*place[: self.at], *place[end:]))
        return tuple(picked[axis] if axis in picked else next(rest) for axis in range(self.view.ndim))


class Subscript(NamedTuple):
    """One with arrays, after its slices and integers are applied."""

    view: Array
    arrays: dict[int, Array]  # by the first axis that each takes
    at: int

    def picks(self) -> Picks:
        parts = [self._part(*pair) for pair in self.arrays.items()]
        axes = tuple(first + more for first, key in self.arrays.items() for more in range(_axes_taken(key)))

        def indices(place: Place) -> Place:
            return tuple(index for shape, part in parts for index in part(_within(shape, place)))

        return Picks(self.view, axes, broadcast_shapes(*(shape for shape, _ in parts)), self.at, indices)

    def _part(self, axis: int, key: Array) -> tuple[Shape, Callable[[Place], Place]]:
        if _is_mask(key) and not is_fixed(key):
            selection = selection_of(key.value)
            return (selection.count,), lambda place: selection.place(place[0])
        if _is_mask(key):
            positions = [of_data(each) for each in np.nonzero(key.constant("This mask", ""))]
        else:
            positions = [checked_positions(key, self.view.extents[axis])]
        pairs = list(zip(positions, self.view.extents[axis:], strict=False))
        return positions[0].shape, lambda place: tuple(
            Computed(each.at(place), size).index for each, size in pairs
        )


def _within(shape: Shape, place: Place) -> Place:
    return tuple(map(stretched, place[len(place) - len(shape) :], shape))


def gathered(source: Value, shape: Sequence[Index], where: Callable[[Place], Sequence[Index]]) -> Array:
    if is_opaque(source.dtype):  # each field is gathered when it is used
        return Array(source.remap(shape, where), scalar=True)
    return Array(compute("take", shape, lambda place: source.at(where(place))), scalar=True, permuted=True)


def with_arrays(array: Array, keys: Sequence[Any]) -> Subscript:
    # Beside an array, an integer counts as one when NumPy decides where the gathered axes go.
    picked = [at for at, key in enumerate(keys) if isinstance(key, Array) or _is_integer(key)]
    adjacent = picked[-1] - picked[0] < len(picked)
    basic, arrays = list[Any](), dict[int, Array]()
    keys = expanded(keys, array)
    for key in keys:
        if not isinstance(key, Array):
            basic.append(key)
            continue
        is_flag = _is_mask(key) and not key.ndim  # it selects from a new axis
        arrays[sum(not _is_integer(each) for each in basic)] = key[None] if is_flag else key
        basic += [None] if is_flag else [WHOLE] * _axes_taken(key)
    view = sliced(array, basic)
    for axis, mask in (pair for pair in arrays.items() if _is_mask(pair[1])):
        problem = f"A mask of {spell_shape(mask.extents)} doesn't fit the shape {spell_shape(array.extents)}."
        for own, size in zip(mask.extents, view.extents[axis:], strict=False):
            sizes().require(own - size, "==", problem, BoundsError)
    first = next(at for at, key in enumerate(keys) if isinstance(key, Array) or _is_integer(key))
    return Subscript(view, arrays, first if adjacent else 0)


def _advanced(array: Array, keys: Sequence[Any]) -> Array:
    subscript = with_arrays(array, keys)
    picks = subscript.picks()
    result = gathered(picks.view.value, picks.shape, picks.source)
    # NumPy puts the picked axes first in memory, in the order of the indices, and the others as they were.
    result.permuted &= picks.at > 0 or any(each.permuted for each in (picks.view, *subscript.arrays.values()))
    return result


@implements(operator.getitem)
def _getitem(array: Array, subscript: Any) -> Array:
    if isinstance(subscript, str):
        return field(array, subscript)
    keys = keys_of(subscript, binds=not recording().is_pure or recording().lessons.binds)
    if arrays := [key for key in keys if isinstance(key, Array)]:
        picked = _advanced(array, keys)
        if picked.ndim and all(
            key.scalar and not _is_mask(key) for key in arrays
        ):  # to NumPy these are plain integers
            return array.read_only_view(picked, lambda later: _advanced(later, keys), PICKED)
        return picked
    view = sliced(array, expanded(keys, array))
    if view.ndim or any(key is ... for key in keys):
        return view
    if not view.dtype.names:
        return Array(view.value, scalar=True)
    view.scalar = True  # a record is the one scalar that stays a view
    return view


def stored(item: Any, shape: Sequence[Index], dtype: DType) -> Value:
    """What assigning `item` puts in an array."""
    value = cast_value(value_of(item, dtype), dtype)
    extra = value.ndim - len(shape)
    if extra > 0 and all(size == 1 for size in value.shape[:extra]):
        value = reshaped(value, value.shape[extra:])
    return broadcast_value(value, tuple(shape))


def assign_basic(array: Array, subscript: str | Sequence[Any], item: Any) -> None:
    """To a field, or by keys that have no array."""
    is_field = isinstance(subscript, str)
    target = field(array, str(subscript)) if is_field else sliced(array, expanded(subscript, array))
    is_scalar = isinstance(item, np.generic) or (isinstance(item, Array) and item.scalar)
    if is_scalar and target.dtype.kind == "i" and item.dtype.kind in "iuf":
        # NumPy stores one in a signed type as it does a Python number, which must fit.
        item = item if np.can_cast(item.dtype, target.dtype) else call(int, item)
    target.assign(stored(item, target.extents, target.dtype))


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    array, along = flattened_if_no_axis(a, axis)
    size = from_index(array.extents[along])
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError("Its mode must be 'raise', 'clip' or 'wrap'.")
    if mode != "raise":
        wide = as_array(indices).astype(int64, casting="same_kind")
        indices = wide % size if mode == "wrap" else call(np.clip, wide, 0, size - 1)
    taken = array[(*[WHOLE] * along, indices)]
    return deliver(taken if taken.scalar else taken.copy(), out)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    array, along = flattened_if_no_axis(arr, axis)
    picks, source = as_array(indices), array.value
    if picks.ndim != array.ndim:
        shapes = f"{spell_shape(picks.extents)} and {spell_shape(array.extents)}"
        raise ShapeError(located(f"The indices and the array need as many axes, and are {shapes}."))
    size = source.shape[along]
    shape = broadcast_shapes(picks.extents, with_entry(source.shape, along, ONE))
    positions = checked_positions(picks, size)

    def picked(place: Place) -> Place:
        return with_entry(
            source.broadcast_place(place), along, Computed(positions.broadcast_at(place), size).index
        )

    return gathered(source, shape, picked)
