"""Products of matrices and tensors. Each labels its operands' axes, as einsum does, and contracts them."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.errors import ShapeError
from lanewise.ir.expr import Expr, reduce
from lanewise.ir.failures import RangeError
from lanewise.ir.index import Index
from lanewise.ir.types import DType, float16, is_float
from lanewise.trace import traps
from lanewise.trace.array import Array
from lanewise.trace.assumptions import spell_shape
from lanewise.trace.checks import check_not
from lanewise.trace.elements import checked_dtype
from lanewise.trace.operands import (
    as_array,
    broadcast_size,
    deliver,
    derived,
    require_cast,
    same_size,
    sample,
)
from lanewise.trace.reductions import accumulator, narrowed, reduced, summation, widened
from lanewise.trace.source import located
from lanewise.trace.table import call, implements
from lanewise.trace.ufuncs import UFUNCS, loop_types
from lanewise.trace.value import Place, Value, compute, fresh_axes, make_tensor, place_of, stretched

Labels: TypeAlias = Sequence[Hashable]

ASSUMED_SIZE = 256  # of a run-time size, for ordering the steps of an einsum


class Factor(NamedTuple):
    value: Value
    labels: Labels
    partial: bool = False  # an earlier step's result, which is already in the accumulator's type


def _mismatch(name: str, arrays: Sequence[Array]) -> str:
    return f"The shapes {' and '.join(spell_shape(array.extents) for array in arrays)} don't fit {name}."


def _contract(
    name: str,
    arrays: Sequence[Array],
    labels: Sequence[Labels],
    output: Labels,
    dtype: DType,
    *,
    stretch: bool = False,
    in_order: bool = False,
) -> Array:
    """Sum the product over the labels that `output` lacks. Those broadcast only if `stretch`."""
    problem = _mismatch(name, arrays)
    extents: dict[Hashable, Index] = {}
    for array, own in zip(arrays, labels, strict=True):
        for label, size in zip(own, array.extents, strict=True):
            unify = broadcast_size if stretch or label in output else same_size
            extents[label] = unify(extents.get(label, size), size, problem)
    factors = [Factor(array.value, own) for array, own in zip(arrays, labels, strict=True)]
    while len(factors) > 2:
        pairs = [(0, 1)] if in_order else itertools.combinations(range(len(factors)), 2)
        pair, kept = _cheapest(pairs, factors, output, extents)
        taken = [factors[at] for at in pair]
        step = _sum_of_products(name, taken, kept, extents, dtype, accumulator(dtype))
        if in_order and {label for factor in taken for label in factor.labels} - set(kept):
            _check_early_sum(step, *(factor.value for factor in taken))
        factors = [Factor(step, kept, True), *(f for at, f in enumerate(factors) if at not in pair)]
    return derived(_sum_of_products(name, factors, output, extents, dtype, dtype), *arrays)


def _check_early_sum(total: Value, a: Value, b: Value) -> None:
    """NumPy multiplies by the other operands first, and they may keep its sum from overflowing."""

    def largest(value: Value) -> Expr:
        over = fresh_axes(value.shape, "r")
        size = UFUNCS[np.absolute](value.at(place_of(over)).cast(total.dtype))
        return make_tensor("largest", (), lambda _: reduce("max", over, size)).at(())

    overflowed = ~(largest(total) < math.inf) & (largest(a) * largest(b) < math.inf)
    fix = "Scale the first operands down, or use a wider type."
    check_not(overflowed, "A sum over einsum's first operands overflows.", RangeError, fix)


def _cheapest(
    pairs: Iterable[tuple[int, int]],
    factors: Sequence[Factor],
    output: Labels,
    extents: dict[Hashable, Index],
) -> tuple[tuple[int, int], Labels]:
    """The two factors with the smallest product, and the labels that it keeps."""

    def kept(pair: tuple[int, int]) -> Labels:
        others = (factor.labels for at, factor in enumerate(factors) if at not in pair)
        needed = set(output).union(*others)
        own = dict.fromkeys(label for at in pair for label in factors[at].labels)
        return [label for label in own if label in needed]

    def size(pair: tuple[int, int]) -> int:
        return math.prod(extents[label].value or ASSUMED_SIZE for label in kept(pair))

    best = min(pairs, key=size)
    return best, kept(best)


def _sum_of_products(
    name: str,
    factors: Sequence[Factor],
    output: Labels,
    extents: dict[Hashable, Index],
    dtype: DType,
    result: DType,
) -> Value:
    summed = [label for label in dict.fromkeys(a for f in factors for a in f.labels) if label not in output]

    def body(place: Place) -> Expr:
        over = fresh_axes([extents[label] for label in summed], "r")
        indices = dict(zip([*output, *summed], (*place, *place_of(over)), strict=True))
        terms = []
        for value, labels, partial in factors:
            own = [stretched(indices[label], size) for label, size in zip(labels, value.shape, strict=True)]
            terms.append(value.at(own) if partial else widened(value.at(own), dtype))
        total = reduced if name == "einsum" and len(terms) > 1 else reduce  # the others only multiply
        return narrowed(total(summation(dtype), over, functools.reduce(UFUNCS[np.multiply], terms)), result)

    return compute(name, [extents[label] for label in output], body)


def _batch(rank: int) -> list[Hashable]:
    """Labels that line up from the right, as broadcasting does."""
    return list(range(-rank, 0))


def _warn(arrays: Sequence[Array], dtype: DType) -> None:
    traps.check_accumulator([array.dtype for array in arrays], dtype)
    traps.check_promotion(arrays, dtype)


def _gufunc_operands(
    ufunc: np.ufunc, items: Sequence[Any], dtype: Any, casting: Any
) -> tuple[list[Array], DType]:
    arrays = [as_array(item) for item in items]
    if not all(array.ndim for array in arrays):
        raise ShapeError(located(_mismatch(ufunc.__name__, arrays), "Use * to multiply by a scalar."))
    kind = loop_types(ufunc, arrays, dtype, casting)[0]
    if dtype is None:
        _warn(arrays, kind)
    return arrays, kind


@implements(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    (a, b), kind = _gufunc_operands(np.matmul, [x1, x2], dtype, casting)
    rows, columns = ["m"] * (a.ndim > 1), ["n"] * (b.ndim > 1)
    labels = [[*_batch(a.ndim - 2), *rows, "k"], [*_batch(b.ndim - 2), "k", *columns]]
    output = [*_batch(max(a.ndim, b.ndim) - 2), *rows, *columns]
    return deliver(_contract("matmul", [a, b], labels, output, kind), out, casting)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(
    x1: Any, x2: Any, out: Any = None, *, axis: int = -1, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    arrays, kind = _gufunc_operands(np.vecdot, [x1, x2], dtype, casting)
    labels = [_batch(array.ndim - 1) for array in arrays]
    output = _batch(max(array.ndim for array in arrays) - 1)
    for own in labels:
        own.insert(normalize_axis_index(axis, len(own) + 1), "k")
    return deliver(_contract("vecdot", arrays, labels, output, kind), out, casting)


def _contract_axes(name: str, a: Array, b: Array, a_axes: Any, b_axes: Any) -> Array:
    summed = [normalize_axis_tuple(axes, array.ndim) for array, axes in ((a, a_axes), (b, b_axes))]
    if len(summed[0]) != len(summed[1]):
        raise ShapeError(located(_mismatch(name, [a, b])))
    labels = [
        [axes.index(axis) if axis in axes else (side, axis) for axis in range(array.ndim)]
        for side, array, axes in zip("ab", (a, b), summed, strict=True)
    ]
    kind = checked_dtype(np.dot(sample(a), sample(b)).dtype)
    if summed[0]:
        _warn([a, b], kind)
    output = [label for own in labels for label in own if isinstance(label, tuple)]
    return _contract(name, [a, b], labels, output, kind)


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    pair = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    result = _contract_axes("tensordot", as_array(a), as_array(b), *pair)
    result.scalar = False
    return result


@implements(np.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Array:
    left, right = as_array(a), as_array(b)
    axes = (-1, max(right.ndim - 2, 0)) if left.ndim and right.ndim else ((), ())
    return deliver(_contract_axes("dot", left, right, *axes), out, "no")


@implements(np.inner)
def _inner(a: Any, b: Any) -> Array:
    left, right = as_array(a), as_array(b)
    axis = -1 if left.ndim and right.ndim else ()
    return _contract_axes("inner", left, right, axis, axis)


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return call(np.multiply, as_array(a).ravel()[:, None], as_array(b).ravel())


def _term_labels(term: str, rank: int) -> list[Hashable]:
    before, ellipsis, after = term.partition("...")
    return [*before, *_batch(rank - len(before + after) if ellipsis else 0), *after]


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[list[Hashable]], list[Hashable]]:
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term) for term in [*terms, result]):
        raise ValueError(f"The subscripts {subscripts!r} aren't valid.")
    labels = [_term_labels(term, array.ndim) for term, array in zip(terms, arrays, strict=False)]
    if len(terms) != len(arrays) or [len(own) for own in labels] != [array.ndim for array in arrays]:
        raise ShapeError(located(_mismatch(f"the subscripts {subscripts!r}", arrays)))
    letters = Counter(filter(str.isalpha, inputs))
    if not arrow:
        result = "..." + "".join(sorted(letter for letter, count in letters.items() if count == 1))
    batch = {label for own in labels for label in own} - set(letters)
    output = _term_labels(result, len(batch) + len(result.replace("...", "")))
    if len(set(output)) < len(output) or not batch <= set(output) <= batch | set(letters):
        raise ValueError(f"The output of {subscripts!r} repeats a subscript, adds one, or leaves out '...'.")
    return labels, output


def _einsum_view(array: Array, labels: Labels, output: Labels) -> Any:
    """With nothing to sum, NumPy gives a view, whatever the dtype."""
    if len(labels) == len(output):
        return call(np.transpose, array, [labels.index(label) for label in output])

    def diagonal(whole: Array) -> Array:
        return _contract("einsum", [whole], [labels], output, checked_dtype(array.dtype))

    return array.read_only_view(diagonal(array), diagonal, "a diagonal")


@implements(np.einsum)
def _einsum(
    subscripts: Any,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if not isinstance(subscripts, str):
        raise TypeError("Give the subscripts as a string.")
    arrays = [as_array(operand) for operand in operands]
    labels, output = _parse(subscripts, arrays)
    if len(arrays) == 1 and len(set(labels[0])) == len(output) > 0 and out is None:
        return _einsum_view(arrays[0], labels[0], output)
    kind = checked_dtype(np.result_type(*(array.dtype for array in arrays)) if dtype is None else dtype)
    for array in arrays:
        require_cast(array.dtype, kind, casting)
    if dtype is None and len(arrays) > 1 and any(label not in output for own in labels for label in own):
        _warn(arrays, kind)
    # Unless it may optimise, NumPy multiplies from the left. Another order could leave a float's range.
    in_order = not optimize and is_float(kind) and kind != float16
    result = _contract("einsum", arrays, labels, output, kind, stretch=True, in_order=in_order)
    return deliver(result, out, casting)
