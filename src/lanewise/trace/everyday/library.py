"""What the functions of this package share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir.index import product
from lanewise.ir.types import DType, is_float
from lanewise.trace.array import Array
from lanewise.trace.operands import as_array, sample
from lanewise.trace.python import to_int
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import is_python_number
from lanewise.trace.table import FUNCTIONS, F, Function, call, constants_of


def defines(*functions: Function) -> Callable[[F], F]:
    """Like `implements`. What the definition refuses, NumPy may still do to constants."""

    def register(definition: F) -> F:
        FUNCTIONS.update({each: functools.partial(_defined, each, definition) for each in functions})
        return definition

    return register


def _defined(function: Function, definition: Function, /, *arguments: Any, **keywords: Any) -> Any:
    warnings = dict(recording().warnings)
    try:
        return definition(*arguments, **keywords)
    except (UnsupportedError, TypeError, ValueError) as refusal:
        try:
            known, named = constants_of((arguments, keywords), "")
        except UnsupportedError:
            raise refusal from None
        return function(*known, **named)
    finally:
        recording().warnings = warnings  # their fixes are for steps that the user didn't write


def weak(item: Any) -> Any:
    """An array, unless it is a Python number, which takes the other operands' type."""
    return item if is_python_number(item) else as_array(item)


def whole(item: Any) -> Any:
    """As `operator.index`."""
    if np.asarray(sample(item)).dtype.kind not in "biu":
        raise TypeError("It takes integers.")
    return to_int(item)


def cycled(values: Any, shape: Any) -> Any:
    """What a flat assignment stores: a scalar as it is, and an array over and over."""
    if not is_sequence(values):
        return values
    array = as_array(values)
    sizes().require(product(array.extents) - 1, ">=", "There are no values to repeat.")
    return call(np.resize, array, shape)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def lying_along(vector: Any, axis: int, rank: int) -> Any:
    return vector[(..., *[None] * (rank - 1 - axis))]


def unwrapped(array: Any) -> Any:
    """A scalar, if it has no axes."""
    return array if array.ndim else array[()]


def holds_nan(dtype: DType) -> bool:
    """To NumPy's own functions, bfloat16 isn't inexact."""
    return is_float(dtype) and dtype.kind in "fc"


def is_sequence(item: Any) -> bool:
    return bool(item.ndim) if isinstance(item, Array | np.ndarray) else isinstance(item, list | tuple | range)
