"""Python's builtins, for run-time numbers. Without these each would fix a size, or fail."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr
from lanewise.ir.failures import DomainError, RangeError
from lanewise.ir.index import Index, greatest, least
from lanewise.ir.types import DType, float64, int64, is_float, limits
from lanewise.trace.arithmetic import (
    all_of,
    hint_of,
    in_python,
    is_finite,
    require_int64,
)
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LARGEST_INDEX
from lanewise.trace.choices import either, is_scalar
from lanewise.trace.elements import convert
from lanewise.trace.operands import sample
from lanewise.trace.polynomials import exact_together
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import (
    Integer,
    Number,
    NumpyInteger,
    forbid,
    from_index,
    is_python_number,
    python_type,
    to_index,
)
from lanewise.trace.table import FUNCTIONS, Function, Traceable, implements, is_traced


def _extreme(builtin: Function, beats: Function, on_indices: Callable[..., Index]) -> Function:
    """Python keeps the first unless a later one beats it, so NaN, ties and types go by the order."""

    def of_two(kept: Any, other: Any) -> Any:
        if isinstance(kept, int | Integer) and isinstance(other, int | Integer) and is_traced([kept, other]):
            return of_ints(kept, other)
        if is_traced([kept, other]) and is_scalar(kept) and is_scalar(other):
            return either(beats(other, kept), other, kept)
        return builtin(kept, other)

    def of_ints(kept: Any, other: Any) -> Any:
        indices = [to_index(kept), to_index(other)]
        if any(abs(index.value or 0) > LARGEST_INDEX for index in indices):  # such as sys.maxsize
            for index in indices:
                if index.value is None and sizes().within(index, LARGEST_INDEX):
                    return other if beats(*(index.value or 0 for index in reversed(indices))) else kept
            return builtin(kept, other)
        is_alike = len({(python_type(each), type(each) is NumpyInteger) for each in (kept, other)}) == 1
        if not is_alike and sizes().hint(indices[0] - indices[1]) is not None:
            return builtin(kept, other)
        result = from_index(sizes().exact(on_indices(*exact_together(*indices))))
        return NumpyInteger(to_index(result)) if is_alike and type(kept) is NumpyInteger else result

    def extreme(*items: Any, **options: Any) -> Any:
        candidates = list(items[0]) if len(items) == 1 else items
        if options.get("key") is not None or options.keys() - {"key", "default"} or not candidates:
            return builtin(candidates, **options)
        return functools.reduce(of_two, candidates)

    return extreme


larger = FUNCTIONS[max] = _extreme(max, operator.gt, greatest)
smaller = FUNCTIONS[min] = _extreme(min, operator.lt, least)


@implements(len)
def _len(item: Any) -> Any:
    return item.length if isinstance(item, Array) else len(item)


NO_ERROR = 0.0 if sys.version_info >= (3, 12) else None  # where a sum starts


def add_term(total: Any, error: Any, item: Any) -> tuple[Any, Any]:
    """A step of CPython's `sum`, which from 3.12 keeps a float's error while the terms are Python's numbers.

    After any other, `error` is None. Before 3.14, it drops the error of adding an int.
    """
    if not is_python_number(item):
        total, error = corrected(total, error), None
    after = total + item
    is_kept = error is not None and is_python_number(total) and python_type(total) is float
    if is_kept and (python_type(item) is float or sys.version_info >= (3, 14)):
        term = to_float(item)
        error += either(abs(total) >= abs(term), total - after + term, term - after + total)
    return after, error


def corrected(total: Any, error: Any) -> Any:
    needed = error is not None and all_of(error != 0, is_finite(error))
    return total if needed is False else either(needed, total + error, total)


def _compensated_sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    state: tuple[Any, Any] = start, NO_ERROR
    for item in items:
        state = add_term(*state, item)
    return corrected(*state)


if sys.version_info >= (3, 12):
    FUNCTIONS[sum] = _compensated_sum


def _element(item: Any, dtype: DType) -> Expr:
    if not isinstance(item, Number) and item.ndim:
        raise TypeError("Only an array with no axes converts to a Python number.")
    return convert(item.expr if isinstance(item, Number) else item.value.at(()), dtype)


@implements(float)
def to_float(item: Any) -> Any:
    if not isinstance(item, Number | Array):
        return in_python(float, [item])
    if not isinstance(item, Number):
        return Number(_element(item, float64), reach=_reach_of_type(item.dtype))
    result = Number(_element(item, float64), hint_of(float, [item]), item.origins, item.reach)
    result.signed = item.signed
    return result


def _reach_of_type(dtype: DType) -> float:
    return math.inf if is_float(dtype) else max(map(abs, limits(dtype)))


def is_known(item: Any) -> bool:
    """When compiling, if need be by fixing the call's sizes."""
    if isinstance(item, Number):
        return item.hint is not None
    return item.is_known if isinstance(item, Array) else not isinstance(item, Traceable)


@implements(int)
def to_int(item: Any) -> Any:
    if isinstance(item, Integer):
        return from_index(item.index)
    if isinstance(item, Number | Array) and is_known(item):
        item = item.constant("", "")
    if not isinstance(item, Traceable):
        return in_python(int, [item])
    wide = to_float(item)
    if not wide.reach < math.inf:
        forbid(wide != wide, DomainError, "NaN can't be converted to an int.")
        forbid(abs(wide) == math.inf, RangeError, "An infinity can't be converted to an int.")
    if np.asarray(sample(item)).dtype != int64:
        require_int64(wide)
    return Number(_element(item, int64), origins=wide.origins, reach=wide.reach + 1)
