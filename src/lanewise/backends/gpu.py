"""What NVIDIA's GPUs and Vulkan's share. They take pure programs."""

from collections.abc import Mapping
from functools import partial

from lanewise.errors import UnsupportedError
from lanewise.ir.loops import Module
from lanewise.ir.program import Program
from lanewise.ir.steps import Routine
from lanewise.lower.gpu.module import lower
from lanewise.plan.gpu import explain, printer
from lanewise.plan.gpu.device import Device
from lanewise.plan.gpu.planner import plan
from lanewise.plan.gpu.stages import Plan
from lanewise.plan.schedule import Decisions
from lanewise.regions import Cut


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device, self.decisions, self.format_stage = device, Decisions(), printer.format_stage
        self.instructions = partial(explain.instructions, device=device)
        self.misses = partial(explain.misses, device=device)

    def prepared(self, program: Program) -> Program:
        if not program.is_pure:
            raise UnsupportedError(
                f"{program.name} writes to an array in place, has a size that depends on data, or loops or "
                f"branches on a run-time value. {self.device.target} can't do these yet. Compile it for a "
                "CPU, or return new arrays and choose with np.where."
            )
        return program

    def plan(self, combined: Program | Cut) -> Plan:
        assert isinstance(combined, Program)
        return plan(combined, self.device)

    def lower(self, plan: Plan, routines: Mapping[Routine, Module]) -> Module:
        return lower(plan, self.device)

    def explain(self, plan: Plan, routines: Mapping[Routine, Plan]) -> list[str]:
        return list(explain.explain(plan, self.device))
