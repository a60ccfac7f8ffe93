"""What Python would say of the type and the identity of something that may be a stand-in."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.trace.array import Array
from lanewise.trace.flow.cursors import Range
from lanewise.trace.flow.lists import Growing
from lanewise.trace.flow.tables import is_row
from lanewise.trace.patterns import Placeholder
from lanewise.trace.scalars import Number, is_python_number
from lanewise.trace.source import unsupported
from lanewise.trace.state import MISSING, OfType, Shared, is_atom
from lanewise.trace.table import Traceable
from lanewise.trace.watch.objects import Live
from lanewise.trace.watch.reader import reader


def example(item: Any) -> Any:
    """Something real of the type that the item has outside a kernel."""
    active = reader()
    place = active.captures.places.get(id(item))
    if isinstance(given := item if place is None else active.values[place], Placeholder):
        return np.zeros(0, given.pattern.dtype)
    if place is not None and active.values[place] is not MISSING:
        if active.is_first("type", place):
            active.steps.append(OfType(place, type(active.values[place])))
        given = active.values[place]  # a copy in native byte order has a class of ours
        return np.asarray(given) if type(given).__name__ == "SwappedArray" else given
    if type(item) is Live:
        return item.now()
    if isinstance(item, Range | Growing):
        return range(0) if isinstance(item, Range) else []
    if isinstance(item, Number):
        return item.python_type() if is_python_number(item) else np.array(item.python_type())[()]
    if isinstance(item, Array):
        return np.zeros((), item.dtype)[()] if item.scalar else np.zeros(0, item.dtype)
    if isinstance(item, Traceable):
        return item.constant("A type that depends on the data", "Convert the value with float().")
    return item


def are_identical(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if first is None or second is None:
        return False
    active, pair = reader(), (first, second)
    if any(map(_is_scalar, pair)):
        if type(example(first)) is not type(example(second)):
            return False
        first, second = (
            each.constant("`is` on a run-time value", "Use ==.") if _is_scalar(each) else each
            for each in pair
        )
        return first is second
    if is_atom(first) or is_atom(second):
        return False
    if all(type(each) is list and is_row(each) for each in pair):
        raise unsupported("`is` on the rows of a list that has a run-time index", "Compare the indices.")
    if isinstance(first, Array) and isinstance(second, Array):
        first.require_apart(second)
    place, other = (active.captures.places.get(id(each), active.place_of(each)) for each in pair)
    if place is None or other is None:
        return False
    same = active.values[place] is active.values[other] and (
        place == other or active.values[place] is not MISSING
    )
    if active.is_first("shared", place, other):
        active.steps.append(Shared(place, other, same))
    return same


def _is_scalar(item: object) -> bool:
    return isinstance(item, Traceable) and (not isinstance(item, Array) or item.scalar)
