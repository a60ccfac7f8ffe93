"""Streaming mode as a function of its own, so that LLVM switches mode at the call."""

from collections.abc import Iterator
from importlib.resources import files

from lanewise.emit.body import Body
from lanewise.emit.cpu.registers import insert, pointer_to
from lanewise.emit.text import FunctionText
from lanewise.emit.types import shaped, spell
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import ONE, VSCALE, ZERO, Axis, Index, shortest
from lanewise.ir.loops import Address, Statement, Type, buffers_named
from lanewise.ir.node import node
from lanewise.ir.types import uint8

STREAMING = '"aarch64_pstate_sm_enabled"'
ALL_TILES = 0xFF
SME, SVE = "@llvm.aarch64.sme", "@llvm.aarch64.sve"
COUNTER = 'target("aarch64.svcount")'  # a predicate for a group of vectors
VECTOR_BYTES = 16  # at the least length
BYTES = spell(Type(uint8, VSCALE.index * VECTOR_BYTES))


def za_support() -> str:
    return files("lanewise.emit.cpu").joinpath("za.ll").read_text(encoding="utf-8")


@node
class _StoreSlice(Statement):
    store: loops.TileStore
    row: Index


class _StreamingBody(Body):
    def __init__(self, header: str, arch: str, pointers: dict[Buffer, str]) -> None:
        super().__init__(FunctionText(header), arch)
        self._pointers = pointers

    def pointer(self, buffer: Buffer) -> str:
        return self._pointers[buffer]

    def statement(self, statement: Statement) -> None:
        text = self.text
        match statement:
            case loops.TileZero():
                text.do(f"call void {SME}.zero(i32 {ALL_TILES})")
            case loops.TileMultiply(instruction, tile, a, b, lane):
                self.use(instruction, {"a": a, "b": b}, tile=str(tile), lane=str(lane))
            case loops.TileStore(instruction, tile, address, _, _, columns) if instruction.rows == 1:
                count = shortest(instruction.columns) // shortest(instruction.lanes)
                vectors = self._group(BYTES, count, f"{SME}.read.vg1x{count}(i32 {tile})")
                counter = self._counter(columns * instruction.accumulator.itemsize, count)
                pointer = pointer_to(self, address)
                text.do(f"call void {SVE}.st1.pn.x{count}({', '.join(vectors)}, {counter}, ptr {pointer})")
            case loops.TileStore(rows=rows):
                row = Axis("row", statement.instruction.rows)
                self.statement(loops.For(row, ZERO, rows, ONE, [_StoreSlice(statement, row.index)]))
            case _StoreSlice(store, row):
                dtype, number = (
                    store.instruction.accumulator,
                    text.value(f"trunc i64 {self.index(row)} to i32"),
                )
                pointer = pointer_to(
                    self, Address(store.address.buffer, store.address.offset + store.stride * row)
                )
                mask = self._first_lanes(store.columns, Type(dtype, store.instruction.lanes))
                name = f"{SME}.st1{'w' if dtype.itemsize == 4 else 'd'}.horiz"
                text.do(f"call void {name}({mask}, ptr {pointer}, i32 {store.tile}, i32 {number})")
            case loops.TableLoad(table):
                text.do(f"call void {SME}.ldr.zt(i32 0, ptr {self.pointer(table)})")
            case loops.FetchGroup(result, _, _, looks_up):
                lanes, whole = VECTOR_BYTES // result.type.dtype.itemsize, "poison"
                for at, part in enumerate((self._looked_up if looks_up else self._loaded)(statement)):
                    whole = insert(text, result.type, whole, part, at * lanes)
                self.values[result] = whole
            case _:
                super().statement(statement)

    def _first_lanes(self, count: Index, kind: Type) -> str:
        return self._predicate(shaped(kind, "i1"), "whilelt", count)

    def _counter(self, size: Index, vectors: int) -> str:
        return self._predicate(COUNTER, "whilelt.c8", size, f", i32 {vectors}")

    def _predicate(self, kind: str, name: str, count: Index, more: str = "") -> str:
        """It is made outside the loops that don't change it, which LLVM wouldn't do."""
        with self.text.back_at(self.last_bound(count) or 0):
            return f"{kind} " + self.text.value(
                f"call {kind} {SVE}.{name}(i64 0, i64 {self.index(count)}{more})"
            )

    def _group(self, vector: str, count: int, call: str) -> list[str]:
        """The results of a call, with their types."""
        struct = "{" + ", ".join([vector] * count) + "}"
        results = self.text.value(f"call {struct} {call}")
        return [
            f"{vector} " + self.text.value(f"extractvalue {struct} {results}, {at}") for at in range(count)
        ]

    def _loaded(self, fetch: loops.FetchGroup) -> Iterator[str]:
        vector, count = _vectors(fetch.result.type)
        counter = self._counter(fetch.count * fetch.result.type.dtype.itemsize, count)
        call = f"{SVE}.ld1.pn.x{count}({counter}, ptr {pointer_to(self, fetch.address)})"
        for part in self._group(BYTES, count, call):
            yield f"{vector} " + self.text.value(f"bitcast {part} to {vector}")

    def _looked_up(self, fetch: loops.FetchGroup) -> Iterator[str]:
        """A vector of indices has as many segments as an element has bytes, and each gives two vectors."""
        (vector, count), segments = _vectors(fetch.result.type), fetch.result.type.dtype.itemsize
        kind = Type(uint8, VSCALE.index * VECTOR_BYTES)
        for pair in range(count // 2):
            if pair % segments == 0:
                before = kind.lanes * (pair // segments)
                pointer = pointer_to(self, Address(fetch.address.buffer, fetch.address.offset + before))
                mask = self._first_lanes(fetch.count // 2 - before, kind)
                indices = self.text.value(
                    f"call {BYTES} @llvm.masked.load(ptr align 1 {pointer}, {mask}, {BYTES} zeroinitializer)"
                )
            call = f"{SME}.luti4.lane.zt.x2(i32 0, {BYTES} {indices}, i32 {pair % segments})"
            yield from self._group(vector, 2, call)


def _vectors(group: Type) -> tuple[str, int]:
    """The type of each, and how many there are."""
    lanes = VECTOR_BYTES // group.dtype.itemsize
    return spell(Type(group.dtype, VSCALE.index * lanes)), shortest(group.lanes) // lanes


def call_streaming(caller: Body, streaming: loops.InMode, name: str, attributes: str) -> FunctionText:
    """Writes the call, and gives the function. It takes the caller's positions, and its own buffers."""
    buffers = buffers_named(streaming.body)
    pointers = {buffer: f"%buffer{place}" for place, buffer in enumerate(buffers)}
    atoms = {atom: f"%position{place}" for place, atom in enumerate(caller.atoms)}
    arguments = [
        *(f"ptr {caller.pointer(buffer)}" for buffer in pointers),
        *(f"i64 {caller.atoms[atom]}" for atom in atoms),
    ]
    parameters = [*(f"ptr {each}" for each in pointers.values()), *(f"i64 {each}" for each in atoms.values())]
    caller.text.do(f"call void {name}({', '.join(arguments)}) {STREAMING}")

    header = f"define internal void {name}({', '.join(parameters)}) noinline {STREAMING} {attributes}"
    body = _StreamingBody(header, caller.arch, pointers)
    body.bind(atoms)
    body.text.do("call void @take_za()")
    body.block(streaming.body)
    body.text.do("call void @llvm.aarch64.sme.za.disable()")
    body.text.do("ret void")
    return body.text
