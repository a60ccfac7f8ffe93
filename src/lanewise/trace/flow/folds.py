"""Python's `sum`, `min`, `max`, `any`, `all` and `list`, as loops that may run at run time.

A generator can't be traced on two paths. So a generator expression that one of these takes runs as a plain
function, which hands each item on where it would have yielded.
"""

from __future__ import annotations

import dis
import gc
import inspect
import operator
from collections.abc import Callable
from types import FunctionType, GeneratorType
from typing import Any

from lanewise.ir.failures import DomainError
from lanewise.trace.flow.cursors import Cursor, cursor_for, is_counted
from lanewise.trace.flow.library import steered
from lanewise.trace.flow.pauses import Eager
from lanewise.trace.flow.tests import compared, needs_a_run, negation, truth
from lanewise.trace.python import NO_ERROR, add_term, corrected, larger, smaller
from lanewise.trace.recording import recording
from lanewise.trace.source import located
from lanewise.trace.state import MISSING
from lanewise.trace.table import Function
from lanewise.trace.watch import opcodes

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
        return _spending(items, _each, sink, state)
    referents = (each for each in gc.get_referents(items) if isinstance(each, FunctionType))
    function = next(each for each in referents if each.__code__ is items.gi_code)
    cursor: Cursor = cursor_for(items.gi_frame.f_locals[".0"])
    cursor.sink, cursor.sources = sink, (*cursor.sources, state)
    return _spending(cursor, FunctionType(eager.code, function.__globals__, None, None, function.__closure__))


def _spending(items: Any, loop: Function, *arguments: Any) -> Any:
    """Paths may leave an iterator at different items, so nothing else may take from it."""
    effects = recording().effects
    result = loop(items, *arguments)
    if isinstance(items, Cursor) and recording().effects != effects:
        items.is_lent = True
    return result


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


def is_search(items: Any) -> bool:
    """Whether `next` can fold it: a generator expression with a test, whose whole state is one cursor."""
    if _eager(items) is None:
        return False
    names = [each.opname for each in dis.get_instructions(items.gi_code)]
    return names.count("FOR_ITER") == 1 and not opcodes.TESTS.keys().isdisjoint(names)


def first(items: Any, default: Any = MISSING, /) -> Any:
    def take(state: list[Any], item: Any) -> bool:
        state[0] = item
        return True

    return _fold(items, [default], take, lambda item: item, _present)


@steered
def _present(state: list[Any]) -> Any:
    if state[0] is MISSING:
        raise StopIteration
    return state[0]


@steered
def _keep_better(state: list[Any], item: Any, rank: Any, *, is_max: bool) -> None:
    relation = operator.gt if is_max else operator.lt
    compare = compared if needs_a_run([rank, state[1]]) else operator.call
    if state[0] is MISSING or compare(relation, rank, state[1]):
        state[:] = item, rank


def _extreme(of_two: Function) -> Function:
    def extreme(prepare: Function, items: Any, /, *, key: Any = None, default: Any = MISSING) -> Any:
        def take(state: list[Any], item: Any) -> None:
            if key is not None or isinstance(item, tuple):
                _keep_better(state, item, item if key is None else key(item), is_max=of_two is larger)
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
