"""Vulkan's devices, as SPIR-V."""

from collections.abc import Hashable, Sequence

from lanewise.backends import Emitted
from lanewise.backends.gpu import Gpu
from lanewise.emit import spirv
from lanewise.emit.spirv.interface import condition
from lanewise.ir.loops import Module
from lanewise.ir.program import Program
from lanewise.options import Options
from lanewise.plan.gpu.stages import Plan
from lanewise.plan.gpu.vulkan import device_for, with_small_workgroups
from lanewise.regions import Cut
from lanewise.runtime.vulkan.code import VulkanCode
from lanewise.targets import Target
from lanewise.trace.signature import Condition


class Vulkan(Gpu):
    def __init__(self, target: Target, options: Options) -> None:
        super().__init__(device_for(target, options))

    def prepared(self, program: Program) -> Program:
        spirv.require_result_types(super().prepared(program), self.device.target)
        return program

    def plan(self, combined: Program | Cut) -> Plan:
        return with_small_workgroups(super().plan(combined))

    def emit(self, module: Module, traced: Program) -> Emitted:
        shader = spirv.emit(module, traced, self.device.target)
        return Emitted(self.device.target, "", shader.remarks, shader)


def code_of(
    module: Module, emitted: Emitted, packing_key: Hashable, assumed: Sequence[Condition]
) -> VulkanCode:
    """An application has to check what the trace assumed too."""
    conditions = [condition(each.index, each.relation, each.message) for each in assumed]
    interface = emitted.shader.interface | {"conditions": conditions}
    return VulkanCode(
        module, "", emitted.target, packing_key, spirv=emitted.shader.binary, interface=interface
    )
