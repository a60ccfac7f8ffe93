"""Linux. Its docstrings hold for the same functions on the other systems."""

import ctypes
import math
import mmap
import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lanewise.platforms.posix import *  # noqa: F403
from lanewise.platforms.posix import libc

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
OPENMP_LIBRARY = re.compile(r"/.*/lib[gi]?omp[^/\n]*\.so[.\d]*$", re.MULTILINE)
FILE_MAPPING = re.compile(r"^(\w+)-(\w+) (\S+) \w+ (\S+ [1-9]\d*) .*\n((?:\w+:.*\n)*)", re.MULTILINE)
NO_OWN_PAGES = re.compile(r"^(?:Anonymous|Swap): +0 kB$", re.MULTILINE)
PR_SVE_GET_VL, PR_SME_GET_VL = 51, 64
REQUEST_TILES = 158, 0x1023, 18  # SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA


class _Mapping(NamedTuple):
    span: range
    access: str
    file: str  # its device and inode
    is_clean: bool  # every page is the file's


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, or fewer if a control group rations CPU time."""
    return min([len(unbound_cores() or os.sched_getaffinity(0)), *_quotas(root)])


def unbound_cores() -> set[int]:
    """The affinity mask from before OpenMP pinned this thread, or nothing if it isn't asked to.

    GNU's runtime pins the thread that loads it, as `import torch` does. Its places cover the old mask.
    """
    if not any(name in os.environ for name in BINDING_VARIABLES):
        return set()
    cores = os.sched_getaffinity(0)
    for path in set(OPENMP_LIBRARY.findall(read_text("/proc/self/maps"))):
        openmp = ctypes.CDLL(path)
        for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
            numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, numbers)
            cores.update(numbers)
    return cores


def _quotas(root: Path) -> list[int]:
    """In whole cores, for the process's control group and each one above it."""
    quotas = []
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            match " ".join(read_text(mount / level / name) for name in names).split():
                case [quota, period] if quota.isdigit():  # no limit is "max" or "-1"
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


@cache
def cache_sizes() -> dict[int, int]:
    """By level, a big core's share. Those are numbered last on big.LITTLE, and first on Intel's hybrids."""
    allowed = os.sched_getaffinity(0)
    return max(map(_caches_of, {min(allowed), max(allowed)}), key=lambda sizes: sorted(sizes.items()))


def _caches_of(number: int) -> dict[int, int]:
    cpu = f"/sys/devices/system/cpu/cpu{number}"

    def read(path: str) -> str:
        return read_text(f"{cpu}/{path}").strip()

    def count(mask_path: str) -> int:
        return int(read(mask_path).replace(",", "") or "1", 16).bit_count() or 1

    sizes = {}
    for index in (f"cache/index{number}" for number in range(4)):
        size = read(f"{index}/size").removesuffix("K")
        if size.isdigit() and read(f"{index}/type") != "Instruction":
            cores = max(1, count(f"{index}/shared_cpu_map") // count("topology/thread_siblings"))
            sizes[int(read(f"{index}/level") or 0)] = int(size) // cores * 1024
    return sizes


def trim_heap() -> None:
    """Gives the system the pages that `malloc` holds and nothing uses. musl does that unasked."""
    if hasattr(libc(), "malloc_trim"):
        libc().malloc_trim(ctypes.c_size_t(0))


def drop_code(address: int) -> None:
    """Takes the code and tables of the library at `address` out of memory. They come back from its file.

    A mapping stays if any page differs from the file, as after a relocation or under a debugger.
    """
    mappings = [
        _Mapping(range(int(start, 16), int(stop, 16)), access, file, len(NO_OWN_PAGES.findall(counts)) == 2)
        for start, stop, access, file, counts in FILE_MAPPING.findall(read_text("/proc/self/smaps"))
    ]
    files = [each.file for each in mappings if address in each.span]
    own = [each for each in mappings if each.file in files]
    if all(each.is_clean for each in own):  # its data never is, so an emulator has made these counts up
        return
    for span in (each.span for each in own if each.is_clean and each.access in ("r--p", "r-xp")):
        libc().madvise(ctypes.c_void_p(span.start), ctypes.c_size_t(len(span)), mmap.MADV_DONTNEED)


def saved_state(xcr0: int) -> int:
    """The x86 registers that the system keeps for a thread, from those that this one's XCR0 shows."""
    return xcr0


def request_tiles() -> bool:
    """AMX gives SIGILL until a process asks. The grant covers all threads, and outlasts a fork."""
    return int(libc().syscall(*map(ctypes.c_long, REQUEST_TILES))) == 0


def vector_bits(*, streaming: bool) -> int | None:
    """The length of SME's vectors, or else of SVE's."""
    answer = int(libc().prctl(PR_SME_GET_VL if streaming else PR_SVE_GET_VL, 0, 0, 0, 0))
    return (answer & 0xFFFF) * 8 if answer > 0 else None


def getauxval(kind: int) -> int:
    function = libc().getauxval
    function.argtypes, function.restype = [ctypes.c_ulong], ctypes.c_ulong
    return int(function(kind))


def read_text(path: str | os.PathLike[str]) -> str:
    """A file in /proc or /sys, or nothing: a sandbox may hide them."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
