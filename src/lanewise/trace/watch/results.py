"""Takes apart what a function returns, and what it has bound to outer objects."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from lanewise.trace.array import Array
from lanewise.trace.choices import Choice
from lanewise.trace.flow.cursors import Range
from lanewise.trace.flow.lists import Growing, is_growing
from lanewise.trace.operands import as_array
from lanewise.trace.recording import recording
from lanewise.trace.scalars import from_index, is_python_number
from lanewise.trace.source import unsupported
from lanewise.trace.state import is_atom
from lanewise.trace.structure import Make, Operand, Result, Structure, view_of
from lanewise.trace.table import Function, Traceable
from lanewise.trace.value import inverse_of
from lanewise.trace.views import geometry
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.libraries import IMMUTABLE, is_plain_object, package_of
from lanewise.trace.watch.mirrors import attributes_now, plain_base
from lanewise.trace.watch.objects import current, use
from lanewise.trace.watch.reader import reader

_NUMBERS = ("decimal", "fractions")  # which nothing can change


def taken_apart(returned: Any) -> tuple[list[Array], Structure]:
    """The arrays that the program must compute, and how they are put together again."""
    arrays, structure, shared = _taken_apart(returned, set())
    return _taken_apart(returned, shared)[:2] if shared else (arrays, structure)


def _taken_apart(returned: Any, views: set[int]) -> tuple[list[Array], Structure, set[int]]:
    """The arrays whose ids are in `views` share their owners' memory. It also gives those that should."""
    parts = _Parts(views)
    operand = parts.operand(returned)
    returned_arrays, parts.met = parts.met, {}
    leaves, parts.leaves = parts.leaves, []
    bindings = [
        Make(object.__setattr__ if slot.is_attribute else operator.setitem, operands)
        for slot in reader().bound_slots
        for operands in [
            (
                parts.place(slot.holder),
                parts.operand(slot.name, is_key=True),
                parts.operand(reader().rebound[slot]),
            )
        ]
    ]
    is_plain = leaves == [Operand("result", number) for number in range(len(leaves))]
    is_shared = any(each.source != "value" and each in leaves for each in parts.leaves)
    is_sized = any(result.is_sized_by_data for result in parts.results[: len(leaves)])
    outs = len(leaves) if is_plain and not is_shared and not is_sized else None
    structure = Structure(tuple(parts.results), tuple(parts.makes), operand, tuple(bindings), outs)
    return parts.arrays, structure, parts.shared(returned_arrays, parts.met)


class _Parts:
    def __init__(self, views: set[int]) -> None:
        self.met: dict[int, Array] = {}  # by id
        self._views = views
        self.arrays: list[Array] = []
        self.results: list[Result] = []
        self.makes: list[Make] = []
        self.leaves: list[Operand] = []  # at each position, with whatever may hold more
        self._reader = reader()
        # Code that runs elsewhere has no objects to hand back, so each leaf is a result of its own.
        self._by_value = self._reader.captures.watch.changes is None
        self._known: dict[int, tuple[object, Operand, list[Operand]]] = {}  # by id, with the leaves in it
        self._open: set[int] = set()
        # By id, what stands for a slot's old value on some paths. There, the call keeps the old object.
        slots = () if self._by_value else self._reader.bound_slots
        self._maybe_old = {
            id(new): slot
            for slot in slots
            if isinstance(self._reader.rebound[slot.flag], Traceable)
            and not is_atom(new := self._reader.rebound[slot])
            if isinstance(new, tuple) or (isinstance(new, Array) and not new.scalar)
        }

    def place(self, item: object) -> Operand:
        return Operand("place", self._reader.fix(item))

    def shared(self, returned: dict[int, Array], bound: dict[int, Array]) -> set[int]:
        """The views whose sharing shows: of a written input, or to or from what is bound as state."""
        kept = returned | bound

        def is_shared(view: Array) -> bool:
            owner = view.owner
            if owner.key is not None:
                return id(view) in bound or owner.contents.stored
            return id(owner) in kept and (id(view) in bound or id(owner) in bound)

        views = (each for each in kept.values() if each.owner is not each and not each.scalar)
        return {id(each) for each in views if not self._by_value and is_shared(each)}

    def operand(self, item: Any, *, is_key: bool = False) -> Operand:
        if isinstance(item, Array):
            self.met[id(item)] = item
        if is_key and is_atom(item):
            return Operand("value", item)
        if id(item) in self._known and (not self._by_value or id(item) in self._open):
            _, operand, leaves = self._known[id(item)]
            self.leaves += leaves
            return operand
        first = len(self.leaves)
        self._open.add(id(item))
        operand = self._new(item)
        if (slot := self._maybe_old.get(id(item))) and (old := self._reader.fetched(slot)) is not None:
            options, flag = self._tuple([Operand("place", old), operand]), self._reader.rebound[slot.flag]
            self.leaves.append(operand := self._make(operator.getitem, options, self.operand(flag)))
        self._open.discard(id(item))
        self._known[id(item)] = item, operand, self.leaves[first:]
        return operand

    def _new(self, item: Any) -> Operand:
        if type(item) is Growing or is_growing(item):
            return self._growing(use(item))
        item = use(item) if type(item) is Range else item
        is_number = isinstance(item, int | float | complex | np.generic) and not isinstance(item, str | bytes)
        if isinstance(item, Traceable) or is_array(item) or (is_number and is_atom(item)):
            self.leaves.append(self._leaf(item))
            return self.leaves[-1]
        is_outer = self._reader.is_outer(item)
        if type(item) is not tuple and is_atom(item):
            return Operand("value", item)
        if is_outer and not (self._by_value and is_plain_object(item)):
            self.leaves.append(self.place(item))
            return self.leaves[-1]
        if package_of(type(item)) in (*IMMUTABLE, *_NUMBERS):
            return Operand("value", item)
        if type(item) in (set, frozenset):
            return self._make(type(item), self._tuple([self.operand(each, is_key=True) for each in item]))
        if not is_plain_object(item):
            raise unsupported(
                f"Keeping a {type(item).__name__} after the call",
                "Return arrays and plain values, in tuples, lists, dicts or objects of your own classes.",
            )
        return self._node(item)

    def _growing(self, items: Growing) -> Operand:
        if type(items.holder) is not list:
            raise unsupported("Returning a deque whose length depends on data", "Return list() of it.")
        items = items.compact()
        columns = [self._make(how, *map(self.operand, arrays)) for how, arrays in items.as_result()]
        self.leaves.append(Operand("value", None))  # so that `out` can't stand for it
        kind = items.storage.kind
        return columns[0] if kind is None else self._make(_rows, Operand("value", kind), *columns)

    def _leaf(self, item: Any) -> Operand:
        active = self._reader
        if is_atom(item):
            fits = type(item) is not int or -(2**63) <= item < 2**63
            return self._result(item) if self._by_value and fits else Operand("value", item)
        if self._by_value:
            return self._result(use(item))
        if isinstance(item, Choice):
            options = self._tuple([self._leaf(each.item) for each in item.options])
            tag = sum(each.taken * number for number, each in enumerate(item.options))
            return self._make(operator.getitem, options, self._leaf(tag))
        if active.is_outer(item):
            return self.place(item)
        place = active.captures.places.get(id(item))
        if place is not None and _is_itself(item, active.values[place]):
            return Operand("place", place)
        if isinstance(item, Array) and _is_made_transposed(item) and not self._views:  # theirs are in C order
            return self._make(
                np.ndarray.transpose,
                self._result(item.transpose(item.order)),
                Operand("value", inverse_of(item.order)),
            )
        return (id(item) in self._views and self._view(item)) or self._result(item)

    def _view(self, item: Array) -> Operand | None:
        extents = geometry(item, of_input=item.owner.key is not None)
        if extents is None or id(item.owner) in self._maybe_old:
            return None
        base, where = self.operand(item.owner), as_array([from_index(each) for each in extents])
        kind = Operand("value", item.dtype), Operand("value", not item.frozen)
        return self._make(view_of, base, self._result(where), *kind)

    def _result(self, item: Any) -> Operand:
        options = [each.item for each in item.options] if isinstance(item, Choice) else [item]
        array = item.as_usual() if isinstance(item, Choice) else as_array(item)
        is_python = all(map(is_python_number, options))
        self.arrays.append(array)
        self.results.append(Result(array.extents, array.dtype, array.scalar, is_python))
        return Operand("result", len(self.results) - 1)

    def _node(self, item: Any) -> Operand:
        kind = type(item)
        base = plain_base(item)
        now = current(item) if isinstance(item, tuple | list | dict) else item
        if base is tuple:
            made = self._tuple(list(map(self.operand, tuple.__iter__(now))))
            made = made if kind is tuple else self._make(tuple.__new__, Operand("value", kind), made)
        else:
            made = self._make(kind) if kind is base else self._make(base.__new__, Operand("value", kind))
            self._known[id(item)] = item, made, []  # what it holds may hold it
        if base is list:
            self._make(list.extend, made, self._tuple(list(map(self.operand, list.__iter__(now)))))
        if base in (dict, collections.OrderedDict):
            put = operator.setitem if kind is base else base.__setitem__
            for key, part in base.items(now):
                self._make(put, made, self.operand(key, is_key=True), self.operand(part))
        for name, part in attributes_now(item):
            self._make(object.__setattr__, made, Operand("value", name), self.operand(part))
        return made

    def _tuple(self, operands: list[Operand]) -> Operand:
        if all(each.source == "value" for each in operands):
            return Operand("value", tuple(each.which for each in operands))
        return self._make(None, *operands)

    def _make(self, function: Function | None, *operands: Operand) -> Operand:
        self.makes.append(Make(function, operands))
        return Operand("made", len(self.makes) - 1)


def _is_made_transposed(array: Array) -> bool:
    is_computed = array.owner is array and array.key is None and not array.contents.stored
    return bool(array.order) and is_computed and not recording().lessons.parallel


def _is_itself(stand_in: Any, given: object) -> bool:
    """`np.asarray` of a constant has the constant's stand-in, but isn't the constant."""
    if not isinstance(stand_in, Array):
        return True
    return stand_in.scalar or type(given) is np.ndarray or stand_in.key is not None


def _rows(kind: Any, *columns: list[Any]) -> list[Any]:
    return list(map(getattr(kind, "_make", kind), zip(*columns, strict=True)))
