"""Installs one version of CPython, with pip, from conda-forge: install_python.py VERSION FOLDER"""

import asyncio
import os
import sys

import rattler

from install_conda_tools import PREFIX, solve


async def install(version: str, folder: str) -> None:
    print(f"Installing Python {version} into {folder}", flush=True)
    records = await solve([f"python {version}.*", "pip"])
    await rattler.install(records, folder, cache_dir=PREFIX.with_name("conda-cache"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
    os._exit(0)  # A thread of rattler's may still want the GIL, and aborts a Python that is finalising.
