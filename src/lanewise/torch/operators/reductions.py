"""Reductions, and the normalisations that are made of them."""

import math
from typing import Any

import numpy as np

from lanewise.ir.types import DType, float64, is_float
from lanewise.torch.operators.table import Function, Kind, Types, by_channel, maps, require, wide

SHORT_SUM = 64  # terms, that float32 adds one after another with little drift
SUMS_IN_A_ROW = 16  # the last axis is added in at least this many lanes


def axes(x: Any, dims: Any) -> Any:
    """No dimensions mean all of them, and a tensor with no axes lets one be named."""
    return None if dims == () or not x.ndim else dims


def _summed(x: Any, over: Any) -> list[int]:
    return [axis % x.ndim for axis in (range(x.ndim) if over is None else over)]


def _accumulator(x: Any, over: Any) -> DType:
    """Eager adds in a cascade or in float64, so that a long sum of like terms doesn't drift."""
    summed = _summed(x, over)
    count = math.prod(x.shape[axis] for axis in summed)
    longest = SHORT_SUM * (SUMS_IN_A_ROW if x.ndim - 1 in summed else 1)
    is_short = type(count) is int and count <= longest
    return float64 if is_float(x.dtype) and not is_short else wide(x.dtype)


@maps("sum sum.dim_IntList", Kind.REDUCTION)
def total(x: Any, dims: Any = None, keepdim: bool = False, *, dtype: DType) -> Any:
    x, over = x.astype(dtype), axes(x, dims)
    return np.sum(x, over, _accumulator(x, over), keepdims=keepdim)


@maps("mean mean.dim", Kind.REDUCTION)
def mean(x: Any, dims: Any = None, keepdim: bool = False, *, dtype: DType) -> Any:
    x, over = x.astype(dtype), axes(x, dims)
    return np.mean(x, over, _accumulator(x, over), keepdims=keepdim).astype(dtype)


@maps("cumsum", Kind.REDUCTION)
def running_total(x: Any, dim: int, *, dtype: DType) -> Any:
    """Eager keeps a float32 total in float64, and a 16-bit one in float32."""
    return np.cumsum(x.astype(dtype), dim, float64 if dtype == np.float32 else wide(dtype)).reshape(x.shape)


REDUCTIONS: dict[str, Function] = {
    "max amax": lambda x, dims=None, keepdim=False: np.max(x, axes(x, dims), keepdims=keepdim),
    "min amin": lambda x, dims=None, keepdim=False: np.min(x, axes(x, dims), keepdims=keepdim),
    "any any.dim any.dims": lambda x, dim=None, keepdim=False: np.any(
        x, dim if x.ndim else None, keepdims=keepdim
    ),
    "all all.dim all.dims": lambda x, dim=None, keepdim=False: np.all(
        x, dim if x.ndim else None, keepdims=keepdim
    ),
    "argmax": lambda x, dim=None, keepdim=False: np.argmax(x, axes(x, dim), keepdims=keepdim),
    "argmin": lambda x, dim=None, keepdim=False: np.argmin(x, axes(x, dim), keepdims=keepdim),
}

for names, function in REDUCTIONS.items():
    maps(names, Kind.REDUCTION)(function)


@maps("max.dim", Kind.REDUCTION)
def max_and_place(x: Any, dim: int, keepdim: bool = False) -> Any:
    return np.max(x, axes(x, dim), keepdims=keepdim), np.argmax(x, axes(x, dim), keepdims=keepdim)


@maps("min.dim", Kind.REDUCTION)
def min_and_place(x: Any, dim: int, keepdim: bool = False) -> Any:
    return np.min(x, axes(x, dim), keepdims=keepdim), np.argmin(x, axes(x, dim), keepdims=keepdim)


def _first(x: Any, over: Any) -> Any:
    """Measured from one of its own elements, a constant row is exactly zero, however its mean rounds."""
    summed = _summed(x, over)
    require(x.size != 0, "it is empty")
    return np.expand_dims(x[tuple(0 if axis in summed else slice(None) for axis in range(x.ndim))], summed)


@maps("var.correction", Kind.REDUCTION, Types.RESULT)
def variance(x: Any, dims: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    x, over = x.astype(float64), axes(x, dims)  # as eager's is
    return np.var(x - _first(x, over), over, ddof=1 if correction is None else correction, keepdims=keepdim)


@maps("linalg_vector_norm", Kind.REDUCTION, Types.RESULT)
def norm(x: Any, order: Any = 2, dims: Any = None, keepdim: bool = False, *, dtype: DType) -> Any:
    return np.linalg.vector_norm(x, axis=axes(x, dims), keepdims=keepdim, ord=order)


@maps("_softmax", Kind.REDUCTION, Types.RESULT)
def softmax(x: Any, dim: int, half_to_float: bool = False) -> Any:
    e = np.exp(x - x.max(axes(x, dim), keepdims=True))
    return e / e.sum(axes(x, dim), keepdims=True)


@maps("_safe_softmax", Kind.REDUCTION)
def safe_softmax(x: Any, dim: int, named_type: Any = None, *, dtype: DType) -> Any:
    """A row that is wholly masked gives zeros."""
    x = x.astype(dtype).astype(wide(dtype))
    return np.where(x.max(axes(x, dim), keepdims=True) == -np.inf, 0, softmax(x, dim))


@maps("_log_softmax", Kind.REDUCTION, Types.RESULT)
def log_softmax(x: Any, dim: int, half_to_float: bool = False) -> Any:
    shifted = x - x.max(axes(x, dim), keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axes(x, dim), keepdims=True))


def _standardised(x: Any, over: tuple[int, ...], epsilon: float) -> tuple[Any, Any, Any]:
    """With the mean and the reciprocal of the deviation."""
    first = _first(x, over).astype(float64)  # or an outlier there would cost the others their digits
    centre = (first + np.mean(x.astype(float64) - first, over, keepdims=True)).astype(x.dtype)
    centred = x - centre
    scale = 1 / np.sqrt(mean(centred * centred, over, True, dtype=x.dtype) + epsilon)
    return centred * scale, centre, scale


def _affine(x: Any, gain: Any, shift: Any) -> Any:
    x = x if gain is None else x * gain
    return x if shift is None else x + shift


@maps("native_layer_norm", Kind.REDUCTION, Types.RESULT)
def layer_norm(x: Any, shape: Any, gain: Any, shift: Any, epsilon: float) -> Any:
    standard, *statistics = _standardised(x, tuple(range(-len(shape), 0)), epsilon)
    return _affine(standard, gain, shift), *statistics


@maps("native_group_norm", Kind.REDUCTION, Types.RESULT)
def group_norm(
    x: Any, gain: Any, shift: Any, count: Any, _: Any, __: Any, groups: int, epsilon: float
) -> Any:
    grouped = x.reshape(count, groups, x.shape[1] // groups, *x.shape[2:])
    standard, *statistics = _standardised(grouped, tuple(range(2, grouped.ndim)), epsilon)
    gain, shift = (None if values is None else by_channel(values, x) for values in (gain, shift))
    return _affine(standard.reshape(x.shape), gain, shift), *(s.reshape(count, groups) for s in statistics)


@maps("_native_batch_norm_legit_no_training", Kind.ELEMENTWISE, Types.RESULT)
def batch_norm(x: Any, gain: Any, shift: Any, centre: Any, spread: Any, _: float, epsilon: float) -> Any:
    scale = _affine(1 / np.sqrt(spread + epsilon), gain, None)
    return x * by_channel(scale, x) + by_channel(_affine(-centre, scale, shift), x), None, None
