"""The loops that take a block of rows through each stage of a fused."""

from lanewise.ir import loops
from lanewise.ir.expr import unravel
from lanewise.ir.index import WORKERS, ZERO, Axis, Index, ceil_div, greatest, least, product
from lanewise.lower.cpu.contraction import lower_block, named
from lanewise.lower.cpu.nests import Cpu, lower_nests
from lanewise.plan.stages import Contraction, FusionGroup, LoopNest


def lower_group(cpu: Cpu, fused: FusionGroup) -> None:
    """A unit of work is a span of the row blocks that share one packing of the columns."""
    build, first, sharing = cpu.builder, fused.first, fused.sharing
    contractions = [stage for stage in fused.stages if isinstance(stage, Contraction)]
    tasks = fused.tasks.count
    outer = first.batch
    if sharing > 1:
        outer = *outer[:-1], Axis("group", outer[-1].extent // sharing)
    batch, blocks = product(axis.extent for axis in outer), ceil_div(first.height, fused.rows)
    wanted = fused.tasks.packings if fused.packs else tasks
    spans = least(ceil_div(wanted, batch), blocks)
    if sharing > 1:  # a group's heads part only to keep workers busy
        spans = greatest(spans, least(ceil_div(least(tasks, WORKERS.index), batch), blocks * sharing))
    span, turn = Axis("span", spans), Axis("turn", blocks * sharing)

    def enter(member: Index) -> None:
        if sharing > 1:
            build.let(first.batch[-1], outer[-1].index * sharing + member)
        for own, shared in zip(contractions[-1].batch, first.batch, strict=True):
            if own is not shared:
                build.let(own, shared.index)
        _open(cpu, fused, by_row=False)

    for _ in build.share((*outer, span), tasks, fused.private):
        enter(ZERO)
        for pack in fused.packs:
            for _ in build.each(pack.outer[-1:]):
                lower_nests(cpu, pack.nests)
        start, stop = (number * turn.extent // span.extent for number in (span.index, span.index + 1))
        for _ in build.loop(turn, start, stop):
            if sharing > 1:
                enter(turn.index % sharing)
            build.let(first.first_row, turn.index // sharing * fused.rows)
            _lower_block(cpu, fused)


def _lower_block(cpu: Cpu, fused: FusionGroup) -> None:
    first = fused.first
    rows = least(fused.rows, first.height - first.first_row.index)
    rows = rows if rows.value else named(cpu, "rows", rows, first.slot.extent)
    _open(cpu, fused, by_row=True)
    for stage in fused.stages:
        if isinstance(stage, LoopNest):
            _lower_rows(cpu, stage, first, rows)
            continue
        if stage is not first:
            cpu.builder.let(stage.first_row, first.first_row.index)
        lower_block(cpu, stage, rows, ZERO, ceil_div(stage.width, stage.lane.extent))


def _open(cpu: Cpu, fused: FusionGroup, *, by_row: bool) -> None:
    for window in fused.windows:
        if (fused.first.first_row in window.start.axes) == by_row:
            cpu.builder.add(loops.Window(window.buffer, window.memory, window.start))


def _lower_rows(cpu: Cpu, stage: LoopNest, first: Contraction, rows: Index) -> None:
    for _ in cpu.builder.loop(first.slot, 0, rows):
        extents = [axis.extent for axis in stage.outer[len(first.batch) :]]
        place = (
            *(axis.index for axis in first.batch),
            *unravel(first.first_row.index + first.slot.index, extents),
        )
        for axis, index in zip(stage.outer, place, strict=True):
            if axis.index != index:
                cpu.builder.let(axis, index)
        lower_nests(cpu, stage.nests)
