"""Windows on x86-64. posix.py and linux.py say what the functions that all have are for."""

import _thread
import ctypes
import mmap
import os
import signal
import stat
import struct
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p, c_wchar_p
from functools import cache, partial
from pathlib import Path
from typing import Any

from lanewise.platforms import coff, sddl

assert sys.platform == "win32"

SERVICES = "platforms/windows.ll"
OWN_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

THIS_PROCESS, THIS_PROCESS_TOKEN = -1, -4
MEM_COMMIT_AND_RESERVE, MEM_RELEASE = 0x3000, 0x8000
PROTECTIONS = {"r": 0x02, "rw": 0x04, "rx": 0x20}
TOKEN_USER, SE_FILE_OBJECT, OWNER_AND_DACL = 1, 1, 0x5
RELATION_CORE, RELATION_CACHE, INSTRUCTION_CACHE = 0, 2, 1
XSTATE_MASK_AMX_TILE_DATA = 1 << 18

# push rdi; mov rdi, rcx; call the bytes that follow; pop rdi; ret. Windows has the callee keep rdi.
TO_SYSTEM_V = bytes.fromhex("57 4889cf e802000000 5f c3")

# Where compiled code finds CPython, threads, the C library, and the __chkstk that probes a large frame.
_kernel32, _advapi32 = ctypes.WinDLL("kernel32"), ctypes.WinDLL("advapi32")
LIBRARIES = (ctypes.pythonapi, _kernel32, ctypes.CDLL("ucrtbase"), ctypes.WinDLL("ntdll"))


def _function(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.WINFUNCTYPE(result, *parameters, use_last_error=True)((name, library))


_allocate = _function(_kernel32, "VirtualAlloc", c_void_p, c_void_p, c_size_t, c_uint32, c_uint32)
_protect = _function(_kernel32, "VirtualProtect", c_int, c_void_p, c_size_t, c_uint32, c_void_p)
_free = _function(_kernel32, "VirtualFree", c_int, c_void_p, c_size_t, c_uint32)
_unlock = _function(_kernel32, "VirtualUnlock", c_int, c_void_p, c_size_t)
_flush = _function(_kernel32, "FlushInstructionCache", c_int, c_void_p, c_void_p, c_size_t)
_local_free = _function(_kernel32, "LocalFree", c_void_p, c_void_p)
_affinity = _function(_kernel32, "GetProcessAffinityMask", c_int, c_void_p, c_void_p, c_void_p)
_topology = _function(_kernel32, "GetLogicalProcessorInformation", c_int, c_void_p, c_void_p)
_token = _function(_advapi32, "GetTokenInformation", c_int, c_void_p, c_int, c_void_p, c_uint32, c_void_p)
_sid_text = _function(_advapi32, "ConvertSidToStringSidW", c_int, c_void_p, c_void_p)
_text_sid = _function(_advapi32, "ConvertStringSidToSidW", c_int, c_wchar_p, c_void_p)
_security = _function(
    _advapi32, "GetNamedSecurityInfoW", c_uint32, c_wchar_p, c_int, c_uint32, *[c_void_p] * 5
)
_security_text = _function(
    _advapi32,
    "ConvertSecurityDescriptorToStringSecurityDescriptorW",
    *(c_int, c_void_p, c_uint32, c_uint32, c_void_p, c_void_p),
)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def at_fork(**hooks: Callable[[], object]) -> None:
    """Windows has no fork."""


def machine() -> str:
    """This Python's, which on an Arm PC may be an emulated x86-64."""
    name = sysconfig.get_platform()
    return "x86_64" if name == "win-amd64" else name


def usable_cores() -> int:
    own, whole = c_size_t(), c_size_t()
    # A mask describes one group of 64, so it counts only where somebody has narrowed it.
    is_narrowed = _affinity(THIS_PROCESS, byref(own), byref(whole)) and own.value not in (0, whole.value)
    return own.value.bit_count() if is_narrowed else os.cpu_count() or 1


def unbound_cores() -> set[int]:
    """A new thread has the process's affinity, and not its maker's."""
    return set()


@cache
def cache_sizes() -> dict[int, int]:
    """By level, the first core's share. On Intel's hybrids that is a big core."""
    record = struct.Struct("<QI4xB3xII4x")  # the CPUs, their relation, and a cache's level, size and type
    table = ctypes.create_string_buffer(4096 * record.size)
    size = c_uint32(len(table))
    rows = list(record.iter_unpack(table.raw[: size.value])) if _topology(table, byref(size)) else []
    cores = [cpus for cpus, relation, *_ in rows if relation == RELATION_CORE]
    return {
        level: capacity // max(1, sum(bool(core & cpus) for core in cores))
        for cpus, relation, level, capacity, kind in rows
        if relation == RELATION_CACHE and cpus & 1 and kind != INSTRUCTION_CACHE
    }


def trim_heap() -> None:
    """Left to the system."""


def drop_code(address: int) -> None:
    """Left to the system."""


def saved_state(xcr0: int) -> int:
    return xcr0


def vector_bits(*, streaming: bool) -> int | None:
    return None


def request_tiles() -> bool:
    """Turns AMX's state on for all threads, present and future. Windows 11 and Server 2022 can."""
    name = "EnableProcessOptionalXStateFeatures"
    return hasattr(_kernel32, name) and bool(
        _function(_kernel32, name, c_int, c_uint64)(XSTATE_MASK_AMX_TILE_DATA)
    )


def load_routine(routine: bytes) -> int:
    code = TO_SYSTEM_V + routine
    address = _checked(_allocate(None, len(code), MEM_COMMIT_AND_RESERVE, PROTECTIONS["rw"]))
    ctypes.memmove(address, code, len(code))
    _seal(address, len(code), "rx")
    return address


def _seal(address: int, size: int, access: str) -> None:
    _checked(_protect(address, size, PROTECTIONS[access], byref(c_uint32())))
    _flush(THIS_PROCESS, address, size)


def link(
    code: bytes, exports: Iterable[str], imports: Mapping[str, int]
) -> tuple[dict[str, int], Callable[[], None]]:
    image = coff.Image(code)
    base = _checked(_allocate(None, image.size, MEM_COMMIT_AND_RESERVE, PROTECTIONS["rw"]))
    free = partial(_free, base, 0, MEM_RELEASE)
    try:
        contents = image.placed_at(base, lambda name: imports.get(name) or _address_of(name))
        ctypes.memmove(base, contents, len(contents))
        for access, span in image.segments.items():
            _seal(base + span.start, len(span), access)
        return {name: base + image.exports[name] for name in exports}, free
    except BaseException:
        free()
        raise


@cache
def _address_of(name: str) -> int | None:
    for library in LIBRARIES:
        with suppress(AttributeError):
            return ctypes.cast(library[name], c_void_p).value
    return None


def drop_pages(mapping: mmap.mmap, start: int, size: int) -> None:
    import numpy as np  # ctypes gives no address of a read-only buffer

    # Unlocking pages that aren't locked takes them out of the working set, and reports a failure.
    _unlock(np.frombuffer(mapping, np.uint8).ctypes.data + start, size)


@cache
def user() -> str:
    answer = (c_void_p * 32)()  # a pointer to the SID comes first
    _checked(_token(THIS_PROCESS_TOKEN, TOKEN_USER, answer, ctypes.sizeof(answer), byref(c_uint32())))
    text = c_wchar_p()
    _checked(_sid_text(answer[0], byref(text)))
    return _taken(text)


def is_private(path: Path, status: os.stat_result) -> bool:
    if status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return False  # a junction, which `lstat` calls a folder
    descriptor, text = c_void_p(), c_wchar_p()
    if _security(str(path), SE_FILE_OBJECT, OWNER_AND_DACL, None, None, None, None, byref(descriptor)):
        return False
    try:
        _checked(_security_text(descriptor, 1, OWNER_AND_DACL, byref(text), None))
    finally:
        _local_free(descriptor)
    return all(writer in sddl.MASTERS or _in_full(writer) == user() for writer in sddl.writers(_taken(text)))


def _in_full(account: str) -> str:
    """A few users, such as the built-in administrator, have two letters for a SID."""
    sid, text = c_void_p(), c_wchar_p()
    if not _text_sid(account, byref(sid)):
        return account
    try:
        _checked(_sid_text(sid, byref(text)))
    finally:
        _local_free(sid)
    return _taken(text)


def _taken(text: c_wchar_p) -> str:
    value = text.value or ""
    _local_free(text)
    return value


@contextmanager
def deaf_to_ctrl_c() -> Iterator[dict[str, Any]]:
    # Without the second flag, the child of a program that has no console would open one.
    yield {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}


def kill_group(child: subprocess.Popen[Any]) -> None:
    program = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill.exe")
    with suppress(OSError):
        subprocess.run([program, "/F", "/T", "/PID", str(child.pid)], capture_output=True)
    child.kill()


@contextmanager
def cpu_alarm(seconds: float, handler: Callable[..., None]) -> Iterator[None]:
    due, ended = time.process_time() + seconds, threading.Event()

    def watch() -> None:
        while seconds and not ended.wait(0.05):
            if time.process_time() >= due:
                return _thread.interrupt_main(signal.SIGTERM)  # which Windows itself never sends

    earlier = signal.signal(signal.SIGTERM, handler)
    watcher = threading.Thread(target=watch, daemon=True)
    try:
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
    finally:
        signal.signal(signal.SIGTERM, earlier)
