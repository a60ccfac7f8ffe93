"""Between a place in an array and its number, and between bools and bits."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from lanewise.ir.failures import DomainError
from lanewise.ir.types import int64, is_float, uint8
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import defines
from lanewise.trace.flow import xp
from lanewise.trace.operands import as_array
from lanewise.trace.scalars import from_index, to_shape
from lanewise.trace.shapes import flattened_if_no_axis


def _fastest_first(items: Any, order: str) -> list[Any]:
    if order not in ("C", "F"):
        raise ValueError("Its order must be 'C' or 'F'.")
    return list(items)[:: -1 if order == "C" else 1]


@defines(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    rest, sizes = as_array(indices).astype(int64, casting="same_kind"), list(map(from_index, to_shape(shape)))
    check_none(
        (rest < 0) | (rest >= math.prod(sizes)), "An index is out of bounds for the shape.", DomainError
    )
    place = []
    for size in _fastest_first(sizes, order)[:-1]:
        quotient = rest // size
        place.append(rest - quotient * size)
        rest = quotient
    return tuple(_fastest_first([*place, rest + 0][: len(sizes)], order))


@defines(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    sizes, terms, stride = list(map(from_index, to_shape(dims))), [], 1
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    for given, size, how in _fastest_first(zip(multi_index, sizes, modes, strict=True), order):
        index = as_array(given).astype(int64, casting="same_kind")
        if how not in ("raise", "wrap", "clip"):
            raise ValueError("Its mode must be 'raise', 'wrap' or 'clip'.")
        index = index % size if how == "wrap" else index.clip(0, size - 1) if how == "clip" else index
        check_none((index < 0) | (index >= size), "An index is out of bounds for the shape.", DomainError)
        terms.append(index * stride)
        stride *= size
    return functools.reduce(operator.add, terms)


@defines(np.packbits)
def _packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    array, at = flattened_if_no_axis(a, axis)
    if is_float(array.dtype) or bitorder not in ("big", "little"):
        raise TypeError("It takes bools or integers, and a bitorder of 'big' or 'little'.")
    flags, count = (
        xp.moveaxis(array != 0 if array.dtype != bool else array, at, -1).view(uint8),
        (array.shape[at] + 7) // 8,
    )
    flags = np.pad(flags, [(0, 0)] * (array.ndim - 1) + [(0, 8 * count - array.shape[at])])
    weights = xp.arange(8, dtype=uint8)
    weights = 1 << (7 - weights if bitorder == "big" else weights)
    packed = (flags.reshape(*flags.shape[:-1], count, 8).astype(np.int32) * weights).sum(-1, np.int32)
    return np.moveaxis(packed.astype(uint8), -1, at).copy()
