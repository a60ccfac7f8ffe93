"""Sorts and partitions. A partition is a sort, and only the part of either that is used gets computed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr
from lanewise.ir.failures import DomainError
from lanewise.ir.index import Index, Least, as_index, interval, locals_in
from lanewise.ir.types import is_float, is_integer
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.elements import is_opaque
from lanewise.trace.flow import xp
from lanewise.trace.irregular.bands import is_worth_a_band, round_about
from lanewise.trace.irregular.library import picked, provides
from lanewise.trace.irregular.networks import of_rank, suits_a_network
from lanewise.trace.irregular.ranking import at_one_end, in_order, keys_of, look_up, may_be_narrow, ranked
from lanewise.trace.operands import as_array, same_size
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Integer, forbid, to_index
from lanewise.trace.shapes import flattened_if_no_axis
from lanewise.trace.table import Function, call, implements
from lanewise.trace.value import Place, Value, as_tensor, compute

SHORTEST_SEARCHED = 128  # a shorter row is sorted whole
FEW = 16  # at most one element in this many


def _most(index: Index) -> float:
    """`interval` misses that `n - max(n - 5, 0)` is at most 5."""
    for atoms, factor in index.terms:
        match atoms:
            case [Least(left, right) as both] if factor > 0:
                return min(_most(index + (side - both.index) * factor) for side in (left, right))
    return interval(index)[1]


def _few_within(distance: Index, length: Index) -> int | None:
    """A number that the distance from one end stays below, if that is small beside the length."""
    farthest = distance.bounds[1]
    if farthest is None or locals_in(farthest):
        return None
    most, usual = _most(farthest), sizes().hint(length) or interval(length)[1]
    is_assumed = math.isinf(most)
    if is_assumed and (now := sizes().hint(farthest)) is not None:
        most = (1 << max(now, 0).bit_length()) - 1
    if most < 0 or math.isinf(most) or usual < max(SHORTEST_SEARCHED, FEW * (most + 1)):
        return None
    return int(most) + 1 if not is_assumed or sizes().decide(int(most) - farthest, ">=") else None


def _with_shortcut(
    whole: Value, keys: Value, finish: Callable[[Place, Expr], Expr], rows: Value | None = None
) -> Value:
    """`whole` is `finish` of each place and the position that ranks there, or `rows` in any sorted order."""
    length = keys.shape[-1]

    @functools.cache
    def end(count: int, is_last: bool) -> tuple[Value, Index]:
        order = at_one_end(keys, count, is_last=is_last)
        few = compute("top", order.shape, lambda at: finish(at, order.at(at)))
        return few, length - order.shape[-1] if is_last else as_index(0)

    def shortcut(part: Value) -> Value:
        *row, at = part.place
        if rows and not part.raw and at.value is not None and suits_a_network(rows):
            return replace(part, base=of_rank(rows, at.value).base, place=tuple(row))
        for is_last, distance in enumerate((at, length - 1 - at)):
            if not part.raw and (count := _few_within(distance, length)):
                few, start = end(count, bool(is_last))
                return replace(part, base=few.base, place=(*row, at - start))
        return part

    recording().shortcuts[as_tensor(whole, "sorted")] = shortcut
    return whole


def _is_stable(kind: Any, order: Any, stable: Any) -> bool:
    np.sort(np.zeros(1), kind=kind, order=order, stable=stable)  # for NumPy's own complaints
    return bool(stable) or (kind is not None and kind[0].lower() in "sm")


def _along(function: Callable[[Value], Value], a: Any, axis: Any) -> Array:
    array, at = flattened_if_no_axis(a, axis)
    if is_opaque(array.dtype):
        raise TypeError("It takes numbers. Convert the array, or use np.lexsort on its fields.")
    result = function(xp.moveaxis(array, at, -1).value)
    return Array(xp.moveaxis(Array(result), -1, at).value, permuted=array.permuted)


@provides(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    recording().open_order |= not _is_stable(kind, order, stable)

    def positions(rows: Value) -> Value:
        keys = keys_of(rows)
        return _with_shortcut(ranked(keys, tests_range=may_be_narrow(rows)), keys, lambda _, at: at)

    return _along(positions, a, axis)


@provides(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    is_stable = _is_stable(kind, order, stable)
    if axis is not None and not as_array(a).ndim:
        raise np.exceptions.AxisError(axis, 0)

    def values(rows: Value) -> Value:
        keys, taken = keys_of(rows), functools.partial(look_up, rows)
        if not (is_stable and is_float(rows.dtype)):
            return _with_shortcut(in_order(rows), keys, taken, rows)
        positions = ranked(keys)
        return _with_shortcut(
            compute("sorted", rows.shape, lambda at: taken(at, positions.at(at))), keys, taken
        )

    return _along(values, a, axis)


def _partition(
    sort: Function, a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    array, at = flattened_if_no_axis(a, axis)
    recording().open_order = True
    size, problem = array.shape[at], "The kth element is beyond the axis."
    if kind != "introselect" or not is_integer(as_array(kth).dtype):
        raise TypeError("It takes integers for `kth`, and the kind 'introselect'.")
    if isinstance(kth, int | Integer):
        for fault in kth >= size, kth < -size:
            forbid(
                fault & (array.size > 0) if sizes().hint(array.extents[at]) == 0 else fault,
                DomainError,
                problem,
            )
    else:
        check_none(
            ((as_array(kth) >= size) | (as_array(kth) < -size)) & (array.size > 0), problem, DomainError
        )
        return sort(a, axis, order=order)
    if order is None and is_worth_a_band(array) and _is_far_from_the_ends(kth, size):
        places = round_about(array, kth % size)
        return places if sort is _argsort else picked(array, places)
    return sort(a, axis, order=order)


def _is_far_from_the_ends(kth: Any, size: Any) -> bool:
    """Either answer is right for any call."""
    at, length = sizes().hint(to_index(kth)), sizes().hint(to_index(size))
    return at is not None and length is not None and FEW * min(at % length, -at % length) > length


provides(np.partition)(functools.partial(_partition, _sort))
provides(np.argpartition, np.ndarray.argpartition)(functools.partial(_partition, _argsort))


@implements(np.ndarray.sort)
def _sort_in_place(a: Any, axis: Any = -1, *arguments: Any, **keywords: Any) -> None:
    as_array(a).assign(_sort(a, int(axis), *arguments, **keywords).value)


@implements(np.ndarray.partition)
def _partition_in_place(a: Any, kth: Any, axis: Any = -1, *arguments: Any, **keywords: Any) -> None:
    as_array(a).assign(call(np.partition, a, kth, int(axis), *arguments, **keywords).value)


@provides(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *others = map(as_array, keys)
    if not first.ndim:
        return xp.int64(0)
    order = _argsort(first, axis, stable=True)
    for key in others:
        if key.ndim != first.ndim:
            raise ValueError("Its keys must have one shape.")
        for pair in zip(key.extents, first.extents, strict=True):
            same_size(*pair, "The keys of np.lexsort differ in shape.")
        order = xp.take_along_axis(
            order, _argsort(xp.take_along_axis(key, order, axis), axis, stable=True), axis
        )
    return order
