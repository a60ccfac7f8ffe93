"""Installs one version of CPython, with pip, from conda-forge: install_python.py VERSION FOLDER"""

import asyncio
import sys

import rattler

from install_conda_tools import PREFIX, solve


async def install(version: str, folder: str) -> None:
    print(f"Installing Python {version} into {folder}")
    records = await solve([f"python {version}.*", "python-gil", "pip"])
    await rattler.install(records, folder, cache_dir=PREFIX.with_name("conda-cache"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
