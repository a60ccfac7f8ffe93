"""What the table says of an instruction that whole subgroups of GPU threads run together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.types import DType, is_integer

FRAGMENT_ROWS, FRAGMENT_BYTES = 8, 16
COLUMNS = 8
TILE_STEP = 32  # bytes of the depth that one `TileInstruction` takes


@dataclass(frozen=True)
class MatrixInstruction:
    """Adds `a @ b.T` to sums of `rows` by COLUMNS. Both operands are `depth` long, and come as fragments.

    The fragments of `a` go down the rows first, and then along the depth. For each 8 rows of the sums, thread
    `4 * row + pair` holds that pair of columns.
    """

    name: str
    needs: frozenset[str]
    operands: tuple[DType, DType]
    accumulator: DType
    rows: int
    depth: int
    intrinsic: str
    register: str  # the LLVM type that the intrinsic takes a fragment as

    @property
    def fragments(self) -> tuple[int, int]:
        """Of `a`: down the rows, and along the depth."""
        return self.rows // FRAGMENT_ROWS, self.depth * self.operands[0].itemsize // FRAGMENT_BYTES

    @property
    def signature(self) -> str:
        return _signature(self)

    def meaning(self, sums: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        """Each array has a row for each thread, with the values that it holds."""
        down, along = self.fragments
        wide = np.int64 if is_integer(self.accumulator) else np.float64

        def matrix(words: NDArray[Any], count: int, dtype: DType) -> NDArray[Any]:
            by_row = words.reshape(FRAGMENT_ROWS, 4, along, count).transpose(3, 0, 2, 1)
            return by_row.copy().view(dtype).reshape(-1, self.depth).astype(wide)

        product = matrix(a, down, self.operands[0]) @ matrix(b, 1, self.operands[1]).T
        by_thread = product.reshape(down, FRAGMENT_ROWS, 4, 2).transpose(1, 2, 0, 3).reshape(sums.shape)
        result: NDArray[Any] = (sums.astype(wide) + by_thread).astype(self.accumulator)
        return result


@dataclass(frozen=True)
class TileInstruction:
    """A warpgroup of subgroups adds `a @ b.T` to sums of 64 by `columns`, straight from shared memory.

    Each subgroup has 16 rows of the sums, and holds each 8 columns of them as for a `MatrixInstruction`.
    """

    name: str
    needs: frozenset[str]
    operands: tuple[DType, DType]
    accumulator: DType
    columns: int
    code: str  # PTX, in which {sums} is the registers, and {a} and {b} describe TILE_STEP bytes of each row

    @property
    def signature(self) -> str:
        return _signature(self)

    def meaning(self, sums: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        """`sums` has a row for each thread. The operands are matrices of bytes."""
        wide = np.int64 if is_integer(self.accumulator) else np.float64
        product = a.view(self.operands[0]).astype(wide) @ b.view(self.operands[1]).astype(wide).T
        by_thread = product.reshape(4, 2, FRAGMENT_ROWS, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5)
        result: NDArray[Any] = (sums.astype(wide) + by_thread.reshape(sums.shape)).astype(self.accumulator)
        return result


def _signature(row: MatrixInstruction | TileInstruction) -> str:
    return f"{row.name} ({row.operands[0]} x {row.operands[1]} into {row.accumulator})"
