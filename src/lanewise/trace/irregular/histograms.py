"""Counting into bins. Whole-array steps find each element's bin, and one loop adds them up."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise.ir.expr import Computed, op
from lanewise.ir.failures import DomainError
from lanewise.ir.index import at_least
from lanewise.ir.types import DType, boolean, float64, int32, int64, is_float, is_integer, limits, uint8
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LONGEST_AXIS
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import is_sequence, weak
from lanewise.trace.flow import bounded, steered, xp
from lanewise.trace.indexing import Picks
from lanewise.trace.irregular.library import picked, provides
from lanewise.trace.irregular.scatters import scatter
from lanewise.trace.irregular.searches import search
from lanewise.trace.operands import as_array, elementwise, same_size, sample
from lanewise.trace.scalars import forbid, is_python_number, to_index
from lanewise.trace.table import call

ROUNDINGS = 8


def _tally(bins: Array, weights: Any, size: Any, kind: DType) -> Any:
    """Each of `bins`, a vector, is sure to be in `range(size)`."""
    totals, at = xp.zeros(size, kind), bins.value
    terms = xp.ones(bins.shape, kind) if weights is None else weights.astype(kind)
    same_size(terms.extents[0], bins.extents[0], "There must be a weight for each element.")

    def bin_of(place: Any) -> Any:
        return (Computed(at.at(place).cast(int64), totals.extents[0]).index,)

    picks = Picks(totals, (0,), at.shape, 0, bin_of)
    scatter(picks, terms.value, np.add)
    return totals


@provides(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    given = as_array(x)
    bins = given.astype(int64, casting="same_kind")
    weights = None if weights is None else as_array(weights).astype(float64, casting="safe")
    if bins.ndim != 1 or (weights is not None and weights.ndim != 1):
        raise ValueError("It takes vectors.")
    forbid(minlength < 0, DomainError, "The minlength of np.bincount is negative.")
    greatest = bins.view(np.uint64).max(initial=0) if given.itemsize == 8 else given.max(initial=0)
    faulty = greatest >= LONGEST_AXIS if given.itemsize == 8 else given.min(initial=0) < 0
    check_none(faulty, "An element for np.bincount is negative, or too large.", DomainError)
    size = xp.maximum(greatest.astype(int64) + (bins.size > 0), minlength)
    check_none(size > LONGEST_AXIS, "The minlength of np.bincount is too large.", DomainError)
    fewest = minlength if type(minlength) is int else 0
    has_every_bin = fewest >= 1 << 8 * given.itemsize
    size = fewest if has_every_bin else bounded(size, fewest, None)
    return _tally(bins, weights, size, int64 if weights is None else float64)


@steered
def _extremes(values: Any) -> tuple[Any, Any]:
    if len(values) == 0:
        return xp.zeros((), values.dtype)[()], xp.ones((), values.dtype)[()]
    return values.min(), values.max()


def _outer_edges(values: Any, given: Any) -> list[Any]:
    """As floats, of the type that NumPy's arithmetic would give them."""
    ends = [weak(end) for end in (_extremes(values) if given is None else given)]
    first, last = (
        call(float, end) if is_python_number(end) else end if is_float(end.dtype) else end.astype(float64)
        for end in ends
    )
    is_sound = (first <= last) & (abs(first) < math.inf) & (abs(last) < math.inf)
    problem = "The range of a histogram must be finite, and rise."
    if isinstance(is_sound, Array):
        check_none(~is_sound, problem, DomainError)
        margin = (first == last).astype(np.result_type(sample(first), sample(last))) * 0.5
    else:
        forbid(is_sound ^ True, DomainError, problem)
        margin = (first == last) * 0.5
    return [first - margin, last + margin]


def _count_of(bins: Any) -> Any:
    if isinstance(bins, str):
        raise TypeError("Give the number of bins, or their edges.")
    count = bounded(bins, None, None) if isinstance(bins, Array) else bins
    to_index(count)
    forbid(count < 1, DomainError, "A histogram needs a bin.")
    return count


def _given_edges(bins: Any) -> Any:
    edges = as_array(bins)
    if edges.ndim != 1:
        raise ValueError("The edges of its bins must be a vector.")
    check_none(edges[:-1] > edges[1:], "The edges of a histogram's bins must rise.", DomainError)
    return edges.copy()


def _between(edges: Any, values: Any) -> Any:
    """1 in the first bin. It is 0 below that or for NaN, and `len(edges)` above the last."""
    common = np.result_type(edges.dtype, values.dtype)
    edges, values = edges.astype(common), values.astype(common)
    return search(edges, values, "right") - (values == edges[-1])


def _even_bins(values: Any, bins: Any, given: Any) -> tuple[Any, Any]:
    """Edges, and each value's bin as `_between` gives it. An estimate is within one bin of the truth."""
    count, (first, last) = _count_of(bins), _outer_edges(values, given)
    kind = np.result_type(*(sample(end) for end in (given or ())), values.dtype)
    kind = float64 if is_integer(kind) else kind
    edges = xp.linspace(first, last, count + 1, dtype=kind)
    check_none(edges[:-1] >= edges[1:], "A histogram has too many bins for its range.", DomainError)
    is_inside, values = (values >= first) & (values <= last), values.astype(kind)
    whole = int32 if at_least(limits(int32)[1], to_index(count)) else int64
    estimate = (values - first) / (last - first) * count
    at = estimate.astype(whole).clip(0, count - 1)
    exact = at - (values < picked(edges, at)) + ((values >= picked(edges, at + 1)) & (at != count - 1))
    # Only this near to an edge can the roundings of the estimate and of the edge matter.
    info = np.finfo(kind)
    reach = (abs(edges[0]) + abs(edges[-1]) + info.smallest_normal * count) / (edges[-1] - edges[0])
    is_clear = abs(estimate - xp.rint(estimate)) > reach * count * (ROUNDINGS * float(info.eps))
    at = elementwise(
        "bin", functools.partial(op, "rarely"), [is_inside & ~is_clear, exact, at], [boolean, whole, whole]
    )
    return edges, xp.where(is_inside, at + 1, 0)


def _binned(a: Any, bins: Any, given: Any) -> tuple[Any, Any]:
    values = xp.ravel(a)
    values = values.astype(uint8) if values.dtype == boolean else values
    if not is_sequence(bins):
        return _even_bins(values, bins, None if given is None else tuple(given))
    return (edges := _given_edges(bins)), _between(edges, values)


@provides(np.histogram_bin_edges)
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _binned(a, bins, range)[0]


@provides(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    edges, at = _binned(a, bins, range)
    if weights is None:
        totals = _tally(at, None, edges.size + 1, int64)[1:-1].copy()
    else:
        terms = as_array(weights)
        if terms.ndim != as_array(a).ndim:
            raise ValueError("Its weights must have the array's shape.")
        for pair in zip(terms.extents, as_array(a).extents, strict=True):
            same_size(*pair, "A histogram's weights must have the array's shape.")
        wide = float64 if is_float(terms.dtype) else int64
        totals = _tally(at, terms.ravel(), edges.size + 1, wide)[1:-1].astype(terms.dtype)
    return (totals / xp.diff(edges).astype(float64) / totals.sum() if density else totals), edges


@provides(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    points = sample if getattr(sample, "ndim", 0) == 2 else xp.atleast_2d(sample).T
    columns = list(as_array(points).T)
    each_bins = list(bins) if is_sequence(bins) else [bins] * len(columns)
    edges, number = [], 0
    for values, own, given in zip(
        columns, each_bins, [None] * len(columns) if range is None else range, strict=True
    ):
        is_given = is_sequence(own)
        edges.append(
            _given_edges(own) if is_given else xp.linspace(*_outer_edges(values, given), _count_of(own) + 1)
        )
        number = number * (edges[-1].size + 1) + _between(edges[-1], values).astype(int64)
    shape = [each.size + 1 for each in edges]
    terms = None if weights is None else as_array(weights).astype(float64, casting="safe")
    totals = _tally(as_array(number), terms, math.prod(shape), float64).reshape(shape)
    totals = totals[(slice(1, -1),) * len(shape)]
    if not density:
        return totals.copy(), edges
    widths = (xp.diff(each)[(..., *[None] * (len(edges) - 1 - axis))] for axis, each in enumerate(edges))
    return functools.reduce(np.divide, widths, totals) / totals.sum(), edges


@provides(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if is_sequence(bins) and call(len, bins) not in (1, 2):
        bins = [as_array(bins)] * 2
    totals, edges = _histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
