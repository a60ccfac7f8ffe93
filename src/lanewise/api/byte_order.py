"""Arrays in the other byte order. Kernels get native copies, which have their values but not their bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lanewise.errors import UnsupportedError
from lanewise.ir.types import DType
from lanewise.runtime.constant import Constant
from lanewise.runtime.memory import Array
from lanewise.trace.signature import Traced


class SwappedArray(np.ndarray[Any, Any]):
    __slots__ = ()


class SwappedConstant(Constant):
    __slots__ = ()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return super().__array__(dtype, copy).view(SwappedArray)


def is_swapped(value: object) -> bool:
    return isinstance(value, SwappedArray | SwappedConstant)


def in_native_order(array: Array) -> Array:
    if _is_native(array.dtype):
        return array
    return array.astype(array.dtype.newbyteorder("=")).view(SwappedArray)


def _is_native(dtype: DType) -> bool:
    """`isnative` overlooks a field that is an array."""
    return all(_is_native(dtype[name].base) for name in dtype.names) if dtype.names else dtype.isnative


def require_bytes_unseen(traced: Traced, passed: Sequence[object]) -> None:
    """NumPy hands a byte order on to copies and `zeros_like`, so only another argument is safe to view."""
    swapped = [
        buffer for buffer, value in zip(traced.program.inputs, passed, strict=False) if is_swapped(value)
    ]
    for viewed, refusal in traced.views if swapped else ():
        if viewed is None or viewed in swapped:
            raise UnsupportedError(
                f"The argument `{swapped[0].name}` is in the other byte order, so {refusal}"
            )
