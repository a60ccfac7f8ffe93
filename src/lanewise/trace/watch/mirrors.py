"""Copies of trees as the kernel now sees them, for library code that copies a tree without hooks."""

from __future__ import annotations

import copy
from collections import OrderedDict
from typing import Any

from lanewise.trace.flow.lists import Growing, is_growing
from lanewise.trace.state import MISSING, is_atom
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.libraries import PLAIN_BASES, is_plain_object
from lanewise.trace.watch.objects import current, slots_of, use
from lanewise.trace.watch.reader import reader


def plain_base(item: object) -> Any:
    return next(each for each in type(item).__mro__ if each in PLAIN_BASES)


def attributes_now(item: Any) -> list[tuple[str, Any]]:
    """Of a plain object: its slots, and then its `__dict__`."""

    def read(name: str) -> Any:
        if reader().is_outer(item):
            return reader().read(item, object.__getattribute__, name)
        try:
            return object.__getattribute__(item, name)
        except AttributeError:
            return MISSING

    slots = [(name, read(name)) for name in slots_of(type(item))]
    own = read("__dict__") if type(item).__dictoffset__ else {}
    return [pair for pair in (*slots, *current(own).items()) if pair[1] is not MISSING]


def mirrored(item: Any, *, deep: bool) -> Any:
    """It has what is bound anew. A deep one has stand-ins for arrays, and none of the original's nodes."""
    known: dict[int, tuple[object, object]] = {}

    def part(each: Any) -> Any:
        if not deep or is_atom(each):
            return each
        return use(each) if is_array(each) else node(each)

    def node(each: Any) -> Any:
        if id(each) in known:
            return known[id(each)][1]
        if not is_plain_object(each) or type(each) is object or hasattr(type(each), "__del__"):
            return each
        if is_growing(each):
            return known.setdefault(id(each), (each, copy.copy(Growing(each))))[1]
        base = plain_base(each)
        now = current(each) if isinstance(each, tuple | list | dict) else each
        items = [map(part, tuple.__iter__(now))] if base is tuple else []
        made = base.__new__(type(each), *items)
        known[id(each)] = each, made
        if base is list:
            list.extend(made, map(part, list.__iter__(now)))
        for key, entry in base.items(now) if base in (dict, OrderedDict) else ():
            base.__setitem__(made, key, part(entry))
        for name, attribute in attributes_now(each):
            object.__setattr__(made, name, part(attribute))
        return made

    return node(item)
