"""Seeded random products, at the shapes that decide tiles, stretches, chains and where an epilogue runs."""

import random

import numpy as np
from ml_dtypes import bfloat16

import cases
import lanewise as lw
from differential import interpreted
from guarded import guarded
from lanewise.agreement import Reference, disagreement, liberties_of

HEIGHTS = [1, 2, 3, 5, 8, 12, 13, 24, 37, 64, 97, 130, 200]
WIDTHS = [4, 7, 16, 31, 32, 64, 65, 128, 192, 257, 320]
DEPTHS = [4, 6, 8, 16, 30, 32, 64, 100, 130, 257, 600, 1100]
INTEGERS, FLOATS = [np.int8, np.int8, np.uint8, np.int16], [np.float32, np.float32, np.float16, bfloat16]
MOST_PRODUCTS, MOST_INTERPRETED = 6_000_000, 30_000

OPERANDS = [
    "{0}",
    "{0}",
    "{0}",
    "({0} & 15)",
    "({0} >> 6)",
    "({0} >> 3)",
    "({0} & 63)",
    "LEVELS[{0} & 15]",
    "({0}.astype(wide) - 3)",
]
EPILOGUES = [
    "y",
    "y + bias",
    "y - x[..., :1].astype(wide) + bias",
    "np.maximum(y + bias, 0)",
    "y.mT",
    "y * (y > 0) + y[..., :1]",
    "y - x[..., ::2].astype(wide) @ w[..., ::2].astype(wide).mT",
    "(y - y.max(-1, keepdims=True)) @ w.astype(wide)",
    "np.maximum(y, 0) @ (w.astype(wide) * bias[:, None])",
    "np.tril(y) @ w.astype(wide)",
    "(y @ w.astype(wide), y.sum(-1, dtype=wide))",
]
LEVELS = (np.arange(16) ** 2 - 99).astype(np.int8)
# The cost model gives few of these small products to a matrix unit.
SCHEDULES = [None, "*: microkernel\n*: 's tiles"]


def in_blocks(x, w, size):
    """Each block's first element is its scale too."""
    x, w = (each.astype(np.int32).reshape(*each.shape[:-1], -1, size) for each in (x, w))
    sums = np.einsum("...mbk,...nbk->...mnb", x, w).astype(np.float32)
    return (sums * x[..., :, None, :, 0].astype(np.float32) * w[..., None, :, :, 0].astype(np.float32)).sum(
        -1
    )


def check(seed, target):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    batch, height, width, depth = (), 1000, 1000, 1000
    while np.prod([*batch, height, width, depth]) > MOST_PRODUCTS:
        batch, height, width, depth = map(choose.choice, ([(), (), (3,)], HEIGHTS, WIDTHS, DEPTHS))
    if is_integer := choose.random() < 0.6:
        dtypes, wide = choose.choices(INTEGERS, k=2), choose.choice([np.int32] * 3 + [np.int64])
    else:
        dtypes, wide = [choose.choice(FLOATS)] * 2, np.float32
    x, w = (choose.choice(OPERANDS).format(name) if is_integer else name for name in "xw")
    product, block = f"{x}.astype(wide) @ {w}.astype(wide).mT", None
    if is_integer and choose.random() < 0.3:
        block, wide = choose.choice([16, 32, 32, 64]), np.float32
        product, depth = f"in_blocks({x}, {w}, {block})", -(-depth // block) * block
    source = f"lambda x, w, bias: (lambda y: {choose.choice(EPILOGUES)})({product})"
    function = eval(source, {"np": np, "wide": wide, "LEVELS": LEVELS, "in_blocks": in_blocks})

    shapes = [(*batch, height, depth), (*choose.choice([batch, ()]), width, depth), (width,)]
    arrays = [cases.random(rng, dtype, *shape) for dtype, shape in zip([*dtypes, wide], shapes, strict=True)]
    names = {name: name if choose.random() < 0.25 else None for name in "MNK"}
    names["K"] = None if block else names["K"]
    labels = [(names["M"], names["K"]), (names["N"], names["K"]), (names["N"],)]
    arguments, specs = [], []
    for place, (array, own) in enumerate(zip(arrays, labels, strict=True)):
        if array.ndim > 1 and not any(own) and choose.random() < 0.3:
            array = array.mT.copy().mT
        constant = choose.random() < (0.6 if place else 0.25)
        array = guarded(array)
        array.flags.writeable = False
        arguments.append(lw.constant(array) if constant else array)
        last = (name or size for name, size in zip(own, array.shape[-len(own) :], strict=True))
        spec = lw.Spec((*array.shape[: -len(own)], *last), array.dtype, constant=constant)
        specs.append(spec if any(own) else arguments[-1])

    kernel = lw.jit(function)._forcing(schedule=choose.choice(SCHEDULES))
    compiled, expected = kernel.compile(*specs, target=target), Reference(function, arrays)
    described = f"seed {seed} for {target}: {source}, {wide.__name__}, {shapes}, {dtypes}, {names}"
    problem = disagreement(
        compiled.emulate(*arguments, vector_bits=choose.choice([128, 256, 2048])),
        expected,
        liberties_of(target),
    )
    assert problem is None, f"{problem}\n{described}"
    if np.prod([*batch, height, width, depth]) < MOST_INTERPRETED:
        problem = disagreement(interpreted(compiled, arguments, expected, workers=3), expected)
        assert problem is None, f"interpreted: {problem}\n{described}"
    return compiled
