"""The loops round a contraction's register tile."""

import sys

from lanewise.ir import loops
from lanewise.ir.index import (
    WORKERS,
    ZERO,
    Axis,
    Index,
    at_least,
    ceil_div,
    greatest,
    least,
    product,
    round_up,
)
from lanewise.lower.cpu.grid import in_mode, lower_grids
from lanewise.lower.cpu.nests import Cpu, lower_nests
from lanewise.lower.cpu.tile import lower_tile
from lanewise.plan.stages import Contraction


def lower_contraction(cpu: Cpu, stage: Contraction) -> None:
    """A unit of work is a block of rows, packed once, by a span of panels."""
    build, tallest = cpu.builder, stage.tiles[0].rows
    at_once = max(form.panels_at_once for form in stage.forms)
    panels = ceil_div(stage.width, stage.lane.extent)
    groups = ceil_div(panels, at_once)
    tasks = stage.tasks.count
    tiles = ceil_div(stage.height, tallest)
    blocks, workers = ceil_div(stage.height, stage.blocking.rows), least(tasks, WORKERS.index)
    row_block = Axis("row_block", least(round_up(blocks, workers), greatest(2 * blocks - 1, 0), tiles))
    others = product(axis.extent for axis in (*stage.batch, row_block))
    worthwhile = greatest(ceil_div(2 * workers, others), stage.tasks.spans)
    span = Axis("span", least(ceil_div(tasks, others), worthwhile, groups))
    units = (*stage.batch, row_block, span)
    most_tasks = (tasks - 1) * others * span.extent + 1  # one, or one for each unit
    for _ in build.share(units, most_tasks, stage.private):
        first, last = (
            number * tiles // row_block.extent * tallest for number in (row_block.index, row_block.index + 1)
        )
        build.let(stage.first_row, first)
        rows = named(cpu, "rows", least(last, stage.height) - first, stage.slot.extent)
        if row_block.extent == 1:
            rows = stage.height
        start, stop = (number * groups // span.extent * at_once for number in (span.index, span.index + 1))
        lower_block(cpu, stage, rows, start, named(cpu, "stop", least(stop, panels), stage.panel.extent))


def lower_block(cpu: Cpu, stage: Contraction, rows: Index, start: Index, stop: Index) -> None:
    """The results for `rows` rows from `first_row`, in the panels from `start` to `stop`."""
    build, few = cpu.builder, stage.few
    if few is None:
        _lower_form(cpu, stage, rows, start, stop)
        return
    for _ in build.when_below(rows, few.slot.extent + 1):
        _lower_form(cpu, few, named(cpu, "rows", rows, few.slot.extent), start, stop)
    for _ in build.when_below(few.slot.extent, rows):
        _lower_form(cpu, stage, rows, start, stop)


def _lower_form(cpu: Cpu, stage: Contraction, rows: Index, start: Index, stop: Index) -> None:
    build = cpu.builder
    build.let(stage.filled, rows)
    for axis, value in stage.picks:
        build.add(loops.Locate(axis, cpu.scope().value(cpu.legal(value))))
    for _ in [None] if stage.packs_block else build.loop(stage.slot, 0, rows):
        lower_nests(cpu, stage.pack)
    for _ in build.loop(stage.first_panel, start, stop, stage.blocking.panels):
        build.let(stage.last_panel, least(stage.first_panel.index + stage.blocking.panels, stop))
        _multiply(cpu, stage, rows)
        for _ in build.loop(stage.slot, 0, rows) if stage.finishes == "row" else [None]:
            lower_nests(cpu, stage.finish if stage.finishes in ("row", "block") else ())


def named(cpu: Cpu, name: str, index: Index, most: Index) -> Index:
    cpu.builder.let(axis := Axis(name, most + 1), index)
    return axis.index


def _multiply(cpu: Cpu, stage: Contraction, rows: Index) -> None:
    """Each panel is read once, from start to end. A K block of it stays in L1 for all the rows."""
    build, at_once, (first, last) = cpu.builder, stage.panels_at_once, stage.taken
    for _ in build.loop(stage.slot, 0, rows) if stage.clear else ():
        lower_nests(cpu, stage.clear)
    if not stage.in_blocks:
        build.let(stage.block, 0)
    group, start = stage.group, stage.start
    with in_mode(build, stage):
        for _ in build.loop(group, stage.first_panel.index, stage.last_panel.index, at_once):
            for window in stage.windows:
                build.add(loops.Window(window.buffer, window.memory, window.start))
                for _ in build.loop(stage.panel, group.index, group.index + at_once):
                    lower_nests(cpu, stage.pack_panel)
            if stage.blocking.depth == sys.maxsize or at_least(stage.blocking.depth, stage.depth):
                build.let(start, first)
                _multiply_k_block(cpu, stage, rows, stage.taken)
                continue
            for _ in build.loop(start, first, greatest(last, first + 1), stage.blocking.depth):
                _multiply_k_block(
                    cpu, stage, rows, (start.index, least(start.index + stage.blocking.depth, last))
                )


def _multiply_k_block(cpu: Cpu, stage: Contraction, rows: Index, k_block: tuple[Index, Index]) -> None:
    build, first, at_once, done = cpu.builder, stage.group.index, stage.panels_at_once, ZERO
    if stage.grid:
        build.let(stage.panel, first)
        _widen(cpu, stage, k_block)
        lower_grids(cpu, stage, stage.grid, rows, k_block)
        return
    stop = first + 1 if at_once == 1 else least(first + at_once, stage.last_panel.index)
    for tile in stage.tiles:
        end = done + (rows - done) // tile.rows * tile.rows
        for _ in build.loop(stage.panel, first, stop, tile.panels):
            for _ in build.when_below(done, end) if tile is stage.tiles[0] else ():
                _widen(cpu, stage, k_block)
            for _ in build.loop(stage.slot, done, end, tile.rows):
                lower_tile(cpu, stage, tile, k_block)
        done = end


def _widen(cpu: Cpu, stage: Contraction, k_block: tuple[Index, Index]) -> None:
    for each in (each for each in stage.products if each.widen):
        for _ in cpu.builder.loop(stage.block, *k_block) if stage.in_blocks else [None]:
            for _ in cpu.builder.loop(
                each.chunk, *((ZERO, each.chunk.extent) if stage.in_blocks else k_block)
            ):
                lower_nests(cpu, each.widen)
