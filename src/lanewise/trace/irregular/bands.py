"""Finding the elements of given ranks in a long vector, as Floyd and Rivest do.

A sorted sample brackets them, so only the band in between needs a sort.
"""

from __future__ import annotations

import math
from typing import Any

from lanewise.ir.types import int64, limits
from lanewise.trace.array import Array
from lanewise.trace.elements import is_opaque
from lanewise.trace.flow import xp
from lanewise.trace.irregular.library import picked
from lanewise.trace.irregular.ranking import in_order, keys_of, ranked
from lanewise.trace.recording import sizes
from lanewise.trace.value import compute

SHORTEST = 2048
GOLDEN = 0x9E3779B9  # of 2**32; its multiples fall evenly, and in step with no period


def is_worth_a_band(array: Array) -> bool:
    """If so, it is assumed to have an element."""
    if array.ndim != 1 or is_opaque(array.dtype):
        return False
    (length,) = array.extents
    return (sizes().hint(length) or 0) >= SHORTEST and sizes().decide(length - 1, ">=")


def band(vector: Any, first: Any, last: Any) -> tuple[Any, Any]:
    """Masks of the elements below, and in, a range that holds the ranks from `first` to `last`."""
    keys, size = Array(keys_of(vector.value)), vector.size
    count = 1 << round(math.log2(sizes().hint(vector.extents[0]) or SHORTEST) * 2 / 3)
    fractions = (xp.arange(count) * GOLDEN & 0xFFFFFFFF) * 2.0**-32
    sample = Array(in_order(picked(keys, (fractions * size).astype(int64)).value))
    margin = 2 * math.isqrt(count)  # four standard deviations
    places = (first * count // size - margin, last * count // size + margin)
    low, high = (picked(sample, place.clip(0, count - 1)) for place in places)
    # Where the sample has misled, or has no element far enough out, that side is left open.
    least, greatest = limits(keys.dtype)
    low = xp.where((keys < low).sum() <= first, low, least)
    high = xp.where((keys <= high).sum() > last, high, greatest)
    return keys < low, (keys >= low) & (keys <= high)


def round_about(vector: Any, rank: Any) -> Any:
    """`np.argpartition`."""
    is_below, is_inside = band(vector, *[xp.asarray(rank, int64)] * 2)
    below, inside, above = map(xp.flatnonzero, (is_below, is_inside, ~(is_below | is_inside)))
    inside = picked(inside, Array(ranked(keys_of(picked(vector, inside).value))))
    joined = xp.concatenate([below, inside, above]).value
    return Array(compute("argpartition", vector.extents, joined.at))
