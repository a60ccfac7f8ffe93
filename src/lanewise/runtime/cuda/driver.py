"""An NVIDIA GPU, through the CUDA driver API.

Work goes to the legacy default stream of the device's primary context, which PyTorch and CuPy use too.
"""

import re
import weakref
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, NoReturn, Self

from lanewise.errors import LanewiseError, TargetError
from lanewise.ir.gpu import Launch
from lanewise.runtime.code import OutOfMemoryError
from lanewise.runtime.cuda.gpu import Kernel
from lanewise.targets import Target
from lanewise.targets.table import table

LEGACY_STREAM = 1  # CU_STREAM_LEGACY, and DLPack's number for it too
KEPT_FRACTION = 16  # of the device's memory that stays in the pool between calls
EMULATE = "Without a GPU, compile for one such as sm_80 and call .emulate() on the result."

NO_DEVICE = f"There is no CUDA device. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {EMULATE}"
ADVICE = {
    "CUDA_ERROR_NO_DEVICE": NO_DEVICE,
    "CUDA_ERROR_STUB_LIBRARY": f"libcuda is the toolkit's stub. Install NVIDIA's driver. {EMULATE}",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The driver's library and kernel module differ. Reboot.",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA doesn't survive fork. Start the process with spawn.",
}


@cache
def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise TargetError(f"Running on a GPU needs `pip install 'lanewise[cuda]'`. {EMULATE}") from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:  # how the bindings say that libcuda is missing
        raise TargetError(f"NVIDIA's driver can't be loaded. Install it. {EMULATE}") from error
    if status:
        _fail("cuInit", status.name)
    return driver


class DriverError(LanewiseError):
    """Its arguments are the function and its status."""

    def __str__(self) -> str:
        return "{} failed with {}.".format(*self.args)


def _fail(function: str, status: str) -> NoReturn:
    if status in ADVICE:
        raise TargetError(ADVICE[status])
    if status == "CUDA_ERROR_OUT_OF_MEMORY":
        raise OutOfMemoryError("The GPU has too little free memory. Free some, or pass smaller batches.")
    raise DriverError(function, status)


def _call(function: str, *arguments: Any) -> Any:
    """What it gives beside its status, if anything."""
    status, *results = getattr(_bindings(), function)(*arguments)
    if status:
        _fail(function, status.name)
    return results[0] if results else None


class CudaGpu:
    def __init__(self, ordinal: int) -> None:
        count = _call("cuDeviceGetCount")
        if ordinal >= count:
            raise TargetError(f"There is no CUDA device {ordinal}." if count else NO_DEVICE)
        self.ordinal = ordinal
        self._device = _call("cuDeviceGet", ordinal)
        self.name = _call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        self.sm = 10 * self._has("COMPUTE_CAPABILITY_MAJOR") + self._has("COMPUTE_CAPABILITY_MINOR")
        self.most_groups = self._has("MAX_GRID_DIM_X")
        self._stream = _bindings().CUstream(LEGACY_STREAM)
        self._on_other_streams: set[int] = set()  # allocations that a consumer may still be reading

    def _has(self, attribute: str) -> int:
        which = getattr(_bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{attribute}")
        return int(_call("cuDeviceGetAttribute", which, self._device))

    @cached_property
    def _context(self) -> Any:
        """It takes much memory, so a device that is only asked for its chip gets none."""
        return _call("cuDevicePrimaryCtxRetain", self._device)

    @cached_property
    def _pool(self) -> Any:
        """The default pool gives all its memory back at each synchronisation, and isn't ours to change."""
        if not self._has("MEMORY_POOLS_SUPPORTED"):
            return None
        driver = _bindings()
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = _call("cuMemPoolCreate", properties)
        kept = driver.cuuint64_t(_call("cuDeviceTotalMem", self._device) // KEPT_FRACTION)
        _call(
            "cuMemPoolSetAttribute", pool, driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept
        )
        return pool

    def __enter__(self) -> Self:
        _call("cuCtxPushCurrent", self._context)
        return self

    def __exit__(self, *exception: object) -> None:
        _call("cuCtxPopCurrent")

    def wait(self) -> None:
        _call("cuStreamSynchronize", self._stream)

    def share_with_other_streams(self, address: int) -> None:
        self.wait()
        self._on_other_streams.add(address)

    def load(self, ptx: str, launches: Sequence[Launch]) -> dict[Launch, Kernel]:
        module = _Module(self, self._compiled(ptx))
        return {launch: module.kernel(launch) for launch in launches}

    def _compiled(self, ptx: str) -> Any:
        header = dict(re.findall(r"^\.(version|target) (\S+)", ptx, re.MULTILINE))
        try:
            return _call("cuModuleLoadData", ptx.encode() + b"\0")
        except DriverError as error:
            status = error.args[1]
            if status == "CUDA_ERROR_UNSUPPORTED_PTX_VERSION":
                raise TargetError(
                    f"The driver is too old for PTX {header['version']}. Update it, or leave +ptx out of the "
                    "target to get the lowest version that the code needs."
                ) from None
            if status in ("CUDA_ERROR_INVALID_PTX", "CUDA_ERROR_NO_BINARY_FOR_GPU"):
                raise TargetError(
                    f"Code for {header['target']} doesn't load on {self.name}, which is sm_{self.sm} "
                    f"({status}). Compile with target='cuda'."
                ) from None
            raise

    def allocate(self, size: int) -> int:
        size = max(size, 1)  # the driver refuses 0
        if size >= 1 << 63:
            raise OutOfMemoryError(f"No GPU has {size} bytes of memory.")
        if self._pool is None:
            return int(_call("cuMemAlloc", size))
        return int(_call("cuMemAllocFromPoolAsync", size, self._pool, self._stream))

    def free(self, address: int) -> None:
        # After a fault or a fork there is nothing left to free, and a finaliser has nobody to tell.
        with suppress(LanewiseError), self:
            if address in self._on_other_streams:
                self._on_other_streams.remove(address)
                _call("cuCtxSynchronize")
            if self._pool is None:
                self.wait()
                _call("cuMemFree", address)
            else:
                _call("cuMemFreeAsync", address, self._stream)

    def unload(self, module: Any) -> None:
        with suppress(LanewiseError), self:
            self.wait()
            _call("cuModuleUnload", module)

    def upload(self, address: int, host_address: int, size: int) -> None:
        _call("cuMemcpyHtoD", address, host_address, size)

    def download(self, host_address: int, address: int, size: int) -> None:
        _call("cuMemcpyDtoH", host_address, address, size)

    def copy(self, destination: int, source: int, size: int) -> None:
        _call("cuMemcpyDtoD", destination, source, size)


class _Module:
    """Loaded for as long as one of its kernels is alive."""

    def __init__(self, gpu: CudaGpu, handle: Any) -> None:
        self.handle = handle
        weakref.finalize(self, gpu.unload, handle).atexit = False

    def kernel(self, launch: Launch) -> Kernel:
        driver, shared = _bindings(), sum(launch.shared_sizes)
        function = _call("cuModuleGetFunction", self.handle, launch.name.encode())
        # Without this, a launch gets at most 48 KiB.
        largest = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call("cuFuncSetAttribute", function, largest, shared)
        return partial(self._launch, function, launch.threads, shared, driver.CUstream(LEGACY_STREAM))

    def _launch(
        self, function: Any, threads: int, shared: int, stream: Any, groups: int, parameters: Sequence[int]
    ) -> None:
        values = array("q", parameters)
        first = values.buffer_info()[0]
        pointers = array("Q", range(first, first + 8 * len(values), 8))
        grid, block = (groups, 1, 1), (threads, 1, 1)
        _call("cuLaunchKernel", function, *grid, *block, shared, stream, pointers.buffer_info()[0], 0)


@cache
def cuda_gpu(ordinal: int) -> CudaGpu:
    return CudaGpu(ordinal)


def present_target() -> Target:
    """What `cuda` stands for. A device that LLVM doesn't know runs the code of the newest that it does."""
    known, own = table("nvptx").bases, cuda_gpu(0).sm
    if own == 90:
        return Target("sm_90a")  # for wgmma, which no other chip has
    return Target(next(f"sm_{sm}" for sm in range(own, 0, -1) if f"sm_{sm}" in known))
