"""Python's `sum`, `min`, `max`, `any`, `all` and `list`, as loops that may run at run time.

A generator can't be traced on two paths. So a generator expression that one of these takes runs as a plain
function, which hands each item on where it would have yielded.
"""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable
from types import FunctionType, GeneratorType
from typing import Any

from lanewise.ir.failures import DomainError
from lanewise.trace.flow.cursors import Cursor, cursor_for, is_counted
from lanewise.trace.flow.library import steered
from lanewise.trace.flow.pauses import Eager
from lanewise.trace.flow.tests import negation, truth
from lanewise.trace.python import NO_ERROR, add_term, corrected, larger, smaller
from lanewise.trace.source import located
from lanewise.trace.state import MISSING
from lanewise.trace.table import Function

# Takes what the fold has so far, in a list that paths can restore and join, and an item. True to stop.
Take = Callable[[list[Any], Any], Any]


def is_foldable(items: Any) -> bool:
    return is_counted(items) or _eager(items) is not None


def _eager(items: Any) -> Eager | None:
    if type(items) is not GeneratorType or inspect.getgeneratorstate(items) != inspect.GEN_CREATED:
        return None
    return next((each for each in items.gi_code.co_consts if isinstance(each, Eager)), None)


def _fold(
    items: Any, state: list[Any], take: Take, prepare: Function, finish: Function = lambda state: state[0]
) -> Any:
    """`finish` runs on each path that ends the loop, before they are joined."""

    def sink(item: Any) -> Any:
        if item is not Eager:
            return take(state, prepare(item))
        result = finish(state)
        if result is not state:
            state.clear()
        return result

    if (eager := _eager(items)) is None:
        return _each(items, sink, state)
    referents = (each for each in gc.get_referents(items) if isinstance(each, FunctionType))
    function = next(each for each in referents if each.__code__ is items.gi_code)
    cursor: Cursor = cursor_for(items.gi_frame.f_locals[".0"])
    cursor.sink, cursor.sources = sink, (*cursor.sources, state)
    return FunctionType(eager.code, function.__globals__, None, None, function.__closure__)(cursor)


@steered
def _each(items: Any, sink: Function, state: list[Any]) -> Any:
    for item in items:
        if sink(item):
            break
    return sink(Eager)


def _add(state: list[Any], item: Any) -> bool:
    state[:] = add_term(*state, item)  # type: ignore[call-arg]
    return False


def _sum(prepare: Function, items: Any, /, start: Any = 0) -> Any:
    return _fold(items, [prepare(start), NO_ERROR], _add, prepare, lambda state: corrected(*state))


def _any(prepare: Function, items: Any, /) -> Any:
    return _fold(items, [False], _found, prepare)


def _all(prepare: Function, items: Any, /) -> Any:
    return negation(_fold(items, [False], _found, lambda item: negation(prepare(item))))


def _found(state: list[Any], item: Any) -> Any:
    state[0] = truth(item)
    return state[0]


def _list(_: Function, items: Any, /) -> Any:
    return _fold(items, [], list.append, lambda item: item, lambda state: state)


@steered
def _keep_better(state: list[Any], item: Any, rank: Any, *, is_max: bool) -> None:
    if state[0] is MISSING or (rank > state[1] if is_max else rank < state[1]):
        state[:] = item, rank


def _extreme(of_two: Function) -> Function:
    def extreme(prepare: Function, items: Any, /, *, key: Any = None, default: Any = MISSING) -> Any:
        def take(state: list[Any], item: Any) -> None:
            if key is not None:
                _keep_better(state, item, key(item), is_max=of_two is larger)
            else:
                state[0] = item if state[0] is MISSING else of_two(state[0], item)

        def finish(state: list[Any]) -> Any:
            if state[0] is MISSING and default is MISSING:
                raise DomainError(located("min() and max() need at least one item."))
            return default if state[0] is MISSING else state[0]

        return _fold(items, [MISSING, None], take, prepare if key is None else lambda item: item, finish)

    return extreme


FOLDS: dict[Function, Function] = {sum: _sum, any: _any, all: _all, list: _list}
FOLDS |= {min: _extreme(smaller), max: _extreme(larger)}
