"""Python numbers whose values come at run time. Like Python's own, they are weak in NumPy's promotion."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lanewise.errors import ShapeError
from lanewise.ir.expr import Expr, op, position
from lanewise.ir.index import Index, Size, as_index, greatest, product
from lanewise.ir.types import boolean, float64, int64
from lanewise.trace.assumptions import sizes_in, spell
from lanewise.trace.recording import sizes
from lanewise.trace.signature import Relation
from lanewise.trace.source import located, unsupported, user_line
from lanewise.trace.table import Function, Traceable, call


class Number(Traceable):
    """If it follows from the sizes in `origins` alone, `hint` is its value in the call being traced."""

    def __init__(self, expr: Expr, hint: Any = None, origins: Iterable[Size] = ()) -> None:
        self.expr = expr
        self.hint = hint
        self.origins = tuple(dict.fromkeys(origins))

    @property
    def python_type(self) -> type:
        return {boolean: bool, int64: int, float64: float}[self.expr.dtype]

    def constant(self, use: str, fix: str) -> Any:
        for size in self.origins:
            sizes().specialise(size.index)
        if self.hint is None:
            raise unsupported(use, fix)
        return self.hint

    def operate(self, ufunc: Function, *operands: Any) -> Any:
        if all(map(is_python_number, operands)):
            exact = _on_indices(ufunc, operands)
            return python_arithmetic(ufunc, _OPERATORS[ufunc], operands) if exact is None else exact
        if isinstance(exact := _on_indices(ufunc, operands), Integer):
            return NumpyInteger(exact.index)
        if isinstance(exact, bool | Comparison):
            return exact
        if any(isinstance(operand, list | tuple | str | None) for operand in operands):
            return NotImplemented
        return call(ufunc, *operands)

    def __hash__(self) -> int:
        return hash(self.constant("Using a run-time value as a key", "Use np.where."))


class Integer(Number):
    """An int that is a polynomial of run-time sizes, so it can be a size or an index itself."""

    def __init__(self, index: Index) -> None:
        super().__init__(position(index), sizes().hint(index), sizes_in([index]))
        self.index = index

    def constant(self, use: str, fix: str) -> int:
        return sizes().specialise(self.index)

    def __bool__(self) -> bool:
        return bool(Comparison(self.index, "!="))

    def __repr__(self) -> str:
        return spell(self.index)


class NumpyInteger(Integer):
    """The same as an `np.int64`, which is strong in promotion."""

    def constant(self, use: str, fix: str) -> Any:
        return np.int64(super().constant(use, fix))


class Comparison(Number):
    """Whether `index relation 0`. It costs a condition only if the kernel branches on it."""

    def __init__(self, index: Index, relation: Relation) -> None:
        expr = op({"==": "eq", "!=": "ne", ">=": "le"}[relation], 0, position(index))
        super().__init__(expr, sizes().expected(index, relation), sizes_in([index]))
        self.index = index
        self.relation: Relation = relation

    def constant(self, use: str, fix: str) -> bool:
        asserted = user_line().text.startswith("assert ")
        return sizes().decide(self.index, self.relation, guess=asserted or None)


def is_python_number(item: Any) -> bool:
    return isinstance(item, Number | int | float) and not isinstance(item, np.generic | NumpyInteger)


def python_type(number: Any) -> type:
    if isinstance(number, Number):
        return number.python_type
    return next(kind for kind in (bool, int, float) if isinstance(number, kind))


def from_index(index: Index) -> Any:
    """What the kernel sees of a size."""
    return Integer(index) if index.value is None else index.value


def to_index(item: Any) -> Index:
    return sizes().simplify(item.index if isinstance(item, Integer) else operator.index(item))


def to_size(item: Any) -> Index:
    size = to_index(item)
    sizes().require(size, ">=", f"A size can't be negative, as {spell(size)} is.")
    return size


def one_or_many(items: Any) -> tuple[Any, ...]:
    many = isinstance(items, Sequence) or getattr(items, "ndim", 0) > 0
    return tuple(items) if many else (items,)


def to_shape(items: Any) -> tuple[Index, ...]:
    return tuple(map(to_size, one_or_many(items)))


def python_arithmetic(ufunc: Function, meaning: Function, operands: Sequence[Any]) -> Number:
    """Python's `meaning` of numbers, computed at run time by the ufunc that does the same."""
    dtype = float64 if _needs_floats(ufunc, operands) else int64
    if ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor) and set(map(python_type, operands)) == {bool}:
        dtype = boolean
    result = call(ufunc, *(call(np.asarray, operand, dtype) for operand in operands))
    hints = [operand.hint if isinstance(operand, Number) else operand for operand in operands]
    hint = None
    if None not in hints:
        with contextlib.suppress(ArithmeticError, ValueError):  # other calls may have other sizes
            hint = meaning(*hints)
    origins = (size for operand in operands if isinstance(operand, Number) for size in operand.origins)
    return Number(result.value.at(()), hint, origins)


def _needs_floats(ufunc: Function, operands: Sequence[Any]) -> bool:
    if float in map(python_type, operands):
        return True
    exponent = operands[-1]
    if ufunc is not np.power or not isinstance(exponent, int | Integer):
        return False
    return not sizes().decide(to_index(exponent), ">=", guess=_looks_natural(to_index(exponent)))


def _looks_natural(index: Index) -> bool:
    return any(factor > 0 for atoms, factor in index.terms if atoms)


def is_negative(index: Index) -> bool:
    """Without hints, `-n` is taken to be negative and `n - 1` not to be."""
    return not sizes().decide(index, ">=", guess=_looks_natural(index))


def _floor_divide(dividend: Index, divisor: Index) -> Index:
    if divisor == 0:
        raise ShapeError(located("This divides by zero."))
    if is_negative(divisor):
        dividend, divisor = -dividend, -divisor
    sizes().require(divisor - 1, ">=", "This divides by zero.")
    return dividend // divisor


def _on_indices(ufunc: Function, operands: Sequence[Any]) -> Any:
    """The result as a polynomial or a comparison of polynomials. None if it is neither."""
    if not all(isinstance(operand, int | Integer) for operand in operands):
        return None
    indices = [to_index(operand) for operand in operands]
    if ufunc in _POLYNOMIALS:
        return from_index(sizes().exact(_POLYNOMIALS[ufunc](*indices)))
    if ufunc in _COMPARISONS:
        sign, margin, relation = _COMPARISONS[ufunc]
        difference = (indices[0] - indices[1]) * sign - margin
        answer = sizes().proved(difference, relation)
        return Comparison(difference, relation) if answer is None else answer
    count = indices[-1].value
    if ufunc in _BY_SMALL_COUNT and count is not None and 0 <= count < 64:
        return from_index(sizes().exact(_BY_SMALL_COUNT[ufunc](indices[0], count)))
    return None


_POLYNOMIALS: dict[Function, Callable[..., Index]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.positive: as_index,
    np.absolute: lambda index: greatest(index, -index),
    np.floor_divide: _floor_divide,
    np.remainder: lambda dividend, divisor: dividend - _floor_divide(dividend, divisor) * divisor,
}

_BY_SMALL_COUNT: dict[Function, Callable[[Index, int], Index]] = {
    np.power: lambda index, count: product([index] * count),
    np.left_shift: lambda index, count: index * (1 << count),
    np.right_shift: lambda index, count: index // (1 << count),
}

# Each is `(a - b) * sign - margin` in some relation to zero.
_COMPARISONS: dict[Function, tuple[int, int, Relation]] = {
    np.equal: (1, 0, "=="),
    np.not_equal: (1, 0, "!="),
    np.greater_equal: (1, 0, ">="),
    np.greater: (1, 1, ">="),
    np.less_equal: (-1, 0, ">="),
    np.less: (-1, 1, ">="),
}

_OPERATORS: dict[Function, Function] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.matmul: operator.matmul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.absolute: operator.abs,
    np.invert: operator.invert,
}
