"""`Spec`: an argument without data."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lanewise.errors import ArgumentError, ShapeError, UnsupportedError
from lanewise.ir.types import CODED_TYPES, COMPLEX_TYPES, ELEMENT_TYPES, DType

MAX_RANK = 64  # NumPy's


@dataclass(frozen=True, init=False)
class Spec:
    """A C-contiguous array to compile for. A string in `shape` names a size that is known at run time.

    `Spec((), int)` is a Python int that is known at run time.
    """

    shape: tuple[int | str, ...]
    dtype: DType
    constant: bool
    is_int: bool = field(default=False, repr=False)

    def __init__(self, shape: Iterable[int | str] | int, dtype: DTypeLike, constant: bool = False) -> None:
        sizes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else [shape]
        object.__setattr__(self, "shape", tuple(map(_checked_size, sizes)))
        try:
            object.__setattr__(self, "dtype", np.dtype(dtype))
        except (TypeError, ValueError, SyntaxError):
            raise ArgumentError(f"A Spec needs a NumPy dtype, and {dtype!r} isn't one.") from None
        object.__setattr__(self, "constant", checked_flag("constant", constant))
        object.__setattr__(self, "is_int", dtype is int and not self.shape and not self.constant)
        require_element_type(self.dtype, "A Spec")
        known_bytes = math.prod(size for size in self.shape if isinstance(size, int)) * self.dtype.itemsize
        if len(self.shape) > MAX_RANK or known_bytes >= 2**63:
            raise ShapeError(f"No array can be as big as {self.dtype}{list(self.shape)}.")


def _checked_size(size: Any) -> int | str:
    if isinstance(size, str) and size.strip().isidentifier():
        return size.strip()
    if isinstance(size, int | np.integer) and not isinstance(size, bool) and size >= 0:
        return operator.index(size)
    raise ShapeError(f"Each size in a Spec is a whole number from 0 up or a name such as 'M', not {size!r}.")


def checked_flag(name: str, flag: object) -> bool:
    if not isinstance(flag, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False, not {flag!r}.")
    return bool(flag)


def require_element_type(dtype: DType, label: str) -> None:
    if not is_supported(dtype):
        raise UnsupportedError(
            f"{label} has dtype {dtype}, which can't be compiled. Kernels take bool, integers, float16, "
            f"bfloat16, float32, float64, complex64, complex128, {', '.join(map(str, CODED_TYPES))} "
            "and structured dtypes of these, in this machine's byte order."
        )


def is_supported(dtype: DType) -> bool:
    if dtype.names:
        return all(is_supported(dtype[name].base) for name in dtype.names)
    return dtype in (*ELEMENT_TYPES, *CODED_TYPES, *COMPLEX_TYPES)
