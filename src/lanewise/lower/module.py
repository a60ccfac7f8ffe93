"""A plan's stages as two functions."""

from collections.abc import Collection, Sequence

from lanewise import isa
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Function, Module
from lanewise.lower.builder import Builder
from lanewise.lower.control import Course
from lanewise.lower.memory import Memory
from lanewise.lower.nests import Cpu
from lanewise.lower.stages import touched, written
from lanewise.plan.stages import Plan, Stage
from lanewise.targets import Target


def lower(plan: Plan, target: Target) -> Module:
    read_at_each_call = {buffer for stage in plan.run for buffer in touched(stage)}
    packed = tuple(buffer for buffer in written(plan.prepare) if buffer in read_at_each_call)
    failures: list[str] = []
    prepare = _function("prepare", plan.prepare, packed, target, []) if plan.prepare else None
    run = _function("run", plan.run, {*plan.inputs, *plan.outputs}, target, failures)
    return Module(
        plan.inputs,
        plan.outputs,
        packed,
        plan.sizes,
        tuple(failures),
        prepare,
        run,
        plan.written,
        plan.handed,
    )


def _function(
    name: str, stages: Sequence[Stage], kept: Collection[Buffer], target: Target, failures: list[str]
) -> Function:
    cpu, course = Cpu(Builder(), target, isa.registers(target)), Course(stages)
    memory = Memory(course, kept)
    for place in range(len(stages)):
        cpu.builder.block += memory.reserved_at(place)
        course.lower(cpu, place, failures)
    return memory.function(name, cpu.builder.block)
