"""The operators on run-time ints whose results can still be sizes and indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.ir.failures import DivisionError
from lanewise.ir.index import Index, as_index, at_least, greatest, locals_in, product
from lanewise.trace.assumptions import LARGEST_INDEX, MOST_ATOMS_IN_A_SIZE
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import Comparison, Integer, from_index, is_negative, to_index
from lanewise.trace.signature import Relation
from lanewise.trace.table import Function

BY_ZERO = "This divides by zero."
BEYOND_FLOATS = 2**256  # an index's bounds are worked out in floats


def on_indices(ufunc: Function, operands: Sequence[Any]) -> Any:
    """The result as a polynomial or a comparison of polynomials. None if it is neither."""
    if not all(isinstance(operand, int | Integer) for operand in operands):
        return None
    indices = [to_index(operand) for operand in operands]
    if any(abs(index.value or 0) > BEYOND_FLOATS for index in indices):
        return None
    if locals_in(*indices) and ufunc not in COMPARISONS:
        return _on_locals(ufunc, indices)
    if ufunc in _POLYNOMIALS:
        return from_index(sizes().exact(_POLYNOMIALS[ufunc](*indices)))
    if ufunc in COMPARISONS:
        sign, margin, relation = COMPARISONS[ufunc]
        difference = (indices[0] - indices[1]) * sign - margin
        answer = sizes().proved(difference, relation)
        return Comparison(difference, relation) if answer is None else answer
    count = indices[-1].value
    if ufunc in BY_SMALL_COUNT and count is not None and 0 <= count < 63:
        return from_index(sizes().exact(BY_SMALL_COUNT[ufunc](indices[0], count)))
    return None


def _on_locals(ufunc: Function, indices: Sequence[Index]) -> Any:
    """Nothing can be fixed to make the result fit, so one that may not is left to checked arithmetic."""
    count = indices[-1].value
    if ufunc in BY_SMALL_COUNT and count is not None and 0 <= count < 63:
        result = (
            product([indices[0]] * count) if ufunc is np.power else BY_SMALL_COUNT[ufunc](indices[0], count)
        )
    elif ufunc in (np.floor_divide, np.remainder) and not sizes().holds(indices[1]):
        return None
    elif ufunc in _POLYNOMIALS:
        result = _POLYNOMIALS[ufunc](*indices)
    else:
        return None
    fits = not result.has_more_atoms_than(MOST_ATOMS_IN_A_SIZE) and sizes().within(result, LARGEST_INDEX)
    return from_index(result) if fits else None


def exact_together(*indices: Index) -> list[Index]:
    """Fit for one atom to hold: each within int64, or else all known."""
    exact = list(map(sizes().exact, indices))
    if any(abs(index.value or 0) > LARGEST_INDEX for index in exact):
        return [as_index(sizes().specialise(index)) for index in exact]
    return exact


def _floor_divide(dividend: Index, divisor: Index) -> Index:
    if at_least(divisor, 0):
        sizes().require(divisor - 1, ">=", BY_ZERO, DivisionError)
    else:
        sizes().require(divisor, "!=", BY_ZERO, DivisionError)
        if is_negative(divisor):
            dividend, divisor = -dividend, -divisor
    dividend, divisor = exact_together(dividend, divisor)
    return dividend // divisor


def _power(base: Index, count: int) -> Index:
    result = as_index(1)
    for _ in range(count):
        result = sizes().exact(result * sizes().simplify(base))
    return result


_POLYNOMIALS: dict[Function, Callable[..., Index]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.positive: as_index,
    np.absolute: lambda index: greatest(*exact_together(index, -index)),
    np.floor_divide: _floor_divide,
    np.remainder: lambda dividend, divisor: dividend - _floor_divide(dividend, divisor) * divisor,
}

BY_SMALL_COUNT: dict[Function, Callable[[Index, int], Index]] = {
    np.power: _power,
    np.left_shift: lambda index, count: index * (1 << count),
    np.right_shift: lambda index, count: index // (1 << count),
}

# Each is `(a - b) * sign - margin` in some relation to zero.
COMPARISONS: dict[Function, tuple[int, int, Relation]] = {
    np.equal: (1, 0, "=="),
    np.not_equal: (1, 0, "!="),
    np.greater_equal: (1, 0, ">="),
    np.greater: (1, 1, ">="),
    np.less_equal: (-1, 0, ">="),
    np.less: (-1, 1, ">="),
}
