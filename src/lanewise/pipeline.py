"""The whole compiler, from a traced program to LLVM IR."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from lanewise.combine import combine
from lanewise.emit import emit
from lanewise.errors import UnsupportedError
from lanewise.frozen import frozen
from lanewise.ir.loop_printer import format_module
from lanewise.ir.loops import Module
from lanewise.ir.printer import format_program
from lanewise.ir.program import Program
from lanewise.lower import lower
from lanewise.plan import Options, Plan, explain, plan, plan_regions
from lanewise.plan.printer import format_plan, format_preparation, format_stage
from lanewise.regions import cut
from lanewise.targets import Target

if TYPE_CHECKING:
    from lanewise.gpu_pipeline import GpuBuild


@frozen
class Build:
    """A kernel at every level."""

    target: Target
    traced: Program
    regions: tuple[Program, ...]  # combined; a pure program is one
    plan: Plan
    module: Module
    llvm: str

    @property
    def combined(self) -> Program:
        """The work of every region, once."""
        results = tuple(result for region in self.regions for result in region.results)
        checks = tuple(check for region in self.regions for check in region.checks)
        return replace(self.regions[0], results=results, steps=checks)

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
            "combine": lambda: "\n".join(map(format_program, self.regions)),
            "plan": lambda: format_plan(self.plan, format_stage),
            "loops": lambda: format_module(self.module),
            "llvm": lambda: self.llvm,
        }
        return levels[level]()


AnyBuild: TypeAlias = "Build | GpuBuild"


def build(program: Program, target: Target, options: Options) -> AnyBuild:
    if target.arch in ("nvptx", "spirv") and not program.is_pure:
        raise UnsupportedError(
            f"{program.name} writes to an array in place, has a size that depends on data, or loops or "
            f"branches on a run-time value. {target} can't do these yet. Compile it for a CPU, or return new "
            "arrays and choose with np.where."
        )
    if target.arch == "nvptx":
        from lanewise import gpu_pipeline

        return gpu_pipeline.build(program, target, options)
    if target.arch == "spirv":
        from lanewise import vulkan_pipeline

        return vulkan_pipeline.build(program, target, options)
    if program.is_pure:
        combined = [combine(program, options)]
        planned = plan(combined[0], target, options)
    else:
        whole = cut(program)
        regions = tuple(replace(each, program=combine(each.program, options)) for each in whole.regions)
        combined = [each.program for each in regions]
        planned = plan_regions(replace(whole, regions=regions), target, options)
    module = lower(planned, target)
    return Build(target, program, tuple(combined), planned, module, emit(module, target))
