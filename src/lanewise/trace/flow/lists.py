"""Lists whose length changes while the kernel runs.

The list stays the object that it was. Its first item is a `Prefix`, which stands for all that is in memory.
`append` adds to it as ever, and any other use moves those later items to memory first.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.errors import BoundsError, UnsupportedError
from lanewise.ir.expr import const, position
from lanewise.ir.failures import DomainError
from lanewise.ir.index import ZERO, Index, locals_in
from lanewise.ir.types import boolean
from lanewise.trace.array import Array
from lanewise.trace.binding import checked_position
from lanewise.trace.flow.columns import Arrays, Column, Length, Numbers, misfit
from lanewise.trace.flow.scalars import kinds_of
from lanewise.trace.memory import Move, make
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Integer, Number, from_data, from_index, to_index
from lanewise.trace.source import unsupported, user_line
from lanewise.trace.table import Function, Traceable, call
from lanewise.trace.value import of_scalar


def _misuse() -> UnsupportedError:
    return unsupported(
        "This use of a list whose length changes while the kernel runs",
        "Make an array of it first, with np.array or np.stack.",
    )


def parts_of(item: Any) -> Sequence[Any]:
    return item if isinstance(item, tuple | list) else [item]


def can_be_item(item: Any) -> bool:
    return bool(parts_of(item)) and all(isinstance(part, Array) or kinds_of(part) for part in parts_of(item))


class Storage:
    """A column for each part of an item, which may be a tuple."""

    def __init__(self, key: Hashable, samples: Sequence[Any], first_local: int) -> None:
        """Locals from `first_local` on may differ from item to item."""
        self.key = key
        self.kind: Any = type(samples[0]) if isinstance(samples[0], tuple | list) else None
        self.columns: list[Column] = []
        for number, parts in enumerate(zip(*map(parts_of, samples), strict=False)):
            kinds = [kind for part in parts for kind in kinds_of(part)]
            own = key, number
            self.columns.append(
                Numbers(own, kinds) if kinds_of(parts[0]) else Arrays(own, parts[0], first_local)
            )
        self.mark = Array(of_scalar(const(False, boolean)))  # the twin of each array that is copied in

    @property
    def empty(self) -> Length:
        return Length(ZERO, (ZERO,) * len(self.columns))

    def filled(self, items: Sequence[Any]) -> tuple[list[Move], Length]:
        """With the items of a list, whose first may be a `Prefix`."""
        moves, (count, rows) = list[Move](), self.empty
        if items and isinstance(first := items[0], Prefix):
            items, (count, rows) = items[1:], first.extent
            if first.storage is not self:
                if (first.storage.kind, len(first.storage.columns)) != (self.kind, len(self.columns)):
                    raise misfit()
                self.mark.pair_with(first.storage.mark, self.key)
                for column, other, own in zip(self.columns, first.storage.columns, rows, strict=True):
                    moves += column.copied(other, count, own)
        for item in items:
            parts = parts_of(item)
            if (type(item) if parts is item else None, len(parts)) != (self.kind, len(self.columns)):
                raise misfit()
            added = [
                column.appended(part, count, own)
                for column, part, own in zip(self.columns, parts, rows, strict=True)
            ]
            moves += [move for some, _ in added for move in some]
            count, rows = count + 1, tuple(own for _, own in added)
            for part in parts:
                if isinstance(part, Array) and not part.scalar:
                    self.mark.pair_with(part.owner, self.key)
        return moves, Length(count, rows)


class Prefix(Traceable):
    def __init__(self, storage: Storage, extent: Length) -> None:
        self.storage, self.extent = storage, extent

    def constant(self, use: str, fix: str) -> Any:
        raise _misuse()


def is_growing(item: object) -> bool:
    return type(item) is list and bool(item) and type(item[0]) is Prefix


def is_moving(key: Any) -> bool:
    """Whether it is an index that changes while the kernel runs."""
    return bool(locals_in(key.index)) if isinstance(key, Integer) else from_data(key) is not None


def in_memory(items: Sequence[Any]) -> Growing:
    """For a run-time index. The kernel's own list of numbers moves there, and stays."""
    holder = items if type(items) is list else list(items)
    if not holder or not all(map(can_be_item, holder)) or not all(map(kinds_of, parts_of(holder[0]))):
        raise unsupported(
            "A run-time index into a list that doesn't hold numbers", "Stack them in one array."
        )
    storage = Storage(user_line(), holder, 0)
    moves, extent = storage.filled(holder)
    make(moves)
    holder[:] = [Prefix(storage, extent)]
    recording().lessons.has_choice = True
    return Growing(holder)


def picked(items: Sequence[Any], key: Any) -> Any:
    """`items[key]`, for a run-time index."""
    kinds = {kinds_of(item) for item in items}
    if len(kinds) != 1 or len(own := kinds.pop()) != 1:
        return in_memory(list(items))[key]
    item = call(np.array, list(items), own[0].dtype)[key]
    return Number(item.value.at(())) if own[0].is_python else item


class Growing(Traceable):
    """The stand-in for a list that `is_growing`."""

    def __init__(self, holder: list[Any]) -> None:
        self.holder = holder
        self.storage: Storage = holder[0].storage

    @property
    def extent(self) -> Length:
        if len(self.holder) > 1:
            moves, extent = self.storage.filled(self.holder)
            make(moves)
            self._cut(extent)
        prefix: Prefix = self.holder[0]
        return prefix.extent

    @property
    def count(self) -> Index:
        return self.extent.items

    @property
    def length(self) -> Any:
        return from_index(self.extent.items)

    def constant(self, use: str, fix: str) -> Any:
        raise _misuse()

    def operate(self, ufunc: Function, *operands: Any) -> Any:
        if any(isinstance(operand, Array) for operand in operands):
            return call(ufunc, *operands)
        raise _misuse()

    def update(self, ufunc: Function, other: Any) -> Any:
        if ufunc is not np.add or type(other) not in (list, tuple):
            raise _misuse()
        self.holder += other
        return self.holder

    def __iter__(self) -> Iterator[Any]:
        raise _misuse()

    def __bool__(self) -> bool:
        return bool(self.length)

    def __len__(self) -> int:
        raise _misuse()

    def _position(self, key: Any) -> Index:
        if isinstance(key, slice):
            raise _misuse()
        count, value = self.count, from_data(key)
        if value is not None:
            return checked_position(value, count)
        index = to_index(key)
        if index.value is None and not sizes().holds(index):
            return checked_position(position(index), count)
        index += count if (index.value or 0) < 0 else 0
        for margin in index, count - 1 - index:
            sizes().require(margin, ">=", "A list index is out of range.", BoundsError)
        return index

    def __getitem__(self, key: Any) -> Any:
        at, kind = self._position(key), self.storage.kind
        if kind is list:
            raise unsupported("Taking a list from a list whose length changes", "Append tuples.")
        self.storage.mark.require_current()
        parts = [column.item(at) for column in self.storage.columns]
        return parts[0] if kind is None else tuple.__new__(kind, parts)

    def __setitem__(self, key: Any, item: Any) -> None:
        at, columns, parts = self._position(key), self.storage.columns, parts_of(item)
        if len(parts) != len(columns) or not all(isinstance(column, Numbers) for column in columns):
            raise unsupported("Replacing an array in a list by a run-time index", "Use one array.")
        make(
            [
                move
                for column, part in zip(columns, parts, strict=True)
                for move in column.appended(part, at, ZERO)[0]
            ]
        )

    def pop(self, key: Any = -1) -> Any:
        if type(key) is not int or key != -1:
            raise unsupported("Popping another item than the last of a list that changes", "Keep an index.")
        item, count = self[-1], self.extent.items - 1
        self._cut(Length(count, tuple(column.rows_before(count) for column in self.storage.columns)))
        return item

    def append(self, item: Any) -> None:
        self.holder.append(item)

    def extend(self, items: Any) -> None:
        self.holder.extend(items)

    def method(self, name: str) -> Any:
        if name not in ("append", "extend", "pop", "clear"):
            raise _misuse()
        return getattr(self, name)

    def clear(self) -> None:
        self._cut(self.storage.empty)

    def _cut(self, extent: Length) -> None:
        self.holder[:] = [Prefix(self.storage, extent)]

    def as_array(self, dtype: Any = None) -> Array:
        self.storage.mark.require_current()
        count, rows = self.extent
        if self.storage.kind or isinstance(self.storage.columns[0], Arrays):
            problem = "An array of a list that turns out empty has another shape, and can't be compiled."
            sizes().require(count - 1, ">=", problem, UnsupportedError)
        arrays = [
            column.stacked(count, own, dtype) for column, own in zip(self.storage.columns, rows, strict=True)
        ]
        return arrays[0] if self.storage.kind is None else call(np.stack, arrays, 1)

    def as_result(self) -> list[tuple[Function, list[Array]]]:
        """For each column, what makes a sequence of some arrays once the kernel has run."""
        self.storage.mark.require_current()
        count, rows = self.extent
        return [column.as_result(count, own) for column, own in zip(self.storage.columns, rows, strict=True)]

    def intercept(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """NumPy takes it as an array."""
        is_first = bool(arguments) and arguments[0] is self
        if is_first and function is len:
            return self.length
        if is_first and function in _JOINERS:
            sizes().require(self.extent.items - 1, ">=", "There is no array to join.", DomainError)
            return self._joined(function, *arguments[1:], **keywords)
        if getattr(function, "__module__", None) == "builtins" or (function is operator.getitem and is_first):
            raise _misuse()
        dtype = None
        if is_first and function in (np.array, np.asarray):
            given = arguments[1] if len(arguments) > 1 else keywords.get("dtype")
            dtype = None if given is None else np.dtype(given)
        array = self.as_array(dtype)

        def swapped(part: Any) -> Any:
            return (
                type(part)(map(swapped, part))
                if type(part) in (list, tuple)
                else array
                if part is self
                else part
            )

        return call(function, *swapped(arguments), **{key: swapped(part) for key, part in keywords.items()})

    def _joined(self, function: Function, axis: Any = 0) -> Any:
        column = self.storage.columns[0]
        ndim = len(column.shape) + column.is_ragged if isinstance(column, Arrays) else 0
        ndim += self.storage.kind is not None
        if function is np.stack or (function is np.column_stack and ndim == 1):
            return call(np.moveaxis, self.as_array(), 0, axis if function is np.stack else 1).copy()
        if ndim < (2 if function is np.vstack else 1) and function is not np.concatenate:
            array = self.as_array()
            return array[:, None] if function is np.vstack and not ndim else array
        axis = {np.vstack: 0, np.hstack: min(ndim - 1, 1), np.column_stack: 1}.get(function, axis)
        axis = np.lib.array_utils.normalize_axis_index(axis, ndim)
        if axis == 0 and isinstance(column, Arrays) and self.storage.kind is None:
            self.storage.mark.require_current()
            return column.joined(self.extent.items, self.extent.rows[0]).copy()
        array = call(np.moveaxis, self.as_array(), 0, axis)
        shape = array.shape
        return array.copy().reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


_JOINERS = (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)
