"""Packed copies of constants: made once, shared between specialisations, and freed with the constants."""

import weakref
from array import array
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lanewise.ir.node import node
from lanewise.platforms import this_os
from lanewise.runtime.code import Call, Code
from lanewise.runtime.constant import drop_pages, mapping_of
from lanewise.runtime.llvm import COMPILER_LOCK, put_away
from lanewise.runtime.memory import Array
from lanewise.runtime.reads import Part, Reads, reads_of


@node
class _Shared:
    buffers: tuple[Array, ...]


# By what was packed and how. Each entry lives as long as some `Packs` uses it.
_shared: dict[Hashable, weakref.ref[_Shared]] = {}

Key = bytes  # of int64s, which the warm call makes and hashes at once

MODEL_BYTES = 32 << 20  # of mapped weights, from which it pays to make room for them


class Packs:
    """The packed buffers of one module, for each set of constants that it has been called with."""

    def __init__(self, code: Code, where: Hashable = None) -> None:
        """`where` is the GPU that holds them, if one does."""
        reads = code.packing_reads or reads_of(code.module, code.module.prepare)
        # A key is the id of the constant at each of `positions`, and then the value of each of `sizes`.
        self.positions, self.sizes = reads.positions, reads.sizes
        self._reads, self._target, self._count = reads, where or str(code.target), len(code.module.packed)
        self._parts = code.packing_parts or [Part(code.packing_key, reads, tuple(range(self._count)))]
        self.table: dict[Key, tuple[Array, ...]] = {}  # the warm call reads this too
        self._held: dict[Hashable, object] = {}  # each part while its constants live, and their watchers

    def get(self, call: Call, pack: Callable[[Call], tuple[Array, ...]]) -> tuple[Array, ...]:
        if not all(position in call.constants for position in self.positions):
            return pack(call)  # a plain array may have changed since the last call
        key = _key(self._reads, call)
        if key not in self.table:
            with COMPILER_LOCK:
                self._add(key, call, pack)
        return self.table[key]

    def needed(self, call: Call, places: Collection[int]) -> set[int]:
        """Of the inputs that `prepare` reads, those for the parts that this call of it is to pack."""
        wanted = (part for part in self._parts if not call.packed_already.issuperset(part.places))
        return set(places) - set(self.positions).difference(*(part.reads.positions for part in wanted))

    def _add(self, key: Key, call: Call, pack: Callable[[Call], tuple[Array, ...]]) -> None:
        keys = [
            (self._target, part.recipe, part.reads.digests, _key(part.reads, call)) for part in self._parts
        ]
        found = {own: shared for own in keys if (known := _shared.get(own)) and (shared := known())}
        missing = {own: part for own, part in zip(keys, self._parts, strict=True) if own not in found}
        # A mapped file's pages go as each part is packed, so that a model is never in memory twice.
        read = {at: call.constants[at] for part in missing.values() for at in part.reads.positions}
        mapped = [constant for constant in read.values() if mapping_of(constant)]
        if sum(constant.nbytes for constant in mapped) >= MODEL_BYTES:
            put_away()
            this_os.trim_heap()
        for batch in [{own: part} for own, part in missing.items()] if mapped else filter(None, [missing]):
            wanted = {place for part in batch.values() for place in part.places}
            made = pack(replace(call, packed_already=frozenset(range(self._count)) - wanted))
            for own, part in batch.items():
                found[own] = _Shared(tuple(made[place] for place in part.places))
                _shared[own] = weakref.ref(found[own], partial(_shared.pop, own))
                for at in part.reads.positions:
                    drop_pages(call.constants[at])
        for constant in mapped:  # a fault maps its neighbours too, which may have gone already
            drop_pages(constant)
        buffers: dict[int, Array] = {}
        for own, part in zip(keys, self._parts, strict=True):
            self._held[own] = found[own], forgetting(own, [self._held, _shared], part.reads, call)
            buffers.update(zip(part.places, found[own].buffers, strict=True))
        self._held[key] = forgetting(key, [self.table, self._held], self._reads, call)
        self.table[key] = tuple(buffers[place] for place in range(self._count))


def forgetting(key: Hashable, tables: Sequence[dict[Any, Any]], reads: Reads, call: Call) -> list[object]:
    """Drops the key as a constant dies, before its id can be reused. Ctrl-C can't cut a built-in short."""
    forgets = [partial(table.pop, key) for table in tables]
    return [weakref.ref(call.constants[at], forget) for at in reads.positions for forget in forgets]


def _key(reads: Reads, call: Call) -> Key:
    ids = (id(call.constants[at]) for at in reads.positions)
    return array("q", [*ids, *(call.sizes[size] for size in reads.sizes)]).tobytes()
