"""Matrix products at awkward shapes, in each operand order, with and without constant weights.

A peer takes the operands in the layout that it likes best, and packs its weights beforehand only when we do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

import lanewise as lw
from scoreboard import numba_peers, onnx_peers, torch_peers
from scoreboard.data import aligned, floats, integers
from scoreboard.host import Tier
from scoreboard.judge import judge
from scoreboard.measure import Call, Contender, agrees_with
from scoreboard.report import Line
from scoreboard.rows import ORT, Race, Row, direct, exact_product, integer_peers, peer

RATIO_TO_REACH = 0.7
FEWER_ROUNDS = 5  # times; there are many points

SHAPES = (
    *((m, 1024, 1024) for m in (1, 2, 3, 7, 16, 61, 512)),
    (1, 2039, 509),
    (4, 64, 64),
    (32, 13, 4096),
    (32, 4096, 31),
    (128, 509, 1021),
    (256, 128, 127),
)


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int32 if x.dtype == np.int8 else np.float32)


ORDERS: dict[str, Callable] = {
    "x @ w.T": lambda x, w: _wide(x) @ _wide(w).T,
    "x @ w": lambda x, w: _wide(x) @ _wide(w),
    "w @ x.T": lambda x, w: _wide(w) @ _wide(x).T,
}


@cache
def _kernel(order: str, target: lw.Target, *weights: object) -> Callable:
    """One for each kind of `weights`, so that M becomes a run-time size, as it does in a program."""
    return lw.jit(ORDERS[order], target=target, threads=1)


@dataclass(frozen=True)
class Point:
    dtype: type
    constant: bool
    shape: tuple[int, int, int]

    @property
    def name(self) -> str:
        weights = "constant" if self.constant else "plain"
        return f"{np.dtype(self.dtype)} {weights} {'x'.join(map(str, self.shape))}"

    def lines(self, tier: Tier, rounds: int) -> list[Line]:
        row = Row(self.name, RATIO_TO_REACH, self._race)
        lines = judge(row, tier, max(rounds // FEWER_ROUNDS, 1))
        cells = {
            "Weights, and MxNxK": self.name,
            "Fastest exact peer": lines[0].cells.get("Fastest exact peer", ""),
        }
        cells |= {order: line.cells.get("Ratio", "") for order, line in zip(ORDERS, lines, strict=True)}
        return [Line(cells, all(line.holds for line in lines), any(line.failed for line in lines))]

    def _race(self, tier: Tier) -> Race:
        m, n, k = self.shape
        is_integer = self.dtype is np.int8
        x, w = ((integers if is_integer else floats)(self.dtype, rows, k) for rows in (m, n))
        expected = exact_product(x, w) if is_integer else x @ w.T
        spellings = [Contender(order, partial(self._ours, order, tier.target, x, w)) for order in ORDERS]
        spellings[-1] = replace(spellings[-1], check=agrees_with(expected.T))
        peers = self._integer_peers(x, w) if is_integer else self._float_peers(x, w)
        return Race(2 * m * n * k, "GOP/s", agrees_with(expected), spellings, peers)

    def _ours(self, order: str, target: lw.Target, x: np.ndarray, w: np.ndarray) -> Call:
        kernel = _kernel(order, target, self.dtype, self.constant, w.shape)
        weights = aligned(w.T) if order == "x @ w" else w
        given = lw.constant(weights) if self.constant else weights
        return partial(kernel, x, given, out=aligned(kernel(x, given)))

    def _integer_peers(self, x: np.ndarray, w: np.ndarray) -> list[Contender]:
        if self.constant:
            return integer_peers(x, w)
        return [
            peer(f"{ORT} MatMulInteger u8 x s8", onnx_peers.matmul_integer, x, w, False, False),
            peer(f"{ORT} MatMulInteger u8 x u8", onnx_peers.matmul_integer, x, w, True, False),
            peer("PyTorch _int_mm", torch_peers.int_mm, x, w),
            peer("Numba", direct, numba_peers.gemm, x, w, integers(np.int32, len(x), len(w))),
        ]

    def _float_peers(self, x: np.ndarray, w: np.ndarray) -> list[Contender]:
        out = floats(np.float32, len(x), len(w))
        return [
            peer(f"{ORT} MatMul", onnx_peers.matmul, x, w, self.constant),
            peer("NumPy x @ w.T", direct, np.matmul, x, w.T, out),
            peer("NumPy x @ w", direct, np.matmul, x, aligned(w.T), out),
            *([peer("oneDNN", torch_peers.linear, x, w)] if self.constant else []),
        ]


SWEEP = tuple(
    Point(dtype, constant, shape)
    for dtype in (np.int8, np.float32)
    for constant in (True, False)
    for shape in SHAPES
)
