"""The whole compiler, from a traced program to LLVM IR."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from lanewise.alike import share
from lanewise.collector import collecting_seldom
from lanewise.combine import combine
from lanewise.emit import emit
from lanewise.errors import UnsupportedError
from lanewise.frozen import frozen
from lanewise.ir.expr import Tensor
from lanewise.ir.loop_printer import format_module
from lanewise.ir.loops import Module
from lanewise.ir.printer import format_program
from lanewise.ir.program import Program
from lanewise.ir.steps import Routine
from lanewise.ir.walk import all_tensors
from lanewise.lower import lower
from lanewise.plan import Options, Plan, explain, plan, plan_regions
from lanewise.plan.printer import format_plan, format_preparation, format_stage
from lanewise.regions import Cut, cut
from lanewise.targets import Target

if TYPE_CHECKING:
    from lanewise.gpu_pipeline import GpuBuild

MOST_COMPILED = 10_000  # tensors


@frozen
class Part:
    """A kernel's own code, or a routine's."""

    regions: tuple[Program, ...]  # combined; a pure program is one
    plan: Plan
    module: Module
    routines: Mapping[Routine, "Part"]

    def called(self) -> dict[Routine, "Part"]:
        """By it and by its routines."""
        found = dict(self.routines)
        for part in self.routines.values():
            found |= part.called()
        return found


@frozen
class Build:
    """A kernel at every level."""

    target: Target
    options: Options
    traced: Program
    whole: Part
    llvm: str

    @property
    def plan(self) -> Plan:
        return self.whole.plan

    @property
    def module(self) -> Module:
        return self.whole.module

    @cached_property
    def parts(self) -> list[Part]:
        return [self.whole, *self.whole.called().values()]

    @property
    def combined(self) -> Program:
        """The work of every region, once, with no routines."""
        regions = _combined(self.traced, self.options)[0] if self.whole.routines else self.whole.regions
        results = tuple(result for region in regions for result in region.results)
        checks = tuple(check for region in regions for check in region.checks)
        return replace(regions[0], results=results, steps=checks)

    @property
    def instructions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in explain.instructions(part.plan)))

    @property
    def explanation(self) -> str:
        routines = {routine: part.plan for routine, part in self.whole.called().items()}
        return explain.explain(self.plan, self.target, routines)

    @property
    def misses(self) -> list[str]:
        return [miss for part in self.parts for miss in explain.misses(part.plan, self.target)]

    @cached_property
    def packing_key(self) -> Hashable:
        return self.target, format_preparation(self.plan, format_stage)

    def listing(self, level: str) -> str:
        levels: dict[str, Callable[[], str]] = {
            "trace": lambda: format_program(self.traced),
            "combine": lambda: "\n".join(
                format_program(each) for part in self.parts for each in part.regions
            ),
            "plan": lambda: "\n".join(format_plan(part.plan, format_stage) for part in self.parts),
            "loops": lambda: format_module(self.module),
            "llvm": lambda: self.llvm,
        }
        return levels[level]()


AnyBuild: TypeAlias = "Build | GpuBuild"


@collecting_seldom()
def build(program: Program, target: Target, options: Options) -> AnyBuild:
    if target.arch in ("nvptx", "spirv") and not program.is_pure:
        raise UnsupportedError(
            f"{program.name} writes to an array in place, has a size that depends on data, or loops or "
            f"branches on a run-time value. {target} can't do these yet. Compile it for a CPU, or return new "
            "arrays and choose with np.where."
        )
    compiled = program if target.arch in ("nvptx", "spirv") else share(program)
    _require_short(compiled)
    if target.arch == "nvptx":
        from lanewise import gpu_pipeline

        return gpu_pipeline.build(program, target, options)
    if target.arch == "spirv":
        from lanewise import vulkan_pipeline

        return vulkan_pipeline.build(program, target, options)
    whole = _part(compiled, target, options)
    return Build(target, options, program, whole, emit(whole.module, target))


def _require_short(program: Program) -> None:
    programs, made = [program], list[Tensor]()
    for each in programs:
        made += all_tensors(each)
        programs += [routine.program for routine in each.routines]
    if len(made) > MOST_COMPILED:
        raise UnsupportedError(
            f"{program.name} has more than {MOST_COMPILED:,} operations that don't repeat, and would take "
            f"minutes to compile.\n  {made[MOST_COMPILED].source}\n"
            "On a CPU, layers of one shape compile once. Otherwise, make several kernels of it."
        )


def _part(program: Program, target: Target, options: Options) -> Part:
    routines = {routine: _part(routine.program, target, options) for routine in program.routines}
    combined, regions = _combined(program, options)
    planned = plan_regions(regions, target, options) if regions else plan(combined[0], target, options)
    module = lower(planned, target, {routine: part.module for routine, part in routines.items()})
    return Part(combined, planned, module, routines)


def _combined(program: Program, options: Options) -> tuple[tuple[Program, ...], Cut | None]:
    if program.is_pure:
        return (combine(program, options),), None
    whole = cut(program)
    regions = tuple(replace(each, program=combine(each.program, options)) for each in whole.regions)
    return tuple(each.program for each in regions), replace(whole, regions=regions)
