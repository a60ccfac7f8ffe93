"""Software prefetch."""

from collections.abc import Iterable, Mapping

from lanewise.costs.cpu import CACHE_LINE
from lanewise.ir import loops
from lanewise.ir.expr import Buffer, Expr, Guard, Read
from lanewise.ir.index import Index, IndexLike, shortest
from lanewise.ir.loops import Address
from lanewise.ir.walk import nodes
from lanewise.lower.builder import Builder
from lanewise.lower.lanes import Lanes
from lanewise.plan.access import is_contiguous


def prefetch_lines(build: Builder, read: Read, size: Index, ahead: IndexLike, near: bool = True) -> None:
    for line in range(0, shortest(size), CACHE_LINE):
        build.add(loops.Prefetch(Address(read.buffer, read.offset + ahead + line), near))


def prefetch_streams(
    build: Builder, exprs: Iterable[Expr], lanes: Lanes, ahead: Mapping[Buffer, Index]
) -> None:
    if lanes.axis is None or lanes.mask is not None or not ahead:
        return
    for part in nodes(*exprs, into=lambda part: not (part.binds or isinstance(part, Guard))):
        if (
            isinstance(part, Read)
            and part.buffer in ahead
            and not part.parts
            and is_contiguous(part, lanes.axis)
        ):
            prefetch_lines(build, part, lanes.count * part.dtype.itemsize, ahead[part.buffer])


def prefetch_for_later(build: Builder, reads: Iterable[Read], lanes: Lanes, *, near: bool) -> None:
    for read in reads:
        if lanes.mask is None and lanes.axis in read.axes:
            size = read.dtype.itemsize
            prefetch_lines(build, read, lanes.count * size, lanes.shift * size, near)
