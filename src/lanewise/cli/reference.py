"""NumPy's results, read as the numerical contract reads them.

The kernel runs in NumPy itself, on arrays that step in at three places: they widen 16-bit sums, saturate
the casts that NumPy leaves undefined, and can push a float that is about to be rounded off its tie.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lanewise.agreement import disagreement
from lanewise.errors import ArgumentError
from lanewise.ir.types import FLOATS, HALVES, DType, float32, float64, is_integer, limits
from lanewise.runtime.memory import Array

TIE_WIDTH = 2e-6  # as a share of the largest value that is being rounded
SUMS = (np.matmul, np.vecdot, np.dot, np.einsum, np.tensordot)
ROUNDINGS = (np.rint, np.floor, np.ceil, np.trunc, np.round, np.around)
# The float operations that no target may reassociate, fuse or approximate on the way to an integer.
EXACT = (np.absolute, np.negative, np.maximum, np.minimum, np.divide, np.sqrt, *ROUNDINGS)


class UndefinedCastError(ArgumentError):
    """A cast such as `np.int32(x)`, which no array can step into, met a value that it can't convert."""


@dataclass(frozen=True)
class Verdict:
    error: float  # the largest: a difference for integers, and for floats a share of the largest value
    ties: int  # elements that differ, but only as a rounding at a tie allows
    problem: str | None


class Reference:
    """What one call should give. With `any_for_nan`, any value passes where NumPy has a NaN."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], *, any_for_nan: bool) -> None:
        self._function, self._arguments, self._any_for_nan = function, arguments, any_for_nan
        self.expected = _run(function, arguments, push=0)

    def judge(self, actual: Any) -> Verdict:
        got, wanted = _arrays(actual), _arrays(self.expected)
        if [(each.dtype, each.shape) for each in got] != [(each.dtype, each.shape) for each in wanted]:
            return Verdict(np.inf, 0, disagreement(actual, self.expected))
        ties = 0
        if self._any_for_nan:
            for mine, theirs in zip(got, wanted, strict=True):
                np.copyto(mine, theirs, where=theirs != theirs)
        if disagreement(actual, self.expected):
            for mine, theirs, slack in zip(got, wanted, self._slack, strict=True):
                distance = _distance(mine, theirs)
                at_tie = (distance > 0) & (distance <= slack)
                np.copyto(mine, theirs, where=at_tie)
                ties += int(np.count_nonzero(at_tie))
        return Verdict(max(map(_error, got, wanted), default=0), ties, disagreement(actual, self.expected))

    @cached_property
    def _slack(self) -> list[Array]:
        """How far each element may move if ties are rounded the other way."""
        up, down = (_arrays(_run(self._function, self._arguments, push)) for push in (TIE_WIDTH, -TIE_WIDTH))
        triples = zip(_arrays(self.expected), up, down, strict=True)
        spreads = [(_distance(high, usual) + _distance(low, usual), usual) for usual, high, low in triples]
        # Ties on the way to one float may cancel when all go one way, and add up when they don't.
        return [np.where(spread < np.inf, spread, 0) * (4 if _is_float(at) else 1) for spread, at in spreads]


def _run(function: Callable[..., Any], arguments: Sequence[Any], push: float) -> Any:
    """A tuple of arrays if the function gives several results, and otherwise one array."""
    is_inexact = False  # whether any float so far may differ between targets

    def pushed(x: Array) -> Array:
        if not (push and is_inexact) or (x == np.rint(x)).all():
            return x
        return np.asarray(x + push * _largest(x), x.dtype)

    def apply(operation: Any, call: Callable[..., Any], operands: Any, options: dict[str, Any]) -> Any:
        nonlocal is_inexact
        operands, options = _viewed(operands, np.ndarray), _viewed(options, np.ndarray)
        arrays = [each for each in operands if isinstance(each, np.ndarray)]
        is_sum = operation in SUMS or call in (np.add.reduce, np.add.accumulate)
        if operation in ROUNDINGS and _is_float(operands[0]):
            operands = (pushed(operands[0]), *operands[1:])
        narrow = options.get("dtype") or (np.result_type(*arrays) if is_sum else None)
        if is_sum and np.dtype(narrow) in HALVES and options.get("out") is None:
            wide = [each.astype(float32) if isinstance(each, np.ndarray) else each for each in operands]
            result = call(*wide, **(options | {"dtype": float32} if "dtype" in options else options))
            result = result.astype(narrow)
        else:
            result = call(*operands, **options)
        if _is_float(result) and operation not in EXACT and (is_sum or isinstance(operation, np.ufunc)):
            is_inexact = True
        return _viewed(np.asarray(result) if isinstance(result, np.generic) else result, Operand)

    class Operand(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
            return apply(ufunc, getattr(ufunc, method), operands, options)

        def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
            if function in (*SUMS, *ROUNDINGS):
                return apply(function, function, operands, options)
            return _viewed(super().__array_function__(function, types, operands, options), Operand)

        def astype(self, dtype: Any, *rest: Any, **options: Any) -> Any:
            if _is_float(self) and is_integer(np.dtype(dtype)):
                return _saturated(pushed(np.asarray(self)), np.dtype(dtype)).view(Operand)
            with np.errstate(invalid="ignore"):  # ml_dtypes flags any NaN
                return super().astype(dtype, *rest, **options)

    with np.errstate(all="ignore", invalid="warn"), warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "invalid value encountered in cast")
        try:
            return as_results(function(*_viewed(arguments, Operand)))
        except RuntimeWarning:
            raise UndefinedCastError(
                "NumPy's result is undefined, because a float doesn't fit an integer type. Cast with astype."
            ) from None


def as_results(value: Any) -> Any:
    """With scalars as arrays, which `judge` can write to."""
    return tuple(map(np.array, value)) if isinstance(value, tuple | list) else np.array(value)


def _viewed(value: Any, kind: type[Array]) -> Any:
    if type(value) is dict:
        return {key: _viewed(item, kind) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_viewed(item, kind) for item in value)
    return value.view(kind) if isinstance(value, np.ndarray) else value


def _is_float(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype in FLOATS


def _saturated(x: Array, dtype: DType) -> Array:
    (low, high), wide = limits(dtype), x.astype(float64)
    inside = np.where((wide > low) & (wide < high), wide, 0).astype(dtype)
    return np.where(wide <= low, dtype.type(low), np.where(wide >= high, dtype.type(high), inside))


def _arrays(results: Any) -> list[Array]:
    """Each result, or each field of a structured one."""
    if isinstance(results, tuple):
        return [array for result in results for array in _arrays(result)]
    names = results.dtype.names
    return _arrays(tuple(results[name] for name in names)) if names else [results]


def _largest(x: Array) -> float:
    wide = x.astype(float64)
    return float(np.abs(wide).max(initial=0, where=np.isfinite(wide)))


def _distance(a: Array, b: Array) -> Array:
    """Infinite where only one is NaN, and never 0 for integers that differ."""
    with np.errstate(all="ignore"):
        distance = np.abs(a.astype(float64) - b.astype(float64))
        distance = np.where(np.isnan(distance), np.inf, np.maximum(distance, not _is_float(a)))
        return np.where((a == b) | ((a != a) & (b != b)), 0, distance)


def _error(actual: Array, expected: Array) -> float:
    scale = _largest(expected) if _is_float(expected) else 1
    return float(_distance(actual, expected).max(initial=0)) / (scale or 1)
