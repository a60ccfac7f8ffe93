"""Stand-ins for what a program takes at each call."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from lanewise.ir.expr import Buffer, Read, dense_strides, offset_of
from lanewise.ir.index import ZERO, at_least
from lanewise.ir.program import Layout
from lanewise.trace.array import READ_ONLY, Array
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Number
from lanewise.trace.signature import ArrayArgument, ScalarArgument
from lanewise.trace.table import Traceable
from lanewise.trace.value import of_memory


def new_input(name: str, argument: ArrayArgument | ScalarArgument, key: Hashable) -> tuple[Buffer, Traceable]:
    """`key` names it from one trace to the next."""
    if isinstance(argument, ScalarArgument):
        buffer = Buffer(name, by_value=argument.dtype.itemsize)
        if argument.weak:
            return buffer, Number(Read(buffer, ZERO, argument.dtype))
        return buffer, Array(of_memory(buffer, (), (), argument.dtype), scalar=True, frozen="a NumPy scalar")
    layout = layout_of(argument)
    buffer = Buffer(name, constant=argument.constant, span=_span(layout))
    dense = layout.strides == dense_strides(layout.shape, layout.dtype.itemsize)
    ordered = dense or all(at_least(*pair) for pair in itertools.pairwise([*layout.strides, ZERO]))
    value = of_memory(buffer, layout.shape, layout.strides, layout.dtype)
    array = Array(value, frozen=READ_ONLY * argument.constant, permuted=not ordered, strided=not dense)
    array.order = () if ordered else _order(layout)
    lessons = recording().lessons
    if not argument.constant:
        array.key = key
        recording().overlapping += [array] * lessons.overlapping
        if lessons.overlapping or key in lessons.written:
            array.move_to_memory()
    return buffer, array


def _order(layout: Layout) -> tuple[int, ...]:
    size, strides, axes = layout.dtype.itemsize, layout.strides, range(len(layout.shape))
    is_by_columns = len(strides) == 2 and strides[0] == size
    if is_by_columns or strides[::-1] == dense_strides(layout.shape[::-1], size):
        return tuple(reversed(axes))
    steps = [abs(stride.value or 0) for stride in strides]
    order = tuple(sorted(axes, key=lambda axis: -steps[axis]))
    long = [axis for axis in order if layout.shape[axis] != 1]
    return order if all(steps) and long != sorted(long) else ()


def _span(layout: Layout) -> int:
    last = offset_of((extent - 1 for extent in layout.shape), layout.strides).value
    has_elements = all(extent.value for extent in layout.shape)
    return max(last + layout.dtype.itemsize, 0) if has_elements and last is not None else 0


def layout_of(argument: ArrayArgument | ScalarArgument) -> Layout:
    extents = (argument.shape, argument.strides) if isinstance(argument, ArrayArgument) else ()
    return Layout(argument.dtype, *(tuple(map(sizes().simplify, indices)) for indices in extents))
