"""An array's bytes under another type: `view`, and the fields of structured arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.errors import ShapeError, UnsupportedError
from lanewise.ir.expr import Buffer, Expr, dense_strides, guard, offset_of, position
from lanewise.ir.index import ONE, ZERO, Index, as_index, product
from lanewise.ir.switches import switch
from lanewise.ir.types import DType, bits, is_complex, part_type, uint8
from lanewise.trace.array import Array
from lanewise.trace.assumptions import spell_shape
from lanewise.trace.complex.pairs import pair, parts
from lanewise.trace.elements import from_bits, is_opaque, join_bits, storable_dtype, to_bits, unsigned
from lanewise.trace.recording import recording, sizes
from lanewise.trace.shapes import reshaped
from lanewise.trace.signature import Reinterpretation
from lanewise.trace.source import located
from lanewise.trace.table import implements
from lanewise.trace.value import Place, Shape, Value, compute, fresh_axes, from_bytes, place_of


def _inside(value: Value, start: int, dtype: DType, shape: Sequence[Index]) -> Value:
    """A dense array of `shape` that lies `start` bytes into each element of a raw value."""
    axes = fresh_axes(shape)
    *outer, offset = value.place
    offset += start + offset_of(place_of(axes), dense_strides(shape, dtype.itemsize))
    return Value(value.base, (*value.axes, *axes), (*outer, offset), dtype, raw=True)


def _piece(element: Expr, number: Index, dtype: DType) -> Expr:
    whole = to_bits(element)
    if dtype.itemsize < whole.dtype.itemsize:
        whole = (whole >> position(number * bits(dtype)).cast(whole.dtype)).cast(unsigned(dtype))
    return from_bits(whole, dtype)


def _to_parts(value: Value) -> Value:
    """A complex value as reals, with one more axis."""
    return compute("parts", [*value.shape, as_index(2)], lambda at: switch(at[-1], parts(value.at(at[:-1]))))


def _through_parts(value: Value, dtype: DType, shape: Shape) -> Value:
    """`reinterpreted`, where one of the types is complex."""
    if is_complex(value.dtype):
        reals = reshaped(_to_parts(value), (*value.shape[:-1], product(value.shape[-1:]) * 2))
    else:
        reals = reshaped(value, value.shape or (ONE,))
    if not is_complex(dtype):
        return reshaped(reinterpreted(reals, dtype), shape)
    both = reshaped(reinterpreted(reals, part_type(dtype)), (*shape, as_index(2)))
    return compute("view", shape, lambda at: pair(both.at([*at, ZERO]), both.at([*at, ONE])))


def to_bytes(value: Value) -> Value:
    """uint8, with one more axis over each element's bytes."""
    width = as_index(value.dtype.itemsize)
    if value.raw:
        return _inside(value, 0, uint8, [width])
    if is_complex(value.dtype):
        return reshaped(to_bytes(_to_parts(value)), (*value.shape, width))
    return compute("bytes", [*value.shape, width], lambda at: _piece(value.at(at[:-1]), at[-1], uint8))


def rearrange(values: Sequence[Value], build: Callable[..., Value]) -> Value:
    """`build` of values of one type. Opaque ones go through as bytes, on a last axis that it leaves alone."""
    dtype = values[0].dtype
    return from_bytes(build(*map(to_bytes, values)), dtype) if is_opaque(dtype) else build(*values)


def _is_dense_along_last(value: Value) -> bool:
    *outer, offset = value.place
    last = value.axes[-1]
    return offset.stride(last) == value.dtype.itemsize and not any(last in index.axes for index in outer)


def reinterpreted(value: Value, dtype: DType) -> Value:
    old, new = value.dtype.itemsize, dtype.itemsize
    if old == new:
        if dtype == value.dtype:
            return value
        if value.raw:
            return replace(value, dtype=dtype)
        if is_opaque(dtype):
            return from_bytes(to_bytes(value), dtype)
        if is_complex(dtype) or is_complex(value.dtype):
            return _through_parts(value, dtype, value.shape)
        return compute("view", value.shape, lambda place: _piece(value.at(place), ZERO, dtype))
    *outer, last = value.shape
    shape = (*outer, last * old // new)
    if value.raw and _is_dense_along_last(value):
        return _inside(value.remap(outer, lambda place: (*place, ZERO)), 0, dtype, shape[-1:])
    if is_opaque(dtype) or is_opaque(value.dtype):
        return from_bytes(reshaped(to_bytes(value), (*shape, as_index(new))), dtype)
    if is_complex(dtype) or is_complex(value.dtype):
        return _through_parts(value, dtype, shape)

    def element(place: Place) -> Expr:
        *rest, at = place
        if new < old:
            return _piece(value.at([*rest, at // (old // new)]), at % (old // new), dtype)
        return join_bits([value.at([*rest, at * (new // old) + part]) for part in range(new // old)], dtype)

    return compute("view", shape, element)


@implements(np.ndarray.view)
def _view(array: Array, dtype: Any = None) -> Array:
    kind = array.dtype if dtype is None else storable_dtype(dtype)
    if kind.itemsize != array.itemsize:
        problem = f"The last axis of {array.dtype}{spell_shape(array.extents)} doesn't divide into {kind}."
        if not array.ndim:
            raise ShapeError(located(problem))
        sizes().require(array.extents[-1] * array.itemsize % kind.itemsize, "==", problem)
    if dtype is not None:
        base, fix = (
            (array.location or array.value).base,
            'Convert it before the call, with x.astype(x.dtype.newbyteorder("=")).',
        )
        argument = base if isinstance(base, Buffer) and base.data is None else None
        recording().views.append(
            Reinterpretation(argument, array.dtype, kind, located("this view can't be compiled.", fix))
        )
    result = array.viewed(
        lambda value: reinterpreted(value, kind),
        lambda parent, value: reshaped(reinterpreted(value, parent.dtype), parent.shape),
    )
    result.scalar = array.scalar
    return result


def field(array: Array, name: str) -> Array:
    fields = dict(array.dtype.fields or {})
    if name not in fields:
        known = f"Its fields are {', '.join(fields)}." if fields else f"It is a plain {array.dtype} array."
        raise UnsupportedError(located(f"This array has no field {name!r}.", known))
    member, start = fields[name][:2]

    def write(parent: Value, value: Value) -> Value:
        old = to_bytes(parent)
        new = reshaped(to_bytes(value), (*parent.shape, as_index(member.itemsize)))

        def byte(place: Place) -> Expr:
            within = place[-1] - start
            kept = old.at(place)
            return guard(within, kept, guard(within - member.itemsize, new.at([*place[:-1], within]), kept))

        return from_bytes(compute(name, old.shape, byte), parent.dtype)

    shape = [as_index(size) for size in member.shape]
    result = array.viewed(
        lambda value: _inside(value, start, storable_dtype(member.base), shape), write, strided=True
    )
    result.scalar = array.scalar and not shape
    return result
