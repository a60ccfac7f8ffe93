"""macOS. linux.py says what the functions that both have are for."""

import ctypes
import os

from lanewise.platforms.posix import *  # noqa: F403
from lanewise.platforms.posix import libc

AVX512_STATE = 0b1110_0000  # in XCR0
KEEPS_MASKS = 21, 3  # the first Darwin, that of macOS 12.2, where a signal spares AVX-512's mask registers


def usable_cores() -> int:
    return os.cpu_count() or 1


def unbound_cores() -> set[int]:
    """No thread can be pinned."""
    return set()


def cache_sizes() -> dict[int, int]:
    """Level 0 is the fastest cores. macOS 11 has no levels."""

    def read(key: str) -> int:
        return sysctl_number(f"hw.perflevel0.{key}") or 0

    return {1: read("l1dcachesize"), 2: read("l2cachesize") // (read("cpusperl2") or 1)}


def trim_heap() -> None:
    """Left to the system."""


def drop_code(address: int) -> None:
    """Left to the system."""


def saved_state(xcr0: int) -> int:
    """A thread's XCR0 gains AVX-512 only when the kernel traps its first such instruction."""
    darwin = tuple(map(int, os.uname().release.split(".")[:2]))
    is_usable = darwin >= KEEPS_MASKS and sysctl_number("hw.optional.avx512f")
    return xcr0 | AVX512_STATE if is_usable else xcr0 & ~AVX512_STATE


def request_tiles() -> bool:
    return False


def vector_bits(*, streaming: bool) -> int | None:
    """Apple's cores have SVE's registers only in streaming mode."""
    size = sysctl_number("hw.optional.arm.sme_max_svl_b") if streaming else None
    return 8 * size if size else None


def sysctl(name: str) -> bytes | None:
    value = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(value))
    failed = libc().sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return None if failed else value.raw[: size.value]


def sysctl_number(name: str) -> int | None:
    value = sysctl(name)
    return None if value is None else int.from_bytes(value, "little")
