"""Whatever a kernel passes to NumPy, as values: conversion, promotion, broadcasting and `out=`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError, ShapeError, UnsupportedError
from lanewise.ir.expr import Expr, op, position
from lanewise.ir.failures import RangeError
from lanewise.ir.index import ONE, Index, at_least, locals_in
from lanewise.ir.types import (
    CODED_TYPES,
    DType,
    boolean,
    float64,
    int64,
    is_complex,
    is_float,
    is_integer,
    limits,
)
from lanewise.trace.arithmetic import EXACT_IN_FLOAT, in_python
from lanewise.trace.array import Array
from lanewise.trace.assumptions import USUAL_INT, spell, spell_shape
from lanewise.trace.checks import check_not
from lanewise.trace.codes import encoded
from lanewise.trace.complex.pairs import literal
from lanewise.trace.elements import convert, is_opaque
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Integer, Number, forbid, is_python_number, python_type, to_index
from lanewise.trace.source import located, unsupported
from lanewise.trace.table import Traceable, call, is_traced
from lanewise.trace.value import Shape, Value, compute, from_bytes, inverse_of, of_data, of_scalar, transposed


def as_array(item: Any) -> Array:
    if isinstance(item, Array):
        return item
    if isinstance(item, Number):
        return Array(of_scalar(item.expr), scalar=True)
    if isinstance(item, Traceable):
        return as_array(call(np.asarray, item))
    if is_traced(item):
        return as_array(call(np.stack, item))
    frozen = "a captured array" if isinstance(item, np.ndarray) else ""
    return Array(of_data(np.asarray(item)), scalar=np.isscalar(item), frozen=frozen)


def value_of(item: Any, dtype: DType | None = None) -> Value:
    """A Python number takes `dtype`, and must fit it. Anything else keeps its own type."""
    if dtype is None or dtype in CODED_TYPES or not is_python_number(item):
        return as_array(item).value
    if python_type(item) is complex and not is_complex(dtype):
        if dtype != boolean:
            raise TypeError(f"A Python complex doesn't convert to {dtype}.")
        item = item != 0
    if is_integer(dtype):
        item = _fitted(call(int, item) if python_type(item) is float else item, dtype)
    if not isinstance(item, Number):
        return of_scalar(in_python(literal, [item, dtype]))
    expr = item.expr
    if is_float(dtype) and python_type(item) is int and _may_round_twice(item):
        expr = expr.cast(float64)
    return of_scalar(convert(expr, dtype))


def _may_round_twice(number: Number) -> bool:
    """NumPy takes a Python int to any float by way of float64, which some GPUs lack."""
    if not isinstance(number, Integer):
        return number.reach > EXACT_IN_FLOAT
    is_count = all(size.least is not None for size in number.origins) and number.hint is None
    return not is_count and not sizes().within(number.index, EXACT_IN_FLOAT)


def _fitted(number: Any, dtype: DType) -> Any:
    low, high = limits(dtype)
    name = f" {spell(to_index(number))}" if isinstance(number, int | Integer) else ""
    problem = f"The Python integer{name} is out of bounds for {dtype}."
    is_known = not isinstance(number, Number)
    if is_known or number.reach > -low:
        forbid(number < low, RangeError, problem)
    if is_known or (number.reach > high and high < limits(int64)[1]):
        forbid(number > high, RangeError, problem)
    return number


def sample(item: Any) -> Any:
    """Something real that promotes as `item` does, for asking NumPy about result types."""
    if item is None:
        return None
    return python_type(item)(1) if is_python_number(item) else np.ones(1, as_array(item).dtype)


def same_size(first: Index, second: Index, problem: str) -> Index:
    sizes().require(first - second, "==", problem)
    return min(map(sizes().simplify, (first, second)), key=lambda size: len(list(size.atoms())))


def is_usually_one(size: Index) -> bool:
    """x[:1] of a run-time size is 1 long unless x is empty."""
    return at_least(1, size) and size.evaluate(defaultdict(lambda: USUAL_INT)) == 1


def broadcast_size(first: Index, second: Index, problem: str) -> Index:
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    for stretched, other in (first, second), (second, first):
        is_short = is_usually_one(stretched) and (other == 0 or not at_least(1, other))
        if is_short and sizes().decide(stretched - 1, "==", guess=True):
            return other
    if sizes().expected(first - second, "==") is False:
        for stretched, other in ((first, second), (second, first)):
            if sizes().expected(stretched - 1, "=="):
                sizes().specialise(stretched)
                return other
    if locals_in(first - second) and not sizes().proved(first - second, "=="):
        left, right = position(first), position(second)
        stretches = op("ne", left, right) & (op("eq", left, 1) | op("eq", right, 1))
        what = "Broadcasting an axis whose length depends on data can't be compiled, and here one is 1 long."
        check_not(stretches, what, UnsupportedError, "Take that element with [0].")
    return same_size(first, second, problem)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result and not _stretches(shape, result):
            problem = f"The shapes {' and '.join(map(spell_shape, shapes))} can't be broadcast together."
            padded = (ONE,) * (len(result) - len(shape)) + shape
            result = tuple(broadcast_size(*pair, problem) for pair in zip(result, padded, strict=True))
    return result


def _stretches(shape: Shape, whole: Shape) -> bool:
    return all(own == 1 or own == size for own, size in zip(shape[::-1], whole[::-1], strict=False))


def broadcast_value(value: Value, shape: Shape) -> Value:
    problem = f"The shape {spell_shape(value.shape)} can't be broadcast to {spell_shape(shape)}."
    if value.ndim > len(shape):
        raise ShapeError(located(problem))
    for own, wanted in zip(reversed(value.shape), reversed(shape), strict=False):
        same_size(broadcast_size(wanted, own, problem), wanted, problem)
    return value.remap(shape, value.broadcast_place)


def cast_value(value: Value, dtype: DType) -> Value:
    if value.dtype == dtype:
        return value
    if dtype.names or value.dtype.names:
        raise unsupported(f"Converting {value.dtype} to {dtype}", "Work on one field at a time.")
    if dtype in CODED_TYPES:
        return from_bytes(
            compute("astype", (*value.shape, ONE), lambda at: encoded(value.at(at[:-1]), dtype)), dtype
        )
    return compute("astype", value.shape, lambda place: convert(value.at(place), dtype))


def elementwise(
    name: str, build: Callable[..., Expr], items: Sequence[Any], dtypes: Sequence[DType]
) -> Array:
    """`build` on the elements of `items`, broadcast together and converted to `dtypes`."""
    values = [value_of(item, dtype) for item, dtype in zip(items, dtypes, strict=True)]
    if any(value.dtype.names for value in values):
        raise unsupported(f"np.{name} of a structured array", "Work on one field at a time.")
    result = compute(
        name,
        broadcast_shapes(*(value.shape for value in values)),
        lambda place: build(*map(convert, (value.broadcast_at(place) for value in values), dtypes)),
    )
    # As in NumPy, the operands that have an order to their axes decide the result's.
    ordered = [item for item in items if isinstance(item, Array) and sum(n != 1 for n in item.extents) > 1]
    orders = {each.order for each in ordered}
    if len(orders) == 1 and all(orders) and any(each.extents == result.shape for each in ordered):
        return in_order_of_axes(result, *orders)
    return derived(result, *items)


def in_order_of_axes(value: Value, order: tuple[int, ...]) -> Array:
    """A new result, whose tensor has its axes in that order."""
    if not (recording().lessons.parallel or is_opaque(value.dtype)):
        moved = transposed(value, order)
        value = transposed(compute("ordered", moved.shape, moved.at), inverse_of(order))
    result = Array(value, permuted=True)
    result.order = order
    return result


def derived(value: Value, *operands: Any) -> Array:
    """A new result. NumPy lays it out like its operands, and makes a scalar of one with no axes."""
    permuted = any(isinstance(operand, Array) and operand.permuted for operand in operands)
    return Array(value, scalar=True, permuted=permuted)


def require_cast(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        problem = f"NumPy doesn't convert {source} to {target} under casting={casting!r}."
        raise ArgumentError(located(problem, "Convert with .astype first."))


def deliver(result: Array, out: Any, casting: Any = "same_kind") -> Array:
    """Honour an `out=` keyword."""
    if out is None:
        return result
    target = as_array(out[0] if isinstance(out, tuple) else out)
    require_cast(result.dtype, target.dtype, casting)
    target.assign(broadcast_value(cast_value(result.value, target.dtype), target.extents))
    return target
