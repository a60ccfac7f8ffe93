"""The services that a native kernel is handed: the thread pool and scratch memory."""

import ctypes
import os
from functools import cache

from lanewise.runtime.cores import MAX_THREADS, usable_cores
from lanewise.runtime.llvm import COMPILER_LOCK, Library, compile_glue, packaged
from lanewise.runtime.memory import address_of, aligned_bytes
from lanewise.targets import Target

WORKER_BYTES = 256  # of pool.ll's %Worker

# What a spinning thread does between two looks.
RELAX = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.isb(i32 15)"}


class Context(ctypes.Structure):
    """pool.ll's %Context. Kernels know the first four fields."""

    _fields_ = (
        ("parallel_for", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("workers", ctypes.c_void_p),
        ("reach", ctypes.c_int64),
    )


def context_for(threads: int | None) -> Context:
    cores = usable_cores()
    threads = threads or cores
    with COMPILER_LOCK:
        code, workers = _services()
    # Callers that each want a few threads spread over the whole pool.
    reach = max(threads, cores) - 1
    return Context(code["parallel_for"], code["allocate"], code["release"], threads, workers, reach)


def services() -> Library:
    with COMPILER_LOCK:
        return _services()[0]


@cache
def _services() -> tuple[Library, int]:
    """The code, and the address of the workers. No thread starts until a job asks for it."""
    relax = f"define internal void @relax() nounwind {{ call void {RELAX[Target.host().arch]} ret void }}"
    parts = [packaged(f"runtime/{name}.ll") for name in ("pool", "scratch", "interrupts")]
    code = compile_glue("\n".join([*parts, relax]), ["parallel_for", "allocate", "release", "enter"])
    workers = aligned_bytes(MAX_THREADS * WORKER_BYTES)
    workers.fill(0)
    os.register_at_fork(after_in_child=lambda: workers.fill(0))
    # The threads outlive the interpreter's clean-up, so what they use must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, workers)))
    return code, address_of(workers)
