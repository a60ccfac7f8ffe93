"""How often a kernel asks its context whether to stop.

A loop that may be long runs in tiles of about RATION statements, and polls between two tiles. A tile's
length follows from the sizes, so the turns count nothing, and a loop that turns out short never polls.

Even so, tiles would slow the loops along a short row. So where a row's length is known only at run time,
its tiles are switched off, and LLVM deletes them. A call whose rows are too long for that gives TOO_LONG
before it starts, and the runtime compiles the same IR with the switch on.
"""

from collections.abc import Iterator

from lanewise.frozen import frozen
from lanewise.ir.index import (
    ONE,
    VSCALE,
    ZERO,
    Index,
    Least,
    Quotient,
    as_index,
    ceil_div,
    greatest,
    interval,
    least,
    locals_in,
    total,
)
from lanewise.ir.loops import PATIENCE, Block, Fetch, For, InMode, Statement, Store

RATION = 1 << 20  # some 200 microseconds
MISS = 256  # what a vector costs whose lanes may each miss the caches
SWITCH = "@polls_in_rows"


def switch(*, on: bool) -> str:
    return f"{SWITCH} = private constant i1 {str(on).lower()}"


@frozen
class Tile:
    length: Index  # in positions on the loop's axis
    in_row: bool


class Polls:
    """For one entry point. A cost is about the most statements that something runs, in terms of the sizes.

    No loop counts for more than PATIENCE, so nothing overflows.
    """

    def __init__(self, body: Block) -> None:
        self.tiles: dict[For, Tile] = {}
        self.cost_of_rows = ZERO
        self._turns: dict[For, Index] = {}
        self._costs: dict[For, Index] = {}
        self._cost(body)
        self._place(body, nested=False, in_row=False)

    def _place(self, block: Block, *, nested: bool, in_row: bool) -> None:
        for loop in _loops(block):
            turns, turn = self._turns[loop], self._costs[loop]
            if interval(turns)[1] * interval(turn)[1] < RATION:
                continue
            if interval(turns)[1] <= 1:
                self._place(loop.body, nested=nested, in_row=in_row)
                continue
            starts_row = nested and not in_row and self._open_sizes(loop) == 1
            starts_row = starts_row and not locals_in(self._cost([loop]))  # unknown before the call starts
            if starts_row:
                self.cost_of_rows += self._cost([loop])
            self.tiles[loop] = Tile(loop.step * (as_index(RATION) // turn + 1), in_row or starts_row)
            self._place(loop.body, nested=True, in_row=in_row or starts_row)

    def _open_sizes(self, loop: For) -> int:
        """How many loops of unknown length lie one inside another, from this one in."""
        own = interval(self._turns[loop])[1] >= PATIENCE
        return own + max(map(self._open_sizes, _loops(loop.body)), default=0)

    def _cost(self, block: Block) -> Index:
        parts: list[Index | int] = [sum(map(_weight, block))]
        for each in block:
            if not isinstance(each, For):
                parts += map(self._cost, each.blocks)
                continue
            if each not in self._turns:
                self._turns[each] = _most_turns(each)
                self._costs[each] = least(self._cost(each.body) + 1, PATIENCE)
            parts.append(least(self._turns[each] * self._costs[each], PATIENCE))
        return total(parts)


def _loops(block: Block) -> Iterator[For]:
    """The outermost. Loops in a mode can't poll, since a signal's handler might use the same unit."""
    for each in block:
        if isinstance(each, For):
            yield each
        elif not isinstance(each, InMode):
            for inner in each.blocks:
                yield from _loops(inner)


def _weight(statement: Statement) -> int:
    return (
        MISS
        if isinstance(statement, Fetch | Store)
        and statement.address.extra
        and statement.address.known is None
        else 1
    )


def _most_turns(loop: For) -> Index:
    span, step = _most(_unscaled(loop.stop - loop.start)), int(max(interval(loop.step)[0], 1))
    return greatest(0, least(ceil_div(_unscaled(span), step), PATIENCE))


def _unscaled(index: Index) -> Index:
    """A vector's length has no upper bound, which would make a loop over its lanes seem long."""
    return index.replace(lambda atom: ONE if atom is VSCALE else None) if VSCALE in index.atoms() else index


def _most(index: Index) -> Index:
    """In sizes alone. `bounds` misses that `n - n // 8 * 8` and `min(i + 8, n) - i` are at most 8."""
    for atoms, factor in index.terms:
        match atoms:
            case [Quotient(dividend, divisor) as atom] if divisor.value and factor % divisor.value == 0:
                nearest = dividend if factor > 0 else dividend - divisor + 1
                return _most(index - atom.index * factor + nearest * (factor // divisor.value))
    for atoms, factor in index.terms:
        match atoms:
            case [Least(left, right) as both] if factor > 0 and both.axes:
                return least(*(_most(index + (side - both.index) * factor) for side in (left, right)))
    high = index.bounds[1]
    return as_index(PATIENCE**2) if high is None else high
