"""One run of a traced program on an imagined machine, which rounds its own way where the contract lets it.

Its errors are a function of the values, as a real machine's are, so an iteration can still settle.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.agreement.elementwise import CONVERSIONS, error_of
from lanewise.agreement.interval import info, ulp, widest
from lanewise.agreement.liberties import Liberties
from lanewise.ir import ops
from lanewise.ir.evaluate import MOST_TERMS, Evaluation, Run, Values
from lanewise.ir.expr import Buffer, Expr, Load, Op, Read, Reduce, Scan
from lanewise.ir.index import Axis, Size
from lanewise.ir.program import Program
from lanewise.ir.steps import Label, Step, Update
from lanewise.ir.types import DType, float32, is_float, is_integer

# Each is run twice, with errors of opposite signs.
ORDERS = ("pairwise", "wide", "forward", "backward")
ROUNDED = ("add", "sub", "mul", "div", "sqrt", "muladd", *CONVERSIONS)
SUM_ERROR = 2  # times eps * sum(abs(terms)), and up to twice that, beside what the order does


class UnsettledError(Exception):
    """The run has taken far more steps than the plain one."""


class Machine(Run):
    """With no `order`, it rounds as the evaluator does."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Any],
        sizes: Mapping[Size, int],
        liberties: Liberties,
        rounding: tuple[str | None, int] = (None, 0),
        most_steps: float = math.inf,
    ) -> None:
        super().__init__(program, inputs, sizes)
        self.liberties, (self.order, self.sign), self._most_steps = liberties, rounding, most_steps
        self.loose: set[Expr | Buffer] = set()  # what has come from a sum or a math function
        self.steps = 0
        self.has_overflowed = False  # a product has, which needn't if it is fused into a sum
        self.frees_zeros = False  # the sign of one may have been the machine's choice

    def scope(self) -> Evaluation:
        return _Rounding(self, {}, np.True_) if self.order else super().scope()

    def step(self, step: Step) -> Label | None:
        self.steps += 1
        if self.steps > self._most_steps:
            raise UnsettledError
        label = super().step(step)
        if isinstance(step, Update) and step.value.body in self.loose:
            is_shared = self.program.overlapping and step.target.buffer in self.program.inputs
            self.loose.update(self.program.inputs if is_shared else [step.target.buffer])
        return label

    def moved(self, values: Values, distance: Any, *, by_place: bool = False) -> Values:
        """Each by that, or up to twice that, one way or the other."""
        bits = np.array(values, order="C").view(f"u{values.itemsize}").astype(np.uint64)
        bits = bits + np.arange(bits.size, dtype=np.uint64).reshape(bits.shape) * np.uint64(by_place)
        for _ in range(2 + ORDERS.index(self.order or "")):
            bits = (bits ^ bits >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        share = (bits >> np.uint64(40)) / 2**23 - 1
        error = self.sign * (share + np.copysign(1, share)) * distance
        return np.where(np.isfinite(error) & (error != 0), (values + error).astype(values.dtype), values)


class _Rounding(Evaluation):
    state: Machine

    def _compute(self, expr: Expr) -> Any:
        machine, is_free = self.state, is_float(expr.dtype)
        match expr:
            case Reduce("add", over, body) if is_free:
                result = self._sum(over, body)
            case Scan(along, body, _, "add") if is_free:
                result = self._running_sum(along, body)
            case Reduce("mul", over) if is_free:
                result = self._product(super()._compute(expr), math.prod(machine.shape(over)))
            case Scan(along, _, _, "mul") if is_free:
                result = self._product(super()._compute(expr), self.positions[along])
            case Op():
                result, is_free = self._operated(expr)
            case _:
                result, is_free = super()._compute(expr), False
        kept = (
            [expr.buffer] if isinstance(expr, Read) else [expr.tensor.body] if isinstance(expr, Load) else []
        )
        if is_free or not machine.loose.isdisjoint([*kept, *expr.parts]):
            machine.loose.add(expr)
        is_extreme = isinstance(expr, Reduce | Scan) or (isinstance(expr, Op) and expr.name in ("min", "max"))
        machine.frees_zeros |= is_free or (is_extreme and is_float(expr.dtype))
        if expr.dtype in machine.liberties.flushed and machine.order in ORDERS[2:]:
            return np.where(np.abs(result) < info(expr.dtype).tiny, np.zeros((), expr.dtype), result)
        return result

    def _operated(self, expr: Op) -> tuple[Values, bool]:
        """And whether it is free in itself."""
        machine, name, dtype = self.state, expr.name, expr.dtype
        result, operands = np.asarray(super()._compute(expr)), [self.value(each) for each in expr.operands]
        if name in CONVERSIONS and is_integer(dtype) and machine.liberties.numpy_sums_in:
            return operands[0].astype(dtype), False
        if not is_float(dtype):
            return result, False
        if name == "mul" and not np.isfinite(result).all():
            machine.has_overflowed |= bool(
                (np.isinf(result) & np.isfinite(operands[0]) & np.isfinite(operands[1])).any()
            )
        error = error_of(name, machine.liberties) or (name in ROUNDED) * machine.liberties.arithmetic
        if error:
            return machine.moved(result, error / 2 * ulp(widest(result), dtype) * (result != 0)), True
        if name == "muladd":
            product = widest(np.asarray(operands[0] * operands[1]))
            return machine.moved(result, ulp(product, dtype) * (product != 0)), True
        if name in ROUNDED and not machine.loose.isdisjoint(expr.operands):
            # A small change in an operand is mostly lost in the rounding, and now and then is a whole step.
            wide = [widest(each) if is_float(each.dtype) else each for each in operands]
            exact = wide[0] if name in CONVERSIONS else ops.OPERATIONS[name].meaning(*wide)
            return machine.moved(result, 0.6 * ulp(widest(result), dtype) * (exact != result)), False
        return result, False

    def _sum(self, over: Sequence[Axis], body: Expr) -> Values:
        machine, inner, extents = self.state, self.within(over), self.state.shape(over)
        is_product = isinstance(body, Op) and body.name == "mul"
        a, b = map(inner.value, body.parts) if is_product else (inner.value(body), np.ones((), body.dtype))
        shape = np.broadcast_shapes(a.shape, b.shape, extents + (1,) * self.rank)
        if machine.order in ORDERS[2:] and 0 < math.prod(shape) <= MOST_TERMS:
            terms = np.broadcast_to(np.where((a == 0) | (b == 0), 0, a * b), shape).astype(body.dtype)
            terms = terms.reshape(-1, *shape[len(over) :])[:: 1 if machine.order == "forward" else -1]
            result = np.cumsum(terms, 0, self._accumulator(body.dtype))[-1]
        else:
            kind = np.float64 if machine.order == "wide" else np.promote_types(body.dtype, float32)
            result = self.dot(over, a.astype(kind), b.astype(kind))
        weight = self.dot(over, np.abs(a.astype(float)), np.abs(b.astype(float)))
        return self._summed(np.asarray(result).astype(body.dtype), weight, math.prod(extents), [a, b])

    def _running_sum(self, along: Axis, body: Expr) -> Values:
        positions = self.positions[along]
        terms = np.broadcast_arrays(self.value(body), positions)[0]
        kind = np.longdouble if self.state.order == "wide" else self._accumulator(body.dtype)
        result = np.cumsum(terms.astype(kind), -positions.ndim, kind).astype(body.dtype)
        weight = np.cumsum(np.abs(terms.astype(float)), -positions.ndim)
        return self._summed(result, weight, positions.size, [terms])

    def _accumulator(self, dtype: DType) -> DType:
        own = self.state.liberties.numpy_sums_in
        return dtype if own is None or own.itemsize >= float32.itemsize else own

    def _summed(self, result: Values, weight: Values, count: int, factors: Sequence[Values]) -> Values:
        """`weight` is the sum of the terms' magnitudes. Small whole numbers add up exactly."""
        kind = info(max(result.dtype, float32, key=lambda each: each.itemsize))
        is_exact = all((np.rint(each) == each).all() for each in factors) & (weight * kind.eps <= 1)
        distance = SUM_ERROR * (float(kind.eps) * weight + count * float(kind.smallest_subnormal))
        by_place = self.state.order in ORDERS[1::2]  # equal rows needn't be summed alike
        result = self.state.moved(result, np.where(is_exact | (weight == 0), 0, distance), by_place=by_place)
        if self.state.order == "backward":  # some order overflows
            are_finite = np.isfinite(weight) | all(np.isfinite(each).all() for each in factors)
            is_over = ~(weight <= float(kind.max)) & (are_finite | self.state.has_overflowed)
            return np.where(is_over, np.array(self.state.sign * np.inf, result.dtype), result)
        return result

    def _product(self, result: Any, count: Any) -> Values:
        result = np.asarray(result)
        return self.state.moved(result, np.sqrt(count) * ulp(widest(result), result.dtype) * (result != 0))
