"""Gathers that a shuffle can do: of elements that lie close together."""

from collections.abc import Sequence

from lanewise.emit.body import Body
from lanewise.emit.cpu.registers import pointer_to
from lanewise.emit.permutes import pick
from lanewise.emit.types import element, spell
from lanewise.ir.index import as_index, shortest
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.types import boolean, integer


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
