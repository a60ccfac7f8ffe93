"""LLVM's spelling of types and constants. float16 and bfloat16 are held as their bits."""

import struct
from functools import cache

import numpy as np

from lanewise.ir.expr import Buffer
from lanewise.ir.index import Index, shortest
from lanewise.ir.loops import Type
from lanewise.ir.types import HALVES, DType, bfloat16, bits, boolean, float16, float32, float64, wrap

FLOAT_NAMES = {float16: "half", bfloat16: "bfloat", float32: "float", float64: "double"}


def element(dtype: DType) -> str:
    if dtype == boolean:
        return "i1"
    return FLOAT_NAMES[dtype] if dtype in (float32, float64) else f"i{bits(dtype)}"


def shaped(kind: Type, of: str) -> str:
    """`of` in as many lanes as `kind` has."""
    if kind.is_scalar:
        return of
    if kind.lanes.value is not None:
        return f"<{kind.lanes.value} x {of}>"
    return f"<vscale x {shortest(kind.lanes)} x {of}>"


def spell(kind: Type) -> str:
    return _spelled(kind.dtype, kind.lanes)


@cache
def _spelled(dtype: DType, lanes: Index) -> str:
    return shaped(Type(dtype, lanes), element(dtype))


def constant(number: int | float, kind: Type) -> str:
    if kind.dtype in HALVES:
        text = str(np.array(number, kind.dtype).view(np.int16))
    elif kind.dtype in FLOAT_NAMES:
        text = "0x" + struct.pack(">d", float(kind.dtype.type(number))).hex().upper()
    else:
        text = str(wrap(int(number), kind.dtype))
    return text if kind.is_scalar else f"splat ({element(kind.dtype)} {text})"


def table(name: str, buffer: Buffer) -> str:
    """A buffer's known contents as a global."""
    assert buffer.data is not None
    escaped = "".join(f"\\{byte:02X}" for byte in buffer.data.tobytes())
    return f'{name} = private constant [{buffer.data.nbytes} x i8] c"{escaped}", align 64'
