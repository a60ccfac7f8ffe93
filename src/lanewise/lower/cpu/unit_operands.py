"""How packed operands reach a matrix unit: straight into its tiles, or through vector registers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from lanewise.costs.cpu import CACHE_LINE
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Expr, Read
from lanewise.ir.index import ZERO, Axis, Index, as_index, least, shortest
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.types import bits, integer
from lanewise.ir.walk import move, moved_read, reads
from lanewise.isa import MatrixInstruction
from lanewise.lower.cpu.nests import Cpu
from lanewise.lower.cpu.prefetch import prefetch_lines
from lanewise.lower.lanes import Lanes, first_lanes
from lanewise.lower.values import Scope
from lanewise.plan.sizes import nominal
from lanewise.plan.stages import Contraction, Grid, Product

# One for each tile down the grid, one for each across it, and the word of the first that is meant.
Step: TypeAlias = tuple[list[Value], list[Value], int]


@frozen
class Across:
    """A grid's columns, from the stage's lane on. Long vectors reach past the panel, and so have masks."""

    sums: list[Lanes]  # for each vector
    elements: Mapping[Axis, Lanes]  # each product's for a step, as one long vector

    @staticmethod
    def of(cpu: Cpu, stage: Contraction, grid: Grid) -> Across:
        left, width = stage.lane.extent - stage.lane.index, grid.width

        def lanes(axis: Axis, count: Index, shift: Index, end: Index) -> Lanes:
            return Lanes(
                axis, count, shift, None if count.value else first_lanes(cpu.builder, end - shift, count)
            )

        vectors = range(shortest(width) // shortest(stage.lanes))
        return Across(
            [lanes(stage.lane, stage.lanes, stage.lanes * at, left) for at in vectors],
            {
                each.element: lanes(each.element, width * each.group, ZERO, left * each.group)
                for each in stage.products
            },
        )


@frozen
class UnitOperands:
    """For `down` tiles from the row `top`."""

    cpu: Cpu
    stage: Contraction
    grid: Grid
    across: Across
    top: Axis
    down: int

    def scopes(self) -> list[Scope]:
        """One for each vector of sums across the grid."""
        return list(map(self.cpu.scope, self.across.sums))

    def alone(self, adder: MatrixInstruction, addend: Expr) -> tuple[list[Value], list[Value]]:
        """For what varies by row or by column alone."""
        if adder.pairing == "second":
            vectors = [scope.vector(self.cpu.legal(addend)) for scope in self.scopes()]
            return vectors[:1] * self.down, vectors
        assert isinstance(addend, Read)
        vectors = [self.cpu.builder.fetch(Type(addend.dtype, adder.rows), at) for at in self._rows(addend)]
        return vectors, vectors[:1] * self.grid.across

    def steps(self, product: Product) -> Iterator[Step]:
        """For a span of chunks."""
        build, instruction, dtype = self.cpu.builder, self.grid.instruction, product.row.dtype
        build.let(product.element, self.stage.lane.index * product.group)
        if instruction.file.reads_memory:
            self._prefetch(product)
            yield self._tiles(product)
            return
        word = integer(bits(dtype) * product.group, signed=True)
        at_once = instruction.width // bits(word) if instruction.by_element else 1
        for step in range(len(product.columns)):
            addresses = self._rows(product.row, product.row_step * step)
            if not instruction.by_element:
                of_rows = [build.fetch(Type(dtype, instruction.rows * product.group), at) for at in addresses]
            elif step % at_once == 0:
                words = (build.fetch(Type(word, as_index(at_once)), at) for at in addresses)
                of_rows = [build.bitcast(build.splat(each, instruction.lanes), dtype) for each in words]
            count, whole = instruction.columns * product.group, self._columns(product, step)
            yield of_rows, [build.extract(whole, at, count) for at in range(self.grid.across)], step % at_once

    def _rows(self, first: Read, skip: Index = ZERO) -> list[Address]:
        tops = (self.top.index + self.grid.instruction.rows * down for down in range(self.down))
        return [Address(first.buffer, move(first.offset, {self.stage.slot: top}) + skip) for top in tops]

    def _columns(self, product: Product, step: int) -> Value:
        lane, value, nibbles = self.stage.lane, product.columns[step], product.nibbles
        scope = self.cpu.scope(self.across.elements[product.element])

        def fetch_group(read: Read, address: Address) -> None:
            scope.known[read] = group = Value(Type(read.dtype, scope.lanes.count))
            count = least(self.grid.width, lane.extent - lane.index) * product.group
            self.cpu.builder.add(loops.FetchGroup(group, address, count, looks_up=nibbles is not None))

        if nibbles:
            start = nibbles.starts[step]
            fetch_group(
                nibbles.values[step], Address(start.buffer, start.offset + product.element.index // 2)
            )
        elif isinstance(value, Read) and self.grid.instruction.file.groups_need in self.cpu.target.features:
            fetch_group(value, Address(value.buffer, value.offset))
        return scope.vector(self.cpu.legal(value))

    def _tiles(self, product: Product) -> Step:
        """They are loaded in the order of their use. Rows pass through L1, and leave it to the columns."""
        grid, row, first = self.grid, product.row, (product.widened or product.columns)[0]
        assert isinstance(first, Read)
        (m, n, _), most_down = grid.instruction.shape, grid.instruction.file.grid[0]
        steps, word, starts = (
            grid.span * len(product.columns),
            product.group * first.dtype.itemsize,
            self._rows(row),
        )

        def load(tile: int, like: Read, address: Address, stride: Index, rows: int, words: int) -> Value:
            result, number = (
                Value(Type(like.dtype, as_index(rows * words * product.group))),
                most_down * grid.across + tile,
            )
            self.cpu.builder.add(loops.TileLoad(result, number, address, stride, rows, is_kept=like is first))
            return result

        def of_rows(at: int) -> Value:
            return load(at, row, starts[at], row.offset.stride(self.stage.slot) or ZERO, m, steps)

        def of_columns(at: int) -> Value:
            address = Address(first.buffer, first.offset + at * n * word)
            return load(most_down + at, first, address, self.stage.lane.extent * word, steps, n)

        top, columns = of_rows(0), list(map(of_columns, range(grid.across)))
        return [top, *map(of_rows, range(1, self.down))], columns, 0

    def _prefetch(self, product: Product) -> None:
        """The grids down a panel share out the lines of its next K block, or of the next panel."""
        stage, height = self.stage, self.stage.tiles[0].rows
        stored = max(reads(product.columns[0]), key=lambda read: product.chunk in read.axes)
        chunk_bytes = stored.offset.stride(product.chunk)
        if not (stored.buffer.constant and self.down == self.grid.heights[0] and chunk_bytes is not None):
            return
        sharing = max(nominal(stage.slot.extent) // height, 1)
        share = -(-shortest(chunk_bytes) * self.grid.span // (sharing * CACHE_LINE)) * CACHE_LINE
        along = stage.block if stage.in_blocks else product.chunk
        later = moved_read(stored, {along: along.index + least(stage.blocking.depth, stage.depth)})
        prefetch_lines(self.cpu.builder, later, as_index(share), self.top.index // height * share, near=False)
