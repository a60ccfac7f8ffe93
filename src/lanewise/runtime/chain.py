"""Several native kernels in one native call."""

import ctypes
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from lanewise.ir.loops import OUT_OF_MEMORY
from lanewise.runtime.context import Context
from lanewise.runtime.llvm import Library, compile_glue, packaged
from lanewise.runtime.native import NativeExecutor

_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p
RunChain = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _WORD, _WORD, _WORD, _POINTER)


@dataclass(frozen=True)
class Link:
    """A kernel, and the places of its buffers and its sizes among the words of a call."""

    executor: NativeExecutor
    buffers: Sequence[int]
    sizes: Sequence[int]


class Chain:
    def __init__(self, links: Sequence[Link], slots: int) -> None:
        """The first `slots` words of a call are offsets into its scratch memory."""
        self._links, self._slots = links, slots
        self._widest = max(len(link.buffers) + len(link.sizes) for link in links)
        self._table = array("q")
        for link in links:
            places = [*link.buffers, *link.sizes]
            self._table.extend([link.executor.library["run"], len(link.buffers), len(places), *places])
        self._table.append(0)
        self._driver = _driver()  # of two threads that come first together, one's isn't cached
        self._run = RunChain(self._driver["run_chain"])

    def run(self, words: Sequence[int], scratch_bytes: int, context: Context) -> None:
        own = array("q", words)
        table, memory = self._table.buffer_info()[0], own.buffer_info()[0]
        if status := self._run(
            table, memory, self._slots, scratch_bytes, self._widest, ctypes.byref(context)
        ):
            self._links[0 if status == OUT_OF_MEMORY else own[0]].executor.code.check(status)


@cache
def _driver() -> Library:
    return compile_glue(
        packaged("runtime/chain.ll").replace("OUT_OF_MEMORY", str(OUT_OF_MEMORY)), ["run_chain"]
    )
