"""The instruction table, a file for each family."""

from dataclasses import replace

from lanewise.isa import neon, sme, spirv, sve, x86
from lanewise.isa.instruction import Instruction
from lanewise.isa.registers import Registers, registers, sve_speed
from lanewise.targets import Target

__all__ = ["ROWS", "Instruction", "Registers", "available", "registers"]

ROWS: tuple[Instruction, ...] = (*x86.ROWS, *neon.ROWS, *sve.ROWS, *sme.ROWS)


def available(target: Target) -> list[Instruction]:
    rows = [row for row in (*ROWS, *spirv.DOTS) if row.arch == target.arch and row.needs <= target.features]
    return [row if (speed := _speed(row, target)) == 1 else replace(row, speed=speed) for row in rows]


def _speed(row: Instruction, target: Target) -> float:
    return sve_speed(target) if "sve" in row.needs else x86.SPEEDS.get((row.name, target.cpu), 1)
