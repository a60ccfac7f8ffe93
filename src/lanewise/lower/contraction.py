"""The loops round a contraction's register tile."""

from lanewise.ir import loops
from lanewise.ir.expr import Read, const
from lanewise.ir.index import ZERO, Axis, Index, at_least, ceil_div, greatest, least, product, round_up, total
from lanewise.ir.walk import move
from lanewise.lower.nests import Cpu, lower_nest
from lanewise.lower.streaming import multiply_in_za
from lanewise.lower.tasks import share, tasks_wanted, work_of
from lanewise.lower.tile import lower_tile
from lanewise.plan.stages import Contraction, Nest, Product

MEMORY_BOUND_ROWS = 6  # reading the columns takes about as long as multiplying this many rows by them


def lower_contraction(cpu: Cpu, stage: Contraction) -> None:
    """A unit of work is a block of rows, packed once, by a span of panels."""
    build, tallest = cpu.builder, stage.tiles[0].rows
    at_once = stage.panels_at_once
    panels = ceil_div(stage.width, stage.lane.extent)
    groups = ceil_div(panels, at_once)
    tasks = tasks_wanted(work_of_contraction(stage))
    tiles = ceil_div(stage.height, tallest)
    row_block = Axis("row_block", ceil_div(stage.height, stage.blocking.rows))
    others = product(axis.extent for axis in (*stage.batch, row_block))
    span = Axis("span", least(ceil_div(tasks, others), groups))
    units = (*stage.batch, row_block, span)
    most_tasks = (tasks - 1) * others * span.extent + 1  # one, or one for each unit
    for _ in share(build, units, most_tasks, stage.private):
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
    build = cpu.builder
    build.let(stage.filled, rows)
    for axis, value in stage.picks:
        build.add(loops.Locate(axis, cpu.scope().value(cpu.legal(value))))
    for _ in build.loop(stage.slot, 0, rows):
        for nest in stage.pack:
            lower_nest(cpu, nest)
    for _ in build.loop(stage.first_panel, start, stop, stage.blocking.panels):
        build.let(stage.last_panel, least(stage.first_panel.index + stage.blocking.panels, stop))
        (multiply_in_za if stage.is_streaming else _multiply)(cpu, stage, rows)
        for _ in build.loop(stage.slot, 0, rows) if stage.finishes == "row" else [None]:
            for nest in () if stage.finishes == "tile" else stage.finish:
                lower_nest(cpu, nest)


def named(cpu: Cpu, name: str, index: Index, most: Index) -> Index:
    cpu.builder.let(axis := Axis(name, most + 1), index)
    return axis.index


def work_of_contraction(stage: Contraction) -> Index:
    depth = stage.block.extent * total(
        each.chunk.extent * (len(each.columns) * each.group) for each in stage.products
    )
    batch = product(axis.extent for axis in stage.batch)
    around = total(work_of(nest) for nest in stage.pack) + stage.width * 8
    return batch * (
        greatest(stage.height, MEMORY_BOUND_ROWS) * stage.width * depth // 3 + stage.height * around
    )


def _multiply(cpu: Cpu, stage: Contraction, rows: Index) -> None:
    """Each panel is read once, from start to end. A stretch of it stays in L1 for all the rows."""
    build, at_once, depth = cpu.builder, stage.panels_at_once, stage.depth
    if stage.in_blocks:
        _clear(cpu, stage, rows)
    else:
        build.let(stage.block, 0)
    group, start = stage.group, stage.start
    for _ in build.loop(group, stage.first_panel.index, stage.last_panel.index, at_once):
        for window in stage.windows:
            build.add(loops.Window(window.buffer, window.memory, window.start))
            for _ in build.loop(stage.panel, group.index, group.index + at_once):
                for nest in stage.pack_panel:
                    lower_nest(cpu, nest)
        for _ in build.loop(start, 0, start.extent, stage.blocking.depth):
            first = ZERO if at_least(stage.blocking.depth, depth) else start.index
            stretch, done = (first, least(first + stage.blocking.depth, depth)), ZERO
            stop = group.index + 1 if at_once == 1 else least(group.index + at_once, stage.last_panel.index)
            for tile in stage.tiles:
                end = done + (rows - done) // tile.rows * tile.rows
                for _ in build.loop(stage.panel, group.index, stop, tile.panels):
                    for _ in build.when_below(done, end) if tile is stage.tiles[0] else ():
                        _widen(cpu, stage.products[0], stretch)
                    for _ in build.loop(stage.slot, done, end, tile.rows):
                        lower_tile(cpu, stage, tile, stretch)
                done = end


def _widen(cpu: Cpu, product: Product, stretch: tuple[Index, Index]) -> None:
    if product.widened:
        for _ in cpu.builder.loop(product.chunk, *stretch):
            for destination, columns in zip(product.widened, product.columns, strict=True):
                lower_nest(cpu, Nest(destination, columns, (product.element,), vectorised=True))


def _clear(cpu: Cpu, stage: Contraction, rows: Index) -> None:
    panels = round_up(stage.last_panel.index - stage.first_panel.index, stage.panels_at_once)
    column = Axis("column", panels * stage.lane.extent)
    offset = move(stage.sums.offset, {stage.panel: stage.first_panel.index, stage.lane: column.index})
    for _ in cpu.builder.loop(stage.slot, 0, rows):
        lower_nest(
            cpu, Nest(Read(stage.sums.buffer, offset, stage.dtype), const(0, stage.dtype), (column,), True)
        )
