"""Reductions down a wide array's columns, a band of rows at a time, so that memory is read in order."""

from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Buffer, Op, Read, const, op
from lanewise.ir.index import Axis, Index, as_index
from lanewise.ir.ops import identity
from lanewise.ir.walk import nodes, replace
from lanewise.plan.access import Reduction
from lanewise.plan.lane_dots import MOST_PRODUCTS, is_integer_product, with_lane_dots
from lanewise.plan.machine import Machine
from lanewise.plan.nests import over_axes
from lanewise.plan.select import nominal
from lanewise.plan.stages import Nest

BAND = 8  # rows, each a stream from memory
BANDED_STRIP = 1024  # columns, whose totals stay in L1
NARROWEST, SHORTEST = 256, 64  # below these, registers hold the totals as well


def down_columns(nest: Nest, across: Axis) -> Reduction | None:
    """The nest's one reduction, if bands would suit it."""
    match [
        part
        for part in nodes(nest.value, into=lambda part: isinstance(part, Op))
        if has_reduction(part) and not isinstance(part, Op)
    ]:
        case [found] if isinstance(found, Reduction) and across in found.axes and len(found.over) == 1:
            width, depth = nominal(across.extent), nominal(found.over[0].extent)
            large = width >= NARROWEST and depth >= SHORTEST
            large |= is_integer_product(found) and depth > MOST_PRODUCTS  # a band takes dot instructions
            return found if large and not any(map(has_reduction, found.parts)) else None
    return None


def in_bands(nest: Nest, reduction: Reduction, across: Axis, machine: Machine) -> tuple[list[Nest], Buffer]:
    """`across` is at most a strip. Gives nests that are ready to lower, and the buffer of their totals."""
    (down,), dtype = reduction.over, reduction.dtype
    buffer = Buffer("totals", as_index(2 * BANDED_STRIP * dtype.itemsize))
    totals, band = Read(buffer, across.index * dtype.itemsize, dtype), Axis("band", down.extent // BAND)

    def taking(start: Index, rows: Index, *outer: Axis) -> Nest:
        within = Axis(down.name, rows)
        part = with_lane_dots(over_axes(reduction, (within,), {down: start + within.index}), across, machine)
        return Nest(totals, op(reduction.operation, totals, part), (*outer, across), vectorised=True)

    whole = band.extent * BAND
    nests = [
        Nest(totals, const(identity(reduction.operation, dtype), dtype), (across,), vectorised=True),
        taking(band.index * BAND, as_index(BAND), band),
        *([] if whole == down.extent else [taking(whole, down.extent - whole)]),
        Nest(nest.destination, replace(nest.value, {reduction: totals}), (across,), vectorised=True),
    ]
    return nests, buffer
