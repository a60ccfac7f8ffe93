"""A contraction's innermost loops on a matrix unit, with a grid of its tiles for accumulators.

Rows go down the tiles, and columns across. Rows past the last hold whatever lies beside the packed ones.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product as every

from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Expr, Read
from lanewise.ir.index import ZERO, Axis, Index, as_index, ceil_div, greatest, least, round_up
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.types import DType
from lanewise.ir.walk import move, replace
from lanewise.isa import MatrixInstruction
from lanewise.lower.builder import Builder
from lanewise.lower.cpu.nests import Cpu, lower_nests
from lanewise.lower.cpu.tile import factors_of, plus
from lanewise.lower.cpu.unit_operands import Across, UnitOperands
from lanewise.plan.stages import SPILLED_BYTES, Contraction, Grid, Product


@contextmanager
def in_mode(build: Builder, stage: Contraction) -> Iterator[None]:
    block = build.block
    if stage.grid and (mode := stage.grid.instruction.file.mode):
        build.add(loops.InMode(mode.name, block := []))
    with build.inside(block):
        yield


def lower_grids(cpu: Cpu, stage: Contraction, grid: Grid, rows: Index, k_block: tuple[Index, Index]) -> None:
    """Takes one panel's K block into the sums."""
    build, m, top = cpu.builder, grid.instruction.rows, Axis("top", stage.slot.extent)
    present = least(stage.lane.extent, stage.width - stage.panel.index * stage.lane.extent)
    if len(stage.products) == 1 and (nibbles := stage.products[0].nibbles):
        build.add(loops.TableLoad(nibbles.table))
    for _ in build.loop(
        stage.lane, 0, grid.width if grid.width == stage.lane.extent else present, grid.width
    ):
        ends, across = [ZERO], Across.of(cpu, stage, grid)
        for down in grid.heights:
            ends.append(ends[-1] + (round_up(rows, m) - ends[-1]) // (m * down) * (m * down))
            for _ in build.loop(top, ends[-2], ends[-1], m * down):
                tiles = _Tiles(cpu, stage, grid, UnitOperands(cpu, stage, grid, across, top, down), rows)
                (tiles.add_blocks if stage.in_blocks else tiles.add_chunks)(*k_block)
        if stage.finishes == "behind":
            _finish(cpu, stage, greatest(ends[1] - m * grid.heights[0], 0), rows)


def _finish(cpu: Cpu, stage: Contraction, first: Index, last: Index) -> None:
    for _ in cpu.builder.loop(stage.slot, first, last):
        lower_nests(cpu, stage.finish)


@frozen
class _Tiles:
    cpu: Cpu
    stage: Contraction
    grid: Grid
    operands: UnitOperands
    rows: Index

    @property
    def _places(self) -> list[tuple[int, int]]:
        return list(every(range(self.operands.down), range(self.grid.across)))

    def add_chunks(self, first: Index, last: Index) -> None:
        stage, product = self.stage, self.stage.products[0]
        self._zero()
        for adder, addend in stage.addends:
            assert isinstance(adder, MatrixInstruction)
            self._accumulate(adder, *self.operands.alone(adder, addend))
        for each in stage.products:
            self._multiply(
                each, *((ZERO, each.chunk.extent) if stage.term is not product.result else (first, last))
            )
        if self.grid.spill is None:
            self._store(stage.sums)
            return
        spilled = self._spilled(ZERO, self.grid.instruction.accumulator)
        self._store(spilled)
        self._add(stage.sums, spilled.cast(stage.dtype))

    def add_blocks(self, first: Index, last: Index) -> None:
        """The unit multiplies a block while vector code scales the one before."""
        build, stage = self.cpu.builder, self.stage
        turn, count = Axis("turn", stage.block.extent + 1), len(stage.products)

        def spilled(block: Index, part: int) -> Read:
            return self._spilled(block % 2 * count + part, _instruction(stage.products[part]).accumulator)

        subtotals = [
            self._spilled(as_index(2 * count + at), each.result.dtype)
            for at, each in enumerate(stage.subtotals)
        ]
        self._clear(subtotals)
        for _ in build.loop(turn, first, last + 1):
            for _ in build.when_below(turn.index, last):
                build.let(stage.block, turn.index)
                for part, each in enumerate(stage.products):
                    if part:
                        self._store(spilled(turn.index, part - 1))
                    self._zero()
                    self._multiply(each, ZERO, each.chunk.extent)
            for _ in build.when_below(first, turn.index):
                build.let(stage.block, turn.index - 1)
                self._scale([spilled(stage.block.index, part) for part in range(count)], subtotals)
            for _ in build.when_below(turn.index, last):
                self._store(spilled(turn.index, count - 1))

    def _scale(self, products: Sequence[Read], subtotals: Sequence[Read]) -> None:
        stage, pairs = self.stage, list(zip(self.stage.subtotals, subtotals, strict=True))
        known: dict[Expr, Expr] = {
            each.result: read.cast(each.result.dtype)
            for each, read in zip(stage.products, products, strict=True)
        }
        for each, subtotal in pairs:
            self._add(subtotal, replace(each.term, known))
            known[each.result] = subtotal
        for _ in self.cpu.builder.when_below(
            as_index(stage.sub_blocks - 2), stage.block.index % stage.sub_blocks
        ):
            self._add(stage.sums, replace(stage.term, known))
            self._clear(subtotals)

    def _zero(self) -> None:
        self.cpu.builder.add(loops.TileZero(tuple(range(len(self._places)))))

    def _multiply(self, product: Product, first: Index, last: Index) -> None:
        build, stage, grid = self.cpu.builder, self.stage, self.grid
        if len(stage.products) > 1 and product.nibbles:
            build.add(loops.TableLoad(product.nibbles.table))
        for _ in build.loop(product.chunk, first, last, grid.span):
            for of_rows, of_columns, lane in self.operands.steps(product):
                self._accumulate(_instruction(product), of_rows, of_columns, lane)
            if stage.finishes == "behind" and self.operands.down == grid.heights[0]:
                self._finish_a_share((product.chunk.index - first) // grid.span, (last - first) // grid.span)

    def _finish_a_share(self, turn: Index, turns: Index) -> None:
        """Of the rows above, which are stored already."""
        top, height = self.operands.top.index, self.grid.instruction.rows * self.operands.down
        share = ceil_div(height, turns)
        for _ in self.cpu.builder.when_below(ZERO, top):
            start = top - height + turn * share
            _finish(self.cpu, self.stage, start, least(start + share, top))

    def _accumulate(
        self, instruction: MatrixInstruction, a: Sequence[Value], b: Sequence[Value], lane: int = 0
    ) -> None:
        for tile, (down, across) in enumerate(self._places):
            self.cpu.builder.add(loops.TileMultiply(instruction, tile, a[down], b[across], lane))

    def _spilled(self, part: Index, dtype: DType) -> Read:
        """Over the slot and the lane."""
        stage, rows = self.stage, self.grid.spill_rows
        assert self.grid.spill is not None
        within = (stage.slot.index - self.operands.top.index) * stage.lane.extent + stage.lane.index
        return Read(
            self.grid.spill, part * rows * stage.lane.extent * SPILLED_BYTES + within * dtype.itemsize, dtype
        )

    def _store(self, sums: Read) -> None:
        stage, instruction = self.stage, self.grid.instruction
        stride = move(sums.offset, {stage.slot: as_index(1)}) - move(sums.offset, {stage.slot: ZERO})
        for tile, (down, across) in enumerate(self._places):
            row = self.operands.top.index + instruction.rows * down
            column = stage.lane.index + instruction.columns * across
            address = Address(sums.buffer, move(sums.offset, {stage.slot: row, stage.lane: column}))
            height, width = instruction.rows, instruction.columns
            if instruction.scalable:
                height, width = least(height, self.rows - row), least(width, stage.lane.extent - column)
            self.cpu.builder.add(loops.TileStore(instruction, tile, address, stride, height, width))

    def _slots(self) -> Iterator[None]:
        top = self.operands.top.index
        last = least(top + self.grid.instruction.rows * self.operands.down, self.rows)
        return self.cpu.builder.loop(self.stage.slot, top, last)

    def _add(self, total: Read, term: Expr) -> None:
        factors, scopes = factors_of(self.cpu, term), self.operands.scopes()
        for scope in scopes:
            scope.lift(factors, [self.stage.slot])
        for _ in self._slots():
            for scope in (scope.inner() for scope in scopes):
                scope.store(total, plus(scope, factors, scope.value(total)))

    def _clear(self, totals: Sequence[Read]) -> None:
        scopes = self.operands.scopes() if totals else []
        for _ in self._slots() if totals else ():
            for scope, total in every(scopes, totals):
                scope.store(total, self.cpu.builder.literal(0, Type(total.dtype)))


def _instruction(product: Product) -> MatrixInstruction:
    assert isinstance(product.instruction, MatrixInstruction)
    return product.instruction
