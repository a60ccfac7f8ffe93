"""A contraction's innermost loops in SME's streaming mode, with a square of ZA's tiles for accumulators."""

from itertools import product as every

from lanewise.ir import loops
from lanewise.ir.expr import Expr, Read
from lanewise.ir.index import ZERO, Axis, Index, least
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.walk import move
from lanewise.isa import Instruction
from lanewise.lower.cpu.nests import Cpu
from lanewise.lower.lanes import Lanes
from lanewise.plan.cpu.tiles import ZA_SIDE
from lanewise.plan.stages import Contraction, Product

SIDE = range(ZA_SIDE)


def multiply_in_za(cpu: Cpu, stage: Contraction, rows: Index) -> None:
    """Lanes past the last row hold whatever lies beside the packed rows, and are never stored."""
    build, side = cpu.builder, stage.lanes * ZA_SIDE
    build.add(streaming := loops.Streaming([]))
    with build.inside(streaming.body):
        for _ in build.loop(stage.panel, stage.first_panel.index, stage.last_panel.index):
            columns = least(stage.lane.extent, stage.width - stage.panel.index * stage.lane.extent)
            for _ in build.loop(stage.lane, 0, columns, side):
                for _ in build.loop(stage.slot, 0, rows, side):
                    square = _Square(cpu, stage)
                    square.start()
                    for product in stage.products:
                        square.multiply(product)
                    square.store(rows)


class _Square:
    """Rows go down the tiles, and columns across."""

    def __init__(self, cpu: Cpu, stage: Contraction) -> None:
        self.cpu, self.build, self.stage = cpu, cpu.builder, stage
        self.lead = _row_of(stage.products[0])

    def _add(self, row: Instruction, of_rows: list[Value], of_columns: list[Value]) -> None:
        for down, across in every(SIDE, SIDE):
            self.build.add(
                loops.OuterProduct(row, down * ZA_SIDE + across, of_rows[down], of_columns[across])
            )

    def _of_rows(self, first: Read, group: int, skip: Index) -> list[Value]:
        count = self.stage.lanes * group
        starts = [first.offset + skip + count * (at * first.dtype.itemsize) for at in SIDE]
        return [self.build.fetch(Type(first.dtype, count), Address(first.buffer, start)) for start in starts]

    def _of_columns(self, value: Expr, axis: Axis, group: int) -> list[Value]:
        count = self.stage.lanes * group
        return [self.cpu.scope(Lanes(axis, count, count * at)).vector(self.cpu.legal(value)) for at in SIDE]

    def start(self) -> None:
        stage = self.stage
        self.build.let(stage.block, 0)
        self.build.add(loops.ClearTiles())
        for row, addend in stage.addends:
            if row.pairing == "second":
                vectors = self._of_columns(addend, stage.lane, 1)
            else:
                assert isinstance(addend, Read)
                vectors = self._of_rows(addend, 1, ZERO)
            self._add(row, vectors, vectors)

    def multiply(self, product: Product) -> None:
        for _ in self.build.loop(product.chunk, 0, product.chunk.extent):
            self.build.let(product.element, self.stage.lane.index * product.group)
            for step, columns in enumerate(product.columns):
                of_rows = self._of_rows(product.row, product.group, product.row_step * step)
                self._add(
                    _row_of(product), of_rows, self._of_columns(columns, product.element, product.group)
                )

    def store(self, rows: Index) -> None:
        build, stage = self.build, self.stage
        for down in SIDE:
            within, first = Axis("within", stage.lanes), stage.slot.index + stage.lanes * down
            for _ in build.loop(within, 0, least(stage.lanes, rows - first)):
                for across in SIDE:
                    sums = Value(Type(self.lead.accumulator, stage.lanes))
                    build.add(loops.TileSlice(sums, down * ZA_SIDE + across, within.index))
                    place = {
                        stage.slot: first + within.index,
                        stage.lane: stage.lane.index + stage.lanes * across,
                    }
                    address = Address(stage.sums.buffer, move(stage.sums.offset, place))
                    build.add(loops.Store(address, build.cast(sums, stage.dtype)))


def _row_of(product: Product) -> Instruction:
    assert product.instruction is not None
    return product.instruction
