"""Subscripts, and the gathers that arrays of indices make."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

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
from lanewise.trace.operands import (
    as_array,
    broadcast_shapes,
    broadcast_value,
    cast_value,
    deliver,
    elementwise,
    same_size,
    value_of,
)
from lanewise.trace.recording import recording
from lanewise.trace.records import field
from lanewise.trace.scalars import Integer, from_data, from_index
from lanewise.trace.shapes import flattened_if_no_axis, reshaped
from lanewise.trace.slicing import FromData, sliced
from lanewise.trace.source import located, unsupported
from lanewise.trace.table import call, implements
from lanewise.trace.ufuncs import where
from lanewise.trace.value import Place, Value, compute, with_entry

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
    return int(array) if array.scalar and is_integer(array.dtype) and _is_known(array) else array


def _keys(subscript: Any, *, binds: bool = True) -> list[Any]:
    """Unless it `binds`, an index from data is a gather, which keeps a kernel in one piece."""
    return [_key(key, binds=binds) for key in (subscript if isinstance(subscript, tuple) else (subscript,))]


def _is_known(array: Array) -> bool:
    return not array.depends_on_arguments and not array.origins


def _expanded(keys: Sequence[Any], array: Array) -> list[Any]:
    """With a key for every axis, and no Ellipsis."""
    missing = array.ndim - sum(key is not None and key is not ... for key in keys)
    gaps = [at for at, key in enumerate(keys) if key is ...] or [len(keys)]
    if missing < 0 or len(gaps) > 1:
        raise BoundsError(located(f"There are too many indices for the shape {spell_shape(array.extents)}."))
    return [*keys[: gaps[0]], *[WHOLE] * missing, *keys[gaps[0] + 1 :]]


def _clamped(index: Expr, size: Index) -> Expr:
    return op("max", op("min", index, position(size - 1).cast(index.dtype)), 0)


def _checked_positions(indices: Array, size: Index) -> Value:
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
    if _is_known(faulty):
        if faulty.constant("This index", "").any():
            raise BoundsError(located(problem))
    else:
        check_none(faulty, problem)
    return elementwise("index", inside, [indices], [kind]).value


def _gather(array: Array, positions: dict[int, Value], at: int) -> Array:
    """Index the axes in `positions`. Their broadcast shape goes before the `at`th of the other axes."""
    source = array.value
    block = broadcast_shapes(*(value.shape for value in positions.values()))
    others = [size for axis, size in enumerate(source.shape) if axis not in positions]

    def gathered(place: Place) -> list[Index]:
        within = place[at : at + len(block)]
        rest = iter((*place[:at], *place[at + len(block) :]))
        return [
            Computed(positions[axis].broadcast_at(within), size).index if axis in positions else next(rest)
            for axis, size in enumerate(source.shape)
        ]

    return _copied(source, [*others[:at], *block, *others[at:]], gathered)


def _copied(source: Value, shape: Sequence[Index], gathered: Callable[[Place], Sequence[Index]]) -> Array:
    if is_opaque(source.dtype):  # each field is gathered when it is used
        return Array(source.remap(shape, gathered), scalar=True)
    return Array(compute("take", shape, lambda place: source.at(gathered(place))), scalar=True, permuted=True)


def _advanced(array: Array, keys: Sequence[Any]) -> Array:
    # Beside an array, an integer counts as one when NumPy decides where the gathered axes go.
    picked = [at for at, key in enumerate(keys) if isinstance(key, Array) or _is_integer(key)]
    adjacent = picked[-1] - picked[0] < len(picked)
    if any(isinstance(key, Array) and key.dtype == boolean for key in keys):
        raise unsupported("Selecting with a mask", "Its size depends on the data. Use np.where(mask, a, b).")
    expanded = _expanded(keys, array)
    view = sliced(array, [WHOLE if isinstance(key, Array) else key for key in expanded])
    remaining = [key for key in expanded if not _is_integer(key)]
    positions = {
        axis: _checked_positions(key, view.extents[axis])
        for axis, key in enumerate(remaining)
        if isinstance(key, Array)
    }
    first = next(at for at, key in enumerate(expanded) if isinstance(key, Array) or _is_integer(key))
    return _gather(view, positions, first if adjacent else 0)


@implements(operator.getitem)
def _getitem(array: Array, subscript: Any) -> Array:
    if isinstance(subscript, str):
        return field(array, subscript)
    keys = _keys(subscript, binds=not recording().is_pure or recording().lessons.binds)
    if arrays := [key for key in keys if isinstance(key, Array)]:
        gathered = _advanced(array, keys)
        if gathered.ndim and all(key.scalar for key in arrays):  # to NumPy these are plain integers
            return array.read_only_view(gathered, lambda later: _advanced(later, keys), PICKED)
        return gathered
    view = sliced(array, _expanded(keys, array))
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


@implements(operator.setitem)
def _setitem(array: Array, subscript: Any, item: Any) -> None:
    keys = [] if isinstance(subscript, str) else _keys(subscript)
    if any(isinstance(key, Array) for key in keys):
        _assign_where(array, keys, item)
        return
    target = field(array, subscript) if isinstance(subscript, str) else sliced(array, _expanded(keys, array))
    is_scalar = isinstance(item, np.generic) or (isinstance(item, Array) and item.scalar)
    if is_scalar and target.dtype.kind == "i" and item.dtype.kind in "iuf":
        # NumPy stores one in a signed type as it does a Python number, which must fit.
        item = item if np.can_cast(item.dtype, target.dtype) else call(int, item)
    target.assign(stored(item, target.extents, target.dtype))


def _assign_where(array: Array, keys: Sequence[Any], item: Any) -> None:
    mask = keys[0]
    if len(keys) > 1 or mask.dtype != boolean or np.ndim(item):
        raise unsupported("Assigning through an array of indices", "Assign to slices, or use np.where.")
    problem = f"A mask of {spell_shape(mask.extents)} doesn't fit the shape {spell_shape(array.extents)}."
    if mask.ndim > array.ndim:
        raise ShapeError(located(problem))
    for own, size in zip(mask.extents, array.extents, strict=False):
        same_size(own, size, problem)
    aligned = mask[(..., *[None] * (array.ndim - mask.ndim))]
    array.assign(where(aligned, Array(stored(item, (), array.dtype)), array).value)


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
    positions = _checked_positions(picks, size)

    def gathered(place: Place) -> Place:
        return with_entry(
            source.broadcast_place(place), along, Computed(positions.broadcast_at(place), size).index
        )

    return _copied(source, shape, gathered)
