"""Sums, extremes, and what is made of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.ir.expr import Computed, Expr, Op, Scan, Tensor, const, op, position, reduce
from lanewise.ir.index import ONE, ZERO, Axis, Index, as_index, at_least, ceil_div, least, product
from lanewise.ir.types import HALVES, DType, boolean, float32, float64, int32, int64, is_float, limits
from lanewise.trace import traps
from lanewise.trace.array import Array
from lanewise.trace.elements import checked_dtype, convert
from lanewise.trace.operands import as_array, deliver, derived, elementwise, sample
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import Integer, NumpyInteger, from_index
from lanewise.trace.shapes import flattened_if_no_axis
from lanewise.trace.source import user_line
from lanewise.trace.table import FUNCTIONS, Function, call, constants_of, implements
from lanewise.trace.ufuncs import UFUNCS
from lanewise.trace.value import Place, compute, fresh_axes, of_tensor, place_of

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
        else reduce(operation, over, term)
    )


def summation(dtype: DType) -> str:
    return "max" if dtype == boolean else "add"


class Reduction:
    """The axes of an array that one call reduces."""

    def __init__(self, a: Any, axis: Any, keepdims: Any) -> None:
        self.array = as_array(a)
        if self.array.dtype.names:
            raise TypeError("A structured array can't be reduced. Work on one field at a time.")
        rank = self.array.ndim
        everything = axis is None or (rank == 0 and axis in (0, -1))
        self.axes = tuple(range(rank)) if everything else normalize_axis_tuple(axis, rank)
        self.keepdims = bool(keepdims)

    @property
    def count(self) -> Index:
        return product(self.array.extents[axis] for axis in self.axes)

    def require_elements(self, name: str) -> None:
        for axis in self.axes:
            sizes().require(self.array.extents[axis] - 1, ">=", f"An empty axis has no {name}.")

    def over(
        self,
        name: str,
        operation: str,
        term: Callable[[Place], Expr],
        finish: Callable[[Expr], Expr] = lambda x: x,
    ) -> Array:
        """`finish` of the `operation` of `term`, which takes a place in the whole array."""
        extents = self.array.extents
        taken = sorted(self.axes)
        kept = [axis for axis in range(len(extents)) if self.keepdims or axis not in taken]

        def body(place: Place) -> Expr:
            over = fresh_axes([extents[axis] for axis in taken], "r")
            indices = dict(zip(kept, place, strict=True)) | dict(zip(taken, place_of(over), strict=True))
            return finish(reduced(operation, over, term(tuple(indices[axis] for axis in sorted(indices)))))

        return derived(
            compute(name, [ONE if axis in taken else extents[axis] for axis in kept], body), self.array
        )

    def element(self, place: Place) -> Expr:
        return self.array.value.at(place)

    def result_type(self, function: Function, **keywords: Any) -> DType:
        return checked_dtype(function(sample(self.array), **keywords).dtype)


def _with_initial(result: Array, ufunc: np.ufunc, initial: Any) -> Array:
    if initial is None:
        return result
    return elementwise(ufunc.__name__, UFUNCS[ufunc], [result, initial], [result.dtype] * 2)


@implements(np.sum)
def _sum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None
) -> Array:
    reduction = Reduction(a, axis, keepdims)
    traps.check_summed_product(reduction.array)
    kind = reduction.result_type(np.sum, dtype=dtype)
    total = reduction.over(
        "sum", summation(kind), lambda at: widened(reduction.element(at), kind), lambda x: narrowed(x, kind)
    )
    return deliver(_with_initial(total, np.add, initial), out, "unsafe")


def _divided(total: Expr, count: Expr, dtype: DType) -> Expr:
    if not is_float(total.dtype):
        return convert(total.cast(float64) / count.cast(float64), dtype)
    return narrowed(total / count.cast(total.dtype), dtype)


@implements(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    kind = reduction.result_type(np.mean, dtype=dtype)
    mean = reduction.over(
        "mean",
        summation(kind),
        lambda place: widened(reduction.element(place), kind),
        lambda total: _divided(total, position(reduction.count), kind),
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
) -> Array:
    reduction = Reduction(a, axis, keepdims)
    kind = reduction.result_type(np.var, dtype=dtype)
    if not is_float(kind):
        raise TypeError("Its dtype must be a float.")
    mean = _mean(reduction.array, axis, accumulator(kind), keepdims=True).value
    freedom = as_array(call(max, from_index(reduction.count) - ddof, 0)).value.at(())

    def squared(place: Place) -> Expr:
        deviation = convert(reduction.element(place), mean.dtype) - mean.broadcast_at(place)
        return deviation * deviation

    def finish(total: Expr) -> Expr:
        variance = _divided(total, freedom, total.dtype)
        return narrowed(op("sqrt", variance) if root else variance, kind)

    return deliver(reduction.over("std" if root else "var", "add", squared, finish), out, "unsafe")


def _extreme(
    operation: str, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None
) -> Array:
    reduction = Reduction(a, axis, keepdims)
    checked_dtype(reduction.array.dtype)
    if initial is None:
        reduction.require_elements(f"{operation}imum")
    extreme = reduction.over(operation, operation, reduction.element)
    return deliver(_with_initial(extreme, np.maximum if operation == "max" else np.minimum, initial), out)


def _truth(operation: str, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Array:
    reduction = Reduction(a, axis, keepdims)
    name = "any" if operation == "max" else "all"
    return deliver(
        reduction.over(name, operation, lambda place: convert(reduction.element(place), boolean)), out
    )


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
    return _sum(as_array(a).astype(boolean), axis, keepdims=keepdims)


@implements(np.cumsum)
def _cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    array, along = flattened_if_no_axis(a, axis)
    kind = checked_dtype(np.cumsum(sample(array), dtype=dtype).dtype)
    axes = fresh_axes(array.extents)
    term = widened(array.value.at(place_of(axes)), kind)
    if kind == boolean:
        term = term.cast(int64)
    totals = of_tensor(Tensor("cumsum", axes, Scan(axes[along], term, term.dtype), str(user_line())))
    finish = convert if kind == boolean else narrowed
    result = (
        totals
        if totals.dtype == kind
        else compute("cumsum", totals.shape, lambda at: finish(totals.at(at), kind))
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


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    euclidean = ord is None or (isinstance(ord, str) and ord == "fro")
    if not euclidean and len(Reduction(x, axis, keepdims).axes) != 1:
        raise ValueError("Of the matrix norms, only Frobenius's is supported.")
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if euclidean else ord)


@implements(np.prod)
def _prod(a: Any, **keywords: Any) -> Any:
    """Only of a shape, or of constants."""
    if isinstance(a, tuple | list) and not keywords and any(isinstance(size, Integer) for size in a):
        count = math.prod(a)
        return NumpyInteger(count.index) if isinstance(count, Integer) else count
    return np.prod(constants_of(a, "np.prod"), **keywords)


def _ufunc_reduce(function: Function) -> Function:
    def along_first_axis(array: Any, axis: Any = 0, *rest: Any, **keywords: Any) -> Any:
        return call(function, array, axis, *rest, **keywords)

    return along_first_axis


FUNCTIONS.update(
    {
        np.var: functools.partial(_spread, False),
        np.std: functools.partial(_spread, True),
        np.max: functools.partial(_extreme, "max"),
        np.amax: functools.partial(_extreme, "max"),
        np.min: functools.partial(_extreme, "min"),
        np.amin: functools.partial(_extreme, "min"),
        np.any: functools.partial(_truth, "max"),
        np.all: functools.partial(_truth, "min"),
        np.argmax: functools.partial(_position_of, "max"),
        np.argmin: functools.partial(_position_of, "min"),
        np.add.reduce: _ufunc_reduce(np.sum),
        np.add.accumulate: _ufunc_reduce(np.cumsum),
        np.maximum.reduce: _ufunc_reduce(np.max),
        np.minimum.reduce: _ufunc_reduce(np.min),
        np.logical_or.reduce: _ufunc_reduce(np.any),
        np.logical_and.reduce: _ufunc_reduce(np.all),
    }
)
