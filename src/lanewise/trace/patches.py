"""An array after assignments to slices of it.

Writes that don't overlap are kept side by side. They become one balanced tree of guards, as a concatenation
is, and only when the whole array is needed. So filling rows in a loop costs the same for each row.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.expr import Expr, Tensor, guard
from lanewise.ir.index import ONE, ZERO, Index
from lanewise.ir.node import Numbered
from lanewise.trace.source import user_line
from lanewise.trace.value import Place, Value, fresh_axes, place_of

FEW_PATCHES = 8  # a read that meets no more leaves the others alone
ENDLESS = 2**62


class Span(NamedTuple):
    """`length` positions along one of the parent's axes. An integer's axis isn't `kept`."""

    start: Index
    step: Any  # an int, or an Index if it is known only while the kernel runs
    length: Index
    kept: bool = True


Spans: TypeAlias = tuple[Span | None, ...]  # None is a new axis
Boxes: TypeAlias = NDArray[np.int64]  # for each patch and axis, a start and a stop that enclose it


class Patch(NamedTuple):
    spans: Spans
    value: Value


class Patched(Value, Numbered):
    """`under`, but for some patches that don't overlap."""

    def __init__(self, under: Value, patches: Sequence[Patch], boxes: Boxes) -> None:
        self.under, self.patches, self.boxes, self._source = under, patches, boxes, str(user_line())
        axes = fresh_axes(under.shape)
        vars(self).update(axes=axes, place=place_of(axes), dtype=under.dtype)
        Numbered.__post_init__(self)

    @cached_property
    def base(self) -> Tensor:
        everywhere = np.array([(0, ENDLESS if size.value is None else size.value) for size in self.shape])
        body = self._element(np.arange(len(self.patches)), everywhere.reshape(-1, 2))
        tensor = Tensor("assign", self.axes, body, self._source)
        tensor.serial = self.serial  # what needs it first may be taken back, and another path take its place
        return tensor

    @property
    def is_built(self) -> bool:
        return "base" in vars(self)

    def meeting(self, spans: Spans) -> list[int]:
        """The patches that `spans` may overlap."""
        box = _box(spans, self.ndim)
        meets = (self.boxes[..., 0] < box[:, 1]) & (box[:, 0] < self.boxes[..., 1])
        return list(map(int, np.flatnonzero(meets.all(axis=1))))

    def _element(self, chosen: NDArray[np.int64], region: Boxes) -> Expr:
        """At a place that is known to lie in `region`, which only the `chosen` patches meet."""
        layers = []
        while (plane := _parting(self.boxes[chosen])) is None and len(chosen):
            layers.append(self.patches[chosen[-1]])
            chosen = chosen[:-1]
        if plane is None:
            result = self.under.at(self.place)
        else:
            axis, point = plane
            is_before = self.boxes[chosen, axis, 1] <= point
            before, after = region.copy(), region.copy()
            before[axis, 1] = after[axis, 0] = point
            sides = self._element(chosen[is_before], before), self._element(chosen[~is_before], after)
            result = guard(self.place[axis] - point, *sides)
        for patch in layers:
            result = _over(result, patch, self.place, region.tolist())
        return result


def read(parent: Value, spans: Spans) -> Value:
    if isinstance(parent, Patched):
        near = parent.meeting(spans)
        if len(near) == 1 and parent.patches[near[0]].spans == spans:
            return parent.patches[near[0]].value
        if not near:
            return view(parent.under, spans)
        if len(near) <= FEW_PATCHES and len(near) < len(parent.patches):
            fewer = Patched(parent.under, [parent.patches[at] for at in near], parent.boxes[near])
            fewer.serial = parent.serial
            return view(fewer, spans)
    return view(parent, spans)


def write(parent: Value, value: Value, spans: Spans) -> Value:
    patch, box = Patch(spans, _built(value)), _box(spans, parent.ndim)[None]
    if isinstance(parent, Patched):
        near = parent.meeting(spans)
        if not parent.is_built and not near:
            return Patched(parent.under, [*parent.patches, patch], np.concatenate([parent.boxes, box]))
        if not parent.is_built and len(near) == 1 and parent.patches[near[0]].spans == spans:
            patches = list(parent.patches)
            patches[near[0]] = patch
            return Patched(parent.under, patches, parent.boxes)
    return Patched(_built(parent), [patch], box)


def _built(value: Value) -> Value:
    """So that building one never leads to building another."""
    return Value(value.base, value.axes, value.place, value.dtype, value.raw)


def view(parent: Value, spans: Spans) -> Value:
    visible = [span for span in spans if span is None or span.kept]

    def source(place: Place) -> list[Index]:
        own = iter(place)
        indices = [(span, next(own) if span is None or span.kept else ZERO) for span in spans]
        return [span.start + index * span.step for span, index in indices if span]

    return parent.remap([span.length if span else ONE for span in visible], source)


def _box(spans: Spans, ndim: int) -> Boxes:
    """Axes that `spans` leaves out are whole."""
    box = np.array([(0, ENDLESS)] * ndim, np.int64).reshape(-1, 2)
    for axis, span in enumerate(filter(None, spans)):
        start, last = span.start.value, (span.start + (span.length - 1) * span.step).value
        low, high = (start, last) if span.step > 0 else (last, start)
        if span.length != 0:
            box[axis] = max(low or 0, 0), ENDLESS if high is None else max(high + 1, 1)
    return box


def _parting(boxes: Boxes) -> tuple[int, int] | None:
    """An axis and a point on it that no box straddles, with as near half of them on each side as can be."""
    best: tuple[int, int, int] | None = None
    for axis in range(boxes.shape[1] if len(boxes) > 1 else 0):
        starts, stops = boxes[np.argsort(boxes[:, axis, 0]), axis].T
        counts = 1 + np.flatnonzero(np.maximum.accumulate(stops)[:-1] <= starts[1:])
        if len(counts):
            count = int(counts[np.abs(2 * counts - len(boxes)).argmin()])
            found = abs(2 * count - len(boxes)), axis, int(starts[count])
            best = min(best or found, found)
    return best and best[1:]


def _over(outside: Expr, patch: Patch, place: Place, region: Any) -> Expr:
    outer = iter(zip(place, region, strict=True))
    inner: list[Index] = []
    inside: list[Index] = []  # none is negative where the patch covers the place
    for span in patch.spans:
        if span is None:
            inner.append(ZERO)
            continue
        at, (low, high) = next(outer)
        distance = (at - span.start) * (1 if span.step > 0 else -1)
        index = distance // abs(span.step)
        if span.step == 1 and span.start.value is not None and span.start.value <= low:
            stop = (span.start + span.length).value
            inside += [] if stop is not None and stop >= high else [span.length - 1 - index]
        else:
            inside += [distance, span.length - 1 - index, -(distance % abs(span.step))]
        inner += [ZERO if span.length == 1 else index] * span.kept
    result = patch.value.at([*inner, *(at for at, _ in outer)])
    for margin in reversed(inside):
        result = guard(margin, outside, result)
    return result
