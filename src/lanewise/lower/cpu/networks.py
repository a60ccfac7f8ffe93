"""Bitonic sorting networks on a block of elements that registers hold."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from lanewise.ir.loops import Value
from lanewise.ir.types import is_float
from lanewise.lower.builder import Builder

SEGMENT = 16  # bytes; shuffles within one are the cheapest


def in_order(build: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    if is_float(a.type.dtype):  # "min" would look for NaNs, and might give one of two zeros twice
        is_less = build.apply("lt", a, b)
        return build.apply("select", is_less, a, b), build.apply("select", is_less, b, a)
    return build.apply("min", a, b), build.apply("max", a, b)


class Register(NamedTuple):
    value: Value
    places: tuple[int, ...]  # in the block, of each lane


class Network:
    """Elements move between lanes only so that partners face each other, and go back to order at the end."""

    def __init__(self, build: Builder, vectors: Sequence[Value], lanes: int) -> None:
        self._build, self._lanes, self._size = build, lanes, lanes * len(vectors)
        self._segment = SEGMENT // vectors[0].type.dtype.itemsize
        self._registers = [
            Register(vector, tuple(range(number * lanes, (number + 1) * lanes)))
            for number, vector in enumerate(vectors)
        ]

    def sorted(self) -> list[Value]:
        for bit in range(self._size.bit_length() - 1):
            self._compare((2 << bit) - 1)  # with the mirror image, so that every run can rise
            self._halve(bit)
        return self._vectors()

    def merged(self) -> list[Value]:
        """The same, for a block that is bitonic."""
        self._halve(self._size.bit_length() - 1)
        return self._vectors()

    def _halve(self, bits: int) -> None:
        for bit in reversed(range(bits)):
            self._compare(1 << bit)

    def _vectors(self) -> list[Value]:
        """Segments are put in order, and then move whole. The last comparison left neighbours facing."""
        step, tidied = self._segment, list[Register]()
        for low, high in zip(self._registers[::2], self._registers[1::2], strict=True):
            both = [
                sorted(low.places[at : at + step] + high.places[at : at + step])
                for at in range(0, self._lanes, step)
            ]
            for half in slice(len(both[0]) // 2), slice(len(both[0]) // 2, None):
                places = tuple(place for segment in both for place in segment[half])
                tidied.append(Register(self._gathered(places), places))
        self._registers = tidied
        return [self._gathered(range(at, at + self._lanes)) for at in range(0, self._size, self._lanes)]

    def _gathered(self, places: Sequence[int]) -> Value:
        sources = [each for each in self._registers if not set(each.places).isdisjoint(places)]
        held = [place for each in sources for place in each.places]
        if held == list(places):
            return sources[0].value
        return self._build.shuffle([each.value for each in sources], list(map(held.index, places)))

    def _compare(self, mask: int) -> None:
        """Orders each place with the one that differs from it by the bits of `mask`."""
        results: list[Register] = []
        for near in self._facing(mask):
            far = [place ^ mask for place in near]
            ends = in_order(self._build, self._gathered(near), self._gathered(far))
            results += (
                Register(end, tuple(map(pick, near, far))) for end, pick in zip(ends, (min, max), strict=True)
            )
        self._registers = results

    def _facing(self, mask: int) -> list[Sequence[int]]:
        """One of each two partners, a register's worth at a time."""
        holder = {place: each.places for each in self._registers for place in each.places}
        if mask not in holder[0]:
            return [own for _, own in self._registers if min(own) < min(holder[own[0] ^ mask])]
        # Partners share a register, so two registers trade halves. The bit that was compared last moves in.
        outside = [1 << bit for bit in range(self._size.bit_length() - 1) if 1 << bit not in holder[0]]
        step = next((bit for bit in outside if bit > mask), outside[-1])
        pairs = ((own, holder[own[0] ^ step]) for _, own in self._registers)
        return [self._first_halves(mask, *pair) for pair in pairs if min(pair[0]) < min(pair[1])]

    def _first_halves(self, mask: int, *pair: tuple[int, ...]) -> list[int]:
        """In an order that one instruction gives: zipped within segments, or else one after the other."""
        apart = pair[0].index(pair[0][0] ^ mask)
        width, places = max(self._segment, 1 << apart.bit_length()), list[int]()
        for start in range(0, self._lanes, width):
            halves = [
                [place for place in own[start : start + width] if own.index(place) < own.index(place ^ mask)]
                for own in pair
            ]
            places += chain(*(zip(*halves, strict=True) if 2 * apart == self._segment else halves))
        return places
