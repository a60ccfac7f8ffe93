"""What the planners know of a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from lanewise import isa
from lanewise.costs.cpu import Costs, costs_of
from lanewise.errors import TargetError
from lanewise.frozen import frozen
from lanewise.isa.tables import Permute, permutes
from lanewise.options import Options
from lanewise.plan.schedule import Candidate, Decisions
from lanewise.targets import CacheSizes, Target, cache_sizes, vector_bits


class Chip(Protocol):
    """A CPU, or a GPU."""

    @property
    def instructions(self) -> tuple[isa.Instruction, ...]: ...


@frozen
class Machine:
    target: Target
    registers: isa.Registers
    vscale: int  # as costs take it
    instructions: tuple[isa.Instruction, ...]  # on vector registers
    matrices: tuple[isa.MatrixInstruction, ...]
    caches: CacheSizes
    costs: Costs
    tile: tuple[int, int] | None
    decisions: Decisions
    repeats: int = 0  # how often the nests at hand run, where the axes that they name don't show it
    beside: float = 0  # the cycles of the whole that they are pieces of

    @staticmethod
    def of(target: Target, options: Options) -> Machine:
        registers = isa.registers(target)
        rows = [row for row in isa.available(target) if row.width <= registers.width]
        chosen = tuple(row for row in rows if options.instruction in (None, row.name, row.signature))
        if options.instruction and not chosen:
            raise TargetError(f"{target} has no instruction {options.instruction!r}.")
        vscale = (vector_bits(target) or 0) // registers.width if registers.scalable else 0
        tables = cache_sizes(target), costs_of(target)
        vectors = tuple(row for row in chosen if not isinstance(row, isa.MatrixInstruction))
        matrices = tuple(row for row in chosen if isinstance(row, isa.MatrixInstruction))
        return Machine(
            target,
            registers,
            vscale or 1,
            vectors,
            matrices,
            *tables,
            options.tile,
            Decisions(options.schedule),
        )

    @property
    def lanes(self) -> int:
        """Of 32 bits, in a register."""
        return self.registers.width * self.vscale // 32

    @property
    def pipes(self) -> float:
        """The micro-operations for a register."""
        return max(self.registers.width / self.costs.pipe_bits, 1)

    @property
    def permutes(self) -> tuple[Permute, ...]:
        return permutes(self.target)

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        return self.decisions.choose(candidates)
