"""Running a module in this process."""

import ctypes
from array import array
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.ir.loops import TOO_LONG
from lanewise.runtime.code import Call, Code
from lanewise.runtime.cpu.context import Context, Enter, context_for, services
from lanewise.runtime.cpu.shares import loaded
from lanewise.runtime.llvm import Library, compiled_once
from lanewise.runtime.memory import Array, address_of, aligned_bytes
from lanewise.runtime.packing import Packs
from lanewise.targets import host_vector_bits

Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
LEFT_OUT = np.empty(0, np.uint8)  # in place of a packed buffer that needn't be filled


class NativeExecutor:
    def __init__(self, code: Code, threads: int | None) -> None:
        self.code, self.check = code, code.check
        self.library = loaded(code)
        self.context = context_for(threads)
        self.packs = Packs(code)
        self._through = Enter(services()["enter"])

    @compiled_once
    def for_long_rows(self) -> Library:
        """The code for calls that are TOO_LONG for the usual one."""
        from lanewise.emit.cpu.polls import switch  # which a warm start doesn't need

        return loaded(replace(self.code, ir=self.code.ir.replace(switch(on=False), switch(on=True))))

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
        sizes = enumerate(self.code.packed_sizes(call.sizes, host_vector_bits() or 128))
        packed = tuple(
            LEFT_OUT if place in call.packed_already else aligned_bytes(size) for place, size in sizes
        )
        self._enter("prepare", call, packed)
        return packed

    def _enter(self, name: str, call: Call, packed: Sequence[Array]) -> None:
        buffers = [
            0 if each is LEFT_OUT else address_of(each) for each in (*call.inputs, *call.outputs, *packed)
        ]
        self.enter(name, buffers, [call.sizes[size] for size in self.code.module.sizes], self.context)

    def enter(self, name: str, buffers: Sequence[int], sizes: Sequence[int], context: Context) -> None:
        """Runs an entry point on these addresses."""
        words = array("q", buffers), array("q", sizes)
        arguments = words[0].buffer_info()[0], words[1].buffer_info()[0], ctypes.byref(context)
        status = self._through(self.library[name], *arguments)
        if status == TOO_LONG:
            status = self._through(self.for_long_rows[name], *arguments)
        self.code.check(status)
