"""A plan in the user's terms: what was chosen, and why anything is slow."""

from collections.abc import Iterator, Mapping, Sequence

from lanewise.combine.ranges import narrowest, value_range
from lanewise.combine.reductions import has_reduction, is_one
from lanewise.ir.expr import Expr, Op, PartialReduce, Read, Reorder, Scan
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.printer import format_index
from lanewise.ir.steps import Routine
from lanewise.ir.types import bits, is_float
from lanewise.ir.walk import nodes, reads
from lanewise.isa.shuffles import lane_offsets, windows
from lanewise.isa.tables import permutes, table_of
from lanewise.plan.course import outlined
from lanewise.plan.cpu.lane_dots import LaneDot
from lanewise.plan.schedule import Loop
from lanewise.plan.select import Dot, Rivals
from lanewise.plan.sizes import nominal, positions
from lanewise.plan.stages import (
    Contraction,
    Control,
    FusionGroup,
    LoopNest,
    Nest,
    Plan,
    Stage,
    Verify,
    nests_of,
    ungrouped,
)
from lanewise.targets import Target

SHORTEST_DOT = 16  # a shorter sum has too few products for a dot instruction to matter
PICKED_ROWS = "Rows that data picks are read where they lie, so pick whole matrices of a stack if you can."


def instructions(plan: Plan) -> tuple[str, ...]:
    """The rows of the table that each call runs, those of contractions first."""
    contractions = [
        form for stage in ungrouped(plan.run) if isinstance(stage, Contraction) for form in stage.forms
    ]
    rows = [product.instruction for stage in contractions for product in stage.products]
    rows += [row for stage in contractions for row, _ in stage.addends]
    rows += [dot.instruction for stage in plan.run for nest in nests_of(stage) for dot in _dots(nest)]
    return tuple(dict.fromkeys(row.name for row in rows if row is not None))


def misses(plan: Plan, target: Target) -> list[str]:
    """Why each sum of integer products that misses the dot instructions does."""
    return [
        f"{_place(stage)}: {reason}" for stage in ungrouped(plan.run) for reason in _misses(stage, target)
    ]


def explain(plan: Plan, target: Target, routines: Mapping[Routine, Plan]) -> list[str]:
    def describe(stage: Stage, is_at_each_call: bool) -> list[str]:
        summary, *details = _with_warnings(stage, target) if is_at_each_call else _describe(stage)
        if isinstance(stage, LoopNest | Contraction | FusionGroup) and stage.only_if != 1:
            summary = f"if {format_index(stage.only_if)} > 0, {summary}"
        return [summary, *details]

    return outlined(plan, routines, describe, _has_arrays)


def _has_arrays(stage: Stage) -> bool:
    return not isinstance(stage, LoopNest) or bool(stage.outer) or not all(map(is_scalar_work, stage.nests))


def is_scalar_work(nest: Nest) -> bool:
    return not (nest.axes or has_reduction(nest.value) or isinstance(nest.value, Scan))


def _with_warnings(stage: Stage, target: Target) -> Iterator[str]:
    if not isinstance(stage, FusionGroup):
        yield from _describe(stage)
        yield from (
            f"slow: {reason}" for reason in dict.fromkeys([*_misses(stage, target), *_slow(stage, target)])
        )
        return
    yield from _describe(stage)
    for part in stage.stages:
        summary, *details = _with_warnings(part, target)
        yield from (f"- {summary}", *(f"  {line}" for line in details))


def _place(stage: Stage) -> str:
    return "index check" if isinstance(stage, Verify | Control) else stage.source.partition("\n")[0]


def _dots(nest: Nest) -> list[Dot | LaneDot]:
    return [part for part in nodes(nest.value) if isinstance(part, Dot | LaneDot)]


def operations_in(*exprs: Expr) -> str:
    names = [
        part.name for part in nodes(*exprs) if isinstance(part, Op) and not OPERATIONS[part.name].converts
    ]
    return ", ".join(dict.fromkeys(names))


def _describe(stage: Stage) -> list[str]:
    match stage:
        case Verify() | Control():
            return ["check that the indices are in range"]
        case FusionGroup():
            return [
                f"these in turn on {stage.rows} rows at a time, so what passes between them stays in cache",
                *["the keys that a mask hides from all those rows are skipped"] * (stage.seen is not None),
            ]
        case Contraction():
            return list(_describe_contraction(stage))
        case LoopNest(purpose="pack"):
            return [f"pack the columns of a contraction ({_place(stage)})"]
        case LoopNest():
            passes = len({nest.destination.buffer for nest in stage.nests})
            summary = "one pass" if passes == 1 else f"{passes} passes over each row, while it is in cache"
            dots = {
                dot.instruction: dot.rivals if isinstance(dot, Dot) else ()
                for nest in stage.nests
                for dot in _dots(nest)
            }
            fused = operations_in(*(nest.value for nest in stage.nests))
            return [
                f"{summary} ({_place(stage)})",
                *(
                    line
                    for row, rivals in dots.items()
                    for line in (f"instruction: {row.signature}", *_why(rivals))
                ),
                *([f"fused: {fused}"] if fused else []),
                *(_reordering(nest.value) for nest in stage.nests if isinstance(nest.value, Reorder)),
            ]


def _reordering(row: Reorder) -> str:
    if row.operation == "find":
        return "compaction: finds where a mask holds"
    return f"sort: a bitonic network on {format_index(row.along.extent)} of {row.dtype}"


def _why(rivals: Rivals) -> Iterator[str]:
    for signature, times in rivals:
        cost = "is no faster" if times < 1.05 else f"would take {times:.1f} times as long"
        yield f"  by the cost model, {signature} {cost}"


def _describe_contraction(stage: Contraction) -> Iterator[str]:
    height, width, panel = map(format_index, (stage.height, stage.width, stage.lane.extent))
    yield f"contraction, {height} rows by {width} columns ({_place(stage)})"
    for product in stage.products:
        row = product.instruction
        name = f"multiply and add in {product.result.dtype}" if row is None else row.signature
        yield f"instruction: {name}"
        yield from _why(product.rivals)
        if row is not None and row.saturates:
            yield "  the operands' ranges prove that it can't saturate"
        yield f"layout: panels of {panel} columns, {product.stored_bits} bits an element"
        if product.nibbles:
            yield "  which the matrix unit looks up in a table as it loads them"
    for axis, _ in stage.picks:
        yield f"picked: one of {format_index(axis.extent)} packed slices"
    if stage.routing:
        count = format_index(stage.routing.slice.extent)
        yield f"picked: one of {count} packed slices for each row. Rows that share one are taken together."
    if stage.in_blocks:
        yield f"blocks: {format_index(stage.block.extent)}, each with scales of its own"
    if stage.subtotals:
        yield f"super-blocks: of {stage.sub_blocks} blocks"
    for row, _ in stage.addends:
        alone = "row" if row.pairing == "first" else "column"
        yield f"instruction: {row.signature}, for what varies by {alone} alone"
    yield f"tile: {_tiles(stage)}"
    if stage.few:
        taken = (each.instruction.signature for each in stage.few.products if each.instruction)
        yield f"with at most {stage.few.blocking.rows} rows, over the same panels: {', '.join(taken)}"
    for name, nests in ("packing the rows", stage.pack), ("the epilogue", stage.finish):
        if fused := operations_in(*(nest.value for nest in nests)):
            yield f"fused into {name}: {fused}"


def _tiles(stage: Contraction) -> str:
    if stage.grid is None:
        return ", then ".join(
            f"{tile.rows} x {format_index(stage.lane.extent * tile.panels)}" for tile in stage.tiles
        )
    grid = stage.grid
    return (
        ", then ".join(f"{down} x {grid.across}" for down in grid.heights)
        + f" of {grid.instruction.file.name}"
    )


def _misses(stage: Stage, target: Target) -> Iterator[str]:
    if isinstance(stage, Contraction):
        for product in stage.products:
            long = nominal(product.chunk.extent) * len(product.columns) * product.group >= SHORTEST_DOT
            if long and product.instruction is None and not is_float(product.result.dtype):
                yield too_wide(product.result, target)
    for nest in nests_of(stage):
        for part in nodes(nest.value):
            if not is_missed_dot(part):
                continue
            narrow = all(bits(narrowest(value_range(side))) <= 16 for side in part.parts)
            if narrow and (lanes := _lanes(nest)) and lanes.axis in part.axes:
                yield (
                    "the summed axis isn't contiguous, so no dot instruction applies. "
                    "Transpose the operand, or wrap it in lw.constant so that it is packed."
                )
            else:
                yield too_wide(part, target)


def is_missed_dot(expr: Expr) -> bool:
    if type(expr) is not PartialReduce or is_float(expr.dtype) or any(map(has_reduction, expr.parts)):
        return False
    return not is_one(expr.b) and positions(expr.over) >= SHORTEST_DOT


def too_wide(result: Expr, target: Target) -> str:
    return (
        f"{target} has no dot instruction that sums these operands into {result.dtype} exactly, so they are "
        "extended, multiplied and added. Operands that fit 8 bits always get one."
    )


def _slow(stage: Stage, target: Target) -> Iterator[str]:
    if isinstance(stage, Contraction) and stage.pack_panel:
        yield f"the columns are packed at each call. {_why_repacked(stage.pack_panel)}"
    if isinstance(stage, LoopNest) and stage.purpose == "pack":
        yield f"this is done at each call. {_why_repacked(stage.nests)}"
        return
    for nest in (*stage.pack, *stage.finish) if isinstance(stage, Contraction) else nests_of(stage):
        if type(nest.value) is Scan and not (_lanes(nest) or nest.scanned):
            yield "a running sum along the last axis takes one element at a time."
        if any(_is_short_dot_in_loop(part) for part in nodes(nest.value)) and isinstance(stage, LoopNest):
            is_picked = any(read.buffer.constant and read.parts for read in reads(nest.value))
            advice = PICKED_ROWS if is_picked else "Wrap weights in lw.constant to interleave them."
            yield f"each block is summed across a register. {advice}"
        if isinstance(stage, Contraction) and nest in stage.pack and stage.in_blocks:
            continue  # a scale for each block is nothing beside reading the columns
        if any(_is_gathered(read, nest, target) for read in reads(nest.value, nest.destination)):
            yield "elements that aren't neighbours in memory are moved one at a time."


def _why_repacked(nests: Sequence[Nest]) -> str:
    written = {nest.destination.buffer for nest in nests}
    found = [read for read in reads(*(nest.value for nest in nests)) if read.buffer not in written]
    largest = max(found, key=lambda read: positions(read.axes), default=None)
    if largest is None or not largest.buffer.constant:
        return "If they are weights, wrap them in lw.constant to pack them once."
    return (
        "They come from a constant, but depend on run-time values. Only whole slices of a stack, "
        "as in w[i] or w[ids], keep their packing."
    )


def _is_short_dot_in_loop(expr: Expr) -> bool:
    inner = [part for part in nodes(*expr.parts) if isinstance(part, Dot)] if expr.binds else []
    return any(not dot.axes.isdisjoint(expr.binds) and not is_one(dot.b) for dot in inner)


def _lanes(nest: Nest) -> Loop | None:
    return next((loop for loop in nest.schedule.loops if loop.kind == "vector"), None)


def _is_gathered(read: Read, nest: Nest, target: Target) -> bool:
    lanes, is_plain = _lanes(nest), all(loop.kind in ("serial", "vector") for loop in nest.schedule.loops)
    axis = lanes.axis if lanes else nest.axes[-1] if nest.axes and not has_reduction(nest.value) else None
    if not is_plain or axis is None or axis not in read.axes or positions(nest.axes) < SHORTEST_DOT:
        return False
    if lanes and table_of(read, axis, permutes(target)):
        return False
    step, count = read.offset.stride(axis), lanes and lanes.factor.value
    if count and (offsets := lane_offsets(read.offset, axis, count)) and windows(offsets, read.dtype):
        return False
    return step != read.dtype.itemsize and not (step and read.buffer.size)
