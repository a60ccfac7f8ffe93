"""Tensor types, and the types that they are made of or held in. `str()` gives MLIR's spelling."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from lanewise.spirv import grammar
from lanewise.spirv.grammar import SpirvError

HIGHEST_RANK = 64  # NumPy's
SIZES = range(1, 2**63)


class Scalar(NamedTuple):
    dtype: type
    declaration: tuple[Any, ...]  # an instruction and its operands


# SPIR-V doesn't tell unsigned from signless, and MLIR reads both as the one that comes first here.
SCALARS = {
    "i1": Scalar(np.bool_, ("OpTypeBool",)),
    **{
        f"{prefix}{bits}": Scalar(getattr(np, f"{family}{bits}"), ("OpTypeInt", bits, int(prefix == "si")))
        for prefix, family in [("i", "int"), ("si", "int"), ("ui", "uint")]
        for bits in (8, 16, 32, 64)
    },
    **{f"f{bits}": Scalar(getattr(np, f"float{bits}"), ("OpTypeFloat", bits)) for bits in (16, 32, 64)},
    "bf16": Scalar(ml_dtypes.bfloat16, ("OpTypeFloat", 16, "BFloat16KHR")),
    "f8E4M3FN": Scalar(ml_dtypes.float8_e4m3fn, ("OpTypeFloat", 8, "Float8E4M3EXT")),
    "f8E5M2": Scalar(ml_dtypes.float8_e5m2, ("OpTypeFloat", 8, "Float8E5M2EXT")),
}


@dataclass(frozen=True)
class ScalarType:
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in SCALARS:
            raise SpirvError(f"{self.name!r} isn't a scalar type. Those are {', '.join(SCALARS)}.")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(SCALARS[self.name].dtype)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, init=False)
class TensorType:
    """Unranked, ranked if it has a `rank`, or shaped if it has a `shape`."""

    element_type: ScalarType
    rank: int | None
    shape: tuple[int, ...] | None

    def __init__(
        self, element_type: ScalarType | str, *, rank: int | None = None, shape: tuple[int, ...] | None = None
    ) -> None:
        if not isinstance(element_type, ScalarType | str):
            raise SpirvError(f"A tensor's element must be a scalar, not {element_type}.")
        element = ScalarType(element_type) if isinstance(element_type, str) else element_type
        if shape is not None:
            shape = _checked_shape(shape, rank)
            rank = len(shape)
        object.__setattr__(self, "element_type", element)
        object.__setattr__(self, "rank", None if rank is None else _checked_rank(rank))
        object.__setattr__(self, "shape", shape)

    @property
    def element_count(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)

    def __str__(self) -> str:
        sizes = self.shape or ("*" if self.rank is None else "?" * self.rank)
        return f"!spirv.arm.tensor<{''.join(f'{size}x' for size in sizes)}{self.element_type}>"


def _checked_rank(rank: object) -> int:
    if rank == 0:
        raise SpirvError("A tensor can't have rank 0. Use the scalar itself, or a tensor of one element.")
    if not (isinstance(rank, Integral) and 0 < int(rank) <= HIGHEST_RANK):
        raise SpirvError(f"A tensor's rank must be from 1 to {HIGHEST_RANK}, not {rank!r}.")
    return int(rank)


def _checked_shape(shape: object, rank: int | None) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list):
        raise SpirvError(f"A tensor's shape must be a tuple of sizes, not {shape!r}.")
    if rank not in (None, _checked_rank(len(shape))):
        raise SpirvError(f"A tensor of rank {rank} can't have a shape of {len(shape)} sizes.")
    for size in shape:
        if size is None:
            raise SpirvError("A tensor's shape can't mix ? with numbers. Give every size, or only the rank.")
        if size == 0:
            raise SpirvError("A tensor can't have a size of zero.")
        if not (isinstance(size, Integral) and int(size) in SIZES):
            raise SpirvError(f"A tensor's sizes must be positive integers below 2**63, not {size!r}.")
    return tuple(map(int, shape))


@dataclass(frozen=True)
class ArrayType:
    """With no `length`, a run-time array."""

    element_type: Type
    length: int | None = None

    def __post_init__(self) -> None:
        _require_type(self.element_type)
        if self.length is None:
            return
        if not (isinstance(self.length, Integral) and int(self.length) in SIZES):
            raise SpirvError(f"An array's length must be a positive integer, not {self.length!r}.")
        object.__setattr__(self, "length", int(self.length))

    def __str__(self) -> str:
        if self.length is None:
            return f"!spirv.rtarray<{self.element_type}>"
        return f"!spirv.array<{self.length} x {self.element_type}>"


@dataclass(frozen=True)
class PointerType:
    pointee_type: Type
    storage_class: str = "UniformConstant"

    def __post_init__(self) -> None:
        _require_type(self.pointee_type)
        grammar.entry("StorageClass", str(self.storage_class))

    def __str__(self) -> str:
        return f"!spirv.ptr<{self.pointee_type}, {self.storage_class}>"


Type: TypeAlias = ScalarType | TensorType | ArrayType | PointerType


def _require_type(inner: object) -> None:
    if not isinstance(inner, Type):
        raise SpirvError(f"{inner!r} isn't a type. parse_type makes one from text.")


def part_of(composite: Type) -> tuple[Type, int]:
    """The type of a composite's constituents, and how many it has. A tensor's have one rank less."""
    match composite:
        case TensorType(element, _, (count, *inner)):
            return TensorType(element, shape=tuple(inner)) if inner else element, count
        case ArrayType(element, int(count)):
            return element, count
    raise SpirvError(f"{composite} isn't a composite. Only shaped tensors and arrays with a length are.")
