"""For a front end that has a graph, and calls a NumPy function for each of its nodes."""

from collections.abc import Sequence
from typing import Any

from lanewise.ir.index import Index
from lanewise.ir.node import Numbered
from lanewise.trace.array import Array
from lanewise.trace.operands import as_array
from lanewise.trace.recording import sizes
from lanewise.trace.table import Function
from lanewise.trace.value import compute
from lanewise.trace.watch.calls import callee
from lanewise.trace.watch.objects import use, value


def traced_call(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    """From code that is `Unwatched`."""
    return use(callee(function)(*arguments, **keywords))


def extents_of(item: Any) -> tuple[Index, ...]:
    return as_array(value(item)).extents


def stored(item: Any, shape: Sequence[Index]) -> Array:
    """As a tensor of its own, whose shape is spelt this way."""
    return Array(compute("stored", list(map(sizes().simplify, shape)), as_array(value(item)).value.at))


def now() -> int:
    """A serial that is later than all that has been traced, and earlier than the rest."""
    marker = Numbered()
    marker.__post_init__()
    return marker.serial
