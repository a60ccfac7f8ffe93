"""Rewrite src/lanewise/exporter/c_library.toml, the names that an export must leave alone.

    python scripts/refresh_c_names.py ROOT...

Each ROOT holds only unpacked C libraries with their headers, such as conda-forge's sysroot_linux-64, or
Debian's libc6-arm64-cross, libc6-dev-arm64-cross, musl and musl-dev. It needs readelf and cc.
Names are only ever added, as a library may be linked on an older system too.
"""

import re
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

TABLE = Path(__file__).parents[1] / "src/lanewise/exporter/c_library.toml"
ISO_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg
    stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype
"""
# libg.a is an empty stub that nothing links, and the other two are headers of Linux's tools.
HARMLESS = {"g", "cpuidle", "powercap"}


def output(*command, text=""):
    """readelf fails on the libraries that are linker scripts, which define nothing."""
    return subprocess.run(command, input=text, capture_output=True, text=True).stdout


def symbols(library):
    return re.findall(r" (?:GLOBAL|WEAK) +\w+ +(?:\[\w+\] +)?\d+ (\w+)", output("readelf", "-sW", library))


def macros():
    includes = "".join(f"#include <{name}.h>\n" for name in ISO_HEADERS.split())
    return re.findall(r"#define (\w+)", output("cc", "-std=c2x", "-E", "-dM", "-", text=includes))


def found_in(roots):
    files = [path for root in roots for path in Path(root).rglob("*") if "gconv" not in path.parts]
    libraries = [path for path in files if re.fullmatch(r"lib.*\.(a|so[.\d]*)", path.name)]
    header_folders = {
        path.parent for path in files if path.name == "stdio.h" and path.with_name("math.h").exists()
    }
    return {
        "symbols": [name for library in libraries for name in symbols(library)],
        "macros": macros(),
        "headers": [
            *ISO_HEADERS.split(),
            *(path.stem for folder in header_folders for path in folder.glob("*.h")),
        ],
        "libraries": [path.name[3:].partition(".")[0] for path in libraries],
    }


def main(roots):
    known = tomllib.loads(TABLE.read_text()) if TABLE.exists() else {}
    parts = ["# From glibc and musl, without leading underscores. Written by scripts/refresh_c_names.py."]
    for kind, names in found_in(roots).items():
        kept = {name for name in [*known.get(kind, "").split(), *names] if re.fullmatch(r"[A-Za-z]\w*", name)}
        parts.append(f'{kind} = """\n{textwrap.fill(" ".join(sorted(kept - HARMLESS)), 110)}\n"""')
    TABLE.write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
