"""Whole programs, as people write NumPy. `python benchmarks/programs.py [NAME...]` times them.

Each entry of CASES gives a function and a maker of its arguments.
"""

import copy
import sys
import time

import numpy as np

import lanewise as lw

f32 = np.float32
rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return rng.standard_normal(shape, f32) * f32(scale)


def selective_scan(x, dt, a, b, c, state):
    """A loop over a run-time length that appends to a list, and a state that is updated in place."""
    ys = []
    for t in range(len(x)):
        state *= np.exp(dt[t, :, None] * a)
        state += (dt[t] * x[t])[:, None] * b[t]
        ys.append(state @ c[t])
    return np.stack(ys)


def experts(x, router, up, down, top=2):
    """Sorting, sizes that depend on data, a scatter, and one slice of a large constant."""
    scores = x @ router.T
    chosen = np.argsort(-scores, axis=-1)[:, :top]
    gates = np.exp(np.take_along_axis(scores, chosen, -1))
    gates /= gates.sum(-1, keepdims=True)
    y = np.zeros_like(x)
    for e in range(len(up)):
        tokens, slots = np.nonzero(chosen == e)
        if len(tokens):
            y[tokens] += gates[tokens, slots, None] * (np.maximum(x[tokens] @ up[e].T, 0) @ down[e].T)
    return y


class Lstm:
    """Arrays in an object, whose attributes a method binds anew."""

    def __init__(self, inputs, width):
        self.w, self.b = normal(inputs + width, 4 * width, scale=0.1), normal(4 * width)
        self.h, self.c = np.zeros(width, f32), np.zeros(width, f32)

    def __call__(self, x):
        i, f, g, o = np.split(np.hstack([x, self.h]) @ self.w + self.b, 4)
        i, f, o = (1 / (1 + np.exp(-gate)) for gate in (i, f, o))
        self.c = f * self.c + i * np.tanh(g)
        self.h = o * np.tanh(self.c)
        return self.h


def encode(layers, xs):
    for x in xs:
        for layer in layers:
            x = layer(x)
    return {"last": x, "cells": [layer.c for layer in layers]}


def suppress_overlaps(boxes, scores, limit=0.5):
    """A while loop over an array that shrinks."""
    order, keep = scores.argsort()[::-1], []
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    while order.size > 0:
        best, rest = order[0], order[1:]
        keep.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[rest, 2:]) - np.maximum(boxes[best, :2], boxes[rest, :2])
        overlap = np.prod(np.clip(sides, 0, None), axis=1)
        order = rest[overlap <= limit * (areas[best] + areas[rest] - overlap)]
    return np.array(keep)


def k_means(points, centres, most=20):
    """An early exit, masks, and an argument that is written."""
    labels = np.full(len(points), -1)
    for _ in range(most):
        nearest = ((points[:, None].astype(np.int32) - centres) ** 2).sum(-1).argmin(1)
        if (nearest == labels).all():
            break
        labels = nearest
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members):
                centres[k] = members.sum(0) // len(members)
    return labels


def convolve_by_pixels(x, w):
    """Thousands of iterations that don't depend on each other."""
    n, size = len(x), len(w)
    out = np.empty((n - size + 1, n - size + 1, w.shape[-1]), f32)
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = np.sum(x[i : i + size, j : j + size, :, None] * w, axis=(0, 1, 2))
    return out


def relax(u, steps):
    """The right side overlaps the left, so it is read whole before anything is written."""
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def decode_runs(data, out):
    """Scalar code, as Numba's users write it."""
    read = written = 0
    while read + 1 < len(data) and written < len(out):
        count, value = min(int(data[read]), len(out) - written), data[read + 1]
        for i in range(count):
            out[written + i] = value
        read, written = read + 2, written + count
    return written


def boxes(n):
    corner = rng.integers(0, 500, (n, 2))
    return np.hstack([corner, corner + rng.integers(20, 120, (n, 2))]).astype(f32)


def octets(*shape):
    return rng.integers(0, 256, shape, np.uint8)


CASES = [
    (selective_scan, lambda: (normal(512, 768), abs(normal(512, 768, scale=0.1)), -abs(normal(768, 16)),
                              normal(512, 16), normal(512, 16), normal(768, 16))),
    (experts, lambda: (normal(64, 256), normal(8, 256, scale=0.05), normal(8, 512, 256, scale=0.05),
                       normal(8, 256, 512, scale=0.05))),
    (encode, lambda: ([Lstm(80, 128), Lstm(128, 128)], normal(300, 80))),
    (suppress_overlaps, lambda: (boxes(2000), normal(2000))),
    (k_means, lambda: (octets(5000, 32), octets(16, 32))),
    (convolve_by_pixels, lambda: (normal(58, 58, 32), normal(3, 3, 32, 32))),
    (relax, lambda: (normal(256, 256), 100)),
    (decode_runs, lambda: (octets(4000), np.zeros(200_000, np.uint8))),
]  # fmt: skip

ROUNDS = 7


def timed(function, arguments):
    fresh = copy.deepcopy(arguments)
    start = time.process_time()
    function(*fresh)
    return time.process_time() - start


if __name__ == "__main__":
    print("| Program | First call | Warm call | NumPy's time over ours |\n| --- | --- | --- | --- |")
    for function, maker in CASES:
        if not sys.argv[1:] or function.__name__ in sys.argv[1:]:
            arguments, kernel = maker(), lw.jit(function, threads=1)
            first = timed(kernel, arguments)
            times = [[timed(side, arguments) for side in (function, kernel)] for _ in range(ROUNDS)]
            theirs, ours = np.min(times, axis=0)
            print(
                f"| `{function.__name__}` | {first:.1f} s | {ours * 1e3:.2f} ms | {theirs / ours:.1f} |",
                flush=True,
            )
