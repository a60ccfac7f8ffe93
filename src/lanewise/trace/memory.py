"""Memory that a program writes. Only load tensors read it, and hold it as it was when they were made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.ir.expr import Buffer, Read, Tensor, const, dense_strides
from lanewise.ir.index import Axis, Index, as_index, product
from lanewise.ir.steps import Reserve, Update
from lanewise.ir.types import DType, uint8
from lanewise.trace.elements import is_opaque
from lanewise.trace.patches import Patched
from lanewise.trace.recording import recording
from lanewise.trace.value import Shape, Value, as_tensor, compute, from_bytes, of_memory, place_of


def unset(shape: Shape, dtype: DType) -> Value:
    """The contents of `np.empty`, which needn't be stored."""
    return compute("empty", shape, lambda _: const(0, dtype))


def is_unset(value: Value) -> bool:
    return not isinstance(value, Patched) and isinstance(value.base, Tensor) and value.base.name == "empty"


def laid_out(buffer: Buffer, shape: Shape, dtype: DType) -> Value:
    return of_memory(buffer, shape, dense_strides(shape, dtype.itemsize), dtype)


def reserved(buffer: Buffer, shape: Shape, dtype: DType) -> Value:
    """The location of a dense array in one of the program's own buffers."""
    recording().add(Reserve(buffer, product(shape) * dtype.itemsize))
    return laid_out(buffer, shape, dtype)


def load(location: Value) -> Value:
    if is_opaque(location.dtype):
        return from_bytes(load(_bytes(location)), location.dtype)
    return compute("load", location.shape, location.at)


def store(location: Value, value: Value) -> None:
    """They have one shape and one type."""
    if is_opaque(location.dtype):
        location, value = _bytes(location), _bytes(value)
    tensor = as_tensor(value, "stored")
    target = location.at(place_of(tensor.axes))
    assert isinstance(target, Read)
    steps = recording().steps
    is_there = tensor.body is target and (not steps or steps[-1].serial < tensor.serial)  # after `x[i] += y`
    if not is_there:
        recording().add(Update(target, tensor))


class Move(NamedTuple):
    """A store to one of the program's own buffers, which needs `size` bytes for it."""

    buffer: Buffer
    size: Index
    location: Value
    value: Value


def make(moves: Sequence[Move]) -> None:
    for move in moves:
        recording().add(Reserve(move.buffer, move.size))
        if not is_unset(move.value):
            store(move.location, move.value)


def _bytes(raw: Value) -> Value:
    byte = Axis("byte", as_index(raw.dtype.itemsize))
    *outer, offset = raw.place
    return replace(raw, axes=(*raw.axes, byte), place=(*outer, offset + byte.index), dtype=uint8)
