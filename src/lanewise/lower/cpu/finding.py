"""The positions of a mask's true elements, eight at a time and with no branch."""

import functools

import numpy as np

from lanewise.ir import loops
from lanewise.ir.expr import FOUND_BLOCK, Buffer, Read, Reorder
from lanewise.ir.index import ZERO, as_index
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.types import int64, uint8, uint64
from lanewise.ir.walk import move
from lanewise.lower.builder import Builder

# Eight bytes of 0 or 1, times one of these, have in the top byte their bits, or their sum.
GATHERER, ADDER = 0x0102040810204080, 0x0101010101010101


@functools.cache
def _places_of_bits() -> Buffer:
    """For each byte, where its ones are, and then where its zeros are."""
    zeros = ~np.arange(256)[:, None] >> np.arange(FOUND_BLOCK) & 1
    table = np.argsort(zeros, kind="stable").astype(uint8)
    return Buffer("places", as_index(table.nbytes), constant=True, data=table)


def lower_find(build: Builder, destination: Read, row: Reorder) -> None:
    """Each store overwrites what the last one had too many, and none gets ahead of the mask."""
    flags, along, lanes = row.body, row.along, as_index(FOUND_BLOCK)
    assert isinstance(flags, Read)
    first, count = move(destination.offset, {along: ZERO}), build.variable(build.index(0))

    def top_byte(word: Value, factor: int) -> Value:
        product = build.apply("mul", word, build.literal(factor, word.type))
        return build.cast(build.apply("shr", product, build.literal(56, word.type)), int64)

    for _ in build.loop(along, 0, along.extent, FOUND_BLOCK):
        word, done = build.fetch(Type(uint64), Address(flags.buffer, flags.offset)), build.get(count)
        pattern = build.locate("pattern", top_byte(word, GATHERER), 256)
        places = build.fetch(Type(uint8, lanes), Address(_places_of_bits(), pattern * FOUND_BLOCK))
        found = build.apply("add", *(build.cast(x, row.dtype) for x in (places, build.index(along.index))))
        offset = first + build.locate("found", done, along.extent) * row.dtype.itemsize
        build.add(loops.Store(Address(destination.buffer, offset), found))
        build.set(count, build.apply("add", done, top_byte(word, ADDER)))
