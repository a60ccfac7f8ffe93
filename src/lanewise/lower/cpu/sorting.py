"""A bitonic sort of one row, in place and with no branch on the data.

Blocks are sorted in registers. Each phase then merges pairs of runs: passes over whole vectors halve the
distance between partners three times each, and a last pass finishes each block in registers. Passes go depth
first, so most find their data in L1.

A run that should fall is held inverted or negated, so all code sorts upward. The last run always rises. It
can then be short, as if the greatest number followed it, and a row needn't be a power of two long.
"""

from collections.abc import Sequence

from lanewise.costs.cpu import USUAL
from lanewise.ir import loops
from lanewise.ir.expr import SORTED_BLOCK, Read, Reorder
from lanewise.ir.index import ZERO, Axis, Index, IndexLike, as_index, interval, least
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.ops import identity
from lanewise.ir.types import bits, float64, int64, is_float, limits
from lanewise.ir.walk import move
from lanewise.isa import Registers
from lanewise.lower.builder import Builder
from lanewise.lower.cpu.networks import Network, in_order

MOST_PHASES = 48


def lower_sort(build: Builder, registers: Registers, destination: Read, row: Reorder) -> None:
    assert isinstance(row.body, Read)
    _Sort(build, registers, destination, row.along).lower(row.body)


class _Sort:
    def __init__(self, build: Builder, registers: Registers, destination: Read, along: Axis) -> None:
        self.build, self.destination, self.along, self.length = build, destination, along, along.extent
        lanes = registers.width // bits(destination.dtype)
        self.block = min(lanes << USUAL.sort_stages, SORTED_BLOCK, self.length.value or SORTED_BLOCK)
        self.lanes = min(lanes, self.block // 2)
        self.kind = Type(destination.dtype, as_index(self.lanes))
        longest = min(interval(self.length)[1], self.block << MOST_PHASES)
        self.most_phases = max(int(longest) // self.block - 1, 0).bit_length()

    def lower(self, source: Read) -> None:
        build, chunk = self.build, USUAL.sort_chunk // self.kind.dtype.itemsize
        self._blocks(source, ZERO, self.length, build.index(self.block), is_bitonic=False)
        phases = self._phases()
        for _ in build.loop(phase := Axis("phase", as_index(self.most_phases + 1)), 1, phases + 1):
            run = build.apply("shl", build.index(self.block), build.index(phase.index))
            for _ in build.loop(start := Axis("chunk", self.length), 0, self.length, chunk):
                stop = least(start.index + chunk, self.length)
                if self.most_phases >= USUAL.sort_stages:
                    self._far_passes(phase.index, run, start.index, stop)
                for stages in range(1, min(USUAL.sort_stages, self.most_phases + 1)):
                    is_left = build.apply(
                        "eq", build.index(phase.index % USUAL.sort_stages), build.index(stages)
                    )
                    with build.inside(build.branch(is_left).then):
                        self._pass(stages, as_index(self.block), start.index, stop)
                self._blocks(self.destination, start.index, stop, run, is_bitonic=True)

    def _phases(self) -> Index:
        if self.length.value is not None or not self.most_phases:
            return as_index(self.most_phases)
        build = self.build
        as_float = build.cast(build.index(self.length // self.block * 2 - 1), float64)
        exponent = build.apply("shr", build.bitcast(as_float, int64), build.index(52))
        logarithm = build.apply("max", build.apply("sub", exponent, build.index(1023)), build.index(0))
        return build.locate("phases", logarithm, self.most_phases + 1)

    def _far_passes(self, phase: Index, run: Value, start: Index, stop: Index) -> None:
        """A pass over a group that is larger than a chunk is made when its first chunk is reached."""
        build, limit = self.build, 2 * self.length
        for _ in build.loop(
            level := Axis("level", as_index(self.most_phases // USUAL.sort_stages)),
            0,
            phase // USUAL.sort_stages,
        ):
            group = build.apply("shr", run, build.index(level.index * USUAL.sort_stages))
            within = build.apply("and", build.index(start), build.apply("sub", group, build.index(1)))
            with build.inside(build.branch(build.apply("eq", within, build.index(0))).then):
                stride = build.locate(
                    "stride", build.apply("shr", group, build.index(USUAL.sort_stages)), limit
                )
                end = build.apply(
                    "max", build.index(stop), build.index(start + stride * (1 << USUAL.sort_stages))
                )
                self._pass(USUAL.sort_stages, stride, start, build.locate("end", end, self.length + limit))

    def _pass(self, stages: int, stride: Index, start: Index, stop: Index) -> None:
        """Over the groups of `stride << stages` elements that start from `start` to `stop`."""
        build, ways = self.build, 1 << stages
        whole = build.apply("and", build.index(stop + stride * ways - 1), build.index(-stride * ways))
        last = build.locate("last", build.apply("shr", whole, build.index(stages)), self.length + 1)
        for _ in build.loop(turn := Axis("turn", self.length), start // ways, last, self.lanes):
            skipped = build.apply("and", build.index(turn.index), build.index(-stride))
            skipped = build.apply("mul", skipped, build.index(ways - 1))
            first = build.locate(
                "first", build.apply("add", skipped, build.index(turn.index)), 2 * self.length
            )
            places = [first + stride * way for way in range(ways)]
            if self.length.value and self.length.value.bit_count() == 1:
                self._store(places, self._halved([self._fetch(self.destination, at) for at in places]))
                continue
            branch = build.branch(self._is_inside(places[-1]))
            with build.inside(branch.then):
                self._store(places, self._halved([self._fetch(self.destination, at) for at in places]))
            if ways > 2:
                with (
                    build.inside(branch.otherwise),
                    build.inside(build.branch(self._is_inside(places[1])).then),
                ):
                    self._short_group(places)

    def _is_inside(self, place: Index) -> Value:
        return self.build.apply("lt", self.build.index(place), self.build.index(self.length))

    def _short_group(self, places: list[Index]) -> None:
        """Those beyond the end use the first one's memory, which is stored last."""
        build, (least_key, greatest_key) = (
            self.build,
            (identity(each, self.kind.dtype) for each in ("max", "min")),
        )
        vectors, scalar = [self._fetch(self.destination, at) for at in places[:2]], Type(self.kind.dtype)
        held = places[:2]
        for place in places[2:-1]:
            inside = self._is_inside(place)
            chosen = build.apply("select", inside, build.index(place), build.index(places[0]))
            held.append(build.locate("place", chosen, self.length))
            floor = build.apply(
                "select", inside, *(build.literal(x, scalar) for x in (least_key, greatest_key))
            )
            vectors.append(in_order(build, self._fetch(self.destination, held[-1]), floor)[1])
        halved = self._halved([*vectors, build.literal(greatest_key, self.kind)])
        self._store(held[::-1], halved[-2::-1])

    def _halved(self, vectors: list[Value]) -> list[Value]:
        if not (half := len(vectors) // 2):
            return vectors
        pairs = [in_order(self.build, *pair) for pair in zip(vectors[:half], vectors[half:], strict=True)]
        return self._halved([low for low, _ in pairs]) + self._halved([high for _, high in pairs])

    def _blocks(self, source: Read, start: Index, stop: Index, run: Value, *, is_bitonic: bool) -> None:
        """Finishes runs of length `run`, and leaves each block as the next phase wants it."""
        build = self.build
        for _ in build.loop(first := Axis("block", self.length), start, stop, self.block):
            places = [first.index + at for at in range(0, self.block, self.lanes)]
            vectors = [self._fetch(source, at) for at in places]
            falls = self._falls(first.index, run)
            network = Network(build, vectors if is_bitonic else self._inverted(vectors, falls), self.lanes)
            vectors = network.merged() if is_bitonic else network.sorted()
            turns = build.apply("xor", falls, self._falls(first.index, build.apply("add", run, run)))
            self._store(places, self._inverted(vectors, turns))

    def _falls(self, place: Index, run: Value) -> Value:
        """Whether the run that holds `place` is the first of a pair."""
        build = self.build
        is_even = build.apply("eq", build.apply("and", build.index(place), run), build.index(0))
        partner = build.apply("and", build.apply("or", build.index(place), run), build.apply("neg", run))
        return build.apply("and", is_even, build.apply("lt", partner, build.index(self.length)))

    def _inverted(self, vectors: list[Value], condition: Value) -> list[Value]:
        if not self.most_phases:
            return vectors
        build, dtype = self.build, self.kind.dtype
        whole = int64 if is_float(dtype) else dtype
        changed = build.literal(limits(whole)[0] if is_float(dtype) else -1, Type(whole))
        mask = build.splat(build.apply("mul", build.cast(condition, whole), changed), self.kind.lanes)
        return [
            build.bitcast(build.apply("xor", build.bitcast(each, whole), mask), dtype) for each in vectors
        ]

    def _address(self, row: Read, place: IndexLike) -> Address:
        return Address(row.buffer, move(row.offset, {self.along: as_index(place)}))

    def _fetch(self, row: Read, place: Index) -> Value:
        return self.build.fetch(self.kind, self._address(row, place))

    def _store(self, places: Sequence[Index], vectors: Sequence[Value]) -> None:
        for place, vector in zip(places, vectors, strict=True):
            self.build.add(loops.Store(self._address(self.destination, place), vector))
