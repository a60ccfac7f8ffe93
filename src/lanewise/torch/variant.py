"""A region's code, with its packed weights."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.stored import stored_code
from lanewise.ir.printer import format_program
from lanewise.options import Options
from lanewise.pipeline import build
from lanewise.runtime.code import Call
from lanewise.runtime.cpu.native import NativeExecutor
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.memory import address_of
from lanewise.targets import Target
from lanewise.torch.tracing import TracedRegion
from lanewise.torch.weights import constant_for, stamp_of

UNREAD = np.empty(0)  # stands for the buffers that packing doesn't touch


@dataclass(frozen=True)
class Binding:
    """The packed buffers for one state of one model's weights."""

    stamps: list[Hashable]
    addresses: list[int]
    owned: tuple[object, ...]


class Compiler:
    """A graph's regions are often alike, where an operator that we lack comes in each layer."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._executors: dict[str, NativeExecutor] = {}
        self.routines = 0

    def executor(self, traced: TracedRegion) -> NativeExecutor:
        program, target, options = traced.program, self._target, Options()
        with COMPILER_LOCK:
            if (text := format_program(program)) not in self._executors:
                code = stored_code(program, target, options, lambda: build(program, target, options))
                self._executors[text] = NativeExecutor(code, None)
                self.routines += len(program.routines)
            return self._executors[text]


class Variant:
    """Code for the sizes that its trace fits. A region seldom needs a second."""

    def __init__(self, traced: TracedRegion, compiler: Compiler) -> None:
        self.traced, self.executor = traced, compiler.executor(traced)
        inputs = self.executor.code.module.inputs
        self.tables = [address_of(buffer.data) for buffer in inputs if buffer.data is not None]
        self._bindings: dict[tuple[int, ...], Binding] = {}

    def binding(self, weights: Sequence[Any]) -> Binding:
        """PyTorch runs one graph for all models of one structure, so there may be several."""
        bindings, key, stamps = self._bindings, tuple(map(id, weights)), list(map(stamp_of, weights))
        found = bindings.get(key)
        if found is None or found.stamps != stamps:
            module, constants = self.executor.code.module, dict(enumerate(map(constant_for, weights)))
            inputs = [
                np.asarray(constants.get(place, UNREAD if buffer.data is None else buffer.data))
                for place, buffer in enumerate(module.inputs)
            ]
            buffers = self.executor.packed_for(Call(inputs, [], dict.fromkeys(module.sizes, 0), constants))
            forget = partial(bindings.pop, key)  # runs no Python, in which Ctrl-C would be lost
            watchers = [weakref.ref(weight, forget) for weight in weights]
            found = Binding(stamps, list(map(address_of, buffers)), (buffers, constants, watchers))
            bindings[key] = found
        return found
