"""A call of a Vulkan kernel: its limits, its constants and its results."""

from dataclasses import replace
from functools import partial
from typing import Any

from lanewise.errors import UnsupportedError
from lanewise.runtime.code import Call, Code
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.packing import Packs
from lanewise.runtime.uploads import uploaded
from lanewise.runtime.vulkan import quirks
from lanewise.runtime.vulkan.code import VulkanCode
from lanewise.runtime.vulkan.device import open_device
from lanewise.runtime.vulkan.memory import Storage
from lanewise.runtime.vulkan.program import Program, Sizes, evaluate


class VulkanExecutor:
    def __init__(self, code: Code, *, prefers_software: bool) -> None:
        assert isinstance(code, VulkanCode)
        with COMPILER_LOCK:
            device = open_device(
                prefers_software=prefers_software, with_tensors="arm-tensors" in code.target.features
            )
        device.hardware.require(code.target)
        self._code, self._program = code, Program(device, code.binary, code.interface)
        self._packs: Any = Packs(replace(code, packing_key=(device, code.packing_key)))

    def run(self, call: Call) -> None:
        program, sizes = self._program, _named(call)
        if any(evaluate(limit, sizes) >= 1 << 31 for limit in program.interface["limits"]):
            raise UnsupportedError(
                "A Vulkan kernel counts in 32 bits, and this call's sizes or ints are too large for that. "
                "Call it on parts of the arrays, and pass a large number as np.int64."
            )
        quirks.require_short_loops(program.device.hardware, self._code.module, call.sizes)
        packed = self._packs.get(call, self._pack) if program.interface["prepare"] else ()
        memory = dict(zip(program.with_role("packed"), packed, strict=True))
        program.work_through(program.interface["run"], sizes, memory, partial(self._argument, call))
        for binding, array in zip(program.with_role("result"), call.outputs, strict=True):
            if array.size:
                memory[binding].read(array)

    def _pack(self, call: Call) -> tuple[Storage, ...]:
        """The arguments that were packed don't stay on the device."""
        program, sizes = self._program, _named(call)
        packed = {binding: program.allocate(binding, sizes) for binding in program.with_role("packed")}
        program.work_through(
            program.interface["prepare"],
            sizes,
            dict(packed),
            lambda binding: program.upload(binding, sizes, call.inputs[binding]),
        )
        return tuple(packed.values())

    def _argument(self, call: Call, binding: int) -> Storage:
        program = self._program
        upload = partial(program.upload, binding, _named(call), call.inputs[binding])
        where = program.device, program.bindings[binding]["descriptor"]
        return uploaded(call.constants.get(binding), where, upload)


def _named(call: Call) -> Sizes:
    return {size.name: value for size, value in call.sizes.items()}
