"""An intrinsic takes exactly one register, where a vector may fill several or part of one."""

from collections.abc import Callable, Sequence
from functools import partial

from lanewise import isa
from lanewise.emit.body import Body
from lanewise.emit.text import FunctionText
from lanewise.emit.types import spell
from lanewise.ir.index import VSCALE, Index, as_index, shortest
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.types import boolean
from lanewise.targets import Target


def by_registers(
    body: Body, kind: Type, lanes: Index, operands: Sequence[Value], work: Callable[..., str]
) -> str:
    """A vector of `kind`. `work` makes `lanes` of it from the same share of each operand."""
    text, count, width = body.text, shortest(kind.lanes), shortest(lanes)
    if kind.lanes.value is not None and lanes.value is None:
        lanes, work = as_index(width), partial(_in_lowest_lanes, body, Type(kind.dtype, lanes), work)

    padded = lanes * -(-count // width)

    def piece(operand: Value, number: int) -> Value:
        dtype, each = operand.type.dtype, shortest(operand.type.lanes) // count
        own, whole = Value(Type(dtype, lanes * each)), body.typed(operand)
        if count % width:
            longer = Type(dtype, padded * each)
            whole = f"{spell(longer)} {insert(text, longer, 'zeroinitializer', whole, 0)}"
        body.values[own] = _extract(text, own.type, whole, number * shortest(own.type.lanes))
        return own

    result, whole = "poison", Type(kind.dtype, padded) if count % width else kind
    for number in range(-(-count // width)):
        register = f"{spell(Type(kind.dtype, lanes))} {work(*(piece(each, number) for each in operands))}"
        result = insert(text, whole, result, register, number * width)
    return _extract(text, kind, f"{spell(whole)} {result}", 0) if count % width else result


def _in_lowest_lanes(body: Body, kind: Type, work: Callable[..., str], *operands: Value) -> str:
    """Scalable `work`, whose result is of `kind`, on vectors of a fixed length."""
    scalable = [Value(Type(each.type.dtype, each.type.lanes * VSCALE.index)) for each in operands]
    for own, operand in zip(scalable, operands, strict=True):
        body.values[own] = insert(body.text, own.type, "zeroinitializer", body.typed(operand), 0)
    fixed = Type(kind.dtype, as_index(shortest(kind.lanes)))
    return _extract(body.text, fixed, f"{spell(kind)} {work(*scalable)}", 0)


def fills_several(address: Address, kind: Type, target: Target) -> bool:
    if target.arch != "x86_64" or kind.dtype == boolean or address.extra is not None:
        return False
    registers, rest = divmod(shortest(kind.lanes), shortest(isa.registers(target).lanes(kind.dtype)))
    return registers > 1 and not rest


def store_in_order(body: Body, address: Address, value: Value, target: Target) -> None:
    """LLVM splits a wide store in any order, and a core's prefetcher then loses the stream."""
    kind = Type(value.type.dtype, isa.registers(target).lanes(value.type.dtype))
    for at in range(0, shortest(value.type.lanes), shortest(kind.lanes)):
        part = _extract(body.text, kind, body.typed(value), at)
        pointer = pointer_to(body, address, at * kind.dtype.itemsize)
        body.text.do(f"store {spell(kind)} {part}, ptr {pointer}, align 1")


def pointer_to(body: Body, address: Address, further: int = 0) -> str:
    offset = body.index(address.offset + further)
    return body.text.value(f"getelementptr i8, ptr {body.pointer(address.buffer)}, i64 {offset}")


def insert(text: FunctionText, kind: Type, whole: str, part: str, at: int) -> str:
    return text.value(f"call {spell(kind)} @llvm.vector.insert({spell(kind)} {whole}, {part}, i64 {at})")


def _extract(text: FunctionText, kind: Type, whole: str, at: int) -> str:
    return text.value(f"call {spell(kind)} @llvm.vector.extract({whole}, i64 {at})")
