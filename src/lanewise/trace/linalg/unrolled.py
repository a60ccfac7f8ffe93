"""Factorisations of tiny matrices, written out. The lanes then run across a stack of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lanewise.ir.expr import Expr, const, op
from lanewise.ir.failures import MatrixError
from lanewise.ir.index import as_index
from lanewise.ir.switches import switch
from lanewise.ir.types import is_complex
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.complex.pairs import conjugate, parts
from lanewise.trace.linalg.blocked import INDEFINITE, SINGULAR
from lanewise.trace.value import Place, Value, compute

LARGEST = 4

Rows: TypeAlias = list[list[Expr]]


def is_tiny(stack: Array) -> bool:
    return all(0 < (size.value or 0) <= LARGEST for size in stack.extents[-2:])


def _rows(stack: Value, place: Place) -> Rows:
    height, width = (range(size.value or 0) for size in stack.shape[-2:])
    return [[stack.at((*place, as_index(row), as_index(column))) for column in width] for row in height]


def _matrices(shape: Sequence[Any], rows_at: Callable[[Place], Rows]) -> Array:
    def element(place: Place) -> Expr:
        return switch(place[-2], [switch(place[-1], row) for row in rows_at(place[:-2])])

    return Array(compute("linalg", shape, element))


def _check(stack: Value, faults: Callable[[Place], Sequence[Expr]], problem: str) -> None:
    faulty = compute("faulty", stack.shape[:-2], lambda at: functools.reduce(operator.or_, faults(at)))
    check_none(Array(faulty), problem, MatrixError)


def _real(number: Expr) -> Expr:
    return parts(number)[0] if is_complex(number.dtype) else number


def _weight(number: Expr) -> Expr:
    sizes = (op("abs", part) for part in (parts(number) if is_complex(number.dtype) else [number]))
    return functools.reduce(operator.add, sizes)


def _eliminate(rows: Rows) -> list[Expr]:
    """Makes the first columns an upper triangle. Gives its diagonal, negated where rows swapped."""
    pivots = []
    for at in range(len(rows)):
        is_odd: Expr = op("ne", const(0, rows[0][0].dtype), 0)
        for other in range(at + 1, len(rows)):
            swaps, pairs = (
                _weight(rows[other][at]) > _weight(rows[at][at]),
                [*zip(rows[at], rows[other], strict=True)],
            )
            rows[at] = [op("select", swaps, theirs, own) for own, theirs in pairs]
            rows[other] = [op("select", swaps, own, theirs) for own, theirs in pairs]
            is_odd ^= swaps
        pivot = rows[at][at]
        pivots.append(op("select", is_odd, -pivot, pivot))
        for other in range(at + 1, len(rows)):
            factor = rows[other][at] / op("select", op("eq", pivot, 0), 1, pivot)
            rows[other] = [own - factor * above for own, above in zip(rows[other], rows[at], strict=True)]
    return pivots


def pivots_of(stack: Array) -> Array:
    value = stack.value
    return Array(
        compute("pivots", value.shape[:-1], lambda at: switch(at[-1], _eliminate(_rows(value, at[:-1]))))
    )


def solve(stack: Array, sides: Array) -> Array:
    left, right = stack.value, sides.value
    _check(left, lambda at: [op("eq", pivot, 0) for pivot in _eliminate(_rows(left, at))], SINGULAR)

    def answers(place: Place) -> Rows:
        rows = [own + more for own, more in zip(_rows(left, place), _rows(right, place), strict=True)]
        size = len(_eliminate(rows))
        for at in reversed(range(size)):
            for column in range(size, len(rows[at])):
                known = (rows[at][later] * rows[later][column] for later in range(at + 1, size))
                rows[at][column] = functools.reduce(operator.sub, known, rows[at][column]) / rows[at][at]
        return [row[size:] for row in rows]

    return _matrices(right.shape, answers)


def cholesky(stack: Array) -> Array:
    """The upper factors, from the upper triangles."""
    value = stack.value

    def factored(place: Place) -> tuple[Rows, list[Expr]]:
        rows, faults = _rows(value, place), []
        for at, row in enumerate(rows):
            for above in rows[:at]:
                row[:] = [own - conjugate(above[at]) * each for own, each in zip(row, above, strict=True)]
            faults.append(_real(row[at]) <= 0)
            root = op("sqrt", _real(row[at]))
            scaled = (each * (1 / root).cast(value.dtype) for each in row[at + 1 :])
            row[:] = [*[const(0, value.dtype)] * at, root.cast(value.dtype), *scaled]
        return rows, faults

    _check(value, lambda at: factored(at)[1], INDEFINITE)
    return _matrices(value.shape, lambda at: factored(at)[0])
