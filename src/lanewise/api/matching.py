"""The pattern that fits one value exactly, and whether values fit patterns."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.spec import Spec, require_element_type
from lanewise.ir.index import Size
from lanewise.ir.types import complex128, float64
from lanewise.runtime.constant import Constant
from lanewise.runtime.cuda.arrays import DeviceArray
from lanewise.runtime.patterns import (
    ArrayPattern,
    IntPattern,
    Pattern,
    ScalarPattern,
    Sizes,
    StaticPattern,
)
from lanewise.trace.patterns import bind


def exact_pattern(value: Any, label: str) -> Pattern:
    match value:
        case np.ndarray() | Constant() | DeviceArray():
            pattern = ArrayPattern.of(value, constant=isinstance(value, Constant))
            require_element_type(pattern.dtype, label)
            return pattern
        case Spec(is_int=True):
            return IntPattern(Size(label, None))  # no size in a shape has such a name
        case Spec(shape, dtype, constant):
            sizes = tuple(Size(size, 0) if isinstance(size, str) else size for size in shape)
            return ArrayPattern(dtype, sizes, "C", constant)
        case np.generic() if not isinstance(value, str | bytes):
            require_element_type(value.dtype, label)
            return ScalarPattern(value.dtype, weak=False)
        case float():
            return ScalarPattern(float64, weak=True)
        case complex() if type(value) is complex:
            return ScalarPattern(complex128, weak=True)
        case int() if type(value) is int and -(2**63) <= value < 2**63:
            return IntPattern(value)
    return StaticPattern.of(value)


def fits(pattern: Pattern, value: Any, sizes: Sizes) -> bool:
    """Also binds the pattern's run-time sizes."""
    match pattern:
        case ArrayPattern():
            return has_shape(pattern, value, sizes) and pattern.has_layout(value, sizes)
        case ScalarPattern(dtype, weak):
            is_numpy = isinstance(value, np.generic)
            if weak:
                return (
                    isinstance(value, float) and not is_numpy if dtype == float64 else type(value) is complex
                )
            return is_numpy and value.dtype == dtype
        case IntPattern(extent):
            return type(value) is int and -(2**63) <= value < 2**63 and bind([extent], [value], sizes)
        case StaticPattern():
            return pattern.fits(value)


def has_shape(pattern: ArrayPattern, value: Any, sizes: Sizes) -> bool:
    """Whether it is an array of the right dtype and shape."""
    is_array = isinstance(value, np.ndarray | Constant | DeviceArray)
    return is_array and value.dtype == pattern.dtype and bind(pattern.shape, value.shape, sizes)


def bind_sizes(patterns: Sequence[Pattern], values: Sequence[Any]) -> Sizes | None:
    """None unless every value fits."""
    sizes: Sizes = {}
    fitting = all(fits(pattern, value, sizes) for pattern, value in zip(patterns, values, strict=True))
    return sizes if fitting else None


def describe(pattern: Pattern) -> str:
    match pattern:
        case ArrayPattern():
            return str(pattern)
        case ScalarPattern(dtype, weak):
            return f"a Python {'float' if dtype == float64 else 'complex'}" if weak else f"a {dtype} scalar"
        case IntPattern(Size()):
            return "a Python int of 64 bits"
        case IntPattern(value) | StaticPattern(value):
            return reprlib.repr(value)
