"""Calling the user's function for each element or each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lanewise.trace.everyday.library import defines, is_sequence
from lanewise.trace.flow import steered, xp
from lanewise.trace.operands import as_array
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import to_index
from lanewise.trace.table import Function, implements
from lanewise.trace.watch.calls import callee


def _require_some(count: Any) -> None:
    sizes().require(to_index(count) - 1, ">=", "With no elements, no call tells the result's type.")


@steered
def _filled(results: Any, start: int, function: Function, *columns: Any) -> None:
    """All that `function` uses is passed to it, since a loop can't see into the closures of this package."""
    for at in range(start, len(results[0])):
        _store(results, at, function(at, *columns))


def _store(results: list[Any], at: Any, values: Any) -> None:
    for result, value in zip(results, values, strict=True):
        result[at] = value


@defines(np.apply_along_axis)
def _apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    array = as_array(arr)
    at = normalize_axis_index(axis, array.ndim)
    rows = xp.moveaxis(array, at, -1)
    outer = rows.shape[:-1]
    _require_some(count := math.prod(outer))

    def of_row(number: Any, function: Function, rows: Any, args: Any, kwargs: Any) -> list[Any]:
        place = []
        for size in outer[:0:-1]:
            number, index = divmod(number, size)
            place.append(index)
        return [
            xp.asarray(callee(function)(rows[(number, *place[::-1])] if outer else rows, *args, **kwargs))
        ]

    (first,) = of_row(0, func1d, rows, args, kwargs)
    result = xp.empty((count, *first.shape), first.dtype)
    result[0] = first
    _filled([result], 1, of_row, func1d, rows, args, kwargs)
    own = range(len(outer), len(outer) + first.ndim)
    return xp.moveaxis(result.reshape((*outer, *first.shape)), own, range(at, at + first.ndim))


@implements(np.vectorize.__call__)
def _vectorized(
    function: Function, types: Any, excluded: Any, signature: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    """The function gets Python's numbers, but for a first call on NumPy's, which tells the results' types."""
    if signature is not None:
        raise TypeError("It can't have a signature. Write a loop.")
    given = dict(enumerate(arguments)) | keywords
    taken = [key for key in given if key not in excluded]
    arrays = xp.broadcast_arrays(*(given[key] for key in taken))
    shape, columns = arrays[0].shape, [array.reshape(-1) for array in arrays]

    def called(function: Function, elements: list[Any], given: Any) -> Any:
        named = given | dict(zip(taken, elements, strict=True))
        values = callee(function)(*[named.pop(place) for place in range(len(arguments))], **named)
        return values if isinstance(values, tuple) else (values,)

    if types is None:
        _require_some(columns[0].size)
        types = [
            xp.asarray(value).dtype for value in called(function, [column[0] for column in columns], given)
        ]
    results = [xp.empty(columns[0].size, kind) for kind in types]

    def of_element(at: Any, function: Function, columns: Any, given: Any) -> Any:
        return called(function, [column.item(at) for column in columns], given)

    _filled(results, 0, of_element, function, columns, given)
    shaped = tuple(result.reshape(shape) for result in results)
    return shaped if len(shaped) > 1 else shaped[0]


@defines(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    array = as_array(x)
    is_one = not is_sequence(condlist) or (array.ndim > 0 and not is_sequence(condlist[0]))
    masks = [xp.asarray(each, bool) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~xp.any(masks, 0))
    result = xp.zeros_like(array)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            _fill_piece(result, mask, array[mask], callee(piece), args, kw)
        else:
            result[mask] = piece
    return result


@steered
def _fill_piece(result: Any, mask: Any, values: Any, function: Function, args: Any, keywords: Any) -> None:
    if values.size > 0:
        result[mask] = function(values, *args, **keywords)
