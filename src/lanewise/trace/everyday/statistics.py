"""Weighted means, covariances and ranges."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.ir.failures import DivisionError, DomainError
from lanewise.ir.types import float64, is_float
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import defines, unwrapped
from lanewise.trace.flow import xp
from lanewise.trace.operands import as_array, same_size
from lanewise.trace.reductions import Reduction
from lanewise.trace.scalars import from_index
from lanewise.trace.shapes import with_rank

BANDS, WORTH_MIRRORING = 4, 192


@defines(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return xp.subtract(xp.max(a, axis, None, keepdims), xp.min(a, axis, None, keepdims), out)


@defines(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    array = as_array(a)
    if weights is None:
        mean = array.mean(axis, keepdims=keepdims)
        total = as_array(from_index(Reduction(array, axis, keepdims).count)).astype(mean.dtype)
    else:
        each = _lined_up(as_array(weights), array, axis)
        kind = np.result_type(array.dtype, each.dtype, *[float64] * (not is_float(array.dtype)))
        total = each.sum(axis, kind, keepdims=keepdims)
        check_none(total == 0, "The weights sum to zero.", DivisionError)
        mean = np.multiply(array, each, dtype=kind).sum(axis, keepdims=keepdims) / total
    return (mean, unwrapped(np.broadcast_to(total, mean.shape).copy())) if returned else mean


def _lined_up(weights: Any, array: Any, axis: Any) -> Any:
    """They have the array's shape, or else that of the axes given."""
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    if weights.ndim == array.ndim and (
        axis is None or len(axes) < max(array.ndim, 2) or weights.shape == array.shape
    ):
        axes = range(array.ndim)
    if weights.ndim != len(axes):
        raise TypeError("Its weights must have the array's shape, or that of `axis`.")
    for size, at in zip(weights.extents, axes, strict=True):
        same_size(size, array.extents[at], "The weights don't fit the array.")
    return np.expand_dims(
        weights.transpose(np.argsort(axes).tolist()), [at for at in range(array.ndim) if at not in axes]
    )


@defines(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_array(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given) or (ddof is not None and ddof != int(ddof)):
        raise ValueError("It takes arrays with up to two axes, and a whole `ddof`.")
    kind = np.result_type(*(each.dtype for each in given), float64) if dtype is None else dtype
    first, *others = (with_rank(each.astype(kind), 2) for each in given)
    rows = [first.T if not rowvar and given[0].ndim != 1 else first]
    rows += [each.T if not rowvar and each.shape[0] != 1 else each for each in others]
    if rows[0].shape[0] == 0:
        return xp.zeros((0, 0))
    data, lost = np.concatenate(rows) if others else rows[0], int(not bias) if ddof is None else ddof
    counts, trust = (_checked_weights(each, data) for each in (fweights, aweights))
    if counts is not None:
        check_none(counts != np.rint(counts), "np.cov's fweights must be whole numbers.", DomainError)
    weights = trust if counts is None else counts if trust is None else counts * trust
    centred = (data - _average(data, 1, weights)[:, None]).astype(kind)
    if weights is None:
        freedom = as_array(data.shape[1] - lost)
    else:
        total = weights.sum()
        freedom = total - (lost if trust is None else lost * (weights * trust).sum() / total)
    other = centred if weights is None else centred * weights
    if weights is None and centred.dtype.kind == "f":
        products = _with_own_rows(centred)
    else:
        products = centred @ (np.conjugate(other) if other.dtype.kind == "c" else other).T
    return (products * (1 / xp.where(freedom <= 0, 0.0, freedom))).astype(products.dtype).squeeze()


def _with_own_rows(rows: Any) -> Any:
    """`rows @ rows.T`. Of a large one, the blocks below the diagonal are mirrored."""
    count = rows.extents[0].value or 0
    if count < WORTH_MIRRORING:
        return rows @ rows.T
    ends = list(itertools.pairwise([*(count * band // BANDS // 8 * 8 for band in range(BANDS)), count]))
    if rows.permuted:  # the long side is packed again for each band, so let that need no transposing
        bands = [(rows[start:stop] @ rows[start:].T).T for start, stop in ends]
    else:
        bands = [rows[start:] @ rows[start:stop].T for start, stop in ends]

    def block(i: int, j: int) -> Any:
        return block(j, i).T if i < j else bands[j][ends[i][0] - ends[j][0] : ends[i][1] - ends[j][0]]

    return np.block([[block(i, j) for j in range(BANDS)] for i in range(BANDS)])


def _checked_weights(given: Any, data: Any) -> Any:
    if given is None:
        return None
    weights = as_array(given).astype(float64)
    if weights.ndim != 1:
        raise ValueError("Its weights must be a vector.")
    same_size(weights.extents[0], data.extents[1], "np.cov needs a weight for each observation.")
    check_none(weights < 0, "np.cov's weights can't be negative.", DomainError)
    return weights


@defines(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance))
    return (covariance / deviations[:, None] / deviations).clip(-1, 1)
