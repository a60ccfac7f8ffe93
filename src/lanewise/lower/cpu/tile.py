"""What becomes of a tile's accumulators: they are scaled, added to the sums, or finished."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, Op, Read
from lanewise.ir.index import ZERO, Axis, Index, at_least, least, round_up
from lanewise.ir.loops import Type, Value, Variable
from lanewise.ir.walk import nodes, substitute
from lanewise.lower.cpu.microkernel import Column, Microkernel, Place
from lanewise.lower.cpu.nests import Cpu
from lanewise.lower.cpu.prefetch import prefetch_lines
from lanewise.lower.lanes import Lanes, first_lanes
from lanewise.lower.values import Scope
from lanewise.plan.stages import Contraction, Tile

Results = dict[Expr, dict[Place, Value]]  # by what stands for each


def lower_tile(cpu: Cpu, stage: Contraction, tile: Tile, k_block: tuple[Index, Index]) -> None:
    """Takes the blocks in `K block`, or the chunks if there are no blocks, into the sums."""
    columns = [Column(panel, vector) for panel in range(tile.panels) for vector in range(stage.vectors)]
    sums = _Sums(cpu, stage, [(row, column) for column in columns for row in range(tile.rows)])
    microkernels = [Microkernel(cpu, stage, product, tile, columns) for product in stage.products]
    cpu.builder.let(stage.lane, 0)
    if stage.in_blocks:
        sums.add_blocks(microkernels, k_block)
    else:
        sums.add_chunks(microkernels[0], k_block)


@frozen
class _Sums:
    """A tile's places in the buffer of sums."""

    cpu: Cpu
    stage: Contraction
    places: list[Place]

    def _at(self, place: Place, expr: Expr) -> Expr:
        (row, column), stage = place, self.stage
        return substitute(
            expr, {stage.slot: stage.slot.index + row, stage.panel: stage.panel.index + column.panel}
        )

    def _scope(self, place: Place) -> Scope:
        return self.cpu.scope(Lanes(self.stage.lane, self.stage.lanes, self.stage.lanes * place[1].vector))

    def _load(self, place: Place) -> Value:
        return self._scope(place).value(self._at(place, self.stage.sums))

    def _store(self, place: Place, value: Value) -> None:
        here = self._at(place, self.stage.sums)
        assert isinstance(here, Read)
        self._scope(place).store(here, value)

    def add_chunks(self, microkernel: Microkernel, k_block: tuple[Index, Index]) -> None:
        build, stage = self.cpu.builder, self.stage
        first, end = stage.taken
        for _ in build.when_below(end - 1, k_block[1]) if stage.finishes == "tile" else ():
            self._prefetch_results()
        sums = microkernel.sums(*k_block)
        totals = {place: build.variable(build.cast(sums[place], stage.dtype)) for place in self.places}
        for _ in build.when_below(first, k_block[0]):
            for place, total in totals.items():
                build.set(total, build.apply("add", build.get(total), self._load(place)))
        for _ in build.when_below(k_block[1], end) if stage.finishes == "tile" else [None]:
            for place, total in totals.items():
                self._store(place, build.get(total))
        for _ in build.when_below(end - 1, k_block[1]) if stage.finishes == "tile" else ():
            self._finish(totals)

    def _prefetch_results(self) -> None:
        """Where the epilogue will write, and what it adds, such as a residual. Rows lie far apart."""
        stage = self.stage
        for place in (place for place in self.places if place[1].vector == 0):
            for read in stage.results:
                here = self._at(place, read)
                assert isinstance(here, Read)
                prefetch_lines(self.cpu.builder, here, stage.lane.extent * read.dtype.itemsize, ahead=0)

    def _finish(self, totals: dict[Place, Variable]) -> None:
        (nest,), by_row, build = self.stage.finish, self.cpu.scope(), self.cpu.builder
        value = self.cpu.legal(nest.value)
        for column, places in groupby(self.places, lambda place: place[1]):
            own = list(places)
            by_row.lift([self._at(place, value) for place in own], [self.stage.lane])
            for lanes in self._present(column):
                scope = by_row.inner(lanes)
                for place in own:
                    scope.known[self._at(place, self.stage.sums)] = build.get(totals[place])
                    destination = self._at(place, nest.destination)
                    assert isinstance(destination, Read)
                    scope.store(destination, scope.value(self._at(place, value)))

    def _present(self, column: Column) -> Iterator[Lanes]:
        """The lanes that hold columns, and not the padding of the last panels."""
        build, stage = self.cpu.builder, self.stage
        lanes, width = Lanes(stage.lane, stage.lanes, stage.lanes * column.vector), stage.lane.extent
        left = stage.width - (stage.panel.index + column.panel) * width - lanes.shift
        whole = stage.panel.extent * width if column.panel else round_up(stage.width, width)
        if at_least(stage.width, whole - width + lanes.shift + lanes.count):
            yield lanes
        elif stage.width % lanes.count == 0:
            yield from (lanes for _ in build.when_below(ZERO, left))
        else:
            yield replace(lanes, mask=first_lanes(build, least(left, lanes.count), lanes.count))

    def add_blocks(self, microkernels: list[Microkernel], k_block: tuple[Index, Index]) -> None:
        build, stage = self.cpu.builder, self.stage
        few = microkernels[0].tile.holds_sums
        held = {place: build.variable(self._load(place)) for place in self.places if few}
        first = Axis("first_block", stage.block.extent) if stage.subtotals else stage.block
        for _ in build.loop(first, *k_block, stage.sub_blocks):
            results = (
                self._subtotals(microkernels, first.index) if stage.subtotals else _products(microkernels)
            )
            for place, scope, factors in self._terms(stage.term, results):
                if few:
                    build.set(held[place], plus(scope, factors, build.get(held[place])))
                else:
                    self._store(place, plus(scope, factors, self._load(place)))
        for place, total in held.items():
            self._store(place, build.get(total))

    def _subtotals(self, microkernels: list[Microkernel], first: Index) -> Results:
        build, stage = self.cpu.builder, self.stage
        totals = {
            (each, place): build.variable(build.literal(0, Type(each.result.dtype, stage.lanes)))
            for each in stage.subtotals
            for place in self.places
        }
        of_products = {each.product.result for each in microkernels}
        # Each has a loop of its own, so that one with no product finds the registers free.
        for is_alone, own in groupby(stage.subtotals, lambda each: of_products.isdisjoint(nodes(each.term))):
            for _ in build.loop(stage.block, first, first + stage.sub_blocks):
                products = {} if is_alone else _products(microkernels)
                for each in own:
                    for place, scope, factors in self._terms(each.term, products):
                        build.set(totals[each, place], plus(scope, factors, build.get(totals[each, place])))
        build.let(stage.block, first)  # any of its blocks finds the super-block's factors
        return {
            each.result: {at: build.get(totals[each, at]) for at in self.places} for each in stage.subtotals
        }

    def _terms(self, term: Expr, results: Results) -> Iterator[tuple[Place, Scope, list[Expr]]]:
        """Each place's factors. What a row or a column shares is computed once, as a store would hide it."""
        build, stage, factors = self.cpu.builder, self.stage, factors_of(self.cpu, term)

        def without(axis: Axis) -> list[Expr]:
            def varies(part: Expr) -> bool:
                return axis in part.axes or not results.keys().isdisjoint(nodes(part))

            return [part for part in nodes(*factors, into=varies) if part.axes and not varies(part)]

        by_column, of_rows = dict[Column, Scope](), without(stage.lane)
        for _, places in groupby(sorted(self.places, key=itemgetter(0)), itemgetter(0)):
            by_row = self.cpu.scope()
            for place in places:
                if place[1] not in by_column:
                    by_column[place[1]] = self._scope(place)
                    by_column[place[1]].compute(*(self._at(place, part) for part in without(stage.slot)))
                scope = by_column[place[1]].inner()
                scope.known.update(
                    {part: by_row.value(part) for part in map(partial(self._at, place), of_rows)}
                )
                scope.known.update({key: build.cast(sums[place], key.dtype) for key, sums in results.items()})
                yield place, scope, [self._at(place, factor) for factor in factors]


def factors_of(cpu: Cpu, term: Expr) -> list[Expr]:
    return list(map(cpu.legal, term.operands if isinstance(term, Op) and term.name == "mul" else [term]))


def plus(scope: Scope, factors: list[Expr], total: Value) -> Value:
    """A term's last product is fused into the sum."""
    first, *others = map(scope.value, factors)
    return (
        scope.builder.multiply_add(total, first, *others)
        if others
        else scope.builder.apply("add", first, total)
    )


def _products(microkernels: list[Microkernel]) -> Results:
    return {each.product.result: each.sums(ZERO, each.product.chunk.extent) for each in microkernels}
