"""Times masks, scatters and sorts against NumPy, on one thread: `python benchmarks/irregular.py [NAME...]`.

Short operands come in many sets, so that the branch predictor can't learn them.
"""

import sys
import time

import numpy as np

import lanewise as lw

SIZES = (100, 1_000, 50_000, 1_000_000)
ELEMENTS, ROUNDS = 50_000, 7  # in the sets of one timing; timings of each side
rng = np.random.default_rng(0)


def singles(size):
    return rng.standard_normal(size, np.float32)


def doubles(size):
    return rng.standard_normal(size)


def indices(size):
    return rng.integers(0, size, size)


def assign_masked(x, y):
    x[x > 0] = x[x > 0] * 0.5 + y[x > 0] * y[x > 0]


def scatter(x, ids, values):
    x[ids] = values


CASES = {
    "x[x > 0]": (lambda x: x[x > 0], [singles]),
    "x[x > 0].mean()": (lambda x: x[x > 0].mean(), [singles]),
    "x[m] = f(x[m], y[m])": (assign_masked, [singles, singles]),
    "flatnonzero": (lambda m: np.flatnonzero(m), [lambda size: singles(size) > 0]),
    "x[ids] = v": (scatter, [singles, indices, singles]),
    "add.at": (lambda x, ids, v: np.add.at(x, ids, v), [singles, indices, singles]),
    "bincount": (lambda ids: np.bincount(ids), [lambda size: indices(size) % 256]),
    "histogram": (lambda x: np.histogram(x, 100), [doubles]),
    "sort, float32": (lambda x: np.sort(x), [singles]),
    "sort, float64": (lambda x: np.sort(x), [doubles]),
    "sort, int64 indices": (lambda x: np.sort(x), [indices]),
    "sort, int64 of any size": (lambda x: np.sort(x), [lambda size: rng.integers(0, 2**62, size)]),
    "sort, rows of 25": (lambda x: np.sort(x.reshape(-1, 25)), [singles]),
    "argsort, float32": (lambda x: np.argsort(x), [singles]),
    "argsort, float64": (lambda x: np.argsort(x), [doubles]),
    "argsort, float64, stable": (lambda x: np.argsort(x, stable=True), [doubles]),
    "top 40 by argpartition": (lambda x: np.argpartition(x, -40)[-40:], [singles]),
    "partition in the middle": (lambda x: np.partition(x, len(x) // 2), [singles]),
    "median": (lambda x: np.median(x), [doubles]),
    "searchsorted": (lambda a, v: np.searchsorted(a, v), [lambda size: np.sort(singles(size)), singles]),
    "unique with counts": (lambda x: np.unique(x, return_counts=True), [indices]),
    "isin": (lambda x, members: np.isin(x, members), [indices, indices]),
}


def ratio(function, makers, size):
    """NumPy's time over ours."""
    sets = [[make(size) for make in makers] for _ in range(max(ELEMENTS // size, 1))]
    sides = function, lw.jit(function, threads=1)

    def timed(side):
        start = time.thread_time()
        for arguments in sets:
            side(*arguments)
        return time.thread_time() - start

    theirs, ours = np.min([[timed(side) for side in sides] for _ in range(ROUNDS)], axis=0)
    return theirs / ours


if __name__ == "__main__":
    print("| Elements |", " | ".join(f"{size:,}" for size in SIZES), "|")
    print("| --- " * (len(SIZES) + 1) + "|")
    for name, case in CASES.items():
        if not sys.argv[1:] or any(wanted in name for wanted in sys.argv[1:]):
            ratios = (ratio(*case, size) for size in SIZES)
            cells = (f"{each:.1f}" if each >= 1 else f"**{each:.2f}**" for each in ratios)
            print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
