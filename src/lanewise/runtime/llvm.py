"""LLVM IR text to assembly, to object code, and to functions loaded into this process."""

import atexit
import ctypes
import os
import pickle
import sys
import tempfile
import threading
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial
from importlib.resources import files
from typing import TYPE_CHECKING, TypeVar

import llvmlite.binding as binding

from lanewise.cache import remembered
from lanewise.errors import LanewiseError
from lanewise.platforms import this_os
from lanewise.runtime import codegen
from lanewise.runtime.interrupts import keeping_interrupts, off_main_thread, run_children
from lanewise.targets import LlvmMachine

# Held for a whole compilation, from the trace on.
COMPILER_LOCK = threading.RLock()

# LLVM's target machines aren't thread safe, and llvmlite isn't safe to interrupt. So the main thread leaves
# llvmlite's objects to other threads, which hold this.
_LLVM_LOCK = threading.RLock()

# Nothing stops LLVM in this process, and the next compile would wait for it. These take it about a second.
MOST_LINES_IN_PROCESS = 10_000

_loaded: dict[weakref.ref["Library"], Callable[[], None]] = {}  # and what frees each
_unused: list[weakref.ref["Library"]] = []
_put_away = threading.Event()  # LLVM's code generator is out of memory

T = TypeVar("T")


class compiled_once(cached_property[T]):
    """Python 3.11's `cached_property` has a lock of its own, which must be taken inside the compiler's."""

    if not TYPE_CHECKING:  # the base class's overloads describe it already

        def __get__(self, instance, owner=None):
            with COMPILER_LOCK, keeping_interrupts():
                return super().__get__(instance, owner)


@atexit.register
def _wait_for_llvm() -> None:
    """An abandoned job would crash as the process destroys LLVM's globals."""
    with _LLVM_LOCK:
        pass


# A child must not inherit a lock that is held by a thread which it doesn't have. The last is taken first.
for _lock in (binding.ffi.lib._lock._lock, _LLVM_LOCK, COMPILER_LOCK):
    this_os.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def packaged(path: str) -> str:
    """The text of one of lanewise's .ll or .h files."""
    return files("lanewise").joinpath(path).read_text(encoding="utf-8")


def object_code(ir: str, machine: LlvmMachine, *, optimise: bool = True) -> bytes:
    return _generated([ir], machine, optimise, as_text=False)[0]


def cached_object_code(ir: str, machine: LlvmMachine, *, optimise: bool = True) -> bytes:
    key = ["object", ir, *machine, str(optimise)]
    return remembered(key, lambda: object_code(ir, machine, optimise=optimise))


def assembly(ir: str, machine: LlvmMachine) -> str:
    """Assembly, which for NVPTX is PTX."""
    return _generated([ir], machine, optimise=True, as_text=True)[0].decode()


def object_codes(modules: Sequence[str], machine: LlvmMachine) -> list[bytes]:
    """Side by side, if they are long."""
    return _generated(modules, machine, optimise=True, as_text=False)


def _generated(modules: Sequence[str], machine: LlvmMachine, optimise: bool, as_text: bool) -> list[bytes]:
    jobs = [(ir, tuple(machine), optimise, as_text) for ir in modules]
    is_glue, lines = not machine.cpu, sum(ir.count("\n") for ir in modules)
    is_apart = lines > MOST_LINES_IN_PROCESS or (is_glue and _put_away.is_set())
    if is_apart and (codes := _from_children(jobs)):
        return codes
    _put_away.clear()
    return [off_main_thread(partial(codegen.generate, *job), _LLVM_LOCK) for job in jobs]


def put_away() -> None:
    """Frees the tens of megabytes that LLVM's code takes. Glue doesn't bring them back, and a kernel does."""
    this_os.drop_code(ctypes.cast(binding.ffi.lib._lib.LLVMPY_GetProcessTriple, ctypes.c_void_p).value or 0)
    _put_away.set()


def _from_children(jobs: Sequence[object]) -> list[bytes] | None:
    """None if anything fails: the same jobs in this process will then work, or say why not."""
    if not os.path.basename(sys.executable or "").startswith("python"):
        return None  # Python is embedded, and this is some other program
    start = "import runpy, sys; _, file, *sys.path[:] = sys.argv; runpy.run_path(file, None, '__main__')"
    with suppress(OSError), ExitStack() as stack:
        inputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in jobs]
        for job, file in zip(jobs, inputs, strict=True):
            pickle.dump(job, file)
            file.seek(0)
        done = run_children(
            [sys.executable, "-I", "-S", "-c", start, codegen.__file__, *map(str, sys.path)], inputs
        )
        if all(each.stdout and not each.returncode for each in done):
            return [each.stdout for each in done]
    return None


class Library:
    """Object code linked into this process. The code is freed at the first link after the `Library` dies.

    An undefined symbol is looked for in `imports`, in the libraries that it `needs`, and then in the process.
    """

    def __init__(
        self,
        code: bytes,
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
        needs: Sequence["Library"] = (),
    ) -> None:
        self._needs = needs
        known = ChainMap(dict(imports or {}), *(each._addresses for each in needs))
        self._addresses: dict[str, int] = off_main_thread(
            partial(self._link, code, list(exports), known), _LLVM_LOCK
        )

    def _link(self, code: bytes, exports: list[str], imports: Mapping[str, int]) -> dict[str, int]:
        while _unused:
            _loaded.pop(_unused.pop())()
        try:
            addresses, free = this_os.link(code, exports, imports)
        except (RuntimeError, OSError) as error:
            raise LanewiseError(f"The compiled code can't be loaded: {error}") from None
        _loaded[weakref.ref(self, _unused.append)] = free
        return addresses

    def __getitem__(self, name: str) -> int:
        """The address of an exported symbol."""
        return self._addresses[name]


def compile_glue(
    ir: str, exports: Iterable[str], imports: Mapping[str, int] | None = None, *, optimise: bool = False
) -> Library:
    """Load the runtime's own IR. Optimising it usually costs milliseconds to save nanoseconds."""
    any_host = LlvmMachine(_process_triple(), "", "")
    return Library(cached_object_code(ir, any_host, optimise=optimise), exports, imports)


@cache
def _process_triple() -> str:
    return str(off_main_thread(binding.get_process_triple, _LLVM_LOCK))
