"""The meaning of a program of expressions, computed with NumPy: the oracle for tracing and combining."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from lanewise.ir import ops
from lanewise.ir.expr import (
    Buffer,
    Computed,
    Const,
    Expr,
    Guard,
    Load,
    Op,
    PartialReduce,
    Position,
    Read,
    Reduce,
    Reorder,
    Scan,
    Tensor,
)
from lanewise.ir.failures import failure
from lanewise.ir.index import Atom, Axis, Index, Least, Quotient, Size
from lanewise.ir.memory import poisoned
from lanewise.ir.node import by_age
from lanewise.ir.program import Program
from lanewise.ir.steps import Bind, Check, Jump, Label, Land, Raise, Reserve, Step, Update
from lanewise.ir.types import DType, boolean, int64
from lanewise.ir.walk import all_tensors

Values: TypeAlias = NDArray[Any]
T = TypeVar("T")

MOST_TERMS = 1 << 22  # of one sum of products, that are held at once

_REDUCTIONS: dict[str, Any] = {name: ops.OPERATIONS[name].meaning for name in ops.REDUCTIONS}


def evaluate(program: Program, inputs: Sequence[Any], sizes: Mapping[Size, int]) -> list[Values]:
    """`inputs` has an array for each buffer without data of its own.

    A check that fails raises its error. An access out of bounds is a fault in the program: IndexError.
    """
    return Run(program, inputs, sizes).results()


class State(Generic[T]):
    def __init__(self, program: Program, inputs: Sequence[Any], sizes: Mapping[Size, int]) -> None:
        self.program = program
        buffers = [buffer for buffer in program.inputs if buffer.data is None]
        self.arguments = dict(zip(buffers, map(np.asarray, inputs), strict=True))
        self.sizes: dict[Atom, int] = dict(sizes.items())
        self.computed: dict[Tensor, T] = {}
        # No element is read of memory that this path hasn't reserved.
        self.arguments |= {step.buffer: poisoned(0) for step in program.steps if isinstance(step, Reserve)}

    def __getitem__(self, tensor: Tensor) -> T:
        return self.computed[tensor]

    def shape(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return tuple(axis.extent.evaluate(self.sizes) for axis in axes)

    def memory(self, buffer: Buffer) -> tuple[Values, int]:
        """The bytes that the array spans, and where in them its first element is."""
        array = self.arguments[buffer] if buffer.data is None else buffer.data
        low, high = byte_bounds(array)
        span = (ctypes.c_uint8 * (high - low if array.size else 0)).from_address(low)
        return np.frombuffer(memoryview(span), np.uint8), array.ctypes.data - low


class Scope(Generic[T]):
    """Each bound axis has a dimension of its own. `live` is false where a guard has turned us away."""

    def __init__(self, state: State[T], positions: dict[Axis, Values], live: Any, rank: int = 0) -> None:
        self.state = state
        self.positions = positions
        self.live = live
        self.rank = rank
        self._values: dict[Expr, T] = {}

    def within(self, axes: Sequence[Axis]) -> Self:
        """With more axes, whose dimensions come first."""
        positions, live, rank = dict(self.positions), self.live, self.rank
        for axis, extent in reversed(list(zip(axes, self.state.shape(axes), strict=True))):
            positions[axis] = np.arange(extent).reshape(extent, *[1] * rank)
            live = live if extent else np.False_
            rank += 1
        return type(self)(self.state, positions, live, rank)

    def _only(self, taken: Values) -> Self:
        return type(self)(self.state, self.positions, self.live & taken, self.rank)

    def _index(self, index: Index) -> Values:
        terms = (math.prod(map(self._atom, atoms), start=factor) for atoms, factor in index.terms)
        return np.asarray(sum(terms), int64)

    def _atom(self, atom: Atom) -> Any:
        match atom:
            case Axis():
                return self.positions[atom]
            case Quotient(dividend, divisor):
                return self._index(dividend) // np.maximum(self._index(divisor), 1)
            case Least(left, right):
                return np.minimum(self._index(left), self._index(right))
            case Computed(value):
                return self._from_data(value)
        return self.state.sizes[atom]

    def _from_data(self, index: Expr) -> Values:
        raise NotImplementedError

    def _pick(self, name: str, source: Values, place: Sequence[Values]) -> Values:
        for index, extent in zip(place, source.shape, strict=True):
            if np.any(self.live & ((index < 0) | (index >= extent))):
                raise IndexError(f"the program reads outside {name}")
        if source.size == 0:
            return np.zeros((), source.dtype)
        return np.asarray(
            source[tuple(np.clip(at, 0, size - 1) for at, size in zip(place, source.shape, strict=True))]
        )

    def _read(self, buffer: Buffer, offset: Values, dtype: DType) -> Values:
        memory, first = self.state.memory(buffer)
        count = max(memory.size - dtype.itemsize + 1, 0)
        starting_at_each_byte = np.ndarray(
            count, np.uint8 if dtype == boolean else dtype, memory, strides=(1,)
        )
        return self._pick(buffer.name, starting_at_each_byte, [offset + first]).astype(dtype)


class Run(State[Values]):
    """Writes go to the inputs themselves."""

    def scope(self) -> Evaluation:
        return Evaluation(self, {}, np.True_)

    def results(self) -> list[Values]:
        program = self.program
        made: list[Tensor | Step] = [*all_tensors(program)]
        order = sorted([*made, *program.steps], key=by_age)
        places = {step.label: place for place, step in enumerate(order) if isinstance(step, Land)}
        place = 0
        with np.errstate(all="ignore"):
            while place < len(order):
                item, place = order[place], place + 1
                if isinstance(item, Tensor):
                    self.compute(item)
                elif label := self.step(item):
                    for skipped in order[place : places[label]]:
                        if isinstance(skipped, Tensor):
                            self.computed.pop(skipped, None)
                    place = places[label]
            return [np.array(self[tensor], order="C") for tensor in program.results]

    def __getitem__(self, tensor: Tensor) -> Values:
        """One that was made on another path reads no memory, and so can be computed here."""
        return self.computed[tensor] if tensor in self.computed else self._value(tensor)

    def _value(self, tensor: Tensor) -> Values:
        scope = self.scope().within(tensor.axes)
        return np.broadcast_to(scope.value(tensor.body), self.shape(tensor.axes))

    def compute(self, tensor: Tensor) -> None:
        self.computed[tensor] = self._value(tensor)

    def step(self, step: Step) -> Label | None:
        """Gives where to go, if not to the next."""
        match step:
            case Check(failed, message) if self[failed]:
                raise failure(message)
            case Raise(message):
                raise failure(message)
            case Reserve(buffer, size):
                old = self.arguments[buffer]
                self.arguments[buffer] = np.append(
                    old, poisoned(max(size.evaluate(self.sizes) - old.size, 0))
                )
            case Update(target, value):
                self._store(target, value)
            case Bind(bound, values):
                self.sizes |= {local: int(self[value]) for local, value in zip(bound, values, strict=True)}
                for local in bound:
                    assert local.low is None or local.low.evaluate(self.sizes) <= self.sizes[local]
                    assert local.high is None or local.high.evaluate(self.sizes) >= self.sizes[local]
            case Jump(label, when) if when is None or self[when]:
                return label
        return None

    def _store(self, target: Read, value: Tensor) -> None:
        data = np.array(self[value], order="C")
        memory, first = self.memory(target.buffer)
        offsets = self.scope().within(value.axes)._index(target.offset) + first
        places = np.broadcast_to(offsets, data.shape)[..., None] + np.arange(data.itemsize)
        if places.size and (places.min() < 0 or places.max() >= memory.size):
            raise IndexError(f"the program writes outside {target.buffer.name}")
        memory[places.ravel()] = data.reshape(-1).view(np.uint8)


class Evaluation(Scope[Values]):
    def value(self, expr: Expr) -> Values:
        if expr not in self._values:
            self._values[expr] = np.asarray(self._compute(expr))
            assert self._values[expr].dtype == expr.dtype
        return self._values[expr]

    def _compute(self, expr: Expr) -> Any:
        match expr:
            case Const(number, dtype):
                return np.array(number, dtype)
            case Position(index):
                return self._index(index)
            case Read(buffer, offset, dtype):
                return self._read(buffer, self._index(offset), dtype)
            case Load(tensor, place):
                return self._pick(tensor.name, self.state[tensor], [self._index(at) for at in place])
            case Op(name, operands, dtype):
                values = [self.value(operand) for operand in operands]
                alike = values[1:] if name in ("select", "rarely") else values
                assert len({value.dtype for value in alike}) == 1, f"the operands of {name} differ in type"
                return ops.apply(name, values, dtype)
            case Guard(index, below, above):
                negative = self._index(index) < 0
                return np.where(
                    negative, self._only(negative).value(below), self._only(~negative).value(above)
                )
            case Reduce("add", over, Op("mul", factors)) if self._count(expr) > MOST_TERMS:
                return self.dot(over, *map(self.within(over).value, factors))
            case Reduce(operation, over, body):
                return self._reduce(operation, over, self.within(over).value(body))
            case PartialReduce(over, a, b, dtype):
                inner = self.within(over)
                return self._reduce("add", over, inner.value(a).astype(dtype) * inner.value(b).astype(dtype))
            case Reorder(along, body, dtype, operation):
                terms = np.broadcast_arrays(self.value(body), self.positions[along])[0]
                at = -self.positions[along].ndim
                order = np.sort(terms, at) if operation == "sort" else np.argsort(1 - terms, at, "stable")
                return order.astype(dtype)
            case Scan(along, body, dtype, operation):
                terms = np.broadcast_arrays(self.value(body), self.positions[along])[0]
                return _REDUCTIONS[operation].accumulate(terms, -self.positions[along].ndim, dtype)
        raise TypeError(f"{type(expr).__name__} isn't part of the expression level")

    def _count(self, expr: Expr) -> int:
        return math.prod(self.state.shape(expr.binds)) * math.prod(at.size for at in self.positions.values())

    def dot(self, over: Sequence[Axis], a: Values, b: Values) -> Values:
        """The sum of their products, which are never held."""
        labels = list(range(self.rank + len(over)))
        a, b = (each.reshape((1,) * (len(labels) - each.ndim) + each.shape) for each in (a, b))
        a = np.broadcast_to(a, self.state.shape(over) + a.shape[len(over) :])
        return np.asarray(np.einsum(a, labels, b, labels, labels[len(over) :], optimize=b.size > 1))

    def _reduce(self, operation: str, over: Sequence[Axis], terms: Values) -> Any:
        extents = self.state.shape(over)
        terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, extents + (1,) * self.rank))
        start = np.array(ops.identity(operation, terms.dtype), terms.dtype)[()]
        return _REDUCTIONS[operation].reduce(terms, tuple(range(len(over))), terms.dtype, initial=start)

    def _from_data(self, index: Expr) -> Values:
        return self.value(index)
