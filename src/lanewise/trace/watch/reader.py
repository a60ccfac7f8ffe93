"""Records each read of an outer object, which is one that was there before the call.

The kernel's own objects need no record, and it may change them. An outer one is known by how it was reached.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar, copy_context
from types import BuiltinFunctionType, CodeType, FunctionType, MethodWrapperType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.trace.patterns import Placeholder
from lanewise.trace.source import unsupported
from lanewise.trace.state import MISSING, Equals, Fetch, Is, OfType, Shared, Step, atom_key, is_atom, itself

if TYPE_CHECKING:
    from lanewise.trace.watch.captures import Captures

_SINGULAR = (type, ModuleType, enum.Enum, np.ufunc)  # always outer, and known by identity
_NUMPY_FUNCTION = type(np.sum)


class Reach(enum.IntEnum):
    """How the kernel came by a value."""

    CAPTURED = 0  # through a function, a class or a module
    HELD = 1  # from an argument or `self`, through an attribute
    PASSED = 2  # from an argument, through tuples, lists and dicts alone


class Reader:
    def __init__(self, function: object, arguments: Sequence[Any], captures: Captures) -> None:
        self.captures = captures
        self.values: list[Any] = [function, *arguments]  # holding them keeps their ids from reuse
        self.steps: list[Step] = []
        self.paths: list[Hashable] = list(range(len(self.values)))  # name the places from trace to trace
        self.names = ["constant"] * len(self.values)
        self.reaches = [Reach.HELD, *[Reach.PASSED] * len(arguments)]
        self.lent: dict[FunctionType, CodeType] = {}  # the user's own code, where ours has taken its place
        self.loaded: Any = MISSING  # what the variable that is being loaded gives
        self.silences = 0  # the blocks of `catch_warnings` that are open
        self._places: dict[int, int] = {id(function): 0}
        self._fetched: dict[Hashable, int] = {}
        self._done: set[Hashable] = set()

    def take_hooks_back(self) -> None:
        for function, code in self.lent.items():
            function.__code__ = code

    def is_first(self, *what: Hashable) -> bool:
        is_new = what not in self._done
        self._done.add(what)
        return is_new

    def place_of(self, item: object) -> int | None:
        """None for the kernel's own objects, and for atoms."""
        if id(item) not in self._places and isinstance(item, _SINGULAR):
            self.fix(item)
        return self._places.get(id(item))

    def is_outer(self, item: object) -> bool:
        return id(item) in self._places or isinstance(item, _SINGULAR)

    def reach_of(self, item: object) -> Reach:
        return self.reaches[self._places[id(item)]] if id(item) in self._places else Reach.CAPTURED

    def require_own(self, item: object, change: str) -> None:
        if self.is_outer(item):
            raise effect(change)

    def fix(self, item: object, name: str = "") -> int:
        """The place of an outer object, which is taken as given if it has none yet."""
        if id(item) not in self._places:
            path = item.__qualname__ if isinstance(item, type | FunctionType) else name
            self._places[id(item)] = self._append(Fetch(0, itself, (item,)), item, path, "constant")
            self.reaches.append(Reach.CAPTURED)
        return self._places[id(item)]

    def fetch(self, holder: object, function: Callable[..., Any], *arguments: Any) -> int:
        """The place of `function(holder, *arguments)`, of which nothing is expected yet."""
        source, key = self.fix(holder), atom_key(arguments)
        if (source, function, key) not in self._fetched:
            step = Fetch(source, function, arguments)
            names = (each for each in arguments if isinstance(each, str) and each != "cell_contents")
            name = next(names, self.names[source])
            path = self.paths[source], function, key
            self._fetched[source, function, key] = self._append(step, step.value(self.values), path, name)
            self.reaches.append(min(self.reaches[source], _reach_through(holder, function)))
        return self._fetched[source, function, key]

    def read(self, holder: object, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.take(self.fetch(holder, function, *arguments))

    def read_number_too(self, holder: object, function: Callable[..., Any], *arguments: Any) -> Any:
        """The same, but a number that keeps changing comes as a stand-in."""
        place = self.fetch(holder, function, *arguments)
        number = self.captures.number(self, place)
        return self.take(place) if number is None else number

    def take(self, place: int) -> Any:
        """The value at a place. Later calls must find there one that will do as well."""
        value = self.values[place]
        if not self.is_first("take", place):
            return value
        if value is MISSING or value is None or isinstance(value, (bool, _NUMPY_FUNCTION, *_SINGULAR)):
            self.steps.append(Is(place, value))
        elif is_atom(value):
            self.steps.append(Equals(place, value))
        elif (first := self._places.setdefault(id(value), place)) != place:
            self.steps.append(Shared(place, first, expected=True))
        elif isinstance(value, BuiltinFunctionType | MethodWrapperType):
            self._take_builtin(place, value)
        elif isinstance(value, Placeholder):
            self.steps.append(OfType(place, value.kind))
        else:
            self.steps.append(OfType(place, type(value)))
            if isinstance(value, int | float | complex | str | bytes):  # a subclass of one
                self.pin(value)
        return value

    def pin(self, item: object) -> None:
        """Later calls must have this very object."""
        place = self.place_of(item)
        if place is not None and self.is_first("pin", place):
            self.steps.append(Is(place, item))

    def _take_builtin(self, place: int, function: Any) -> None:
        if isinstance(function.__self__, ModuleType | None):
            self.steps.append(Is(place, function))
        else:  # each lookup of a method makes a new one
            self.steps.append(OfType(place, type(function)))
            self.read(function, getattr, "__qualname__")
            self.read(function, getattr, "__self__")

    def _append(self, step: Fetch, value: object, path: Hashable, name: str) -> int:
        self.steps.append(step)
        self.values.append(value)
        self.paths.append(path)
        self.names.append(name if name.isidentifier() and name.isascii() else "constant")
        return len(self.values) - 1


def _reach_through(holder: object, function: object) -> Reach:
    if isinstance(holder, (FunctionType, *_SINGULAR)):
        return Reach.CAPTURED
    is_entry = isinstance(holder, list | dict) and function not in (getattr, object.__getattribute__)
    return Reach.PASSED if is_entry or isinstance(holder, tuple) else Reach.HELD


def effect(change: str) -> Exception:
    return unsupported(change, "It would happen once, and not at each call. Do it outside the kernel.")


def impurity(use: str) -> Exception:
    fix = "It would run once, and not at each call. Do it outside the kernel, and pass in what it gives."
    return unsupported(use, fix)


READER: ContextVar[Reader | None] = ContextVar("reader", default=None)  # None where nothing is watched


def reader() -> Reader:
    active = READER.get()
    assert active is not None
    return active


def unwatched(function: Callable[..., Any], *arguments: Any) -> Any:
    """For what Python itself runs only once, such as the filling of a cache."""
    context = copy_context()
    context.run(READER.set, None)
    return context.run(function, *arguments)
