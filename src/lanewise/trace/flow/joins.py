"""One state that stands for those of several paths, and what each path must store on its way there."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from lanewise.ir.expr import Buffer, Expr, offset_of, position
from lanewise.ir.index import ZERO, Local, product
from lanewise.trace.array import Array, Contents
from lanewise.trace.binding import new_local, set_locals
from lanewise.trace.flow import differences as need
from lanewise.trace.flow.columns import Length
from lanewise.trace.flow.differences import Needs, strides_of
from lanewise.trace.flow.lists import Prefix, Storage, is_growing, refill
from lanewise.trace.flow.scalars import Kind, Scalars, kinds_of
from lanewise.trace.flow.states import Address, Entry, State, closed
from lanewise.trace.flow.tables import filling
from lanewise.trace.memory import Move, laid_out, make
from lanewise.trace.value import Shape, Value, fresh_axes, place_of

Binds = dict[Local, Expr]


class Carrier:
    """What holds the thing at one address while paths join."""

    def moves(self, item: Any, binds: Binds) -> list[Move]:
        raise NotImplementedError

    def arrived(self) -> Any:
        raise NotImplementedError


class _Scalar(Carrier):
    def __init__(self, item: Any, needs: set[Hashable]) -> None:
        self._scalars = Scalars([*kinds_of(item), *(each for each in needs if isinstance(each, Kind))])
        self._current: Any = None

    def moves(self, item: Any, binds: Binds) -> list[Move]:
        return [] if item is self._current else self._scalars.moves(item)

    def arrived(self) -> Any:
        self._current = self._scalars.get()
        return self._current


class _Shaped(Carrier):
    def __init__(self, array: Array, needs: set[Hashable]) -> None:
        self._locals = {axis: new_local("n", 0, None) for axis in range(array.ndim) if axis in needs}
        self._shape: Shape = tuple(
            self._locals[axis].index if axis in self._locals else size
            for axis, size in enumerate(array.extents)
        )

    def _bind_shape(self, array: Array, binds: Binds) -> None:
        binds |= {local: position(array.extents[axis]) for axis, local in self._locals.items()}


class _Copy(_Shaped):
    def __init__(self, array: Array, needs: set[Hashable]) -> None:
        super().__init__(array, needs)
        self._buffer = Buffer("carried")
        location = laid_out(self._buffer, self._shape, array.dtype)
        self.array = Array(location, permuted=array.permuted or need.PERMUTED in needs, strided=array.strided)
        self.array.home, self.array.contents = self._buffer, Contents(location, stored=True)

    def moves(self, item: Any, binds: Binds) -> list[Move]:
        if item is self.array:
            return []
        self._bind_shape(item, binds)
        value = item.value
        size, location = product(value.shape) * item.itemsize, laid_out(self._buffer, value.shape, item.dtype)
        return [Move(self._buffer, size, location, value)]

    def arrived(self) -> Any:
        return self.array


class _Whole(_Copy):
    def moves(self, item: Any, binds: Binds) -> list[Move]:
        return super().moves(item.owner, binds)


class _View(_Shaped):
    def __init__(self, array: Array, needs: set[Hashable], owner: Array) -> None:
        """`owner` is the array's own, or a copy of it."""
        super().__init__(array, needs)
        self._sample, self._owner, self._offset = array, owner, new_local("offset", None, None)
        self._view: Array | None = None

    def moves(self, item: Any, binds: Binds) -> list[Move]:
        self._bind_shape(item, binds)
        location = item.location if item.owner is self._owner else item.laid_over(self._owner.contents.value)
        self._strides = strides_of(location)
        assert self._strides is not None
        binds[self._offset] = position(location.place[0] - offset_of(place_of(location.axes), self._strides))
        return []

    def arrived(self) -> Any:
        axes, sample = fresh_axes(self._shape), self._sample
        offset = self._offset.index + offset_of(place_of(axes), self._strides or ())

        def read(whole: Value) -> Value:
            return Value(whole.base, axes, (offset,), sample.dtype, raw=True)

        if self._view is None:  # several names may have it
            self._view = self._owner.viewed(read, lambda old, _: old, permuted=sample.permuted, strided=True)
            self._view.frozen = sample.frozen
        return self._view


class _List(Carrier):
    def __init__(self, holder: list[Any], storage: Storage) -> None:
        self._holder, self._storage = holder, storage
        self._gone = new_local("gone", 0, None) if self._storage.is_queue else None
        self._locals = [new_local("count", 0, None) for _ in range(1 + len(self._storage.columns))]

    def moves(self, item: Any, binds: Binds) -> list[Move]:
        moves, (count, rows, gone) = self._storage.filled(list(item))
        binds |= dict(zip(self._locals, map(position, (count, *rows)), strict=True))
        binds |= {self._gone: position(gone)} if self._gone else {}
        return moves

    def arrived(self) -> Any:
        count, *rows = (local.index for local in self._locals)
        extent = Length(count, tuple(rows), self._gone.index if self._gone else ZERO)
        refill(self._holder, [Prefix(self._storage, extent)])
        return self._holder


class Join:
    def __init__(self, first: State, needs: Needs, site: Hashable, first_local: int) -> None:
        """Locals from `first_local` on were made since the paths parted."""
        self._first, self._site = first, site
        self._carriers: dict[Address, Carrier] = {}
        self._stored: dict[Address, Array] = {}
        self._spoiled: list[Array] = []
        self._given: defaultdict[int, set[int]] = defaultdict(
            set
        )  # by ids: the twins that paths bring a copy
        self._rows: dict[Address, Prefix] = {}
        self._wholes: dict[Address, _Whole] = {}
        copies: dict[int, _Copy] = {}
        wholes: dict[int, _Whole] = {}
        views: dict[Hashable, _View] = {}
        storages: set[Storage] = set()

        def view(address: Address, item: Array, owner: Array) -> _View:
            key = address if need.APART in needs.at[address] else id(item)
            if key not in views:
                views[key] = _View(item, needs.at[address], owner)
            return views[key]

        for address, wanted in sorted(needs.at.items(), key=lambda pair: repr(pair[0])):
            if (entry := _found(first, address)) is None or not wanted:
                continue
            item = entry.item
            if need.ROW in wanted:
                self._rows[address] = needs.samples[address][0]
            elif need.GROWS in wanted:
                samples = needs.samples[address]
                growing = next((each[0] for each in (entry.items, samples) if is_growing(each)), None)
                storage = (
                    growing.storage if growing is not None else Storage((site, address), samples, first_local)
                )
                if storage in storages and not storage.is_table:  # another list has it on another path
                    storage = storage.another()
                storages.add(storage)
                self._carriers[address] = _List(item, storage)
            elif need.SCALAR in wanted:
                self._carriers[address] = _Scalar(item, wanted)
            elif need.WHOLE in wanted:
                if id(item.owner) not in wholes:
                    wholes[id(item.owner)] = _Whole(item.owner, set())
                whole = self._wholes[address] = wholes[id(item.owner)]
                self._carriers[address] = view(address, item, whole.array) if need.VIEW in wanted else whole
            elif need.COPY in wanted:
                shared = [
                    at
                    for at, held in first[item].holders.items()
                    if held is item and need.APART not in needs.at.get(at, ())
                ]
                if need.APART in wanted:
                    self._carriers[address] = _Copy(item, wanted)
                else:
                    if id(item) not in copies:
                        copies[id(item)] = _Copy(item, set().union(*(needs.at.get(at, ()) for at in shared)))
                    self._carriers[address] = copies[id(item)]
            else:
                self._stored |= {address: item} if wanted & {need.STORED, need.VIEW} else {}
                self._spoiled += [item.owner] * (need.SPOILED in wanted)
                self._carriers |= {address: view(address, item, item.owner)} if need.VIEW in wanted else {}
        lists = [address for address, carrier in self._carriers.items() if isinstance(carrier, _List)]
        self._carriers = {
            address: carrier
            for address, carrier in self._carriers.items()
            if not any(address[: len(outer)] == outer != address for outer in lists)
        }

    def enter(self, state: State, binds: Mapping[Local, Expr], header: State | None = None) -> None:
        """From the path that is being traced, whose state this is. `header` is for the end of a turn."""
        for array in self._stored.values():
            array.move_to_memory()
        bound, moves = dict(binds), list[Move]()
        copied: list[tuple[Array, Array]] = []
        wholes = [(address, whole) for address, whole in self._wholes.items() if address in self._carriers]
        for carrier, address in {carrier: at for at, carrier in (*wholes, *self._carriers.items())}.items():
            entry = _found(state, address)
            assert entry is not None
            moves += carrier.moves(entry.item, bound)
            copied += [(carrier.array, entry.item.owner)] if isinstance(carrier, _Copy) else []
        for copy, source in copied:
            twins = [source]
            if header:  # what a turn has made, the next makes anew
                twins += source.twins.arrays
                twins = [each for each in twins if each in header or each.key is not None or each.frozen]
            twins += [other for other, its_source in copied if its_source is source]
            given = self._given[id(copy)]
            heirs = [each for each in copy.twins.arrays if id(each) not in given] if header else []
            for heir, twin in itertools.product([copy, *heirs], twins):  # those were copied from it in a turn
                if twin is not heir and twin is not copy:
                    heir.pair_with(twin, self._site)
            given |= copy.twins.keys() - set(map(id, heirs))
        rows = [(prefix, entry.items) for at, prefix in self._rows.items() if (entry := _found(state, at))]
        rows.sort(key=lambda row: row[0].extent.gone.value or 0)
        make([*moves, *filling([row for row in rows if not is_growing(row[1])])])
        set_locals({local: value for local, value in bound.items() if value is not position(local.index)})

    def arrive(self) -> dict[Hashable, Any]:
        """Makes the heap as it is after the join, and gives the roots."""
        self._first.restore()
        for array in self._stored.values():
            owner = array.owner
            if not owner.contents.stored:
                assert owner.home
                location = (
                    owner.contents.value
                    if owner.key is not None
                    else laid_out(owner.home, owner.extents, owner.dtype)
                )
                owner.contents = owner.contents._replace(value=location, stored=True)
        for owner in (each.array for each in self._first.owners.values()):
            if owner.contents.stored:  # another path may have written it
                owner.contents = owner.contents._replace(value=replace(owner.contents.value))
        for owner in self._spoiled:
            owner.contents = owner.contents._replace(
                spoiled=frozenset().union(*(joins for _, joins in owner.twins.values()))
            )
        return {key: self._rebuilt(entry, (key,)) for key, entry in self._first.roots.items()}

    def _rebuilt(self, entry: Entry, address: Address) -> Any:
        if address in self._carriers:
            return self._carriers[address].arrived()
        if address in self._rows:
            return closed(entry, [self._rows[address]])
        if entry.numbers and not any(at[:-1] == address for at in self._carriers):
            return entry.item
        return closed(entry, [self._rebuilt(part, (*address, at)) for at, part in enumerate(entry.parts)])


def _found(state: State, address: Address) -> Entry | None:
    entry = state.roots.get(address[0])
    for at in address[1:]:
        assert isinstance(at, int)
        entry = entry.parts[at] if entry and at < len(entry.parts) else None
    return entry
