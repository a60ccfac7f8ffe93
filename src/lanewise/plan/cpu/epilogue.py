"""Where a contraction's sums become its result: on the accumulators, or on a block of sums in L2."""

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Const, Guard, Op, Read
from lanewise.ir.index import Axis, Index, least
from lanewise.ir.walk import nodes, replace, substitute
from lanewise.plan.access import is_contiguous
from lanewise.plan.cpu.arrangement import Arrangement
from lanewise.plan.cpu.nests import Draft, drafted
from lanewise.plan.cpu.packing import skewed
from lanewise.plan.splits import moved
from lanewise.plan.stages import Finishing, Nest


@frozen
class Epilogue:
    sums: Read  # over the slot, the panel and the lane
    nests: tuple[Nest, ...]
    unit: Finishing


def plan_epilogue(arranged: Arrangement, last_panel: Axis, filled: Axis) -> Epilogue:
    lane, column, dtype = arranged.lane, arranged.structure.column, arranged.structure.reduction.dtype
    stride = skewed(least(arranged.blocking.panels, arranged.panel.extent) * lane.extent * dtype.itemsize)
    buffer, first = Buffer("sums", arranged.slot.extent * stride), arranged.first_panel.index * lane.extent

    def sum_at(place: Index) -> Read:
        return Read(buffer, arranged.slot.index * stride + (place - first) * dtype.itemsize, dtype)

    def finishing(place: Index, along: Axis) -> Nest:
        epilogue = replace(arranged.definition.value, {arranged.structure.reduction: sum_at(place)})
        element, value = (
            arranged.at_row(substitute(expr, {column: place}))
            for expr in (arranged.definition.element, epilogue)
        )
        assert isinstance(element, Read)
        return Nest(element, value, (along,))

    in_panel = arranged.panel.index * lane.extent + lane.index
    if _suits_the_tile(arranged, nest := finishing(in_panel, lane)):
        return Epilogue(sum_at(in_panel), (nest,), "tile")
    within = Axis(column.name, least(last_panel.index * lane.extent, column.extent) - first)
    nest = finishing(first + within.index, within)
    row = Axis("row", filled.index)
    block = moved(nest, (row, within), {arranged.slot: row.index})
    drafts = [Draft("finish by rows", drafted(nest, machine := arranged.machine))]
    if not arranged.routing and not any(isinstance(part, Guard) for part in nodes(nest.value)):
        drafts.append(Draft("finish by blocks", drafted(block, machine)))
    chosen = machine.choose(drafts)
    return Epilogue(
        sum_at(in_panel), tuple(chosen.decided(machine)), "row" if chosen is drafts[0] else "block"
    )


def _suits_the_tile(arranged: Arrangement, epilogue: Nest) -> bool:
    """It is written out for each accumulator, so it must be short, and need no mask and no gather."""
    lane, parts = arranged.lane, nodes(epilogue.destination, epilogue.value)
    varying = [part for part in parts if lane in part.axes]
    return (
        not (arranged.structure.blocks or arranged.tiling.is_streaming)
        and arranged.panel.extent * lane.extent == arranged.structure.column.extent
        and all(isinstance(part, Read | Op | Const) for part in parts)
        and all(is_contiguous(part, lane) for part in varying if isinstance(part, Read))
        and cost(*varying) < WORTH_STORING
    )
