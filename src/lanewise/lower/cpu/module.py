"""A plan's stages as two functions."""

from collections.abc import Collection, Mapping

from lanewise import isa
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Function, Module
from lanewise.ir.steps import Routine
from lanewise.lower.builder import Builder
from lanewise.lower.cpu.calls import Linker
from lanewise.lower.cpu.control import Course
from lanewise.lower.cpu.memory import Memory
from lanewise.lower.cpu.nests import Cpu
from lanewise.lower.cpu.stages import touched, written
from lanewise.plan.stages import Plan
from lanewise.targets import Target


def lower(plan: Plan, target: Target, routines: Mapping[Routine, Module]) -> Module:
    linker = Linker(routines)
    read_at_each_call = {buffer for stage in plan.run for buffer in touched(stage)}
    packed = tuple(buffer for buffer in written(plan.prepare) if buffer in read_at_each_call)
    failures: list[str] = []
    prepare = _function("prepare", Course(plan.prepare, linker), packed, target, []) if plan.prepare else None
    run = _function("run", Course(plan.run, linker), {*plan.inputs, *plan.outputs}, target, failures)
    module = Module(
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
    return linker.linked(module)


def _function(
    name: str, course: Course, kept: Collection[Buffer], target: Target, failures: list[str]
) -> Function:
    cpu = Cpu(Builder(), target, isa.registers(target))
    memory = Memory(course, kept)
    for place in range(len(course.stages)):
        cpu.builder.block += memory.reserved_at(place)
        course.lower(cpu, place, failures)
    return memory.function(name, cpu.builder.block)
