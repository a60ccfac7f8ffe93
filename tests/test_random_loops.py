"""Random loops over scalars and rows, whose turns may or may not depend on each other."""

import random

import numpy as np
import pytest

from stepped import agrees, whole

SIDE = 134


def source(seed):
    """Of a function of two int32 matrices. Its loop is too long to unroll."""
    rng = random.Random(seed)
    as_rows = rng.random() < 0.3

    def place():
        moving = rng.choice(["i"] * 8 + ["i + 1", "i - 1", "2", "len(a) - 1 - i", "b[0, i] & 3"])
        other = rng.choice(["1:9", "1:9", "2:10", "9:17"] if as_rows else ["0", "0", "1", "i", "-1"])
        return f"{moving}, {other}" if rng.random() < by_row else f"{other}, {moving}"

    def value(depth=2):
        if not depth or rng.random() < 0.4:
            return rng.choice([f"a[{place()}]", f"b[{place()}]", f"b[{place()}]", "t", "np.int32(i)"])
        return f"({value(depth - 1)} {rng.choice('+-*^')} {value(depth - 1)})"

    def scalar():
        return f"np.max({value()})" if as_rows else value()

    def block(depth):
        for _ in range(rng.randint(1, 3)):
            kind = rng.random()
            if kind < 0.3 and depth:
                yield f"if {scalar()} & 3 > {rng.randrange(3)}:"
                yield from (f"    {line}" for line in block(depth - 1))
                if rng.random() < 0.5:
                    yield "else:"
                    yield from (f"    {line}" for line in block(depth - 1))
            elif kind < 0.65:
                yield f"a[{place()}] {rng.choice(['=', '+='])} {value()}"
            else:
                yield rng.choice(["t = @", "s += @", "s -= @", "m = max(m, @)", "n += 1"]).replace(
                    "@", scalar()
                )

    by_row = rng.choice([0, 1, 0.9])
    turns = rng.choice(["1, len(a) - 1", "len(a) - 2, 0, -1"])
    body = [f"t = b[{rng.choice(['i, 3', '3, i'])}]", *block(2)]
    head = ["def loop(a, b):", "    s, m, n = np.int32(1), np.int32(-9), 0", f"    for i in range({turns}):"]
    return "\n".join([*head, *(f"        {line}" for line in body), "    return s, m, n"])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("seed", range(24))
def test_a_random_loop_is_pythons(seed):
    namespace = {"np": np}
    exec(text := source(seed), namespace)
    print(text)
    a, b = (whole(SIDE, SIDE, dtype=np.int32, seed=n, below=50) for n in (0, 1))
    agrees(namespace["loop"], a, b, dynamic=seed % 3 == 0, interpreting=False)
