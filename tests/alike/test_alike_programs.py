"""Random layers with writes, loops, branches and sizes from data, repeated, against NumPy.

`python tests/alike/test_alike_programs.py FIRST LAST` tries more seeds.
"""

import random
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lanewise as lw

WIDTH = 16
# Each changes `x`. A layer has `w`, `cache` and `n`, its number; all have `log`, `pos`, `early` and `kept`.
BLOCKS = [
    "x = np.tanh(x @ w)",
    "x = x + np.tanh(x @ w.T) * (1 / (n + 1))",
    "x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1)",
    "cache[pos] = x[0]\nx = x + cache[: pos + 1].sum(0) / 4",
    "old = cache[1].copy()\ncache[1] = x[1]\nx = x - old",
    "cache[1:] += cache[:-1] * x[0]\nx = x + np.tanh(cache[-1])",
    "log[n] = x[2]",
    "log[n % 2, :4] += x[0, :4]\nx = x * np.cos(log[0])",
    "x = x + early",
    "x = np.where(early > 0, x, -x)",
    "if x[0, 0] > 0:\n    x = x * 0.5\nelse:\n    cache[0] = x[3]",
    "while np.abs(x).max() > 0.7:\n    x = x * 0.75",
    "y = np.empty_like(x)\nfor i in range(len(x)):\n    y[i] = x[i] + (y[i - 1] / 2 if i else 0)\nx = y",
    "s = 0.0\nfor i in range(pos + 2):\n    s += x[i % 4, 0]\nx = x + s / 8",
    "x = x + x[x > 0.1].sum() / 64",
    "x = x[np.argsort(x[:, 0])]",
    "x = np.cumsum(x, 1) / 4",
    "kept.append(x.sum(0))",
    "if x[1, 1] > 100:\n    raise ValueError('too large')",
]
AROUND = ["if True:", "if True:", "for _ in range(pos + 1):", "if pos != 1:"]


def program(seed):
    choose = random.Random(seed)
    blocks = [BLOCKS[0], *choose.sample(BLOCKS, choose.randint(1, 3))]
    choose.shuffle(blocks)
    around = choose.choice(AROUND[:2] if "kept" in str(blocks) else AROUND)
    lines = [
        "def network(x, state, log, layers):",
        "    pos, kept = int(state[0]), [x[0]]",
        f"    early = {choose.choice(['x * 2', 'log[1] + 0', 'np.sin(x @ x.T @ x)'])}",
        f"    {around}",
        "        for n, (w, cache) in enumerate(layers):",
        *(" " * 12 + line for block in blocks for line in block.splitlines()),
        "    return x, sum(kept)",
    ]
    names = {"np": np}
    exec(text := "\n".join(lines), names)
    return names["network"], text


def check(seed):
    """Gives whether any code was shared."""
    network, text = program(seed)
    kernel, wrap = lw.jit(network), lw.constant if seed % 2 else np.asarray

    def arguments(pos, wrap):
        normal = np.random.default_rng(seed).standard_normal
        layers = [(wrap(normal((WIDTH, WIDTH)) / 4), normal((3, WIDTH))) for _ in range(4 + seed % 3)]
        return normal((4, WIDTH)), np.array([pos]), normal((6, WIDTH)), layers

    for pos in 2, 1, 0:
        ours, theirs = arguments(pos, wrap), arguments(pos, np.asarray)
        seen = [
            np.concatenate([*function(*given), given[2], *(cache for _, cache in given[3])], axis=None)
            for function, given in ((kernel, ours), (network, theirs))
        ]
        assert_allclose(*seen, rtol=1e-6, atol=1e-8, err_msg=text)
    return bool(kernel._specialisations[0].build.whole.routines)


@pytest.mark.parametrize("seed", range(12))
def test_random_layers(seed):
    check(seed)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        try:
            if not check(number):
                print(f"seed {number} shares nothing:\n{program(number)[1]}")
        except Exception as error:
            print(f"seed {number} fails with {error!r}:\n{program(number)[1]}")
