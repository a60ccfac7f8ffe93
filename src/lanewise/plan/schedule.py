"""How a nest's loops run, and the record of a plan's decisions, which can be printed and forced."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Literal, Protocol, TypeAlias, TypeVar

from lanewise.errors import ArgumentError
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Read
from lanewise.ir.index import ONE, Axis, Index, at_least
from lanewise.ir.printer import format_index

Kind: TypeAlias = Literal[
    "tile",  # the outer loop of a split. On a reduction's axis, the totals wait in memory between its turns.
    "serial",
    "unroll",  # and jam: the copies share their reductions' loops and their loads
    "vector",
    "horizontal",  # each lane's reductions run along their own axes, and are finished together
    "transpose",  # what lies along this axis is computed along it, and transposed in registers
]
Tail: TypeAlias = Literal[
    "mask",  # idle lanes touch no memory, and spare copies repeat the last position. It is always legal.
    "shift",  # the last turn steps back to end with the axis. The nest mustn't read what it writes.
    "overlap",  # likewise, but each of a turn's registers steps back alone. The extent must be known.
]


@frozen
class Loop:
    axis: Axis
    kind: Kind = "serial"
    factor: Index = ONE  # positions in a tile or a register, or copies
    unroll: int = 1  # registers in a turn, which are a reduction's accumulators
    tail: Tail = "mask"
    ahead: Mapping[Buffer, Index] = field(default_factory=dict)  # bytes, by which their reads are prefetched

    @property
    def step(self) -> Index:
        return self.factor * self.unroll

    @property
    def has_lanes(self) -> bool:
        return self.kind in ("vector", "horizontal")

    @property
    def is_whole(self) -> bool:
        """Whether one turn covers the axis."""
        return self.axis.extent == self.step or at_least(self.factor, self.axis.extent)

    @property
    def is_unrolled(self) -> bool:
        """In full."""
        return self.kind == "unroll" and self.axis.extent == self.factor

    def described(self, name: str) -> str:
        size = format_index(self.factor) + (f" x {self.unroll}" if self.unroll > 1 else "")
        return (
            name
            if self.kind == "serial"
            else f"{name} {self.kind}({size}{'' if self.tail == 'mask' else ', ' + self.tail})"
        )


@frozen
class Schedule:
    loops: tuple[Loop, ...] = ()  # the outermost first
    reductions: tuple[Loop, ...] = ()  # along the last axis of each
    later: tuple[Read, ...] = ()  # what the next row will touch, to be prefetched
    reciprocals: frozenset[Expr] = frozenset()  # the divisors that are inverted, outside the lanes' loop

    @property
    def lanes(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.has_lanes), None)

    def described(self, name: Callable[[Axis], str]) -> str:
        parts = (
            ", ".join(loop.described(name(loop.axis)) for loop in each)
            for each in (self.loops, self.reductions)
        )
        return "; reducing ".join(parts).removesuffix("; reducing ").removeprefix("; ") or "once"


class Priced(Protocol):
    @property
    def cycles(self) -> float: ...

    @property
    def label(self) -> str: ...


Candidate = TypeVar("Candidate", bound=Priced)


class Decisions:
    """Every choice of a build, in order. Printed, each is a line of its number and its candidate's label.

    `forced` has some such lines, or else is a seed by which to choose at random. With `*` for its number, a
    line is for any decision that has a label with that text in it. The rest go by cost.
    """

    def __init__(self, forced: str | int | None = None) -> None:
        self.made: list[tuple[Priced, Sequence[Priced]]] = []  # each with all its candidates
        self._random = random.Random(forced) if isinstance(forced, int) else None
        lines = [line.partition(":") for line in (forced if isinstance(forced, str) else "").splitlines()]
        self._forced = {number.strip(): label.strip() for number, _, label in lines}
        self._wanted = [label.strip() for number, _, label in lines if number.strip() == "*"]
        self.wants_all = bool(self._random or self._wanted)  # even the candidates that can't be the cheapest

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        if len(candidates) == 1:
            return candidates[0]
        left, number = [self._random.choice(candidates)] if self._random else candidates, len(self.made)
        for text in self._wanted:
            left = [each for each in left if text in each.label] or left
        if (label := self._forced.get(str(number))) and not (
            left := [each for each in candidates if each.label == label]
        ):
            raise ArgumentError(
                "\n  ".join(
                    [f"Decision {number} can't be {label!r}, but:", *(each.label for each in candidates)]
                )
            )
        self.made.append((chosen := min(left, key=lambda each: each.cycles), candidates))
        return chosen

    def __str__(self) -> str:
        return "\n".join(f"{number}: {chosen.label}" for number, (chosen, _) in enumerate(self.made))
