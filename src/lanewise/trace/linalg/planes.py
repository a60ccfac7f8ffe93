"""Work arrays for the factorisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr
from lanewise.ir.index import ONE, ZERO
from lanewise.ir.types import DType, is_complex, part_type
from lanewise.trace.array import Array
from lanewise.trace.complex.pairs import pair, part_of
from lanewise.trace.indexing import WHOLE, stored
from lanewise.trace.operands import as_array
from lanewise.trace.scalars import to_index
from lanewise.trace.table import call
from lanewise.trace.value import Place, compute

ALIASING, LINE = 64, 8  # rows of a multiple of the first would share few cache sets, and get a gap


class Planes:
    """A matrix in memory. A complex row has its real parts first, so that work on rows needs no shuffles.

    A subscript gives a copy.
    """

    def __init__(self, shape: Sequence[Any], dtype: DType) -> None:
        self.dtype = dtype
        rows, columns = shape
        gap = LINE if (to_index(columns).value or 1) % ALIASING == 0 else 0
        memory = call(np.empty, (rows, 1 + is_complex(dtype), columns + gap), part_type(dtype))
        memory.move_to_memory()
        self._planes = memory.swapaxes(0, 1)[..., :columns]

    def _part(self, key: tuple[Any, Any]) -> Array:
        """A view, with the axis of the parts in front."""
        return as_array(self._planes[(WHOLE, *key)])

    def __getitem__(self, key: tuple[Any, Any]) -> Any:
        planes = self._part(key).value

        def element(place: Place) -> Expr:
            real = planes.at((ZERO, *place))
            return pair(real, planes.at((ONE, *place))) if is_complex(self.dtype) else real

        return Array(compute("work", planes.shape[1:], element), scalar=True)

    def __setitem__(self, key: tuple[Any, Any], item: Any) -> None:
        target = self._part(key)
        value = stored(item, target.extents[1:], self.dtype)
        target.assign(compute("work", target.extents, lambda at: part_of(value.at(at[1:]), at[0])))

    def subtract(self, key: tuple[Any, Any], product: Array) -> None:
        """Plane by plane, which lets the product's own loops do it."""
        target = self._part(key)
        old, value = target.value, stored(product, target.extents[1:], self.dtype)
        target.assign(compute("work", old.shape, lambda at: old.at(at) - part_of(value.at(at[1:]), at[0])))

    def scale(self, key: tuple[Any, Any], real: Array) -> None:
        target = self._part(key)
        target *= real

    def swap(self, first: tuple[Any, Any], second: tuple[Any, Any]) -> None:
        one, other = self._part(first), self._part(second)
        kept = one.value
        one.assign(other.value)
        other.assign(kept)
