"""Scalars in memory. If the type depends on the path, each type has its own, and a tag says which counts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir.expr import Buffer, Expr, const, op
from lanewise.ir.index import ZERO, Index
from lanewise.ir.types import DType, complex128, float64, int64, uint8
from lanewise.trace.array import Array
from lanewise.trace.choices import Choice, Option, widest_first
from lanewise.trace.elements import is_opaque
from lanewise.trace.memory import Move, load
from lanewise.trace.operands import sample, value_of
from lanewise.trace.scalars import Number, is_python_number, python_type
from lanewise.trace.source import unsupported
from lanewise.trace.value import Value, of_scalar

_OF_PYTHON = {bool: np.dtype(bool), int: int64, float: float64, complex: complex128}


class Kind(NamedTuple):
    dtype: DType
    is_python: bool


def kinds_of(item: Any) -> tuple[Kind, ...]:
    """The types that it may have. Empty unless it is a number."""
    if isinstance(item, Choice):
        return tuple(kind for _, each in item.options for kind in kinds_of(each))
    if is_python_number(item):
        return (Kind(_OF_PYTHON[python_type(item)], is_python=True),)
    if isinstance(item, Number | np.number | np.bool_) or (isinstance(item, Array) and item.scalar):
        dtype = item.dtype if isinstance(item, Array | np.generic) else sample(item).dtype
        return () if is_opaque(dtype) else (Kind(dtype, is_python=False),)
    return ()


def element(buffer: Buffer, position: Index, dtype: DType) -> Value:
    return Value(buffer, (), (position * dtype.itemsize,), dtype, raw=True)


class Scalars:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self.kinds = sorted(set(kinds), key=lambda kind: (kind.dtype.name, kind.is_python))
        self.dtypes = [kind.dtype for kind in self.kinds] + [uint8] * (len(self.kinds) > 1)
        self.buffers = [Buffer("carried") for _ in self.dtypes]

    def moves(self, item: Any, position: Index = ZERO) -> list[Move]:
        options = item.options if isinstance(item, Choice) else [Option(True, item)]
        values: list[Expr] = [const(0, dtype) for dtype in self.dtypes]
        for taken, each in options:
            (kind,) = kinds_of(each)
            if type(each) is int and not -(2**63) <= each < 2**63:
                raise unsupported("Carrying a Python int beyond 64 bits", "Use np.uint64, which wraps.")
            number = self.kinds.index(kind)
            values[number] = value_of(each, kind.dtype).at(())
            if len(self.kinds) > 1:
                tag = const(number, uint8)
                values[-1] = op("select", taken.expr, tag, values[-1]) if isinstance(taken, Number) else tag
        return [
            Move(
                buffer,
                (position + 1) * value.dtype.itemsize,
                element(buffer, position, value.dtype),
                of_scalar(value),
            )
            for buffer, value in zip(self.buffers, values, strict=True)
        ]

    def get(self, position: Index = ZERO) -> Any:
        values = [
            load(element(*pair))
            for pair in zip(self.buffers, [position] * len(self.dtypes), self.dtypes, strict=True)
        ]
        items = [
            Number(value.at(())) if kind.is_python else Array(value, scalar=True)
            for kind, value in zip(self.kinds, values, strict=False)
        ]
        if len(items) == 1:
            return items[0]
        return widest_first(
            [Option(Number(op("eq", values[-1].at(()), tag)), item) for tag, item in enumerate(items)]
        )
