"""Running a module in this process."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.ir.loops import TOO_LONG
from lanewise.runtime.code import Call, Code
from lanewise.runtime.context import Enter, context_for, services
from lanewise.runtime.llvm import Library, compiled_once
from lanewise.runtime.memory import Array, address_of, aligned_bytes
from lanewise.runtime.packing import Packs
from lanewise.targets import host_vector_bits

Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class NativeExecutor:
    def __init__(self, code: Code, threads: int | None) -> None:
        self.code = code
        self.library = Library(code.binary, code.entry_points)
        self.context = context_for(threads)
        self.packs = Packs(code)
        self._through = Enter(services()["enter"])

    @compiled_once
    def for_long_rows(self) -> Library:
        """The code for calls that are TOO_LONG for the usual one."""
        from lanewise.emit.polls import switch  # which a warm start doesn't need

        code = replace(self.code, ir=self.code.ir.replace(switch(on=False), switch(on=True)))
        return Library(code.binary, code.entry_points)

    def run(self, call: Call) -> None:
        self._enter("run", call, self.packed_for(call))
        blocks = {place: call.outputs[place][:2].tolist() for place in self.code.module.handed}
        try:
            for place, (address, size) in blocks.items():
                call.handed[place] = np.frombuffer((ctypes.c_uint8 * size).from_address(address), "u1").copy()
        finally:
            for address, _ in blocks.values():
                Release(self.context.release)(ctypes.byref(self.context), address)

    def packed_for(self, call: Call) -> tuple[Array, ...]:
        return self.packs.get(call, self._pack) if self.code.module.prepare else ()

    def _pack(self, call: Call) -> tuple[Array, ...]:
        packed = tuple(map(aligned_bytes, self.code.packed_sizes(call.sizes, host_vector_bits() or 128)))
        self._enter("prepare", call, packed)
        return packed

    def _enter(self, name: str, call: Call, packed: Sequence[Array]) -> None:
        buffers = _words([address_of(array) for array in (*call.inputs, *call.outputs, *packed)])
        sizes = _words([call.sizes[size] for size in self.code.module.sizes])
        arguments = buffers, sizes, ctypes.byref(self.context)
        status = self._through(self.library[name], *arguments)
        if status == TOO_LONG:
            status = self._through(self.for_long_rows[name], *arguments)
        self.code.check(status)


def _words(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)
