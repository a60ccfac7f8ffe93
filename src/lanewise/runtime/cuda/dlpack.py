"""DLPack, by which arrays in a GPU's memory come from and go to other libraries."""

import ctypes
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.runtime.capsules import capsule_pointer
from lanewise.runtime.cuda.arrays import CUDA, DeviceArray, dense_strides
from lanewise.runtime.cuda.driver import LEGACY_STREAM, cuda_gpu
from lanewise.runtime.dlpack import READ_ONLY, TYPES, Tensor, opened

Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(Tensor))
FindStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))


class Exchange(ctypes.Structure):
    """DLPackExchangeAPI, by which a library says which stream it is working on."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("earlier", ctypes.c_void_p),
        ("unused", ctypes.c_void_p * 3),
        ("describe", Describe),
        ("find_stream", FindStream),
    )


def from_tensor(tensor: Any, ordinal: int, label: str) -> DeviceArray:
    try:
        array = _if_on_our_stream(tensor, ordinal, label)
        return _from_any_stream(tensor, label) if array is None else array
    except ArgumentError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{label} can't be read as a tensor in GPU memory: {error}") from error


def _if_on_our_stream(tensor: Any, ordinal: int, label: str) -> DeviceArray | None:
    exchange = _exchange(getattr(type(tensor), "__dlpack_c_exchange_api__", None))
    stream, found = ctypes.c_void_p(), Tensor()
    if exchange is None or getattr(tensor, "requires_grad", False):  # which only __dlpack__ refuses
        return None
    exchange.find_stream(CUDA, ordinal, stream)
    if stream.value not in (None, LEGACY_STREAM):
        return None
    exchange.describe(tensor, found)
    return _array(found, label, tensor, in_order=True)


@cache
def _exchange(capsule: Any) -> Exchange | None:
    found = capsule and Exchange.from_address(capsule_pointer(capsule, b"dlpack_exchange_api"))
    return found if found and found.version[0] == 1 and found.describe else None


def _from_any_stream(tensor: Any, label: str) -> DeviceArray:
    """The producer makes our stream wait for whatever is still writing the tensor."""
    try:
        capsule = tensor.__dlpack__(stream=LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = tensor.__dlpack__(stream=LEGACY_STREAM)
    found, flags = opened(capsule)
    # An unconsumed capsule keeps the tensor alive, and releases it when it dies.
    return _array(found, label, capsule, in_order=False, writeable=not flags & READ_ONLY)


def _array(
    found: Tensor, label: str, owner: object, *, in_order: bool, writeable: bool = True
) -> DeviceArray:
    dtype, rank = TYPES.get((found.code, found.bits)), found.ndim
    if dtype is None or found.lanes != 1:
        raise ArgumentError(f"{label} has an element type that lanewise lacks. Convert it first.")
    shape, size = tuple(found.shape[:rank]), dtype.itemsize
    strides = (
        tuple([size * step for step in found.strides[:rank]]) if found.strides else dense_strides(shape, size)
    )
    address = found.data + found.byte_offset
    return DeviceArray(shape, dtype, found.device_id, strides, address, owner, writeable, in_order)


def to_capsule(array: DeviceArray, stream: int | None, max_version: tuple[int, int] | None) -> object:
    codes = [code for (code, _), dtype in TYPES.items() if dtype == array.dtype]
    if not codes:
        raise BufferError(f"DLPack has no {array.dtype}. Return its bytes, with view(np.uint8).")
    if stream not in (None, LEGACY_STREAM):
        with cuda_gpu(array.ordinal) as gpu:
            gpu.share_with_other_streams(array.address)
    # NumPy makes the capsule, whose deleter must be native code. It never touches the elements.
    interface = {"shape": array.shape, "strides": array.strides, "typestr": f"<u{array.itemsize}"}
    data = {"data": (array.address, not array.writeable), "version": 3}
    disguise = SimpleNamespace(__array_interface__=interface | data, owner=array)
    capsule = np.asarray(disguise).__dlpack__(max_version=max_version)
    tensor = opened(capsule)[0]
    tensor.device_type, tensor.device_id, tensor.code = CUDA, array.ordinal, codes[0]
    return capsule
