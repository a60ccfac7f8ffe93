"""A native entry: the guards, the result allocation and the call, for one specialisation called one way."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frozen import frozen
from lanewise.runtime.forms import Default, Usage
from lanewise.runtime.native import NativeExecutor
from lanewise.runtime.patterns import ArrayPattern, IntPattern, Pattern, ScalarPattern, StaticPattern
from lanewise.runtime.state_guards import DATA, DTYPE, SHAPE, VALUE, StateWriter
from lanewise.trace.signature import Result, Structure, Traced
from lanewise.trace.state import State, is_atom

WRITEABLE = 0x400


@frozen
class Entry:
    ir: str  # defines `ptr @attempt(ptr %arguments, i64 %positional, ptr %keywords)`
    referents: Sequence[object]


def write_entry(
    usage: Usage,
    patterns: Sequence[Pattern],
    traced: Traced,
    executor: NativeExecutor,
    examples: Sequence[Any],
    signature: tuple[State, Sequence[Any]] | None,
) -> Entry:
    """`examples` are what the trace's state reads in one call. `signature` is for a form with defaults."""
    writer = _EntryWriter(usage, executor)
    writer.guard_form()
    arguments = writer.guard_arguments(patterns)
    if signature:
        writer.guard_state(*signature, ())
    objects = writer.guard_state(traced.state, examples, arguments)
    for size, place in traced.state.sizes:
        writer.bind(size, writer.read_int(objects[place]))
    for condition in traced.conditions:
        writer.require_condition(condition)
    writer.take_captured([(objects[place], type(examples[place])) for place in traced.state.inputs])
    results = writer.run(traced.structure.results)
    writer.give(results, traced.structure)
    ir = writer.function("ptr @attempt(ptr %arguments, i64 %positional, ptr %keywords)")
    return Entry(ir, [executor, *writer.referents])


class _EntryWriter(StateWriter):
    def __init__(self, usage: Usage, executor: NativeExecutor) -> None:
        super().__init__()
        self.usage = usage
        self.executor = executor
        self.inputs: list[str] = []  # data pointers
        self.passed: list[str] = []  # for each of those, the object that the caller passed
        self.arrays: list[str] = []  # the ndarrays that a result must not overlap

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

    def guard_outs(self, results: Sequence[Result], shapes: Sequence[Sequence[str]]) -> list[str]:
        """The arrays in `out=`, if there are any."""
        if self.usage.form.out is None:
            return []
        given = self.load("ptr", "%arguments", self.usage.form.out)
        if self.usage.out_types is None:
            self.require(f"icmp eq ptr {given}, {self.reference(None)}")
            return []
        outs = [given]
        if self.usage.out_is_tuple:
            self.guard_type(given, tuple)
            self.require(f"icmp eq i64 {self.call('i64', 'PyTuple_Size', f'ptr {given}')}, {len(results)}")
            outs = self.items(given, len(results))
        for out, kind, result, shape in zip(outs, self.usage.out_types, results, shapes, strict=True):
            self.guard_type(out, kind)
            for actual, expected in zip(self.extents(out, SHAPE, len(shape)), shape, strict=True):
                self.require(f"icmp eq i64 {actual}, {expected}")
            self.guard_flag(out, WRITEABLE)
            self.guard_equal(self.load("ptr", out, DTYPE), result.dtype)
        return outs

    def items(self, values: str, count: int) -> list[str]:
        return [
            self.call("ptr", "PyTuple_GetItem", f"ptr {values}", f"i64 {place}") for place in range(count)
        ]

    def find_packed(self) -> list[str]:
        """Data pointers. Constants that aren't packed yet are a miss."""
        packs, count = self.executor.packs, len(self.executor.code.module.packed)
        if not count:
            return []
        parts = [f"ptr {self.passed[position]}" for position in packs.positions]
        parts += [f"i64 {self.sizes[size]}" for size in packs.sizes]
        key = self.build_tuple("n", parts)
        self.require(f"icmp ne ptr {key}, null")
        packed = self.call("ptr", "PyDict_GetItem", f"ptr {self.reference(packs.table)}", f"ptr {key}")
        self.call("void", "Py_DecRef", f"ptr {key}")
        self.require(f"icmp ne ptr {packed}, null")
        return [self.load("ptr", array, DATA) for array in self.items(packed, count)]

    def build_tuple(self, code: str, items: Sequence[str]) -> str:
        text = ctypes.create_string_buffer(f"({code * len(items)})".encode())
        return self.call("ptr", "Py_BuildValue", f"ptr {self.address(text)}", *items, variadic=True)

    def run(self, results: Sequence[Result]) -> list[str]:
        """Gives new references to what the caller gets."""
        shapes = [[self.evaluate(size) for size in result.shape] for result in results]
        outs = self.guard_outs(results, shapes)
        packed = self.find_packed()

        others = self.on_stack([f"ptr {array}" for array in (*self.arrays, *outs)]) if outs else "null"
        written = [
            self.call(
                "ptr",
                "destination",
                f"ptr {outs[number] if outs else 'null'}",
                f"ptr {self.reference(result.dtype)}",
                f"i32 {len(shape)}",
                f"ptr {self.on_stack([f'i64 {size}' for size in shape])}",
                f"ptr {others}",
                f"i64 {len(self.arrays) + number}",
            )
            for number, (result, shape) in enumerate(zip(results, shapes, strict=True))
        ]
        self.execute(written, packed)

        if outs:
            pairs = zip(written, outs, strict=True)
            return [self.call("ptr", "deliver", f"ptr {array}", f"ptr {out}") for array, out in pairs]
        return [
            self.call("ptr", "PyArray_Return", f"ptr {array}") if result.scalar else array
            for array, result in zip(written, results, strict=True)
        ]

    def execute(self, written: Sequence[str], packed: Sequence[str]) -> None:
        pointers = [*self.inputs, *[None] * len(written), *packed]
        buffers = self.on_stack([pointer and f"ptr {pointer}" for pointer in pointers])
        sizes = self.on_stack([f"i64 {self.sizes[size]}" for size in self.executor.code.module.sizes])
        status = self.call(
            "i32",
            "execute",
            f"ptr inttoptr (i64 {self.executor.library['run']} to ptr)",
            f"ptr {buffers}",
            f"ptr {sizes}",
            f"ptr {self.address(self.executor.context)}",
            f"ptr {self.slot(buffers, len(self.inputs))}",
            f"ptr {self.on_stack([f'ptr {array}' for array in written])}",
            f"i64 {len(written)}",
        )
        self.require(f"icmp eq i32 {status}, 0")

    def give(self, results: Sequence[str], structure: Structure) -> None:
        value = results[0]
        if structure.is_tuple:
            value = self.build_tuple("N", [f"ptr {result}" for result in results])
        if structure.rebuild:
            given = self.build_tuple("N", [f"ptr {value}"])
            rebuild = self.reference(structure.rebuild)
            value = self.call("ptr", "PyObject_CallObject", f"ptr {rebuild}", f"ptr {given}")
            self.call("void", "Py_DecRef", f"ptr {given}")
        self.leave(value)
