"""Lists whose length changes while the kernel runs.

The list stays the object that it was. Its first item is a `Prefix`, which stands for all that is in memory.
`append` adds to it as ever, and any other use moves those later items to memory first.
"""

from __future__ import annotations

import copy
import operator
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.errors import BoundsError, UnsupportedError
from lanewise.ir.expr import const, position
from lanewise.ir.failures import DomainError
from lanewise.ir.index import ZERO, Index, as_index, locals_in
from lanewise.ir.types import boolean
from lanewise.trace.array import Array, aliasing
from lanewise.trace.binding import checked_position
from lanewise.trace.flow.columns import ITEM, Arrays, Column, Length, Numbers, misfit
from lanewise.trace.flow.scalars import kinds_of
from lanewise.trace.lessons import Listed, Retrace
from lanewise.trace.memory import Move, make
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Number, from_data, from_index, is_moving, to_index
from lanewise.trace.source import located, unsupported, user_line
from lanewise.trace.table import Function, Traceable, call
from lanewise.trace.value import of_data, of_scalar
from lanewise.trace.watch.reader import reader

QUEUE = "queue"
FEW_ARRAYS = 1  # a longer list of arrays is unrolled over, rather than copied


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

    is_table = False  # several lists have a stretch of it each, and so can't change their lengths

    def __init__(self, key: Hashable, samples: Sequence[Any], first_local: int) -> None:
        """Locals from `first_local` on may differ from item to item."""
        key = self.key = Listed(key, tuple(kinds_of(part) or part.dtype for part in parts_of(samples[0])))
        self.is_queue = QUEUE in recording().lessons.columns[key]  # items leave from its front too
        self.kind: Any = type(samples[0]) if isinstance(samples[0], tuple | list) else None
        self.columns: list[Column] = []
        for number, parts in enumerate(zip(*map(parts_of, samples), strict=False)):
            kinds = [kind for part in parts for kind in kinds_of(part)]
            own = key, number
            self.columns.append(
                Numbers(own, kinds) if kinds_of(parts[0]) else Arrays(own, parts[0], first_local)
            )
        self.mark = Array(of_scalar(const(False, boolean)))  # the twin of each array that is copied in

    def another(self) -> Storage:
        """For the same items, with memory of its own."""
        other = copy.copy(self)
        other.columns, other.mark = (
            [column.another() for column in self.columns],
            Array(self.mark.contents.value),
        )
        return other

    @property
    def empty(self) -> Length:
        return Length(ZERO, (ZERO,) * len(self.columns))

    def note_copies(self, item: Any) -> None:
        if isinstance(item, list):
            reader().copied[id(item)] = item
        for part in parts_of(item):
            if isinstance(part, Array) and not part.scalar and part.frozen != ITEM:
                if recording().lessons.overlapping and part.owner.key is not None:
                    raise aliasing("Keeping in a list")  # a write to any other input may change it
                self.mark.pair_with(part.owner, self.key)

    def become_queue(self) -> None:
        if any(isinstance(column, Arrays) and column.is_ragged for column in self.columns):
            raise misfit()
        if not self.is_queue:
            recording().lessons.columns[self.key].add(QUEUE)
            raise Retrace

    def filled(self, items: Sequence[Any]) -> tuple[list[Move], Length]:
        """With the items of a list, whose first may be a `Prefix`."""
        moves, (count, rows, gone) = list[Move](), self.empty
        if items and isinstance(first := items[0], Prefix):
            items, (count, rows, gone) = items[1:], first.extent
            if first.storage.is_queue:
                self.become_queue()
            if first.storage is not self:
                if self.is_table or first.storage.is_table:  # a copy wouldn't be the row itself
                    raise misfit()
                if (first.storage.kind, len(first.storage.columns)) != (self.kind, len(self.columns)):
                    raise misfit()
                self.mark.pair_with(first.storage.mark, self.key)
                for column, other, own in zip(self.columns, first.storage.columns, rows, strict=True):
                    moves += column.copied(other, count, own)
        if not items:
            return moves, Length(count, rows, gone)
        if self.is_table:
            raise unsupported(
                "Changing a row of a list of lists that has a run-time index", "Use a 2-D array."
            )
        for item in items:
            parts = parts_of(item)
            if (type(item) if parts is item else None, len(parts)) != (self.kind, len(self.columns)):
                raise misfit()
            self.note_copies(item)
        columns = zip(self.columns, zip(*map(parts_of, items), strict=True), rows, strict=True)
        added = [column.extended(parts, count, own) for column, parts, own in columns]
        moves += [move for some, _ in added for move in some]
        return moves, Length(count + len(items), tuple(own for _, own in added), gone)


class Prefix(Traceable):
    def __init__(self, storage: Storage, extent: Length) -> None:
        self.storage, self.extent = storage, extent

    def __deepcopy__(self, _: object) -> Prefix:
        """It is given only lists that `mirrored` has just copied."""
        return self

    def constant(self, use: str, fix: str) -> Any:
        raise _misuse()


def is_growing(item: Any) -> bool:
    return type(item) in (list, deque) and bool(item) and type(item[0]) is Prefix


def refill(holder: Any, items: Sequence[Any]) -> None:
    if not isinstance(holder, deque):
        holder[:] = items
    elif deque.__len__(holder) == len(items):  # its iterators go on
        for at, item in enumerate(items):
            deque.__setitem__(holder, at, item)
    else:
        deque.clear(holder)
        deque.extend(holder, items)


def in_memory(items: Any) -> Growing:
    """For a run-time index. The kernel's own list moves there, and stays."""
    growing = Growing(items if type(items) in (list, deque) else list(items))
    growing.move_to_memory()
    return growing


def picked(items: Sequence[Any], key: Any) -> Any:
    """`items[key]`, for a run-time index."""
    from lanewise.trace.flow.tables import is_table, row_of  # which builds on this module

    if is_table(items) and not any(map(reader().is_outer, items)):
        return row_of(items, key)
    if not are_alike_numbers(items):
        return in_memory(list(items))[key]
    (kind,) = kinds_of(items[0])
    is_known = not any(issubclass(each, Traceable) for each in set(map(type, items)))
    table = (
        Array(of_data(np.array(items, kind.dtype))) if is_known else call(np.array, list(items), kind.dtype)
    )
    item = table[key]
    return Number(item.value.at(())) if kind.is_python else item


def are_alike_numbers(items: Sequence[Any]) -> bool:
    if not items or len(kinds := kinds_of(items[0])) != 1:
        return False
    if (types := set(map(type, items))) in ({bool}, {float}, {int}):
        return types != {int} or -(2**63) < min(items) <= max(items) < 2**63
    return all(kinds_of(item) == kinds and (type(item) is not int or abs(item) < 2**63) for item in items)


class Growing(Traceable):
    """The stand-in for a list or a deque that `is_growing`, or that may come to."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    @property
    def storage(self) -> Storage:
        self.move_to_memory()
        prefix: Prefix = self.holder[0]
        return prefix.storage

    def move_to_memory(self) -> None:
        items = list(self.holder)
        if is_growing(items):
            storage = items[0].storage
        elif not items:
            raise BoundsError(located("The list is empty."))
        elif all(map(can_be_item, items)) and not (
            len(items) > FEW_ARRAYS and not kinds_of(parts_of(items[0])[0])
        ):
            storage, recording().lessons.has_choice = Storage(user_line(), items, 0), True
        else:
            raise unsupported(
                "A run-time index into a list that doesn't hold numbers", "Stack them in one array."
            )
        if len(items) > is_growing(items):
            moves, extent = storage.filled(items)
            make(moves)
            refill(self.holder, [Prefix(storage, extent)])

    @property
    def extent(self) -> Length:
        self.move_to_memory()
        prefix: Prefix = self.holder[0]
        return prefix.extent

    @property
    def count(self) -> Index:
        return self.extent.items - self.extent.gone if is_growing(self.holder) else as_index(len(self.holder))

    @property
    def length(self) -> Any:
        count = self.count
        if locals_in(count):
            sizes().note(count, ">=")
        return from_index(count)

    def constant(self, use: str, fix: str) -> Any:
        raise _misuse()

    def operate(self, ufunc: Function, *operands: Any) -> Any:
        if any(isinstance(operand, Array) for operand in operands):
            return call(ufunc, *operands)
        if ufunc is not np.add or not all(type(getattr(each, "holder", each)) is list for each in operands):
            raise _misuse()
        return _methods().joined(*operands)

    def update(self, ufunc: Function, other: Any) -> Any:
        if ufunc is not np.add:
            raise _misuse()
        _methods().method(self, "extend")(other)
        return self.holder

    def __copy__(self, _: object = None) -> Any:
        return _methods().method(self, "copy")()

    __deepcopy__ = __copy__

    def __iter__(self) -> Iterator[Any]:
        raise _misuse()

    def __bool__(self) -> bool:
        return bool(self.length)

    def __len__(self) -> int:
        raise _misuse()

    def _is_plain(self, key: Any) -> bool:
        return not is_growing(self.holder) and not is_moving(key)

    def _position(self, key: Any) -> Index:
        count, gone, value = self.count, self.extent.gone, from_data(key)
        if value is not None:
            return gone + checked_position(value, count)
        index = to_index(key)
        if index.value is None and not sizes().holds(index):
            return gone + checked_position(position(index), count)
        index += count if (index.value or 0) < 0 else 0
        for margin in index, count - 1 - index:
            sizes().require(margin, ">=", "A list index is out of range.", BoundsError)
        return gone + index

    def copy_of(self, key: Any) -> Any:
        """An item, which if it is a list isn't the one that Python would give."""
        if self._is_plain(key):
            return self.holder[key]
        at, kind = self._position(key), self.storage.kind
        self.storage.mark.require_current()
        parts = [column.item(at) for column in self.storage.columns]
        for part in parts:
            if isinstance(part, Array) and not part.scalar:  # to Python it is the array that was put in
                part.listed = self.storage.key
                for twin in self.storage.mark.twins.arrays:
                    twin.twins = twin.twins.adding(part, frozenset([self.storage.key]))
        return parts[0] if kind is None else getattr(kind, "_make", kind)(parts)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _methods().sliced(self, key)
        if not self._is_plain(key) and self.storage.kind is list:
            raise unsupported("Taking a list from a list that is in memory", "Use tuples, or an array.")
        return self.copy_of(key)

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, slice):
            raise _misuse()
        if self._is_plain(key):
            self.holder[key] = item
            return
        at, columns, parts = self._position(key), self.storage.columns, parts_of(item)
        if len(parts) != len(columns) or any(isinstance(each, Arrays) and each.is_ragged for each in columns):
            raise misfit()
        make(
            [
                move
                for pair in zip(columns, parts, strict=True)
                for move in pair[0].appended(pair[1], at, ZERO)[0]
            ]
        )
        self.storage.note_copies(item)

    def __delitem__(self, key: Any) -> None:
        if isinstance(key, slice):
            raise _misuse()
        _methods().pop(self, key)

    def append(self, item: Any) -> None:
        self.holder.append(item)

    def drop_last(self) -> None:
        if not is_growing(self.holder):
            del self.holder[-1]
            return
        count = self.extent.items - 1
        self._cut(
            Length(count, tuple(each.rows_before(count) for each in self.storage.columns), self.extent.gone)
        )

    def drop_first(self) -> None:
        if not is_growing(self.holder):
            del self.holder[0]
            return
        self.storage.become_queue()
        self._cut(self.extent._replace(gone=self.extent.gone + 1))

    def clear(self) -> None:
        if is_growing(self.holder) and self.storage.is_table:
            raise misfit()
        self.holder.clear()

    def _cut(self, extent: Length) -> None:
        if self.storage.is_table:
            raise misfit()
        refill(self.holder, [Prefix(self.storage, extent)])

    def compact(self) -> Growing:
        return Growing(self[:]) if self.storage.is_queue else self

    def as_array(self, dtype: Any = None) -> Array:
        self.storage.mark.require_current()
        count, rows, _ = self.extent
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
        count, rows, _ = self.extent
        return [column.as_result(count, own) for column, own in zip(self.storage.columns, rows, strict=True)]

    def intercept(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """NumPy takes it as an array."""
        is_first = bool(arguments) and arguments[0] is self
        if is_first and function is len:
            return self.length
        if self.storage.is_queue:
            return call(function, *_swapped(arguments, self, self.compact()), **keywords)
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
        keywords = {key: _swapped(part, self, array) for key, part in keywords.items()}
        return call(function, *_swapped(arguments, self, array), **keywords)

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


def _swapped(part: Any, old: Growing, new: Any) -> Any:
    return (
        type(part)(_swapped(each, old, new) for each in part)
        if type(part) in (list, tuple)
        else new
        if part is old
        else part
    )


def _methods() -> Any:
    from lanewise.trace.flow import methods  # which are loops over this class

    return methods
