"""All that a paused function can reach and change, so that a second path can start from the same state."""

from __future__ import annotations

import functools
import gc
from array import array
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import _GeneratorContextManager
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeAlias

from lanewise.trace.array import Array, Contents
from lanewise.trace.flow.cursors import Cursor
from lanewise.trace.flow.lists import Growing, refill
from lanewise.trace.flow.scalars import kinds_of
from lanewise.trace.source import unsupported
from lanewise.trace.state import MISSING, atom_key, is_atom
from lanewise.trace.table import Traceable
from lanewise.trace.value import Value
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.libraries import DICT_VIEWS, WATCHED, is_users_class, package_of
from lanewise.trace.watch.objects import use
from lanewise.trace.watch.reader import reader

Address: TypeAlias = tuple[Hashable, ...]  # a root, and then the number of a part at each level

LONG = 16  # a tuple of more atoms than this is taken whole


class Entry(NamedTuple):
    item: Any
    form: Hashable = None  # equal for things that differ only in their parts; None if it has none
    inner: tuple[Entry, ...] = ()
    numbers: tuple[Any, ...] = ()  # in the place of those, for a long list of known numbers

    @property
    def parts(self) -> tuple[Entry, ...]:
        return self.inner or tuple(map(Entry, self.numbers))

    @property
    def items(self) -> list[Any]:
        return list(self.numbers) or [part.item for part in self.inner]


class Alias(NamedTuple):
    """The form of something that can change, where it is met again."""

    first: Address


class Resizable(NamedTuple):
    """The form of a list or a deque."""

    kind: type
    longest: int | None


class Suspended(NamedTuple):
    """The form of a generator's context manager, which can't be put back."""

    identity: int
    place: int | None


class Owner(NamedTuple):
    array: Array
    contents: Contents
    writes: int
    holders: dict[Address, Array]  # where it, or a view of it, is held


class State:
    def __init__(self, roots: Mapping[Hashable, Any]) -> None:
        self.owners: dict[int, Owner] = {}  # by id
        self.scalars: list[Value] = []
        self.aliased: set[int] = set()  # the ids of what is met twice
        self.has_iterator = False  # whose state can't be seen
        self._seen: dict[int, Address] = {}
        self.roots = {key: self._entry(item, (key,)) for key, item in roots.items()}

    def _entry(self, item: Any, address: Address) -> Entry:
        if type(item) is Growing:
            return Entry(item, id(Growing), (self._entry(item.holder, (*address, 0)),))
        if is_array(item) and isinstance(stand_in := use(item), Array):
            item = stand_in
        if isinstance(item, Array) and item.scalar and not item.dtype.names:
            self.scalars.append(item.contents.value)
        elif isinstance(item, Array):
            owner = item.owner
            self.owners.setdefault(id(owner), Owner(owner, owner.contents, owner.writes, {})).holders[
                address
            ] = item
        if isinstance(item, Traceable | int | float | str | None):
            return Entry(item)
        if id(item) in self._seen:
            self.aliased.add(id(item))
            return Entry(item, Alias(self._seen[id(item)]))
        if (found := opened(item)) is None:
            self.has_iterator |= isinstance(item, Iterator) and not reader().is_outer(item)
            return Entry(item)
        if not isinstance(item, tuple):
            self._seen[id(item)] = address
        form, parts = found
        if isinstance(form, Resizable) and len(parts) > LONG and set(map(type, parts)) <= {bool, int, float}:
            return Entry(item, form, numbers=tuple(parts))
        return Entry(item, form, tuple(self._entry(part, (*address, at)) for at, part in enumerate(parts)))

    def __getitem__(self, array: Array) -> Owner:
        return self.owners[id(array.owner)]

    def __contains__(self, array: Array) -> bool:
        return id(array.owner) in self.owners

    @property
    def outline(self) -> Hashable:
        """Equal for states whose types are."""

        def of(entry: Entry) -> Any:
            item = entry.item
            own = kinds_of(item) or ((item.dtype, item.ndim) if isinstance(item, Array) else type(item))
            return own, *map(of, entry.inner)

        return tuple((key, of(entry)) for key, entry in self.roots.items())

    def restore(self) -> None:
        for owner in self.owners.values():
            owner.array.contents = owner.contents
        pending = list(self.roots.values())
        while pending:
            entry = pending.pop()
            pending += entry.inner
            closed(entry, entry.items)


def _slots(item: object) -> list[Any]:
    kinds = (kind for kind in type(item).__mro__ if "__slots__" in vars(kind))
    return [
        member
        for kind in kinds
        for member in vars(kind).values()
        if type(member).__name__ == "member_descriptor"
    ]


def _held(member: Any, item: object) -> Any:
    try:
        return member.__get__(item)
    except (AttributeError, ValueError):  # the last is an empty cell's
        return MISSING


def in_cell(cell: CellType) -> Any:
    return _held(CellType.cell_contents, cell)


def opened(item: Any) -> tuple[Any, Sequence[Any]] | None:
    """Its form and its parts. None for what the kernel can't change, or we can't look into."""
    kind = type(item)
    if kind is Growing:
        return id(Growing), [item.holder]
    if isinstance(item, Traceable | int | float | str | None) or reader().is_outer(item):
        return None
    is_watched = is_users_class(kind) or package_of(kind) in WATCHED
    own = [object.__getattribute__(item, "__dict__")] if is_watched and kind.__dictoffset__ else []
    match item:
        case _GeneratorContextManager(gen=GeneratorType(gi_frame=frame)):
            return Suspended(id(item), frame and frame.f_lasti), [*frame.f_locals.values()] if frame else []
        case tuple() if len(item) <= LONG or not is_atom(item):
            return (kind, len(item)), list(tuple.__iter__(item))
        case list() if id(item) in reader().copied:
            return id(item), item
        case list() | deque() if kind in (list, deque) and getattr(item, "maxlen", None) not in (0, 1):
            return Resizable(kind, getattr(item, "maxlen", None)), list(item)
        case list() | deque():
            parts = list((list if isinstance(item, list) else deque).__iter__(item))  # type: ignore[arg-type]
            return (kind, len(parts)), [*parts, *own]
        case dict():
            keys = tuple(item)
            return (kind, _Keys(keys)), [
                *(dict.__getitem__(item, key) for key in keys),
                *own,
                *_objects(keys),
            ]
        case set() | bytearray() | array():
            return (kind, _Keys(tuple(item))), [*own, *_objects(item)]
        case _ if isinstance(item, (*DICT_VIEWS, MappingProxyType)):
            return id(item), gc.get_referents(item)
        case CellType():
            return CellType, [in_cell(item)]
        case Cursor():
            return (item, item.position, item.is_lent), item.sources
        case FunctionType() if not str(item.__module__).startswith("lanewise."):
            defaults = *(item.__defaults__ or ()), item.__kwdefaults__
            return id(item), [*(item.__closure__ or ()), *defaults, vars(item)]
        case functools.partial():
            return id(item), [item.func, *item.args, *item.keywords.values()]
        case MethodType() | BuiltinMethodType():
            return id(item), [item.__self__]
        case SimpleNamespace():
            return kind, [vars(item)]
    return (kind, [*(_held(member, item) for member in _slots(item)), *own]) if is_watched else None


def _objects(keys: Iterable[Any]) -> list[Any]:
    return [key for key in keys if not is_atom(key)]


class _Keys:
    def __init__(self, keys: tuple[Any, ...]) -> None:
        self.keys = keys

    def __hash__(self) -> int:
        return len(self.keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keys) and atom_key(self.keys) == atom_key(other.keys)


def closed(entry: Entry, parts: list[Any]) -> Any:
    """The entry's object with these parts. Only a tuple is made anew.

    A container that has its keys or its length is left in place, since a loop may be going through it.
    """
    item, form = entry.item, entry.form
    if form is None or isinstance(form, Alias | int):
        return item
    match item, form:
        case _, Suspended(place=place):
            if place != (item.gen.gi_frame and item.gen.gi_frame.f_lasti):
                raise unsupported(
                    "Leaving the `with` of a generator's context manager on two paths through the kernel",
                    "Let the paths meet inside it, or make the manager a class.",
                )
        case tuple(), _:
            is_same = all(new is old for new, old in zip(parts, tuple.__iter__(item), strict=True))
            return item if is_same else tuple.__new__(type(item), parts)
        case _, Resizable():
            refill(item, parts)
        case list(), _:
            list.__setitem__(item, slice(None), parts[: form[1]])  # type: ignore[index]
        case deque(), (_, int(length)):
            refill(item, parts[:length])
        case dict(), (_, _Keys(keys=keys) as wanted):
            base: Any = next(
                each
                for each in type(item).__mro__
                if not is_users_class(each) and "__setitem__" in vars(each)
            )
            if _Keys(tuple(item)) != wanted:
                base.clear(item)
            for key, part in zip(keys, parts, strict=False):
                base.__setitem__(item, key, part)
        case set() | bytearray(), (_, _Keys(keys=keys) as wanted) if _Keys(tuple(item)) != wanted:
            (set if isinstance(item, set) else bytearray).__init__(item, keys)  # type: ignore[arg-type]
        case array(), (_, _Keys(keys=keys)):
            array.__setitem__(item, slice(None), array(item.typecode, keys))
        case CellType(), _:
            _put(CellType.cell_contents, item, parts[0])
        case Cursor(), (_, position, is_lent):
            vars(item).update(position=position, is_lent=is_lent)
        case _:
            for member, part in zip(_slots(item), parts, strict=False):
                _put(member, item, part)
    return item


def _put(member: Any, item: object, part: object) -> None:
    if part is not MISSING:
        member.__set__(item, part)
    elif _held(member, item) is not MISSING:
        member.__delete__(item)
