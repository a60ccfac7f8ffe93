"""How the states of two paths differ, and so what must be carried in memory where they join."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CellType
from typing import Any

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Buffer
from lanewise.ir.index import ZERO, Index
from lanewise.trace.array import Array, unmerged
from lanewise.trace.flow.lists import are_alike_numbers, can_be_item, is_growing
from lanewise.trace.flow.scalars import kinds_of
from lanewise.trace.flow.states import LONG, Address, Alias, Entry, Resizable, State
from lanewise.trace.flow.tables import is_row
from lanewise.trace.memory import laid_out
from lanewise.trace.recording import recording
from lanewise.trace.scalars import Integer
from lanewise.trace.state import MISSING, atom_key
from lanewise.trace.table import Traceable
from lanewise.trace.value import Value

# What an address may need. Besides these there are the numbers of axes that vary, and a scalar's other kinds.
SCALAR = "scalar"
COPY = "copy"  # an array's elements go to memory of the join's own
APART = "apart"  # and not with those of another address, though the first path has one array at both
PERMUTED = "permuted"
WHOLE = "whole"  # with those of its owner, so that the owner's other views go on sharing them
VIEW = "view"  # of one array in memory, at an offset that varies
STORED = "stored"  # the array stays itself, and lives in memory
SPOILED = "spoiled"
GROWS = "grows"  # a list
ROW = "row"  # a list that has become the row of a table


class MismatchError(Exception):
    """The paths have to go on apart."""

    def __init__(self, address: Address) -> None:
        self.address = address


class AliasError(MismatchError):
    """Two names have one object on only some of the paths."""


class UnboundError(MismatchError):
    """A variable has a value on only some of the paths."""


class ListError(AliasError):
    """A list's arrays have to stay themselves. `refusal` is for the line that needs them to."""

    def __init__(self, address: Address, refusal: UnsupportedError) -> None:
        self.address, self.refusal = address, refusal


@dataclass
class Needs:
    at: defaultdict[Address, set[Hashable]] = field(default_factory=lambda: defaultdict(set))
    samples: dict[Address, list[Any]] = field(default_factory=dict)  # of the items of a list that grows

    def covers(self, other: Needs) -> bool:
        return all(needs <= self.at.get(address, set()) for address, needs in other.at.items())

    def lasting(self) -> dict[Address, set[Hashable]]:
        """What another trace of the same loop can start from. The rest depends on the very objects."""
        passing = GROWS, ROW, WHOLE, VIEW, SPOILED
        return {at: needs for at, needs in self.at.items() if needs.isdisjoint(passing)}

    def add(self, other: Needs) -> None:
        for address, needs in other.at.items():
            self.at[address] |= needs
        self.samples = other.samples | self.samples


def strides_of(location: Value) -> tuple[Index, ...] | None:
    strides = [location.place[0].stride(axis) for axis in location.axes]
    known = tuple(stride for stride in strides if stride is not None and not stride.axes)
    rest = location.place[0] - sum(
        (axis.index * at for axis, at in zip(location.axes, known, strict=False)), ZERO
    )
    is_plain = len(known) == len(strides) and all(
        atom.operands or hasattr(atom, "least") for atom in rest.atoms()
    )
    return known if is_plain else None


@dataclass
class Comparer:
    """`first` is the state at a loop's header if `looping`. If `forced`, paths join even at some cost."""

    first: State
    other: State
    site: Hashable
    looping: bool
    forced: bool

    def needs(self) -> Needs:
        self._needs = Needs()
        self._partners: dict[int, Array] = {}
        for key in self.first.roots.keys() ^ self.other.roots.keys():
            raise (UnboundError if isinstance(key, int) else MismatchError)((key,))
        for key, entry in self.first.roots.items():
            self._entries(entry, self.other.roots[key], (key,))
        return self._needs

    def _entries(self, first: Entry, other: Entry, address: Address) -> None:
        if first.form != other.form:
            is_alias = isinstance(first.form, Alias) or isinstance(other.form, Alias)
            raise (AliasError if is_alias else MismatchError)(address)
        if first.form is CellType and (first.items[0] is MISSING) != (other.items[0] is MISSING):
            raise UnboundError(address)
        if first.form is None:
            self._leaves(first.item, other.item, address)
        elif (
            first.numbers
            and len(first.numbers) == len(other.numbers)
            and all(map(operator.is_, first.numbers, other.numbers))
        ):
            return
        elif isinstance(first.form, Resizable) and is_row(first.items) != is_row(other.items):
            row, plain = sorted([first.items, other.items], key=is_row, reverse=True)
            if first.item is not other.item or is_growing(plain):
                raise MismatchError(address)
            self._needs.at[address].add(ROW)
            self._needs.samples[address] = row
        elif isinstance(first.form, Resizable) and self._grows(first.items, other.items, address=address):
            self._needs.at[address].add(GROWS)
        else:
            for at, pair in enumerate(zip(first.parts, other.parts, strict=True)):
                self._entries(*pair, (*address, at))

    def _grows(self, first: list[Any], other: list[Any], *, address: Address) -> bool:
        if not is_growing(first) and not is_growing(other):
            changes = sum(map(operator.is_not, first, other))  # many would each need a variable
            if len(first) == len(other) and (changes <= LONG or not are_alike_numbers([*first, *other])):
                return False
            if len(first) != len(other) and not self.looping and not self.forced:
                raise MismatchError(address)
            if refusal := recording().lessons.unlisted.get((self.site, address)):
                raise ListError(address, refusal)
        elif len(first) == len(other) == 1 and first[0] is other[0]:
            return False
        samples = [*other[is_growing(other) :], *first[is_growing(first) :]]
        aliased = self.first.aliased | self.other.aliased  # a copy wouldn't follow the other name
        if not all(map(can_be_item, samples)):
            raise MismatchError(address)
        if not aliased.isdisjoint(map(id, samples)):
            raise AliasError(address)
        self._needs.samples[address] = [*other[: is_growing(other)], *samples]
        if self.looping and is_growing(first):  # its items may be arrays that a later turn writes
            mark = first[0].storage.mark
            parts = [part for item in other for part in (item if isinstance(item, tuple | list) else [item])]
            if any(
                map(
                    self._is_written,
                    [*mark.twins.arrays, *(part.owner for part in parts if isinstance(part, Array))],
                )
            ):
                raise unmerged(frozenset([first[0].storage.key]))
        return True

    def _leaves(self, first: Any, other: Any, address: Address) -> None:
        needs, kinds = self._needs.at, (kinds_of(first), kinds_of(other))
        if isinstance(first, Array) and isinstance(other, Array) and not (first.scalar or other.scalar):
            self._arrays(first, other, address)
        elif _are_same(first, other):
            return
        elif not all(kinds):
            raise MismatchError(address)
        else:
            new, lessons = set(kinds[1]) - set(kinds[0]), recording().lessons
            is_known = not (self.looping or isinstance(first, Traceable) or isinstance(other, Traceable))
            is_kept = is_known and lessons.unrolls
            lessons.has_choice |= is_known
            if not self.forced and (is_kept or (new and len(kinds[0]) == len(kinds[1]) == 1)):
                raise MismatchError(address)
            needs[address] |= {SCALAR, *new}

    def _arrays(self, first: Array, other: Array, address: Address) -> None:
        needs, owner = self._needs.at, first.owner
        if (first.dtype, first.ndim) != (other.dtype, other.ndim):
            raise MismatchError(address)
        if axes := {at for at, size in enumerate(first.extents) if size != other.extents[at]}:
            needs[address] |= axes
        if self._partners.setdefault(id(first), other) is not other:  # even if it needs no copy yet
            needs[address].add(APART)
        if owner is other.owner:
            before, after = self.first[owner].contents, self.other[owner].contents
            is_stored, changes = before.stored and after.stored, before.value is not after.value
            is_written = is_stored or changes or self.site in recording().lessons.unmerged  # through a view
            if first is other or (is_written and self._lie_alike(first, other)):
                flags = {STORED: changes and not is_stored, SPOILED: after.spoiled and not before.spoiled}
                flags[VIEW] = first is not other
                if wanted := {flag for flag, is_wanted in flags.items() if is_wanted}:
                    needs[address] |= wanted
                return
        if self._is_copyable(first, other):
            needs[address] |= {COPY, *[PERMUTED] * (other.permuted and not first.permuted)}
        elif (self.looping or self.forced) and self._have_the_same_views(owner, other.owner):
            needs[address] |= {WHOLE, *[VIEW] * (first is not owner or other is not other.owner)}
        else:
            raise AliasError(address)
        if self.looping:
            self._require_apart_next_turn(other, address)
            self._require_known_twins(first, other)

    def _have_the_same_views(self, first: Array, other: Array) -> bool:
        """Whether one copy can stand for two owners, under all the names that reach them."""
        ours, theirs = self.first[first].holders, self.other[other].holders
        forms = {(each.dtype, each.extents, each.permuted, each.strided) for each in (first, other)}
        if first is other or _is_outer(first) or _is_outer(other) or len(forms) > 1:
            return False
        if ours.keys() != theirs.keys():
            return False
        pairs = {(id(ours[at]), id(theirs[at])): (ours[at], theirs[at]) for at in ours}
        is_one_to_one = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
        return is_one_to_one and all(self._lie_alike(*pair) for pair in pairs.values())

    def _lie_alike(self, first: Array, other: Array) -> bool:
        owner = first.owner
        contents = self.first[owner].contents
        whole = contents.value if contents.stored else laid_out(Buffer("any"), owner.extents, owner.dtype)
        locations = [each.laid_over(whole) if each.is_plain_view else None for each in (first, other)]
        strides = [strides_of(each) if each and each.base is whole.base else None for each in locations]
        return strides[0] is not None and strides[0] == strides[1] and first.frozen == other.frozen

    def _is_written(self, owner: Array) -> bool:
        """By a later turn, which has it under the names that it has at the end of this one."""
        pending, seen = [owner], {id(owner)}
        while pending:
            owner = pending.pop()
            if owner in self.first and owner.writes != self.first[owner].writes:
                return True
            holders = self.other[owner].holders.keys() if owner in self.other else ()
            for key, own in self.first.owners.items():
                if key not in seen and not own.holders.keys().isdisjoint(holders):
                    seen.add(key)
                    pending.append(own.array)
        return False

    def _is_copyable(self, first: Array, other: Array) -> bool:
        """A copy stands for an array only while neither is written, or if no other name has the original."""
        lessons, holders = recording().lessons, self.other[other].holders
        sides = [(first, self.first[first].holders), (other, holders)]
        is_outer = _is_outer(first.owner) or _is_outer(other.owner)
        is_alone = not is_outer and sides[0][1].keys() == holders.keys()
        is_alone &= all(held is each for each, own in sides for held in own.values())
        return is_alone or not (self.site in lessons.unmerged or (lessons.overlapping and is_outer))

    def _require_apart_next_turn(self, other: Array, address: Address) -> None:
        """Its peers are one array in the next turn, which has been traced as if they weren't."""
        holders = self.other[other].holders
        peers = {key: own.array for key, own in self.first.owners.items() if own.holders.keys() & holders}
        peers |= {id(other.owner): other.owner} if _is_outer(other.owner) or other in self.first else {}
        if len(peers) > 1 and any(map(self._is_written, peers.values())):
            raise AliasError(address)

    def _require_known_twins(self, first: Array, other: Array) -> None:
        """Likewise for the arrays that a join inside the turn may have made one with it."""
        for twin, joins in other.owner.twins.values():
            holders = self.other[twin].holders.keys() if twin in self.other else ()
            peers = [
                own.array for own in self.first.owners.values() if not own.holders.keys().isdisjoint(holders)
            ]
            for peer in peers or [twin] * _is_outer(twin):
                is_new = peer is not first.owner and id(peer) not in first.owner.twins
                if is_new and (self._is_written(first.owner) or self._is_written(peer)):
                    raise unmerged(joins)


def _is_outer(owner: Array) -> bool:
    return owner.key is not None or bool(owner.frozen)


def _are_same(first: Any, other: Any) -> bool:
    if isinstance(first, Integer) and type(first) is type(other):
        return bool(first.index == other.index)
    return first is other or (not isinstance(first, Traceable) and atom_key(first) == atom_key(other))
