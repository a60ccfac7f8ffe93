"""What the tests may take for granted about QEMU."""

import platform
import shutil

import pytest

from lanewise import Target
from lanewise.emulate.qemu_program import CHECKOUT_TOOLS

# Any x86-64 host can have it, so there its absence is a failure.
needs_qemu_10 = pytest.mark.skipif(
    platform.machine() != "x86_64" and not shutil.which("qemu-execve-aarch64", path=CHECKOUT_TOOLS),
    reason="conda-forge has no build of QEMU 10 for this host",
)


def marks_for(target):
    return [needs_qemu_10] if "sme" in Target(target).features else []
