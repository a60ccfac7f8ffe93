"""LLVM's optimiser and code generator, for one thread at a time.

This file is also a program, which starts quickly because it imports nothing of lanewise.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as binding

Machine = tuple[str, ...]  # the triple, the CPU and the features

HAS_JUMPS = b'"has-jumps"'  # marks a function with loops of the user's, which come as they were written


def generate(ir: str, machine: Machine, optimise: bool, as_text: bool) -> bytes:
    with _prepared(ir, machine, optimise) as (module, generator):
        return (
            str(generator.emit_assembly(module)).encode() if as_text else bytes(generator.emit_object(module))
        )


@cache
def initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def _generator(machine: Machine, optimise: bool) -> Any:
    triple, cpu, features = machine
    initialise()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2 if optimise else 0, reloc="pic", codemodel="small"
    )


@contextmanager
def _prepared(ir: str, machine: Machine, optimise: bool) -> Iterator[tuple[Any, Any]]:
    """The module, ready for code generation, and its code generator."""
    with binding.create_context() as context:
        generator = _generator(machine, optimise)
        header = f'target triple = "{machine[0]}" target datalayout = "{generator.target_data}" '
        with binding.parse_assembly(header + ir, context) as module:
            module.verify()
            if optimise:
                _optimise(module, generator)
            yield module, generator


def _optimise(module: Any, generator: Any) -> None:
    # The plan has already chosen the vectors and the unrolling.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    with binding.create_pass_builder(generator, tuning) as builder:
        passes = builder.getModulePassManager() if module.triple.startswith("nvptx") else _tidying_passes()
        with passes:
            passes.run(module, builder)
        for function in module.functions:
            if any(HAS_JUMPS in attribute for attribute in function.attributes):
                with builder.getFunctionPassManager() as thorough:
                    thorough.run(function, builder)


def _tidying_passes() -> Any:
    """CPU loops come with their invariants lifted, so these few do as well as -O2 in a fifth of the time."""
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


if __name__ == "__main__":
    sys.stdout.buffer.write(generate(*pickle.load(sys.stdin.buffer)))
