"""A plan for a program that has steps: each region's stages, and then its end."""

from lanewise.ir.steps import Update
from lanewise.plan.cpu.planner import plan_stages, with_preparation
from lanewise.plan.machine import Machine
from lanewise.plan.overwrites import Overwrite
from lanewise.plan.stages import Control, Plan, Stage
from lanewise.regions import Cut, Region
from lanewise.regions.resources import sharing_memory


def plan_regions(whole: Cut, machine: Machine) -> Plan:
    """The regions' programs are already combined."""
    stages = [stage for region in whole.regions for stage in _stages(whole, region, machine)]
    return with_preparation(whole.program, stages, whole.outputs, machine)


def _stages(whole: Cut, region: Region, machine: Machine) -> list[Stage]:
    end, overwrite = region.end, None
    if isinstance(end, Update):
        overwrite = Overwrite(end.target, sharing_memory(whole.program, end.target.buffer))
    planned = plan_stages(region.program, machine, region.outputs, overwrite, repeats=region.loops > 0)
    return planned.stages + ([] if end is None else [Control(end, region.values, planned.copied)])
