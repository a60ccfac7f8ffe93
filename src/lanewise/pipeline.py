"""The whole compiler, from a traced program to LLVM IR."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from lanewise.combine import combine
from lanewise.emit import emit
from lanewise.frozen import frozen
from lanewise.ir.loop_printer import format_module
from lanewise.ir.loops import Module
from lanewise.ir.printer import format_program
from lanewise.ir.program import Program
from lanewise.lower import lower
from lanewise.plan import Options, Plan, explain, plan
from lanewise.plan.printer import format_plan, format_preparation, format_stage
from lanewise.targets import Target

if TYPE_CHECKING:
    from lanewise.gpu_pipeline import GpuBuild


@frozen
class Build:
    """A kernel at every level."""

    target: Target
    traced: Program
    combined: Program
    plan: Plan
    module: Module
    llvm: str

    @property
    def instructions(self) -> tuple[str, ...]:
        return explain.instructions(self.plan)

    @property
    def explanation(self) -> str:
        return explain.explain(self.plan, self.target)

    @property
    def misses(self) -> list[str]:
        return explain.misses(self.plan, self.target)

    @cached_property
    def packing_key(self) -> Hashable:
        return self.target, format_preparation(self.plan, format_stage)

    def listing(self, level: str) -> str:
        levels: dict[str, Callable[[], str]] = {
            "trace": lambda: format_program(self.traced),
            "combine": lambda: format_program(self.combined),
            "plan": lambda: format_plan(self.plan, format_stage),
            "loops": lambda: format_module(self.module),
            "llvm": lambda: self.llvm,
        }
        return levels[level]()


AnyBuild: TypeAlias = "Build | GpuBuild"


def build(program: Program, target: Target, options: Options) -> AnyBuild:
    if target.arch == "nvptx":
        from lanewise import gpu_pipeline

        return gpu_pipeline.build(program, target, options)
    if target.arch == "spirv":
        from lanewise import vulkan_pipeline

        return vulkan_pipeline.build(program, target, options)
    combined = combine(program, options)
    planned = plan(combined, target, options)
    module = lower(planned, target)
    return Build(target, program, combined, planned, module, emit(module, target))
