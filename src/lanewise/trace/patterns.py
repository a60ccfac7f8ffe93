"""What compiled code assumes of an array, whether it is an argument or is found in Python's state."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from lanewise.frozen import frozen
from lanewise.ir.expr import dense_strides
from lanewise.ir.index import Index, Size, as_index
from lanewise.ir.node import node
from lanewise.ir.types import DType

Extent: TypeAlias = int | Size
Order: TypeAlias = Literal["C", "F"]
Sizes: TypeAlias = dict[Size, int]


@frozen
class ArrayPattern:
    dtype: DType
    shape: tuple[Extent, ...]
    layout: Order | tuple[Extent, ...]  # contiguous, or with these strides in bytes
    constant: bool

    @staticmethod
    def of(value: Any, *, constant: bool) -> "ArrayPattern":
        """The one that fits only this shape and layout."""
        array = _with_flags(value)
        layout: Any = "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else array.strides
        return ArrayPattern(array.dtype, array.shape, layout, constant)

    def fits(self, value: Any, sizes: Sizes) -> bool:
        array = _with_flags(value)
        has_shape = array.dtype == self.dtype and bind(self.shape, array.shape, sizes)
        return has_shape and self.has_layout(array, sizes)

    def has_layout(self, array: Any, sizes: Sizes) -> bool:
        if isinstance(self.layout, tuple):
            return bind(self.layout, array.strides, sizes)
        return bool(array.flags.c_contiguous if self.layout == "C" else array.flags.f_contiguous)

    def __str__(self) -> str:
        sizes = (size.name if isinstance(size, Size) else str(size) for size in self.shape)
        return f"{self.dtype}[{', '.join(sizes)}]"

    @property
    def indices(self) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
        """The shape and the strides."""
        shape = tuple(map(_index, self.shape))
        if isinstance(self.layout, tuple):
            return shape, tuple(map(_index, self.layout))
        step = 1 if self.layout == "C" else -1
        return shape, dense_strides(shape[::step], self.dtype.itemsize)[::step]


@node
class Placeholder:
    """In a tree, an array that has no data yet."""

    label: str
    pattern: ArrayPattern
    kind: type  # that calls are likely to pass

    def __repr__(self) -> str:
        return str(self.pattern)


def bind(extents: Sequence[Extent], values: Sequence[int], sizes: Sizes) -> bool:
    """Whether the values fit. A size that `sizes` lacks takes the first value that it meets."""
    return len(extents) == len(values) and all(
        value == (sizes.setdefault(extent, value) if isinstance(extent, Size) else extent)
        for extent, value in zip(extents, values, strict=True)
    )


def _with_flags(value: Any) -> Any:
    """A constant's array. One on a GPU stays there."""
    return value if hasattr(type(value), "flags") else np.asarray(value)


def _index(extent: Extent) -> Index:
    return extent.index if isinstance(extent, Size) else as_index(extent)
