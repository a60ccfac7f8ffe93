"""Sums, extremes, and what is made of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.ir.expr import Computed, Expr, Op, Scan, Tensor, const, op, position
from lanewise.ir.index import ONE, ZERO, Axis, Index, as_index, at_least, ceil_div, least, product
from lanewise.ir.ops import identity
from lanewise.ir.types import HALVES, DType, boolean, float32, float64, int32, int64, is_float, limits, uint8
from lanewise.trace import traps
from lanewise.trace.array import Array
from lanewise.trace.elements import checked_dtype, convert
from lanewise.trace.operands import (
    as_array,
    broadcast_value,
    cast_value,
    deliver,
    derived,
    elementwise,
    sample,
    value_of,
)
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Integer, NumpyInteger, from_index
from lanewise.trace.selections import reduce_selected
from lanewise.trace.shapes import flattened_if_no_axis
from lanewise.trace.source import user_line
from lanewise.trace.table import FUNCTIONS, Function, call, constants_of, implements
from lanewise.trace.ufuncs import UFUNCS, mask_of
from lanewise.trace.value import Place, Value, compute, fresh_axes, of_tensor, place_of

SEARCH_BLOCK = 1024  # elements


def accumulator(dtype: DType) -> DType:
    return float32 if dtype in HALVES else dtype


def widened(element: Expr, dtype: DType) -> Expr:
    """An element as `dtype`, and then in the type that sums of those are kept in."""
    return convert(element, dtype).cast(accumulator(dtype))


def narrowed(total: Expr, dtype: DType) -> Expr:
    return total if total.dtype == dtype else Op("narrow", (total,), dtype)


def reduced(operation: str, over: Sequence[Axis], term: Expr) -> Expr:
    """A sum starts from +0.0, over no axes too."""
    return (
        term + 0
        if operation == "add" and is_float(term.dtype) and not over
        else reduce_selected(operation, over, term)
    )


def summation(dtype: DType) -> str:
    return operation_of(np.add, dtype)


# The ufuncs whose reductions may take any order: their operation on numbers, and on bool.
FOLDS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("add", "max"),
    np.multiply: ("mul", "min"),
    np.maximum: ("max", "max"),
    np.minimum: ("min", "min"),
    **dict.fromkeys((np.bitwise_and, np.logical_and), ("and", "min")),
    **dict.fromkeys((np.bitwise_or, np.logical_or), ("or", "max")),
    **dict.fromkeys((np.bitwise_xor, np.logical_xor), ("xor", "xor")),
}
_NAMES: dict[np.ufunc, str] = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_NAMES |= {np.logical_and: "all", np.logical_or: "any"}


def operation_of(ufunc: np.ufunc, dtype: DType) -> str:
    return FOLDS[ufunc][dtype == boolean]


def folded_type(ufunc: np.ufunc, array: Array, dtype: Any, out: Any) -> DType:
    """What NumPy reduces or accumulates in."""
    if array.dtype.names:
        raise TypeError("A structured array can't be reduced. Work on one field at a time.")
    kind = ufunc.reduce(sample(array), dtype=dtype).dtype
    if dtype is None and out is not None:
        target = as_array(out[0] if isinstance(out, tuple) else out).dtype
        kind = ufunc.resolve_dtypes((target, array.dtype, None), reduction=True, casting="unsafe")[0]
    return checked_dtype(kind)


class Reduction:
    """The axes of an array that one call reduces."""

    def __init__(self, a: Any, axis: Any, keepdims: Any, where: Any = True) -> None:
        self.array = as_array(a)
        if self.array.dtype.names:
            raise TypeError("A structured array can't be reduced. Work on one field at a time.")
        rank = self.array.ndim
        everything = axis is None or (rank == 0 and axis in (0, -1))
        self.axes = tuple(range(rank)) if everything else normalize_axis_tuple(axis, rank)
        self.keepdims = bool(keepdims)
        mask = mask_of(where)
        self.mask = None if mask is None else broadcast_value(mask.value, self.array.extents)

    @property
    def count(self) -> Index:
        return product(self.array.extents[axis] for axis in self.axes)

    def counted(self) -> Any:
        """How many elements each result takes: a Python int, or under a mask an array."""
        if self.mask is None:
            return from_index(self.count)
        return self._ones()

    def divisor(self) -> Value:
        """For a mean. A whole selection is counted in the same pass as its sum."""
        is_selected = self.array.ndim == 1 and self.count in recording().selections
        return as_array(self._ones() if is_selected else self.counted()).value

    def _ones(self) -> Array:
        return self.over("count", "add", lambda _: const(1, int64))

    def require_elements(self, name: str) -> None:
        if self.mask is not None:
            raise ValueError("With `where` it needs `initial` too.")
        for axis in self.axes:
            sizes().require(self.array.extents[axis] - 1, ">=", f"An empty axis has no {name}.")

    def over(
        self,
        name: str,
        operation: str,
        term: Callable[[Place], Expr],
        finish: Callable[..., Expr] = lambda x: x,
        *others: Value,
    ) -> Array:
        """`finish` of the `operation` of `term`, which takes a place in the whole array.

        `finish` also gets an element of each of `others`, which broadcast to the result.
        """
        extents = self.array.extents
        taken = sorted(self.axes)
        kept = [axis for axis in range(len(extents)) if self.keepdims or axis not in taken]

        def body(place: Place) -> Expr:
            over = fresh_axes([extents[axis] for axis in taken], "r")
            indices = dict(zip(kept, place, strict=True)) | dict(zip(taken, place_of(over), strict=True))
            whole = tuple(indices[axis] for axis in sorted(indices))
            element = term(whole)
            if self.mask is not None:
                element = op("select", self.mask.at(whole), element, identity(operation, element.dtype))
            return finish(reduced(operation, over, element), *(each.broadcast_at(place) for each in others))

        return derived(
            compute(name, [ONE if axis in taken else extents[axis] for axis in kept], body), self.array
        )

    def element(self, place: Place) -> Expr:
        return self.array.value.at(place)

    def result_type(self, function: Function, **keywords: Any) -> DType:
        return checked_dtype(function(sample(self.array), **keywords).dtype)


def fold(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """`np.sum`, and its like for each of `FOLDS`."""
    reduction = Reduction(a, axis, keepdims, where)
    kind = folded_type(ufunc, reduction.array, dtype, out)
    operation, name = operation_of(ufunc, kind), _NAMES.get(ufunc, ufunc.__name__)
    if ufunc is np.add:
        traps.check_summed_product(reduction.array)
    if ufunc.identity is None and initial is None:
        reduction.require_elements(ufunc.__name__)
    held = _held_as(operation, kind)
    total = reduction.over(
        name,
        operation,
        lambda at: convert(reduction.element(at), kind).cast(held),
        lambda x: _finished(x, kind),
    )
    if initial is not None:
        total = elementwise(ufunc.__name__, UFUNCS[ufunc], [total, initial], [kind] * 2)
    return deliver(total, out, "unsafe")


def _held_as(operation: str, dtype: DType) -> DType:
    if operation in ("max", "min"):
        return dtype
    return uint8 if dtype == boolean else accumulator(dtype)


def _finished(total: Expr, dtype: DType) -> Expr:
    return narrowed(total, dtype) if is_float(dtype) else convert(total, dtype)


def _divided(total: Expr, count: Expr, dtype: DType) -> Expr:
    if not is_float(total.dtype):
        return convert(total.cast(float64) / count.cast(float64), dtype)
    return narrowed(total / count.cast(total.dtype), dtype)


@implements(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Array:
    reduction = Reduction(a, axis, keepdims, where)
    kind = reduction.result_type(np.mean, dtype=dtype)
    mean = reduction.over(
        "mean",
        summation(kind),
        lambda place: widened(reduction.element(place), kind),
        lambda total, count: _divided(total, count, kind),
        reduction.divisor(),
    )
    return deliver(mean, out, "unsafe")


def _spread(
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    reduction = Reduction(a, axis, keepdims, where)
    kind = reduction.result_type(np.var, dtype=dtype)
    if not is_float(kind):
        raise TypeError("Its dtype must be a float.")
    if correction is not None and ddof != 0:
        raise ValueError("It takes `ddof` or `correction`, and not both.")
    if mean is None:
        mean = _mean(reduction.array, axis, accumulator(kind), keepdims=True, where=where)
    elif dtype is None:
        kind = reduction.result_type(lambda each: np.var(each, mean=sample(mean)))
    centre = broadcast_value(cast_value(value_of(mean, kind), accumulator(kind)), reduction.array.extents)
    left = reduction.counted() - (ddof if correction is None else correction)
    freedom = as_array(call(max if reduction.mask is None else np.maximum, left, 0)).value

    def squared(place: Place) -> Expr:
        deviation = convert(reduction.element(place), centre.dtype) - centre.at(place)
        return deviation * deviation

    def finish(total: Expr, count: Expr) -> Expr:
        variance = _divided(total, count, total.dtype)
        return narrowed(op("sqrt", variance) if root else variance, kind)

    return deliver(reduction.over("std" if root else "var", "add", squared, finish, freedom), out, "unsafe")


def _extreme(
    operation: str,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return fold(
        np.maximum if operation == "max" else np.minimum, a, axis, None, out, keepdims, initial, where
    )


def _truth(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Array:
    return fold(ufunc, a, axis, boolean, out, keepdims, where=where)


def _position_of(
    operation: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Array:
    """The first place that holds the extreme. If there is a NaN the extreme is one, and equals nothing."""
    reduction = Reduction(a, axis if axis is None else int(axis), keepdims)
    if reduction.axes == (reduction.array.ndim - 1,) and at_least(reduction.count, 8 * SEARCH_BLOCK):
        found = _search_blocks(operation, reduction.array)
        return deliver(found[..., None] if reduction.keepdims else found, out)
    extreme = _extreme(operation, reduction.array, axis, keepdims=True).value
    kind = int32 if at_least(limits(int32)[1], reduction.count) else int64  # a register holds twice as many

    def candidate(place: Place) -> Expr:
        element = reduction.element(place)
        found = UFUNCS[np.equal](element, extreme.broadcast_at(place))
        if is_float(element.dtype):
            found |= op("ne", element, element)
        flat = functools.reduce(
            lambda outer, axis: outer * reduction.array.extents[axis] + place[axis], reduction.axes, ZERO
        )
        return op("select", found, position(flat).cast(kind), limits(kind)[1])

    return deliver(reduction.over(f"arg{operation}", "min", candidate, lambda first: first.cast(int64)), out)


def _search_blocks(operation: str, array: Array) -> Array:
    """Reads a long last axis once: only the block with the best extreme is searched. The last two overlap."""
    *outer, length = array.extents
    count, size = ceil_div(length, SEARCH_BLOCK), as_index(SEARCH_BLOCK)

    def start(block: Index) -> Index:
        return least(block * size, length - size)

    blocks = array.value.remap([*outer, count, size], lambda at: (*at[:-2], start(at[-2]) + at[-1]))
    best = _position_of(operation, _extreme(operation, derived(blocks, array), -1), -1).value

    def best_start(row: Place) -> Index:
        return start(Computed(best.at(row), count).index)

    block = compute(
        "block", [*outer, size], lambda at: array.value.at((*at[:-1], best_start(at[:-1]) + at[-1]))
    )
    within = _position_of(operation, derived(block, array), -1).value
    return derived(
        compute(f"arg{operation}", outer, lambda at: position(best_start(at)) + within.at(at)), array
    )


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return fold(np.add, as_array(a).astype(boolean), axis, keepdims=keepdims)


def scan(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    """`np.cumsum`, and its like for each of `FOLDS`."""
    array, along = flattened_if_no_axis(a, axis)
    kind = folded_type(ufunc, array, dtype, out)
    operation, name = operation_of(ufunc, kind), f"cum{_NAMES.get(ufunc, ufunc.__name__)}"
    axes = fresh_axes(array.extents)
    term = widened(array.value.at(place_of(axes)), kind)
    term = term.cast(uint8) if kind == boolean else term
    totals = of_tensor(Tensor(name, axes, Scan(axes[along], term, term.dtype, operation), str(user_line())))
    result = (
        totals
        if totals.dtype == kind
        else compute(name, totals.shape, lambda at: _finished(totals.at(at), kind))
    )
    return deliver(derived(result, array), out, "unsafe")


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Array:
    reduction = Reduction(x, axis, keepdims)
    kind = reduction.result_type(np.linalg.norm)
    power = constants_of(ord, "A run-time `ord`")
    if power == -math.inf:
        reduction.require_elements("minimum")

    def raised(base: Expr, exponent: float) -> Expr:
        return UFUNCS[np.power](base, const(exponent, base.dtype))

    def term(place: Place) -> Expr:
        element = widened(reduction.element(place), kind)
        if power == 0:
            return convert(element, boolean).cast(element.dtype)
        magnitude = element if power == 2 else op("abs", element)
        return magnitude if math.isinf(power) else raised(magnitude, power)

    def finish(total: Expr) -> Expr:
        if math.isinf(power):
            return narrowed(op("max", total, 0), kind)
        return narrowed(raised(total, 1 / power) if power else total, kind)

    return reduction.over("norm", {math.inf: "max", -math.inf: "min"}.get(power, "add"), term, finish)


@implements(np.prod, np.ndarray.prod)
def _prod(a: Any, *arguments: Any, **keywords: Any) -> Any:
    """That of a shape is still a size."""
    is_shape = isinstance(a, tuple | list) and all(isinstance(size, int | Integer) for size in a)
    if is_shape and not (arguments or keywords) and isinstance(count := math.prod(a), Integer):
        return NumpyInteger(count.index)
    return fold(np.multiply, a, *arguments, **keywords)


FUNCTIONS.update(
    {
        np.var: functools.partial(_spread, False),
        np.std: functools.partial(_spread, True),
        np.max: functools.partial(_extreme, "max"),
        np.amax: functools.partial(_extreme, "max"),
        np.min: functools.partial(_extreme, "min"),
        np.amin: functools.partial(_extreme, "min"),
        np.any: functools.partial(_truth, np.logical_or),
        np.all: functools.partial(_truth, np.logical_and),
        np.argmax: functools.partial(_position_of, "max"),
        np.argmin: functools.partial(_position_of, "min"),
        np.sum: functools.partial(fold, np.add),
        np.cumsum: functools.partial(scan, np.add),
        **dict.fromkeys((np.cumprod, np.ndarray.cumprod), functools.partial(scan, np.multiply)),
    }
)
