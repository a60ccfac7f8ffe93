"""Folding several vectors, each into one lane of the result."""

from collections.abc import Sequence

from lanewise.emit import operations
from lanewise.emit.permutes import shuffle
from lanewise.emit.text import FunctionText
from lanewise.emit.types import element, spell
from lanewise.ir.index import as_index
from lanewise.ir.loops import Type


def horizontal_each(text: FunctionText, arch: str, name: str, kind: Type, vectors: Sequence[str]) -> str:
    """There are a power of two of `vectors`, each of type `kind`."""
    width, count = kind.lanes.value, len(vectors)
    if width is None or width < count:
        return _one_by_one(text, arch, name, kind, vectors)

    def pairs_combined(low: str, high: str, firsts: Sequence[int], apart: int) -> str:
        result = Type(kind.dtype, as_index(len(firsts)))
        sides = [shuffle(text, kind, low, high, [first + step for first in firsts]) for step in (0, apart)]
        return operations.apply(text, arch, name, result, result, sides)

    # These stay within each run of `count` lanes, which is cheapest. Lane i then belongs to vector i % count.
    for apart in (1 << level for level in range(count.bit_length() - 1)):
        firsts = [(lane & ~apart) + width * bool(lane & apart) for lane in range(width)]
        vectors = [
            pairs_combined(*pair, firsts, apart) for pair in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    (total,) = vectors
    while width > count:
        width //= 2
        total = pairs_combined(total, "poison", range(width), width)
        kind = Type(kind.dtype, as_index(width))
    return total


def _one_by_one(text: FunctionText, arch: str, name: str, kind: Type, vectors: Sequence[str]) -> str:
    result, own = "poison", spell(Type(kind.dtype, as_index(len(vectors))))
    for lane, vector in enumerate(vectors):
        total = vector if kind.is_scalar else operations.horizontal(text, arch, name, kind, vector)
        result = text.value(f"insertelement {own} {result}, {element(kind.dtype)} {total}, i64 {lane}")
    return result
