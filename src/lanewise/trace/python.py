"""Python's builtins and `math`, for run-time numbers. Without these each would fix a size, or fail."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr
from lanewise.ir.index import Index, greatest, least
from lanewise.ir.types import DType, float64, int64
from lanewise.trace.array import Array
from lanewise.trace.elements import convert
from lanewise.trace.scalars import Integer, Number, from_index, is_python_number, python_arithmetic, to_index
from lanewise.trace.table import FUNCTIONS, Function, call, implements, is_traced


def _extreme(builtin: Function, ufunc: Function, on_indices: Callable[..., Index]) -> Function:
    def of_two(a: Any, b: Any) -> Any:
        if not is_traced([a, b]):
            return builtin(a, b)
        if isinstance(a, int | Integer) and isinstance(b, int | Integer):
            return from_index(on_indices(to_index(a), to_index(b)))
        if is_python_number(a) and is_python_number(b):
            return python_arithmetic(ufunc, builtin, [a, b])
        return call(ufunc, a, b) if not (np.ndim(a) or np.ndim(b)) else builtin(a, b)

    def extreme(*items: Any, **options: Any) -> Any:
        if options:
            return builtin(*items, **options)
        candidates = list(items[0]) if len(items) == 1 else items
        return functools.reduce(of_two, candidates) if candidates else builtin(candidates)

    return extreme


larger = FUNCTIONS[max] = _extreme(max, np.maximum, greatest)
smaller = FUNCTIONS[min] = _extreme(min, np.minimum, least)


@implements(len)
def _len(item: Any) -> Any:
    return item.length if isinstance(item, Array) else len(item)


def _element(item: Any, dtype: DType) -> Expr:
    if not isinstance(item, Number) and item.ndim:
        raise TypeError("Only an array with no axes converts to a Python number.")
    return convert(item.expr if isinstance(item, Number) else item.value.at(()), dtype)


@implements(float)
def _float(item: Any) -> Number:
    if not isinstance(item, Number):
        return Number(_element(item, float64))
    return Number(_element(item, float64), None if item.hint is None else float(item.hint), item.origins)


@implements(int)
def _int(item: Any) -> Any:
    if isinstance(item, Integer):
        return from_index(item.index)
    if isinstance(item, Number):
        return Number(_element(item, int64)) if item.hint is None else int(item)
    return Number(_element(item, int64)) if item.depends_on_arguments else int(item)


def _math(meaning: Function, ufunc: Function) -> Function:
    def on_numbers(item: Any, *others: Any) -> Any:
        if others:
            return meaning(item, *others)
        result = python_arithmetic(ufunc, meaning, [_float(item)])
        return _int(result) if meaning in (math.floor, math.ceil) else result

    return on_numbers


_MATH: dict[Function, Function] = {
    math.sqrt: np.sqrt,
    math.exp: np.exp,
    math.log: np.log,
    math.log2: np.log2,
    math.sin: np.sin,
    math.cos: np.cos,
    math.tanh: np.tanh,
    math.floor: np.floor,
    math.ceil: np.ceil,
}

FUNCTIONS.update({meaning: _math(meaning, ufunc) for meaning, ufunc in _MATH.items()})
