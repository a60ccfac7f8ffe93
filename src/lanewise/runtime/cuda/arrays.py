"""Arrays in a GPU's memory. Every call asks whether it has one, so the rest of CUDA is imported on demand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lanewise.errors import ArgumentError
from lanewise.ir.types import DType
from lanewise.runtime.memory import Array, address_of, span_of

CUDA, CUDA_MANAGED = 2, 13  # of DLDeviceType


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool


@dataclass(eq=False)
class DeviceArray:
    """A result that stays on the GPU, for `torch.from_dlpack`, `cupy.from_dlpack` or `np.asarray`."""

    shape: tuple[int, ...]
    dtype: DType
    ordinal: int
    strides: tuple[int, ...] = field(repr=False)  # in bytes
    address: int = field(repr=False)
    owner: object = field(repr=False)
    writeable: bool = field(default=True, repr=False)
    in_order: bool = field(default=True, repr=False)  # its owner works on our stream, and so need not wait

    @staticmethod
    def empty(ordinal: int, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        from lanewise.runtime.cuda.driver import cuda_gpu
        from lanewise.runtime.cuda.gpu import Allocation

        with cuda_gpu(ordinal) as gpu:
            memory = Allocation(gpu, math.prod(shape) * dtype.itemsize)
        strides = dense_strides(shape, dtype.itemsize)
        return DeviceArray(shape, dtype, ordinal, strides, memory.address, memory)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def flags(self) -> Flags:
        return _flags(self.shape, self.strides, self.dtype.itemsize, self.writeable)

    @property
    def span(self) -> range:
        return range(self.size * self.itemsize) if self.flags.c_contiguous else span_of(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        from lanewise.runtime.cuda.driver import cuda_gpu

        if copy is False:
            raise ValueError("An array on a GPU can't be read without a copy.")
        span = self.span
        memory = np.empty(len(span), np.uint8)
        if span:
            with cuda_gpu(self.ordinal) as gpu:
                gpu.download(address_of(memory), self.address + span.start, len(span))
        return np.asarray(np.ndarray(self.shape, self.dtype, memory, -span.start, self.strides), dtype)

    def __bool__(self) -> bool:
        """Or `if kernel(x):` would always hold."""
        return bool(np.asarray(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """As the ndarray with its values, since its address means nothing elsewhere."""
        return np.array, (np.asarray(self),)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        from lanewise.runtime.cuda.dlpack import to_capsule

        if copy or tuple(dl_device or self.__dlpack_device__()) != self.__dlpack_device__():
            raise BufferError("It is only shared where it lies. np.asarray copies it to the host.")
        return to_capsule(self, stream, max_version)


def device_of(arrays: Sequence[object]) -> int | None:
    ordinals = {array.ordinal for array in arrays if isinstance(array, DeviceArray)}
    if len(ordinals) > 1:
        places = " and ".join(f"cuda:{ordinal}" for ordinal in sorted(ordinals))
        raise ArgumentError(f"The call's tensors are on {places}. Move them to one device.")
    return ordinals.pop() if ordinals else None


def on_gpu(tensor: Any, label: str) -> DeviceArray | None:
    """The tensor's memory, if that is a GPU's."""
    if isinstance(tensor, DeviceArray):
        return tensor
    kind, ordinal = tensor.__dlpack_device__() if hasattr(tensor, "__dlpack_device__") else (None, 0)
    if kind not in (CUDA, CUDA_MANAGED):
        return None
    from lanewise.runtime.cuda.dlpack import from_tensor

    return from_tensor(tensor, ordinal, label)


@lru_cache(maxsize=1024)
def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[after:]) * itemsize for after in range(1, len(shape) + 1))


@lru_cache(maxsize=1024)
def _flags(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, writeable: bool) -> Flags:
    def is_dense(step: int) -> bool:
        triples = zip(shape[::step], strides[::step], dense_strides(shape[::step], itemsize), strict=True)
        return 0 in shape or all(size == 1 or own == dense for size, own, dense in triples)

    return Flags(is_dense(1), is_dense(-1), writeable)
