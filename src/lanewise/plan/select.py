"""Choosing a row of the instruction table for a partial reduction, and making its operands fit."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import TypeAlias

from lanewise.combine import simplify
from lanewise.combine.ranges import fits, magnitude, narrowest, products, value_range
from lanewise.combine.reductions import count_of, is_one, plain_sum
from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, MapExpr, MapIndex, Op, PartialReduce, const
from lanewise.ir.index import Axis, Index, interval
from lanewise.ir.node import node
from lanewise.ir.types import DType, bits, int16, int32, is_float, limits, uint8
from lanewise.isa import ROWS, Instruction

NOMINAL_SIZE = 1024  # what a run-time size counts as in a cost
FLUSH_COST = 0.6  # cycles to add a narrow accumulator into a wide one
OPERATION_COST = 0.5  # cycles to extend an operand, take a difference or spread a lane
TILE_ROWS = 6  # about as many as share a contraction's columns
STREAMING_BITS = 512  # the usual length
MOST_RIVALS = 2
MASKED_SPEED = 0.9  # so that the narrowest register that holds a short sum is chosen

Rivals: TypeAlias = tuple[tuple[str, float], ...]  # the next cheapest rows, and how many times dearer


@node
class Dot(PartialReduce):
    """A partial reduction whose operands have the types that `instruction` takes, in its order.

    The instruction's accumulator is added into a wider one after at most `run` steps, if that isn't None.
    """

    instruction: Instruction
    run: int | None
    rivals: Rivals

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        a, b = on_expr(self.a), on_expr(self.b)
        return Dot(self.over, a, b, self.dtype, self.instruction, self.run, self.rivals)

    @property
    def operands(self) -> tuple[Expr, Expr]:
        """What goes in the two registers."""
        if self.instruction.pairing != "distance":
            return self.a, self.b
        match self.a:
            case Op("absdiff", (x, y)):
                return x, y
        return self.a, const(0, uint8)


@frozen
class Fit:
    """One way to use a row: `a - a_bias` and `b - b_bias` are in range for it."""

    instruction: Instruction
    a: Expr
    b: Expr
    a_bias: int = 0
    b_bias: int = 0
    run: int | None = None


def nominal(index: Index) -> int:
    most = interval(index)[1]
    return max(int(most), 1) if math.isfinite(most) else NOMINAL_SIZE


def typical(index: Index) -> int:
    """With each run-time size at its nominal value."""
    return index.evaluate(defaultdict(lambda: NOMINAL_SIZE))


def positions(axes: Iterable[Axis]) -> int:
    return math.prod(nominal(axis.extent) for axis in axes)


def pair_adder(narrow: Instruction) -> Instruction:
    """The row that, given ones, adds neighbouring lanes of an int16 accumulator into int32."""
    wanted = narrow.arch, narrow.width, (int16, int16), 2
    return next(row for row in ROWS if (row.arch, row.width, row.operands, row.depth) == wanted)


def select(
    reduction: PartialReduce,
    rows: Iterable[Instruction],
    *,
    longest_int16_run: int,
    sum_is_free: Callable[[Expr], bool],
    whole_lanes: bool = False,
) -> Expr:
    """`reduction` as the cheapest `Dot` with its corrections, or unchanged where no row fits.

    With `whole_lanes`, it is a contraction of columns `a` by rows `b`, and each lane has a sum of its own.
    """
    use = _Use(reduction, longest_int16_run, sum_is_free, whole_lanes)
    ranked = sorted(
        ((use.cost(fit), fit) for row in rows for fit in _fits(reduction, row)), key=itemgetter(0)
    )
    if not ranked:
        return reduction
    (least_cost, best), kinds = ranked[0], dict[object, tuple[str, float]]()
    for cost, fit in ranked:
        row = fit.instruction  # its other signs and widths would tell the user nothing
        kinds.setdefault(
            (row.lane_map, row.depth, row.scalable), (row.signature, round(cost / least_cost, 2))
        )
    return _apply(best, reduction, tuple(kinds.values())[1 : 1 + MOST_RIVALS])


@frozen
class _Use:
    reduction: PartialReduce
    longest_int16_run: int
    sum_is_free: Callable[[Expr], bool]
    whole_lanes: bool

    def cost(self, fit: Fit) -> float:
        """Cycles for each product."""
        row = fit.instruction
        run = min(fit.run or math.inf, self.longest_int16_run if row.accumulator == int16 else math.inf)
        cycles = row.cost + FLUSH_COST / run + OPERATION_COST * self._preparations(fit)
        return cycles * (1 + self._corrections(fit)) / self._products(row) / row.speed

    def _shared_by(self, side: Expr) -> int:
        return positions(self.reduction.axes - side.axes)

    def _products(self, row: Instruction) -> float:
        """The useful ones, in one use."""
        lanes = (STREAMING_BITS if row.is_streaming else row.width) // bits(row.accumulator)
        step = lanes * row.depth
        if not self.whole_lanes:
            length = self.reduction.over[-1].extent.value
            filled = 1 if length is None else _filled(length, step)
            return step * (1 if filled == 1 else filled * MASKED_SPEED)
        height, width = map(self._shared_by, self.reduction.parts)
        if row.is_streaming:
            return step * _filled(width, lanes) * lanes * _filled(height, lanes)
        return step * _filled(height, nominal(row.rows))

    def _preparations(self, fit: Fit) -> float:
        """The other instructions that each use needs."""
        row = fit.instruction
        sides = zip((fit.a, fit.b), row.operands, strict=True)
        extended = [side for side, wanted in sides if side.axes and _least_bits(side) < bits(wanted)]
        if not self.whole_lanes:
            differences = any(isinstance(side, Op) and side.name == "absdiff" for side in (fit.a, fit.b))
            return len(extended) + (differences and row.pairing != "distance")
        columns = self.reduction.a
        spread = row.by_element and fit.a is not columns
        return (columns in extended) / min(self._shared_by(columns), TILE_ROWS) + spread / TILE_ROWS

    def _corrections(self, fit: Fit) -> float:
        """The work of undoing the biases, as a share of the whole."""
        summed = [other for bias, other in [(fit.a_bias, fit.b), (fit.b_bias, fit.a)] if bias]
        costly = [other for other in summed if not (is_one(other) or self.sum_is_free(other))]
        return 0.01 * len(summed) + sum(1 / self._shared_by(other) for other in costly)


def _filled(count: int, step: int) -> float:
    return count / (math.ceil(count / step) * step)


def _least_bits(side: Expr) -> int:
    return bits(side.dtype if is_float(side.dtype) else narrowest(value_range(side)))


def _fits(reduction: PartialReduce, row: Instruction) -> Iterator[Fit]:
    if is_float(reduction.dtype) != is_float(row.accumulator) or row.pairing in ("negated product", "second"):
        return
    swapped = reduction.b, reduction.a
    # A contraction's rows go down ZA's tiles, and SME has every pair of signs.
    for a, b in [swapped] if row.is_streaming else [(reduction.a, reduction.b), swapped]:
        fit = (
            _fit_floats(row, a, b, reduction.dtype)
            if is_float(row.accumulator)
            else _fit_integers(row, a, b, reduction.dtype)
        )
        if fit is not None:
            yield fit


def _fit_floats(row: Instruction, a: Expr, b: Expr, dtype: DType) -> Fit | None:
    takes = all(wanted in (side.dtype, dtype) for side, wanted in zip((a, b), row.operands, strict=True))
    return Fit(row, a, b) if takes and row.accumulator == dtype and not (is_one(a) or is_one(b)) else None


def _fit_integers(row: Instruction, a: Expr, b: Expr, dtype: DType) -> Fit | None:
    a_bias, b_bias = (
        _bias(value_range(side), wanted) for side, wanted in zip((a, b), row.operands, strict=True)
    )
    if a_bias is None or b_bias is None or bits(row.operands[0]) >= bits(dtype):
        return None
    if (row.pairing != "product" and not is_one(b)) or (row.accumulator == int16 and dtype != int32):
        return None
    if bits(row.accumulator) >= bits(dtype):
        return Fit(row, a, b, a_bias, b_bias)
    (a_low, a_high), (b_low, b_high) = value_range(a), value_range(b)
    largest = magnitude(products((a_low - a_bias, a_high - a_bias), (b_low - b_bias, b_high - b_bias)))
    # One step that fits also proves that a saturating instruction doesn't saturate.
    run = limits(row.accumulator)[1] // max(largest * row.depth, 1)
    return Fit(row, a, b, a_bias, b_bias, run) if run and not row.is_streaming else None


def _bias(values: tuple[int, int], dtype: DType) -> int | None:
    for bias in 0, values[0] - limits(dtype)[0]:
        if fits((values[0] - bias, values[1] - bias), dtype):
            return bias
    return None


def _apply(fit: Fit, reduction: PartialReduce, rivals: Rivals) -> Expr:
    """sum(a * b) = sum((a - p) * (b - q)) + p * sum(b) + q * sum(a) - n * p * q"""
    over, dtype = reduction.over, reduction.dtype
    a, b = (
        simplify(side.cast(wanted) - bias if bias else side.cast(wanted))
        for side, bias, wanted in zip(
            (fit.a, fit.b), (fit.a_bias, fit.b_bias), fit.instruction.operands, strict=True
        )
    )
    result: Expr = Dot(over, a, b, dtype, fit.instruction, fit.run, rivals)
    count = count_of(over, dtype)
    for bias, other in (fit.a_bias, fit.b), (fit.b_bias, fit.a):
        if bias:
            result += simplify((count if is_one(other) else plain_sum(over, other, dtype)) * bias)
    if fit.a_bias and fit.b_bias:
        result -= simplify(count * (fit.a_bias * fit.b_bias))
    return result
