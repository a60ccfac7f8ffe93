"""Running a GPU module: moving its arguments, and making its launches in order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir import gpu as statements
from lanewise.ir.expr import Buffer
from lanewise.ir.gpu import ALIGNMENT, Launch, Stop
from lanewise.ir.index import Atom
from lanewise.ir.loops import Function, Module
from lanewise.runtime.code import Call, Code
from lanewise.runtime.cuda.arrays import DeviceArray
from lanewise.runtime.cuda.gpu import Allocation, Gpu
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.memory import Array, address_of, span_of
from lanewise.runtime.packing import Packs
from lanewise.runtime.uploads import uploaded

Placed: TypeAlias = Allocation | DeviceArray


class GpuExecutor:
    """Runs on the device that holds the call's tensors, or else on the first."""

    def __init__(self, code: Code, gpu_at: Callable[[int], Gpu], *, takes_device_arrays: bool) -> None:
        self._code, self._gpu_at, self.takes_device_arrays = code, gpu_at, takes_device_arrays
        self._loaded: dict[int, _Loaded] = {}

    def run(self, call: Call) -> None:
        """It may return before the device has finished, if all other work on the tensors has to follow."""
        arrays: list[object] = [*call.inputs, *call.outputs]
        resident = [array for array in arrays if isinstance(array, DeviceArray)]
        ordinal = resident[0].ordinal if resident else 0
        gpu = self._gpu_at(ordinal)
        with gpu:
            if ordinal not in self._loaded:
                with COMPILER_LOCK:
                    self._loaded[ordinal] = _Loaded(self._code, gpu)
            try:
                self._loaded[ordinal].run(call)
            finally:
                if not all(array.in_order for array in resident):
                    gpu.wait()


class _Loaded:
    def __init__(self, code: Code, gpu: Gpu) -> None:
        self.code, self.gpu, self.module = code, gpu, code.module
        launches = statements.all_launches(self.module)
        self.kernels = gpu.load(code.binary.decode(), launches)
        self.last_use: dict[Buffer, Launch | Stop] = {b: each for each in launches for b in each.buffers}
        self.last_use |= {each.failed: each for each in self.module.run.body if isinstance(each, Stop)}
        self.read_at_each_call = {
            b for each in statements.launches(self.module.run.body) for b in each.buffers
        }
        self.tables = {b: self._placed(b.data) for b in self.read_at_each_call if b.data is not None}
        self.grids = lru_cache(maxsize=256)(partial(_grids, module=self.module, most=gpu.most_groups))
        on_this_gpu: Any = gpu, code.packing_key
        self.packs: Any = Packs(replace(code, packing_key=on_this_gpu))

    def run(self, call: Call) -> None:
        module, numbers = self.module, self._numbers(call)
        self.grids(numbers)  # refuses one that is too large before anything is allocated
        memory: dict[Buffer, Placed] = {**self.tables}
        if module.prepare is not None:
            memory.update(zip(module.packed, self.packs.get(call, self._pack), strict=True))
        for place, buffer in enumerate(module.inputs):
            if buffer in self.read_at_each_call and buffer not in memory:
                upload = partial(self._placed, call.inputs[place])
                memory[buffer] = uploaded(call.constants.get(place), self.gpu, upload)
        for place, (buffer, array) in enumerate(zip(module.outputs, call.outputs, strict=True)):
            memory[buffer] = self._output(array, [*call.inputs, *call.outputs[:place]])
        self._work_through(module.run, memory, numbers)
        for buffer, array in zip(module.outputs, call.outputs, strict=True):
            self._deliver(memory[buffer], array)

    def _numbers(self, call: Call) -> tuple[int, ...]:
        return tuple([call.sizes[size] for size in self.module.sizes])

    def _pack(self, call: Call) -> tuple[Allocation, ...]:
        assert self.module.prepare is not None
        packed = tuple(Allocation(self.gpu, size) for size in self.code.packed_sizes(call.sizes, 128))
        memory: dict[Buffer, Placed] = dict(zip(self.module.packed, packed, strict=True))
        arrays = dict(zip(self.module.inputs, call.inputs, strict=True))
        for launch in statements.launches(self.module.prepare.body):
            for buffer in launch.buffers:
                array = arrays.get(buffer, buffer.data)
                if array is not None and buffer not in memory:
                    memory[buffer] = self._placed(array)
        self._work_through(self.module.prepare, memory, self._numbers(call))
        return packed

    def _output(self, array: Array | DeviceArray, others: Sequence[object]) -> Placed:
        if isinstance(array, DeviceArray) and _is_direct(array, others):
            return array
        return Allocation(self.gpu, array.size * array.itemsize)

    def _placed(self, array: Array | DeviceArray) -> Placed:
        return array if isinstance(array, DeviceArray) and _is_aligned(array) else self._copied(array)

    def _copied(self, array: Array | DeviceArray) -> Allocation:
        """With the same strides."""
        span = span_of(array)
        memory = Allocation(self.gpu, span.stop, before=-span.start)
        if span and isinstance(array, DeviceArray):
            self.gpu.copy(memory.address + span.start, array.address + span.start, len(span))
        elif span and isinstance(array, np.ndarray):
            self.gpu.upload(memory.address + span.start, address_of(array) + span.start, len(span))
        return memory

    def _deliver(self, memory: Placed, array: Array | DeviceArray) -> None:
        size = array.size * array.itemsize
        if size and isinstance(array, np.ndarray):
            self.gpu.download(address_of(array), memory.address, size)
        elif size and isinstance(array, DeviceArray) and memory is not array:
            self.gpu.copy(array.address, memory.address, size)

    def _work_through(
        self, function: Function, memory: dict[Buffer, Placed], numbers: tuple[int, ...]
    ) -> None:
        groups, scratch = self.grids(numbers)
        for step in function.body:
            if isinstance(step, Stop):
                failed = np.zeros(1, np.uint8)
                self.gpu.download(address_of(failed), memory[step.failed].address, 1)
                self.code.check(step.code if failed[0] else 0)
                continue
            assert isinstance(step, Launch)
            if groups[step] > 0:
                for buffer in step.buffers:
                    if buffer not in memory:
                        # What no launch writes is empty, and so is never read.
                        memory[buffer] = Allocation(self.gpu, scratch.get(buffer, 0))
                self.kernels[step](groups[step], [*(memory[each].address for each in step.buffers), *numbers])
            for buffer in step.buffers:
                if buffer in scratch and self.last_use[buffer] is step:
                    memory.pop(buffer, None)


def _grids(
    numbers: tuple[int, ...], module: Module, most: int
) -> tuple[dict[Launch, int], dict[Buffer, int]]:
    """At these run-time sizes: each launch's workgroups, and each scratch buffer's bytes."""
    sizes = dict[Atom, int](zip(module.sizes, numbers, strict=True))
    groups = {launch: launch.group.extent.evaluate(sizes) for launch in statements.all_launches(module)}
    if (largest := max(groups.values(), default=0)) > most:
        raise UnsupportedError(
            f"The kernel needs a grid of {largest} workgroups, and the device takes at most {most}. "
            "Call it on parts of the arrays."
        )
    scratch = (buffer for function in module.functions for (buffer,) in function.scratch)
    return groups, {buffer: buffer.size.evaluate(sizes) for buffer in scratch if buffer.size is not None}


def _is_aligned(array: DeviceArray) -> bool:
    return array.address % ALIGNMENT == 0


def _is_direct(out: DeviceArray, others: Sequence[object]) -> bool:
    """Whether the kernel may write it where it lies."""
    end = out.address + out.size * out.itemsize
    spans = [(other.address, other.span) for other in others if isinstance(other, DeviceArray)]
    overlaps = any(start + span.start < end and out.address < start + span.stop for start, span in spans)
    return _is_aligned(out) and not overlaps
