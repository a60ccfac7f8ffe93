"""The instruction table, a file for each family."""

from dataclasses import replace

from lanewise.isa import neon, sme, spirv, sve, x86
from lanewise.isa.instruction import Instruction
from lanewise.isa.registers import Registers, registers, sve_speed
from lanewise.targets import Target

__all__ = ["INSTRUCTIONS", "Instruction", "Registers", "available", "registers"]

INSTRUCTIONS: tuple[Instruction, ...] = (
    *x86.INSTRUCTIONS,
    *neon.INSTRUCTIONS,
    *sve.INSTRUCTIONS,
    *sme.INSTRUCTIONS,
)


def available(target: Target) -> list[Instruction]:
    instructions = [
        instruction
        for instruction in (*INSTRUCTIONS, *spirv.DOTS)
        if instruction.arch == target.arch and instruction.needs <= target.features
    ]
    return [
        instruction if (speed := _speed(instruction, target)) == 1 else replace(instruction, speed=speed)
        for instruction in instructions
    ]


def _speed(instruction: Instruction, target: Target) -> float:
    return (
        sve_speed(target) if "sve" in instruction.needs else x86.SPEEDS.get((instruction.name, target.cpu), 1)
    )
