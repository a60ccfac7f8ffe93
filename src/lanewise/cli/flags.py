"""`lanewise flags`: C and C++ flags that a compiler can build and a machine can run."""

import json
import re
import sys
from typing import Annotated

import typer

from lanewise.cli.options import JsonOption
from lanewise.cli.target import Cpuinfo, named_or_described
from lanewise.errors import ArgumentError
from lanewise.targets import Target
from lanewise.targets.toolchain import Choice, Compiler, choose_flags


def flags(
    cc: Annotated[str, typer.Option(metavar="COMMAND", help="The compiler, with any arguments it needs.")],
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The machine to run on. The default is this one.")
    ] = None,
    cpuinfo: Cpuinfo = None,
    vector_bits: Annotated[int | None, typer.Option(metavar="N", help="Fix the SVE length.")] = None,
    as_json: JsonOption = False,
    cmake: Annotated[bool, typer.Option("--cmake", help="Print a file for CMake's include().")] = False,
) -> None:
    """Print the best flags that a compiler can build and a machine can run."""
    if as_json and cmake:
        raise ArgumentError("Give --json or --cmake, not both.")
    machine = named_or_described(target, cpuinfo)
    choice = choose_flags(Compiler(cc), machine, vector_bits)

    for name, reason in choice.lost.items():
        print(f"lost {name}: {reason}", file=sys.stderr)
    if as_json:
        features = [name for name, found in choice.found.items() if found]
        report = {"flags": choice.flags, "target": str(machine), "features": features, "lost": choice.lost}
        print(json.dumps(report, indent=2))
    else:
        print(_cmake(choice, machine) if cmake else " ".join(choice.flags))


def _cmake(choice: Choice, machine: Target) -> str:
    lines = [
        f"# Written by `lanewise flags` for {machine}",
        f'set(LANEWISE_FLAGS "{";".join(choice.flags)}")',
    ]
    for name, found in choice.found.items():
        variable = re.sub(r"\W", "_", name).upper()
        lines.append(f"set(LANEWISE_{variable}_FOUND {'TRUE' if found else 'FALSE'})")
    return "\n".join(lines)
