"""Counting a mask's true elements, once for all the masks that are sure to be equal."""

from __future__ import annotations

import functools
from collections.abc import Hashable

from lanewise.ir.expr import (
    FOUND_BLOCK,
    Buffer,
    Expr,
    Load,
    Read,
    Reorder,
    Scan,
    Tensor,
    const,
    guard,
    reduce,
    unravel,
)
from lanewise.ir.index import Axis, Index, at_least, product, round_up
from lanewise.ir.steps import Land, Update
from lanewise.ir.types import int32, int64, limits, uint8
from lanewise.ir.walk import inlined, parts_of, rewrite
from lanewise.trace.binding import new_local, set_locals
from lanewise.trace.recording import recording, sizes
from lanewise.trace.selections import Selection
from lanewise.trace.source import user_line
from lanewise.trace.value import Value, fresh_axes, place_of

MOST_COMPARED = 24  # tensors


def selection_of(mask: Value) -> Selection:
    state, key = recording(), _fingerprint(mask)
    if key in sizes().path.bound:
        return state.selections[sizes().path.bound[key]]
    total, over = product(mask.shape), fresh_axes(mask.shape, "r")
    kind = int32 if at_least(limits(int32)[1] - FOUND_BLOCK, total) else int64
    count = new_local("n", 0, total)
    set_locals({count: reduce("add", over, mask.at(place_of(over)).cast(kind)).cast(int64)})
    sizes().note_bound(key, count.index)

    along = Axis("i0", round_up(total, FOUND_BLOCK))
    flag: Expr = const(0, uint8)
    if total != 0:
        flag = guard(along.index - total, mask.at(unravel(along.index, mask.shape)).cast(uint8), flag)
    found = Tensor("nonzero", (along,), Reorder(along, flag, kind, "find"), str(user_line()))
    state.selections[count.index] = Selection(mask, count.index, found, len(state.steps))
    return state.selections[count.index]


@functools.lru_cache(maxsize=256)
def _common_axis(number: int, extent: Index) -> Axis:
    return Axis(f"m{number}", extent)


def _fingerprint(mask: Value) -> Hashable:
    """Its formula, and how far the writes to each buffer had got when that was read."""
    versions: dict[Buffer, int] = {}
    seen: list[Load] = []

    def opened(part: Expr) -> Expr | None:
        if not isinstance(part, Load) or len(seen) >= MOST_COMPARED:
            return None
        if any(each.binds or isinstance(each, Scan) for each in parts_of(part.tensor)):
            return None
        if part.tensor.name == "load":
            read = part.tensor.body
            if not isinstance(read, Read):
                return None
            version = _last_write(read.buffer, part.tensor.serial)
            if versions.setdefault(read.buffer, version) != version:
                return None
        seen.append(part)
        return rewrite(inlined(part), before=opened)

    place = [_common_axis(*pair).index for pair in enumerate(mask.shape)]
    formula = rewrite(mask.at(place), before=opened)
    return mask.shape, formula, frozenset(versions.items())


def _last_write(buffer: Buffer, before: int) -> int:
    """The serial of the last step that may have changed it. A loop's start stands for the writes in it."""
    state = recording()
    for step in reversed(state.steps):
        writes = isinstance(step, Update) and (state.lessons.overlapping or step.target.buffer is buffer)
        if step.serial < before and (writes or (isinstance(step, Land) and step.label.source)):
            return step.serial
    return 0
