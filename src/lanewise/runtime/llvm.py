"""LLVM IR text to assembly, to object code, and to functions loaded into this process."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import llvmlite.binding as binding

from lanewise.cache import remembered
from lanewise.errors import LanewiseError
from lanewise.targets import LlvmMachine

# Held for a whole compilation, from the trace on. LLVM's target machines aren't thread safe.
COMPILER_LOCK = threading.RLock()

_library_numbers = count()

T = TypeVar("T")


class compiled_once(cached_property[T]):
    """Python 3.11's `cached_property` has a lock of its own, which must be taken inside the compiler's."""

    if not TYPE_CHECKING:  # the base class's overloads describe it already

        def __get__(self, instance, owner=None):
            with COMPILER_LOCK:
                return super().__get__(instance, owner)


def _lock_for_fork() -> None:
    """A child must not inherit a lock that is held by a thread which it doesn't have."""
    COMPILER_LOCK.acquire()
    binding.ffi.lib._lock.__enter__()


def _unlock_after_fork() -> None:
    binding.ffi.lib._lock.__exit__(None, None, None)
    COMPILER_LOCK.release()


os.register_at_fork(
    before=_lock_for_fork, after_in_parent=_unlock_after_fork, after_in_child=_unlock_after_fork
)


def packaged(path: str) -> str:
    """The text of one of lanewise's .ll or .h files."""
    return files("lanewise").joinpath(path).read_text(encoding="utf-8")


def object_code(ir: str, machine: LlvmMachine, *, optimise: bool = True) -> bytes:
    with _prepared(ir, machine, optimise) as (module, generator):
        return bytes(generator.emit_object(module))


def cached_object_code(ir: str, machine: LlvmMachine, *, optimise: bool = True) -> bytes:
    key = ["object", ir, *machine, str(optimise)]
    return remembered(key, lambda: object_code(ir, machine, optimise=optimise))


def assembly(ir: str, machine: LlvmMachine) -> str:
    """Assembly, which for NVPTX is PTX."""
    with _prepared(ir, machine, optimise=True) as (module, generator):
        return str(generator.emit_assembly(module))


class Library:
    """Object code linked into this process. The code is freed with the `Library`.

    An undefined symbol is looked for in `imports`, and then in the process.
    """

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with COMPILER_LOCK:
            try:
                self._linked = builder.link(_linker(), f"lanewise{next(_library_numbers)}")
            except RuntimeError as error:
                raise LanewiseError(f"The compiled code can't be loaded: {error}") from None

    def __getitem__(self, name: str) -> int:
        """The address of an exported symbol."""
        return int(self._linked[name])


def compile_glue(
    ir: str, exports: Iterable[str], imports: Mapping[str, int] | None = None, *, cached: bool = True
) -> Library:
    """Load the runtime's own IR. Optimising it would cost milliseconds to save nanoseconds."""
    any_host = LlvmMachine(binding.get_process_triple(), "", "")
    generate = cached_object_code if cached else object_code
    return Library(generate(ir, any_host, optimise=False), exports, imports)


@cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def _linker() -> Any:
    _initialise()
    # JITLink keeps an object's sections together, within the reach of the small code model.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


@cache
def _generator(machine: LlvmMachine, optimise: bool) -> Any:
    _initialise()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=2 if optimise else 0, reloc="pic", codemodel="small"
    )


@contextmanager
def _prepared(ir: str, machine: LlvmMachine, optimise: bool) -> Iterator[tuple[Any, Any]]:
    """The module, ready for code generation, and its code generator."""
    with COMPILER_LOCK, binding.create_context() as context:
        generator = _generator(machine, optimise)
        header = f'target triple = "{machine.triple}" target datalayout = "{generator.target_data}" '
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


def _tidying_passes() -> Any:
    """CPU loops come with their invariants lifted, so these few do as well as -O2 in a fifth of the time."""
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
