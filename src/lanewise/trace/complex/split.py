"""Rewrites a traced program in real numbers, so that no later stage knows of complex ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import (
    Const,
    Expr,
    Guard,
    Load,
    Op,
    Position,
    Read,
    Reduce,
    Scan,
    Tensor,
    const,
    guard,
    op,
    reduce,
)
from lanewise.ir.index import ONE, ZERO, Axis, Index, every_place, product
from lanewise.ir.node import by_age
from lanewise.ir.program import Program
from lanewise.ir.steps import Step, Update
from lanewise.ir.switches import switch
from lanewise.ir.types import is_complex, part_type
from lanewise.ir.walk import all_tensors, parts_of, rewrite, substitute
from lanewise.trace.complex import pairs
from lanewise.trace.complex.pairs import is_zero, pair, part_at, part_axis, parts
from lanewise.trace.complex.products import Element, as_real_product

WRITTEN_OUT = 4  # products in a sum, which then fuses with what is round it


def in_reals(program: Program) -> Program:
    """A complex result gets one more axis, over its parts. Tensors and steps are made anew in their order."""
    found = all_tensors(program)
    if not any(is_complex(expr.dtype) for tensor in found for expr in parts_of(tensor)):
        return program
    splitter, steps = _Splitter(), {}
    items: list[Tensor | Step] = [*found, *program.steps]
    for item in sorted(items, key=by_age):
        if isinstance(item, Tensor):
            splitter.add(item)
        else:
            steps[item] = splitter.steps_for(item)
    results: list[Tensor] = []
    for tensor in map(splitter.whole, program.results):
        results.append(_copy(tensor) if tensor in results else tensor)
    return replace(
        program, results=tuple(results), steps=tuple(new for step in program.steps for new in steps[step])
    )


def _place(axes: Sequence[Axis]) -> list[Index]:
    return [axis.index for axis in axes]


def _side_by_side(number: Expr, which: Axis) -> Expr:
    """Parts that lie in separate planes are interleaved in registers, and not scattered one by one."""
    part = part_at(number, which.index)
    is_planar = isinstance(part, Load) and which not in part.place[-1].axes
    return switch(which.index, parts(number)) if is_planar else part


def _copy(tensor: Tensor) -> Tensor:
    return replace(tensor, body=tensor.at(_place(tensor.axes)))


class _Splitter:
    def __init__(self) -> None:
        self._real: dict[Tensor, Tensor] = {}
        self._elements: dict[Tensor, Element] = {}
        self._factors: dict[Expr, tuple[Expr, Expr]] = {}  # of each product

    def add(self, tensor: Tensor) -> None:
        split = functools.partial(self._split, tensor.source)
        if not is_complex(tensor.dtype):
            self._real[tensor] = replace(tensor, body=rewrite(tensor.body, after=split))
            self._elements[tensor] = self._real[tensor].at
            return
        body = rewrite(tensor.body, after=split)
        match body:
            case Op("complex", (Read() as real, Read() as imag)) if real.buffer is imag.buffer:
                which = part_axis()  # one load for both, which stays a plain copy if it must be stored
                both = replace(tensor, axes=(*tensor.axes, which), body=part_at(body, which.index))
                self._elements[tensor] = lambda at: pair(both.at([*at, ZERO]), both.at([*at, ONE]))
            case _ if element := self._product(tensor, split):
                self._elements[tensor] = element
            case Op("complex", (first, second)):
                real_at, imag_at = _element(tensor, first), _element(tensor, second)
                self._elements[tensor] = lambda at: pair(real_at(at), imag_at(at))

    def whole(self, tensor: Tensor) -> Tensor:
        """With its parts side by side, as in memory."""
        if not is_complex(tensor.dtype):
            return self._real[tensor]
        axes = (*tensor.axes, part_axis())
        body = _side_by_side(self._elements[tensor](_place(tensor.axes)), axes[-1])
        whole = replace(tensor, axes=axes, body=body)
        is_stored_so = isinstance(body, Load) and list(body.place) == _place(axes)
        if isinstance(body, Load) and is_stored_so and body.tensor.shape == whole.shape:
            return body.tensor
        return whole

    def steps_for(self, step: Step) -> list[Step]:
        if isinstance(step, Update) and is_complex(step.value.dtype):
            return self._updates(step.target, step.value)

        def renewed(field: object) -> object:
            if isinstance(field, tuple):
                return tuple(map(renewed, field))
            return self._real[field] if isinstance(field, Tensor) else field

        fields: dict[str, Step] = vars(step)
        return [type(step)(*(renewed(fields[name]) for name in getattr(step, "__match_args__", ())))]

    def _updates(self, target: Read, value: Tensor) -> list[Step]:
        dtype = part_type(value.dtype)

        def at(which: Index) -> Read:
            return Read(target.buffer, target.offset + which * dtype.itemsize, dtype)

        if not value.axes:  # two scalars can stay in registers
            real, imag = (replace(value, body=part) for part in parts(self._elements[value](())))
            return [Update(at(ZERO), real), Update(at(ONE), imag)]
        which = part_axis()
        body = _side_by_side(self._elements[value](_place(value.axes)), which)
        return [Update(at(which.index), replace(value, axes=(*value.axes, which), body=body))]

    def _product(self, tensor: Tensor, split: Callable[[Expr], Expr | None]) -> Element | None:
        if not isinstance(total := tensor.body, Reduce):
            return None
        factors = self._factors.get(rewrite(total.body, after=split))
        return as_real_product(tensor, total, factors) if factors else None

    def _split(self, source: str, expr: Expr) -> Expr | None:
        """Its operands are split already."""
        if isinstance(expr, Load):
            return self._elements[expr.tensor](expr.place)
        if not any(is_complex(each.dtype) for each in (expr, *expr.parts)):
            return None
        match expr:
            case Const() | Op("complex"):
                return pair(*parts(expr))
            case Read(buffer, offset, dtype):
                half = part_type(dtype)
                return pair(Read(buffer, offset, half), Read(buffer, offset + half.itemsize, half))
            case Guard(index, below, above):
                return _partwise(functools.partial(guard, index), below, above)
            case Reduce("add", over, term):
                return self._sum(over, term)
            case Scan() if expr.operation == "add":
                return _partwise(lambda term: expr.mapped(lambda _: term, lambda index: index), expr.body)
            case Op("cast", (number,), dtype):
                return pair(*parts(expr)) if is_complex(dtype) else parts(number)[0].cast(dtype)
            case Op("part", (number, Position(which))):
                return part_at(number, which)
            case Op("select", (test, first, second)):
                return _partwise(functools.partial(op, "select", test), first, second)
            case Op("mul", (left, right)):
                self._factors[result := pairs.product(left, right)] = left, right
                return result
            case Op(name, operands) if name in _OPERATIONS:
                return _OPERATIONS[name](*operands)
        raise UnsupportedError(
            f"This use of complex numbers can't be compiled.\n  {source}\nWork on .real and .imag."
        )

    def _sum(self, over: Sequence[Axis], term: Expr) -> Expr:
        """A real factor leaves out two of a product's four sums."""
        if term not in self._factors:
            return _partwise(functools.partial(reduce, "add", over), term)
        (a, b), (c, d) = map(parts, self._factors[term])
        is_short = 0 < (product(axis.extent for axis in over).value or 0) <= WRITTEN_OUT
        zero: Expr = const(0, a.dtype)

        def total(*products: tuple[Expr, Expr]) -> Expr:
            needed = [(x, y) for x, y in products if not (is_zero(x) or is_zero(y))] or products[:1]
            if is_short:
                terms = (
                    [substitute(side, at) for side in sides] for at in every_place(over) for sides in needed
                )
                return functools.reduce(lambda rest, sides: op("muladd", *sides, rest), terms, zero)
            return reduce("add", over, functools.reduce(operator.add, (x * y for x, y in needed)))

        return pair(total((a, c), (b, d if is_zero(d) else -d)), total((a, d), (b, c)))


def _element(tensor: Tensor, part: Expr) -> Element:
    """A zero stays in sight, so that a product can tell a real factor. A view needs no tensor of its own."""
    if isinstance(part, Const):
        return lambda _: part
    if isinstance(part, Load) and not part.parts:
        return lambda at: substitute(part, dict(zip(tensor.axes, at, strict=True)))
    return replace(tensor, body=part).at


def _partwise(build: Callable[..., Expr], *numbers: Expr) -> Expr:
    return pair(*map(build, *map(parts, numbers)))


def _compared(name: str, joined: str, left: Expr, right: Expr) -> Expr:
    return op(joined, *map(functools.partial(op, name), parts(left), parts(right)))


_OPERATIONS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(_partwise, functools.partial(op, name)) for name in ("add", "sub", "neg")},
    "real": lambda number: parts(number)[0],
    "imag": lambda number: parts(number)[1],
    "div": pairs.quotient,
    "eq": functools.partial(_compared, "eq", "and"),
    "ne": functools.partial(_compared, "ne", "or"),
}
