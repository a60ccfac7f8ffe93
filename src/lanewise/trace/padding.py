"""Arrays with a border added, or a triangle blanked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.errors import ShapeError
from lanewise.ir.expr import Expr, guard, op, position
from lanewise.ir.index import ZERO, Index, greatest, least
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LARGEST_INDEX
from lanewise.trace.elements import checked_dtype
from lanewise.trace.indexing import stored
from lanewise.trace.operands import as_array, derived
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import one_or_many, to_shape
from lanewise.trace.source import located
from lanewise.trace.table import FUNCTIONS, implements
from lanewise.trace.value import Place, compute


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A before and an after for each axis, from any of the short forms that np.pad takes."""
    rows = one_or_many(given)
    nested = isinstance(rows[0], Sequence) or np.ndim(rows[0])
    pairs = [one_or_many(row) for row in rows] if nested else [rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ShapeError(located(f"np.pad needs a before and an after for each of {rank} axes."))
    return [(pair[0], pair[-1]) for pair in pairs] * (rank if len(pairs) == 1 else 1)


def _reflected(index: Index, size: Index) -> Index:
    period = greatest(size * 2 - 2, 1)
    return least(index % period, period - index % period)


def _mirrored(index: Index, size: Index) -> Index:
    return least(index % (size * 2), size * 2 - 1 - index % (size * 2))


# Where each mode finds the element for an index outside `range(size)`.
_PAD_SOURCES: dict[str, Callable[[Index, Index], Index]] = {
    "edge": lambda index, size: least(greatest(index, 0), size - 1),
    "wrap": lambda index, size: index % size,
    "reflect": _reflected,
    "symmetric": _mirrored,
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    source = as_array(array)
    value, rank, kind = source.value, source.ndim, checked_dtype(source.dtype)
    widths = [to_shape(pair) for pair in _pairs(pad_width, rank)]
    shape = [before + size + after for size, (before, after) in zip(value.shape, widths, strict=True)]
    padded = [axis for axis in range(rank) if widths[axis] != (ZERO, ZERO)]
    if mode != "constant" and mode not in _PAD_SOURCES:
        raise ValueError(f"Its mode must be one of constant, {', '.join(_PAD_SOURCES)}.")
    for axis in padded if mode != "constant" else ():
        sizes().require(
            value.shape[axis] - 1, ">=", f"Axis {axis} is empty, so it can't be padded by {mode!r}."
        )
    fills = [[stored(fill, (), kind).at(()) for fill in pair] for pair in _pairs(constant_values, rank)]

    def element(place: Place) -> Expr:
        inner = [index - before for index, (before, _) in zip(place, widths, strict=True)]
        if mode != "constant":
            locate = _PAD_SOURCES[mode]
            found = [locate(at, value.shape[a]) if a in padded else at for a, at in enumerate(inner)]
            edge = value.at(found)
            if not padded:
                return edge
            # Between the innermost edges, a row is then read in whole vectors.
            last = padded[-1]
            found[last] = inner[last]
            return guard(inner[last], edge, guard(inner[last] - value.shape[last], value.at(found), edge))
        result = value.at(inner)
        for axis in padded:
            before, after = fills[axis]
            result = guard(inner[axis], before, guard(inner[axis] - value.shape[axis], result, after))
        return result

    return Array(compute("pad", shape, element), permuted=source.permuted)


def _triangle(lower: bool, m: Any, k: Any = 0) -> Array:
    if type(k) is int:
        k = max(-LARGEST_INDEX, min(k, LARGEST_INDEX))
    array, diagonal = as_array(m), as_array(k).astype(np.int64, casting="same_kind").value.at(())
    if not array.ndim:
        raise ShapeError(located("An array with no axes has no triangle."))
    checked_dtype(array.dtype)
    value = array.value

    def element(place: Place) -> Expr:
        offset = position(place[-1] - place[-2])
        return op("select", offset <= diagonal if lower else offset >= diagonal, value.broadcast_at(place), 0)

    return derived(
        compute("tril" if lower else "triu", value.shape * (2 if array.ndim == 1 else 1), element), array
    )


FUNCTIONS.update({np.tril: functools.partial(_triangle, True), np.triu: functools.partial(_triangle, False)})
