"""Packed copies of constants: made once, shared between specialisations, and freed with the constants."""

import weakref
from collections.abc import Callable, Hashable, Sequence

from lanewise.ir.node import node
from lanewise.runtime.code import Call, Code
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.memory import Array
from lanewise.runtime.reads import reads_of


@node
class _Shared:
    buffers: tuple[Array, ...]


# By what was packed and how. Each entry lives as long as some `Packs` uses it.
_shared: weakref.WeakValueDictionary[Hashable, _Shared] = weakref.WeakValueDictionary()

Key = tuple[int, ...]


class Packs:
    """The packed buffers of one module, for each set of constants that it has been called with."""

    def __init__(self, code: Code) -> None:
        reads = code.packing_reads or reads_of(code.module, code.module.prepare)
        # A key is the id of the constant at each of `positions`, and then the value of each of `sizes`.
        self.positions, self.sizes = reads.positions, reads.sizes
        self._recipe = code.target, code.packing_key, reads.digests  # all else that decides the packed bytes
        self.table: dict[Key, tuple[Array, ...]] = {}  # the warm call reads this too
        self._held: dict[Key, tuple[_Shared, Sequence[object]]] = {}

    def get(self, call: Call, pack: Callable[[Call], tuple[Array, ...]]) -> tuple[Array, ...]:
        if not all(position in call.constants for position in self.positions):
            return pack(call)  # a plain array may have changed since the last call
        constants = [call.constants[position] for position in self.positions]
        key = (*map(id, constants), *(call.sizes[size] for size in self.sizes))
        if key not in self.table:
            with COMPILER_LOCK:
                self._add(key, constants, lambda: pack(call))
        return self.table[key]

    def _add(self, key: Key, constants: Sequence[object], pack: Callable[[], tuple[Array, ...]]) -> None:
        full_key = (self._recipe, key)
        shared = _shared.get(full_key)
        if shared is None:
            shared = _shared[full_key] = _Shared(pack())
        table, held, everyones = self.table, self._held, _shared  # globals are gone when Python exits

        def forget(_: object) -> None:
            """Runs as a constant dies, and so before its id can be reused."""
            for entries in (table, held):
                entries.pop(key, None)
            everyones.pop(full_key, None)

        held[key] = shared, [weakref.ref(constant, forget) for constant in constants]
        table[key] = shared.buffers
