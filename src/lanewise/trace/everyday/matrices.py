"""Matrices with a pattern, their diagonals, and small products."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.ir.expr import Expr, op, position
from lanewise.ir.index import Index, as_index, greatest, least
from lanewise.trace.array import Array
from lanewise.trace.creation import ALWAYS_TRACED
from lanewise.trace.everyday.library import cycled, defines
from lanewise.trace.flow import xp
from lanewise.trace.indexing import stored
from lanewise.trace.operands import as_array, deliver, same_size
from lanewise.trace.products import ASSUMED_SIZE
from lanewise.trace.scalars import from_index, to_index, to_size
from lanewise.trace.shapes import with_rank
from lanewise.trace.table import implements
from lanewise.trace.value import Place, Value, compute


def _offsets(rows: Any, columns: Any) -> Any:
    """How far each element is above the diagonal."""
    shape = to_size(rows), to_size(rows if columns is None else columns)
    return Array(compute("diagonals", shape, lambda place: position(place[1] - place[0])))


@defines(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_offsets(N, M) == k).astype(np.dtype(dtype))


@defines(np.identity)
def _identity(n: Any, dtype: Any = None) -> Any:
    return _eye(n, dtype=dtype)


@defines(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_offsets(N, M) <= k).astype(np.dtype(dtype))


ALWAYS_TRACED |= {np.eye, np.identity, np.tri, np.indices}


@defines(np.diagonal, np.ndarray.diagonal)
def _diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    array, above = as_array(a), to_index(offset)
    pair = normalize_axis_tuple((axis1, axis2), array.ndim)
    starts = dict(zip(pair, (greatest(-above, 0), greatest(above, 0)), strict=True))
    length = greatest(least(*(array.extents[axis] - start for axis, start in starts.items())), 0)
    shape = [*(size for axis, size in enumerate(array.extents) if axis not in pair), length]

    def source(place: Place) -> list[Index]:
        others = iter(place)
        return [place[-1] + starts[axis] if axis in pair else next(others) for axis in range(array.ndim)]

    return array.viewed(lambda value: value.remap(shape, source), permuted=True, strided=True)


@defines(np.trace, np.ndarray.trace)
def _trace(
    a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@defines(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    array = as_array(v)
    if array.ndim not in (1, 2):
        raise ValueError("It takes a vector or a matrix.")
    if array.ndim == 2:
        return _diagonal(array, k)
    above = to_index(k)
    row = np.pad(array, [from_index(greatest(above, 0)), from_index(greatest(-above, 0))])
    return xp.where(_offsets(row.size, None) == k, row, xp.zeros((), array.dtype))


@defines(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    return _diag(as_array(v).ravel(), k)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    array = as_array(a)
    if array.ndim < 2 or wrap:
        raise ValueError("It takes an array with two axes or more, and doesn't wrap.")
    for size in array.extents[1:] if array.ndim > 2 else ():
        same_size(array.extents[0], size, "np.fill_diagonal needs axes of one size.")
    length = least(*array.extents)

    def written(whole: Value, diagonal: Value) -> Value:
        def element(place: Place) -> Expr:
            result = diagonal.at([least(place[-1], length - 1)])
            for index in place[:-1]:
                result = op("select", op("eq", position(index - place[-1]), 0), result, whole.at(place))
            return result

        return compute("fill_diagonal", whole.shape, element)

    view = array.viewed(
        lambda value: value.remap([length], lambda at: at * array.ndim), written, strided=True
    )
    view.assign(stored(cycled(val, view.shape), view.extents, array.dtype))


@defines(np.diag_indices)
def _diag_indices(n: Any, ndim: int = 2) -> Any:
    return (xp.arange(n),) * ndim


@defines(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    array = as_array(arr)
    if array.ndim < 2:
        raise ValueError("It takes an array with two axes or more.")
    for size in array.extents[1:]:
        same_size(array.extents[0], size, "np.diag_indices_from needs axes of one size.")
    return _diag_indices(array.shape[0], array.ndim)


@defines(np.triu_indices_from)
def _triu_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = as_array(arr).shape
    return tuple(as_array(each).copy() for each in xp.triu_indices(rows, k, columns))


@defines(np.tril_indices_from)
def _tril_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = as_array(arr).shape
    return tuple(as_array(each).copy() for each in xp.tril_indices(rows, k, columns))


@defines(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    array = as_array(x)
    if array.ndim != 1:
        raise ValueError("It takes a vector.")
    columns = xp.arange(from_index(to_size(array.size if N is None else N)))
    powers = xp.where(columns == 0, 1, array.astype(np.promote_types(array.dtype, int))[:, None]).cumprod(1)
    return (powers if increasing else powers[:, ::-1]).copy()


@defines(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(xp.ndim(a), xp.ndim(b))
    if not rank:
        return as_array(a) * as_array(b)
    left, right = with_rank(a, rank), with_rank(b, rank)
    blocks = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return blocks.copy().reshape([m * n for m, n in zip(left.shape, right.shape, strict=True)])


@defines(np.cross)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = xp.moveaxis(a, axisa, 0), xp.moveaxis(b, axisb, 0)
    with warnings.catch_warnings(action="ignore"):  # NumPy's version decides whether it takes pairs
        kind = np.cross(np.ones(len(left), left.dtype), np.ones(len(right), right.dtype)).dtype
    u, v = list(left.astype(kind)), list(right.astype(kind))

    def component(i: int, j: int) -> Any:
        first, second = (u[m] * v[n] if m < len(u) and n < len(v) else None for m, n in ((i, j), (j, i)))
        return first if second is None else -second if first is None else first - second

    if len(u) == len(v) == 2:
        return xp.asarray(component(0, 1))
    return np.moveaxis(np.stack([component(1, 2), component(2, 0), component(0, 1)], -1), -1, axisc)


@defines(np.matvec)
def _matvec(x1: Any, x2: Any, /, out: Any = None, **keywords: Any) -> Any:
    if xp.ndim(x1) < 2:
        raise ValueError("Its first operand must have two axes or more.")
    return xp.vecdot(
        xp.conjugate(x1) if as_array(x1).dtype.kind == "c" else x1,
        as_array(x2)[..., None, :],
        out,
        **keywords,
    )


@defines(np.vecmat)
def _vecmat(x1: Any, x2: Any, /, out: Any = None, **keywords: Any) -> Any:
    return xp.vecdot(as_array(x1)[..., None, :], as_array(x2).mT, out, **keywords)


@defines(np.linalg.diagonal)
def _last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return _diagonal(x, offset, -2, -1)


@defines(np.linalg.trace)
def _last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return _trace(x, offset, -2, -1, dtype)


@defines(np.linalg.cross)
def _cross_of_triples(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    for array in map(as_array, (x1, x2)):
        same_size(array.extents[normalize_axis_index(axis, array.ndim)], as_index(3), "It takes triples.")
    return _cross(x1, x2, axis=axis)


@defines(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    if xp.ndim(x1) != 1 or xp.ndim(x2) != 1:
        raise ValueError("It takes two vectors.")
    return xp.outer(x1, x2)


@defines(np.linalg.tensordot)
def _tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return xp.tensordot(x1, x2, axes)


@defines(np.linalg.multi_dot)
def _multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """It takes the smallest product first."""
    factors = list(map(as_array, arrays))
    ranks = [factor.ndim for factor in factors]
    if len(ranks) == 2:
        return xp.dot(*factors, out)
    if len(ranks) < 2 or set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise ValueError("It takes two matrices or more, of which the first and the last may be vectors.")

    def elements(at: int) -> int:
        outer = *factors[at].extents[:-1], *factors[at + 1].extents[1:]
        return math.prod(size.value or ASSUMED_SIZE for size in outer)

    while len(factors) > 1:
        at = min(range(len(factors) - 1), key=elements)
        factors[at : at + 2] = [xp.dot(factors[at], factors[at + 1])]
    return deliver(factors[0], out, "no")
