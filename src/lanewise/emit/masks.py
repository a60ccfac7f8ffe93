"""Keeping a store's mask from LLVM 22, which miscompiles some that it knows (llvm-project#179489).

With AVX-512 it folds a truncation into a masked store. If the mask has one lane, it then writes that lane
at its width before the truncation, which is past the end of the array.
"""

from lanewise.emit.body import Body
from lanewise.emit.types import spell
from lanewise.ir.loops import Type, Value
from lanewise.ir.types import float32
from lanewise.targets import Target


def may_truncate(kind: Type, target: Target) -> bool:
    return "avx512f" in target.features and kind.dtype != float32 and kind.dtype.itemsize < 8


def hidden(body: Body, mask: Value) -> Value:
    """The same mask, and-ed with ones that come from an empty piece of assembly."""
    text, own = body.text, spell(mask.type)
    ones = text.value('call i64 asm "", "=r,0"(i64 -1) nounwind memory(none)')
    every = text.value(f"bitcast i64 {ones} to <64 x i1>")
    every = text.value(f"call {own} @llvm.vector.extract(<64 x i1> {every}, i64 0)")
    body.values[result := Value(mask.type)] = text.value(f"and {body.typed(mask)}, {every}")
    return result
