"""The built-in functions and methods that look at types, attributes and entries."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
from abc import ABCMeta
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from lanewise.trace.choices import Choice
from lanewise.trace.flow.lists import in_memory, is_growing, picked
from lanewise.trace.scalars import is_moving
from lanewise.trace.source import unsupported
from lanewise.trace.state import MISSING, entry, is_atom
from lanewise.trace.table import SUBSCRIPTED, Function, Traceable, call, constants_of
from lanewise.trace.watch.attributes import attribute, before_assigning, plain_attribute
from lanewise.trace.watch.calls import METHOD_REPLACEMENTS, REPLACEMENTS, callee, repeated
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.functions import inherited, lend_to_methods
from lanewise.trace.watch.kinds import are_identical, example
from lanewise.trace.watch.libraries import CONTAINERS, is_users, is_users_class
from lanewise.trace.watch.lookups import lookup
from lanewise.trace.watch.objects import current, pairs, use, value
from lanewise.trace.watch.reader import reader, unwatched
from lanewise.trace.watch.rebinding import can_rebind, can_rebind_entry, set_attribute, set_entry, set_plainly

F = TypeVar("F", bound=Function)

# They must be called from the user's frame, and read nothing that isn't noted elsewhere.
REPLACEMENTS |= {each: each for each in (super, locals, builtins.__build_class__)}
REPLACEMENTS |= {operator.is_: are_identical, operator.is_not: lambda *pair: not are_identical(*pair)}


def replaces(*functions: Any) -> Callable[[F], F]:
    def register(replacement: F) -> F:
        REPLACEMENTS.update(dict.fromkeys(functions, replacement))
        return replacement

    return register


@replaces(type)
def _type(item: Any, /, *others: Any, **keywords: Any) -> type:
    return type(item, *others, **keywords) if others else type(example(item))


@replaces(isinstance)
def is_instance(item: Any, kinds: Any, /) -> bool:
    if (
        isinstance(item, Choice)
        and len(answers := {is_instance(each, kinds) for _, each in item.options}) == 1
    ):
        return answers.pop()
    lend_to_methods(type(kinds), ["__instancecheck__"])
    active, real = reader(), example(item)
    for kind in use(kinds) if type(kinds) is tuple else [kinds]:
        if isinstance(kind, ABCMeta) and is_users_class(kind):  # an attribute or a registration may decide
            asked = (real, isinstance) if active.is_outer(real) else (type(real), issubclass)
            unwatched(active.read, *asked, kind)
    return isinstance(real, use(kinds))


@replaces(callable)
def _callable(item: Any, /) -> Any:
    return reader().read(item, callable) if reader().is_outer(item) else callable(item)


@replaces(np.isscalar)
def _is_scalar(element: Any) -> bool:
    return np.isscalar(example(element))


@replaces(np.iterable)
def _is_iterable(y: Any) -> bool:
    return bool(getattr(y, "ndim", 0)) if isinstance(y, Traceable) else np.iterable(use(y))


@replaces(getattr)
def _getattr(item: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return attribute(item, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


@replaces(hasattr)
def _hasattr(item: Any, name: str, /) -> bool:
    if isinstance(item, Traceable) or is_array(item):
        return hasattr(type(example(item)), name) or hasattr(example(item), name)
    absent = object()
    return _getattr(item, name, absent) is not absent


def _assigning(function: Function) -> Function:
    def assign(item: Any, name: str, /, *new: Any) -> Any:
        if new and can_rebind(item):
            return (set_attribute if function is setattr else set_plainly)(item, name, *new)
        before_assigning(item, name)
        return function(item, name, *new)

    return assign


REPLACEMENTS |= {each: _assigning(each) for each in (setattr, delattr)}
for _base in (object, type):
    METHOD_REPLACEMENTS[_base, "__getattribute__"] = plain_attribute
    for _name in ("__setattr__", "__delattr__"):
        METHOD_REPLACEMENTS[_base, _name] = _assigning(getattr(_base, _name))


@replaces(vars)
def _vars(*items: Any) -> Any:
    return attribute(items[0], "__dict__") if items else sys._getframe(1).f_locals


@replaces(globals)
def _globals() -> dict[str, Any]:
    namespace = sys._getframe(1).f_globals
    reader().fix(namespace)
    return namespace


@replaces(id)
def _id(item: object, /) -> int:
    if isinstance(item, Traceable) or not reader().is_outer(item):
        raise unsupported("id() of something that each call makes or is given", "Use `is`.")
    reader().pin(item)
    return id(item)


@replaces(len)
def _len(item: Any, /) -> Any:
    if type(item) in CONTAINERS and not is_growing(item):
        item = current(item) if reader().slots_in(item) else item
        return reader().read(item, len) if reader().is_outer(item) else len(item)
    item = use(item)
    return call(len, item) if isinstance(item, Traceable) else len(item)


def looked_up(mapping: dict[Any, Any], key: Any) -> Any:
    """An entry, or MISSING. The others may change without a new trace."""
    active = reader()
    if not active.is_outer(mapping):
        return entry(mapping, value(key))
    key = constants_of(value(key), "A key that is a run-time value")
    hash(key)
    if not is_atom(key) and not active.is_outer(key):
        return entry(current(mapping), key)
    active.pin(key)
    return active.read_number_too(mapping, entry, key)


def _get(mapping: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    found = looked_up(mapping, key)
    return default if found is MISSING else found


def _update(mapping: dict[Any, Any], /, *others: Any, **keywords: Any) -> None:
    if not can_rebind_entry(mapping, None):
        reader().require_own(mapping, f"`update` on a {type(mapping).__name__} that outlives the call")
        return dict.update(mapping, *map(pairs, others), **keywords)
    for key, new in dict(*map(pairs, others), **keywords).items():
        set_entry(mapping, key, new)
    return None


def _setdefault(mapping: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if (found := looked_up(mapping, key)) is not MISSING:
        return found
    if can_rebind_entry(mapping, None):
        set_entry(mapping, key, default)
        return default
    reader().require_own(mapping, f"`setdefault` on a {type(mapping).__name__} that outlives the call")
    return dict.setdefault(mapping, value(key), default)


def _getter(get: Callable[[Any, Any], Any]) -> Function:
    """For an `attrgetter` or an `itemgetter`."""

    def call_it(getter: Any, item: Any, /) -> Any:
        reader().pin(getter)
        found = tuple(get(item, key) for key in getter.__reduce__()[1])
        return found[0] if len(found) == 1 else found

    return call_it


METHOD_REPLACEMENTS[operator.attrgetter, "__call__"] = _getter(
    lambda item, names: functools.reduce(attribute, names.split("."), item)
)
METHOD_REPLACEMENTS[dict, "setdefault"] = _setdefault
METHOD_REPLACEMENTS[dict, "get"] = _get
METHOD_REPLACEMENTS[dict, "update"] = _update


def _context_value(variable: ContextVar[Any], *default: Any) -> Any:
    found = reader().read(variable, ContextVar.get, MISSING)
    return found if found is not MISSING else default[0] if default else repeated(ContextVar.get, variable)


METHOD_REPLACEMENTS[ContextVar, "get"] = _context_value


@replaces(operator.getitem)
def item_of(container: Any, key: Any, /) -> Any:
    active, kind = reader(), type(container)
    if kind in SUBSCRIPTED:
        return call(SUBSCRIPTED[kind], value(key))
    if isinstance(container, dict) and inherited(kind, "__getitem__") is inherited(dict, "__getitem__"):
        if (found := looked_up(container, key)) is not MISSING:
            return found
        if getattr(container, "default_factory", None) and not is_users(inherited(kind, "__missing__")):
            active.require_own(container, "Adding a key to a defaultdict that outlives the call")
        lend_to_methods(kind, ["__missing__"])
        return container[key]
    if is_growing(container):
        return use(container)[value(key)]
    if kind in (list, tuple):
        key = value(key)
        if type(key) is slice and kind is list and any(map(is_moving, (key.start, key.stop, key.step))):
            return in_memory(list(current(container)))[key]
        if is_moving(key):
            return picked(current(container), key)
        if not active.is_outer(container):
            return container[key]
        if (
            type(key) is int
            and (found := active.read_number_too(container, operator.getitem, key)) is not MISSING
        ):
            return found
    if is_users(inherited(kind, "__getitem__")):
        return callee(attribute(container, "__getitem__"))(key)
    if looks_up := lookup(container, "__getitem__"):
        return looks_up(key)
    return current(container)[value(key)]


METHOD_REPLACEMENTS[operator.itemgetter, "__call__"] = _getter(item_of)
