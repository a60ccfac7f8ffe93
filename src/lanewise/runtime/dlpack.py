"""DLPack's structures and element types, for tensors on any device."""

import ctypes

from lanewise.ir import types
from lanewise.runtime.capsules import capsule_name, capsule_pointer

READ_ONLY = 1  # in a versioned tensor's flags
KIND_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}  # of DLDataTypeCode, by NumPy's kind

# By their code and their bits: the types that NumPy lacks, and then all.
FOREIGN_TYPES = {
    (4, 16): types.bfloat16,
    (10, 8): types.float8_e4m3fn,
    (12, 8): types.float8_e5m2,
    (14, 8): types.float8_e8m0fnu,
}
TYPES = FOREIGN_TYPES | {
    (KIND_CODES[each.kind], types.bits(each)): each for each in types.ELEMENT_TYPES if each != types.bfloat16
}


class Tensor(ctypes.Structure):
    """DLTensor, with its device and its type written out."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned. The older DLManagedTensor starts with its tensor."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def opened(capsule: object) -> tuple[Tensor, int]:
    """The tensor in a capsule, and its flags."""
    name = capsule_name(capsule)
    if name == b"dltensor":
        return Tensor.from_address(capsule_pointer(capsule, name)), 0
    versioned = _Versioned.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
    return versioned.tensor, versioned.flags
