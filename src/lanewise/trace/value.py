"""An array's contents at one moment: a map from its positions into a buffer, a tensor or one scalar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.expr import Buffer, Computed, Expr, Read, Tensor, dense_strides, offset_of
from lanewise.ir.index import ZERO, Atom, Axis, Index, as_index
from lanewise.ir.node import lazy
from lanewise.ir.types import DType, uint8
from lanewise.ir.walk import substitute
from lanewise.trace.codes import DECODERS
from lanewise.trace.complex.pairs import literal
from lanewise.trace.elements import (
    is_opaque,
    join_bits,
    storable_dtype,
)
from lanewise.trace.recording import sizes
from lanewise.trace.source import unsupported, user_line

MOST_ATOMS = 1000  # in a view's index

Place: TypeAlias = tuple[Index, ...]
Shape: TypeAlias = tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """The element at `axes` is the one at `place` in `base`.

    If `raw`, the base holds bytes and the last of `place` is where the element starts. Opaque types are raw.
    """

    base: Buffer | Tensor | Expr
    axes: tuple[Axis, ...]
    place: Place
    dtype: DType
    raw: bool = False

    @lazy
    def shape(self) -> Shape:
        return tuple([axis.extent for axis in self.axes])

    @property
    def ndim(self) -> int:
        return len(self.axes)

    def at(self, place: Sequence[Index]) -> Expr:
        if isinstance(self.base, Expr):
            return self.base
        if self.dtype in DECODERS:
            return DECODERS[self.dtype](replace(self, dtype=uint8).at(place))
        inner = self._inner(place)
        if isinstance(self.base, Buffer):
            return Read(self.base, inner[0], self.dtype)
        if not self.raw:
            return self.base.at(inner)
        *outer, start = inner
        pieces = [self.base.at([*outer, start + byte]) for byte in range(self.dtype.itemsize)]
        return join_bits(pieces, self.dtype)

    def remap(self, shape: Sequence[Index], source: Callable[[Place], Sequence[Index]]) -> Value:
        """A value of another shape, whose element at a place is this one's at `source(place)`."""
        axes = fresh_axes(shape)
        place = self._inner(source(place_of(axes)))
        if any(index.has_more_atoms_than(MOST_ATOMS) for index in place):
            raise unsupported(
                "So long a chain of reshapes and transposes", "Combine them into one, or index with a table."
            )
        return Value(self.base, axes, place, self.dtype, self.raw)

    def broadcast_at(self, place: Place) -> Expr:
        return self.at(self.broadcast_place(place))

    def broadcast_place(self, place: Place) -> Place:
        """The place here that NumPy's broadcasting pairs with one in a larger shape."""
        own = place[len(place) - self.ndim :]
        return tuple([stretched(index, size) for size, index in zip(self.shape, own, strict=True)])

    def _inner(self, place: Sequence[Index]) -> Place:
        if len(place) == len(self.axes) and self.place == place_of(self.axes):
            return tuple(place)
        moves = dict(zip(self.axes, place, strict=True))

        def moved(atom: Atom) -> Index | None:
            if isinstance(atom, Computed):
                return Computed(substitute(atom.value, moves), atom.extent).index
            return moves.get(atom) if isinstance(atom, Axis) else None

        return tuple(index.replace(moved) for index in self.place)


def stretched(index: Index, size: Index) -> Index:
    """Broadcasting reads the one element of an axis of size 1 at every index."""
    is_one = sizes().proved(size - 1, "==") if size.value is None else size.value == 1
    return ZERO if is_one else index


def fresh_axes(shape: Sequence[Index], letter: str = "i") -> tuple[Axis, ...]:
    return tuple([Axis(f"{letter}{number}", extent) for number, extent in enumerate(shape)])


def place_of(axes: Sequence[Axis]) -> Place:
    return tuple([axis.index for axis in axes])


def with_entry(place: Place, axis: int, *entries: Index) -> Place:
    """A place or a shape with `entries` instead of the one at `axis`."""
    return (*place[:axis], *entries, *place[axis + 1 :])


def make_tensor(name: str, shape: Sequence[Index], body: Callable[[Place], Expr]) -> Tensor:
    axes = fresh_axes(shape)
    return Tensor(name, axes, body(place_of(axes)), str(user_line()))


def of_tensor(tensor: Tensor) -> Value:
    return Value(tensor, tensor.axes, place_of(tensor.axes), tensor.dtype)


def compute(name: str, shape: Sequence[Index], body: Callable[[Place], Expr]) -> Value:
    return of_tensor(make_tensor(name, shape, body))


def transposed(value: Value, order: Sequence[int]) -> Value:
    shape = [value.shape[axis] for axis in order]
    return value.remap(shape, lambda place: [place[axis] for axis in inverse_of(order)])


def inverse_of(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def as_tensor(value: Value, name: str) -> Tensor:
    base = value.base
    whole = isinstance(base, Tensor) and base.shape == value.shape and value.place == place_of(value.axes)
    return (
        base
        if isinstance(base, Tensor) and whole and not value.raw
        else make_tensor(name, value.shape, value.at)
    )


def from_bytes(value: Value, dtype: DType) -> Value:
    """The elements whose bytes lie along the last axis of a uint8 value."""
    tensor = as_tensor(value, "bytes")
    axes = tensor.axes[:-1]
    return Value(tensor, axes, (*place_of(axes), ZERO), dtype, raw=True)


def of_scalar(expr: Expr) -> Value:
    return Value(expr, (), (), expr.dtype)


def of_memory(buffer: Buffer, shape: Shape, strides: Sequence[Index], dtype: DType) -> Value:
    axes = fresh_axes(shape)
    return Value(buffer, axes, (offset_of(place_of(axes), strides),), storable_dtype(dtype), raw=True)


def of_data(data: NDArray[Any], name: str = "constant") -> Value:
    dtype = storable_dtype(data.dtype)
    if data.ndim == 0 and not is_opaque(dtype):
        return of_scalar(literal(data.item(), dtype))
    # The kernel may go on to change a writable array.
    kept = np.array(data, order="C", copy=data.flags.writeable or None)
    shape = tuple(map(as_index, data.shape))
    buffer = Buffer(name, as_index(kept.nbytes), constant=True, data=kept)
    return of_memory(buffer, shape, dense_strides(shape, dtype.itemsize), dtype)
