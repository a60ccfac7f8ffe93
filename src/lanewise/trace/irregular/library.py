"""What the functions of this package share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.ir.expr import Computed
from lanewise.ir.types import int64
from lanewise.trace.array import Array
from lanewise.trace.everyday.library import defines
from lanewise.trace.indexing import gathered, is_fixed
from lanewise.trace.operands import as_array
from lanewise.trace.table import F, Function, Traceable, constants_of, name_of


def provides(*functions: Function) -> Callable[[F], F]:
    """Like `defines`. NumPy itself takes operands that are all known, so that the result's size is too."""

    def register(definition: F) -> F:
        for function in functions:
            defines(function)(functools.partial(_provided, function, definition))
        return definition

    return register


def _provided(function: Function, definition: Function, /, *arguments: Any, **keywords: Any) -> Any:
    if keywords.get("out") is not None or not _are_known([*arguments, *keywords.values()]):
        return definition(*arguments, **keywords)
    known, named = constants_of((arguments, keywords), name_of(function))
    result = function(*known, **named)
    return as_array(result).copy() if isinstance(result, np.ndarray) else result


def _are_known(item: Any) -> bool:
    if isinstance(item, Traceable):
        return isinstance(item, Array) and is_fixed(item)
    return all(map(_are_known, item)) if type(item) in (list, tuple) else True


def picked(table: Array, positions: Array) -> Any:
    """`table[positions]` of a vector, for positions that are sure to be inside."""
    source, at = table.value, positions.value
    return gathered(source, at.shape, lambda place: [Computed(at.at(place).cast(int64), *source.shape).index])
