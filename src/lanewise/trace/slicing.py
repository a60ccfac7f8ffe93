"""Basic indexing: what integers, slices and new axes select, and reading and writing through that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.errors import BoundsError
from lanewise.ir.index import ONE, ZERO, Index, as_index, ceil_div, greatest, least
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LARGEST_INDEX, spell
from lanewise.trace.patches import Span, read, write
from lanewise.trace.recording import sizes
from lanewise.trace.records import rearrange
from lanewise.trace.scalars import is_negative, to_index


def _bounded(bound: Index, size: Index, top: Index) -> Index:
    """A run-time bound, clamped as Python does it. The side that it falls on becomes a condition."""
    bottom = top - size
    if is_negative(bound):
        return bound + size if sizes().decide(bound + size - bottom, ">=", guess=True) else bottom
    return bound if sizes().decide(top - bound, ">=", guess=True) else top


def _literal(number: int, size: Index) -> int:
    """All that are beyond the axis mean the same, and compiled code needs one that fits an int64."""
    limit = min(sizes().reach(size) + 1, LARGEST_INDEX // 2) if size.value is None else size.value + 1
    return max(-limit, min(number, limit))


def _span(key: slice, size: Index) -> Span:
    step = 1 if key.step is None else _literal(int(key.step.__index__()), size)
    if step == 0:
        raise ValueError("A slice's step can't be zero.")
    low, high = (ZERO, size) if step > 0 else (-ONE, size - 1)
    ends = [None if end is None else to_index(end) for end in (key.start, key.stop)]
    ends = [end if end is None or end.value is None else as_index(_literal(end.value, size)) for end in ends]
    lower, upper = ends if step > 0 else ends[::-1]

    def resolved(end: Index | None, default: Index) -> Index:
        if end is None:
            return default
        if end.value is None:
            return _bounded(end, size, high)
        # A literal is clamped only at its own end. Past the other, the slice is empty anyway.
        end = end + size if end.value < 0 else end
        return greatest(end, low) if default is low else least(end, high)

    first, last = resolved(lower, low), resolved(upper, high)
    length = last - first
    if lower is not None and (lower.value or 0) < 0:  # so that x[-1:] is plainly at most 1 long
        length = least(last - (lower + size), last - low)
    if all(end is None or end.value is not None for end in ends):
        length = greatest(length, 0)
    elif not sizes().decide(length, ">=", guess=True):
        length = ZERO
    return Span(first if step > 0 else last, step, ceil_div(length, abs(step)))


def _single(key: Any, size: Index) -> Span:
    index = to_index(key)
    problem = f"The index {spell(index)} is out of bounds for an axis of size {spell(size)}."
    given, length = sizes().hint(index), sizes().hint(size)
    if given is not None and length is not None and not -length <= given < length:  # this very call fails
        problem = f"The index {given} is out of bounds for an axis of size {length}."
    if is_negative(index):
        index += size
        sizes().require(index, ">=", problem, BoundsError)
    else:
        sizes().require(size - 1 - index, ">=", problem, BoundsError)
    return Span(index, 1, ONE, kept=False)


def sliced(array: Array, keys: Sequence[Any]) -> Array:
    """`keys` has a slice or an integer for each axis, and None for each new one."""
    extents = iter(array.extents)
    spans = tuple(
        None if key is None else (_span if isinstance(key, slice) else _single)(key, next(extents))
        for key in keys
    )
    return array.viewed(
        lambda parent: read(parent, spans),
        lambda parent, value: rearrange([parent, value], lambda old, new: write(old, new, spans)),
        strided=not _is_contiguous([span for span in spans if span], array.extents),
    )


def _is_contiguous(spans: Sequence[Span], extents: Sequence[Index]) -> bool:
    """Single positions, then one unbroken run, then whole axes."""
    first = next((at for at, span in enumerate(spans) if span.length != 1), len(spans))
    whole = all(
        span.length == size for span, size in zip(spans[first + 1 :], extents[first + 1 :], strict=True)
    )
    return whole and all(span.step == 1 for span in spans[first:])
