"""Software prefetch for long streams. A core's own prefetcher may stop at each page."""

from collections.abc import Iterable

from lanewise.ir import loops
from lanewise.ir.expr import Expr, Guard, Read
from lanewise.ir.index import Axis, Index, IndexLike, shortest
from lanewise.ir.loops import Address
from lanewise.ir.walk import nodes
from lanewise.lower.builder import Builder
from lanewise.lower.lanes import Lanes
from lanewise.plan.access import is_contiguous, is_far
from lanewise.plan.packing import CACHE_LINE

AHEAD = 2048  # bytes
RUNS_AHEAD = 16
# Cores that follow a band's rows by themselves. Fetching two bands ahead costs Zen 3 a third of its speed.
BAND_CORES = ("znver",)


def prefetch_lines(
    build: Builder, read: Read, size: Index, ahead: IndexLike = AHEAD, near: bool = True
) -> None:
    for line in range(0, shortest(size), CACHE_LINE):
        build.add(loops.Prefetch(Address(read.buffer, read.offset + ahead + line), near))


def prefetch_streams(
    build: Builder, exprs: Iterable[Expr], lanes: Lanes, between: Axis | None = None
) -> None:
    """With `between`, the lanes take only a short run before the next step along that axis."""
    if lanes.axis is None or lanes.mask is not None:
        return
    for part in nodes(*exprs, into=lambda part: not (part.binds or isinstance(part, Guard))):
        if isinstance(part, Read) and not part.parts and is_contiguous(part, lanes.axis) and is_far(part):
            step = None if between is None else part.offset.stride(between)
            ahead = AHEAD if step is None or step == 0 else step * RUNS_AHEAD
            prefetch_lines(build, part, lanes.count * part.dtype.itemsize, ahead)


def prefetch_for_later(build: Builder, reads: Iterable[Read], lanes: Lanes, *, near: bool) -> None:
    for read in reads:
        if lanes.mask is None and lanes.axis in read.axes:
            size = read.dtype.itemsize
            prefetch_lines(build, read, lanes.count * size, lanes.shift * size, near)
