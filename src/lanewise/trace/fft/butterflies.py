"""Discrete Fourier transforms of a few elements, written out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.expr import Expr, const, op
from lanewise.trace.complex.pairs import literal, pair, parts, product


def roots(steps: Any, count: int) -> NDArray[np.complex128]:
    """exp(2j * pi * steps / count). Whole quarter turns are exact, so no angle is over pi / 4."""
    steps = np.asarray(steps, np.int64) % count
    quarters = (8 * steps + count) // (2 * count)
    angles = (4 * steps - quarters * count) / count * (math.pi / 2)
    return np.asarray((np.cos(angles) + 1j * np.sin(angles)) * np.array([1, 1j, -1, -1j])[quarters % 4])


def _plus(left: Expr, right: Expr) -> Expr:
    return pair(*map(operator.add, parts(left), parts(right)))


def _minus(left: Expr, right: Expr) -> Expr:
    return pair(*map(operator.sub, parts(left), parts(right)))


def _rotated(z: Expr, steps: int, count: int) -> Expr:
    x, y = parts(z)
    if steps * 4 % count == 0:
        return pair(*[(x, y), (-y, x), (-x, -y), (y, -x)][steps * 4 // count % 4])
    return product(z, literal(complex(roots(steps, count)), z.dtype))


def butterfly(inputs: Sequence[Expr], sign: int) -> list[Expr]:
    """Output k is the sum of `inputs[j] * exp(sign * 2j * pi * j * k / len(inputs))`."""
    count = len(inputs)
    if count <= 2:
        return [_plus(*inputs), _minus(*inputs)] if count == 2 else list(inputs)
    ways = next(factor for factor in range(2, count + 1) if count % factor == 0)
    if ways == count:
        return _of_odd_length(inputs, sign)
    shorter = [butterfly(inputs[start::ways], sign) for start in range(ways)]
    joined = [
        butterfly([_rotated(each[k], sign * start * k, count) for start, each in enumerate(shorter)], sign)
        for k in range(count // ways)
    ]
    return [outputs[way] for way in range(ways) for outputs in joined]


def _of_odd_length(inputs: Sequence[Expr], sign: int) -> list[Expr]:
    """Inputs j and -j share a cosine and a sine, and so do outputs k and -k."""
    count, steps = len(inputs), range(1, len(inputs) // 2 + 1)
    sums = [_plus(inputs[j], inputs[-j]) for j in steps]
    differences = [_minus(inputs[j], inputs[-j]) for j in steps]
    outputs = [functools.reduce(_plus, sums, inputs[0])] * count
    for k in steps:
        turns = roots([sign * j * k for j in steps], count)
        even = _weighted(sums, turns.real, inputs[0])
        odd = _rotated(_weighted(differences, turns.imag, None), 1, 4)
        outputs[k], outputs[-k] = _plus(even, odd), _minus(even, odd)
    return outputs


def _weighted(terms: Sequence[Expr], weights: NDArray[Any], total: Expr | None) -> Expr:
    for term, weight in zip(terms, weights, strict=True):
        (x, y), factor = parts(term), const(weight, parts(term)[0].dtype)
        if total is None:
            total = pair(x * factor, y * factor)
        else:
            total = pair(op("muladd", x, factor, parts(total)[0]), op("muladd", y, factor, parts(total)[1]))
    assert total is not None
    return total
