"""Element types. They are NumPy's dtypes, so that each level can be checked against NumPy."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

boolean: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

INTEGERS = (uint8, int8, uint16, int16, uint32, int32, uint64, int64)
HALVES = (float16, bfloat16)
FLOATS = (*HALVES, float32, float64)
ELEMENT_TYPES = (boolean, *INTEGERS, *FLOATS)

# Arrays may have these types too, at a byte an element. No expression has them.
float8_e4m3fn: DType = np.dtype(ml_dtypes.float8_e4m3fn)
float8_e5m2: DType = np.dtype(ml_dtypes.float8_e5m2)
float8_e8m0fnu: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
int4: DType = np.dtype(ml_dtypes.int4)
uint4: DType = np.dtype(ml_dtypes.uint4)
CODED_TYPES = (float8_e4m3fn, float8_e5m2, float8_e8m0fnu, int4, uint4)

# Expressions have these types only while a kernel is traced.
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)
COMPLEX_TYPES = (complex64, complex128)


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def part_type(dtype: DType) -> DType:
    """That of a complex number's parts. Any other type is its own."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biuO"  # NumPy holds an int beyond 64 bits as an object


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed(dtype: DType) -> bool:
    return dtype.kind == "i"


def bits(dtype: DType) -> int:
    return 8 * dtype.itemsize


def integer(width: int, *, signed: bool) -> DType:
    return np.dtype(f"{'i' if signed else 'u'}{width // 8}")


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type or of bool."""
    if dtype == boolean:
        return 0, 1
    low = -(1 << bits(dtype) - 1) if is_signed(dtype) else 0
    return low, low + (1 << bits(dtype)) - 1


def wrap(value: int, dtype: DType) -> int:
    low, high = limits(dtype)
    return (value - low) % (high - low + 1) + low
