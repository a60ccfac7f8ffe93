"""The stand-in for an ndarray. It can change, and its views change with it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.frozen import frozen
from lanewise.ir.evaluate import evaluate
from lanewise.ir.expr import Buffer, Read, Tensor, dense_strides, flat
from lanewise.ir.index import Size, product
from lanewise.ir.program import Program
from lanewise.ir.types import DType
from lanewise.ir.walk import nodes, tensors
from lanewise.trace.assumptions import sizes_in
from lanewise.trace.elements import is_opaque
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Integer, from_index
from lanewise.trace.source import located, unsupported
from lanewise.trace.table import COMPUTE_OUTSIDE, Function, Traceable, call
from lanewise.trace.value import Shape, Value, as_tensor, of_memory

_NUMPY_ATTRIBUTES = frozenset(dir(np.ndarray))


@frozen
class View:
    """`read` takes the parent's value to the view's. `write` takes both to the parent's next value."""

    parent: Array
    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value] | None = None  # None if NumPy makes the view read-only
    certain: bool = True  # False if NumPy may copy instead, depending on strides


def _method(function: Function) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: call(function, self, *arguments, **keywords)


def _methods(*functions: Function) -> list[Callable[..., Any]]:
    return [_method(function) for function in functions]


class Array(Traceable):
    """`frozen` says what the array is, if it can't be written. `scalar` marks a NumPy scalar."""

    def __init__(
        self,
        value: Value,
        *,
        scalar: bool = False,
        frozen: str = "",
        permuted: bool = False,
        strided: bool = False,
        origin: View | None = None,
    ) -> None:
        recording().count_operation()
        for size in value.shape:
            sizes().keep_simple(size)
        self._value = value
        self.scalar = scalar and value.ndim == 0
        self.frozen = frozen
        self.permuted = permuted and value.ndim > 1  # NumPy may not lay its axes out in C order
        self.strided = strided  # there may be gaps between its elements
        self._origin = origin
        self._owner: Array = origin.parent._owner if origin else self
        self._version: int = origin.parent._version if origin else 0  # writes that `_value` reflects

    def viewed(
        self,
        read: Callable[[Value], Value],
        write: Callable[[Value, Value], Value] | None = None,
        *,
        certain: bool = True,
        permuted: bool = False,
        strided: bool = False,
    ) -> Array:
        return Array(
            read(self.value),
            frozen=self.frozen or ("" if write else "a read-only view"),
            permuted=permuted or self.permuted,
            strided=strided or self.strided or self.permuted,
            origin=View(self, read, write, certain),
        )

    def read_only_view(self, now: Array, read: Callable[[Array], Array], what: str) -> Array:
        """For a view that we can only compute. `now` is `read(self)`, which is done again after a write."""
        origin = View(self, lambda value: read(Array(value)).value)
        return Array(now.value, frozen=what, permuted=True, strided=True, origin=origin)

    @property
    def value(self) -> Value:
        if self._version != self._owner._version:
            for array, view in reversed(self._lineage()):
                array._value, array._version = view.read(view.parent._value), self._owner._version
        return self._value

    def assign(self, value: Value) -> None:
        """Replace the contents with a value of the same shape and type."""
        if self.frozen:
            raise unsupported(f"Writing to {self.frozen}", "Work on a .copy(), and return the result.")
        for _, view in self._lineage():
            assert view.write
            value = view.write(view.parent.value, value)
        self._owner._value = value
        self._owner._version += 1

    def _lineage(self) -> list[tuple[Array, View]]:
        lineage, array = [], self
        while view := array._origin:
            if not view.certain:
                raise unsupported(
                    "Sharing writes with a reshape that NumPy may have copied",
                    "Call .copy() on the array before reshaping it.",
                )
            lineage.append((array, view))
            array = view.parent
        return lineage

    @property
    def is_contiguous(self) -> bool:
        """In C order, for sure. Views that are each permuted or strided can add up to one that is."""
        if not (self.permuted or self.strided):
            return True
        owner, views, array = self._owner, [], self
        while view := array._origin:
            views.append(view)
            array = view.parent
        if owner.permuted or owner.strided or not all(view.certain and view.write for view in views):
            return False
        memory = Buffer("memory")
        value = of_memory(memory, owner.extents, dense_strides(owner.extents, owner.itemsize), owner.dtype)
        for view in reversed(views):
            value = view.read(value)
        gap = value.place[-1] - flat(value.axes) * value.dtype.itemsize
        return value.base is memory and all(axis.extent == 1 for axis in gap.axes)

    @property
    def depends_on_arguments(self) -> bool:
        return any(buffer.data is None for buffer in buffers_read([as_tensor(self.value, "constant")]))

    @property
    def origins(self) -> tuple[Size, ...]:
        """The run-time sizes that its contents depend on."""
        parts = tensors([as_tensor(self.value, "constant")])
        exprs = nodes(*(part.body for part in parts))
        axes = [*(axis for part in parts for axis in part.axes), *(axis for e in exprs for axis in e.binds)]
        return sizes_in([*(axis.extent for axis in axes), *(index for e in exprs for index in e.indices)])

    def constant(self, use: str, fix: str) -> Any:
        if is_opaque(self.dtype) or self.depends_on_arguments:
            recording().wanted = buffers_read([as_tensor(self.value, "constant")])
            raise unsupported(use, fix)
        tensor = as_tensor(self.value, "constant")
        known = {size: sizes().specialise(size.index) for size in self.origins}
        (data,) = evaluate(Program("constant", buffers_read([tensor]), tuple(known), (tensor,)), [], known)
        data.flags.writeable = False
        return data[()] if self.scalar else data

    def operate(self, ufunc: Function, *operands: Any) -> Any:
        exponent = operands[-1]
        is_int = type(exponent) is int or (self.dtype == bool and type(exponent) is Integer)
        if ufunc is np.power and is_int and not self.scalar and exponent == 2:
            return call(np.square, self)  # as NumPy's operator does, which gives bool another type
        return call(ufunc, *operands)

    def update(self, ufunc: Function, other: Any) -> Any:
        return call(ufunc, self, other) if self.scalar else call(ufunc, self, other, out=self)

    @property
    def extents(self) -> Shape:
        return self._value.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_index, self.extents))

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> Any:
        return from_index(product(self.extents))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def length(self) -> Any:
        if not self.ndim:
            raise ArgumentError(located("An array with no axes has no length."))
        return self.shape[0]

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))

    all, any, sum, cumsum = _methods(np.all, np.any, np.sum, np.cumsum)
    max, min, argmax, argmin = _methods(np.max, np.min, np.argmax, np.argmin)
    mean, var, std, dot = _methods(np.mean, np.var, np.std, np.dot)
    clip, round, take, repeat = _methods(np.clip, np.round, np.take, np.repeat)
    ravel, squeeze, swapaxes = _methods(np.ravel, np.squeeze, np.swapaxes)
    astype, view, copy = _methods(np.ndarray.astype, np.ndarray.view, np.ndarray.copy)
    __getitem__, __setitem__ = _methods(operator.getitem, operator.setitem)

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __copy__(self) -> Any:
        return call(np.ndarray.copy, self, "K")

    def __deepcopy__(self, _: object) -> Any:
        return self.__copy__()

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        member = getattr(np.ndarray, name)
        if not callable(member):
            raise unsupported(f"ndarray.{name}", COMPUTE_OUTSIDE)
        return functools.partial(call, member, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _NUMPY_ATTRIBUTES:
            raise unsupported(f"Assigning to ndarray.{name}", "Use .reshape, .view, or y[...] = values.")
        super().__setattr__(name, value)


def buffers_read(roots: list[Tensor]) -> tuple[Buffer, ...]:
    exprs = nodes(*(tensor.body for tensor in tensors(roots)))
    return tuple(dict.fromkeys(expr.buffer for expr in exprs if isinstance(expr, Read)))
