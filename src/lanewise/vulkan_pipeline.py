"""The whole compiler for Vulkan, from a traced program to SPIR-V."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.combine import combine
from lanewise.emit import spirv
from lanewise.emit.spirv.interface import condition
from lanewise.errors import TargetError
from lanewise.gpu_pipeline import GpuBuild
from lanewise.ir.program import Program
from lanewise.lower.gpu.module import lower
from lanewise.options import Options
from lanewise.plan.gpu.schedule import plan
from lanewise.plan.gpu.vulkan import device_for, with_small_workgroups
from lanewise.runtime.vulkan.code import VulkanCode
from lanewise.targets import Target
from lanewise.trace.signature import Condition


@dataclass(frozen=True)
class VulkanBuild(GpuBuild):
    shader: spirv.Shader

    def listing(self, level: str) -> str:
        if level == "llvm":
            raise TargetError("SPIR-V is written without LLVM. The level after loops is asm.")
        return super().listing(level)


def build(program: Program, target: Target, options: Options) -> VulkanBuild:
    spirv.require_result_types(program, target)
    device, combined = device_for(target, options), combine(program, options)
    planned = with_small_workgroups(plan(combined, device))
    module = lower(planned, device)
    shader = spirv.emit(module, program, target)
    return VulkanBuild(target, device, program, combined, planned, module, "", shader.remarks, shader)


def code_of(built: object, assumed: Sequence[Condition]) -> VulkanCode:
    """An application has to check what the trace assumed too."""
    assert isinstance(built, VulkanBuild)
    conditions = [condition(each.index, each.relation, each.message) for each in assumed]
    interface = built.shader.interface | {"conditions": conditions}
    return VulkanCode(
        built.module, "", built.target, built.packing_key, spirv=built.shader.binary, interface=interface
    )
