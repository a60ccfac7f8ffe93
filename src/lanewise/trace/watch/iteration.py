"""The built-in iterators, as cursors where a loop over them could run at run time."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from lanewise.trace.array import Array
from lanewise.trace.flow import cursors
from lanewise.trace.flow.folds import FOLDS, is_foldable
from lanewise.trace.flow.tests import is_steering, truth
from lanewise.trace.table import Function
from lanewise.trace.watch.calls import REPLACEMENTS, callback, foreign
from lanewise.trace.watch.objects import contents, iterable, use, value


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
        if is_whole or not is_steering() or not is_foldable(items) or (type(items) is range and not keywords):
            return foreign(function, *arguments, **keywords)
        keywords |= {"key": callback(keywords["key"])} if keywords.get("key") else {}
        return FOLDS[function](value, items, *arguments[1:], **keywords)

    return fold


REPLACEMENTS |= {function: _folding(function) for function in FOLDS}
REPLACEMENTS |= {
    bool: _bool,
    range: lambda *ends: cursors.new_range(*map(value, ends)),
    enumerate: _counted_if_it_can_be(enumerate, cursors.new_enumerate),
    reversed: _counted_if_it_can_be(reversed, cursors.new_reversed),
    zip: _counted_if_it_can_be(zip, cursors.new_zip),
    itertools.product: _product,
    np.ndindex: _ndindex,
}
