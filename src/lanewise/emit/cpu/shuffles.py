"""Gathers that a shuffle can do: from a table of 16 entries, and of elements that lie close together."""

from collections.abc import Sequence

from lanewise import isa
from lanewise.emit.body import Body
from lanewise.emit.cpu.registers import by_registers, insert, pointer_to
from lanewise.emit.permutes import pick
from lanewise.emit.text import FunctionText
from lanewise.emit.types import element, spell
from lanewise.ir import loops
from lanewise.ir.index import VSCALE, Index, as_index, shortest
from lanewise.ir.loops import TABLE_ENTRIES, Address, Type, Value
from lanewise.ir.types import boolean, float32, int32, integer, uint8
from lanewise.targets import Target

# By bytes in a register. x86 shuffles within each 16, so the table is repeated.
X86_SHUFFLES = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}
X86_PERMUTES = {8: "x86.avx2.permps", 16: "x86.avx512.permvar.sf.512"}  # by floats in a register


def load_windows(body: Body, address: Address, kind: Type, found: Sequence[range]) -> str:
    """Loads the runs that hold the lanes' elements, and drops what lies between those."""
    assert address.known
    size, unit = kind.dtype.itemsize, found[0].step
    own = Type(kind.dtype if unit == size else integer(8 * unit, signed=False), as_index(len(found[0])))
    parts = [
        body.text.value(f"load {spell(own)}, ptr {pointer_to(body, address, each.start)}, align 1")
        for each in found
    ]
    places = {place: lane for lane, place in enumerate(place for each in found for place in each)}
    picked = pick(
        body.text,
        own,
        parts,
        [places[offset + part] for offset in address.known for part in range(0, size, unit)],
    )
    return (
        picked
        if unit == size
        else body.text.value(
            f"bitcast {spell(Type(own.dtype, kind.lanes * (size // unit)))} {picked} to {spell(kind)}"
        )
    )


def interleave(body: Body, sources: Sequence[Value]) -> str:
    kind = sources[0].type
    count = shortest(kind.lanes)
    lanes = [part * count + lane for lane in range(count) for part in range(len(sources))]
    return pick(body.text, kind, [body.values[source] for source in sources], lanes)


def is_few_and_far(address: Address, kind: Type) -> bool:
    """Whether plain loads beat a gather, which needs a vector of addresses, and which no narrow type has."""
    return bool(address.known) and kind.dtype != boolean


def load_each(body: Body, address: Address, kind: Type) -> str:
    text, scalar, result = body.text, element(kind.dtype), "poison"
    for lane, offset in enumerate(address.known or ()):
        one = text.value(f"load {scalar}, ptr {pointer_to(body, address, offset)}, align 1")
        result = text.value(f"insertelement {spell(kind)} {result}, {scalar} {one}, i64 {lane}")
    return result


def store_each(body: Body, address: Address, value: Value) -> None:
    for lane, offset in enumerate(address.known or ()):
        one = body.text.value(f"extractelement {body.typed(value)}, i64 {lane}")
        body.text.do(
            f"store {element(value.type.dtype)} {one}, ptr {pointer_to(body, address, offset)}, align 1"
        )


def look_up(body: Body, statement: loops.Lookup, target: Target) -> str:
    text, kind, data = body.text, statement.result.type, statement.table.data
    assert data is not None
    size, count = kind.dtype.itemsize, shortest(kind.lanes)
    entries = data.tobytes().ljust(TABLE_ENTRIES * size, b"\0")
    width = isa.registers(target).width // 8 // size
    width = min(max(count, 16), width) if size == 1 else width
    lanes = as_index(width) * (VSCALE.index if kind.lanes.value is None else 1)
    by_shuffle = _shuffle_bytes if size == 1 else _shuffle_floats

    def shuffled(indices: Value) -> str:
        return by_shuffle(text, entries, body.values[indices], lanes, target)

    return by_registers(body, kind, lanes, [statement.index], shuffled)


def _bytes(entries: bytes) -> str:
    return f"<{len(entries)} x i8> <{', '.join(f'i8 {byte}' for byte in entries)}>"


def _shuffle_bytes(text: FunctionText, entries: bytes, indices: str, lanes: Index, target: Target) -> str:
    register, width = spell(kind := Type(uint8, lanes)), shortest(lanes)
    table, name = (
        _bytes(entries * (width // 16)),
        X86_SHUFFLES[width] if target.arch == "x86_64" else "aarch64.neon.tbl1",
    )
    if lanes.value is None:
        table, name = f"{register} {insert(text, kind, 'poison', table, 0)}", "aarch64.sve.tbl"
    return text.value(f"call {register} @llvm.{name}({table}, {register} {indices})")


def _shuffle_floats(text: FunctionText, entries: bytes, indices: str, lanes: Index, target: Target) -> str:
    floats, words, width = spell(Type(float32, lanes)), spell(Type(int32, lanes)), shortest(lanes)
    tables = [_bytes(entries[at : at + 4 * width]) for at in range(0, len(entries), 4 * width)]
    if target.arch == "aarch64":  # from an entry's number to those of its four bytes
        firsts = text.value(f"mul {words} {indices}, splat (i32 {0x04040404})")
        places = text.value(f"add {words} {firsts}, splat (i32 {0x03020100})")
        picks = text.value(f"bitcast {words} {places} to <16 x i8>")
        found = text.value(f"call <16 x i8> @llvm.aarch64.neon.tbl4({', '.join(tables)}, <16 x i8> {picks})")
        return text.value(f"bitcast <16 x i8> {found} to {floats}")
    halves = [text.value(f"bitcast {table} to {floats}") for table in tables]
    permute = f"call {floats} @llvm.{X86_PERMUTES[width]}"
    low, *high = (text.value(f"{permute}({floats} {half}, {words} {indices})") for half in halves)
    if not high:
        return low
    is_high = text.value(f"icmp sgt {words} {indices}, splat (i32 {width - 1})")
    return text.value(f"select <{width} x i1> {is_high}, {floats} {high[0]}, {floats} {low}")
