"""Stand-ins for what a program takes at each call."""

from __future__ import annotations

import itertools

from lanewise.ir.expr import Buffer, Read, dense_strides
from lanewise.ir.index import ZERO, at_least
from lanewise.ir.program import Layout
from lanewise.trace.array import Array
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import Number
from lanewise.trace.signature import ArrayArgument, ScalarArgument
from lanewise.trace.table import Traceable
from lanewise.trace.value import of_memory


def new_input(name: str, argument: ArrayArgument | ScalarArgument, what: str) -> tuple[Buffer, Traceable]:
    """`what` names it to one who writes to it."""
    if isinstance(argument, ScalarArgument):
        buffer = Buffer(name)
        if argument.weak:
            return buffer, Number(Read(buffer, ZERO, argument.dtype))
        return buffer, Array(of_memory(buffer, (), (), argument.dtype), scalar=True, frozen=what)
    buffer, layout = Buffer(name, constant=argument.constant), layout_of(argument)
    dense = layout.strides == dense_strides(layout.shape, layout.dtype.itemsize)
    ordered = dense or all(at_least(*pair) for pair in itertools.pairwise([*layout.strides, ZERO]))
    value = of_memory(buffer, layout.shape, layout.strides, layout.dtype)
    return buffer, Array(value, frozen=what, permuted=not ordered, strided=not dense)


def layout_of(argument: ArrayArgument | ScalarArgument) -> Layout:
    extents = (argument.shape, argument.strides) if isinstance(argument, ArrayArgument) else ()
    return Layout(argument.dtype, *(tuple(map(sizes().simplify, indices)) for indices in extents))
