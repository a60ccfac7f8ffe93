"""Running a module from its description alone, as an application would."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.ir.failures import failure
from lanewise.runtime.memory import Array
from lanewise.runtime.vulkan.device import BUFFER, TENSOR, Device, Dispatch, Pipeline
from lanewise.runtime.vulkan.memory import Storage, StorageBuffer, Tensor
from lanewise.spirv.extract import EntryPoints

Sizes = Mapping[str, int]

OPERATORS: dict[str, Callable[[list[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "min": min,
    "//": lambda pair: pair[0] // max(pair[1], 1),
}


def evaluate(formula: Any, sizes: Sizes) -> int:
    if isinstance(formula, list):
        return OPERATORS[formula[0]]([evaluate(operand, sizes) for operand in formula[1:]])
    return sizes[formula] if isinstance(formula, str) else int(formula)


class Program:
    """A module on a device. Its pipelines and tables are made when they are first needed, and kept."""

    def __init__(self, device: Device, binary: bytes, interface: Any) -> None:
        self.device, self._binary, self.interface = device, binary, interface
        self.bindings = interface["bindings"]
        self._checked = {step["check"] for step in interface["run"] if "check" in step}
        self._pipelines: dict[str, Pipeline] = {}
        self._tables: dict[int, Storage] = {}
        # Arm's layer translates only a module's first entry point, and calls it main.
        self._apart = EntryPoints(binary) if device.hardware.instance.emulates_tensors else None

    def with_role(self, role: str) -> list[int]:
        return [each["binding"] for each in self.bindings if each["role"] == role]

    def allocate(self, binding: int, sizes: Sizes) -> Storage:
        entry = self.bindings[binding]
        is_read = entry["role"] == "result" or binding in self._checked
        host = "reads" if is_read else "writes" if entry["role"] in ("argument", "table") else "ignores"
        if entry["descriptor"] == "buffer":
            return StorageBuffer(self.device, evaluate(entry["bytes"], sizes), host)
        shape = [evaluate(size, sizes) for size in entry["shape"]]
        return Tensor(self.device, entry["format"], np.dtype(entry["dtype"]).itemsize, shape, host)

    def upload(self, binding: int, sizes: Sizes, array: Array) -> Storage:
        storage = self.allocate(binding, sizes)
        storage.write(array, evaluate(self.bindings[binding].get("origin", 0), sizes))
        return storage

    def work_through(
        self,
        steps: Sequence[Any],
        sizes: Sizes,
        memory: dict[int, Storage],
        argument: Callable[[int], Storage],
    ) -> None:
        """Adds to `memory` each binding that a dispatch uses."""
        waiting: list[Dispatch] = []
        for step in steps:
            if "check" in step:
                self.device.run(waiting)
                waiting = []
                memory[step["check"]].read(failed := np.zeros(1, np.uint8))
                if failed[0]:
                    raise failure(step["message"])
            elif (groups := evaluate(step["workgroups"], sizes)) > 0:
                for binding in (each for each in step["bindings"] if each not in memory):
                    is_argument = self.bindings[binding]["role"] == "argument"
                    memory[binding] = argument(binding) if is_argument else self._own(binding, sizes)
                bound = {binding: memory[binding] for binding in step["bindings"]}
                pushed = [sizes[name] for name in step["push_constants"]]
                waiting.append(Dispatch(self._pipeline(step), bound, pushed, groups))
        self.device.run(waiting)

    def _own(self, binding: int, sizes: Sizes) -> Storage:
        if (data := self.bindings[binding].get("data")) is None:
            return self.allocate(binding, sizes)
        if binding not in self._tables:
            self._tables[binding] = self.upload(
                binding, sizes, np.frombuffer(base64.b64decode(data), np.uint8)
            )
        return self._tables[binding]

    def _pipeline(self, step: Any) -> Pipeline:
        name = step["entry_point"]
        if name not in self._pipelines:
            types = {
                each: TENSOR if self.bindings[each]["descriptor"] == "tensor" else BUFFER
                for each in step["bindings"]
            }
            binary, entry = (self._apart.alone(name, "main"), "main") if self._apart else (self._binary, name)
            pushed = len(step["push_constants"])
            self._pipelines[name] = Pipeline(
                self.device, binary, entry, types, pushed, full_subgroups=step["full_subgroups"]
            )
        return self._pipelines[name]
