"""A contraction's innermost loop: a tile of accumulators that stays in registers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import product as every

from lanewise.costs.cpu import CACHE_LINE
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Read
from lanewise.ir.index import ZERO, Axis, Index, as_index, ceil_div, greatest, least, round_up, shortest
from lanewise.ir.loops import Address, Type, Value, Variable
from lanewise.ir.types import DType, bits, int16, int32, int64, integer
from lanewise.ir.walk import move, reads, substitute
from lanewise.lower.cpu.nests import Cpu
from lanewise.lower.cpu.prefetch import prefetch_lines
from lanewise.lower.cpu.reductions import add_products, widen_pairs
from lanewise.lower.lanes import Lanes
from lanewise.plan.sizes import nominal
from lanewise.plan.stages import Contraction, DeferredScale, Product, Tile, Upcoming


@frozen
class Column:
    """One vector's worth of a tile's columns, or one register's."""

    panel: int
    vector: int


Place = tuple[int, Column]  # a row of the tile, and its columns


@frozen
class Microkernel:
    cpu: Cpu
    stage: Contraction
    product: Product
    tile: Tile
    columns: list[Column]

    @property
    def _together(self) -> int:
        """Rows in one register."""
        row = self.product.instruction
        return 1 if row is None else nominal(row.rows)

    @property
    def _parts(self) -> int:
        """The registers that a vector's columns fill, in a step."""
        row = self.product.instruction
        return (
            1
            if row is None
            else shortest(self.stage.lanes) * self.product.group // shortest(row.operand_lanes)
        )

    @property
    def _widened(self) -> tuple[Read, ...]:
        return self.product.widened if self.tile.rows == self.stage.tiles[0].rows else ()

    def _zeros(self, dtype: DType, lanes: Index) -> dict[Place, Variable]:
        build, together, parts = self.cpu.builder, self._together, self._parts
        zero = build.literal(0, Type(dtype, lanes))
        registers = [
            Column(column.panel, column.vector * parts + part)
            for column in self.columns
            for part in range(parts)
        ]
        return {place: build.variable(zero) for place in every(range(0, self.tile.rows, together), registers)}

    def _started(self, dtype: DType) -> dict[Place, Variable]:
        stage, start = self.stage, self.product.start
        if start is None:
            return self._zeros(dtype, stage.lanes)
        shared, totals = self.cpu.scope(), {}
        for row, column in every(range(self.tile.rows), self.columns):
            moved = {stage.slot: stage.slot.index + row, stage.panel: stage.panel.index + column.panel}
            shared.lift([value := self.cpu.legal(substitute(start, moved))], [stage.lane])
            scope = shared.inner(Lanes(stage.lane, stage.lanes, stage.lanes * column.vector))
            totals[row, column] = self.cpu.builder.variable(scope.vector(value))
        return totals

    def sums(self, first: Index, last: Index) -> dict[Place, Value]:
        deferred = None if self._widened else self.product.deferred
        totals = self._scaled_afterwards(deferred, first, last) if deferred else self._totals(first, last)
        values = {place: self.cpu.builder.get(total) for place, total in totals.items()}
        if self._parts == 1:
            return values
        return {place: self._unzipped(values, *place) for place in every(range(self.tile.rows), self.columns)}

    def _unzipped(self, squares: dict[Place, Value], row: int, column: Column) -> Value:
        """One row's sums, from two registers with a 2 x 2 square, or two sums' halves, in each 128 bits."""
        build = self.cpu.builder
        low, high = (
            squares[row - row % self._together, Column(column.panel, 2 * column.vector + part)]
            for part in (0, 1)
        )
        if self._together == 1:
            return build.apply("add", build.unzip(low, high, 0), build.unzip(low, high, 1))
        unit = low.type.dtype if self.product.columns_first else int64
        return build.bitcast(
            build.unzip(build.bitcast(low, unit), build.bitcast(high, unit), row % 2), low.type.dtype
        )

    def _totals(self, first: Index, last: Index) -> dict[Place, Variable]:
        build, product, row = self.cpu.builder, self.product, self.product.instruction
        if row is None or row.accumulator != int16 or product.run == 1:
            dtype = product.result.dtype if row is None or row.accumulator == int16 else row.accumulator
            totals = self._started(dtype)
            self._chunks(totals, first, last)
            return totals
        assert product.run is not None
        totals, start = self._started(int32), Axis("run", product.chunk.extent)
        longest = product.run // len(product.columns)
        for _ in build.loop(start, first, last, longest):
            narrow = self._zeros(int16, row.lanes)
            self._chunks(narrow, start.index, least(start.index + longest, last))
            for place, total in totals.items():
                build.set(total, widen_pairs(build, row, build.get(total), build.get(narrow[place])))
        return totals

    def _scaled_afterwards(self, deferred: DeferredScale, first: Index, last: Index) -> dict[Place, Variable]:
        """If a sum leaves the range without its scale, the tile is done again as it was written."""
        build, stage = self.cpu.builder, self.stage
        totals = replace(self, product=replace(self.product, columns=deferred.levels))._totals(first, last)
        kind, sizes = Type(self.product.result.dtype, stage.lanes), []
        zero = build.literal(0, kind)
        for (_, column), total in totals.items():
            in_panel = substitute(deferred.scale, {stage.panel: stage.panel.index + column.panel})
            scope = self.cpu.scope(Lanes(stage.lane, stage.lanes, stage.lanes * column.vector))
            factors = build.get(total), scope.value(self.cpu.legal(in_panel))
            sizes += [build.apply("abs", factor) for factor in factors if deferred.least]
            build.set(total, build.apply("muladd", *factors, zero))
        together = reduce(partial(build.apply, "add"), map(build.get, totals.values()))
        failures = [build.apply("ne", build.apply("sub", together, together), zero)]
        failures += [build.apply("lt", size, build.literal(deferred.least, kind)) for size in sizes]
        with build.inside(
            build.branch(build.horizontal("max", reduce(partial(build.apply, "or"), failures))).then
        ):
            for place, total in self._totals(first, last).items():
                build.set(totals[place], build.get(total))
        return totals

    def _chunks(self, totals: dict[Place, Variable], first: Index, last: Index) -> None:
        build, stage, product = self.cpu.builder, self.stage, self.product
        count = stage.lanes * product.group // self._parts
        unpacked = [self.cpu.legal(column) for column in self._widened or product.columns]
        # What the outer loop picks is loaded once, and what the inner ones pick stays in registers.
        order = [(step, *place) for step in range(len(unpacked)) for place in totals]
        if self.tile.rows * len(unpacked) <= len(self.columns):
            order.sort(key=lambda item: (item[2].panel, item[2].vector))
        for _ in self._each_chunk(first, last):
            build.let(product.element, 0)
            self._prefetch()
            scopes = [
                self.cpu.scope(Lanes(product.element, count, count * at))
                for at in range(stage.vectors * self._parts)
            ]
            loaded: dict[tuple[int, int], Value] = {}
            for step, row, column in order:
                in_panel = substitute(unpacked[step], {stage.panel: stage.panel.index + column.panel})
                operands = scopes[column.vector].value(in_panel), self._broadcast(row, step, loaded)
                a, b = operands if product.columns_first else reversed(operands)
                total = totals[row, column]
                build.set(total, add_products(build, product.instruction, build.get(total), a, b))

    def _each_chunk(self, first: Index, last: Index) -> Iterator[None]:
        build, chunk, segment = self.cpu.builder, self.product.chunk, self.product.segment
        if segment is None:
            yield from build.loop(chunk, first, last)
            return
        length = chunk.extent // segment.extent
        for _ in build.loop(segment, first // length, ceil_div(last, length)):
            start = segment.index * length
            yield from build.loop(chunk, greatest(first, start), least(last, start + length))

    def _prefetch(self) -> None:
        """Tall tiles share out the lines of the panel's next K block. A short one fetches all of its own."""
        build, stage, product = self.cpu.builder, self.stage, self.product
        if stage.upcoming:
            self._prefetch_unpacked(stage.upcoming)
            return
        stored = max(reads(product.columns[0]), key=lambda read: product.chunk in read.axes)
        chunk_bytes = stored.offset.stride(product.chunk)
        if chunk_bytes is None:
            return
        if self.tile is stage.tiles[0] and not (self.tile.ahead or stage.windows):
            unit = stage.block_bytes if stage.in_blocks else chunk_bytes
            line = stage.slot.index // self.tile.rows * CACHE_LINE % chunk_bytes
            build.add(
                loops.Prefetch(
                    Address(stored.buffer, stored.offset + unit * stage.blocking.depth + line),
                    near=False,
                )
            )
        elif self.tile.ahead and stored.buffer.constant:
            first = stored.offset
            if stage.in_blocks and stage.block in stored.axes and len(stage.products) == 1:
                share = round_up(ceil_div(stage.block_bytes, product.chunk.extent), CACHE_LINE)
                first = move(first, {stage.block: ZERO, product.chunk: ZERO})
                first += stage.block.index * stage.block_bytes + product.chunk.index * share
                chunk_bytes = share
            for panel in dict.fromkeys(column.panel for column in self.columns):
                offset = move(first, {stage.panel: stage.panel.index + panel})
                prefetch_lines(build, Read(stored.buffer, offset, stored.dtype), chunk_bytes, self.tile.ahead)

    def _prefetch_unpacked(self, upcoming: Upcoming) -> None:
        """The tallest tiles share out the lines. A shorter one fetches them all, if it may be alone."""
        stage, lines, tallest = self.stage, nominal(upcoming.line.extent), self.stage.tiles[0].rows
        if self.tile.rows < tallest and stage.height.value is not None:
            return
        sharing = max(nominal(stage.slot.extent) // tallest, 1) if self.tile.rows == tallest else 1
        each = -(-lines // sharing)
        for panel, number in every(dict.fromkeys(column.panel for column in self.columns), range(each)):
            line = (
                (stage.slot.index // self.tile.rows * each + number) % lines
                if sharing > 1
                else as_index(number)
            )
            offset = move(upcoming.read.offset, {upcoming.line: line, stage.panel: stage.panel.index + panel})
            self.cpu.builder.add(loops.Prefetch(Address(upcoming.read.buffer, offset), near=False))

    def _broadcast(self, slot: int, step: int, loaded: dict[tuple[int, int], Value]) -> Value:
        """A row's elements for one step in every lane, or two rows' in every 128 bits."""
        build, first, row = self.cpu.builder, self.product.row, self.product.instruction
        group = self.product.group
        word = first.dtype if group == 1 else integer(bits(first.dtype) * group, signed=True)
        at_once = (
            min(row.width // bits(word), len(self.product.columns))
            if row is not None and row.by_element and self._parts == 1
            else 1
        )
        part, lane = divmod(step, at_once)
        if (slot, part) not in loaded:
            offset = move(first.offset, {self.stage.slot: self.stage.slot.index + slot})
            address = Address(first.buffer, offset + self.product.row_step * (part * at_once))
            loaded[slot, part] = build.fetch(Type(word, as_index(at_once * self._together)), address)
        piece = build.extract(loaded[slot, part], lane) if at_once > 1 else loaded[slot, part]
        return build.bitcast(build.splat(piece, self.stage.lanes // self._parts), first.dtype)
