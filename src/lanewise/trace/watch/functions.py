"""Puts hooks in the user's functions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from lanewise.trace.state import entry
from lanewise.trace.watch.bytecode import HOOKED, with_hooks
from lanewise.trace.watch.libraries import is_users
from lanewise.trace.watch.reader import READER, reader

HOOKS: dict[str, Callable[..., tuple[Any, ...]]] = {}

_hooked: WeakKeyDictionary[CodeType, dict[str, CodeType]] = WeakKeyDictionary()


class Hook:
    def __init__(self, name: str, detail: Any) -> None:
        self._function, self._detail = HOOKS[name], detail

    def __getitem__(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        return (operands if READER.get() is None else self._function(self._detail, *operands))[::-1]


def has_hooks(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is HOOKED


def _entered(function: FunctionType) -> CodeType:
    """Notes what an outer function brings with it, and gives its code with hooks."""
    active = reader()
    code = active.read(function, getattr, "__code__")
    if active.is_first("enter", id(function)):
        if code.co_names:
            active.read(function, getattr, "__globals__")
        if cells := function.__closure__:
            active.read(function, getattr, "__closure__")
            for number in range(len(cells)):
                active.read(cells, tuple.__getitem__, number)
        if function.__defaults__:
            for number in range(active.read(defaults := active.read(function, getattr, "__defaults__"), len)):
                active.read(defaults, tuple.__getitem__, number)
        if function.__kwdefaults__:
            for name in (keywords := active.read(function, getattr, "__kwdefaults__")):
                active.read(keywords, entry, name)
    by_file = _hooked.setdefault(code, {})  # equal code may come from two files
    if code.co_filename not in by_file:
        by_file[code.co_filename] = with_hooks(code, Hook)
    return by_file[code.co_filename]


def watched(function: FunctionType) -> FunctionType:
    """A copy with hooks. A function that the kernel defined has them already."""
    if has_hooks(function.__code__):
        return function
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    copy = FunctionType(_entered(function), *parts)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def lend_hooks(function: object) -> None:
    """For a function that the interpreter calls by itself, such as `__init__`, so that no copy would run.

    It has the hooks until the trace ends. They do nothing in other threads.
    """
    if isinstance(function, FunctionType) and is_users(function) and not has_hooks(function.__code__):
        code = _entered(function)
        reader().lent[function] = function.__code__
        function.__code__ = code


def inherited(kind: type, name: str) -> Any:
    """As it stands in the class, with no descriptor run."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def lend_to_methods(kind: type, names: Collection[str]) -> None:
    active = reader()
    for name in names:
        member = inherited(kind, name)
        if isinstance(member, property):
            member = active.read(kind, getattr, name)
            for part in ("fget", "fset", "fdel"):
                lend_hooks(active.read(member, getattr, part))
        elif is_users(getattr(member, "__func__", member) if isinstance(member, staticmethod) else member):
            lend_hooks(active.read(kind, getattr, name))
