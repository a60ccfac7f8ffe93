"""Distinct elements, membership, and operations on sets."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir.index import at_least
from lanewise.ir.types import boolean, int64, is_float, is_integer, uint64
from lanewise.trace.checks import check_none
from lanewise.trace.elements import checked_dtype
from lanewise.trace.flow import bounded, steered, xp
from lanewise.trace.irregular.library import picked, provides
from lanewise.trace.irregular.searches import search
from lanewise.trace.operands import as_array
from lanewise.trace.shapes import flattened_if_no_axis
from lanewise.trace.table import Function

COMPARED = 32  # up to so many members, each element is compared with all
SPARSEST = 16  # a table of members may have so many entries for each element and member


def _starts(rows: Any, equal_nan: bool) -> Any:
    """Whether each of the sorted entries differs from the one before."""
    differs = rows[1:] != rows[:-1]
    if equal_nan and is_float(rows.dtype):
        differs &= rows[:-1] == rows[:-1]
    differs = differs.any(1) if rows.ndim > 1 else differs
    return xp.concatenate([xp.ones(1, boolean), differs])[: rows.shape[0]]


@provides(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    array, at = flattened_if_no_axis(ar, axis)
    entries = xp.moveaxis(array, at, 0)
    if array.ndim > 1:
        rows = entries.reshape(entries.shape[0], -1)
        order = xp.lexsort([rows[:, column] for column in range(rows.shape[1])][::-1])
        starts = _starts(rows[order], equal_nan=False)
        results = [xp.moveaxis(entries[order[starts]], 0, at).copy("K")]
    else:
        order = array.argsort(stable=True) if return_index or return_inverse else None
        rows = xp.sort(array) if order is None else picked(array, order)
        starts = _starts(rows, equal_nan)
        results = [rows[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = xp.empty(starts.shape, int64)
        inverse[order] = starts.cumsum() - 1
        results.append(inverse.reshape(as_array(ar).shape) if axis is None else inverse)
    if return_counts:
        firsts = xp.flatnonzero(starts)
        results.append(xp.concatenate([firsts, xp.full(1, starts.size)])[1:] - firsts)
    return tuple(results) if len(results) > 1 else results[0]


def _unique_named(function: Function, x: Any, /) -> Any:
    kind = type(function(np.zeros(1)))
    wanted = (name in kind._fields for name in ("indices", "inverse_indices", "counts"))
    return kind(*_unique(x, *wanted, equal_nan=False))


for _function in np.unique_all, np.unique_counts, np.unique_inverse:
    provides(_function)(functools.partial(_unique_named, _function))
provides(np.unique_values)(lambda x, /: _unique(x, equal_nan=False))


def _by_search(elements: Any, members: Any) -> Any:
    table = xp.sort(members)
    return picked(table, xp.maximum(search(table, elements, "right") - 1, 0)) == elements


def _by_table(elements: Any, members: Any, low: Any, span: Any) -> Any:
    """Differences wrap, so all that are outside are beyond `span`."""
    size = bounded(span, 0, None) + 2
    table = xp.zeros(size, boolean)
    table[(members - low).view(int64)] = True
    return picked(table, xp.minimum(elements - low, span + 1))


@steered
def _is_member(elements: Any, members: Any) -> Any:
    if len(members) == 0:
        return xp.zeros(elements.shape, boolean)
    if is_integer(members.dtype):
        low = members.min().astype(uint64)
        span = members.max().astype(uint64) - low
        if members.itemsize <= 2 or span <= SPARSEST * (elements.size + members.size):
            return xp.asarray(_by_table(elements.astype(uint64), members.astype(uint64), low, span))
    return xp.asarray(_by_search(elements, members))


@provides(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    elements, members = as_array(element), xp.ravel(test_elements)
    common = checked_dtype(np.result_type(elements.dtype, members.dtype))
    if is_float(common) and is_integer(elements.dtype) and is_integer(members.dtype):
        # NumPy compares these exactly or as floats, depending on their number and range.
        problem = "np.isin of uint64 and signed integers beyond 2**53 can't be compiled. Give them one type."
        check_none(abs(members.astype(common)) >= 2.0**53, problem, UnsupportedError)
    if at_least(COMPARED, members.extents[0]):
        found = (elements[..., None] == members).any(-1)
    else:
        found = _is_member(elements.astype(common), members.astype(common))
    return xp.asarray(~found if invert else found)


@provides(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(xp.concatenate([ar1, ar2], axis=None))


def _as_sets(arrays: tuple[Any, Any], assume_unique: bool) -> list[Any]:
    return [xp.ravel(each) if assume_unique else _unique(each) for each in arrays]


@provides(np.intersect1d)
def _intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    if not return_indices:
        both = xp.sort(xp.concatenate(_as_sets((ar1, ar2), assume_unique)))
        return both[:-1][both[1:] == both[:-1]]
    (first, in_first), (second, in_second) = (_unique(each, return_index=True) for each in (ar1, ar2))
    both = xp.concatenate([first, second])
    order = both.argsort(stable=True)
    both, places = picked(both, order), picked(xp.concatenate([in_first, in_second]), order)
    twice = both[1:] == both[:-1]
    return both[:-1][twice], places[:-1][twice], places[1:][twice]


@provides(np.setxor1d)
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = xp.sort(xp.concatenate(_as_sets((ar1, ar2), assume_unique)))
    end = xp.ones(1, boolean)
    edges = xp.concatenate([end, both[1:] != both[:-1], end])
    return both[edges[1:][: both.size] & edges[: both.size]]


@provides(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first = xp.ravel(ar1) if assume_unique else _unique(ar1)
    return first[_isin(first, ar2, invert=True)]
