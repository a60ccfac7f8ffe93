"""Other libraries' tensors as arrays that share their memory."""

import ctypes
from typing import Any, cast

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir.types import DType, bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from lanewise.runtime.capsules import capsule_name, capsule_pointer
from lanewise.runtime.cuda.arrays import on_gpu
from lanewise.runtime.memory import Array

UNSIGNED_CODE, BFLOAT_CODE = 1, 4  # of DLDataTypeCode
# The types that NumPy lacks, by their code and their bits.
FOREIGN_TYPES = {
    (BFLOAT_CODE, 16): bfloat16,
    (10, 8): float8_e4m3fn,
    (12, 8): float8_e5m2,
    (14, 8): float8_e8m0fnu,
}

# By a capsule's name, how far into its struct the type code lies. A versioned one has a header first.
TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}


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
        name = capsule_name(capsule)
        if name in TYPE_CODE_OFFSETS:
            address = capsule_pointer(capsule, name) + TYPE_CODE_OFFSETS[name]
            code_and_bits = (ctypes.c_uint8 * 2).from_address(address)
            self.foreign = FOREIGN_TYPES.get((code_and_bits[0], code_and_bits[1]))
            if self.foreign is not None:
                code_and_bits[0] = UNSIGNED_CODE
        return capsule
