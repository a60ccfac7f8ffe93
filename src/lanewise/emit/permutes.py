"""Moving the lanes of vectors of a fixed length."""

from collections.abc import Sequence

from lanewise.emit.text import FunctionText
from lanewise.emit.types import spell
from lanewise.ir.loops import Type


def shuffle(text: FunctionText, kind: Type, low: str, high: str, lanes: Sequence[int]) -> str:
    picks = ", ".join(f"i32 {lane}" for lane in lanes)
    return text.value(
        f"shufflevector {spell(kind)} {low}, {spell(kind)} {high}, <{len(lanes)} x i32> <{picks}>"
    )


def pick(text: FunctionText, kind: Type, vectors: Sequence[str], lanes: Sequence[int]) -> str:
    """`lanes` count through all the vectors, each of type `kind`."""
    while True:
        pairs = list(zip(vectors[::2], [*vectors[1::2], "poison"], strict=False))
        if len(pairs) == 1:
            return shuffle(text, kind, *pairs[0], lanes)
        both = Type(kind.dtype, kind.lanes * 2)
        vectors, kind = [shuffle(text, kind, *pair, range(both.lanes.value or 0)) for pair in pairs], both
