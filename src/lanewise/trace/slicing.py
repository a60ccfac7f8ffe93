"""Basic indexing: what integers, slices and new axes select, and reading and writing through that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.errors import BoundsError
from lanewise.ir.expr import Expr, op, position
from lanewise.ir.failures import DomainError
from lanewise.ir.index import ONE, ZERO, Index, as_index, ceil_div, greatest, least, locals_in
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LARGEST_INDEX, spell
from lanewise.trace.binding import as_int64, bind, checked_position
from lanewise.trace.patches import Span, read, view, write
from lanewise.trace.recording import recording, sizes
from lanewise.trace.records import rearrange
from lanewise.trace.scalars import Integer, from_data, is_moving, is_negative, to_index
from lanewise.trace.value import Value


class FromData(NamedTuple):
    """A single index, of any integer type."""

    value: Expr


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


def _clamped(end: Any, size: Index, top: Index) -> Index:
    """`_bounded`, where that is found as the kernel runs."""
    bottom, value = top - size, from_data(end)
    if value is None:
        index = to_index(end)
        if index.value is not None and abs(index.value) > sizes().reach(size):
            return top if index.value > 0 else bottom
        index = index if index.value is None else as_index(_literal(index.value, size))
        if sizes().holds(index):
            if sizes().holds(top - index):
                return index
            return bind(position(least(index, top)), bottom, top) if index != 0 else least(index, top)
        if sizes().holds(-index - 1) and sizes().holds(index + size - bottom):
            return index + size
        value = position(index)
    value = as_int64(value)
    behind, ahead = op("max", value + position(size), position(bottom)), op("min", value, position(top))
    return bind(op("select", value < 0, behind, ahead), bottom, top)


def _moving_span(key: slice, size: Index) -> Span:
    step = ONE if key.step is None else to_index(key.step)
    step = step if step.value is None else as_index(_literal(step.value, size))
    sizes().require(step, "!=", "A slice's step can't be zero.", DomainError)
    rises = sizes().decide(step, ">=", guess=not is_negative(step))
    low, high = (ZERO, size) if rises else (-ONE, size - 1)
    lower, upper = (key.start, key.stop) if rises else (key.stop, key.start)
    first = low if lower is None else _clamped(lower, size, high)
    last = high if upper is None else _clamped(upper, size, high)
    length = last - first
    if not sizes().holds(length):
        longest = size
        if all(isinstance(end, int | Integer) and sizes().holds(to_index(end)) for end in (lower, upper)):
            width = to_index(upper) - to_index(lower)
            longest = width if width.value is not None and width.value >= 0 else size
        length = bind(op("max", position(length), 0), 0, longest)
    count = ceil_div(length, step if rises else -step)
    if step.value is None:
        return Span(first if rises else last, step, bind(position(count), 0, size))
    return Span(first if rises else last, step.value, count)


def _span(key: slice, size: Index) -> Span:
    is_open = isinstance(key.step, Integer) and key.step.hint is None
    if is_open or locals_in(size) or any(map(is_moving, (key.start, key.stop, key.step))):
        return _moving_span(key, size)
    step = 1 if key.step is None else _literal(int(key.step.__index__()), size)
    if step == 0:
        raise ValueError("A slice's step can't be zero.")
    low, high = (ZERO, size) if step > 0 else (-ONE, size - 1)
    ends = [None if end is None else to_index(end) for end in (key.start, key.stop)]
    ends = [end if end is None or end.value is None else as_index(_literal(end.value, size)) for end in ends]
    lower, upper = ends if step > 0 else ends[::-1]

    def resolved(end: Index | None, *, is_lower: bool) -> Index:
        if end is None:
            return low if is_lower else high
        if end.value is None:
            return _bounded(end, size, high)
        # A literal is clamped only at its own end. Past the other, the slice is empty anyway.
        end = end + size if end.value < 0 else end
        return greatest(end, low) if is_lower else least(end, high)

    first, last = resolved(lower, is_lower=True), resolved(upper, is_lower=False)
    length = last - first
    if lower is not None and (lower.value or 0) < 0:  # so that x[-1:] is plainly at most 1 long
        length = least(last - (lower + size), last - low)
    if all(end is None or end.value is not None for end in ends):
        length = greatest(length, 0)
    elif not sizes().decide(length, ">=", guess=True):
        length = ZERO
    return Span(first if step > 0 else last, step, ceil_div(length, abs(step)))


def _single(key: Any, size: Index) -> Span:
    if isinstance(key, FromData):
        return Span(checked_position(key.value, size), 1, ONE, kept=False)
    index = to_index(key)
    if locals_in(index) and not sizes().holds(index) and not sizes().holds(-index - 1):
        return Span(checked_position(position(index), size), 1, ONE, kept=False)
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
    return spanned(array, spans)


def _by_shortcut(part: Value) -> Value:
    """The few at one end of a sorted row take less work than the whole."""
    shortcut = recording().shortcuts.get(part.base)
    return shortcut(part) if shortcut else part


def spanned(array: Array, spans: tuple[Span | None, ...]) -> Array:
    """Each span lies within its axis."""
    moves = any(isinstance(span.step, Index) or locals_in(span.start, span.length) for span in spans if span)
    part = array.viewed(
        lambda parent: view(parent, spans) if moves else _by_shortcut(read(parent, spans)),
        lambda parent, value: rearrange([parent, value], lambda old, new: write(old, new, spans)),
        moves=moves,
        strided=not _is_contiguous([span for span in spans if span], array.extents),
    )
    part.order = array.order if all(span and span.kept for span in spans) else ()
    return part


def _is_contiguous(spans: Sequence[Span], extents: Sequence[Index]) -> bool:
    """Single positions, then one unbroken run, then whole axes."""
    first = next((at for at, span in enumerate(spans) if span.length != 1), len(spans))
    whole = all(
        span.length == size for span, size in zip(spans[first + 1 :], extents[first + 1 :], strict=True)
    )
    return whole and all(span.step == 1 for span in spans[first:])
