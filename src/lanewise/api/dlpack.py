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
    if (resident := on_gpu(tensor, label)) is not None:
        return cast(Array, resident)  # it has the attributes that patterns look at
    exporter = _Exporter(tensor)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{label} can't be read as a tensor in CPU memory: {error}") from error
    return array if exporter.foreign is None else array.view(exporter.foreign)


class _Exporter:
    """Passes a tensor on to NumPy, which is told that a type it lacks is an unsigned integer."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.foreign: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        found = opened(capsule)[0]
        self.foreign = FOREIGN_TYPES.get((found.code, found.bits))
        if self.foreign is not None:
            found.code = KIND_CODES["u"]
        return capsule
