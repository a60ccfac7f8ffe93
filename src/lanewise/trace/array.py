"""The stand-in for an ndarray. It can change, and its views change with it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanewise.errors import ArgumentError, UnsupportedError
from lanewise.frozen import frozen
from lanewise.ir.evaluate import evaluate
from lanewise.ir.expr import Buffer, Expr, Read, Tensor, flat
from lanewise.ir.failures import DomainError
from lanewise.ir.index import Local, Size, product
from lanewise.ir.program import Program
from lanewise.ir.types import DType
from lanewise.ir.walk import nodes, parts_of, tensors
from lanewise.trace.assumptions import sizes_in
from lanewise.trace.complex.split import in_reals
from lanewise.trace.elements import is_opaque
from lanewise.trace.lessons import Retrace
from lanewise.trace.memory import is_unset, laid_out, load, reserved, store
from lanewise.trace.patches import Patched
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Integer, from_index
from lanewise.trace.source import located, unsupported
from lanewise.trace.table import COMPUTE_OUTSIDE, FUNCTIONS, Function, Traceable, call
from lanewise.trace.value import Shape, Value, as_tensor

READ_ONLY = "a read-only array"
PICKED = "a view that a run-time index picked"
_NUMPY_ATTRIBUTES = frozenset(dir(np.ndarray))


@frozen
class View:
    """`read` takes the parent's value to the view's. `write` takes both to the parent's next value."""

    parent: Array
    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value] | None = None  # None if NumPy makes the view read-only
    certain: bool = True  # False if NumPy may copy instead, depending on strides
    moves: bool = False  # where it lies is known only while the kernel runs


def _chained(first: View, second: View) -> View:
    """`second` of `first`, as one view."""

    def write(parent: Value, value: Value) -> Value:
        assert first.write and second.write
        return first.write(parent, second.write(first.read(parent), value))

    return View(
        first.parent,
        lambda value: second.read(first.read(value)),
        write if first.write and second.write else None,
        first.certain and second.certain,
        first.moves or second.moves,
    )


def _method(function: Function) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: call(function, self, *arguments, **keywords)


def _methods(*functions: Function) -> list[Callable[..., Any]]:
    return [_method(function) for function in functions]


class Contents(NamedTuple):
    """All that changes of an array that owns its elements. Each write gives it a new `value`."""

    value: Value
    stored: bool = False  # it lives in memory, and `value` is its location
    spoiled: frozenset[Hashable] = frozenset()  # the joins that made a twin of it, which is written since


class Twins(dict[int, tuple["Array", frozenset[Hashable]]]):
    """The owners that to Python may be one with some array, and the joins that made copies of them."""

    @property
    def arrays(self) -> list[Array]:
        return [array for array, _ in self.values()]

    def adding(self, array: Array, joins: frozenset[Hashable]) -> Twins:
        """In place, but for the empty one, which arrays share."""
        twins = self or Twins()
        twins[id(array)] = array, joins | self.get(id(array), (array, joins))[1]
        return twins


class Array(Traceable):
    """`frozen` says what the array is, if it can't be written. `scalar` marks a NumPy scalar."""

    key: Hashable = None  # of an input that may be written
    path: Hashable = None  # of an outer array that is compiled in, until it turns out to be written
    home: Buffer | None = None  # the memory that it lives in, on the paths where it is stored
    listed: Hashable = None  # the key of the list in memory that it is an item of
    twins: Twins = Twins()
    writes = 0  # on any path
    order: tuple[int, ...] = ()  # its axes from the outermost in memory, if known and not in C order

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
        self.contents = Contents(value)  # a view's are worked out from those of its owner
        self.scalar = scalar and value.ndim == 0
        self.frozen = frozen
        self.permuted = permuted and value.ndim > 1  # NumPy may not lay its axes out in C order
        self.strided = strided  # there may be gaps between its elements
        self._origin = origin
        self._views: list[Array] = []
        self._partings = recording().partings
        if origin:
            origin.parent._views.append(self)
        self.owner: Array = origin.parent.owner if origin else self
        self._basis = self.owner.contents.value  # which a view's contents follow from

    def viewed(
        self,
        read: Callable[[Value], Value],
        write: Callable[[Value, Value], Value] | None = None,
        *,
        certain: bool = True,
        moves: bool = False,
        permuted: bool = False,
        strided: bool = False,
    ) -> Array:
        return Array(
            read(self._current()),
            frozen=self.frozen or ("" if write else READ_ONLY),
            permuted=permuted or self.permuted,
            strided=strided or self.strided or self.permuted,
            origin=View(self, read, write, certain, moves),
        )

    def read_only_view(self, now: Array, read: Callable[[Array], Array], what: str) -> Array:
        """For a view that we can only compute. `now` is `read(self)`, which is done again after a write."""
        origin = View(self, lambda value: read(Array(value)).value)
        return Array(now.value, frozen=what, permuted=True, strided=True, origin=origin)

    def pair_with(self, source: Array, join: Hashable) -> None:
        """This owner is a copy of that one, where Python has the very same array."""
        for twin, joins in [(source, frozenset[Hashable]()), *source.twins.values()]:
            if twin is not self:
                self.twins = self.twins.adding(twin, joins | {join})
                twin.twins = twin.twins.adding(self, joins | {join})

    def require_apart(self, other: Array) -> None:
        """For `is`, which like a write tells an array from a copy that stands for it."""
        self.owner.writes += 1
        other.owner.writes += 1
        if twin := self.owner.twins.get(id(other.owner)):
            raise unmerged(twin[1], "Using `is` on")

    def require_current(self) -> None:
        if joins := self.owner.contents.spoiled:
            raise unmerged(joins)

    def laid_over(self, memory: Value) -> Value:
        """Its elements, if its owner's were those."""
        return self._origin.read(self._origin.parent.laid_over(memory)) if self._origin else memory

    @property
    def is_plain_view(self) -> bool:
        """Whether NumPy's has its owner's memory for sure, and may be written."""
        view = self._origin
        return view is None or (view.certain and view.write is not None and view.parent.is_plain_view)

    def _current(self) -> Value:
        self.require_current()
        if self._origin and self._basis is not (basis := self.owner.contents.value):
            for array, view in reversed(self._lineage()):
                array.contents, array._basis = Contents(view.read(view.parent.contents.value)), basis
        return self.contents.value

    @property
    def location(self) -> Value | None:
        """Where its elements lie in memory that the program writes, if they do."""
        value = self._current()
        return value if self.owner.contents.stored and value.base is self.owner.home else None

    @property
    def value(self) -> Value:
        value = self._current()
        if not self.owner.contents.stored:
            return value
        if value.base is self.owner.home:
            return load(value)
        assert self._origin
        return self._origin.read(self._origin.parent.value)

    def assign(self, value: Value) -> None:
        """Replace the contents with a value of the same shape and type."""
        owner, lineage = self.owner, self._writable_lineage()
        if owner.key is not None or any(view.moves for _, view in lineage):
            owner.move_to_memory()
        for each in (owner.key is not None and recording().overlapping) or [owner]:
            each._spoil_twins()
        array, location = self, self.location
        for _, view in lineage:
            if location is None:
                assert view.write
                array, value = view.parent, view.write(view.parent.value, value)
                location = array.location
        if location is None:
            owner.contents = Contents(value)
            recording().patches += isinstance(value, Patched)
        else:
            store(location, value)
            owner.contents = Contents(replace(owner.contents.value), stored=True)

    def move_to_memory(self) -> None:
        """Its owner's elements, so that a write costs only what it writes."""
        owner = self.owner
        value = owner._current()
        if owner.contents.stored:
            return
        if owner.key is not None:
            recording().lessons.written.add(owner.key)  # what was made of it so far reads it unguarded
            assert isinstance(value.base, Buffer)
            owner.home, location = value.base, value
        else:
            owner.home = owner.home or Buffer("array")
            location = reserved(owner.home, value.shape, value.dtype)
            if not is_unset(value):
                store(location, value)
        owner.contents = Contents(location, stored=True)

    def prepare_for_writes(self) -> None:
        """Before a loop of them, which may have no turns."""
        self._writable_lineage()
        self.move_to_memory()

    def _writable_lineage(self) -> list[tuple[Array, View]]:
        if self.frozen == READ_ONLY:
            raise DomainError(located("assignment destination is read-only"))
        if self.owner.path is not None and self.owner.path not in recording().lessons.written:
            recording().lessons.written.add(self.owner.path)
            raise Retrace
        if self.frozen == PICKED and not recording().lessons.binds:
            recording().lessons.binds = True
            raise Retrace
        if self.frozen:
            refusal = unsupported(f"Writing to {self.frozen}", "Work on a .copy(), and return the result.")
            raise recording().lessons.instead_of(refusal, [self.owner.listed])
        return self._lineage()

    def _spoil_twins(self) -> None:
        self.writes += 1
        for twin, joins in self.twins.values():
            if twin.key is not None or twin.frozen:  # the caller would see the write, or get an error
                raise unmerged(joins)
            twin.contents = twin.contents._replace(spoiled=joins)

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
        owner, memory = self.owner, Buffer("memory")
        if owner.permuted or owner.strided or not self.is_plain_view:
            return False
        value = self.laid_over(laid_out(memory, owner.extents, owner.dtype))
        gap = value.place[-1] - flat(value.axes) * value.dtype.itemsize
        return value.base is memory and all(axis.extent == 1 for axis in gap.axes)

    @property
    def depends_on_arguments(self) -> bool:
        """Or on anything else that is known only while the kernel runs, but for the sizes of a call."""
        if self.owner.contents.stored:
            return True
        reads = any(buffer.data is None for buffer in buffers_read([as_tensor(self.value, "constant")]))
        return reads or (not recording().is_pure and any(isinstance(size, Local) for size in self.origins))

    @property
    def is_known(self) -> bool:
        """When compiling, if need be by fixing the sizes of the call at hand."""
        return not self.depends_on_arguments and bool(sizes().hints or not self.origins)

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
        program = in_reals(Program("constant", buffers_read([tensor]), tuple(known), (tensor,)))
        (data,) = evaluate(program, [], known)
        data = np.ascontiguousarray(data).view(self.dtype)[..., 0] if self.is_complex else data
        data.flags.writeable = False
        return data[()] if self.scalar else data

    def as_integer(self) -> Expr | None:
        is_index = not self.ndim and self.dtype.kind in "iu" and not self.is_known
        return self.value.at(()) if is_index else None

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
        return self.contents.value.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_index, self.extents))

    @property
    def dtype(self) -> DType:
        return self.contents.value.dtype

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def ndim(self) -> int:
        return self.contents.value.ndim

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
    real, imag = property(_method(np.real)), property(_method(np.imag))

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
            if member in FUNCTIONS:
                return FUNCTIONS[member](self)
            raise unsupported(f"ndarray.{name}", COMPUTE_OUTSIDE)
        return functools.partial(call, member, self)

    def _become(self, reshaped: Array) -> None:
        """For `a.shape = ...`. Paths and turns of a loop share this object, so none may have parted since."""
        step, old = reshaped._origin, self._current()
        assert step and step.write
        if self._partings != recording().partings or not step.certain or self.twins:
            what = (
                "Assigning to the shape of an array that may have gaps, or is from before a loop or a branch,"
            )
            raise unsupported(what, "Write a = a.reshape(...).")
        if self._origin is None and (self.key is not None or self.frozen):
            raise unsupported("Assigning to the shape of the caller's array", "Write a = a.reshape(...).")
        back, views = functools.partial(step.write, old), self._views[:-1]
        for array in views:
            assert array._origin
            array._origin = _chained(View(self, back, lambda _, value: step.read(value)), array._origin)
        if self._origin:
            self._origin = _chained(self._origin, step)
        self.contents, self._views = self.contents._replace(value=reshaped.contents.value), views

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag", "flat") and not self.scalar:
            getattr(self, name)[...] = value
        elif name == "shape" and not self.scalar:
            self._become(self.reshape(value))
        elif name in _NUMPY_ATTRIBUTES:
            raise unsupported(f"Assigning to ndarray.{name}", "Use .reshape, .view, or y[...] = values.")
        else:
            super().__setattr__(name, value)


def unmerged(joins: frozenset[Hashable], doing: str = "Writing to") -> BaseException:
    """For a write that Python would show through another name, which here has a copy."""
    lessons = recording().lessons
    if not joins <= lessons.unmerged:
        lessons.unmerged |= joins
        return Retrace()
    return lessons.instead_of(aliasing(doing), joins)


def aliasing(doing: str = "Writing to") -> UnsupportedError:
    return unsupported(
        f"{doing} an array that, depending on the data, may be another one too",
        "Take a .copy() where the second name is bound.",
    )


def buffers_read(roots: list[Tensor]) -> tuple[Buffer, ...]:
    exprs = (expr for tensor in tensors(roots) for expr in parts_of(tensor))
    return tuple(dict.fromkeys(expr.buffer for expr in exprs if isinstance(expr, Read)))
