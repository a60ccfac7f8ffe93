"""A native entry for a CUDA kernel. Guards look at a tensor through an ndarray that has its layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.ir.index import product
from lanewise.ir.types import DType
from lanewise.runtime.call.entry import EntryWriter
from lanewise.runtime.call.state_guards import CONTIGUOUS, DATA, FLAGS
from lanewise.runtime.constant import Constant
from lanewise.runtime.cuda.arrays import DeviceArray, Place
from lanewise.runtime.cuda.device import LEGACY_STREAM
from lanewise.runtime.cuda.dlpack import doubts_about, exchange_of
from lanewise.runtime.cuda.executor import Loaded
from lanewise.runtime.dlpack import TYPES
from lanewise.runtime.forms import Usage
from lanewise.trace.signature import Traced
from lanewise.trace.state import Fetch

CODES = {dtype: code | bits << 8 | 1 << 16 for (code, bits), dtype in TYPES.items()}  # as a DLDataType


def can_be_native(traced: Traced, inputs: Sequence[object], kinds: Sequence[type], *, on_gpu: bool) -> bool:
    """`inputs` are those of one call, and `kinds` the types of its arrays as they were passed."""
    program = traced.program
    is_plain = not (program.overlapping or program.handed or traced.structure.viewed)
    writes_host = any(isinstance(inputs[program.inputs.index(each)], np.ndarray) for each in program.written)
    known = (np.ndarray, np.generic, Constant, DeviceArray)
    return (
        is_plain
        and not writes_host
        and all(issubclass(kind, known) or (on_gpu and exchange_of(kind)) for kind in kinds)
    )


class DeviceEntryWriter(EntryWriter):
    executor: Loaded

    def __init__(self, usage: Usage, executor: Loaded, *, on_gpu: bool, normalise: object) -> None:
        """With `on_gpu`, results stay there. `normalise` is what makes an array of a tree's tensor."""
        super().__init__(usage, executor)
        self._on_gpu, self._normalise, self._ordinal = on_gpu, normalise, executor.gpu.ordinal
        self._module, self._stream_place = self.address(executor.handle), self.on_stack(["i64 0"])
        self._facades: dict[str, str] = {}
        self._kinds: dict[str, type] = {}

    def can_read(self, example: object) -> bool:
        return isinstance(example, DeviceArray)

    def array_of(self, value: str, kind: type) -> str:
        self._kinds[value] = kind
        if kind is not DeviceArray:
            return super().array_of(value, kind)
        if value not in self._facades:
            made = self.call(
                "ptr", "facade", f"ptr {value}", f"i64 {self._ordinal}", f"ptr {self._stream_place}"
            )
            self._facades[value] = self.own(made, otherwise="miss")
        return self._facades[value]

    def normalised(self, value: str, kind: type, dtype: DType, rank: int) -> tuple[str, type]:
        if (exchange := exchange_of(kind)) is None:
            return value, kind
        library = f"ptr {value}", f"ptr {self.address(exchange)}", f"ptr {self.reference(doubts_about(kind))}"
        element = f"i32 {CODES[dtype]}", f"ptr {self.reference(dtype)}", f"i64 {dtype.itemsize}"
        room = self.on_stack([None] * (len(Place._fields) + 1 + 2 * rank))
        made = self.call("ptr", "borrowed", *library, f"i32 {rank}", *element, f"ptr {room}")
        return self.own(made, otherwise="miss"), DeviceArray

    def converted(self, step: Fetch, holder: str, example: object, result: Any) -> str | None:
        is_known = type(example) is DeviceArray or exchange_of(type(example))
        if step.function is not self._normalise or not isinstance(result, DeviceArray) or not is_known:
            return None
        self.guard_type(holder, type(example))
        if type(example) is DeviceArray:
            self.call("void", "Py_IncRef", f"ptr {self.hold(holder)}")
        return self.normalised(holder, type(example), result.dtype, len(result.shape))[0]

    def _service(self, name: str) -> str:
        return self.pointer(self.executor.gpu.services[name])

    def _in_context(self, instruction: str) -> str:
        """Gives a status."""
        began = self.let(f"call i32 {self._service('begin')}(ptr {self._module})")
        self.require(f"icmp eq i32 {began}, 0")
        status = self.let(instruction)
        self.do(f"call void {self._service('end')}(ptr {self._module})")
        return status

    def _allocate(self, size: str) -> tuple[str, str]:
        """An address and its owner. Python says why there is no room."""
        on_stream, found = f"ptr {self._module}, i64 {self._stream}", self.on_stack([None])
        status = self._in_context(
            f"call i32 {self._service('allocate')}({on_stream}, ptr {found}, i64 {size})"
        )
        self.require(f"icmp eq i32 {status}, 0")
        address = self.load("i64", found, 0)
        return address, self.own(self.let(f"call ptr {self._service('owner')}({on_stream}, i64 {address})"))

    def _move(self, service: str, array: str, address: str) -> str:
        """Between a dense ndarray and the device. Gives a status."""
        host, size = self.load("i64", array, DATA), self._bytes(array)
        ends = (address, host) if service == "upload" else (host, address)
        operands = ", ".join(f"i64 {each}" for each in (self._stream, *ends, size))
        self.declare("i32", "waiting", "ptr, ptr, i64, i64, i64, i64")
        return self._in_context(
            f"call i32 @waiting(ptr {self._service(service)}, ptr {self._module}, {operands})"
        )

    def _bytes(self, array: str) -> str:
        size = self.own(
            self.call("ptr", "PyObject_GetAttr", f"ptr {array}", f"ptr {self.reference('nbytes')}")
        )
        return self.read_int(size)

    def _as_pointer(self, address: str) -> str:
        return self.let(f"inttoptr i64 {address} to ptr")

    def find_packed(self) -> list[str]:
        """It also brings the inputs to the device."""
        found = self.load("i64", self._stream_place, 0)
        self._stream = self.let(f"call i64 @llvm.umax(i64 {found}, i64 {LEGACY_STREAM})")
        module, kinds = self.executor.code.module, [self._kinds.get(each, float) for each in self.passed]
        constants = [
            f"ptr {each}" for each, kind in zip(self.passed, kinds, strict=True) if issubclass(kind, Constant)
        ]
        resident = self.call(
            "ptr", "PyBytes_AsString", f"ptr {self.look_up(self.executor.resident, constants)}"
        )
        for place in sorted(self.executor.used["run"]):
            if place >= len(kinds) or issubclass(kinds[place], Constant):
                self.inputs[place] = self.load("ptr", resident, place)
            elif issubclass(kinds[place], np.ndarray):
                array = self.passed[place]
                orders = self.let(f"and i32 {self.load('i32', array, FLAGS)}, {sum(CONTIGUOUS.values())}")
                self.require(f"icmp ne i32 {orders}, 0")
                address, _ = self._allocate(self._bytes(array))
                self.require(f"icmp eq i32 {self._move('upload', array, address)}, 0")
                self.inputs[place] = self._as_pointer(address)
        return [
            self.load("ptr", resident, place)
            for place in range(len(module.buffers) - len(module.packed), len(module.buffers))
        ]

    def execute(self, pointers: Sequence[str]) -> None:
        """Results that are ndarrays are downloaded."""
        pointers, first = list(pointers), len(self.inputs)
        addresses = [self._allocate(self._bytes(array))[0] for array in self.results]
        pointers[first : first + len(addresses)] = map(self._as_pointer, addresses)
        super().execute([self._module, self._as_pointer(self._stream), *pointers])
        for array, address in zip(self.results, addresses, strict=True):
            self.check(self._move("download", array, address))

    def run(self, traced: Traced) -> list[str]:
        if not self._on_gpu:
            return super().run(traced)
        results = traced.structure.results
        shapes = [list(map(self.evaluate, each.shape)) for each in results]
        outs = self.guard_outs(results, shapes)
        packed, outputs, made = self.find_packed(), [], [given for given, _ in outs]
        for number, (_, out) in enumerate(outs):
            self.guard_flag(out, CONTIGUOUS["C"])
            others = [out, *self.arrays, *(array for _, array in outs[:number])]
            self.guard_apart(others, [(at, not at) for at in range(len(others))], overlapping=False)
            outputs.append(self.load("ptr", out, DATA))
        for result, shape in list(zip(results, shapes, strict=True))[len(outs) :]:
            size = self.evaluate(product(result.shape) * result.dtype.itemsize)
            address, owner = self._allocate(size)
            place = Place(address, self._ordinal, self._stream, 1, 1, 1)  # type: ignore[arg-type]
            words = self.on_stack(
                [*(f"i64 {each}" for each in (*place, len(shape), *shape)), *[None] * len(shape)]
            )
            element = f"ptr {self.reference(result.dtype)}", f"i64 {result.dtype.itemsize}"
            array = self.call("ptr", "device_array", f"ptr {words}", "ptr null", *element, f"ptr {owner}")
            made.append(self.own(array, otherwise="miss"))
            outputs.append(self._as_pointer(address))
        self.execute([*self.inputs, *outputs, *packed])
        return [
            self.apply(np.ndarray.item, [self.apply(np.asarray, [array])])
            if result.python and number >= len(outs)
            else array
            for number, (array, result) in enumerate(zip(made, results, strict=True))
        ]
