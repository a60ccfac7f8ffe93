"""The loops that take a block of rows through each stage of a chain."""

from lanewise.ir import loops
from lanewise.ir.expr import unravel
from lanewise.ir.index import WORKERS, ZERO, Axis, Index, ceil_div, greatest, least, product, total
from lanewise.lower.contraction import lower_block, named, work_of_contraction
from lanewise.lower.nests import Cpu, lower_passes
from lanewise.lower.tasks import share, tasks_wanted
from lanewise.plan.stages import Chain, Contraction, Rows

UNITS_EACH = 4  # for a worker; each unit packs its columns again


def lower_chain(cpu: Cpu, chain: Chain) -> None:
    """A unit of work is a span of the row blocks that share one packing of the columns."""
    build, first, sharing = cpu.builder, chain.first, chain.sharing
    contractions = [stage for stage in chain.stages if isinstance(stage, Contraction)]
    tasks = tasks_wanted(total(map(work_of_contraction, contractions)))
    outer = first.batch
    if sharing > 1:
        outer = *outer[:-1], Axis("group", outer[-1].extent // sharing)
    batch, blocks = product(axis.extent for axis in outer), ceil_div(first.height, chain.rows)
    wanted = least(tasks, WORKERS.index * UNITS_EACH) if chain.packs else tasks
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
        _open(cpu, chain, by_row=False)

    for _ in share(build, (*outer, span), tasks, chain.private):
        enter(ZERO)
        for pack in chain.packs:
            for _ in build.each(pack.outer[-1:]):
                lower_passes(cpu, pack)
        start, stop = (number * turn.extent // span.extent for number in (span.index, span.index + 1))
        for _ in build.loop(turn, start, stop):
            if sharing > 1:
                enter(turn.index % sharing)
            build.let(first.first_row, turn.index // sharing * chain.rows)
            _lower_block(cpu, chain)


def _lower_block(cpu: Cpu, chain: Chain) -> None:
    first = chain.first
    rows = least(chain.rows, first.height - first.first_row.index)
    rows = rows if rows.value else named(cpu, "rows", rows, first.slot.extent)
    _open(cpu, chain, by_row=True)
    for stage in chain.stages:
        if isinstance(stage, Rows):
            _lower_rows(cpu, stage, first, rows)
            continue
        if stage is not first:
            cpu.builder.let(stage.first_row, first.first_row.index)
        lower_block(cpu, stage, rows, ZERO, ceil_div(stage.width, stage.lane.extent))


def _open(cpu: Cpu, chain: Chain, *, by_row: bool) -> None:
    for window in chain.windows:
        if (chain.first.first_row in window.start.axes) == by_row:
            cpu.builder.add(loops.Window(window.buffer, window.memory, window.start))


def _lower_rows(cpu: Cpu, stage: Rows, first: Contraction, rows: Index) -> None:
    for _ in cpu.builder.loop(first.slot, 0, rows):
        extents = [axis.extent for axis in stage.outer[len(first.batch) :]]
        place = (
            *(axis.index for axis in first.batch),
            *unravel(first.first_row.index + first.slot.index, extents),
        )
        for axis, index in zip(stage.outer, place, strict=True):
            if axis.index != index:
                cpu.builder.let(axis, index)
        lower_passes(cpu, stage)
