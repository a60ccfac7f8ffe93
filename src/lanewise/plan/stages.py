"""A plan: plain data that says which loops run, in which order, on which memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Generic, Literal, TypeAlias, TypeVar

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Guard, Read, Scan
from lanewise.ir.index import ONE, Axis, Index, Size
from lanewise.ir.node import lazy
from lanewise.ir.steps import Step
from lanewise.ir.types import DType
from lanewise.ir.walk import nodes, reads
from lanewise.isa import Instruction, MatrixInstruction
from lanewise.plan.schedule import Loop, Schedule
from lanewise.plan.select import Rivals

# What an epilogue's nests cover: one vector of accumulators, one row of a block of sums, or all its rows.
# Or one row of a panel, "behind" a matrix unit that has gone on to the next rows.
Finishing: TypeAlias = Literal["tile", "row", "block", "behind"]

SPILLED_BYTES = 8  # the most that one of a grid's sums takes


@frozen
class Nest:
    """Stores `value` at `destination` for each position on `axes`."""

    destination: Read
    value: Expr
    axes: tuple[Axis, ...]
    schedule: Schedule = Schedule()  # a GPU's stages have their own

    @lazy
    def guarded(self) -> frozenset[Axis]:
        return frozenset(
            axis for part in nodes(self.value) if isinstance(part, Guard) for axis in part.index.axes
        )

    @property
    def scanned(self) -> Loop | None:
        """The loop along a scan, if that fills the lanes."""
        along = self.value.along if isinstance(self.value, Scan) else None
        return next((loop for loop in self.schedule.reductions if loop.axis is along), None)

    @lazy
    def updates(self) -> bool:
        """Whether it may read what it writes, so that no position can be done twice."""
        return any(read.buffer is self.destination.buffer for read in reads(self.value))


@frozen
class Tasks:
    """How threads share a stage."""

    work: Index = ONE  # operations on single elements
    count: Index = ONE  # the most
    packings: Index = ONE  # the most, if each has to pack the same columns
    spans: Index = ONE  # of a contraction's columns, that are each worth packing its rows for
    inline_below: int = 0  # with less work, the function runs it without a call
    is_counted: bool = False  # by itself, towards the next poll


@frozen
class LoopNest:
    """Runs the nests one after another for each position on `outer`, which threads share out."""

    source: str
    outer: tuple[Axis, ...]
    nests: tuple[Nest, ...]
    private: tuple[Buffer, ...]  # they hold one row, so it stays in cache between passes
    purpose: str = "rows"
    tasks: Tasks = Tasks()
    only_if: Index = ONE  # is positive


@frozen
class DeferredScale:
    """Columns that are `levels * scale`. The scale can wait until after the sum, if that stays in range."""

    levels: tuple[Expr, ...]  # for each step of a chunk
    scale: Expr  # by lane
    least: float  # a smaller sum or scale may have lost bits to underflow


@frozen
class Nibbles:
    """Columns that a matrix unit unpacks by a table as it loads them."""

    table: Buffer
    starts: tuple[Read, ...]  # of each step of a chunk
    values: tuple[Read, ...]  # stand for what the table gives, in the product's `columns`


@frozen
class Product:
    """One inner product of a contraction. A step multiplies `group` elements in each lane."""

    result: Read  # stands for it in `Contraction.term`
    instruction: Instruction | None  # None: extend, multiply and add
    columns_first: bool  # the order of the instruction's operands
    rivals: Rivals
    run: int | None  # the steps that the instruction's accumulator holds without overflow
    group: int
    chunk: Axis
    element: Axis  # across a panel: the group of one column, then the next column's
    columns: tuple[Expr, ...]  # the packed columns, unpacked, for each step of a chunk
    widened: tuple[Read, ...]  # where the tallest tiles find those already unpacked, if anywhere
    widen: tuple[Nest, ...]  # one chunk of those
    row: Read  # the first packed element of a row in a chunk
    row_step: Index  # bytes from there to the next step's
    segment: Axis | None  # if a row lies in several runs of memory, which share the chunks equally
    stored_bits: int  # of each packed column element
    deferred: DeferredScale | None = None
    start: Expr | None = None  # of its sums in each block, if that isn't 0
    nibbles: Nibbles | None = None


@frozen
class Subtotal:
    """The sum of `term` over the blocks of one super-block."""

    result: Read  # stands for it in `Contraction.term`
    term: Expr


@frozen
class Tile:
    """The accumulators that stay in registers."""

    rows: int
    panels: int
    ahead: int = 0  # bytes by which it prefetches its own columns, if it is so short that it waits for them
    holds_sums: bool = False  # the scaled ones too, from block to block


@frozen
class Grid:
    """The tiles of sums in a matrix unit. If their sums aren't final, they go through `spill`."""

    instruction: MatrixInstruction
    heights: tuple[int, ...]  # in tiles, the tallest first; each takes the rows that the one before left
    span: int  # chunks that one instruction takes
    spill: Buffer | None = None
    spill_rows: int = 0  # for each product or subtotal there

    @property
    def across(self) -> int:
        """In tiles."""
        return self.instruction.file.grid[1]

    @property
    def width(self) -> Index:
        return self.instruction.columns * self.across


@frozen
class Blocking:
    """What stays in cache: a block of packed rows in L2, and a K block of one panel in L1."""

    rows: int
    panels: int
    depth: int  # in the units of the contraction's


@frozen
class Window:
    """The part of `buffer` from `start` on that is in use, held in a task's own `memory`."""

    buffer: Buffer
    memory: Buffer
    start: Index


@frozen
class Upcoming:
    """One chunk's share of what a later panel is packed from: a byte of each `line` of it."""

    line: Axis
    read: Read


@frozen
class Routing:
    """Each `row` takes the slice that `picked` gives. A task lists one slice's rows, and multiplies those."""

    slice: Axis
    row: Axis
    picked: Expr
    listed: Buffer  # of int64


@frozen
class Contraction:
    """sums[row, column] = the sum over `block` of `term`. Then `finish` turns the sums into the result.

    Columns are packed in panels, each `vectors` registers of `lanes` wide. Rows are packed a
    block at a time: `slot` counts from the block's `first_row`.
    """

    source: str
    batch: tuple[Axis, ...]
    first_row: Axis
    slot: Axis
    filled: Axis  # how many slots the block has
    first_panel: Axis
    last_panel: Axis  # one past the block of panels
    group: Axis  # the first of the panels that a short tile takes at once
    panel: Axis
    lane: Axis
    block: Axis
    start: Axis  # of a K block: its first block, or its first chunk
    height: Index
    width: Index
    depth: Index  # in blocks if it is `in_blocks`, else in chunks
    taken: tuple[Index, Index]  # of that depth: all, but for what a mask hides
    lanes: Index
    vectors: int
    tiles: tuple[Tile, ...]  # the tallest first; each takes the rows that the one before left
    blocking: Blocking
    in_blocks: bool
    products: tuple[Product, ...]
    term: Expr  # with no blocks, the sum of the products and the `addends`
    subtotals: tuple[Subtotal, ...]  # if there are any, they take the products, and `term` takes them
    sub_blocks: int  # in a super-block
    block_bytes: Index  # in a panel, with its scales
    addends: tuple[tuple[Instruction, Expr], ...]  # each varies by row or by column alone
    sums: Read  # over `slot`, `panel` and `lane`
    private: tuple[Buffer, ...]  # the packed rows and the sums
    windows: tuple[Window, ...]  # on a group of panels, if each task packs its own with `pack_panel`
    pack_panel: tuple[Nest, ...]
    pack: tuple[Nest, ...]  # one row
    finish: tuple[Nest, ...]
    finishes: Finishing
    clear: tuple[Nest, ...]  # one row of the sums, if blocks are added to them
    packs_block: bool  # `pack` takes all the rows
    upcoming: Upcoming | None = None
    picks: tuple[
        tuple[Axis, Expr], ...
    ] = ()  # which slice of a packed stack each position in the batch takes
    routing: Routing | None = None  # or each row
    results: tuple[Read, ...] = ()  # what a tile's epilogue touches, and prefetches
    grid: Grid | None = None  # in place of the `tiles`, which then give its usual height
    few: Contraction | None = None  # takes a block of rows that its slots can hold, over the same panels
    tasks: Tasks = Tasks()
    only_if: Index = ONE

    @property
    def dtype(self) -> DType:
        return self.sums.dtype

    @property
    def panels_at_once(self) -> int:
        return max((tile.panels for tile in self.tiles), default=1)

    @property
    def forms(self) -> tuple[Contraction, ...]:
        return (self, self.few) if self.few else (self,)


@frozen
class KeyRange:
    """The keys that a mask leaves to a block of rows: at least one, and from a multiple of `grain`."""

    firsts: tuple[
        Expr, ...
    ]  # a row of the last contraction sees those from each of these, and before each end
    ends: tuple[Expr, ...]
    slot: Axis  # that row, in its block
    grain: int
    start: Axis  # in grains
    count: Axis

    @property
    def first(self) -> Index:
        return self.start.index * self.grain


@frozen
class FusionGroup:
    """Takes a block of `rows` rows through each of `stages`, after `packs` for its position in the batch."""

    source: str
    rows: int
    packs: tuple[LoopNest, ...]
    stages: tuple[LoopNest | Contraction, ...]
    windows: tuple[Window, ...]
    seen: KeyRange | None = None
    tasks: Tasks = Tasks()
    only_if: Index = ONE

    @property
    def first(self) -> Contraction:
        assert isinstance(self.stages[0], Contraction)
        return self.stages[0]

    @property
    def private(self) -> tuple[Buffer, ...]:
        inner = (buffer for stage in (*self.packs, *self.stages) for buffer in stage.private)
        return *inner, *(window.memory for window in self.windows)


@frozen
class Verify:
    """Stops with `message` if `failed` is true. For a GPU's host it may be a `Position`, true if positive."""

    failed: Expr
    message: str


@frozen
class Control:
    """The step that ends a region. The stages before it have already done an `Update`'s stores."""

    step: Step
    values: tuple[Expr, ...]  # in place of its tensors, and like `Verify.failed`
    copied: Read | None = None  # the read for whose sake an `Update` went through a copy


Stage: TypeAlias = LoopNest | Contraction | FusionGroup | Verify | Control
AnyStage = TypeVar("AnyStage")


@frozen
class PlanOf(Generic[AnyStage]):
    """CPUs and GPUs have stages of their own."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    prepare: tuple[AnyStage, ...]  # runs once for a set of constants
    run: tuple[AnyStage, ...]
    written: tuple[int, ...] = ()  # as in a `Module`
    handed: tuple[int, ...] = ()


Plan: TypeAlias = PlanOf[Stage]


def ungrouped(stages: Iterable[Stage]) -> list[Stage]:
    return [
        part
        for stage in stages
        for part in ((*stage.packs, *stage.stages) if isinstance(stage, FusionGroup) else [stage])
    ]


def nests_of(stage: Stage) -> tuple[Nest, ...]:
    match stage:
        case FusionGroup():
            return tuple(nest for part in ungrouped([stage]) for nest in nests_of(part))
        case LoopNest():
            return stage.nests
        case Contraction():
            return tuple(
                nest for each in stage.forms for nest in (*each.pack_panel, *each.pack, *each.finish)
            )
    return ()


def expressions_of(stage: Stage) -> list[Expr]:
    """All that a stage reads, computes and writes."""
    if isinstance(stage, FusionGroup):
        limits = (*stage.seen.firsts, *stage.seen.ends) if stage.seen else ()
        return [*limits, *(expr for part in ungrouped([stage]) for expr in expressions_of(part))]
    found = [expr for nest in nests_of(stage) for expr in (nest.destination, nest.value)]
    match stage:
        case Contraction():
            found += [
                stage.term,
                *(value for _, value in stage.picks),
                *([stage.routing.picked] if stage.routing else []),
                *(each.term for each in stage.subtotals),
                *(side for product in stage.products for side in (product.row, *product.columns)),
                *(product.start for product in stage.products if product.start),
                *(start for product in stage.products if product.nibbles for start in product.nibbles.starts),
                *(expressions_of(stage.few) if stage.few else ()),
            ]
        case Verify():
            found.append(stage.failed)
        case Control():
            found += stage.values
    return found
