"""A function compiled for one list of patterns."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api.arguments import Spelling
from lanewise.api.byte_order import original, require_bytes_unseen
from lanewise.api.executors import emulator_for, executor_for, resolved
from lanewise.api.outputs import Outputs
from lanewise.api.stored import digest_of, recalled_code, stored_code
from lanewise.api.traces import Entry, Outcome
from lanewise.api.writes import Writes
from lanewise.costs.classes import LARGE_PROGRAM
from lanewise.errors import LanewiseWarning, UnsupportedError
from lanewise.frozen import frozen
from lanewise.ir.index import Size
from lanewise.ir.program import Program
from lanewise.ir.walk import all_tensors
from lanewise.options import Options
from lanewise.runtime.code import Call, Executor
from lanewise.runtime.constant import Constant
from lanewise.runtime.cuda.arrays import DeviceArray
from lanewise.runtime.interrupts import keeping_interrupts
from lanewise.runtime.llvm import COMPILER_LOCK, compiled_once
from lanewise.runtime.patterns import (
    ArrayPattern,
    IntPattern,
    Pattern,
    ScalarPattern,
    Sizes,
    StaticPattern,
)
from lanewise.targets import Target, is_gpu
from lanewise.trace import Changes, Traced, Watch, trace
from lanewise.trace.signature import (
    Argument,
    ArrayArgument,
    Condition,
    IntArgument,
    ScalarArgument,
    StaticArgument,
)
from lanewise.trace.state import MISSING, Captured

if TYPE_CHECKING:
    from lanewise.pipeline import Build


@frozen
class Settings:
    target: Target | None  # None is this machine, which is looked at only when compiling
    threads: int | None
    strict: bool
    options: Options
    snapshot: bool = False  # captured arrays are compiled in, however large, for code that runs elsewhere


class Specialisation:
    def __init__(
        self,
        function: Callable[..., Any],
        spelling: Spelling,
        patterns: Sequence[Pattern],
        hints: Sizes | None,
        settings: Settings,
        watch: Watch,
    ) -> None:
        """`hints` are the run-time sizes' values in the call at hand, if there is one."""
        target = resolved(settings.target or Target.host())
        self.patterns = [p.without_object() if isinstance(p, StaticPattern) else p for p in patterns]
        self.threads = settings.threads
        self._target, self._settings = target, settings
        self._emulators: dict[int | None, Executor] = {}
        self._passed = [n for n, p in enumerate(patterns, 1) if isinstance(p, ArrayPattern | ScalarPattern)]
        given = spelling.split([argument_for(p) for p in patterns])
        tracing = partial(
            trace, function, *given, None if hints is None else dict(hints), parallel=is_gpu(target)
        )
        choices = settings.options, settings.strict
        is_kept = not is_gpu(target) and not settings.snapshot
        with COMPILER_LOCK, keeping_interrupts():
            entry = Entry.of(function, patterns, spelling.by_keyword, hints) if is_kept else None
            if entry and entry.seal:  # its trace depends on no earlier call, and on no argument's contents
                values = [p.value if isinstance(p, StaticPattern) else MISSING for p in patterns]
                self._retrace = partial(tracing, Watch(values, Changes()))
                watch = Watch(watch.values, Changes(), normalised=watch.normalised)
            for found in entry.recalled(watch.values) if entry else ():
                kept = found.traced
                is_alike = (
                    Writes(kept, self._passed).overlap(kept.captured.objects) == kept.program.overlapping
                )
                if is_alike and (code := recalled_code(kept.program, target, choices, found.digest)):
                    watch.take_note(kept.state, kept.captured.objects)
                    self._adopt(kept)
                    self.code, self.is_large = replace(code, raised=kept.raised), found.is_large
                    return
            traced = tracing(watch)
            if Writes(traced, self._passed).overlap(traced.captured.objects):
                traced = tracing(watch, overlapping=True)
            self._adopt(traced)
            self.program, digest = traced.program, digest_of(traced.program)
            code = stored_code(traced.program, target, choices, lambda: self.build, digest)
            self.code = replace(code, raised=traced.raised)
            if hints is not None and self.is_large:
                vars(self).pop("build", None)  # a call can't ask to see it
            if entry:
                entry.keep(Outcome(traced, digest, self.is_large))
            if target.arch == "spirv":
                from lanewise.runtime.vulkan.code import completed

                built = partial(checked_build, self.program, target, settings)
                self.code = completed(self.code, self.traced.conditions, lambda: built().module)

    def _adopt(self, traced: Traced) -> None:
        self.writes = Writes(traced, self._passed)
        self.traced, self._first_captured = replace(traced, captured=Captured()), traced.captured
        report(traced.warnings, strict=self._settings.strict)

    @compiled_once
    def program(self) -> Program:
        """All of it. A trace from the disk cache has only what a call needs."""
        return self._retrace().program

    @compiled_once
    def is_large(self) -> bool:
        return len(all_tensors(self.program)) > LARGE_PROGRAM

    @compiled_once
    def build(self) -> "Build":
        """With the code in the disk cache, it is made only if someone looks."""
        return checked_build(self.program, self._target, self._settings)

    @compiled_once
    def executor(self) -> Executor:
        return executor_for(self.code, self.threads)

    def emulator(self, vector_bits: int | None) -> Executor:
        if vector_bits not in self._emulators:
            self._emulators[vector_bits] = emulator_for(self.code, self.threads, vector_bits)
        return self._emulators[vector_bits]

    def first_captured(self) -> Captured:
        """For the call that was traced, and only once, so that these aren't kept alive."""
        captured, self._first_captured = self._first_captured, Captured()
        return captured

    def takes(self, captured: Captured) -> bool:
        """Code for arrays that overlap is slower, so it takes no others."""
        return self.writes.overlap(captured.objects) == self.traced.program.overlapping

    def broken_condition(self, sizes: Sizes) -> Condition | None:
        return next((condition for condition in self.traced.conditions if not condition.holds(sizes)), None)

    def run(
        self, executor: Executor, values: Sequence[Any], captured: Captured, sizes: Sizes, out: object
    ) -> Any:
        """The values fit the patterns, and the sizes meet the conditions."""
        pairs = zip(values, self.patterns, strict=True)
        passed = [value for value, pattern in pairs if isinstance(pattern, ArrayPattern | ScalarPattern)]
        passed += captured.inputs
        require_bytes_unseen(self.traced, passed)
        tables = [buffer.data for buffer in self.code.module.inputs[len(passed) :]]
        inputs: list[Any] = [v if isinstance(v, DeviceArray) else np.asarray(v) for v in (*passed, *tables)]
        constants = {place: value for place, value in enumerate(passed) if isinstance(value, Constant)}
        outputs = Outputs(self.traced, sizes, out, inputs, executor)
        call = Call(inputs, outputs.arrays, sizes, constants, place=outputs.place)
        in_place = getattr(executor, "is_used_in_place", lambda array: True)
        writing = self.writes.reaching(captured.objects, inputs, in_place)
        with writing, keeping_interrupts():  # a GPU's buffers have finalisers
            executor.run(call)
        return outputs.deliver(call.handed, list(map(original, captured.objects)))


def checked_build(program: Program, target: Target, settings: Settings) -> "Build":
    from lanewise import pipeline  # which a warm start doesn't need

    with COMPILER_LOCK, keeping_interrupts():
        build = pipeline.build(program, target, settings.options)
    if settings.strict:
        report(build.misses, strict=True)
    return build


def argument_for(pattern: Pattern) -> Argument:
    match pattern:
        case ArrayPattern():
            return ArrayArgument.of(pattern)
        case ScalarPattern(dtype, weak):
            return ScalarArgument(dtype, weak)
        case IntPattern(Size() as size):
            return IntArgument(size)
        case IntPattern(value) | StaticPattern(value):
            return StaticArgument(value)


def report(messages: Sequence[str], *, strict: bool) -> None:
    if strict and messages:
        raise UnsupportedError("\n".join([*messages, "This is an error because of strict=True."]))
    for message in messages:
        warnings.warn(message, LanewiseWarning, stacklevel=_depth_of_caller())


def _depth_of_caller() -> int:
    """The stack level, for this function's caller, of the nearest frame outside lanewise."""
    depth, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("lanewise."):
        depth, frame = depth + 1, frame.f_back
    return depth
