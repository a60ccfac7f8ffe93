"""Iterators whose whole state is a position, so that a loop can run at run time, or on two paths."""

from __future__ import annotations

import copy
import gc
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import GeneratorType
from typing import Any, NamedTuple

from lanewise.errors import UnsupportedError
from lanewise.ir import expr
from lanewise.ir.expr import unravel
from lanewise.ir.failures import DomainError
from lanewise.ir.index import ONE, ZERO, Index, as_index, ceil_div, greatest, least, locals_in, product
from lanewise.ir.node import node
from lanewise.trace.array import Array
from lanewise.trace.assumptions import LARGEST_INDEX, LONGEST_AXIS, USUAL_INT
from lanewise.trace.binding import bind
from lanewise.trace.flow.budgets import MOST_TURNS
from lanewise.trace.flow.lists import Growing, are_alike_numbers, is_growing, picked
from lanewise.trace.flow.tests import is_steering
from lanewise.trace.lessons import Retrace
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import from_index, is_negative, to_index
from lanewise.trace.source import unsupported, user_line
from lanewise.trace.state import MISSING
from lanewise.trace.table import Traceable
from lanewise.trace.watch.libraries import DICT_VIEWS, is_users_class

FEW_NUMBERS = 4  # in a tuple, over which a loop is always unrolled


@node
class Items:
    count: Index  # which may be negative, if there are none
    at: Callable[[Index], Any]
    sources: tuple[Any, ...] = ()  # what the items come from
    growing: Growing | None = None  # whose length is the count, if the loop itself may change that


class Range:
    """A `range` with a run-time end. Whatever else than a loop looks at it gets the real thing."""

    def __init__(self, *ends: Any) -> None:
        self.ends = ends

    def real(self) -> range:
        return range(*map(operator.index, self.ends))


class Cursor:
    """`position` counts the items that are gone."""

    position = ZERO
    is_lent = False  # to another, such as an `enumerate`, so that its position is out of date
    has_more: bool | None = None  # the driver's answer for the next call
    sources: tuple[Any, ...] = ()
    sink: Callable[[Any], Any]  # for what the generator expression that it feeds would yield

    def __iter__(self) -> Cursor:
        return self

    def require_own(self) -> None:
        if self.is_lent:
            raise unsupported("Using an iterator both alone and inside another", "Make a list of it first.")


class Counted(Cursor):
    def __init__(self, items: Items) -> None:
        self.items, self.sources = items, items.sources

    @property
    def remaining(self) -> Index:
        self.require_own()
        count = self.items.count if self.items.growing is None else self.items.growing.count
        return sizes().simplify(count - self.position)

    def __next__(self) -> Any:
        has_more, self.has_more = self.has_more, None
        if has_more is None and locals_in(self.remaining):
            raise unsupported(
                "This use of something whose length changes while the kernel runs",
                "Use a `for` statement, or a list comprehension.",
            )
        if not (sizes().specialise(self.remaining) > 0 if has_more is None else has_more):
            raise StopIteration
        self.position += 1
        return self.items.at(self.position - 1)

    def __length_hint__(self) -> int:
        return max(self.remaining.value or 0, 0)


class _Draw(NamedTuple):
    item: Any  # MISSING at the end
    is_shared: bool  # whether another path may have it too
    contents: list[Any] | None  # of what it came from


class Drawn(Cursor):
    """Any other iterator. Each path sees the items that the first to get so far drew."""

    def __init__(self, iterable: Any) -> None:
        self._iterator, self.sources = iter(iterable), tuple(_sources(iterable))
        self.is_generator = type(self._iterator) is GeneratorType
        self._drawn: list[_Draw] = []
        self._containers = list(_containers(self._iterator))
        self.sources += tuple(self._containers)
        self._effects, self._length = recording().effects, sum(map(len, self._containers))
        self._line = user_line() if self._containers else None

    def __next__(self) -> Any:
        self.require_own()
        position = self.position.value
        assert position is not None
        now = self._contents()
        if position == len(self._drawn):
            steps = len(recording().steps)
            item = next(self._iterator, MISSING)
            is_shared = len(recording().steps) == steps and not self.is_generator
            self._drawn.append(_Draw(item, is_shared or item is MISSING, now))
        elif not self._drawn[position].is_shared:
            raise unsupported("Taking from one generator on two paths through the kernel", "Use a list.")
        item, _, then = self._drawn[position]
        if then is not now and then is not None and now is not None:
            taken = set(map(id, _sources(item)))
            changed = (old for old, new in zip(then, now, strict=False) if old is not new)
            if len(then) != len(now) or any(id(part) in taken for old in changed for part in _sources(old)):
                raise self._changed()
        if item is MISSING:
            raise StopIteration
        self.position += 1
        return item

    def _contents(self) -> list[Any] | None:
        """None until paths may have parted."""
        if recording().effects == self._effects and not any(map(is_growing, self._containers)):
            return None
        if sum(map(len, self._containers)) != self._length or any(map(is_growing, self._containers)):
            raise self._changed()
        parts = (dict.values(each) if isinstance(each, dict) else each for each in self._containers)
        return list(itertools.chain.from_iterable(parts))

    def _changed(self) -> BaseException:
        counted = recording().lessons.counted
        if self._line not in counted:
            counted.add(self._line)
            return Retrace()
        return unsupported(
            "Changing what this loop goes through, in a way that depends on data,", "Loop over its indices."
        )


def _containers(iterator: Any) -> Iterator[Any]:
    """Those that a built-in iterator looks into at each step."""
    if isinstance(iterator, itertools.chain):
        yield from (each for each in _sources(iterator) if isinstance(each, list | deque))
    elif isinstance(iterator, Iterator) and not isinstance(iterator, GeneratorType | Cursor):
        for part in () if is_users_class(type(iterator)) else gc.get_referents(iterator):
            if isinstance(part, list | deque | dict):
                yield part
            elif type(iterator) is not type(iter(())):
                for each in part if type(part) is tuple else [part]:
                    yield from _containers(each)


def _sources(iterable: Any) -> Iterator[Any]:
    if isinstance(iterable, GeneratorType):
        parts = list(iterable.gi_frame.f_locals.values()) if iterable.gi_frame else []
    elif type(iterable) is tuple or isinstance(iterable, DICT_VIEWS):
        parts = list(iterable)
    elif isinstance(iterable, Cursor):
        parts = list(iterable.sources)
    elif isinstance(iterable, Iterator):
        parts = [each for each in gc.get_referents(iterable) if not callable(each)]
    else:
        yield iterable
        return
    for part in parts:
        yield from _sources(part)


def cursor_for(iterable: Any) -> Any:
    if isinstance(iterable, Cursor) or not is_steering():
        return iterable
    return Counted(items_of(iterable)) if is_counted(iterable) else Drawn(iterable)


def may_roll(iterator: object) -> bool:
    return isinstance(iterator, Counted) and is_steering() and iterator.remaining.value not in (0, 1)


def is_counted(item: Any) -> bool:
    if type(item) is range:
        return all(abs(end) <= LARGEST_INDEX // 2 for end in (item.start, item.stop, item.step))
    if type(item) is list and (counted := recording().lessons.counted) and user_line() in counted:
        return True
    if type(item) in (tuple, list):  # a short list of the kernel's may change as it is looped over
        return len(item) > (FEW_NUMBERS if type(item) is tuple else MOST_TURNS) and are_alike_numbers(item)
    return isinstance(item, Range | Counted | Growing) or (isinstance(item, Array) and item.ndim > 0)


def items_of(item: Any) -> Items:
    match item:
        case range():
            return _of_range(*map(as_index, (item.start, item.stop, item.step)))
        case Range(ends=[stop]):
            return _of_range(ZERO, to_index(stop), ONE)
        case Range(ends=ends):
            return _of_range(*map(to_index, (*ends, 1)[:3]))
        case Counted(items=items, position=first):
            count, item.is_lent = item.remaining, True
            return Items(count, lambda at: items.at(first + at), items.sources)
        case tuple():
            return Items(as_index(len(item)), lambda at: _number_in(item, at), (item,))
        case list():
            return Items(as_index(len(item)), lambda at: _number_in(item, at), (item,), Growing(item))
        case Growing():
            return Items(item.count, lambda at: item[from_index(at)], (item.holder,), item)
    return Items(item.extents[0], lambda at: item[from_index(at)], (item,))


def _number_in(items: Any, at: Index) -> Any:
    if is_growing(items):
        return Growing(items)[from_index(at)]
    return picked(items, from_index(at)) if at.value is None else items[at.value]


def _of_range(start: Index, stop: Index, step: Index) -> Items:
    for end in start, stop, step:
        if not any(
            sizes().within(end, limit)
            for limit in (USUAL_INT if sizes().hints else LONGEST_AXIS, LARGEST_INDEX // 2)
        ):
            raise unsupported("A range whose ends may be beyond 2**61", "Use a `while` loop.")
    sizes().require(step, "!=", "A range's step can't be zero.", DomainError)
    if locals_in(step) and not sizes().holds(step) and not sizes().holds(-step):
        return _either_way(start, stop, step)
    sign = -1 if is_negative(step) else 1

    def at(position: Index) -> Any:
        item = start + position * step
        if locals_in(position) and step.value is None and sizes().reach(item) > LARGEST_INDEX // 2:
            return from_index(bind(expr.position(item), *((start, stop - 1), (stop + 1, start))[sign < 0]))
        if step != sign and locals_in(position):  # which no bound on a quotient shows
            sizes().note((stop - item) * sign - 1, ">=")
        return from_index(item)

    return Items(ceil_div((stop - start) * sign, step * sign), at)


def _either_way(start: Index, stop: Index, step: Index) -> Items:
    """Only the data tell whether it rises."""
    ends = least(start, stop), greatest(start, stop)
    rises, span, stride = expr.position(step) > 0, expr.position(stop - start), expr.position(step)
    length = bind(expr.op("max", expr.op("select", rises, span, -span), 0), 0, ends[1] - ends[0])
    count = ceil_div(length, bind(expr.op("select", rises, stride, -stride), 1, None))
    return Items(count, lambda at: from_index(bind(expr.position(start + at * step), *ends)))


def new_range(*ends: Any) -> Any:
    is_lazy = 1 <= len(ends) <= 3 and any(isinstance(end, Traceable) for end in ends) and is_steering()
    return Range(*ends) if is_lazy else range(*ends)


def new_enumerate(iterable: Any, start: Any = 0) -> Counted:
    items = _fixed(iterable)
    return Counted(replace(items, at=lambda at: (from_index(at) + start, items.at(at))))


def new_reversed(iterable: Any) -> Counted:
    items = _fixed(iterable)
    return Counted(replace(items, at=lambda at: items.at(items.count - 1 - at)))


def new_zip(*iterables: Any, strict: bool = False) -> Counted:
    parts = list(map(_fixed, iterables))
    for part in parts[1:] if strict else ():
        difference = greatest(part.count, 0) - greatest(parts[0].count, 0)
        sizes().require(difference, "==", "The arguments of zip() differ in length.", DomainError)
    count = least(*(part.count for part in parts))
    return Counted(Items(count, lambda at: tuple(part.at(at) for part in parts), _all_sources(parts)))


def new_product(*iterables: Any) -> Counted:
    parts = [_fixed(_taken_now(each)) for each in iterables]
    counts = [part.count if sizes().holds(part.count) else greatest(part.count, 0) for part in parts]

    def at(position: Index) -> tuple[Any, ...]:
        place = unravel(position, counts)
        for index, count in zip(place, counts, strict=True) if locals_in(position) else ():
            sizes().note(index, ">=")
            sizes().note(count - 1 - index, ">=")
        return tuple(itertools.starmap(operator.call, zip((part.at for part in parts), place, strict=True)))

    if not sizes().within(product(counts), LARGEST_INDEX):
        raise UnsupportedError("So many combinations can't be compiled.")
    return Counted(Items(product(counts), at, _all_sources(parts)))


def _taken_now(iterable: Any) -> Any:
    """`product` takes all the items at once. The rows of an array are views."""
    if isinstance(iterable, Growing):
        return Growing(copy.copy(iterable))
    is_vector = isinstance(iterable, Array) and iterable.ndim == 1
    return iterable.copy() if is_vector or type(iterable) is list else iterable


def _fixed(iterable: Any) -> Items:
    """Inside another iterator, a list's length is taken once."""
    items = items_of(iterable)
    if (growing := items.growing) is None:
        return items

    def at(position: Index) -> Any:
        problem = "Changing a list inside `enumerate`, `zip` or `reversed` of it can't be compiled."
        sizes().require(growing.count - items.count, "==", problem, UnsupportedError)
        return items.at(position)

    return Items(items.count, at, items.sources)


def _all_sources(parts: Sequence[Items]) -> tuple[Any, ...]:
    return tuple(source for part in parts for source in part.sources)
