"""What sizes, strides and spans count as in a cost."""

import math
from collections.abc import Iterable
from functools import lru_cache

from lanewise.costs.cpu import OPEN_SIZE
from lanewise.ir.expr import Computed, Read
from lanewise.ir.index import VSCALE, Atom, Axis, Index, interval


class _Usual(dict[Atom, int]):
    def __missing__(self, atom: Atom) -> int:
        if isinstance(atom, Axis | Computed):
            return 0
        low, high = interval(atom.index)
        return int(min(max(OPEN_SIZE, low), high))


def typical(index: Index) -> int:
    """With each run-time size at the value that it counts as, and each axis at its start."""
    return index.evaluate(_Usual({VSCALE: 1})) if index.value is None else index.value


@lru_cache(maxsize=4096)
def nominal(extent: Index) -> int:
    """At its greatest, over the axes that it depends on."""
    high, most = extent.bounds[1], interval(extent)[1]
    return max(int(most) if math.isfinite(most) else OPEN_SIZE if high is None else typical(high), 1)


def is_open(extent: Index) -> bool:
    """Whether it may be far longer than it counts as."""
    return math.isinf(interval(extent)[1])


def positions(axes: Iterable[Axis]) -> int:
    return math.prod(nominal(axis.extent) for axis in axes)


def span(read: Read) -> float:
    """The bytes that it ranges over."""
    low, high = read.offset.bounds
    return math.inf if low is None or high is None or is_open(high - low) else nominal(high - low)
