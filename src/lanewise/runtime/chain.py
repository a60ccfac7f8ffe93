"""Several native kernels in one native call."""

import ctypes
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from lanewise.ir.loops import OUT_OF_MEMORY, TOO_LONG
from lanewise.runtime.context import CONTEXT, Context, Enter, services
from lanewise.runtime.llvm import Library, compile_glue, packaged
from lanewise.runtime.native import NativeExecutor


@dataclass(frozen=True)
class Link:
    """A kernel, and the places of its buffers and its sizes among the words of a call."""

    executor: NativeExecutor
    buffers: Sequence[int]
    sizes: Sequence[int]


class Chain:
    def __init__(self, links: Sequence[Link], slots: int) -> None:
        """The first `slots` words of a call are offsets into its scratch memory."""
        self._links = links
        self._table = array("q", [slots, max(len(link.buffers) + len(link.sizes) for link in links)])
        self._starts = []  # of the links, in the table
        for link in links:
            self._starts.append(len(self._table))
            places = [*link.buffers, *link.sizes]
            self._table.extend([link.executor.library["run"], len(link.buffers), len(places), *places])
        self._table.append(0)
        self._driver = _driver()  # of two threads that come first together, one's isn't cached
        self._run, self._through = self._driver["run_chain"], Enter(services()["enter"])

    def run(self, words: Sequence[int], scratch_bytes: int, context: Context) -> None:
        own = array("q", words)
        own.insert(0, scratch_bytes)
        table, memory = self._table.buffer_info()[0], own.buffer_info()[0]
        status = self._through(self._run, table, memory, ctypes.byref(context))
        if status == TOO_LONG:
            self._table[self._starts[own[0]]] = self._links[own[0]].executor.for_long_rows["run"]
            self.run(words, scratch_bytes, context)
        elif status:
            self._links[0 if status == OUT_OF_MEMORY else own[0]].executor.code.check(status)


@cache
def _driver() -> Library:
    ir = packaged("runtime/chain.ll").replace("OUT_OF_MEMORY", str(OUT_OF_MEMORY))
    return compile_glue(f"{CONTEXT}\n{ir}", ["run_chain"])
