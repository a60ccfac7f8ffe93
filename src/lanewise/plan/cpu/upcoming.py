"""Where the next panel's columns lie before they are packed, so that tiles can fetch them meanwhile."""

from lanewise.costs.cpu import CACHE_LINE
from lanewise.ir.expr import Read, unravel
from lanewise.ir.index import ZERO, Axis, as_index, ceil_div, shortest
from lanewise.ir.walk import move, reads
from lanewise.plan.access import is_contiguous
from lanewise.plan.cpu.arrangement import Arrangement
from lanewise.plan.cpu.packing import dense_order
from lanewise.plan.sizes import span
from lanewise.plan.stages import Upcoming


def upcoming(arranged: Arrangement, chunk: Axis, ahead: int) -> Upcoming | None:
    """For the panel that is `ahead` of the one in use. None unless it is one run, or a run for each step."""
    operands, column = arranged.operands[0], arranged.structure.column
    found = [read for read in reads(operands.column.value) if {column, *operands.over} <= read.axes]
    if (
        arranged.structure.blocks
        or not found
        or found[0].parts
        or span(source := found[0]) < arranged.machine.costs.far
    ):
        return None
    order = dense_order(source, operands.over)
    if order is None or (step := source.offset.stride(order[-1])) is None:
        return None
    width, size, steps = arranged.lane.extent, source.dtype.itemsize, operands.group * operands.steps
    first = (arranged.panel.index + ahead) * width
    start = move(source.offset, {column: first, **dict.fromkeys(operands.over, ZERO)})
    if is_contiguous(source, column):
        runs, run_bytes = steps, shortest(width) * size
    elif step == size and source.offset.stride(column) == operands.depth * size:
        runs, run_bytes, step = 1, shortest(width) * size * steps, width * size * steps
    else:
        return None
    counts = as_index(runs), ceil_div(run_bytes, CACHE_LINE)
    line = Axis("line", counts[0] * counts[1])
    run, within = unravel(line.index, counts)
    # By each line's last byte, since a run that straddles lines shares its first with the run before.
    last = min(run_bytes, CACHE_LINE) - 1
    offset = start + (chunk.index * runs + run) * step + within * CACHE_LINE + last
    return Upcoming(line, Read(source.buffer, offset, source.dtype))
