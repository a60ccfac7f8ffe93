"""x86 intrinsics in generic IR, for the tiers that neither the host nor QEMU has.

They follow the pseudocode of Intel's manual and not the instruction table, so that they can contradict it.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import product

from lanewise.emulate.definitions import BITS, Definition
from lanewise.emulate.tiles import with_portable_tiles
from lanewise.errors import TargetError

VECTOR = r"<(\d+) x (\w+)>"
CALL = re.compile(rf"call {VECTOR} @llvm\.x86\.([\w.]+)\((.*)\)")


def _pmaddwd(code: Definition) -> str:
    return code.total("i32", *code.products(0, "i16", "ss", "i32"))


def _pmaddubsw(code: Definition) -> str:
    return code.call("sadd.sat", "i16", *code.products(0, "i8", "us", "i16"))


def _psadbw(code: Definition) -> str:
    pairs = zip(code.parts(0, "i8", "zext", "i64"), code.parts(1, "i8", "zext", "i64"), strict=True)
    ends = [(code.call("umax", "i64", a, b), code.call("umin", "i64", a, b)) for a, b in pairs]
    return code.total("i64", *(code.apply("sub", "i64", high, low) for high, low in ends))


def _vnni(element: str, signs: str, code: Definition) -> str:
    return code.total("i32", "%p0", *code.products(1, element, signs, "i32"))


def _vdpbf16ps(code: Definition) -> str:
    """Two fused multiply-adds, the odd elements' first. Denormals count as zero, going in and coming out."""
    total = code.rounded("%p0")
    for a, b in reversed(list(zip(code.bfloats(1), code.bfloats(2), strict=True))):
        total = code.rounded(code.call("fma", "float", a, b, total))
    return total


def _pshufb(code: Definition) -> str:
    """Each byte picks from its own 16 by its low four bits, and gives zero if its top bit is set."""
    bytes_, picked = code.vector("i8"), "poison"
    low = code.apply("and", "i8", "%p1", "splat (i8 15)")
    for lane in range(code.lanes):
        place = code.let(f"or i8 {code.let(f'extractelement {bytes_} {low}, i32 {lane}')}, {lane // 16 * 16}")
        byte = code.let(f"extractelement {bytes_} %p0, i8 {place}")
        picked = code.let(f"insertelement {bytes_} {picked}, i8 {byte}, i32 {lane}")
    cleared = code.apply("icmp slt", "i8", "%p1", "zeroinitializer")
    return code.let(f"select {code.vector('i1')} {cleared}, {bytes_} zeroinitializer, {bytes_} {picked}")


def _permute(code: Definition) -> str:
    """Each lane picks from the first operand, and any third, by the low bits of the second."""
    element, number = code.element, f"i{BITS[code.element]}"
    count = code.lanes * (len(code.parameters) - 1)
    own, table, picked = code.vector(element), f"<{count} x {element}>", "poison"
    second, lanes = "%p2" if code.parameters[2:] else "poison", ", ".join(f"i32 {at}" for at in range(count))
    entries = code.let(f"shufflevector {own} %p0, {own} {second}, <{count} x i32> <{lanes}>")
    low = code.apply("and", number, "%p1", f"splat ({number} {count - 1})")
    for lane in range(code.lanes):
        place = code.let(f"extractelement {code.vector(number)} {low}, i32 {lane}")
        entry = code.let(f"extractelement {table} {entries}, {number} {place}")
        picked = code.let(f"insertelement {own} {picked}, {element} {entry}, i32 {lane}")
    return picked


# By the part of an intrinsic's name between its family and its width.
DEFINITIONS: dict[str, Callable[[Definition], str]] = {
    "pmadd.wd": _pmaddwd,
    "pmaddw.d": _pmaddwd,
    "pmadd.ub.sw": _pmaddubsw,
    "pmaddubs.w": _pmaddubsw,
    "psad.bw": _psadbw,
    "pshuf.b": _pshufb,
    "permps": _permute,
    **dict.fromkeys(["permvar.qi", "permvar.hi", "permvar.sf"], _permute),
    **dict.fromkeys(["vpermi2var.qi", "vpermi2var.hi", "vpermi2var.ps"], _permute),
    "dpbf16ps": _vdpbf16ps,
    # A VNNI mnemonic spells its meaning: vpdpbusd takes bytes, unsigned by signed.
    **{
        f"vpdp{letter}{signs}d": partial(_vnni, element, signs)
        for (letter, element), signs in product([("b", "i8"), ("w", "i16")], ["ss", "su", "us", "uu"])
    },
}


def with_portable_intrinsics(ir: str) -> str:
    """The same IR, with calls to definitions that any target can compile."""
    ir = with_portable_tiles(ir)
    calls = {call[3]: call for call in CALL.finditer(ir)}
    definitions = [_define(*call.groups()) for call in calls.values()]
    return "\n".join([ir.replace("@llvm.x86.", "@portable."), *definitions])


def _define(lanes: str, element: str, name: str, operands: str) -> str:
    meaning = DEFINITIONS.get(re.sub(r"^\w+\.|\.\d+$", "", name))
    if meaning is None:
        raise TargetError(f"The code can't be emulated: llvm.x86.{name} has no portable definition.")
    code = Definition(int(lanes), element, [vector[0] for vector in re.finditer(VECTOR, operands)])
    return code.function(f"portable.{name}", meaning(code))
