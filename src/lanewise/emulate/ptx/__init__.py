"""A GPU made of NumPy, which interprets the PTX that lanewise emits. Its meanings follow the PTX manual."""

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, partial

from lanewise.emulate.ptx.memory import GlobalMemory
from lanewise.emulate.ptx.parse import Entry, parse
from lanewise.emulate.ptx.schedule import run_to_completion
from lanewise.emulate.ptx.threads import Threads
from lanewise.ir.gpu import Launch
from lanewise.runtime.cuda.gpu import Kernel

THREADS_AT_ONCE = 1 << 14


class EmulatedGpu(AbstractContextManager["EmulatedGpu"]):
    most_groups = 2**31 - 1

    def __init__(self) -> None:
        self._memory = GlobalMemory()
        self.allocate, self.free = self._memory.allocate, self._memory.free

    def __exit__(self, *exception: object) -> None:
        """It has no context to leave."""

    def wait(self) -> None:
        """Each operation is done when it returns."""

    def load(self, ptx: str, launches: Sequence[Launch]) -> dict[Launch, Kernel]:
        entries = parse(ptx)
        return {each: partial(self.launch, entries[each.name], sum(each.shared_sizes)) for each in launches}

    def launch(self, entry: Entry, shared_size: int, groups: int, parameters: Sequence[int]) -> None:
        at_once = max(THREADS_AT_ONCE // entry.threads, 1)
        for first in range(0, groups, at_once):
            batch = range(first, min(first + at_once, groups))
            run_to_completion(Threads(entry, batch, shared_size, parameters, self._memory))

    def upload(self, address: int, host_address: int, size: int) -> None:
        ctypes.memmove(self._memory.host_address(address), host_address, size)

    def download(self, host_address: int, address: int, size: int) -> None:
        ctypes.memmove(host_address, self._memory.host_address(address), size)

    def copy(self, destination: int, source: int, size: int) -> None:
        self.upload(destination, self._memory.host_address(source), size)


@cache
def emulated_gpu(ordinal: int) -> EmulatedGpu:
    return EmulatedGpu()
