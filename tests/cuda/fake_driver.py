"""cuda.bindings.driver with the PTX emulator for a device. The types and statuses are the real ones."""

import ctypes
import re
from collections import Counter

from cuda.bindings import driver

from lanewise.emulate.ptx import EmulatedGpu
from lanewise.emulate.ptx.parse import parse

Status = driver.CUresult
DEFAULT_SHARED_BYTES = 48 << 10
# They may be called with no context.
FREE_STANDING = ("cuInit", "cuDevice", "cuCtxPush", "cuCtxGet", "cuCtxSet")


class Refusal(Exception):
    pass


class FakeDriver:
    def __init__(self):
        self.devices, self.sm, self.newest_ptx = 2, 80, 90
        self.most_groups, self.memory, self.has_pools = 2**31 - 1, 1 << 26, True
        self.gpu, self.contexts, self.allocated, self.calls = EmulatedGpu(), [], {}, Counter()

    def __getattr__(self, name):
        if not hasattr(FakeDriver, f"_{name}"):
            assert not re.match("cu[A-Z]", name), f"The fake driver has no {name}."
            return getattr(driver, name)

        def call(*arguments):
            self.calls[name] += 1
            if not (self.contexts or name.startswith(FREE_STANDING)):
                return (Status.CUDA_ERROR_INVALID_CONTEXT,)
            try:
                result = getattr(self, f"_{name}")(*arguments)
            except Refusal as refusal:
                return (getattr(Status, f"CUDA_ERROR_{refusal}"),)
            return (Status.CUDA_SUCCESS,) if result is None else (Status.CUDA_SUCCESS, result)

        return call

    def _cuInit(self, flags):
        if not self.devices:
            raise Refusal("NO_DEVICE")

    def _cuDeviceGetCount(self):
        return self.devices

    def _cuDeviceGet(self, ordinal):
        return ordinal

    def _cuDeviceGetName(self, length, device):
        return b"Fake GPU".ljust(length, b"\0")

    def _cuDeviceTotalMem(self, device):
        return self.memory

    def _cuDeviceGetAttribute(self, attribute, device):
        return {
            "COMPUTE_CAPABILITY_MAJOR": self.sm // 10,
            "COMPUTE_CAPABILITY_MINOR": self.sm % 10,
            "MAX_GRID_DIM_X": self.most_groups,
            "MEMORY_POOLS_SUPPORTED": self.has_pools,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def _cuDevicePrimaryCtxRetain(self, device):
        return f"context {device}"

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuMemPoolCreate(self, properties):
        return "pool"

    def _nothing(self, *arguments):
        pass

    _cuMemPoolSetAttribute = _cuStreamSynchronize = _cuCtxSynchronize = _cuModuleUnload = _nothing

    def _cuMemAlloc(self, size, pool=None, stream=None):
        if not 0 < size <= self.memory - sum(self.allocated.values()):
            raise Refusal("OUT_OF_MEMORY" if size else "INVALID_VALUE")
        self.allocated[address := self.gpu.allocate(size)] = size
        return address

    def _cuMemFree(self, address, stream=None):
        del self.allocated[address]
        self.gpu.free(address)

    _cuMemAllocFromPoolAsync, _cuMemFreeAsync = _cuMemAlloc, _cuMemFree

    def _cuMemcpyHtoD(self, *arguments):
        self.gpu.upload(*arguments)

    def _cuMemcpyDtoH(self, *arguments):
        self.gpu.download(*arguments)

    def _cuMemcpyDtoD(self, *arguments):
        self.gpu.copy(*arguments)

    def _cuModuleLoadData(self, image):
        ptx = image.rstrip(b"\0").decode()
        if int(re.search(r"\.version (\S+)", ptx)[1].replace(".", "")) > self.newest_ptx:
            raise Refusal("UNSUPPORTED_PTX_VERSION")
        if int(re.search(r"\.target sm_(\d+)", ptx)[1]) > self.sm:
            raise Refusal("INVALID_PTX")
        return parse(ptx)

    def _cuModuleGetFunction(self, module, name):
        return {"entry": module[name.decode()], "shared": DEFAULT_SHARED_BYTES}

    def _cuFuncSetAttribute(self, function, attribute, value):
        function["shared"] = value

    def _cuLaunchKernel(self, function, *arguments):
        groups, _, _, threads, _, _, shared, _, pointers, _ = arguments
        entry = function["entry"]
        if not 0 < groups <= self.most_groups or threads != entry.threads or shared > function["shared"]:
            raise Refusal("INVALID_VALUE")
        places = (ctypes.c_void_p * len(entry.parameters)).from_address(pointers)
        self.gpu.launch(entry, shared, groups, [ctypes.c_int64.from_address(at).value for at in places])
