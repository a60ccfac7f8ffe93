"""Pure scalar expressions over named axes, and the tensors that they define."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.index import ONE, ZERO, Atom, Axis, Index, IndexLike, as_index, at_least, product, total
from lanewise.ir.node import Numbered, Shared, lazy, node
from lanewise.ir.ops import result_type
from lanewise.ir.types import DType, boolean, int64, is_float, part_type, wrap

Operand: TypeAlias = "Expr | int | float"
MapExpr: TypeAlias = Callable[["Expr"], "Expr"]
MapIndex: TypeAlias = Callable[[Index], Index]

DEEP = 64  # nodes; a pass that recurses takes a few frames for each
SORTED_BLOCK, FOUND_BLOCK = 64, 8  # elements


class Expr(Numbered, metaclass=Shared):
    """One element's value. A Python number beside an expression takes that expression's type."""

    dtype: DType

    def __post_init__(self) -> None:
        super().__post_init__()
        self.depth: int = 1 + max([part.depth for part in self.parts], default=0)
        if self.depth > DEEP:
            _ = self.axes  # remembered now, so that asking never recurses far

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The expressions directly inside, those in its indices too."""
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    @property
    def binds(self) -> tuple[Axis, ...]:
        return ()

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        """The same node over changed operands and indices."""
        return self

    @lazy
    def axes(self) -> frozenset[Axis]:
        """The axes that its value depends on."""
        inner = frozenset[Axis]().union(*(p.axes for p in self.parts), *(i.axes for i in self.indices))
        return inner.difference(self.binds)

    def __add__(self, other: Operand) -> Expr:
        return op("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return op("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return op("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return op("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return op("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return op("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return op("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return op("div", other, self)

    def __and__(self, other: Operand) -> Expr:
        return op("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return op("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return op("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return op("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return op("shr", self, other)

    def __neg__(self) -> Expr:
        return op("neg", self)

    def __invert__(self) -> Expr:
        return op("xor", self, -1)

    def __lt__(self, other: Operand) -> Expr:
        return op("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return op("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return op("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return op("le", other, self)

    def cast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Op("cast", (self,), dtype)

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Op("bitcast", (self,), dtype)


@node
class Computed(Atom, metaclass=Shared):
    """An index taken from data. `value` is an int64 that is already clamped to `range(extent)`."""

    value: Expr
    extent: Index

    @property
    def axes(self) -> frozenset[Axis]:
        return self.value.axes

    def bounds(self) -> tuple[Index | None, Index | None]:
        return ZERO, (self.extent - 1).bounds[1]


def _computed_in(indices: Iterable[Index]) -> tuple[Expr, ...]:
    atoms = [atom for index in indices if not index.is_plain for atom in index.atoms()]
    return tuple([atom.value for atom in atoms if isinstance(atom, Computed)])


@node
class Buffer(Numbered):
    """Memory, addressed in bytes. An argument has no `size`: its offsets start at its first element."""

    name: str
    size: Index | None = None
    constant: bool = False  # holds the same bytes at every call
    data: NDArray[Any] | None = None  # C-contiguous contents that are known when compiling
    bounds: tuple[int, int] | None = None  # of the integers that a stage stores in it
    by_value: int = 0  # the bytes of a number in the host's memory, which a GPU's launch takes along
    span: int = 0  # bytes from an argument's first element to the end of its last, where that is known


@node
class Tensor(Numbered):
    """An array whose element at `axes` is `body`."""

    name: str
    axes: tuple[Axis, ...]
    body: Expr
    source: str = ""  # the user's line that made it, for messages

    @lazy
    def shape(self) -> tuple[Index, ...]:
        return tuple([axis.extent for axis in self.axes])

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    def at(self, indices: Iterable[IndexLike]) -> Load:
        return Load(self, tuple(map(as_index, indices)), self.dtype)


@node
class Const(Expr):
    """Make one with `const`, which rounds or wraps the value to the type."""

    value: int | float
    dtype: DType


@node
class Position(Expr):
    """An index or a run-time size as a value."""

    index: Index
    dtype = int64

    @lazy
    def parts(self) -> tuple[Expr, ...]:
        return _computed_in(self.indices)

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return position(on_index(self.index))


@node
class Read(Expr):
    """The element that starts `offset` bytes into a buffer, at any alignment."""

    buffer: Buffer
    offset: Index
    dtype: DType

    @lazy
    def parts(self) -> tuple[Expr, ...]:
        return _computed_in(self.indices)

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset,)

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return Read(self.buffer, on_index(self.offset), self.dtype)


@node
class Load(Expr):
    """An element of a tensor, always within its shape. Make one with `Tensor.at`."""

    tensor: Tensor
    place: tuple[Index, ...]
    dtype: DType

    @lazy
    def parts(self) -> tuple[Expr, ...]:
        return _computed_in(self.place)

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.place

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return self.tensor.at(map(on_index, self.place))


@node
class Op(Expr):
    """An entry of `ops.OPERATIONS`."""

    name: str
    operands: tuple[Expr, ...]
    dtype: DType

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.operands

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return Op(self.name, tuple(map(on_expr, self.operands)), self.dtype)


@node
class Guard(Expr):
    """`below` where `index` is negative, else `above`. The other may be out of bounds, and isn't read."""

    index: Index
    below: Expr
    above: Expr
    dtype: DType

    @lazy
    def parts(self) -> tuple[Expr, ...]:
        return (self.below, self.above, *_computed_in(self.indices))

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return guard(on_index(self.index), on_expr(self.below), on_expr(self.above))


@node
class Reduce(Expr):
    """`body` combined over `over` by one of `ops.REDUCTIONS`, in any order. Over nothing, the identity."""

    operation: str
    over: tuple[Axis, ...]
    body: Expr
    dtype: DType

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.body,)

    @property
    def binds(self) -> tuple[Axis, ...]:
        return self.over

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return reduce(self.operation, self.over, on_expr(self.body))


@node
class PartialReduce(Expr):
    """The sum over `over` of `a * b`, each first extended to `dtype` by its own signedness.

    It promises the total, and not which lane of an accumulator gets which product. `combine` makes it.
    """

    over: tuple[Axis, ...]
    a: Expr
    b: Expr
    dtype: DType
    operation = "add"

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.a, self.b

    @property
    def binds(self) -> tuple[Axis, ...]:
        return self.over

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return PartialReduce(self.over, on_expr(self.a), on_expr(self.b), self.dtype)


@node
class Scan(Expr):
    """`body` reduced up to here along `along`, in order. It is a tensor's whole body, on its own axis."""

    along: Axis
    body: Expr
    dtype: DType
    operation: str = "add"

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.body,)

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.along.index,)

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        body = on_expr(self.body)
        return Scan(self.along, body, body.dtype, self.operation)


@node
class Reorder(Scan):
    """A scan whose every element depends on the whole of `along`, which is its tensor's last axis.

    "sort" gives `body` in rising order: int32, int64, or float64 that isn't NaN. The extent is a multiple of
    SORTED_BLOCK, or a smaller power of two from 4.

    "find" gives the positions where `body`, a uint8 of 0 or 1, is 1. Nothing may read what follows them. The
    extent is a multiple of FOUND_BLOCK.
    """

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return Reorder(self.along, on_expr(self.body), self.dtype, self.operation)


def const(value: int | float, dtype: DType) -> Const:
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return Const(float(part_type(dtype).type(float(value))), dtype)
    return Const(int(bool(value)) if dtype == boolean else wrap(int(value), dtype), dtype)


def op(name: str, *operands: Operand) -> Expr:
    """An operation that doesn't convert. Its last operand that is an expression types the numbers."""
    dtype = [operand for operand in operands if isinstance(operand, Expr)][-1].dtype
    typed = tuple(operand if isinstance(operand, Expr) else const(operand, dtype) for operand in operands)
    return Op(name, typed, result_type(name, dtype))


def position(index: Index) -> Expr:
    return Position(index) if index.value is None else const(index.value, int64)


def guard(index: Index, below: Expr, above: Expr) -> Expr:
    if below is above or at_least(index, 0):
        return above
    return below if at_least(-1, index) else Guard(index, below, above, above.dtype)


def reduce(operation: str, over: Sequence[Axis], body: Expr) -> Expr:
    return Reduce(operation, tuple(over), body, body.dtype) if over else body


def dense_strides(shape: Sequence[Index], itemsize: IndexLike = ONE) -> tuple[Index, ...]:
    """The strides of a C-contiguous array."""
    return tuple(product(shape[after:]) * itemsize for after in range(1, len(shape) + 1))


def offset_of(place: Iterable[Index], strides: Iterable[Index]) -> Index:
    return total(index * stride for index, stride in zip(place, strides, strict=True))


def flat(axes: Sequence[Axis]) -> Index:
    """The position on `axes`, counted in C order."""
    return offset_of((axis.index for axis in axes), dense_strides([axis.extent for axis in axes]))


def unravel(number: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The place in `shape` of the element that is `number` in C order."""
    quotients = [number // stride for stride in dense_strides(shape)]
    outer = [ZERO, *quotients]
    return tuple(inner - above * size for inner, above, size in zip(quotients, outer, shape, strict=False))


def byte_offset(load: Load) -> Index:
    return offset_of(load.place, dense_strides(load.tensor.shape, load.dtype.itemsize))


def bytes_of(tensor: Tensor) -> Index:
    return product(tensor.shape) * tensor.dtype.itemsize
