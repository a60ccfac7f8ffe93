"""Working round the masked accesses that LLVM 22 miscompiles with AVX-512. Both go past an array's end.

It folds a truncation into a masked store. If it knows that the mask has one lane, it then writes that lane
at its width before the truncation (llvm-project#179489).

It folds a masked load into its one user if that has the same mask (llvm-project#161074), and may then take
the load out again without any.
"""

from lanewise.emit.body import Body
from lanewise.emit.types import spell
from lanewise.ir.loops import Type, Value
from lanewise.ir.types import boolean, float32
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


def may_lose_its_mask(kind: Type, target: Target) -> bool:
    return "avx512f" in target.features and kind.dtype != boolean


def keep_apart(body: Body, loaded: Value) -> None:
    """A second use, which takes no code."""
    body.text.do(f"call void (...) @llvm.fake.use({body.typed(loaded)})")
