"""Outer arrays and numbers: which are compiled in, and which the program takes at each call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Buffer
from lanewise.ir.failures import failure
from lanewise.ir.index import Size, as_index
from lanewise.ir.types import ELEMENT_TYPES
from lanewise.trace.array import Array, buffers_read
from lanewise.trace.inputs import new_input
from lanewise.trace.recording import Recording, sizes
from lanewise.trace.scalars import Integer
from lanewise.trace.signature import ArrayArgument, ScalarArgument
from lanewise.trace.source import unsupported
from lanewise.trace.state import Holds, IsInt64, Laid, OfType, atom_key
from lanewise.trace.table import Traceable
from lanewise.trace.value import of_data
from lanewise.trace.watch.reader import Reader

LARGEST_COMPILED_IN = 2048  # bytes, which each call compares. A table of 256 entries fits.
# After so many changes, a value is taken at each call. An int is often a size, which is best left exact.
ARRAY_CHANGES, FLOAT_CHANGES, INT_CHANGES = 1, 2, 4
CAPTURED = "a captured array"

_HARMLESS = "doc module new init array_finalize array_priority repr str reduce reduce_ex setstate"
_MEANINGFUL = set(dir(np.ndarray)) - {f"__{name}__" for name in _HARMLESS.split()}
_NOT_NUMBERS = "SUMmc"  # the kinds of array that are of use only while tracing


class Changes:
    """How often each captured value has differed between the traces of one kernel."""

    def __init__(self) -> None:
        self._last: dict[Hashable, int] = {}
        self._counts: Counter[Hashable] = Counter()
        self._numbers: dict[Hashable, int] = {}

    def count(self, path: Hashable, contents: Hashable) -> int:
        digest = hash(contents)
        self._counts[path] += self._last.get(path, digest) != digest
        self._last[path] = digest
        return self._counts[path]

    def number(self, path: Hashable) -> int:
        return self._numbers.setdefault(path, len(self._numbers))


class Watch(NamedTuple):
    """For a trace whose state is checked at each call."""

    values: Sequence[Any]  # the arguments of one call
    changes: Changes | None  # without them, all that the kernel captures is compiled in


class Input(NamedTuple):
    place: int
    path: Hashable
    argument: ArrayArgument | ScalarArgument
    is_large: bool


def is_constant(item: object) -> bool:
    """Whether `lanewise.constant` made it. Its class is in a later stage."""
    return any(base.__module__ == "lanewise.runtime.constant" for base in type(item).__mro__)


def is_array(item: object) -> bool:
    return issubclass(type(item), np.ndarray | np.void) or is_constant(item)


def has_own_meaning(kind: type) -> bool:
    """Whether a subclass of ndarray overrides an operator or a method, as a masked array or a matrix does."""
    bases = (base for base in kind.__mro__ if base not in (np.memmap, np.recarray, *np.ndarray.__mro__))
    return any(_MEANINGFUL.intersection(vars(base)) for base in bases)


def require_plain(array: object) -> None:
    if isinstance(array, np.ndarray) and has_own_meaning(type(array)):
        raise unsupported(
            f"A {type(array).__name__}, whose arithmetic may not be an ndarray's,",
            "Use np.asarray of it, and apply any mask with np.where.",
        )


class Captures:
    def __init__(self, changes: Changes | None, compiled_in: Collection[Hashable], takes_ints: bool) -> None:
        """Without `changes` everything is compiled in, and otherwise at least what has these paths."""
        self.inputs: dict[Buffer, Input] = {}
        self.ints: dict[Size, int] = {}  # with their places
        self._changes, self._compiled_in, self._takes_ints = changes, compiled_in, takes_ints
        self._int_paths: dict[Size, Hashable] = {}
        self._stand_ins: dict[int, Any] = {}
        self.places: dict[int, int] = {}  # of stand-ins, by id

    def suspects(self, state: Recording) -> list[Hashable]:
        """After a failure that `needed` doesn't explain, the paths to compile in at the next try."""
        small = [
            *(each.path for each in self.inputs.values() if not each.is_large),
            *self._int_paths.values(),
        ]
        return small or ([] if state.wanted else [each.path for each in self.inputs.values()])

    def needed(self, state: Recording) -> list[Hashable]:
        """The paths of what the kernel has to know after all, or might be refused for at some call."""
        refusals = [
            check.failed for check in state.checks if type(failure(check.message)) is UnsupportedError
        ]
        scalars = (buffer for buffer in buffers_read(refusals) if buffer in self.inputs)
        buffers = [buffer for buffer in scalars if not self.inputs[buffer].is_large]
        if all(buffer.data is not None or buffer in self.inputs for buffer in state.wanted):
            buffers += [buffer for buffer in state.wanted if buffer in self.inputs]
        fixed = (size for size in self.ints if refusals or state.sizes.simplify(size.index).value is not None)
        return [*(self.inputs[buffer].path for buffer in buffers), *(self._int_paths[size] for size in fixed)]

    def stand(self, place: int, stand_in: Any) -> Any:
        self.places[id(stand_in)] = place
        self._stand_ins[place] = stand_in
        return stand_in

    def number(self, reader: Reader, place: int) -> Traceable | None:
        value = reader.values[place]
        if type(value) is int:
            return self._int(reader, place)
        if type(value) is not float and not (isinstance(value, np.number) and value.dtype in ELEMENT_TYPES):
            return None
        if place not in self._stand_ins and self._varies(reader.paths[place], atom_key(value), FLOAT_CHANGES):
            weak = type(value) is float
            reader.steps.append(OfType(place, type(value)))
            self._take_at_each_call(reader, place, ScalarArgument(np.asarray(value).dtype, weak))
        return self._stand_ins.get(place)

    def _int(self, reader: Reader, place: int) -> Traceable | None:
        value, path, test = reader.values[place], reader.paths[place], IsInt64(place)
        if (
            self._changes
            and self._takes_ints
            and self._varies(path, hex(value), INT_CHANGES)
            and test.passes(value)
        ):
            size = Size(f"captured{self._changes.number(path)}", None)
            if size not in self.ints:
                sizes().hints[size], self.ints[size], self._int_paths[size] = value, place, path
                reader.steps.append(test)
                self.stand(place, Integer(size.index))
        return self._stand_ins.get(place)

    def array(self, reader: Reader, item: Any) -> Any:
        place = reader.fix(item)
        if place in self._stand_ins:
            return self._stand_ins[place]
        data = np.asarray(item)
        _note_layout(reader, place, data)
        is_record, is_large = isinstance(item, np.void), data.nbytes > LARGEST_COMPILED_IN
        path, is_plain = reader.paths[place], data.dtype.kind not in _NOT_NUMBERS and not is_record
        if is_plain and (
            self._is_open(path) if is_large else self._varies(path, data.tobytes(), ARRAY_CHANGES)
        ):
            shape, strides = (tuple(map(as_index, each)) for each in (data.shape, data.strides))
            argument = ArrayArgument(shape, data.dtype, strides, is_constant(item))
            return self._take_at_each_call(reader, place, argument, is_large=is_large)

        snapshot = self.snapshot(reader, item)
        if data.dtype.kind in _NOT_NUMBERS:
            return self.stand(place, snapshot)
        value, is_odd = of_data(snapshot, reader.names[place]), not data.flags.c_contiguous
        stand_in = Array(value, scalar=is_record, frozen=CAPTURED, permuted=is_odd, strided=is_odd)
        return self.stand(place, stand_in)

    def snapshot(self, reader: Reader, item: Any) -> NDArray[Any]:
        """The array's contents, which later calls must have too."""
        place, data = reader.fix(item), np.asarray(item)
        _note_layout(reader, place, data)
        if is_constant(item) and data.nbytes > LARGEST_COMPILED_IN:
            reader.pin(item)
            return data
        contents = data.tobytes()
        if reader.is_first("contents", place):
            reader.steps.append(Holds(place, contents))
        return np.ndarray(data.shape, data.dtype, contents)

    def _is_open(self, path: Hashable) -> bool:
        return self._changes is not None and path not in self._compiled_in

    def _varies(self, path: Hashable, contents: Hashable, changes: int) -> bool:
        return (
            self._changes is not None
            and self._changes.count(path, contents) >= changes
            and self._is_open(path)
        )

    def _take_at_each_call(
        self, reader: Reader, place: int, argument: ArrayArgument | ScalarArgument, *, is_large: bool = False
    ) -> Any:
        buffer, stand_in = new_input(reader.names[place], argument, CAPTURED)
        self.inputs[buffer] = Input(place, reader.paths[place], argument, is_large)
        return self.stand(place, stand_in)


def _note_layout(reader: Reader, place: int, data: NDArray[Any]) -> None:
    if data.dtype.hasobject:
        raise unsupported("This use of a captured array of objects", "Use a list.")
    if reader.is_first("layout", place):
        reader.steps.append(Laid(place, data.dtype, data.shape, data.strides))
