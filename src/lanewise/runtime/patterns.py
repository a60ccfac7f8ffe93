"""What compiled code assumes of each argument. The slow call and the warm call both check these."""

from collections.abc import Hashable, Sequence
from dataclasses import field
from typing import Any, Literal, TypeAlias

import numpy as np

from lanewise.frozen import frozen
from lanewise.ir.index import Size
from lanewise.ir.types import DType
from lanewise.runtime.memory import Array
from lanewise.trace.state import atom_key, is_atom

Extent: TypeAlias = int | Size
Order: TypeAlias = Literal["C", "F"]
Sizes: TypeAlias = dict[Size, int]


@frozen
class ArrayPattern:
    dtype: DType
    shape: tuple[Extent, ...]
    layout: Order | tuple[Extent, ...]  # contiguous, or with these strides in bytes
    constant: bool

    def has_layout(self, array: Array, sizes: Sizes) -> bool:
        if isinstance(self.layout, tuple):
            return bind(self.layout, array.strides, sizes)
        return array.flags.c_contiguous if self.layout == "C" else array.flags.f_contiguous


@frozen
class ScalarPattern:
    dtype: DType
    weak: bool  # a Python float, and not a NumPy scalar


@frozen
class IntPattern:
    value: Extent


@frozen
class StaticPattern:
    """A plain value, or else any object of one type. The trace's state has what the kernel reads of that."""

    value: object = field(compare=False)
    key: Hashable

    @staticmethod
    def of(value: Any) -> "StaticPattern":
        return StaticPattern(value, atom_key(value if is_atom(value) else type(value)))

    def fits(self, value: object) -> bool:
        return StaticPattern.of(value) == self


Pattern: TypeAlias = ArrayPattern | ScalarPattern | IntPattern | StaticPattern


def bind(extents: Sequence[Extent], values: Sequence[int], sizes: Sizes) -> bool:
    """Whether the values fit. A size that `sizes` lacks takes the first value that it meets."""
    return len(extents) == len(values) and all(
        value == (sizes.setdefault(extent, value) if isinstance(extent, Size) else extent)
        for extent, value in zip(extents, values, strict=True)
    )


def static_key(value: object) -> Hashable:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0. Raises TypeError for what can change unseen."""
    match value:
        case tuple() | list():
            return type(value), *map(static_key, value)
        case dict():
            return type(value), *map(static_key, value.items())
        case set() | frozenset():
            return type(value), frozenset(map(static_key, value))
        case slice():
            return slice, static_key((value.start, value.stop, value.step))
        case float() | complex() | np.generic():
            return repr(value), type(value).__name__
    hash(value)
    return type(value), value
