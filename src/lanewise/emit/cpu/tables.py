"""A look-up in a small table: a permute for each part of it, and selects by the index's upper bits."""

from collections.abc import Sequence

from lanewise.emit.body import Body
from lanewise.emit.cpu.registers import by_registers, insert
from lanewise.emit.text import FunctionText
from lanewise.emit.types import constant, shaped, spell
from lanewise.ir import loops
from lanewise.ir.index import VSCALE, as_index, shortest
from lanewise.ir.loops import Type, Value
from lanewise.ir.types import float32, int16, uint8
from lanewise.isa.tables import Permute, permute_for, permutes
from lanewise.targets import Target

PERMUTED = {1: uint8, 2: int16, 4: float32}  # the types that the intrinsics take, by size


def look_up(body: Body, statement: loops.Lookup, target: Target) -> str:
    text, kind = body.text, statement.result.type
    permute = permute_for(kind.dtype, statement.entries, permutes(target))
    assert permute is not None
    lanes = as_index(permute.width // permute.size) * (VSCALE.index if permute.feature == "sve" else 1)
    own, count = Type(PERMUTED[permute.size], lanes), permute.uses(statement.entries) * permute.registers
    held = permute.segment or permute.width
    registers = [_register(body, statement, number * held, permute) for number in range(count)]

    def picked(index: Value) -> str:
        parts = [registers[at : at + permute.registers] for at in range(0, count, permute.registers)]
        within = body.values[index]
        if parts[1:]:
            within = text.value(f"and {body.typed(index)}, {constant(permute.entries - 1, index.type)}")
        found = [_permuted(text, permute, own, part, f"{spell(index.type)} {within}") for part in parts]
        bit = permute.entries
        while found[1:]:
            upper = text.value(f"and {body.typed(index)}, {constant(bit, index.type)}")
            test = text.value(f"icmp ne {spell(index.type)} {upper}, zeroinitializer")
            is_high = f"{shaped(own, 'i1')} {test}"
            pairs = zip(found[::2], found[1::2], strict=False)
            halved = [text.value(f"select {is_high}, {spell(own)} {b}, {spell(own)} {a}") for a, b in pairs]
            found, bit = halved + found[2 * len(halved) :], 2 * bit
        return text.value(f"bitcast {spell(own)} {found[0]} to {spell(Type(kind.dtype, lanes))}")

    return by_registers(body, kind, lanes, [statement.index], picked)


def _register(body: Body, statement: loops.Lookup, start: int, permute: Permute) -> str:
    """The table's bytes from `start`. Those that are known stay constants, which LLVM lifts out of loops."""
    text, table, held = body.text, statement.table, permute.segment or permute.width
    count, kind = min(statement.entries * permute.size - start, held), Type(uint8, as_index(held))
    if count <= 0:
        return "zeroinitializer"
    if table.buffer.data is not None and table.extra is None and table.offset.value is not None:
        known = table.buffer.data.tobytes()[table.offset.value + start :][:count].ljust(held, b"\0")
        return f"<{', '.join(f'i8 {byte}' for byte in known * (permute.width // held))}>"
    pointer = text.value(f"getelementptr i8, {body.address(table)}, i64 {start}")
    loaded = text.value(f"load <{count} x i8>, ptr {pointer}, align 1")
    whole = insert(text, kind, "zeroinitializer", f"<{count} x i8> {loaded}", 0)
    lanes = ", ".join(f"i32 {lane % held}" for lane in range(permute.width))
    return text.value(
        f"shufflevector {spell(kind)} {whole}, {spell(kind)} poison, <{permute.width} x i32> <{lanes}>"
    )


def _permuted(text: FunctionText, permute: Permute, kind: Type, registers: Sequence[str], index: str) -> str:
    own, raw = spell(kind), f"<{permute.width} x i8>"
    if permute.feature == "sve":
        operands = [f"{own} {insert(text, kind, 'poison', f'{raw} {registers[0]}', 0)}", index]
    elif permute.feature == "aarch64":
        return _by_bytes(text, permute, kind, [f"{raw} {each}" for each in registers], index)
    else:
        first, *others = (f"{own} {text.value(f'bitcast {raw} {each} to {own}')}" for each in registers)
        operands = [first, index, *others]
    return text.value(f"call {own} @llvm.{permute.name}({', '.join(operands)})")


def _by_bytes(text: FunctionText, permute: Permute, kind: Type, registers: Sequence[str], index: str) -> str:
    if permute.size > 1:  # from an entry's number to those of its four bytes
        words = f"<{shortest(kind.lanes)} x i32>"
        firsts = text.value(f"mul {index}, splat (i32 {0x04040404})")
        places = text.value(f"add {words} {firsts}, splat (i32 {0x03020100})")
        index = f"<16 x i8> {text.value(f'bitcast {words} {places} to <16 x i8>')}"
    found = text.value(f"call <16 x i8> @llvm.{permute.name}({', '.join(registers)}, {index})")
    return text.value(f"bitcast <16 x i8> {found} to {spell(kind)}")
