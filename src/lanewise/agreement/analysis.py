"""A running error analysis: the interval of each element of a traced program's results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.agreement.elementwise import flushed, operate
from lanewise.agreement.folds import in_any_order, running
from lanewise.agreement.interval import Interval, anything, between, exactly, hull
from lanewise.agreement.liberties import Liberties
from lanewise.agreement.sums import Summation, float_sum, integer_sum
from lanewise.agreement.terms import SCALINGS, as_rough_factor, is_bounded, multiplied_out, reached, slack_of
from lanewise.ir import ops
from lanewise.ir.evaluate import Scope, State, Values
from lanewise.ir.expr import Computed, Const, Expr, Guard, Load, Op, Position, Read, Reduce, Reorder, Scan
from lanewise.ir.index import Axis
from lanewise.ir.program import Program
from lanewise.ir.types import DType, bfloat16, is_float
from lanewise.ir.walk import tensors


def intervals(program: Program, inputs: Sequence[Any], liberties: Liberties) -> list[Interval]:
    """The program has no run-time sizes, and passes its checks."""
    state = _State(program, inputs, liberties)
    with np.errstate(all="ignore"):
        for tensor in tensors(program.results):
            found = _Scope(state, {}, np.True_).within(tensor.axes).value(tensor.body)
            state.computed[tensor] = found.moved(partial(np.broadcast_to, shape=state.shape(tensor.axes)))
    return [state.computed[tensor] for tensor in program.results]


def has_intervals(program: Program) -> bool:
    """A sort works on its operand's bits, of which an interval says nothing."""
    return program.is_pure and not any(isinstance(each.body, Reorder) for each in tensors(program.results))


def float_types(program: Program) -> set[DType]:
    roots = [*program.results, *(tensor for step in program.steps for tensor in step.tensors)]
    return {expr.dtype for expr in reached([t.body for t in roots]) if is_float(expr.dtype)}


class _State(State[Interval]):
    def __init__(self, program: Program, inputs: Sequence[Any], liberties: Liberties) -> None:
        super().__init__(program, inputs, {})
        self.liberties = liberties
        self.multiplied_out = multiplied_out([tensor.body for tensor in program.results])


class _Scope(Scope[Interval]):
    state: _State
    _chosen: dict[Expr, Values]  # an end of each index from data

    def value(self, expr: Expr) -> Interval:
        if expr not in self._values:
            found = self._over_indices(expr)
            self._values[expr] = flushed(found) if expr.dtype in self.state.liberties.flushed else found
        return self._values[expr]

    def _over_indices(self, expr: Expr) -> Interval:
        """An index from data that may have two values reads either. With more, it may read anything."""
        atoms = [atom for index in expr.indices for atom in index.atoms() if isinstance(atom, Computed)]
        indices = {atom.value: self.value(atom.value) for atom in atoms}
        found = []
        for ends in itertools.product(
            *([x.low] if x.is_exact else [x.low, x.high] for x in indices.values())
        ):
            self._chosen = dict(zip(indices, ends, strict=True))
            found.append(self._compute(expr))
        result = hull(found)
        for index in indices.values():
            if not isinstance(expr, Position):
                result = result.unless(index.high - index.low > 1, anything(expr.dtype))
        return result

    def _from_data(self, index: Expr) -> Values:
        return self._chosen[index]

    def _compute(self, expr: Expr) -> Interval:
        match expr:
            case Const(number, dtype):
                return exactly(np.array(number, dtype))
            case Position(index):
                return exactly(self._index(index))
            case Read(buffer, offset, dtype):
                return exactly(self._read(buffer, self._index(offset), dtype))
            case Load(tensor, place):
                indices = [self._index(at) for at in place]
                return self.state.computed[tensor].moved(lambda part: self._pick(tensor.name, part, indices))
            case Op(name, operands, dtype):
                values = [self.value(operand) for operand in operands]
                result = operate(name, values, dtype, self.state.liberties)
                if not is_float(dtype):
                    return result
                if name in ("mul", "div"):
                    values = list(map(self._as_factor, values))
                is_multiplied_out = expr in self.state.multiplied_out
                return result._replace(
                    slack=slack_of(expr, values, result, is_multiplied_out=is_multiplied_out)
                )
            case Guard(index, below, above, dtype):
                negative = self._index(index) < 0
                sides = self._only(negative).value(below), self._only(~negative).value(above)
                return operate("select", [exactly(negative), *sides], dtype, self.state.liberties)
            case Reduce("add", over, body):
                return self._sum(over, body)
            case Reduce("max" | "min" as operation, over, body):
                return self._extreme(operation, over, body)
            case Reduce(operation, over, body):
                terms = self.within(over).value(body)
                return in_any_order(operation, terms, self.state.shape(over), self.rank, self.state.liberties)
            case Scan(along, body, _, "add"):
                return self._scan(along, body)
            case Scan(along, body, _, operation):
                return running(operation, self.value(body), self.positions[along].shape, self.state.liberties)
        raise TypeError(f"{type(expr).__name__} isn't part of a traced program")

    def _as_factor(self, x: Interval) -> Interval:
        return as_rough_factor(x) if self.state.liberties.arithmetic else x

    def _sum(self, over: Sequence[Axis], body: Expr) -> Interval:
        """A product's factors stay apart, so that this takes no more memory than NumPy does."""
        inner, extents = self.within(over), self.state.shape(over)

        def total(a: Values, b: Values) -> Values:
            a, b = (each.reshape((1,) * (inner.rank - each.ndim) + each.shape) for each in (a, b))
            a = np.broadcast_to(a, extents + a.shape[len(over) :])
            labels = list(range(inner.rank))
            return np.asarray(np.einsum(a, labels, b, labels, labels[len(over) :], optimize=b.size > 1))

        how = Summation(total, tuple(range(-inner.rank, -self.rank)), math.prod(extents))
        if isinstance(body, Op) and body.name == "mul":
            return self._summed(how, body, *(self._as_factor(inner.value(x)) for x in body.operands))
        return self._summed(how, body, inner.value(body), exactly(np.ones((), body.dtype)))

    def _scan(self, along: Axis, body: Expr) -> Interval:
        positions, terms = self.positions[along], self.value(body)

        def total(a: Values, b: Values) -> Values:
            products = np.broadcast_arrays(a * b, positions)[0]
            return np.cumsum(products, -positions.ndim, products.dtype)

        how = Summation(total, (-positions.ndim,), positions.size)
        sums = self._summed(how, body, terms, exactly(np.ones((), body.dtype)))
        if not is_float(body.dtype):
            return sums
        # Unlike a sum it starts from its first term, so zeros keep their sign.
        zeros = between(*(total(end, np.ones((), body.dtype)) for end in (terms.low, terms.high)))
        return sums.unless((sums.magnitude == 0) & ~sums.nan, zeros)

    def _summed(self, how: Summation, body: Expr, a: Interval, b: Interval) -> Interval:
        if not is_float(body.dtype):
            return integer_sum(how, a, b)
        factors = reached([body], SCALINGS)
        has_product = any(isinstance(part, Op) and part.name in ("mul", "div") for part in factors)
        flushes = body.dtype in self.state.liberties.flushed or any(
            is_bounded(each) if has_product else each.dtype == bfloat16 for each in factors
        )
        result = float_sum(how, a, b, self.state.liberties, flushes=flushes)
        if not self.state.multiplied_out.isdisjoint(
            factors
        ):  # its two integer sums may overflow opposite ways
            result = result._replace(nan=result.nan | np.isinf(result.magnitude))
        if not (has_product or self.state.liberties.arithmetic):
            return result
        # A scale that leaves the sum gives a zero its sign.
        return between(np.where(result.low == 0, -np.zeros((), body.dtype), result.low), *result[1:])

    def _extreme(self, operation: str, over: Sequence[Axis], body: Expr) -> Interval:
        inner, axes = self.within(over), tuple(range(len(over)))
        terms, zero = inner.value(body), np.zeros((), body.dtype)
        shape = np.broadcast_shapes(*(p.shape for p in terms[:3]), self.state.shape(over) + (1,) * self.rank)

        def across(name: str, part: Values) -> Values:
            start = np.array(ops.identity(name, part.dtype), part.dtype)[()]
            ufunc = np.maximum if name == "max" else np.minimum
            return np.asarray(ufunc.reduce(np.broadcast_to(part, shape), axes, initial=start))

        low, high = across(operation, terms.low), across(operation, terms.high)
        match body:
            case Op("select", (Op("or" | "eq") as is_extreme, place, Const())) if operation == "min":
                # The tracer's argmax or argmin: one of the places that may hold the extreme does.
                last = across("max", np.where(inner.value(is_extreme).high, inner.value(place).high, zero))
                high = np.minimum(high, last)
        if is_float(body.dtype):  # Which of two zeros wins depends on the order.
            low = np.where(low == 0, np.where(across("max", terms.holds(-zero)), -zero, zero), low)
            high = np.where(high == 0, np.where(across("max", terms.holds(zero)), zero, -zero), high)
        return between(low, high, across("max", terms.nan))
