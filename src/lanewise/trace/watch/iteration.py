"""The built-in iterators, as cursors where a loop over them could run at run time."""

from __future__ import annotations

import bisect
import heapq
import itertools
from typing import Any

import numpy as np

from lanewise.trace.array import Array
from lanewise.trace.flow import cursors
from lanewise.trace.flow.folds import FOLDS, first, is_foldable, is_search
from lanewise.trace.flow.lists import Growing, is_growing
from lanewise.trace.flow.tests import is_steering, needs_a_run, truth
from lanewise.trace.table import Function
from lanewise.trace.watch.calls import REPLACEMENTS, callback, foreign
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.objects import contents, current, iterable, use, value
from lanewise.trace.watch.reader import reader


def _counted_if_it_can_be(plain: Function, counted: Function) -> Function:
    def iterate(*arguments: Any, **keywords: Any) -> Any:
        items = list(map(iterable, arguments))
        sequences = items[:1] if plain is enumerate else items
        are_distinct = len({id(each) for each in items if isinstance(each, cursors.Cursor)}) == sum(
            isinstance(each, cursors.Cursor) for each in items
        )
        if sequences and are_distinct and is_steering() and all(map(cursors.is_counted, sequences)):
            return counted(*items, **keywords)
        return plain(*map(use, items), **keywords)

    return iterate


def _product(*items: Any, repeat: int = 1) -> Any:
    if any(isinstance(each, cursors.Cursor) for each in items) or not items or repeat < 1:
        return itertools.product(*map(use, items), repeat=repeat)
    return _counted_if_it_can_be(itertools.product, cursors.new_product)(*items * repeat)


def _ndindex(*shape: Any) -> Any:
    sizes = value(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)
    return _product(*map(cursors.new_range, sizes))


def _bool(item: Any = False, /) -> Any:
    return truth(contents(item)) if is_steering() else bool(contents(item))


def _folding(function: Function) -> Function:
    def fold(*arguments: Any, **keywords: Any) -> Any:
        items = iterable(arguments[0]) if len(arguments) in (1, 1 + (function is sum)) else None
        is_whole = function is list and isinstance(items, Array)  # whose rows are wanted one by one
        if function in (min, max) and is_steering():
            options = items if len(arguments) == 1 else arguments
            if type(options) in (list, tuple) and _are_ranked_at_run_time(options, keywords.get("key")):
                return FOLDS[function](value, options, **_with_callback(keywords))
        if (
            is_whole
            or not is_steering()
            or not is_foldable(items)
            or (type(items) in (range, tuple, list) and not keywords)
        ):
            return foreign(function, *arguments, **keywords)
        return FOLDS[function](value, items, *arguments[1:], **_with_callback(keywords))

    return fold


def _with_callback(keywords: dict[str, Any]) -> dict[str, Any]:
    return keywords | ({"key": callback(keywords["key"])} if keywords.get("key") else {})


def _are_ranked_at_run_time(options: Any, key: Any) -> bool:
    """Whether `min` and `max` have to branch, and can't just select."""
    return bool(options) and (key is not None or (isinstance(options[0], tuple) and needs_a_run(options)))


def _next(items: Any, /, *default: Any) -> Any:
    return first(items, *default) if is_steering() and is_search(items) else foreign(next, items, *default)


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """As Python sorts, unless that would branch on run-time values."""
    from lanewise.trace.flow.methods import in_order

    how: dict[str, Any] = {"key": key and callback(key), "reverse": reverse}
    if not is_steering() or not (is_foldable(iterable(items)) or type(items) in (list, tuple)):
        return foreign(sorted, items, key=key, reverse=reverse)
    listed = FOLDS[list](value, iterable(items)) if is_foldable(iterable(items)) else list(current(items))
    if not is_growing(listed) and not needs_a_run(list(map(how["key"], listed[:1])) if key else listed):
        return foreign(sorted, listed, key=key, reverse=reverse)
    return in_order(Growing(listed), **how)


def _on_a_list(function: Function) -> Function:
    """For `heapq` and `bisect`."""

    def run(items: Any, /, *arguments: Any, **keywords: Any) -> Any:
        is_ours = (
            is_steering() and "key" not in keywords and (type(items) is list or isinstance(use(items), Array))
        )
        if not is_ours or not (
            needs_a_run([items, arguments]) or is_array(items) or isinstance(items, Array)
        ):
            return foreign(function, items, *arguments, **keywords)
        from lanewise.trace.flow.methods import ON_LISTS, SEARCHES

        if function in ON_LISTS:
            reader().require_own(items, f"{function.__name__} on a list that outlives the call")
            return ON_LISTS[function](Growing(items), *map(value, arguments), **keywords)
        searched = (
            Growing(items if is_growing(items) else list(current(items)))
            if type(items) is list
            else use(items)
        )
        return SEARCHES[function](searched, *map(value, arguments), **keywords)

    return run


_ON_LISTS = [getattr(heapq, f"heap{name}") for name in ("push", "pop", "replace", "pushpop", "ify")]
_ON_LISTS += [bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right]

REPLACEMENTS |= {function: _on_a_list(function) for function in _ON_LISTS}
REPLACEMENTS |= {function: _folding(function) for function in FOLDS}
REPLACEMENTS |= {
    bool: _bool,
    next: _next,
    sorted: _sorted,
    range: lambda *ends: cursors.new_range(*map(value, ends)),
    enumerate: _counted_if_it_can_be(enumerate, cursors.new_enumerate),
    reversed: _counted_if_it_can_be(reversed, cursors.new_reversed),
    zip: _counted_if_it_can_be(zip, cursors.new_zip),
    itertools.product: _product,
    np.ndindex: _ndindex,
}
