"""Which pass over a row fetches what the others will need."""

from dataclasses import replace

from lanewise.combine.inline import WORTH_STORING
from lanewise.ir.expr import Op, Read
from lanewise.ir.index import Axis
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.walk import inner_axes, move, nodes, reads
from lanewise.plan.access import is_contiguous, is_far
from lanewise.plan.machine import Machine
from lanewise.plan.stages import Nest

# Cores that gain when a light pass fetches two streams at once. Intel's servers lose a fifth by it.
TWO_STREAM_CORES = ("znver",)


def with_prefetch(nests: list[Nest], row: Axis, machine: Machine) -> tuple[Nest, ...]:
    """The pass that computes most fetches what the others would wait for: the next row, and the result.

    If all are light, a first pass that only reads does so for large arrays, on the cores that gain by it.
    """
    busy = [nest for nest in nests if nest.vectorised and _cost_in_lanes(nest) >= WORTH_STORING]
    chosen, last = max(busy, key=_cost_in_lanes, default=nests[0]), nests[-1]
    summed = [axis for part in nodes(chosen.value) for axis in part.binds]
    if not busy and (chosen.axes or len(summed) != 1 or not machine.target.cpu.startswith(TWO_STREAM_CORES)):
        return tuple(nests)
    along = chosen.axes[-1] if busy else summed[0]
    ahead = [
        Read(read.buffer, move(read.offset, {row: row.index + 1}), read.dtype)
        for read in reads(chosen.value)
        if row in read.axes and not read.parts and is_contiguous(read, along)
    ]
    alike = [axis.extent for axis in last.axes] == [along.extent]
    if last is not chosen and alike and is_contiguous(last.destination, last.axes[0]):
        offset = move(last.destination.offset, {last.axes[0]: along.index})
        ahead.append(Read(last.destination.buffer, offset, last.destination.dtype))
    inner = inner_axes(chosen.value, last.value) - {along}  # these have no value where the prefetch is done
    ahead = [read for read in ahead if read.axes.isdisjoint(inner)]
    if not busy and not (alike and all(map(is_far, ahead))):
        return tuple(nests)
    return tuple(replace(nest, prefetch=tuple(ahead)) if nest is chosen else nest for nest in nests)


def _cost_in_lanes(nest: Nest) -> int:
    varying = [part for part in nodes(nest.value) if nest.axes[-1] in part.axes]
    return sum(OPERATIONS[part.name].cost for part in varying if isinstance(part, Op))
