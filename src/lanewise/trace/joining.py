"""Arrays made by joining, cutting, repeating or unpacking others."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lanewise.errors import ShapeError
from lanewise.ir.expr import Expr, guard, position
from lanewise.ir.index import ZERO, Index
from lanewise.ir.types import uint8
from lanewise.trace.array import Array
from lanewise.trace.assumptions import spell, spell_shape
from lanewise.trace.elements import storable_dtype
from lanewise.trace.indexing import WHOLE
from lanewise.trace.operands import as_array, cast_value, deliver, derived, same_size
from lanewise.trace.padding import pad
from lanewise.trace.recording import sizes
from lanewise.trace.records import rearrange
from lanewise.trace.scalars import from_index, one_or_many, to_shape, to_size
from lanewise.trace.shapes import expand_dims, flattened_if_no_axis, with_rank
from lanewise.trace.source import located
from lanewise.trace.table import call, implements
from lanewise.trace.value import Place, Value, compute, with_entry


def _joined(axis: int, *values: Value) -> Value:
    starts = list(itertools.accumulate((value.shape[axis] for value in values), initial=ZERO))

    def element(place: Place, first: int, stop: int) -> Expr:
        if stop - first == 1:
            within = ZERO if values[first].shape[axis] == 1 else place[axis] - starts[first]
            return values[first].at(with_entry(place, axis, within))
        middle = (first + stop) // 2
        return guard(
            place[axis] - starts[middle], element(place, first, middle), element(place, middle, stop)
        )

    shape = with_entry(values[0].shape, axis, starts[-1])
    return compute("concatenate", shape, lambda place: element(place, 0, len(values)))


@implements(np.concatenate)
def _concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    pieces = [as_array(item).ravel() if axis is None else as_array(item) for item in arrays]
    samples = [np.empty(0, piece.dtype) for piece in pieces]
    kind = storable_dtype(np.concatenate(samples, dtype=dtype, casting=casting).dtype)
    first = pieces[0]
    along = normalize_axis_index(int(axis or 0), first.ndim)
    for piece in pieces[1:]:
        problem = f"The shapes {spell_shape(first.extents)} and {spell_shape(piece.extents)} can't be joined."
        if piece.ndim != first.ndim:
            raise ShapeError(located(problem))
        for own, size in zip(with_entry(piece.extents, along), with_entry(first.extents, along), strict=True):
            same_size(size, own, problem)
    filled = [piece for piece in pieces if piece.extents[along] != 0] or [first]
    values = [cast_value(piece.value, kind) for piece in filled]
    return deliver(derived(rearrange(values, functools.partial(_joined, along)), *pieces), out, casting)


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0, out: Any = None, **keywords: Any) -> Array:
    return _concatenate([expand_dims(item, axis) for item in arrays], axis, out, **keywords)


@implements(np.hstack)
def _hstack(tup: Any, **keywords: Any) -> Array:
    pieces = [with_rank(item, 1) for item in tup]
    return _concatenate(pieces, min(pieces[0].ndim - 1, 1), **keywords)


@implements(np.vstack)
def _vstack(tup: Any, **keywords: Any) -> Array:
    return _concatenate([with_rank(item, 2) for item in tup], **keywords)


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    array = as_array(ary)
    along = normalize_axis_index(axis, array.ndim)
    cuts = indices_or_sections
    if not isinstance(cuts, Sequence) and not np.ndim(cuts):
        count, size = int(cuts), array.extents[along]
        problem = f"An axis of size {spell(size)} doesn't split into {count} equal parts."
        if count < 1:
            raise ShapeError(located(problem))
        sizes().require(size % count, "==", problem)
        ends = (from_index(size // count * part) for part in range(count + 1))
    else:
        ends = (end for end in (None, *cuts, None))
    return [array[(*[WHOLE] * along, slice(*pair))] for pair in itertools.pairwise(ends)]


def repeated_evenly(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, along = flattened_if_no_axis(a, axis)
    size = array.extents[along]
    count = to_size(repeats)
    shape = with_entry(array.extents, along, size * count)
    return Array(array.value.remap(shape, lambda place: with_entry(place, along, place[along] // count)))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Array:
    array = with_rank(A, len(one_or_many(reps)))
    counts = to_shape([1] * (array.ndim - len(one_or_many(reps))) + list(one_or_many(reps)))
    shape = [size * count for size, count in zip(array.extents, counts, strict=True)]

    def source(place: Place) -> list[Index]:
        return [
            at if count == 1 else at % size
            for at, size, count in zip(place, array.extents, counts, strict=True)
        ]

    return Array(array.value.remap(shape, source))


@implements(np.unpackbits)
def _unpackbits(a: Any, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    array, along = flattened_if_no_axis(a, axis)
    if array.dtype != uint8 or bitorder not in ("big", "little"):
        raise TypeError("It takes a uint8 array, and a bitorder of 'big' or 'little'.")
    value = array.value

    def bit(place: Place) -> Expr:
        within = place[along] % 8
        shift = position(7 - within if bitorder == "big" else within).cast(uint8)
        return value.at(with_entry(place, along, place[along] // 8)) >> shift & 1

    result = Array(compute("unpackbits", with_entry(value.shape, along, value.shape[along] * 8), bit))
    if count is None:
        return result
    missing = call(max, count - result.shape[along], 0)
    widths = [(0, missing if axis == along else 0) for axis in range(array.ndim)]
    return pad(result[(*[WHOLE] * along, slice(count))], widths)
