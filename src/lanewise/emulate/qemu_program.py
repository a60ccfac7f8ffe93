"""Finds a user-mode QEMU that can be trusted with a module's instructions."""

import os
import re
import shutil
from functools import cache
from pathlib import Path

from lanewise.errors import TargetError
from lanewise.runtime.code import Code
from lanewise.runtime.interrupts import run_child
from lanewise.runtime.tools import CHECKOUT_TOOLS

# conda-forge's name comes first, because its QEMU is newer than a distribution's.
NAMES = ("qemu-execve-{arch}", "qemu-{arch}", "qemu-{arch}-static")

# For code that uses SME: a feature of its target, the first QEMU to trust, and why. The newest is first.
SME_VERSIONS = (
    ("sme2", (10, 2), "earlier ones lack SME2"),
    ("sme", (10, 0), "QEMU 7.2 computes int8 smopa wrongly, without a word"),
)


class NoEmulatorError(TargetError):
    """The code may be right, but this machine has nothing to run it on."""


def find_qemu(code: Code) -> str:
    target = code.target
    path = os.pathsep.join([*os.get_exec_path(), str(CHECKOUT_TOOLS)])
    found = (shutil.which(name.format(arch=target.arch), path=path) for name in NAMES)
    programs = [str(Path(program).absolute()) for program in found if program]
    if not programs:
        raise NoEmulatorError(
            f"Emulating {target} needs qemu-{target.arch}, which isn't on PATH. "
            "On Debian and Ubuntu, `apt install qemu-user` has it. It exists only for Linux."
        )
    if "@llvm.aarch64.sme." not in code.ir:
        return programs[0]

    least, reason = next(row[1:] for row in SME_VERSIONS if row[0] in target.features)
    newest = max(programs, key=qemu_version)
    if qemu_version(newest) < least:
        raise NoEmulatorError(
            f"Emulating SME code needs QEMU {_spelled(least)} or later: {reason}. "
            f"{newest} is {_spelled(qemu_version(newest))}. "
            "conda-forge's qemu-execve-aarch64 is new enough, and `make test` installs it in a checkout."
        )
    return newest


@cache
def qemu_version(program: str) -> tuple[int, int]:
    banner = run_child([program, "--version"]).stdout.decode(errors="replace")
    version = re.search(r"version (\d+)\.(\d+)", banner)
    if not version:
        raise NoEmulatorError(f"`{program} --version` doesn't name a version of QEMU.")
    return int(version[1]), int(version[2])


def _spelled(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
