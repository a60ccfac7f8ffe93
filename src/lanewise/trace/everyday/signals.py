"""Convolution, polynomials and sinc."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr, op, position
from lanewise.ir.index import ZERO, Index, at_least, locals_in
from lanewise.ir.types import float64
from lanewise.trace.array import Array
from lanewise.trace.elements import checked_dtype
from lanewise.trace.everyday.library import defines, holds_nan, unwrapped, weak
from lanewise.trace.flow import steered, xp
from lanewise.trace.operands import as_array
from lanewise.trace.recording import sizes
from lanewise.trace.reductions import reduced, summation, widened
from lanewise.trace.scalars import from_index
from lanewise.trace.shapes import with_rank
from lanewise.trace.table import call
from lanewise.trace.ufuncs import UFUNCS
from lanewise.trace.value import Place, compute, fresh_axes

BANDS, WORTH_BANDS = 4, 256
_MODES = {0: "valid", 1: "same", 2: "full"}


@defines(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    long, short, _ = _by_length(with_rank(a, 1), with_rank(v, 1))
    return _slid(long, short[::-1], mode)


@defines(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    kernel = as_array(v)
    long, short, swapped = _by_length(
        as_array(a), np.conjugate(kernel) if kernel.dtype.kind == "c" else kernel
    )
    return _slid(long, short, mode)[::-1].copy() if swapped else _slid(long, short, mode)


def _by_length(a: Any, v: Any) -> tuple[Array, Array, bool]:
    for array in (a, v):
        if array.ndim != 1:
            raise ValueError("It takes two vectors.")
        sizes().require(array.extents[0] - 1, ">=", "An empty array can't be convolved.")
    in_order = sizes().decide(a.extents[0] - v.extents[0], ">=", guess=True)
    return (a, v, False) if in_order else (v, a, True)


def _slid(long: Array, short: Array, mode: Any) -> Any:
    """The product of `short` with each window of `long`. Windows over an end are summed apart."""
    (size,), (width,) = long.extents, short.extents
    overhangs = {
        "valid": (ZERO, ZERO),
        "same": (width // 2, (width - 1) // 2),
        "full": (width - 1, width - 1),
    }
    if (name := _MODES.get(mode, mode)) not in overhangs:
        raise ValueError("Its mode must be 'valid', 'same' or 'full'.")
    (before, after), kind = overhangs[name], checked_dtype(np.promote_types(long.dtype, short.dtype))
    padded = xp.pad(long, [from_index(before), from_index(after)]).value
    values, weights = long.value, short.copy().value

    def summed(start: Index, stop: Index, first_tap: Index, end_tap: Index, side: int = 0) -> Any:
        """`side` is negative where these taps may be before the start, and positive if beyond the end."""

        def total(place: Place) -> Expr:
            over = fresh_axes([end_tap - first_tap], "r")
            tap = first_tap + over[0].index
            at, weight = start + place[0] + tap, widened(weights.at([tap]), kind)
            if side:  # a weight that isn't finite would spoil a product with the padding
                weight = op("select", position(at if side < 0 else size - 1 - at) < 0, 0, weight)
            element = padded.at([at + before]) if side else values.at([at])
            return reduced(summation(kind), over, UFUNCS[np.multiply](widened(element, kind), weight))

        return Array(compute("convolve", [stop - start], total))

    def bands(count: Index) -> list[tuple[Index, Index]]:
        """An end is a triangle of terms. If that is much of the work, bands leave out most of the rest."""
        parts = BANDS if at_least(count, WORTH_BANDS) and not at_least(size, width * 8) else 1
        return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))

    last, pieces = size - width, []
    for near, far in reversed(bands(before)):
        pieces.append(summed(-far, -near, near + 1, far + 1, -1) + summed(-far, -near, far + 1, width))
    pieces.append(summed(ZERO, last + 1, ZERO, width))
    for near, far in bands(after):
        ends = last + 1 + near, last + 1 + far
        pieces.append(
            summed(*ends, ZERO, width - 1 - far) + summed(*ends, width - 1 - far, width - 1 - near, 1)
        )
    return xp.concatenate(pieces).astype(kind)


@steered
def _horner(coefficients: Any, x: Any, total: Any) -> Any:
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@defines(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    coefficients, points = as_array(p), as_array(x)
    if not locals_in(*coefficients.extents[:1]):  # as a list, they make one expression
        return _horner(list(coefficients), points, xp.zeros_like(points))
    kind = np.promote_types(coefficients.dtype, points.dtype)
    return _horner(coefficients, points, unwrapped(xp.zeros_like(points, kind)))


@defines(np.polyder)
def _polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("Its order can't be negative.")
    result = as_array(p)
    for _ in range(m):
        result = result[:-1] * xp.arange(result.length - 1, 0, -1)
    return result


@defines(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    result, constants = as_array(p), with_rank(0.0 if k is None else k, 1)
    if m < 0:
        raise ValueError("Its order can't be negative.")
    for order in range(m):
        constant = constants[0 if constants.size == 1 else order]
        result = xp.append(result / xp.arange(result.length, 0, -1), constant)
    return result


def _termwise(ufunc: np.ufunc, a1: Any, a2: Any) -> Any:
    sides = with_rank(a1, 1), with_rank(a2, 1)
    length = call(max, *(side.length for side in sides))
    return ufunc(*(xp.pad(side, (length - side.length, 0)) for side in sides))


defines(np.polyadd)(functools.partial(_termwise, np.add))
defines(np.polysub)(functools.partial(_termwise, np.subtract))


@defines(np.polynomial.polynomial.polyval)
def _ascending_polyval(x: Any, c: Any, tensor: bool = True) -> Any:
    coefficients, points = with_rank(c, 1), weak(x)
    if coefficients.dtype.kind in "biu":
        coefficients = coefficients.astype(float64)
    if tensor:
        coefficients = coefficients[(..., *[None] * xp.ndim(points))]
    highest, *others = coefficients[::-1]
    return _horner(others, points, highest + points * 0)


@defines(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * as_array(x)
    angle = xp.where(angle == 0, np.finfo(angle.dtype).eps if holds_nan(angle.dtype) else 1e-20, angle)
    return np.sin(angle) / angle
