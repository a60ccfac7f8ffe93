"""Packed copies of constants: made once, shared between specialisations, and freed with the constants."""

import weakref
from array import array
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from lanewise.ir.node import node
from lanewise.runtime.code import Call, Code
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.memory import Array
from lanewise.runtime.reads import reads_of


@node
class _Shared:
    buffers: tuple[Array, ...]


# By what was packed and how. Each entry lives as long as some `Packs` uses it.
_shared: dict[Hashable, weakref.ref[_Shared]] = {}

Key = bytes  # of int64s, which the warm call makes and hashes at once


class Packs:
    """The packed buffers of one module, for each set of constants that it has been called with."""

    def __init__(self, code: Code) -> None:
        reads = code.packing_reads or reads_of(code.module, code.module.prepare)
        # A key is the id of the constant at each of `positions`, and then the value of each of `sizes`.
        self.positions, self.sizes = reads.positions, reads.sizes
        self._recipe = str(code.target), code.packing_key, reads.digests  # all else that decides the bytes
        self.table: dict[Key, tuple[Array, ...]] = {}  # the warm call reads this too
        self._held: dict[Key, tuple[_Shared, Sequence[object]]] = {}

    def get(self, call: Call, pack: Callable[[Call], tuple[Array, ...]]) -> tuple[Array, ...]:
        if not all(position in call.constants for position in self.positions):
            return pack(call)  # a plain array may have changed since the last call
        constants = [call.constants[position] for position in self.positions]
        key = array("q", [*map(id, constants), *(call.sizes[size] for size in self.sizes)]).tobytes()
        if key not in self.table:
            with COMPILER_LOCK:
                self._add(key, constants, lambda: pack(call))
        return self.table[key]

    def _add(self, key: Key, constants: Sequence[object], pack: Callable[[], tuple[Array, ...]]) -> None:
        full_key = (self._recipe, key)
        known = _shared.get(full_key)
        shared = (known and known()) or _Shared(pack())
        _shared[full_key] = weakref.ref(shared, partial(_shared.pop, full_key))
        # Forgotten as a constant dies, and so before its id can be reused. Ctrl-C can't cut a built-in short.
        forgets: list[Callable[[Any], object]] = [
            partial(self.table.pop, key),
            partial(self._held.pop, key),
            partial(_shared.pop, full_key),
        ]
        self._held[key] = (
            shared,
            [weakref.ref(constant, forget) for constant in constants for forget in forgets],
        )
        self.table[key] = shared.buffers
