"""Transposing by squares, in registers."""

from collections.abc import Iterator

from lanewise.ir.expr import Expr
from lanewise.ir.index import Axis, as_index, greatest, least
from lanewise.ir.walk import moved_read, substitute
from lanewise.lower.builder import Builder
from lanewise.lower.lanes import Lanes, first_lanes
from lanewise.lower.values import Scope
from lanewise.plan.stages import Nest


def transpose(scope: Scope, nest: Nest, value: Expr, *, masked: bool) -> None:
    """If `masked`, the written axis may be shorter than a square, whose spare lines repeat the last."""
    build, side, (along, written) = scope.builder, nest.square, nest.axes[-2:]
    lanes = as_index(side)
    mask = first_lanes(build, least(written.extent, side), lanes) if masked else None
    places = [written.index + (least(at, written.extent - 1) if masked else at) for at in range(side)]
    for _ in _steps(build, written, side):
        for _ in _steps(build, along, side):
            reading, writing = scope.inner(Lanes(along, lanes)), scope.inner(Lanes(written, lanes, mask=mask))
            lines = [reading.vector(substitute(value, {written: place})) for place in places]
            for _ in range(side.bit_length() - 1):
                pairs = list(zip(lines[::2], lines[1::2], strict=True))
                lines = [build.unzip(low, high, part) for part in (0, 1) for low, high in pairs]
            for at, line in enumerate(lines):
                writing.store(moved_read(nest.destination, {along: along.index + at}), line)


def _steps(build: Builder, axis: Axis, side: int) -> Iterator[None]:
    """The last square steps back to end with the axis."""
    if axis.extent % side == 0:
        yield from build.loop(axis, 0, axis.extent, side)
        return
    for _ in build.loop(wanted := Axis(axis.name, axis.extent), 0, axis.extent, side):
        build.let(axis, least(wanted.index, greatest(axis.extent - side, 0)))
        yield
