"""A list of lists of numbers, under a run-time index. The inner lists become the rows of one storage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.ir.index import ZERO, Index, as_index
from lanewise.trace.array import Array
from lanewise.trace.binding import bind
from lanewise.trace.flow.columns import Length
from lanewise.trace.flow.lists import Prefix, Storage, is_growing, refill
from lanewise.trace.flow.scalars import kinds_of
from lanewise.trace.memory import Move, make
from lanewise.trace.recording import recording
from lanewise.trace.scalars import to_index
from lanewise.trace.source import unsupported, user_line
from lanewise.trace.table import call


def is_row(items: Sequence[Any]) -> bool:
    return is_growing(items) and items[0].storage.is_table


def is_table(rows: Sequence[Any]) -> bool:
    return bool(rows) and all(type(row) is list and row and (is_row(row) or kinds_of(row[0])) for row in rows)


def filling(rows: Sequence[tuple[Prefix, Sequence[Any]]]) -> list[Move]:
    """Puts the numbers of plain lists where they belong. Neighbours go as one."""
    runs: list[tuple[Storage, Index, list[Any]]] = []
    for prefix, numbers in rows:
        if (
            not runs
            or runs[-1][0] is not prefix.storage
            or runs[-1][1] + len(runs[-1][2]) != prefix.extent.gone
        ):
            runs.append((prefix.storage, prefix.extent.gone, []))
        runs[-1][2].extend(numbers)
    return [
        move
        for storage, start, numbers in runs
        for move in storage.columns[0].extended(numbers, start, ZERO)[0]
    ]


def row_of(rows: Sequence[list[Any]], key: Any) -> list[Any]:
    if not any(map(is_row, rows)):
        _move_to_memory(list({id(row): row for row in rows}.values()))
    storage, extents = rows[0][0].storage if is_row(rows[0]) else None, []
    for row in rows:
        if (
            len(row) > 1
            or not is_row(row)
            or row[0].storage is not storage
            or row[0].extent.gone.value is None
        ):
            raise unsupported("A run-time index into lists that were made apart", "Use a 2-D array.")
        extents.append((row[0].extent.gone.value, row[0].extent.items.value))
    starts, stops = np.array(extents).T
    widths, end = set(stops - starts), int(stops.max())
    start = _size(starts, key, end)
    stop = start + int(widths.pop()) if len(widths) == 1 else _size(stops, key, end)
    return [Prefix(rows[0][0].storage, Length(stop, (ZERO,), start))]


def _size(sizes: Any, key: Any, end: int) -> Index:
    step = int(sizes[-1] - sizes[0]) // max(len(sizes) - 1, 1)
    if (sizes == sizes[0] + step * np.arange(len(sizes))).all():
        return to_index(call(np.arange, len(sizes))[key]) * step + int(sizes[0])
    chosen: Array = call(np.array, sizes)[key]
    return bind(chosen.value.at(()), 0, end)


def _move_to_memory(rows: Sequence[list[Any]]) -> None:
    storage, start = Storage(user_line(), rows[0][:1], 0), 0
    storage.is_table = storage.is_queue = recording().lessons.has_choice = True
    prefixes = [
        Prefix(storage, Length(as_index(start := start + len(row)), (ZERO,), as_index(start - len(row))))
        for row in rows
    ]
    make(filling(list(zip(prefixes, rows, strict=True))))
    for row, prefix in zip(rows, prefixes, strict=True):
        refill(row, [prefix])
