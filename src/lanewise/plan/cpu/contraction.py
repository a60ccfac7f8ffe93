"""The stages of an arranged contraction: one packs the columns, and one multiplies."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.combine.magnitudes import exponents
from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Buffer, Expr, Guard, Op, Read, const, flat, position
from lanewise.ir.index import (
    ZERO,
    Axis,
    Index,
    as_index,
    at_least,
    greatest,
    least,
    round_up,
    shortest,
)
from lanewise.ir.types import int16, int32
from lanewise.ir.walk import move, moved_read, nodes, reads, substitute
from lanewise.ir.walk import replace as replace_nodes
from lanewise.isa import Instruction, sibling
from lanewise.plan.access import is_contiguous
from lanewise.plan.cpu.arrangement import Arrangement
from lanewise.plan.cpu.epilogue import Epilogue, plan_epilogue
from lanewise.plan.cpu.nests import plan_nests
from lanewise.plan.cpu.packing import Operands, Panel, fill
from lanewise.plan.cpu.products import instruction_of
from lanewise.plan.cpu.runs import Runs
from lanewise.plan.cpu.upcoming import upcoming
from lanewise.plan.select import Dot
from lanewise.plan.sizes import nominal, positions, span
from lanewise.plan.stages import (
    SPILLED_BYTES,
    Contraction,
    DeferredScale,
    Grid,
    LoopNest,
    Nest,
    Nibbles,
    Product,
    Stage,
    Subtotal,
    Window,
)

FINEST_LEVEL = 40  # bits after the point, in a level whose scale may be deferred


def contraction_stages(arranged: Arrangement) -> list[Stage]:
    """Columns that change are packed a panel at a time, into L2, unless that repeats much work."""
    pack, stage, panels = pack_columns(arranged), multiply(arranged), arranged.panels
    cheap = all(cost(nest.value) < WORTH_STORING and not has_reduction(nest.value) for nest in pack.nests)
    is_one_block = at_least(arranged.blocking.rows, arranged.height)
    if panels.constant or (arranged.mode and arranged.mode.is_exclusive) or not (cheap or is_one_block):
        return [pack, stage]
    size = panels.panel_bytes
    start = move(flat(panels.outer), {arranged.panel: stage.group.index}) * size
    window = Window(panels.buffer, Buffer("panels", size * stage.panels_at_once), start)
    private = (*stage.private, *pack.private, window.memory)
    later = upcoming(arranged, stage.products[0].chunk, stage.panels_at_once)
    return [replace(stage, windows=(window,), pack_panel=pack.nests, private=private, upcoming=later)]


def pack_columns(arranged: Arrangement) -> LoopNest:
    structure, machine, layout, width = (
        arranged.structure,
        arranged.machine,
        arranged.panels,
        arranged.lane.extent,
    )
    panel = Panel(layout.buffer, structure.column, arranged.panel.index * width, width, structure.blocks)
    nests: list[Nest] = []
    private: list[Buffer] = []
    for part, operands in enumerate(arranged.operands):
        packing, staged = panel.pack_operand(operands, layout.start_while_packing(part), machine)
        nests += packing
        private += staged
    for part, storage in enumerate(arranged.column_factors, len(arranged.operands)):
        nests += panel.pack_factor(storage.value, layout.start_while_packing(part), machine)
    return LoopNest(arranged.definition.source, layout.outer, tuple(nests), tuple(private), purpose="pack")


def multiply(arranged: Arrangement) -> Contraction:
    structure, cuts, first = arranged.structure, arranged.tiling, arranged.operands[0]
    last_panel = Axis("last_panel", arranged.panel.extent + 1)
    filled = Axis("filled", arranged.slot.extent + 1)
    epilogue = plan_epilogue(arranged, last_panel, filled)
    start, in_place = Axis("start", greatest(cuts.depth, 1)), _rows_in_place(arranged)
    products = [_product(arranged, part, start, in_place) for part in range(len(arranged.operands))]
    results: dict[Expr, Expr] = {
        found: each.result for found, each in zip(structure.products, products, strict=True)
    }
    factors = _packed_factors(arranged, arranged.lane)
    for part in range(len(products)):
        if corrected := _corrected(arranged, part, factors):
            products[part] = replace(products[part], start=factors[corrected.parts[1]])
            results[corrected] = products[part].result
    subtotals = {
        part: Subtotal(_stand_in("subtotal", part, arranged), replace_nodes(part.parts[0], factors | results))
        for part in nodes(structure.term)
        if structure.is_subtotal(part)
    }
    results |= {part: each.result for part, each in subtotals.items()}
    pack, private = _pack_rows(arranged, with_operands=in_place is None)
    block = _pack_block(arranged, filled) if in_place is None else []
    pick, routing = structure.pick, arranged.routing
    private += [routing.listed] if routing else []
    grid = cuts.grid and (_with_spill(arranged, cuts.grid, len(subtotals)) if arranged.spills else cuts.grid)
    private += [epilogue.sums.buffer, *([grid.spill] if grid and grid.spill else [])]
    private += [read.buffer for each in products for read in each.widened[:1]]
    few = multiply(arranged.few) if arranged.few else None
    return Contraction(
        source=arranged.definition.source,
        batch=structure.batch,
        first_row=arranged.first_row,
        slot=arranged.slot,
        filled=filled,
        first_panel=arranged.first_panel,
        last_panel=last_panel,
        group=Axis("group", arranged.panel.extent),
        panel=arranged.panel,
        lane=arranged.lane,
        block=arranged.panels.block,
        block_bytes=arranged.panels.block_bytes,
        start=start,
        height=arranged.height,
        width=structure.column.extent,
        depth=cuts.depth,
        taken=arranged.seen.chunks(first.group * first.steps, first.span)
        if arranged.seen
        else (ZERO, cuts.depth),
        lanes=cuts.lanes,
        vectors=shortest(arranged.lane.extent) // shortest(cuts.lanes),
        tiles=cuts.tiles,
        blocking=arranged.blocking,
        in_blocks=cuts.in_blocks,
        products=tuple(products),
        term=replace_nodes(structure.term, factors | results),
        subtotals=tuple(subtotals.values()),
        sub_blocks=positions(structure.sub_blocks),
        addends=_addends(arranged, factors) if structure.is_gathered and not cuts.in_blocks else (),
        sums=epilogue.sums,
        private=tuple(dict.fromkeys([*private, *(few.private if few else ())])),
        windows=(),
        pack_panel=(),
        pack=tuple(block or pack),
        packs_block=bool(block),
        clear=_cleared(arranged, epilogue.sums, last_panel) if cuts.in_blocks or arranged.spills else (),
        results=_far_results(arranged, epilogue) if epilogue.unit == "tile" else (),
        finish=epilogue.nests,
        finishes=epilogue.unit,
        picks=((pick.axis, position(pick.index)),) if pick and not routing else (),
        routing=routing,
        grid=grid,
        few=few,
    )


def _corrected(arranged: Arrangement, part: int, factors: Collection[Expr]) -> Expr | None:
    """The sum of a block's integer product and a factor, if nothing needs the product alone."""
    found, own = arranged.structure.products[part], arranged.tiling.instructions[part]
    if not arranged.structure.blocks or arranged.tiling.grid or own is None or own.lane_map != "neighbours":
        return None
    has_one_lane = own.depth * (2 if own.accumulator == int16 else 1) == arranged.operands[part].group
    match [each for each in nodes(arranged.structure.term) if found in each.parts]:
        case [Op("add", (first, second), dtype) as whole] if first is found and second in factors:
            return whole if has_one_lane and dtype == int32 else None
    return None


def _with_spill(arranged: Arrangement, grid: Grid, subtotals: int) -> Grid:
    """It has room for two blocks' products, since one is scaled while the next is multiplied."""
    rows = grid.instruction.rows.value
    rows = rows * grid.heights[0] if rows else nominal(arranged.slot.extent)
    size = (2 * len(arranged.operands) + subtotals) * rows * arranged.lane.extent * SPILLED_BYTES
    return replace(grid, spill=Buffer("spill", size), spill_rows=rows)


def _cleared(arranged: Arrangement, sums: Read, last_panel: Axis) -> tuple[Nest, ...]:
    at_once, first = (
        max((tile.panels for tile in arranged.tiling.tiles), default=1),
        arranged.first_panel.index,
    )
    panels = least(round_up(last_panel.index - first, at_once), arranged.blocking.panels)
    column = Axis("column", panels * arranged.lane.extent)
    each = moved_read(sums, {arranged.panel: first, arranged.lane: column.index})
    return tuple(plan_nests(each, const(0, sums.dtype), [column], arranged.machine))


def _far_results(arranged: Arrangement, epilogue: Epilogue) -> tuple[Read, ...]:
    """Where the epilogue will write, and what it adds, such as a residual. Rows lie far apart."""
    (nest,), both = epilogue.nests, {arranged.slot, arranged.lane}
    own = [read for read in reads(nest.destination, nest.value) if both <= read.axes and not read.parts]
    return tuple(
        read
        for read in own
        if read.buffer is not epilogue.sums.buffer and span(read) >= arranged.machine.costs.far
    )


def _pack_block(arranged: Arrangement, filled: Axis) -> list[Nest]:
    """All the rows at once, where they lie side by side and so are best transposed in tiles."""
    (operands, *others), rows = arranged.operands, arranged.rows
    value, row = arranged.at_row(operands.row), Axis("row", filled.index)
    if others or arranged.structure.blocks or rows.together != 1 or arranged.factors.of_rows:
        return []
    if any(isinstance(part, Guard) for part in nodes(value)) or not any(
        is_contiguous(read, rows.slot) and not read.axes.isdisjoint(operands.over) for read in reads(value)
    ):
        return []
    dtype, used = value.dtype, operands.depth * value.dtype.itemsize
    start = move(rows.start(0, dtype.itemsize), {rows.slot: row.index, rows.block: ZERO})
    element = Read(rows.buffer, start + operands.position * dtype.itemsize, dtype)
    nests = plan_nests(
        element, substitute(value, {rows.slot: row.index}), (row, *operands.over), arranged.machine
    )
    return nests + fill(rows.buffer, start + used, operands.row_bytes - used, (row,), arranged.machine)


def _stand_in(name: str, total: Expr, arranged: Arrangement) -> Read:
    """For a sum that is in registers."""
    return Read(Buffer(name), arranged.lane.index, total.dtype)


def _rows_in_place(arranged: Arrangement) -> Runs | None:
    """If they lie as packing would leave them, and a copy wouldn't repay itself."""
    runs, costs, rows = arranged.runs, arranged.machine.costs, arranged.rows
    if runs is None or rows.together != 1 or rows.spare or (arranged.tiling.grid and runs.run.extent != 1):
        return None
    has_few_panels = at_least(
        shortest(arranged.lane.extent) * costs.few_panels, arranged.structure.column.extent
    )
    if not (has_few_panels or runs.spare_a_copy(arranged.operands[0].row_bytes, costs)):
        return None
    first = arranged.at_row(runs.first)
    return replace(runs, first=first) if isinstance(first, Read) and not first.parts else None


def _pack_rows(arranged: Arrangement, *, with_operands: bool) -> tuple[list[Nest], list[Buffer]]:
    rows, machine = arranged.rows, arranged.machine
    nests, private = [], [rows.buffer]
    for part, operands in enumerate(arranged.operands if with_operands else ()):
        packing, staged = rows.pack_operand(
            part, replace(operands, row=arranged.at_row(operands.row)), machine
        )
        nests += packing
        private += staged
    for part, factor in enumerate(arranged.factors.of_rows, len(arranged.operands)):
        factor = rows.reading_back(factor, arranged.operands[0]) if with_operands else factor
        nests += rows.pack_factor(part, arranged.at_row(factor), machine)
    return nests, private


def _product(arranged: Arrangement, part: int, start: Axis, in_place: Runs | None) -> Product:
    structure, rows = arranged.structure, arranged.rows
    found, operands = structure.products[part], arranged.operands[part]
    storage, steps, width = operands.column, operands.steps, arranged.lane.extent * operands.group
    chunk, element = Axis("chunk", operands.chunks), Axis("element", width)
    factors = _packed_factors(arranged, element) if storage.scaled else {}
    columns, nibbles = _unpacked(arranged, part, chunk, element)
    columns = [replace_nodes(each, factors) for each in columns]
    widened = (
        _widened(arranged, operands, chunk, element, start)
        if arranged.tiling.widens and storage.is_narrower
        else []
    )
    step_bytes = operands.group * operands.row.dtype.itemsize
    row_step = rows.together * step_bytes
    row = in_place.first if in_place else Read(rows.buffer, rows.start(part, step_bytes), operands.row.dtype)
    segment = in_place.run if in_place and in_place.run.extent != 1 else None
    within = chunk.index - (segment.index * in_place.chunks if in_place and segment else 0)
    instruction, columns_first = arranged.tiling.instructions[part], structure.column in found.a.axes
    run, rivals = (found.run, found.rivals) if isinstance(found, Dot) else (None, ())
    if instruction is not None and instruction != instruction_of(found):
        columns_first, rivals = instruction.operands[0] == storage.unpacked, ()
    elif instruction is not None and found in structure.subtracted:
        instruction = sibling(instruction, "negated product")
    can_defer = storage.scaled and not arranged.tiling.grid
    return Product(
        result=_stand_in("product", found, arranged),
        instruction=instruction,
        columns_first=columns_first,
        rivals=rivals,
        run=run,
        group=operands.group,
        chunk=chunk,
        element=element,
        columns=tuple(columns),
        widened=tuple(widened),
        widen=tuple(
            nest
            for pair in zip(widened, columns, strict=False)
            for nest in plan_nests(*pair, [element], arranged.machine)
        ),
        row=Read(row.buffer, row.offset + within * steps * row_step, row.dtype),
        row_step=row_step,
        segment=segment,
        stored_bits=storage.bits,
        deferred=_deferred_scale(columns, chunk, {element: arranged.lane.index}) if can_defer else None,
        nibbles=nibbles,
    )


def _unpacked(
    arranged: Arrangement, part: int, chunk: Axis, element: Axis
) -> tuple[list[Expr], Nibbles | None]:
    """The columns for each step of a chunk."""
    panels, storage, steps = (
        arranged.panels,
        arranged.operands[part].column,
        range(arranged.operands[part].steps),
    )
    width, dtype = element.extent, storage.value.dtype
    if storage.table:
        levels = (storage.scaled.storage if storage.scaled else storage).unpacked
        starts = (panels.start(part) + (chunk.index * len(steps) + step) * width // 2 for step in steps)
        values = tuple(Read(Buffer("entry"), element.index, levels) for _ in steps)
        nibbles = Nibbles(storage.table, tuple(Read(panels.buffer, start, dtype) for start in starts), values)
        return [storage.unpack([value]) for value in values], nibbles
    columns = []
    for step in steps:
        first = (chunk.index * (len(steps) // storage.fields) + step // storage.fields) * storage.units
        places = [(first + unit) * width + element.index for unit in range(storage.units)]
        units = [Read(panels.buffer, panels.start(part) + at * dtype.itemsize, dtype) for at in places]
        columns.append(storage.unpack(units, step % storage.fields))
    return columns, None


def _widened(
    arranged: Arrangement, operands: Operands, chunk: Axis, element: Axis, start: Axis
) -> list[Read]:
    """Where a K block's columns are unpacked to, for each step of a chunk."""
    dtype, count, before = (
        operands.column.unpacked,
        as_index(arranged.blocking.depth),
        chunk.index - start.index,
    )
    if arranged.tiling.in_blocks:
        count, before = (
            count * chunk.extent,
            (arranged.panels.block.index - start.index) * chunk.extent + chunk.index,
        )
    k_block = Buffer("widened", element.extent * count * (operands.steps * dtype.itemsize))
    places = (
        (before * operands.steps + step) * element.extent + element.index for step in range(operands.steps)
    )
    return [Read(k_block, place * dtype.itemsize, dtype) for place in places]


def _deferred_scale(columns: list[Expr], chunk: Axis, by_lane: dict[Axis, Index]) -> DeferredScale | None:
    match columns[0]:
        case Op("mul" | "div" as name, (first, scale)) if chunk in first.axes:
            side, scale = 0, scale if name == "mul" else 1 / scale
        case Op("mul", (scale, _)):
            side, name = 1, "mul"
        case _:
            return None
    levels = tuple(column.parts[side] for column in columns)
    finest = min(exponents(level).low for level in levels)
    if finest < -FINEST_LEVEL:
        return None
    is_exact = finest >= 0 and name == "mul"  # an integer times a float loses nothing to underflow
    least = 0 if is_exact else float(np.finfo(scale.dtype).tiny) * 2.0**FINEST_LEVEL
    return DeferredScale(levels, substitute(scale, by_lane), least)


def _packed_factors(arranged: Arrangement, lane: Axis) -> dict[Expr, Expr]:
    rows, panels, first = arranged.rows, arranged.panels, len(arranged.operands)
    packed: dict[Expr, Expr] = {}
    for part, factor in enumerate(arranged.factors.of_rows, first):
        packed[factor] = Read(rows.buffer, rows.start(part, factor.dtype.itemsize), factor.dtype)
    stored = zip(arranged.factors.of_columns, arranged.column_factors, strict=True)
    for part, (factor, storage) in enumerate(stored, first):
        dtype = storage.value.dtype
        offset = panels.start(part) + lane.index * dtype.itemsize
        packed[factor] = storage.unpack([Read(panels.buffer, offset, dtype)])
    return packed


def _addends(arranged: Arrangement, factors: dict[Expr, Expr]) -> tuple[tuple[Instruction, Expr], ...]:
    """With the instruction that adds each. The other factors are scales inside a product."""
    grid, terms = arranged.tiling.grid, nodes(arranged.structure.term, into=lambda part: isinstance(part, Op))
    assert grid is not None
    own = [packed for factor, packed in factors.items() if factor in terms]
    adders = (sibling(grid.instruction, "second" if arranged.lane in each.axes else "first") for each in own)
    return tuple(zip(filter(None, adders), own, strict=True))
