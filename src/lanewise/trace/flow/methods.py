"""The methods of lists and deques, `heapq` and `bisect`, for items or lengths that come at run time.

Each is a loop over what a `Growing` can do by itself: its length, an index, `append` and `pop`.
"""

from __future__ import annotations

import bisect
import functools
import heapq
import operator
from collections import deque
from collections.abc import Sequence
from typing import Any

from lanewise.trace.flow.columns import Numbers
from lanewise.trace.flow.library import steered, xp
from lanewise.trace.flow.lists import Growing, in_memory, is_growing
from lanewise.trace.flow.tests import compared, truth
from lanewise.trace.source import unsupported
from lanewise.trace.table import Function

_precedes = functools.partial(compared, operator.lt)


@steered
def _taken(items: Growing, positions: Any) -> list[Any]:
    return [items.copy_of(at) for at in positions]


def sliced(items: Growing, key: slice) -> list[Any]:
    return _taken(items, xp.arange(items.length)[key])


def _copy(items: Growing) -> list[Any]:
    return sliced(items, slice(None))


@steered
def extend(items: Growing, others: Any) -> None:
    if isinstance(others, Growing):
        for at in range(len(others)):
            items.append(others.copy_of(at))
    else:
        for other in others:
            items.append(other)


def joined(*lists: Any) -> list[Any]:
    result: list[Any] = []
    for each in lists:
        extend(Growing(result), each)
    return result


@steered
def _replace_all(items: Growing, others: list[Any]) -> None:
    items.clear()
    extend(items, Growing(others))


def _reverse(items: Growing) -> None:
    _replace_all(items, sliced(items, slice(None, None, -1)))


@steered
def _within(items: Growing, at: Any) -> Any:
    """As the end of a slice."""
    return max(int(at) + len(items), 0) if at < 0 else min(int(at), len(items))


@steered
def _insert(items: Growing, at: Any, item: Any) -> None:
    count, at = len(items), _within(items, at)
    items.append(item)
    for place in range(count, at, -1):
        items[place] = items.copy_of(place - 1)
    items[at] = item


@steered
def _pop_inside(items: Growing, at: Any) -> Any:
    item = items[at]
    for place in range(at + len(items) if at < 0 else at, len(items) - 1):
        items[place] = items.copy_of(place + 1)
    items.drop_last()
    return item


def pop(items: Growing, at: Any = -1) -> Any:
    if type(at) is not int or at not in (0, -1):
        return _pop_inside(items, at)
    item = items[at]
    (items.drop_last if at else items.drop_first)()
    return item


@steered
def _find(items: Growing, item: Any, *ends: Any) -> Any:
    start = _within(items, ends[0]) if ends else 0
    stop = _within(items, ends[1]) if len(ends) > 1 else len(items)
    for at in range(start, stop):
        if compared(operator.eq, items.copy_of(at), item):
            return at
    return -1


@steered
def _index(items: Growing, item: Any, *ends: Any) -> Any:
    at = _find(items, item, *ends)
    if at < 0:
        raise ValueError("The item is not in the list.")
    return at


def _remove(items: Growing, item: Any) -> None:
    pop(items, _index(items, item))


def contains(items: Growing, item: Any) -> Any:
    return truth(_find(items, item) >= 0)


@steered
def _count(items: Growing, item: Any) -> Any:
    total = 0
    for at in range(len(items)):
        total += compared(operator.eq, items.copy_of(at), item)
    return total


@steered
def _append(items: Growing, item: Any) -> None:
    items.append(item)
    longest = getattr(items.holder, "maxlen", None)
    if longest is not None and len(items) > longest:
        items.drop_first()


@steered
def _keys(items: Growing, key: Function) -> list[Any]:
    return [key(items.copy_of(at)) for at in range(len(items))]


def in_order(items: Growing, *, key: Function | None = None, reverse: bool = False) -> list[Any]:
    """A stable sort, as Python's is."""
    ranks = items.holder if key is None else _keys(items, key)
    if not ranks:
        return []
    keys = Growing(ranks) if is_growing(ranks) else in_memory(list(ranks))
    keys = Growing(_copy(keys)) if keys.storage.is_queue else keys
    columns, count = keys.storage.columns, keys.count
    numbers = [column for column in columns if isinstance(column, Numbers)]
    if len(numbers) < len(columns):
        raise unsupported("Sorting by arrays", "Give a `key` that is a number, or a tuple of them.")
    step = -1 if reverse else 1
    arrays = [column.stacked(count, count, column.dtype)[::step] for column in numbers]
    order = xp.lexsort(arrays[::-1])
    return _taken(items, keys.length - 1 - order[::-1] if reverse else order)


METHODS: dict[str, Function] = {
    "append": _append,
    "extend": extend,
    "insert": _insert,
    "appendleft": lambda items, item: _insert(items, 0, item),
    "pop": pop,
    "popleft": lambda items: pop(items, 0),
    "remove": _remove,
    "clear": Growing.clear,
    "index": _index,
    "count": _count,
    "copy": _copy,
    "reverse": _reverse,
    "sort": lambda items, **how: _replace_all(items, in_order(items, **how)),
}


def method(items: Growing, name: str) -> Function:
    is_bounded = isinstance(items.holder, deque) and items.holder.maxlen is not None
    is_row = is_growing(items.holder) and items.storage.is_table
    if (
        name not in (("index", "count", "copy") if is_row else METHODS)
        or (isinstance(items.holder, deque) and name == "copy")
        or (is_bounded and name in ("extend", "insert", "appendleft"))
    ):
        return items.constant("", "")  # type: ignore[no-any-return]
    return functools.partial(METHODS[name], items)


# The heap's moves are those that `heapq` documents, so that items that tie come out in its order.


@steered
def _rise(heap: Growing, top: Any, at: Any, item: Any) -> None:
    while at > top:
        parent = heap.copy_of((at - 1) >> 1)
        if not _precedes(item, parent):
            break
        heap[at] = parent
        at = (at - 1) >> 1
    heap[at] = item


@steered
def _sink(heap: Growing, top: Any, item: Any) -> None:
    """The lesser children move up all the way, and the item rises from the leaf that they leave."""
    at, count = top, len(heap)
    while (child := 2 * at + 1) < count:
        if child + 1 < count and not _precedes(heap.copy_of(child), heap.copy_of(child + 1)):
            child += 1
        heap[at] = heap.copy_of(child)
        at = child
    _rise(heap, top, at, item)


def _push(heap: Growing, item: Any) -> None:
    heap.append(item)
    heap.move_to_memory()
    _rise(heap, 0, heap.length - 1, item)


@steered
def _pop_least(heap: Growing) -> Any:
    heap.move_to_memory()
    least, last = heap[0], pop(heap)
    if len(heap):
        _sink(heap, 0, last)
    return least


def _replace_least(heap: Growing, item: Any) -> Any:
    heap.move_to_memory()
    least = heap[0]
    _sink(heap, 0, item)
    return least


@steered
def _push_and_pop(heap: Growing, item: Any) -> Any:
    return _replace_least(heap, item) if len(heap) and _precedes(heap[0], item) else item


@steered
def _heapify(heap: Growing) -> None:
    heap.move_to_memory()
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap.copy_of(top))


@steered
def _bisect(items: Sequence[Any], item: Any, lo: Any = 0, hi: Any = None, *, to_right: bool) -> Any:
    low, high = int(lo), len(items) if hi is None else int(hi)
    while low < high:
        middle = (low + high) >> 1
        goes_below = _precedes(item, items[middle]) if to_right else not _precedes(items[middle], item)
        if goes_below:
            high = middle
        else:
            low = middle + 1
    return low


def _insort(items: Growing, item: Any, *ends: Any, to_right: bool) -> None:
    _insert(items, _bisect(items, item, *ends, to_right=to_right), item)  # type: ignore[arg-type]


ON_LISTS: dict[Function, Function] = {
    heapq.heappush: _push,
    heapq.heappop: _pop_least,
    heapq.heapreplace: _replace_least,
    heapq.heappushpop: _push_and_pop,
    heapq.heapify: _heapify,
    bisect.insort_left: functools.partial(_insort, to_right=False),
    bisect.insort_right: functools.partial(_insort, to_right=True),
}
SEARCHES: dict[Function, Function] = {
    bisect.bisect_left: functools.partial(_bisect, to_right=False),
    bisect.bisect_right: functools.partial(_bisect, to_right=True),
}
