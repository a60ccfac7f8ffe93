"""Giving each tensor that stays its memory, and an order to compute them in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.combine import simplify
from lanewise.combine.inline import reshaped
from lanewise.combine.ranges import narrowest, value_range
from lanewise.frozen import frozen
from lanewise.ir.expr import (
    Buffer,
    Expr,
    Guard,
    Load,
    Read,
    Scan,
    Tensor,
    const,
    dense_strides,
    offset_of,
)
from lanewise.ir.index import ZERO, Axis, Index, Size, product
from lanewise.ir.program import Program
from lanewise.ir.types import is_float, is_integer
from lanewise.ir.walk import move, nodes, rewrite, substitute, tensors
from lanewise.plan.masks import Limits
from lanewise.plan.overwrites import Overwrite
from lanewise.plan.stages import Verify


@frozen
class Definition:
    """A dense buffer that holds `value` at each position on `axes`."""

    buffer: Buffer
    axes: tuple[Axis, ...]
    value: Expr
    source: str
    overwrite: Overwrite | None = None  # takes the elements, and then `buffer` is never made
    limits: Limits | None = None  # of the keys that its product needs, for each row

    @property
    def looped(self) -> tuple[Axis, ...]:
        """A scan takes its own axis."""
        return tuple(
            axis for axis in self.axes if not (isinstance(self.value, Scan) and axis is self.value.along)
        )

    def over(self, axes: tuple[Axis, ...], old: Mapping[Axis, Index]) -> Definition:
        """The same elements in the same order, on other axes."""
        overwrite = self.overwrite and self.overwrite.moved(old)
        limits = self.limits and self.limits.mapped(lambda bound: substitute(bound, old))
        return replace(self, axes=axes, value=substitute(self.value, old), overwrite=overwrite, limits=limits)

    @property
    def element(self) -> Read:
        if self.overwrite:
            return self.overwrite.target
        strides = dense_strides([axis.extent for axis in self.axes], self.value.dtype.itemsize)
        return Read(self.buffer, offset_of((axis.index for axis in self.axes), strides), self.value.dtype)


def place_of(read: Read, producer: Definition) -> dict[Axis, Index] | None:
    """The reader's axis for each of the producer's, if it reads each element at a position of its own."""
    element = producer.element
    place = {
        own: axis.index
        for own in producer.axes
        for axis in read.axes
        if axis.extent == own.extent and read.offset.stride(axis) == element.offset.stride(own)
    }
    whole = len(place) == len(producer.axes) and read.dtype == element.dtype
    return place if whole and move(element.offset, place) == read.offset else None


def is_constant(value: Expr, fixed: frozenset[Size], axes: Sequence[Axis] = ()) -> bool:
    """Whether it is the same at every call, at each position on its axes and on these."""
    parts = nodes(value)
    indices = [index for part in parts for index in part.indices]
    indices += [axis.extent for axis in axes]
    indices += [axis.extent for part in parts for axis in part.axes]
    indices += [axis.extent for part in parts for axis in part.binds]
    sizes = {atom for index in indices for atom in index.atoms() if isinstance(atom, Size)}
    buffers = [part.buffer for part in parts if isinstance(part, Read)]
    return sizes <= fixed and all(buffer.constant for buffer in buffers)


def define(name: str, axes: Sequence[Axis], value: Expr, source: str, *, constant: bool) -> Definition:
    size = product(axis.extent for axis in axes) * value.dtype.itemsize
    bounds = None if is_float(value.dtype) else value_range(value)
    buffer = Buffer(name, size, constant=constant, bounds=bounds)
    single = {axis: ZERO for axis in axes if axis.extent == 1}
    return Definition(
        buffer, tuple(axis for axis in axes if axis not in single), substitute(value, single), source
    )


def definitions(
    program: Program,
    buffers: Sequence[Buffer] = (),
    overwrite: Overwrite | None = None,
    limits: Mapping[Tensor, Limits] = {},
) -> tuple[list[Definition | Verify], list[Buffer]]:
    """The steps in order, and the output buffers, if none are given. `overwrite` takes the last result."""
    steps: list[Definition | Verify] = []
    stored: dict[Tensor, Definition] = {}
    outputs: dict[int, Buffer] = {}

    def to_read(expr: Expr) -> Expr | None:
        if not isinstance(expr, Load):
            return None
        buffer, dtype = stored[expr.tensor].buffer, stored[expr.tensor].value.dtype
        if buffer.size == 0:  # it is never made, and only a guard that is never taken can name it
            return const(0, expr.dtype)
        strides = dense_strides(expr.tensor.shape, dtype.itemsize)
        return Read(buffer, offset_of(expr.place, strides), dtype).cast(expr.dtype)

    def add(tensor: Tensor, body: Expr, place: int | None = None) -> Definition:
        value, output = rewrite(body, after=to_read), place is not None
        if isinstance(value, Guard) and is_integer(value.dtype) and not output:  # a padded copy, read often
            value = simplify(value.cast(narrowest(value_range(value))))
        constant = not output and is_constant(value, program.fixed, tensor.axes)
        step = define("out" if output else tensor.name, tensor.axes, value, tensor.source, constant=constant)
        if tensor in limits:
            step = replace(step, limits=limits[tensor].mapped(lambda bound: rewrite(bound, after=to_read)))
        if buffers and place is not None:
            step = replace(step, buffer=buffers[place])
        if overwrite and place == len(buffers) - 1:
            step = replace(step, overwrite=overwrite.moved({a: ZERO for a in tensor.axes if a.extent == 1}))
        if step.buffer.size != 0:
            steps.append(step)
        return step

    for check in program.checks:
        for tensor in tensors([check.failed]):
            if tensor not in stored and not _never_fails(check.failed):
                stored[tensor] = add(tensor, tensor.body)
        if check.failed in stored:
            failed = to_read(check.failed.at(()))
            assert isinstance(failed, Read)
            steps.append(Verify(failed, check.message))
    places = {result: program.results.index(result) for result in program.results}
    views: dict[Tensor, Tensor] = {}  # results that are another tensor's memory as it lies
    for result in program.results[: -1 if overwrite else None]:
        source = reshaped(result)
        if source and source not in places and stored.keys().isdisjoint([source, result]):
            views[result], places[source] = source, places[result]
    for tensor in tensors(program.results):
        if tensor not in stored:
            at = places.get(tensor)
            stored[tensor] = stored[views[tensor]] if tensor in views else add(tensor, tensor.body, at)
            if at is not None:
                outputs[at] = stored[tensor].buffer
    for place, tensor in enumerate(program.results):
        if place not in outputs:  # returned twice, or a check needed it first
            copy = tensor.at(axis.index * int(axis.extent != 1) for axis in tensor.axes)
            outputs[place] = add(tensor, copy, place).buffer
    return steps, [outputs[place] for place in range(len(program.results))]


def _never_fails(failed: Tensor) -> bool:
    return value_range(failed.body) == (0, 0)
