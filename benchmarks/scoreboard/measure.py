"""Checks each contender's result, then times them all in turns."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.ir.types import bfloat16, float16, float32, float64

Call = Callable[[], Any]
Check = Callable[[np.ndarray], bool]

# As shares of the largest expected value. Peers keep no contract, so a race only asks for the same work.
TOLERANCES = {float16: 2e-3, bfloat16: 1.6e-2, float32: 5e-5, float64: 1e-12}
TURN_SECONDS = 0.03
CALLS_IN_A_TURN = 2  # The first refills the caches that the other contenders emptied.
PEER_SECONDS_A_ROUND = 0.25  # A peer too slow to matter stops once it has had this much.


@dataclass(frozen=True)
class Contender:
    """One way to do a row's work. `prepare` compiles, packs and allocates, and none of that is timed."""

    name: str
    prepare: Callable[[], Call]
    check: Check | None = None
    work_done: float = 1.0  # by one call, in units of the row's work


@dataclass(eq=False)
class Timing:
    contender: Contender
    call: Call | None = None
    failure: str | None = None
    is_right: bool = False
    seconds: float = math.inf
    spent: float = 0.0

    def take_turn(self) -> None:
        start, calls = time.perf_counter(), 0
        while calls < CALLS_IN_A_TURN or time.perf_counter() - start < TURN_SECONDS:
            before = time.perf_counter()
            self.call()
            self.seconds = min(self.seconds, (time.perf_counter() - before) / self.contender.work_done)
            calls += 1
        self.spent += time.perf_counter() - start


def agrees_with(expected: np.ndarray, tolerance: float | None = None) -> Check:
    """Within the tolerance of the result's own type: peers give int32 sums as floats, say."""
    wanted = np.asarray(expected, np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max()

    def check(actual: np.ndarray) -> bool:
        allowed = (tolerance or TOLERANCES.get(actual.dtype, 0)) * largest
        return actual.shape == wanted.shape and np.allclose(actual.astype(np.float64), wanted, 0, allowed)

    return check


def agrees(actual: np.ndarray, expected: np.ndarray) -> bool:
    """The same, of one type, which may be structured."""
    if actual.dtype != expected.dtype:
        return False
    if expected.dtype.names:
        return all(agrees(actual[name], expected[name]) for name in expected.dtype.names)
    return agrees_with(expected)(actual) if expected.dtype in TOLERANCES else np.array_equal(actual, expected)


def checked(contender: Contender, as_array: Callable[[Any], np.ndarray] = np.asarray) -> Timing:
    """Prepares a contender and runs it once."""
    try:
        call = contender.prepare()
        result = call()
    except Exception as error:  # Each library has its own way to refuse a type or a CPU.
        reason = str(error).strip().partition("\n")[0]
        return Timing(contender, failure=f"{type(error).__name__}: {reason}")
    return Timing(
        contender, call, is_right=contender.check is None or bool(contender.check(as_array(result)))
    )


def interleave(rounds: int, ours: Sequence[Timing], others: Sequence[Timing] = ()) -> None:
    """Gives each a turn in every round, so that a noisy moment costs all alike, and keeps the best times."""
    for _ in range(rounds):
        in_budget = [timing for timing in others if timing.spent < PEER_SECONDS_A_ROUND * rounds]
        for timing in (*ours, *in_budget):
            if timing.call:
                timing.take_turn()


def race(rounds: int, *contenders: Contender) -> list[float]:
    """The best time of each, all of which must be right."""
    timings = list(map(checked, contenders))
    for timing in timings:
        if not timing.is_right:
            raise RuntimeError(f"{timing.contender.name}: {timing.failure or 'wrong result'}")
    interleave(rounds, timings)
    return [timing.seconds for timing in timings]
