"""`lanewise compile`."""

import json
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewise.cli.arguments import parse_arguments
from lanewise.cli.kernels import load_kernel, running_user_code
from lanewise.cli.options import ArgOption, JsonOption, KernelName, SizeOption, TargetOption
from lanewise.cli.output import write_file
from lanewise.errors import ArgumentError


class Level(StrEnum):
    """`explain`, and then the pipeline's levels in order."""

    EXPLAIN = auto()
    TRACE = auto()
    COMBINE = auto()
    PLAN = auto()
    LOOPS = auto()
    LLVM = auto()
    ASM = auto()
    BINARY = auto()


def compile_kernel(
    name: KernelName,
    arguments: ArgOption = None,
    sizes: SizeOption = None,
    target_text: TargetOption = None,
    show: Annotated[
        Level | None,
        typer.Option(
            case_sensitive=False, help="What to print. Default: explain, or binary for -o FILE.spv."
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write it to this file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a kernel's plan or assembly for a target.

    \b
    lanewise compile layer.py:linear --arg 'int8[M,768]' --arg 'const int8[3072,768]' --target graviton3
    """
    is_shader = output is not None and output.suffix.lower() == ".spv"
    show = show or (Level.BINARY if is_shader else Level.EXPLAIN)
    if show is Level.BINARY and (as_json or not output):
        raise ArgumentError("--show binary needs -o FILE, and has no --json form.")
    found = load_kernel(name)
    target = found.target(target_text)
    if output and output.exists() and output.samefile(str(found.namespace.get("__file__"))):
        raise ArgumentError(f"-o {output} would overwrite the kernel's own source.")
    if is_shader and target.arch != "spirv":
        raise ArgumentError(f"-o {output} is for SPIR-V. Name a Vulkan target, as in --target vulkan1.3.")
    specs = parse_arguments(found, arguments or [], sizes or [])
    with running_user_code(f"Compiling {found.name}"):
        # A file that runs elsewhere must hold all that the kernel captures.
        kernel = found.kernel._as_snapshot() if output else found.kernel
        compiled = kernel.compile(*specs, target=target)

    if output and show is Level.BINARY:
        write_file(output, compiled.binary)
        if target.arch == "spirv":
            _describe_shader(compiled, output)
        return
    match show:
        case Level.EXPLAIN:
            text = compiled.explain()
        case Level.ASM:
            text = compiled.asm
        case _:
            text = compiled._listing(show.value)
    if as_json:
        report = {"kernel": found.name, "target": str(target), "instructions": compiled._instructions}
        text = json.dumps(report | {show.value: text}, indent=2)
    if output:
        write_file(output, f"{text.rstrip()}\n".encode())
    else:
        print(text.rstrip())


def _describe_shader(compiled: Any, shader: Path) -> None:
    """In a file beside it."""
    path = shader.with_suffix(".json") if shader.suffix.lower() == ".spv" else Path(f"{shader}.json")
    write_file(path, compiled._specialisation.code.description().encode())
    print(f"Wrote {shader}, and its bindings and dispatches in {path}.")
