"""Other libraries' tensors as arrays that share their memory."""

from typing import Any, cast

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir.types import DType
from lanewise.runtime.cuda.arrays import on_gpu
from lanewise.runtime.dlpack import FOREIGN_TYPES, KIND_CODES, opened
from lanewise.runtime.memory import Array


def from_dlpack(tensor: Any, label: str) -> Array:
    if hasattr(tensor, "is_neg") and tensor.is_neg():  # DLPack has no word for it, and PyTorch drops it
        raise ArgumentError(f"{label} is a tensor whose negation is still pending. Pass its resolve_neg().")
    if hasattr(tensor, "untyped_storage"):  # PyTorch exports an address, whatever lies there
        require_storage(tensor, label)
    if (resident := on_gpu(tensor, label)) is not None:
        return cast(Array, resident)  # it has the attributes that patterns look at
    exporter = _Exporter(tensor)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{label} can't be read as a tensor in CPU memory: {error}") from error
    return array if exporter.foreign is None else array.view(exporter.foreign)


def require_storage(tensor: Any, label: str) -> None:
    """Refuses a PyTorch tensor that has no memory of its own to read."""
    if tensor._python_dispatch:
        raise ArgumentError(
            f"{label} is a {type(tensor).__name__}, which has operators of its own. Pass a plain tensor."
        )
    if not _has_storage(tensor):
        raise ArgumentError(
            f"{label} is a tensor with no storage for its elements, such as a meta, sparse, lazily zero or "
            "freed one. Pass a plain tensor."
        )


def _has_storage(tensor: Any) -> bool:
    try:
        storage, count = tensor.untyped_storage(), tensor.numel()
        if count and not tensor.is_contiguous():
            count = 1 + sum(
                (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
        needed = (tensor.storage_offset() + count) * tensor.element_size()
        return not count or (storage.data_ptr() != 0 and storage.nbytes() >= needed)
    except RuntimeError:
        return False


class _Exporter:
    """Passes a tensor on to NumPy, which is told that a type it lacks is an unsigned integer."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.foreign: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        found = opened(capsule)[0]
        if not found.data and all(found.shape[: found.ndim]):  # NumPy would give it fresh memory
            raise BufferError("it has no storage.")
        self.foreign = FOREIGN_TYPES.get((found.code, found.bits))
        if self.foreign is not None:
            found.code = KIND_CODES["u"]
        return capsule
