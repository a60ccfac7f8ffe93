"""The whole compiler for a GPU, from a traced program to LLVM IR."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from lanewise.combine import combine
from lanewise.emit import nvptx
from lanewise.ir.gpu_printer import GpuPrinter
from lanewise.ir.loop_printer import format_module
from lanewise.ir.loops import Module
from lanewise.ir.printer import format_program
from lanewise.ir.program import Program
from lanewise.isa import nvidia
from lanewise.lower.gpu.module import lower
from lanewise.options import Options
from lanewise.plan.gpu import explain
from lanewise.plan.gpu.device import Device
from lanewise.plan.gpu.halves import has_half_exponentials, with_rough_exponentials
from lanewise.plan.gpu.nvidia import device_for
from lanewise.plan.gpu.printer import format_stage
from lanewise.plan.gpu.schedule import plan
from lanewise.plan.gpu.stages import Plan
from lanewise.plan.printer import format_plan, format_preparation
from lanewise.targets import Target


@dataclass(frozen=True)
class GpuBuild:
    """A kernel at every level. `target` names the PTX version."""

    target: Target
    device: Device
    traced: Program
    combined: Program
    plan: Plan
    module: Module
    llvm: str
    remarks: tuple[str, ...]

    @property
    def instructions(self) -> tuple[str, ...]:
        return explain.instructions(self.plan, self.device)

    @property
    def explanation(self) -> str:
        stages = explain.explain(self.plan, self.device)
        return "\n".join([f"{self.plan.name} for {self.target}", *stages, *self.remarks])

    @property
    def misses(self) -> list[str]:
        return explain.misses(self.plan, self.device)

    @cached_property
    def packing_key(self) -> Hashable:
        return format_preparation(self.plan, format_stage)

    def listing(self, level: str) -> str:
        programs = {"trace": self.traced, "combine": self.combined}
        levels: dict[str, Callable[[], str]] = {
            "plan": lambda: format_plan(self.plan, format_stage),
            "loops": lambda: format_module(self.module, GpuPrinter()),
            "llvm": lambda: self.llvm,
        }
        return format_program(programs[level]) if level in programs else levels[level]()


def build(program: Program, target: Target, options: Options) -> GpuBuild:
    device = device_for(target, options)
    obstacle = _why_no_rough_exponentials(target, options)
    combined = combine(program if obstacle else with_rough_exponentials(program), options)
    planned = plan(combined, device)
    module = lower(planned, device)
    remarks = (obstacle,) if obstacle and has_half_exponentials(program) else ()
    versioned = nvidia.with_lowest_ptx(target, nvptx.needs(module))
    return GpuBuild(versioned, device, program, combined, planned, module, nvptx.emit(module), remarks)


def _why_no_rough_exponentials(target: Target, options: Options) -> str | None:
    wanted = [] if options.approx else ["approx=True"]
    wanted += [] if nvidia.has(target, nvidia.HALF_EXP2) else [nvidia.describe(nvidia.HALF_EXP2)]
    if not wanted:
        return None
    return f"float16 exponentials go through float32, because ex2.approx.f16x2 needs {', and '.join(wanted)}."
