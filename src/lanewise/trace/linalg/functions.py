"""The functions of `np.linalg`. Like NumPy's, the factorisations work in double precision."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.ir.failures import MatrixError
from lanewise.ir.types import DType, float64, part_type
from lanewise.trace.array import Array
from lanewise.trace.assumptions import spell_shape
from lanewise.trace.complex.functions import also_complex
from lanewise.trace.flow import xp
from lanewise.trace.linalg import blocked, unrolled
from lanewise.trace.operands import as_array, broadcast_shapes, same_size
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import from_index
from lanewise.trace.source import located, unsupported
from lanewise.trace.table import call, constants_of


def _square(item: Any) -> Array:
    array = as_array(item)
    if array.ndim < 2:
        problem = f"{array.ndim}-dimensional array given. Array must be at least two-dimensional"
        raise MatrixError(located(problem))
    rows, columns = array.extents[-2:]
    sizes().require(rows - columns, "==", "Last 2 dimensions of the array must be square", MatrixError)
    return array


def _types(*arrays: Array) -> tuple[DType, DType]:
    """That of the result, and the one that it is computed in."""
    recording().in_norm = True
    dtype = np.linalg.solve(*(np.ones((1, 1), array.dtype) for array in (arrays[0], arrays[-1]))).dtype
    return dtype, np.promote_types(dtype, float64)


def _for_each(function: Callable[..., Any], shape: Sequence[Any], *stacks: Array) -> Any:
    """`shape` is that of the whole result."""
    if stacks[0].ndim == 2 and stacks[0].extents[0] != 0:
        return function(*stacks)
    result = xp.empty(shape, stacks[0].dtype)
    if 0 not in result.extents:
        blocked.for_each(function, result, stacks[0].ndim - 2, *stacks)
    return result


def _identity(like: Array) -> Any:
    steps = xp.arange(like.shape[-1])
    return xp.broadcast_to((steps[:, None] == steps).astype(like.dtype), like.shape)


@also_complex(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    """The transpose of a Hermitian matrix has the lower factor's transpose as its upper one."""
    array = _square(a)
    dtype, wide = _types(array)
    stack = (array if upper else array.mT).astype(wide)
    is_tiny = unrolled.is_tiny(stack)
    factors = unrolled.cholesky(stack) if is_tiny else _for_each(blocked.cholesky, stack.shape, stack)
    return (xp.triu(factors) if upper else xp.tril(factors.mT)).astype(dtype, "C")


@also_complex(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    left, given = _square(a), as_array(b)
    dtype, wide = _types(left, given)
    right = given[:, None] if given.ndim == 1 else given
    problem = f"The shapes {spell_shape(left.extents)} and {spell_shape(given.extents)} don't fit solve."
    if right.ndim < 2:
        raise MatrixError(located(problem))
    same_size(left.extents[-1], right.extents[-2], problem)
    batch = [*map(from_index, broadcast_shapes(left.extents[:-2], right.extents[:-2]))]
    left, right = (xp.broadcast_to(each.astype(wide), (*batch, *each.shape[-2:])) for each in (left, right))
    is_tiny = unrolled.is_tiny(left) and unrolled.is_tiny(right)
    answers = unrolled.solve(left, right) if is_tiny else _for_each(blocked.solve, right.shape, left, right)
    return (answers[..., 0] if given.ndim == 1 else answers).astype(dtype, "C")


@also_complex(np.linalg.inv)
def _inv(a: Any) -> Any:
    return _solve(a, _identity(_square(a)))


def _pivots(array: Array) -> Any:
    stack = array.astype(_types(array)[1])
    if unrolled.is_tiny(stack):
        return unrolled.pivots_of(stack)
    return _for_each(blocked.pivots_of, stack.shape[:-1], stack)


def _sign_and_logarithm(array: Array) -> tuple[Any, Any]:
    pivots = _pivots(array)
    is_singular = (pivots == 0).any(-1)
    sign, logarithm = xp.prod(xp.sign(pivots), -1), xp.log(abs(pivots)).sum(-1)
    return xp.where(is_singular, 0, sign)[()], xp.where(is_singular, -math.inf, logarithm)[()]


@also_complex(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    array = _square(a)
    (sign, logarithm), dtype = _sign_and_logarithm(array), _types(array)[0]
    return type(np.linalg.slogdet([[1]]))(sign.astype(dtype), logarithm.astype(part_type(dtype)))


@also_complex(np.linalg.det)
def _det(a: Any) -> Any:
    """By way of logarithms, as NumPy's is, so that only the determinant itself can overflow."""
    array = _square(a)
    sign, logarithm = _sign_and_logarithm(array)
    return (sign * xp.exp(logarithm)).astype(_types(array)[0])


@also_complex(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    array, count = _square(a), operator.index(n)
    if count == 0:
        return _identity(array).copy()
    square, factors = array if count > 0 else _inv(array), []
    for bit in range(abs(count).bit_length()):
        square = square @ square if bit else square
        factors += [square] * (abs(count) >> bit & 1)
    return functools.reduce(operator.matmul, factors)


def _floats(item: Any) -> Array:
    array = as_array(item)
    return array.astype(float64) if array.dtype.kind in "biu" else array


@also_complex(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, order = _floats(x), constants_of(ord, "A run-time `ord`")
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    if (order is None and (axis is None or len(axes) <= 2)) or (order in ("fro", "f") and len(axes) == 2):
        return call(np.linalg.vector_norm, array, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(order, str):
        return call(np.linalg.vector_norm, array, axis=axes, keepdims=keepdims, ord=order)
    if len(axes) == 2 and order in (2, -2, "nuc"):
        raise unsupported("A norm that needs singular values", 'Use ord="fro", 1 or np.inf.')
    if len(axes) != 2 or order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"There is no norm of order {order!r} over {len(axes)} axes.")
    sums = abs(array).sum(axes[abs(order) != 1], keepdims=True)
    return sums.max(axes, keepdims=keepdims, initial=0) if order > 0 else sums.min(axes, keepdims=keepdims)


@also_complex(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
