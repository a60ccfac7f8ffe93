"""Integers that come from data, as sizes and indices."""

from __future__ import annotations

from lanewise.errors import BoundsError, UnsupportedError
from lanewise.ir.expr import Const, Expr, Position, op, position
from lanewise.ir.index import ZERO, Index, IndexLike, Local, as_index, interval
from lanewise.ir.steps import Bind
from lanewise.ir.types import int64, limits, uint64
from lanewise.trace.assumptions import LONGEST_AXIS, spell
from lanewise.trace.checks import check_not
from lanewise.trace.recording import recording, sizes
from lanewise.trace.value import make_tensor


def new_local(name: str, low: IndexLike | None, high: IndexLike | None) -> Local:
    """One with no upper bound is still no longer than an axis can be."""
    ends = [None if end is None else as_index(end) for end in (low, high)]
    floor = -LONGEST_AXIS if ends[0] is None else max(interval(ends[0])[0], -LONGEST_AXIS)
    is_small = ends[0] is None or floor > -LONGEST_AXIS
    return Local(name, int(floor) if is_small else None, next(recording().numbers), *ends)


def set_locals(values: dict[Local, Expr]) -> None:
    if values:
        tensors = (make_tensor("size", (), lambda _, it=it: it) for it in values.values())  # type: ignore[misc]
        recording().add(Bind(tuple(values), tuple(tensors)))


def bind(value: Expr, low: IndexLike | None, high: IndexLike | None, name: str = "n") -> Index:
    """An int64 that is promised to lie in `low` to `high`. The same expression gives the same size again."""
    if isinstance(value, Const):
        return as_index(int(value.value))
    key = value, low, high
    if key not in sizes().path.bound:
        set_locals({(local := new_local(name, low, high)): value})
        sizes().note_bound(key, local.index)
    return sizes().path.bound[key]


def as_int64(value: Expr) -> Expr:
    """A uint64 that doesn't fit is beyond every axis, and stays so."""
    return (op("min", value, limits(int64)[1]) if value.dtype == uint64 else value).cast(int64)


def size_of(value: Expr) -> Index:
    """An integer of any type, as an index."""
    if isinstance(value, Position):
        return value.index
    low, high = limits(value.dtype)
    if high <= LONGEST_AXIS:
        return bind(value.cast(int64), 0 if low == 0 else None, None)
    wide = as_int64(value)
    if (wide, None, None) not in sizes().path.bound:
        problem = "A size or a loop's bound beyond 2**48 that depends on data can't be compiled."
        check_not((wide < -LONGEST_AXIS) | (wide > LONGEST_AXIS), problem, UnsupportedError)
    return bind(wide, None, None)


def checked_position(value: Expr, size: Index) -> Index:
    """Where an index points on an axis. One that is outside it stops the kernel."""
    wide = as_int64(value)
    if limits(value.dtype)[0] < 0:
        wide = op("select", wide < 0, wide + position(size), wide)
    if (wide, ZERO, size - 1) not in sizes().path.bound:
        outside = wide.bitcast(uint64) >= position(size).bitcast(uint64)
        check_not(outside, f"An index is out of bounds for an axis of size {spell(size)}.", BoundsError)
    return bind(wide, ZERO, size - 1, "at")
