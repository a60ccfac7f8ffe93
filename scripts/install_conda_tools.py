"""Installs the test tools that are too old in Debian 12, from conda-forge into .tools/conda."""

import asyncio
import os
import sys
from collections.abc import Coroutine
from pathlib import Path

import rattler
from rattler.exceptions import SolverError

PREFIX = Path(__file__).resolve().parent.parent / ".tools" / "conda"

# A file that shows that a package is installed, and the package.
PACKAGES = {
    "bin/qemu-execve-aarch64": "qemu-execve-aarch64 10.2.*",  # QEMU 7.2 computes int8 smopa wrongly.
    "bin/spirv-val": "spirv-tools >=2026.1",  # Debian's SPIR-V and Vulkan tools predate ARM tensors.
    "bin/glslang": "glslang >=16",
    "lib/libvulkan.so.1": "libvulkan-loader >=1.4.328",
    "lib/libvulkan_lvp.so": "mesa-lavapipe >=26",  # Mesa 22 ends a loop after 65,535 turns.
    "lib/libVkLayer_khronos_validation.so": "vulkan-validation-layers >=1.4.328",
}


async def solve(specs: list[str]) -> list[rattler.RepoDataRecord]:
    return await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())


async def has_build(spec: str) -> bool:
    try:
        await solve([spec])
    except SolverError:
        print(f"conda-forge has no {spec} for this machine, so the tests that need it skip.", file=sys.stderr)
        return False
    return True


async def install() -> None:
    specs = [spec for spec in PACKAGES.values() if await has_build(spec)]
    print(f"Installing into {PREFIX}: {', '.join(specs) or 'nothing'}")
    records = await solve(specs)
    await rattler.install(records, PREFIX, cache_dir=PREFIX.with_name("conda-cache"), show_progress=False)


def run_and_exit(installation: Coroutine[None, None, None]) -> None:
    asyncio.run(installation)
    sys.stdout.flush()
    os._exit(0)  # A thread of rattler's may still want the GIL, and aborts a Python that is finalising.


if __name__ == "__main__" and not all((PREFIX / file).exists() for file in PACKAGES):
    run_and_exit(install())
