"""Binding an outer object's attribute or entry anew. Each call does that when its program has run."""

from __future__ import annotations

import operator
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from lanewise.trace.array import Array
from lanewise.trace.recording import recording
from lanewise.trace.state import MISSING, OfType, atom_key, entry, is_atom
from lanewise.trace.table import constants_of
from lanewise.trace.watch.attributes import attribute, before_assigning, lookup_for
from lanewise.trace.watch.calls import callee
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.functions import inherited
from lanewise.trace.watch.libraries import REBINDABLE, is_plain_object, is_users
from lanewise.trace.watch.objects import value
from lanewise.trace.watch.reader import Slot, effect, reader


class Target:
    """Takes the place of an outer object in `item.name = new`."""

    def __init__(self, item: object) -> None:
        object.__setattr__(self, "item", item)

    def __setattr__(self, name: str, new: Any) -> None:
        set_attribute(vars(self)["item"], name, new)

    def __delattr__(self, name: str) -> None:
        before_assigning(vars(self)["item"], name)


def can_rebind(item: object) -> bool:
    return reader().is_outer(item) and is_plain_object(item)


def set_attribute(item: Any, name: str, new: Any) -> None:
    setter = reader().read(type(item), getattr, "__setattr__")
    if not is_users(setter):
        reader().pin(setter)
    is_plain = setter is object.__setattr__ or setter is SimpleNamespace.__setattr__
    (set_plainly if is_plain else callee(setter))(item, name, new)


def set_plainly(item: Any, name: str, new: Any) -> None:
    """`object.__setattr__`."""
    active, kind = reader(), type(item)
    member = inherited(kind, name)
    if isinstance(member, property) and is_users(member.fset):
        callee(active.read(active.read(kind, getattr, name), getattr, "fset"))(item, new)
    elif is_users(inherited(type(member), "__set__")):
        callee(attribute(active.read(kind, inherited, name), "__set__"))(item, new)
    elif isinstance(member, MemberDescriptorType) or (
        _has_plain_dict(item) and not hasattr(member, "__set__")
    ):
        if not is_users(inherited(type(member), "__get__")) and active.is_first("member", id(kind), name):
            place = active.fetch(kind, getattr, name)  # the class may gain a property
            active.steps.append(OfType(place, type(active.values[place])))
        _bind(Slot.of(item, lookup_for(item), name), new)
    elif member is None and not kind.__dictoffset__:
        raise AttributeError(f"'{kind.__name__}' object has no attribute '{name}'")
    else:
        raise effect(f"Assigning to the attribute `{name}` of an object that outlives the call")


def _has_plain_dict(item: object) -> bool:
    return bool(type(item).__dictoffset__) and type(object.__getattribute__(item, "__dict__")) is dict


def can_rebind_entry(container: Any, key: object) -> bool:
    """A module's globals are read in ways that pass by the pending entries."""
    if type(container) not in REBINDABLE or not reader().is_outer(container) or type(key) is slice:
        return False
    return type(container) is list or not {"__builtins__", "__loader__"} & container.keys()


def set_entry(container: Any, key: Any, new: Any) -> None:
    active = reader()
    key = constants_of(value(key), "Choosing the entry to bind by a run-time value")
    if type(container) is list:
        length, key = active.read(container, len), operator.index(key)
        if not -length <= key < length:
            raise IndexError("list assignment index out of range")
        return _bind(Slot.of(container, operator.getitem, key), new)
    hash(key)
    if not is_atom(key) and not active.is_outer(key):
        raise effect("Adding a key that the kernel made to a dict that outlives the call")
    active.pin(key)
    return _bind(Slot.of(container, entry, key), new)


def _bind(slot: Slot | None, new: Any) -> None:
    """What was read as if it never changed is read otherwise in the next run."""
    assert slot
    active, learnt = reader(), recording().lessons.rebound
    if isinstance(new, Array) and active.rebound.get(slot) is new:
        return
    if (place := active.fetched(slot)) is not None:
        old = active.values[place]
        if slot not in active.rebound and _is_still(place, new):  # as after `self.total += x`
            return
        is_number = isinstance(old, int | float | np.number) and not isinstance(old, bool)
        is_same = is_atom(new) and atom_key(new) == atom_key(old)
        if (is_number and not is_same) or (is_array(old) and active.captures.is_compiled_in(active, old)):
            learnt.add(active.paths[place])
    if active.has_done("iterated", id(slot.holder)):
        learnt.add(("entries", active.paths[active.fix(slot.holder)]))
    active.rebound |= {slot: new, slot.flag: True}


def _is_still(place: int, new: Any) -> bool:
    active = reader()
    old = active.values[place]
    if old is MISSING or is_atom(old) or not active.has_done("take", place):
        return False
    return new is old or active.captures.places.get(id(new), MISSING) == active.place_of(old)
