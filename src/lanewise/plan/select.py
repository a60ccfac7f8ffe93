"""Choosing an instruction for a partial reduction, and making its operands fit."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TypeAlias

from lanewise.combine import simplify
from lanewise.combine.ranges import fits, magnitude, narrowest, products, value_range
from lanewise.combine.reductions import as_integer, count_of, is_one, plain_sum
from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, MapExpr, MapIndex, Op, PartialReduce, const
from lanewise.ir.node import node
from lanewise.ir.types import HALVES, DType, bits, int16, int32, is_float, limits, uint8
from lanewise.isa import INSTRUCTIONS, Instruction, MatrixInstruction, file_of
from lanewise.plan.rates import Extents, filled
from lanewise.plan.sizes import positions

MOST_RIVALS = 2

Rivals: TypeAlias = tuple[tuple[str, float], ...]  # the next cheapest instructions, and how many times dearer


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
    """One way to use an instruction: `a - a_bias` and `b - b_bias` are in range for it."""

    instruction: Instruction
    a: Expr
    b: Expr
    a_bias: int = 0
    b_bias: int = 0
    run: int | None = None
    cycles: float = 0  # for each product


def pair_adder(narrow: Instruction) -> Instruction:
    """The instruction that, given ones, adds neighbouring lanes of an int16 accumulator into int32."""
    wanted = narrow.arch, narrow.width, (int16, int16), 2
    return next(
        instruction
        for instruction in INSTRUCTIONS
        if (instruction.arch, instruction.width, instruction.operands, instruction.depth) == wanted
    )


def select(
    reduction: PartialReduce,
    instructions: Iterable[Instruction],
    *,
    sum_is_free: Callable[[Expr], bool] = lambda _: False,
    whole_lanes: bool = False,
) -> Expr:
    """`reduction` as the cheapest `Dot` with its corrections, or unchanged where no instruction fits.

    With `whole_lanes`, it is a contraction of columns `a` by rows `b`, and each lane has a sum of its own.
    """
    ranked = Use(reduction, extents_of(reduction) if whole_lanes else None, sum_is_free).ranked(instructions)
    return selected(reduction, ranked[0], ranked) if ranked else reduction


def extents_of(product: PartialReduce) -> Extents:
    """Of columns `a` by rows `b`."""
    height, width = (positions(product.axes - side.axes) for side in product.parts)
    return Extents(height, width, positions(product.over))


def selected(reduction: PartialReduce, best: Fit, ranked: Sequence[Fit]) -> Expr:
    kinds: dict[object, tuple[str, float]] = {}
    for fit in (best, *ranked):
        instruction = fit.instruction  # its other signs and widths would tell the user nothing
        kinds.setdefault(
            (file_of(instruction), instruction.lane_map, instruction.depth, instruction.scalable),
            (instruction.signature, round(fit.cycles / best.cycles, 2)),
        )
    return _apply(best, reduction, tuple(kinds.values())[1 : 1 + MOST_RIVALS])


@frozen
class Use:
    reduction: PartialReduce
    extents: Extents | None  # if it is a contraction
    sum_is_free: Callable[[Expr], bool]
    longest_int16_run: int = 1

    def ranked(self, instructions: Iterable[Instruction]) -> list[Fit]:
        """The cheapest first."""
        found = (fit for instruction in instructions for fit in _fits(self.reduction, instruction))
        return sorted((replace(fit, cycles=self._cycles(fit)) for fit in found), key=attrgetter("cycles"))

    def _cycles(self, fit: Fit) -> float:
        instruction = fit.instruction
        run = min(
            fit.run or math.inf, self.longest_int16_run if instruction.accumulator == int16 else math.inf
        )
        cycles = instruction.cost + USUAL.flush / run + USUAL.preparation * self._preparations(fit)
        each = cycles * (1 + self._corrections(fit)) / self._products(instruction) / instruction.speed
        return each + (self.extents.overhead(instruction) if self.extents else 0)

    def _shared_by(self, side: Expr) -> int:
        if self.extents and side is self.reduction.a:
            return self.extents.height
        return positions(self.reduction.axes - side.axes)

    def _products(self, instruction: Instruction) -> float:
        """The useful ones, in one use."""
        if self.extents:
            return self.extents.products_per_use(instruction)
        step = instruction.width // bits(instruction.accumulator) * instruction.depth
        share = filled(self.reduction.over[-1].extent.value or step, step)
        return step * (1 if share == 1 else share * USUAL.masked_speed)

    def _preparations(self, fit: Fit) -> float:
        """The other instructions that each use needs."""
        instruction = fit.instruction
        sides = zip((fit.a, fit.b), instruction.operands, strict=True)
        extended = [side for side, wanted in sides if side.axes and _least_bits(side) < bits(wanted)]
        if self.extents is None:
            differences = any(isinstance(side, Op) and side.name == "absdiff" for side in (fit.a, fit.b))
            return len(extended) + (differences and instruction.pairing != "distance")
        columns = self.reduction.a
        spread = instruction.by_element and fit.a is not columns and not file_of(instruction)
        return (columns in extended) / min(self.extents.height, USUAL.tile_rows) + spread / USUAL.tile_rows

    def _corrections(self, fit: Fit) -> float:
        """The work of undoing the biases, as a share of the whole."""
        summed = [other for bias, other in [(fit.a_bias, fit.b), (fit.b_bias, fit.a)] if bias]
        costly = [other for other in summed if not (is_one(other) or self.sum_is_free(other))]
        return 0.01 * len(summed) + sum(1 / self._shared_by(other) for other in costly)


def _least_bits(side: Expr) -> int:
    return bits(side.dtype if is_float(side.dtype) else narrowest(value_range(side)))


def _fits(reduction: PartialReduce, instruction: Instruction) -> Iterator[Fit]:
    if is_float(reduction.dtype) != is_float(instruction.accumulator) or instruction.pairing in (
        "negated product",
        "second",
    ):
        return
    swapped = reduction.b, reduction.a
    # A contraction's rows go down a matrix unit's tiles, and the units have every pair of signs.
    for a, b in (
        [swapped] if isinstance(instruction, MatrixInstruction) else [(reduction.a, reduction.b), swapped]
    ):
        fit = (
            _fit_floats(instruction, a, b, reduction.dtype)
            if is_float(instruction.accumulator)
            else _fit_integers(instruction, a, b, reduction.dtype)
        )
        if fit is not None:
            yield fit


def _fit_floats(instruction: Instruction, a: Expr, b: Expr, dtype: DType) -> Fit | None:
    if file_of(instruction):  # which is worth narrowing for
        a, b = map(_narrowed, (a, b), instruction.operands)
    takes = all(
        wanted in (side.dtype, dtype) for side, wanted in zip((a, b), instruction.operands, strict=True)
    )
    return (
        Fit(instruction, a, b)
        if takes and instruction.accumulator == dtype and not (is_one(a) or is_one(b))
        else None
    )


def _narrowed(side: Expr, wanted: DType) -> Expr:
    """A 16-bit float holds any byte exactly."""
    whole = as_integer(side) if wanted in HALVES and side.dtype != wanted else None
    return whole.cast(wanted) if whole is not None and _least_bits(whole) == 8 else side


def _fit_integers(instruction: Instruction, a: Expr, b: Expr, dtype: DType) -> Fit | None:
    a_bias, b_bias = (
        _bias(value_range(side), wanted) for side, wanted in zip((a, b), instruction.operands, strict=True)
    )
    if a_bias is None or b_bias is None or bits(instruction.operands[0]) >= bits(dtype):
        return None
    if (instruction.pairing != "product" and not is_one(b)) or (
        instruction.accumulator == int16 and dtype != int32
    ):
        return None
    if bits(instruction.accumulator) >= bits(dtype):
        return Fit(instruction, a, b, a_bias, b_bias)
    (a_low, a_high), (b_low, b_high) = value_range(a), value_range(b)
    largest = magnitude(products((a_low - a_bias, a_high - a_bias), (b_low - b_bias, b_high - b_bias)))
    # One step that fits also proves that a saturating instruction doesn't saturate.
    run = limits(instruction.accumulator)[1] // max(largest * instruction.depth, 1)
    shortest = USUAL.shortest_run if isinstance(instruction, MatrixInstruction) else 1
    return Fit(instruction, a, b, a_bias, b_bias, run) if run >= shortest else None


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
