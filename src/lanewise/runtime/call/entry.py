"""A native entry: the guards, the result allocation and the call, for one specialisation called one way."""

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanewise.frozen import frozen
from lanewise.ir.loops import TOO_LONG
from lanewise.ir.types import DType
from lanewise.runtime.call.state_guards import DATA, DTYPE, SHAPE, TUPLE_ITEMS, VALUE, StateWriter
from lanewise.runtime.code import Code
from lanewise.runtime.cpu.context import Context
from lanewise.runtime.forms import Default, Usage
from lanewise.runtime.llvm import Library
from lanewise.runtime.memory import address_of
from lanewise.runtime.packing import Packs
from lanewise.runtime.patterns import ArrayPattern, IntPattern, Pattern, ScalarPattern, StaticPattern
from lanewise.trace.signature import Traced
from lanewise.trace.state import State, is_atom
from lanewise.trace.structure import Operand, Result, Structure, view_of

WRITEABLE = 0x400
_ONE_INT = ctypes.create_string_buffer(b"i")
_SETTERS: Mapping[Any, str] = {
    object.__setattr__: "PyObject_GenericSetAttr",
    operator.setitem: "PyObject_SetItem",
}


@frozen
class Entry:
    ir: str  # defines `ptr @attempt(ptr %arguments, i64 %positional, ptr %keywords)`
    imports: Mapping[str, int]
    referents: Sequence[object]


class Written(NamedTuple):
    """Arrays, by their places in the state."""

    places: Sequence[int]
    watched: Sequence[int]  # what they might overlap, themselves included


def write_entry(
    writer: "EntryWriter",
    patterns: Sequence[Pattern],
    traced: Traced,
    writes: Written,
    examples: Sequence[Any],
    signature: tuple[State, Sequence[Any]] | None,
) -> Entry:
    """`examples` are what the trace's state reads in one call. `signature` is for a form with defaults."""
    structure = traced.structure
    writer.guard_form()
    arguments = writer.guard_arguments(patterns)
    if signature:
        writer.guard_state(*signature, ())
    objects = writer.guard_state(traced.state, examples, arguments, {*structure.places, *writes.watched})
    for size, place in traced.state.sizes:
        writer.bind(size, writer.read_int(objects[place]))
    for condition in traced.conditions:
        writer.require_condition(condition)
    if writes.places:
        writer.guard_writes(writes, objects, examples, overlapping=traced.program.overlapping)
    writer.take_captured([(objects[place], type(examples[place])) for place in traced.state.inputs])
    writer.give(structure, writer.run(traced), objects)
    ir = writer.function("ptr @attempt(ptr %arguments, i64 %positional, ptr %keywords)")
    imports = {name: address for address, name in writer.symbols.items()}
    return Entry(ir, imports, [writer.executor, *writer.referents])


class Native(Protocol):
    """Code that is loaded."""

    @property
    def code(self) -> Code: ...

    library: Library
    context: Context
    packs: Packs

    def check(self, status: int) -> None: ...


class EntryWriter(StateWriter):
    def __init__(self, usage: Usage, executor: Native) -> None:
        super().__init__()
        self.usage = usage
        self.executor = executor
        self.inputs: list[str] = []  # data pointers
        self.passed: list[str] = []  # for each of those, the object that the caller passed
        self.arrays: list[str] = []  # the ndarrays that a result must not overlap
        self.results: list[str] = []  # the ndarrays that the kernel writes

    def guard_form(self) -> None:
        form = self.usage.form
        self.require(f"icmp eq i64 %positional, {form.positional}")
        self.require(f"icmp {'ne' if form.keywords else 'eq'} ptr %keywords, null")
        if form.keywords:
            self.guard_equal("%keywords", form.keywords)

    def guard_arguments(self, patterns: Sequence[Pattern]) -> list[str]:
        arguments = []
        for source, kind, pattern in zip(self.usage.form.sources, self.usage.types, patterns, strict=True):
            if isinstance(source, Default):
                argument = self.reference(source.value)
            else:
                argument = self.load("ptr", "%arguments", source)
            self.guard_type(argument, kind)
            if isinstance(pattern, ArrayPattern):
                argument, kind = self.normalised(argument, kind, pattern.dtype, len(pattern.shape))
            arguments.append(argument)
            match pattern:
                case ArrayPattern():
                    self.take_array(argument, kind, pattern)
                case ScalarPattern():
                    self.inputs.append(self.slot(argument, VALUE))
                    self.passed.append(argument)
                case IntPattern(extent):
                    self.bind(extent, self.read_int(argument))
                case StaticPattern(value) if is_atom(value):
                    self.guard_atom(argument, value, pattern.fits)
        return arguments

    def normalised(self, value: str, kind: type, dtype: DType, rank: int) -> tuple[str, type]:
        """As the slow call would have an array, and its type."""
        return value, kind

    def take_captured(self, objects: Sequence[tuple[str, type]]) -> None:
        for value, kind in objects:
            self.passed.append(value)
            if issubclass(kind, float | complex | np.generic):
                self.inputs.append(self.slot(value, VALUE))
            else:
                self.arrays.append(self.array_of(value, kind))
                self.inputs.append(self.load("ptr", self.arrays[-1], DATA))
        for buffer in self.executor.code.module.inputs[len(self.inputs) :]:
            self.arrays.append(self.reference(buffer.data))
            self.inputs.append(self.load("ptr", self.arrays[-1], DATA))

    def take_array(self, argument: str, kind: type, pattern: ArrayPattern) -> None:
        array = self.array_of(argument, kind)
        self.guard_pattern(array, pattern)
        self.inputs.append(self.load("ptr", array, DATA))
        self.passed.append(argument)
        self.arrays.append(array)

    def guard_writes(
        self, writes: Written, objects: Sequence[str], examples: Sequence[Any], *, overlapping: bool
    ) -> None:
        written = set(writes.places)
        places = [
            place
            for place in writes.watched
            if isinstance(examples[place], np.ndarray) or self.can_read(examples[place])
        ]
        if not written <= set(places):  # a constant, which the slow call refuses
            self.refuse()
        found_at = {place: self.array_of(objects[place], type(examples[place])) for place in places}
        for place in sorted(written.intersection(places)):
            self.guard_flag(found_at[place], WRITEABLE)
        arrays = (examples[place] for place in places)
        addresses = [each.address if self.can_read(each) else address_of(each) for each in arrays]
        order = [(at, places[at] in written) for at in sorted(range(len(places)), key=addresses.__getitem__)]
        self.guard_apart(list(found_at.values()), order, overlapping=overlapping)

    def guard_apart(
        self, arrays: Sequence[str], order: Sequence[tuple[int, bool]], *, overlapping: bool
    ) -> None:
        """`order` has each one's number and whether it is written. Addresses decide it, so it is data."""
        listed = self.on_stack([f"ptr {array}" for array in arrays])
        marks = self.address(ctypes.create_string_buffer(np.array(order, np.int32).tobytes()))
        spans = self.on_stack([None] * 3 * len(arrays))
        found = self.call(
            "i1", "overlap", f"ptr {listed}", f"ptr {marks}", f"i64 {len(arrays)}", f"ptr {spans}"
        )
        self.require(f"icmp eq i1 {found}, {int(overlapping)}")

    def guard_outs(self, results: Sequence[Result], shapes: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
        """What `out=` holds, if anything: each as it was given, and as an ndarray."""
        if self.usage.form.out is None:
            return []
        given = self.load("ptr", "%arguments", self.usage.form.out)
        if self.usage.out_types is None:
            self.require(f"icmp eq ptr {given}, {self.reference(None)}")
            return []
        outs, count = [given], len(self.usage.out_types)
        if self.usage.out_is_tuple:
            self.guard_type(given, tuple)
            self.require(f"icmp eq i64 {self.call('i64', 'PyTuple_Size', f'ptr {given}')}, {count}")
            outs = self.items(given, count)
        pairs = []
        for given, kind, result, shape in zip(outs, self.usage.out_types, results, shapes, strict=False):
            self.guard_type(given, kind)
            pairs.append(
                (given, out := self.array_of(*self.normalised(given, kind, result.dtype, len(shape))))
            )
            for actual, expected in zip(self.extents(out, SHAPE, len(shape)), shape, strict=True):
                self.require(f"icmp eq i64 {actual}, {expected}")
            self.guard_flag(out, WRITEABLE)
            self.guard_equal(self.load("ptr", out, DTYPE), result.dtype)
        return pairs

    def items(self, values: str, count: int) -> list[str]:
        return [self.load("ptr", values, TUPLE_ITEMS + place) for place in range(count)]

    def find_packed(self) -> list[str]:
        """Data pointers. Constants that aren't packed yet are a miss."""
        packs, count = self.executor.packs, len(self.executor.code.module.packed)
        if not count:
            return []
        parts = [f"ptr {self.passed[position]}" for position in packs.positions]
        packed = self.look_up(packs.table, parts)
        return [self.load("ptr", array, DATA) for array in self.items(packed, count)]

    def look_up(self, table: Mapping[bytes, object], constants: Sequence[str]) -> str:
        parts = [*constants, *(f"i64 {self.sizes[size]}" for size in self.executor.packs.sizes)]
        words = f"ptr {self.on_stack(parts)}", f"i64 {8 * len(parts)}"
        key = self.call("ptr", "PyBytes_FromStringAndSize", *words)
        self.require(f"icmp ne ptr {key}, null")
        packed = self.call("ptr", "PyDict_GetItem", f"ptr {self.reference(table)}", f"ptr {key}")
        self.call("void", "Py_DecRef", f"ptr {key}")
        self.require(f"icmp ne ptr {packed}, null")
        return packed

    def run(self, traced: Traced) -> list[str]:
        """Gives the results as the function would have them."""
        results = traced.structure.results
        shapes = [[] if each.is_sized_by_data else list(map(self.evaluate, each.shape)) for each in results]
        outs = [array for _, array in self.guard_outs(results, shapes)]
        packed = self.find_packed()

        others = self.on_stack([f"ptr {array}" for array in (*self.arrays, *outs)]) if outs else "null"
        arrays, descriptors = {}, {}
        for number, (result, shape) in enumerate(zip(results, shapes, strict=True)):
            if result.is_sized_by_data:
                descriptors[number] = self.on_stack([None] * (2 + len(traced.program.results[number].shape)))
                continue
            array = self.call(
                "ptr",
                "destination",
                f"ptr {outs[number] if number < len(outs) else 'null'}",
                f"ptr {self.reference(result.dtype)}",
                f"i32 {len(shape)}",
                f"ptr {self.on_stack([f'i64 {size}' for size in shape])}",
                f"ptr {others}",
                f"i64 {len(self.arrays) + number}",
            )
            arrays[number] = self.own(array, otherwise="miss")
        outputs = [descriptors.get(n) or self.load("ptr", arrays[n], DATA) for n in range(len(results))]
        self.results = list(arrays.values())
        self.execute([*self.inputs, *outputs, *packed])
        arrays |= self.take_over(results, descriptors)

        for number, out in enumerate(outs):
            with self.unless(f"icmp eq ptr {arrays[number]}, {out}"):
                self.apply(operator.setitem, [out, self.reference(...), arrays[number]])
        rest = range(len(outs), len(results))
        return [*outs, *(self.delivered(arrays[number], results[number]) for number in rest)]

    def execute(self, pointers: Sequence[str]) -> None:
        """Once the kernel has started, no other code may get the call: it may have written."""
        buffers = self.on_stack([f"ptr {pointer}" for pointer in pointers])
        sizes = self.on_stack([f"i64 {self.sizes[size]}" for size in self.executor.code.module.sizes])
        code = f"ptr {self.pointer(self.executor.library['run'])}"
        context = f"ptr {self.address(self.executor.context)}"
        status = self.call("i32", "enter", code, f"ptr {buffers}", f"ptr {sizes}", context)
        self.require(f"icmp ne i32 {status}, {TOO_LONG}")  # which it finds before it starts
        self.check(status)

    def check(self, status: str) -> None:
        with self.unless(f"icmp eq i32 {status}, 0"):
            self.require(f"icmp eq ptr {self.call('ptr', 'PyErr_Occurred')}, null", "fail")
            operands = (
                f"ptr {self.reference(self.executor.check)}",
                f"ptr {self.address(_ONE_INT)}",
                f"i32 {status}",
            )
            self.call("ptr", "PyObject_CallFunction", *operands, fixed=2)
            self.refuse("fail")

    def take_over(self, results: Sequence[Result], descriptors: Mapping[int, str]) -> dict[int, str]:
        """Every block is released, and every array held, even if there is no memory for some."""
        context, arrays = self.executor.context, {}
        services = f"ptr {self.address(context)}", f"ptr {self.pointer(context.release)}"
        for number, descriptor in descriptors.items():
            kind = f"ptr {self.reference(results[number].dtype)}", f"i32 {len(results[number].shape)}"
            arrays[number] = self.call("ptr", "take_over", f"ptr {descriptor}", *kind, *services)
        for array in arrays.values():
            is_null = self.let(f"icmp eq ptr {array}, null")
            with self.unless(f"xor i1 {is_null}, true"):
                self.call("void", "Py_IncRef", f"ptr {self.reference(None)}")
            self.hold(self.let(f"select i1 {is_null}, ptr {self.reference(None)}, ptr {array}"))
        for array in arrays.values():
            self.require(f"icmp ne ptr {array}, null", "fail")
        return arrays

    def delivered(self, array: str, result: Result) -> str:
        if result.python:
            return self.apply(np.ndarray.item, [array])
        if not result.scalar:
            return array
        self.call("void", "Py_IncRef", f"ptr {array}")  # which NumPy takes over
        return self.own(self.call("ptr", "PyArray_Return", f"ptr {array}"))

    def apply(self, function: Callable[..., Any] | None, operands: Sequence[str]) -> str:
        """As a `Make`."""
        typed = [f"ptr {each}" for each in operands]
        if function is None:
            return self.own(self.call("ptr", "PyTuple_Pack", f"i64 {len(typed)}", *typed, fixed=1))
        if function is view_of:
            is_writable = self.let(f"icmp eq ptr {operands[3]}, {self.reference(True)}")
            return self.own(self.call("ptr", "view_of", *typed[:3], f"i1 {is_writable}"))
        if function in _SETTERS:
            self.require(f"icmp eq i32 {self.call('i32', _SETTERS[function], *typed)}, 0", "fail")
            return self.reference(None)
        passed = f"ptr {self.on_stack(typed)}", f"i64 {len(typed)}", "ptr null"
        return self.own(self.call("ptr", "PyObject_Vectorcall", f"ptr {self.reference(function)}", *passed))

    def give(self, structure: Structure, results: Sequence[str], objects: Sequence[str]) -> None:
        made: list[str] = []
        values = {"result": results, "made": made, "place": objects}

        def value(operand: Operand) -> str:
            is_plain = operand.source == "value"
            return self.reference(operand.which) if is_plain else values[operand.source][operand.which]

        for make in (*structure.makes, *structure.bindings):
            made.append(self.apply(make.function, list(map(value, make.operands))))
        self.call("void", "Py_IncRef", f"ptr {value(structure.returned)}")
        self.leave(value(structure.returned))
