"""Deciding how a combined program runs on a CPU: fusion, instructions, layouts and tiles."""

from lanewise.options import Options
from lanewise.plan.schedule import plan
from lanewise.plan.sequence import plan_regions
from lanewise.plan.stages import Plan

__all__ = ["Options", "Plan", "plan", "plan_regions"]
