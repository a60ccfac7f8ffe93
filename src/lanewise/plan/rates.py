"""The cycles that an instruction takes for a contraction's products."""

from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.index import VSCALE, Index, shortest
from lanewise.isa import Instruction, MatrixInstruction
from lanewise.plan.sizes import nominal


def usual(count: Index) -> int:
    """Of a matrix instruction's rows, columns or lanes."""
    return count.evaluate({VSCALE: USUAL.streaming_vscale})


def filled(count: int, step: int) -> float:
    return count / (-(-count // step) * step)


@frozen
class Extents:
    """Of a product, which is one of as many `blocks`."""

    height: int
    width: int
    depth: int
    blocks: int = 1

    def products_per_use(self, instruction: Instruction) -> float:
        """The useful ones."""
        if not isinstance(instruction, MatrixInstruction):
            step = shortest(instruction.lanes) * instruction.depth
            return step * filled(self.height, nominal(instruction.rows))
        m, n, k = usual(instruction.rows), usual(instruction.columns), instruction.shape.k
        across = n * instruction.file.grid[1]
        return m * filled(self.height, m) * n * filled(self.width, across) * k * filled(self.depth, k)

    def overhead(self, instruction: Instruction) -> float:
        """Cycles for each product, that a matrix unit takes to start and to give up its sums."""
        if not isinstance(instruction, MatrixInstruction):
            return 0
        columns = min(self.width, USUAL.block_columns)
        switching = USUAL.mode_switch / (self.height * columns * self.blocks)
        return (USUAL.spill / usual(instruction.lanes) + switching) / self.depth

    def cycles(self, instruction: Instruction) -> float:
        """For each product."""
        return instruction.cost / instruction.speed / self.products_per_use(instruction) + self.overhead(
            instruction
        )
