"""The loops that take a block of rows through each stage of a fusion group."""

from functools import partial, reduce

from lanewise.ir import loops
from lanewise.ir.expr import unravel
from lanewise.ir.index import ZERO, Axis, Index, ceil_div, greatest, least, product, round_up
from lanewise.lower.cpu.contraction import lower_block, named
from lanewise.lower.cpu.nests import Cpu, lower_nests
from lanewise.plan.stages import Contraction, FusionGroup, KeyRange, LoopNest


def lower_group(cpu: Cpu, fused: FusionGroup) -> None:
    """A unit of work is a span of the row blocks that share one packing of the columns."""
    build, first, last = cpu.builder, fused.first, fused.stages[-1]
    batch, blocks = product(axis.extent for axis in first.batch), ceil_div(first.height, fused.rows)
    wanted = fused.tasks.packings if fused.packs else fused.tasks.count
    span, turn = Axis("span", least(ceil_div(wanted, batch), blocks)), Axis("turn", blocks)
    for _ in build.share((*first.batch, span), fused.tasks.count, fused.private):
        for own, shared in zip(last.batch, first.batch, strict=True) if isinstance(last, Contraction) else ():
            if own is not shared:
                build.let(own, shared.index)
        _open(cpu, fused, by_row=False)
        for pack in fused.packs:
            for _ in build.each(pack.outer[-1:]):
                lower_nests(cpu, pack.nests)
        # Spans take the blocks in turn, since under a causal mask the later ones are longer.
        for _ in build.loop(turn, span.index, blocks, greatest(span.extent, 1)):
            build.let(first.first_row, turn.index * fused.rows)
            _lower_block(cpu, fused)


def _lower_block(cpu: Cpu, fused: FusionGroup) -> None:
    first, last, seen = fused.first, fused.stages[-1], fused.seen
    rows = least(fused.rows, first.height - first.first_row.index)
    rows = rows if rows.value else named(cpu, "rows", rows, first.slot.extent)
    _open(cpu, fused, by_row=True)
    if isinstance(last, Contraction) and last is not first:
        cpu.builder.let(last.first_row, first.first_row.index)
        if seen:
            _find_keys(cpu, seen, rows, first.width)
    for stage in fused.stages:
        if isinstance(stage, LoopNest):
            _lower_rows(cpu, stage, first, rows)
            continue
        start, stop, at_once = ZERO, stage.width, max(form.panels_at_once for form in stage.forms)
        if seen and stage is first:
            start, stop = (
                seen.first // (stage.lane.extent * at_once) * at_once,
                least(seen.first + seen.count.index, stop),
            )
        lower_block(cpu, stage, rows, start, ceil_div(stop, stage.lane.extent))


def _find_keys(cpu: Cpu, seen: KeyRange, rows: Index, keys: Index) -> None:
    build = cpu.builder
    low, high = build.variable(build.index(keys)), build.variable(build.index(0))
    for _ in build.loop(seen.slot, 0, rows):
        scope = cpu.scope()
        firsts, ends = (
            [scope.value(cpu.legal(each)) for each in limits] for limits in (seen.firsts, seen.ends)
        )
        build.set(
            low,
            build.apply("min", build.get(low), reduce(partial(build.apply, "max"), firsts, build.index(0))),
        )
        build.set(
            high,
            build.apply("max", build.get(high), reduce(partial(build.apply, "min"), ends, build.index(keys))),
        )
    first, end = (
        build.locate(name, build.apply("min", build.get(each), build.index(keys)), keys + 1)
        for name, each in [("low", low), ("high", high)]
    )
    build.let(seen.start, greatest(least(first, keys - 1), 0) // seen.grain)
    build.let(seen.count, least(round_up(greatest(end, seen.first + 1), seen.grain), keys) - seen.first)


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
