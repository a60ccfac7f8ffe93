"""One rank of each of many short rows, by a selection network. Each row then has a lane of its own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, takewhile

from lanewise.ir.expr import Expr, op
from lanewise.ir.index import as_index, at_least, product
from lanewise.ir.types import is_integer
from lanewise.trace.irregular.keys import from_key, reversible_key
from lanewise.trace.value import Place, Value, compute

LONGEST_ROW = 49  # a window of 7 x 7
FEW_ROWS = 8


def suits_a_network(rows: Value) -> bool:
    *outer, length = rows.shape
    return 0 < (length.value or 0) <= LONGEST_ROW and not at_least(FEW_ROWS, product(outer))


def of_rank(rows: Value, rank: int) -> Value:
    """As in a sort along the last axis. Comparisons that the rank doesn't depend on are never used."""
    *outer, length = rows.shape
    is_own_key = is_integer(rows.dtype)

    def element(place: Place) -> Expr:
        row = [rows.at((*place, as_index(at))) for at in range(length.value or 0)]
        keys = row if is_own_key else list(map(reversible_key, row))
        for low, high in _comparisons(len(keys)):
            keys[low], keys[high] = op("min", keys[low], keys[high]), op("max", keys[low], keys[high])
        return keys[rank] if is_own_key else from_key(keys[rank], rows.dtype)

    return compute("ranked", tuple(outer), element)


def _comparisons(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for run in takewhile(lambda run: run < length, (1 << bit for bit in count())):
        for gap in (run >> bit for bit in range(run.bit_length())):
            for start in range(gap % run, length - gap, 2 * gap):
                for low in range(start, min(start + gap, length - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
