"""A GEMV by a matrix that is read where it lies, as a few long streams from memory.

Neighbouring rows that are read side by side are short streams, and memory gives them a third more slowly.
"""

from lanewise.ir.expr import Guard, Read
from lanewise.ir.index import Axis, as_index, ceil_div, least
from lanewise.ir.walk import nodes, reads
from lanewise.plan.access import is_far
from lanewise.plan.folding import TOGETHER
from lanewise.plan.machine import Machine
from lanewise.plan.nests import moved, plan_nests
from lanewise.plan.select import positions
from lanewise.plan.stages import Nest, Rows

SHORTEST_ROW = 1024  # bytes; with fewer, scattering the results costs more than the streams save
LARGEST_STRIP = 1 << 18  # bytes, so that there is something for threads to share


def in_streams(source: str, nest: Nest, machine: Machine) -> Rows | None:
    """For a nest that folds along its last axis. A strip stays in L2 for all the vectors that it meets."""
    *outer, axis = nest.axes
    found = _matrix(nest, axis)
    if found is None or any(isinstance(part, Guard) for part in nodes(nest.value)):  # which cuts the axis
        return None
    matrix, row_bytes = found
    length = TOGETHER * max(min(machine.caches.l2 // 2, LARGEST_STRIP) // TOGETHER // row_bytes, 1)
    strip = Axis("strip", ceil_div(axis.extent, length))
    first = strip.index * length
    count = as_index(length) if axis.extent % length == 0 else least(length, axis.extent - first)
    row, stream = Axis(axis.name, count // TOGETHER), Axis("stream", as_index(TOGETHER))
    rest = Axis(axis.name, count % TOGETHER if axis.extent % TOGETHER != 0 else as_index(0))
    parts = (
        moved(nest, (row, stream), {axis: first + stream.index * row.extent + row.index}),
        moved(nest, (rest,), {axis: first + TOGETHER * row.extent + rest.index}),
    )
    nests = (each for part in parts for each in plan_nests(part.destination, part.value, part.axes, machine))
    own = [each for each in outer if each in matrix.axes]
    return Rows(source, (*own, strip, *(each for each in outer if each not in own)), tuple(nests), ())


def _matrix(nest: Nest, axis: Axis) -> tuple[Read, int] | None:
    """With the bytes in a row, if its rows are long and follow one another."""
    for reduction in (part for part in nodes(nest.value) if part.binds):
        for read in reads(reduction):
            step, used = read.offset.stride(axis), positions(reduction.binds) * read.dtype.itemsize
            if step is not None and step.value == used >= SHORTEST_ROW and is_far(read):
                return read, used
    return None
