"""Runs a kernel on stand-ins for its arguments, and collects the program that it describes."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.errors import ArgumentError, UnsupportedError
from lanewise.ir.expr import Buffer, Read, Tensor, dense_strides
from lanewise.ir.index import ZERO, Index, Size, at_least
from lanewise.ir.program import Layout, Program
from lanewise.trace import joining, products  # noqa: F401  (importing them fills the table)
from lanewise.trace.array import Array, buffers_read
from lanewise.trace.assumptions import Assumptions, sizes_in
from lanewise.trace.choices import Choice
from lanewise.trace.elements import is_opaque
from lanewise.trace.operands import as_array
from lanewise.trace.paths import follow
from lanewise.trace.recording import ACTIVE, Recording, sizes
from lanewise.trace.records import to_bytes
from lanewise.trace.scalars import Number, from_index
from lanewise.trace.signature import (
    Argument,
    ArrayArgument,
    IntArgument,
    Result,
    ScalarArgument,
    StaticArgument,
    Structure,
    Traced,
)
from lanewise.trace.source import DEFINITION, Line, located, unsupported
from lanewise.trace.table import Function
from lanewise.trace.value import as_tensor, make_tensor, of_memory
from lanewise.trace.wrapping import Wrapper


def trace(
    function: Function,
    arguments: Sequence[Argument],
    keywords: Mapping[str, Argument],
    hints: Mapping[Size, int] | None,
) -> Traced:
    """`hints` are the sizes of one call. Without them, the trace assumes whatever makes the kernel valid."""
    constants = [a for a in (*arguments, *keywords.values()) if isinstance(a, ArrayArgument) and a.constant]
    indices = [index for argument in constants for index in _indices(argument)]
    fixed = [size for size in sizes_in(indices) if size.index in indices]
    return follow(
        lambda assumed: contextvars.copy_context().run(_run, function, arguments, keywords, assumed),
        hints,
        fixed,
    )


def _run(
    function: Function,
    arguments: Sequence[Argument],
    keywords: Mapping[str, Argument],
    assumptions: Assumptions,
) -> Traced:
    name, line = _definition(function)
    state = Recording(assumptions)
    ACTIVE.set(state)
    DEFINITION.set(line)
    wrapper = Wrapper()
    named = [*zip(_names(function, arguments, keywords), arguments, strict=False), *keywords.items()]
    buffers: list[Buffer] = []
    passed = [_stand_in(*pair, buffers, wrapper) for pair in named]
    try:
        returned = wrapper.wrap(function)(
            *passed[: len(arguments)], **dict(zip(keywords, passed[len(arguments) :], strict=True))
        )
    except RecursionError:
        raise unsupported("Recursion this deep", "Calls are inlined. Work on whole arrays instead.") from None
    is_tuple = isinstance(returned, tuple | list)
    arrays = [_result(item) for item in (returned if is_tuple and returned else [returned])]
    results = _distinct_tensors(arrays)
    read = buffers_read([*results, *(check.failed for check in state.checks)])
    program = Program(
        name,
        inputs=(*buffers, *(buffer for buffer in read if buffer.data is not None)),
        sizes=sizes_in(index for _, argument in named for index in _indices(argument)),
        results=results,
        checks=tuple(state.checks),
        fixed=frozenset(assumptions.fixed),
        layouts=tuple(_layout(each) for _, each in named if isinstance(each, ArrayArgument | ScalarArgument)),
    )
    structure = Structure(
        tuple(Result(array.extents, array.dtype, array.scalar) for array in arrays), is_tuple
    )
    return Traced(
        program, tuple(assumptions.conditions), structure, tuple(state.warnings), tuple(state.views)
    )


def _definition(function: Any) -> tuple[str, Line]:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return name, Line(code.co_filename, code.co_firstlineno) if code else Line(name, 0)


def _names(function: Function, arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> list[str]:
    """A name for each positional argument."""
    numbered = [f"argument{number}" for number in range(len(arguments))]
    try:
        signature = inspect.signature(function)
        signature.bind(*arguments, **keywords)
    except ValueError:  # it is built in, and has no signature
        return numbered
    except TypeError as error:
        raise ArgumentError(located(f"The arguments don't fit the kernel: {error}.")) from None
    parameters = signature.parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    return names + numbered[len(names) :]


def _indices(argument: Argument) -> tuple[Index, ...]:
    match argument:
        case ArrayArgument(shape, _, strides):
            return (*shape, *strides)
        case IntArgument(size):
            return (size.index,)
    return ()


def _layout(argument: ArrayArgument | ScalarArgument) -> Layout:
    extents = (argument.shape, argument.strides) if isinstance(argument, ArrayArgument) else ()
    return Layout(argument.dtype, *(tuple(map(sizes().simplify, indices)) for indices in extents))


def _stand_in(name: str, argument: Argument, buffers: list[Buffer], wrapper: Wrapper) -> Any:
    frozen = f"the argument `{name}`"
    match argument:
        case ArrayArgument(shape, dtype, strides, constant):
            buffers.append(Buffer(name, constant=constant))
            shape, strides = (tuple(map(sizes().simplify, indices)) for indices in (shape, strides))
            dense = strides == dense_strides(shape, dtype.itemsize)
            ordered = dense or all(at_least(*pair) for pair in itertools.pairwise([*strides, ZERO]))
            value = of_memory(buffers[-1], shape, strides, dtype)
            return Array(value, frozen=frozen, permuted=not ordered, strided=not dense)
        case ScalarArgument(dtype, weak):
            buffers.append(Buffer(name))
            if weak:
                return Number(Read(buffers[-1], ZERO, dtype))
            return Array(of_memory(buffers[-1], (), (), dtype), scalar=True, frozen=frozen)
        case IntArgument(size):
            return from_index(sizes().simplify(size.index))
        case StaticArgument(constant_value):
            return wrapper.wrap(constant_value, name)


def _result(item: Any) -> Array:
    if isinstance(item, tuple | list | dict | str | None):
        problem = f"A kernel must return an array or a flat tuple of arrays, not {type(item).__name__}."
        raise UnsupportedError(located(problem.replace("NoneType", "None")))
    return item.widest() if isinstance(item, Choice) else as_array(item)


def _distinct_tensors(arrays: Sequence[Array]) -> tuple[Tensor, ...]:
    results: list[Tensor] = []
    for array in arrays:
        value = to_bytes(array.value) if is_opaque(array.dtype) else array.value
        tensor = as_tensor(value, "result")
        results.append(make_tensor("result", value.shape, value.at) if tensor in results else tensor)
    return tuple(results)
