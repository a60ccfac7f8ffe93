"""New arrays, copies and conversions."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from lanewise.ir.expr import position
from lanewise.ir.failures import DomainError
from lanewise.ir.index import ZERO, Index, as_index, ceil_div, greatest, locals_in
from lanewise.ir.types import (
    CODED_TYPES,
    COMPLEX_TYPES,
    ELEMENT_TYPES,
    HALVES,
    DType,
    float32,
    float64,
    int64,
    is_float,
    is_integer,
    uint8,
)
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LARGEST_INDEX
from lanewise.trace.binding import bind
from lanewise.trace.elements import checked_dtype, convert, is_opaque, storable_dtype
from lanewise.trace.indexing import stored
from lanewise.trace.memory import unset
from lanewise.trace.operands import (
    as_array,
    cast_value,
    derived,
    in_order_of_axes,
    require_cast,
    sample,
    value_of,
)
from lanewise.trace.python import is_known
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import (
    Integer,
    forbid,
    from_data,
    from_index,
    is_python_number,
    python_type,
    to_index,
    to_shape,
)
from lanewise.trace.shapes import with_rank
from lanewise.trace.table import FUNCTIONS, Function, Traceable, call, constants_of, implements, is_traced
from lanewise.trace.ufuncs import deliver_where, mask_of
from lanewise.trace.value import Shape, compute, from_bytes, of_data

# Traced even when their arguments are constants, so that later stages see a formula and not a table.
ALWAYS_TRACED: set[Function] = {np.arange, np.zeros, np.ones, np.empty, np.full, np.ndarray, np.fromiter}


def _filled(shape: Shape, fill: Any, dtype: DType, *, permuted: bool) -> Array:
    if dtype.names and isinstance(fill, int) and fill == 0:
        return Array(
            from_bytes(stored(0, (*shape, as_index(dtype.itemsize)), uint8), dtype), permuted=permuted
        )
    if is_integer(dtype) and is_python_number(fill) and python_type(fill) is float:
        fill = as_array(fill)  # converted as an array is, with no error
    return Array(stored(fill, shape, dtype), permuted=permuted)


@implements(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    kind = as_array(fill_value).dtype if dtype is None else storable_dtype(dtype)
    return _filled(to_shape(shape), fill_value, kind, permuted=order != "C")


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
    like = as_array(a)
    extents = like.extents if shape is None else to_shape(shape)
    kind = like.dtype if dtype is None else storable_dtype(dtype)
    return _filled(extents, fill_value, kind, permuted=_is_permuted(like, order))


def _is_permuted(like: Array, order: str) -> bool:
    return order == "F" or (order != "C" and like.permuted)


def _of(fill: int, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return _full(shape, fill, np.dtype(dtype), order)


def _like(fill: int, a: Any, *arguments: Any, **keywords: Any) -> Array:
    return _full_like(a, fill, *arguments, **keywords)


def _unset(zeros: Function, *arguments: Any, **keywords: Any) -> Array:
    array: Array = zeros(0, *arguments, **keywords)
    return (
        array if is_opaque(array.dtype) else Array(unset(array.extents, array.dtype), permuted=array.permuted)
    )


FUNCTIONS.update(
    {
        np.zeros: functools.partial(_of, 0),
        np.ones: functools.partial(_of, 1),
        np.empty: functools.partial(_unset, _of),
        np.zeros_like: functools.partial(_like, 0),
        np.ones_like: functools.partial(_like, 1),
        np.empty_like: functools.partial(_unset, _like),
    }
)


@implements(np.ndarray)
def _ndarray(shape: Any, dtype: Any = float, *layout: Any, **named: Any) -> Any:
    if not layout and named.keys() <= {"order"}:
        return call(np.empty, shape, dtype, named.get("order") or "C")
    arguments, keywords = constants_of(((shape, dtype, *layout), named), "np.ndarray over a run-time buffer")
    return np.ndarray(*arguments, **keywords)


def _count(length: Index, step: int) -> Index:
    """A run-time length is seldom negative, and makes simpler loops if it is assumed not to be."""
    if step == 0:
        raise ValueError("Its step can't be zero.")
    length *= 1 if step > 0 else -1
    if locals_in(length) and not sizes().holds(length):
        length = bind(position(greatest(length, 0)), 0, None)
    return ceil_div(length, abs(step)) if sizes().decide(length, ">=", guess=True) else ZERO


def _is_index(item: Any) -> bool:
    if isinstance(item, int):
        return abs(item) <= LARGEST_INDEX
    return isinstance(item, Integer) or (
        from_data(item) is not None and np.result_type(sample(item)) == int64
    )


def _stepped(start: Any, stop: Any, step: Any, dtype: Any) -> Any:
    """NumPy stores the first two elements, and goes on by their difference."""
    natural = np.result_type(int64, *(as_array(each).dtype for each in (start, stop, step)))
    kind, span = checked_dtype(natural if dtype is None else dtype), stop - start
    ratio = call(float, span / step)
    forbid(ratio != ratio, DomainError, "np.arange can't work out its length.")
    vanishes = (ratio == 0) & call(int, span != 0) & (call(math.copysign, 1, ratio) > 0)
    places = _arange(call(math.ceil, ratio) + vanishes)
    first, second = (as_array(each).astype(kind) for each in (start, start + step))
    wide = float32 if kind in HALVES else kind
    counted = (places | 0x4330 << 48).view(float64) - 2.0**52  # few chips convert int64 in vectors
    rest = first.astype(wide) + (counted if is_float(kind) else places).astype(wide) * (
        second.astype(wide) - first.astype(wide)
    )
    return call(np.where, places == 0, first, call(np.where, places == 1, second, rest.astype(kind)))


@implements(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    are_indices = all(map(_is_index, (start, stop, step)))
    if not all(is_known(each) for each in ([step] if are_indices else (start, stop, step))):
        return _stepped(start, stop, step, dtype)
    if not are_indices:
        known = constants_of((start, stop, step), "np.arange of a run-time value that isn't a size")
        return Array(of_data(np.arange(*known, dtype=dtype)))
    first, stride = to_index(start), int(step)
    kind = int64 if dtype is None else checked_dtype(dtype)
    shape = [_count(to_index(stop) - first, stride)]
    for at in range(2 if is_integer(kind) and kind != int64 else 0):  # NumPy stores these two as Python ints
        if sizes().expected(shape[0] - at - 1, ">=") is not False:
            value_of(from_index(first + at * stride), kind)
    return Array(compute("arange", shape, lambda place: convert(position(first + place[0] * stride), kind)))


@implements(np.ndarray.astype)
def _astype(array: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Array:
    source, kind = as_array(array), storable_dtype(dtype)
    require_cast(source.dtype, kind, casting)
    if kind == source.dtype and not copy and not (source.order and order == "C"):
        return source
    if source.ndim > 1 and (axes := {"F": tuple(range(source.ndim))[::-1], "K": source.order}.get(order)):
        return in_order_of_axes(cast_value(source.value, kind), axes)
    return Array(cast_value(source.value, kind), scalar=source.scalar, permuted=_is_permuted(source, order))


FUNCTIONS[np.astype] = _astype


@implements(np.ndarray.copy)
def _copy_method(array: Array, order: str = "C") -> Array:
    return _astype(array, array.dtype, order)


@implements(np.array)
def _array(
    item: Any, dtype: Any = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0
) -> Array:
    kind = None if dtype is None else storable_dtype(dtype)
    if kind is not None and not kind.names and isinstance(item, list | tuple) and is_traced(item):
        item = [_array(part, kind) for part in item]  # a Python number must fit
    source = Array(value_of(item, kind)) if is_python_number(item) else as_array(item)
    result = _astype(source, source.dtype if kind is None else kind, order, copy=bool(copy) or source.scalar)
    result.scalar = False
    return with_rank(result, ndmin)


@implements(np.copy)
def _copy(a: Any, order: str = "K") -> Array:
    return _array(a, order=order)


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None) -> Array:
    array = _array(a, dtype, copy=copy)
    if order not in ("C", "F"):
        return array
    is_in_order = (array if order == "C" else array.T).is_contiguous
    return array if is_in_order else _array(array, order=order)


@implements(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Array:
    return with_rank(_asarray(a, dtype, "F"), 1)


@implements(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError("Its iterator is too short.")
    return _array(items if is_traced(items) else np.fromiter(items, dtype), dtype).copy()


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    array = as_array(a)
    return _array(array, dtype, copy=not array.is_contiguous, order="C", ndmin=1)


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = as_array(dst)
    if not is_python_number(src):
        require_cast(as_array(src).dtype, target.dtype, casting)
    np.copyto(sample(target), sample(src), casting=casting)
    if (mask := mask_of(where)) is None:
        target[...] = src
    else:
        deliver_where(Array(stored(src, target.extents, target.dtype)), target, mask, "no")


@implements(np.result_type)
def _result_type(*items: Any) -> DType:
    return np.result_type(*(sample(item) if isinstance(item, Traceable) else item for item in items))


def _scalar_type(dtype: DType, item: Any) -> Array:
    """`np.float32(x)` and its like."""
    return derived(cast_value(value_of(item, dtype), dtype), item)


FUNCTIONS.update(
    {
        dtype.type: functools.partial(_scalar_type, dtype)
        for dtype in (*ELEMENT_TYPES, *CODED_TYPES, *COMPLEX_TYPES)
    }
)
