"""What the table says of one instruction."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.frozen import frozen
from lanewise.ir.index import ONE, VSCALE, Index, as_index
from lanewise.ir.types import DType, bits, is_integer, limits

FUSED_MULTIPLY_ADD = "%r = call {acc} @llvm.fma({a} %a, {b} %b, {acc} %acc)"

Array: TypeAlias = NDArray[Any]

# What is added for two operand elements that meet.
Pairing: TypeAlias = Literal["product", "negated product", "distance", "first", "second"]
PAIRINGS: dict[Pairing, Callable[[Array, Array], Array]] = {
    "product": np.multiply,
    "negated product": lambda a, b: -a * b,
    "distance": lambda a, b: np.abs(a - b),
    "first": lambda a, b: a,
    "second": lambda a, b: b,
}

# Which elements meet in each accumulator lane. The last axis of both results is the one that is summed.
LaneMap: TypeAlias = Literal["neighbours", "strided", "2 x 2"]
LANE_MAPS: dict[LaneMap, Callable[[Array, Array, int], tuple[Array, Array]]] = {
    "neighbours": lambda a, b, depth: (a.reshape(-1, depth), b.reshape(-1, depth)),
    "strided": lambda a, b, depth: (a.reshape(depth, -1).T, b.reshape(depth, -1).T),
    "2 x 2": lambda a, b, depth: (a.reshape(-1, 2, 1, depth), b.reshape(-1, 1, 2, depth)),
}


@frozen
class Instruction:
    """Adds `depth` pairings of operand elements to each accumulator lane."""

    name: str  # the mnemonic, as the assembly shows it
    arch: str
    needs: frozenset[str]
    operands: tuple[DType, DType]
    accumulator: DType
    depth: int
    width: int  # bits in a register; the least, if it is scalable
    # LLVM IR from %a, %b and %acc to %r. {a}, {b} and {acc} are their types, and {mask} is a predicate's.
    code: str
    cost: float  # cycles between two independent uses, roughly
    latency: int = 1  # cycles before the accumulator can be used again
    scalable: bool = False
    speed: float = 1  # on the core at hand, as a multiple of what `width` and `cost` say
    temporaries: int = 0  # registers that it needs beside its operands
    by_element: bool = False  # `b` can be one lane of a register, at no cost
    pairing: Pairing = "product"
    lane_map: LaneMap = "neighbours"
    saturates: bool = False  # a lane's products are clamped to the accumulator's type before they are added

    @property
    def lanes(self) -> Index:
        """Of the accumulator."""
        count = as_index(self.width // bits(self.accumulator))
        return count * VSCALE.index if self.scalable else count

    @property
    def rows(self) -> Index:
        """Of a matrix product, that one use takes."""
        return as_index(2) if self.lane_map == "2 x 2" else ONE

    @property
    def operand_lanes(self) -> Index:
        return self.lanes * self.depth // (2 if self.lane_map == "2 x 2" else 1)

    @property
    def signature(self) -> str:
        a, b = self.operands
        taken = {"first": f"{a}", "second": f"{b}", "distance": f"|{a} - {b}|"}.get(
            self.pairing, f"{a} x {b}"
        )
        return f"{self.name} ({taken} into {self.accumulator}, {self._size})"

    @property
    def _size(self) -> str:
        return "scalable" if self.scalable else f"{self.width}-bit"

    def meaning(self, accumulator: Array, a: Array, b: Array) -> Array:
        wide = np.int64 if is_integer(self.accumulator) else np.float64
        met = LANE_MAPS[self.lane_map](a.astype(wide), b.astype(wide), self.depth)
        with np.errstate(all="ignore"):
            sums = PAIRINGS[self.pairing](*np.broadcast_arrays(*met)).sum(-1).ravel()
            if self.saturates:
                sums = np.clip(sums, *limits(self.accumulator))
            result: Array = (accumulator.astype(wide) + sums).astype(self.accumulator)
        return result
