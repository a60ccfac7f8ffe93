"""Transposing square tiles in registers."""

from collections.abc import Sequence

from lanewise.ir.expr import Expr, Read
from lanewise.ir.index import ZERO, at_least, least, shortest
from lanewise.ir.types import boolean
from lanewise.ir.walk import moved_read, nodes, reads, substitute
from lanewise.isa import Registers
from lanewise.lower.lanes import Lanes, first_lanes, shifting, sweep
from lanewise.lower.values import Scope
from lanewise.plan.access import is_contiguous
from lanewise.plan.schedule import Loop


def transpose(
    scope: Scope, registers: Registers, destination: Read, value: Expr, loops: Sequence[Loop]
) -> None:
    """An array too narrow for a tile is gathered. With masks, spare lines repeat the last one."""
    build, side = scope.builder, loops[0].factor
    along, written = (loop.axis for loop in sorted(loops, key=lambda loop: loop.has_lanes))
    is_masked = registers.predicated and not at_least(written.extent, side)
    shortest_side = along.extent if registers.predicated else least(along.extent, written.extent)

    def lies_along(expr: Expr) -> bool:
        own = [read for read in reads(expr) if along in read.axes]
        is_strided = any(written in read.axes for read in own) and expr.dtype != boolean
        return is_strided and all(is_contiguous(read, along) for read in own)

    turned = [part for part in nodes(value, into=lambda part: not lies_along(part)) if lies_along(part)]
    for _ in build.when_below(side - 1, shortest_side):
        mask = first_lanes(build, least(written.extent, side), side) if is_masked else None
        places = [
            written.index + (least(at, written.extent - 1) if mask else at) for at in range(shortest(side))
        ]
        for _ in shifting(build, loops[0].axis, ZERO, side):
            for _ in shifting(build, loops[1].axis, ZERO, side):
                reading, writing = (
                    scope.inner(Lanes(along, side)),
                    scope.inner(Lanes(written, side, mask=mask)),
                )
                moves = [{along: along.index + at} for at in range(len(places))]
                for part in turned:
                    lines = [reading.vector(substitute(part, {written: place})) for place in places]
                    for _ in range(len(places).bit_length() - 1):
                        pairs = list(zip(lines[::2], lines[1::2], strict=True))
                        lines = [build.unzip(low, high, half) for half in (0, 1) for low, high in pairs]
                    writing.known.update(zip((substitute(part, each) for each in moves), lines, strict=True))
                for each in moves:
                    writing.store(moved_read(destination, each), writing.value(substitute(value, each)))
    for _ in build.when_below(shortest_side, side):
        for _ in build.loop(along, 0, along.extent):
            for lanes in sweep(build, registers, Loop(written, "vector", side)):
                (inner := scope.inner(lanes)).store(destination, inner.value(value))
