"""Finding the partial reduction in a sum, however it was spelled."""

from collections.abc import Sequence
from functools import reduce as fold
from operator import mul

from lanewise.combine.arithmetic import byte_distance, unwidened, widens
from lanewise.combine.axes import split_at_division
from lanewise.combine.ranges import fits, magnitude, may_wrap, narrowest, value_range
from lanewise.combine.rules import Rules
from lanewise.ir.expr import Const, Expr, Guard, Op, PartialReduce, Reduce, const, guard, op, position, reduce
from lanewise.ir.index import Axis, product
from lanewise.ir.node import by_age
from lanewise.ir.types import DType, bits, int32, int64, is_float, is_integer
from lanewise.ir.walk import nodes, substitute

RULES = rule = Rules()

SMALLEST_BLOCK = 16  # elements; a scale that changes more often is cheaper to multiply in
EXACT_IN_FLOAT32 = 1 << 24


def is_one(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value == 1


def has_reduction(*exprs: Expr) -> bool:
    return any(part.binds for part in nodes(*exprs))


def plain_sum(over: Sequence[Axis], value: Expr, dtype: DType) -> Expr:
    return PartialReduce(tuple(over), value, const(1, dtype), dtype)


def summed(over: Sequence[Axis], factors: list[Expr], dtype: DType) -> Expr:
    return plain_sum(over, product_of(factors, dtype), dtype)


def count_of(over: Sequence[Axis], dtype: DType) -> Expr:
    return position(product(axis.extent for axis in over)).cast(dtype)


@rule(Guard)
def guard_whole_blocks(node: Guard) -> Expr | None:
    """32*block + i - 64 < 0 -> block - 2 < 0, where i < 32, so that a sum over i meets no guard."""
    steps = {step.value for axis in node.index.axes if (step := node.index.stride(axis)) is not None}
    for size in sorted((step for step in steps if step and step >= SMALLEST_BLOCK), reverse=True):
        coarse = node.index // size
        if set(coarse.atoms()) < set(node.index.atoms()):
            return guard(coarse, node.below, node.above)
    return None


@rule(Reduce)
def split_reshaped_axis(node: Reduce) -> Expr | None:
    if change := split_at_division(node.over, node.body):
        return reduce(node.operation, change[0], substitute(node.body, change[1]))
    return None


@rule(Reduce)
def sum_is_product_with_ones(node: Reduce) -> Expr | None:
    """Integer sums wrap, so int32 serves for every narrower type, and signed for unsigned."""
    if node.operation != "add":
        return None
    dtype = node.dtype if is_float(node.dtype) else int64 if bits(node.dtype) == 64 else int32
    return plain_sum(node.over, node.body, dtype).cast(node.dtype)


@rule(PartialReduce)
def fold_extension(node: PartialReduce) -> Expr | None:
    def source(side: Expr) -> Expr:
        match side:
            case Op("cast", (inner,)) if is_integer(inner.dtype) and is_integer(side.dtype):
                return inner if widens(side) or bits(side.dtype) >= bits(node.dtype) else side
        return unwidened(side)

    a, b = source(node.a), source(node.b)
    return None if a is node.a and b is node.b else PartialReduce(node.over, a, b, node.dtype)


@rule(PartialReduce)
def fold_multiply(node: PartialReduce) -> Expr | None:
    """partial_reduce(x * y, 1) -> partial_reduce(x, y)"""
    match node:
        case PartialReduce(over, Op("mul", (x, y)), Const(1), dtype) if _carries_over(node.a, dtype):
            return PartialReduce(over, x, y, dtype)
    return None


@rule(PartialReduce)
def narrow_accumulator(node: PartialReduce) -> Expr | None:
    if node.dtype == int64 and fits(value_range(node), int32):
        return PartialReduce(node.over, node.a, node.b, int32).cast(int64)
    return None


@rule(PartialReduce)
def factor_out_invariants(node: PartialReduce) -> Expr | None:
    """sum(s * x * y) -> s * sum(x * y)"""
    sides = [factors_of(side, node.dtype) for side in (node.a, node.b)]
    scales = [factor for side in sides for factor in side if factor.axes.isdisjoint(node.over)]
    if not scales:
        return None
    varying = [rest for side in sides if (rest := [factor for factor in side if factor not in scales])]
    a, b = [*(product_of(side, node.dtype) for side in varying), *[const(1, node.dtype)] * 2][:2]
    total = PartialReduce(node.over, a, b, node.dtype) if varying else count_of(node.over, node.dtype)
    return total * product_of(scales, node.dtype)


@rule(PartialReduce)
def regroup_factors(node: PartialReduce) -> Expr | None:
    """sum((x[m, k] * w[n, k]) * s[k]) -> sum((x * s) * w), which is a product of two matrices."""
    factors = [factor for side in node.parts for factor in factors_of(side, node.dtype)]
    if len(factors) < 3 or any(map(has_reduction, factors)):
        return None

    def spread(*sides: Sequence[Expr]) -> list[int]:
        free = (set[Axis]().union(*(each.axes for each in side)).difference(node.over) for side in sides)
        return sorted(map(len, free), reverse=True)

    splits = [
        ([each for each in factors if axis not in each.axes], [each for each in factors if axis in each.axes])
        for axis in sorted(node.axes, key=by_age, reverse=True)
    ]
    best = min(splits, key=lambda split: spread(*split), default=None)
    if best is None or spread(*best)[0] >= spread([node.a], [node.b])[0]:
        return None
    return PartialReduce(
        node.over, product_of(best[0], node.dtype), product_of(best[1], node.dtype), node.dtype
    )


@rule(PartialReduce)
def sum_integers_exactly(node: PartialReduce) -> Expr | None:
    """sum(float(x) * float(y)) -> float(sum(x * y)), for small integers."""
    if not is_float(node.dtype):
        return None
    a, b = as_integer(node.a), as_integer(node.b)
    if (
        a is None
        or b is None
        or not all(bits(narrowest(value_range(side))) == 8 for side in map(_unshifted, (a, b)))
    ):
        return None
    return PartialReduce(node.over, a, b, int64).cast(node.dtype)


@rule(PartialReduce)
def square_differences_as_bytes(node: PartialReduce) -> Expr | None:
    """sum((x - y)**2) -> sum(|x - y|**2), or sum(x*x) - 2 sum(x*y) + sum(y*y) between every two rows."""
    match node:
        case PartialReduce(over, Op("sub", (x, y), kind) as a, b, dtype) if a is b and is_integer(kind):
            distance = byte_distance(x, y)
            if distance is None or may_wrap(a):
                return None
            if x.axes <= y.axes or y.axes <= x.axes:
                return PartialReduce(over, distance, distance, dtype)
            xx, xy, yy = (PartialReduce(over, *pair, dtype) for pair in [(x, x), (x, y), (y, y)])
            return xx + yy - xy * 2
    return None


@rule(PartialReduce)
def distribute_zero_point(node: PartialReduce) -> Expr | None:
    """sum((x - p) * y) -> sum(x * y) - p * sum(y), so that x can stay narrow."""
    for side, other in (node.a, node.b), (node.b, node.a):
        parts = _zero_point(side, node.over, node.dtype)
        if parts is None or has_reduction(other) or (is_float(node.dtype) and _may_cancel(side, other)):
            continue
        name, value, shift = parts
        value = value.cast(side.dtype)
        correction = plain_sum(node.over, other, node.dtype) * shift.cast(node.dtype)
        a, b = (value, other) if side is node.a else (other, value)
        return op(name, PartialReduce(node.over, a, b, node.dtype), correction)
    return None


@rule(PartialReduce)
def nest_blocks(node: PartialReduce) -> Expr | None:
    """Sum within blocks first, where a scale or a zero point holds still."""
    if has_reduction(node.a) or has_reduction(node.b):
        return None
    for start in range(1, len(node.over)):
        outer, inner = node.over[:start], node.over[start:]
        if (product(axis.extent for axis in inner).value or 0) < SMALLEST_BLOCK:
            continue
        sides = [side for side in (node.a, node.b) if not side.axes.isdisjoint(inner)]
        factors = [factor for side in sides for factor in factors_of(side, node.dtype)]
        steady = [factor for factor in factors if factor.axes.isdisjoint(inner)]
        steady += [parts[2] for factor in factors if (parts := _zero_point(factor, inner, node.dtype))]
        if any(not value.axes.isdisjoint(outer) for value in steady) and _all_steady(factors, inner, node):
            return plain_sum(outer, PartialReduce(inner, node.a, node.b, node.dtype), node.dtype)
    return None


def _all_steady(factors: list[Expr], inner: tuple[Axis, ...], node: PartialReduce) -> bool:
    """False when a smaller block would hold one more scale still, as a sub-block of a super-block does."""
    smaller = inner[1:]
    if (product(axis.extent for axis in smaller).value or 0) < SMALLEST_BLOCK:
        return True
    scales = [part for factor in factors for part in _scales(factor, smaller, node.dtype)]
    return all(scale.axes.isdisjoint(inner) for scale in scales)


def _scales(factor: Expr, over: tuple[Axis, ...], dtype: DType) -> list[Expr]:
    if factor.axes.isdisjoint(over):
        return [factor]
    parts = _zero_point(factor, over, dtype)
    if parts is None:
        return []
    return [parts[2], *(part for part in factors_of(parts[1], dtype) if part.axes.isdisjoint(over))]


def _carries_over(expr: Expr, accumulator: DType) -> bool:
    """Whether doing this operation in the accumulator's type instead gives the same total."""
    return is_float(expr.dtype) or bits(expr.dtype) >= bits(accumulator) or not may_wrap(expr)


def factors_of(expr: Expr, accumulator: DType, depth: int = 6) -> list[Expr]:
    match unwidened(expr):
        case Op("mul", operands) as whole if depth and _carries_over(whole, accumulator):
            return [factor for operand in operands for factor in factors_of(operand, accumulator, depth - 1)]
        case factor:
            return [] if is_one(factor) else [factor]


def product_of(factors: list[Expr], dtype: DType) -> Expr:
    return fold(mul, (factor.cast(dtype) for factor in factors)) if factors else const(1, dtype)


def as_integer(expr: Expr, depth: int = 4) -> Expr | None:
    """The int32 expression that a float expression equals exactly."""
    found: Expr | None = None
    match unwidened(expr):
        case Const(value) if abs(value) <= EXACT_IN_FLOAT32 and value == int(value):
            found = const(value, int32)
        case Op("cast", (source,), dtype) if not is_float(source.dtype):
            exact_below = EXACT_IN_FLOAT32 if bits(dtype) > 16 else 256
            found = source.cast(int32) if magnitude(value_range(source)) <= exact_below else None
        case Op("add" | "sub" | "mul" as name, (x, y)) if depth:
            left, right = as_integer(x, depth - 1), as_integer(y, depth - 1)
            found = None if left is None or right is None else op(name, left, right)
    return found if found is not None and magnitude(value_range(found)) <= EXACT_IN_FLOAT32 else None


def _unshifted(expr: Expr) -> Expr:
    match expr:
        case Op("add" | "sub", (value, shift)) if shift.axes < value.axes or not shift.axes:
            return value
    return expr


def _is_quantised(expr: Expr, over: Sequence[Axis], dtype: DType) -> bool:
    """Whether what varies in it is one small integer."""
    if is_integer(dtype):
        return bits(narrowest(value_range(expr))) <= 16
    varying = [factor for factor in factors_of(expr, dtype) if not factor.axes.isdisjoint(over)]
    whole = as_integer(varying[0]) if len(varying) == 1 else None
    return whole is not None and bits(narrowest(value_range(whole))) == 8


def _zero_point(expr: Expr, over: Sequence[Axis], dtype: DType) -> tuple[str, Expr, Expr] | None:
    """Take apart `value + shift` or `value - shift`, where the shift doesn't vary."""
    match expr:
        case Op("add" | "sub" as name, (x, y)) if _carries_over(expr, dtype):
            for value, shift in [(x, y), (y, x)] if name == "add" else [(x, y)]:
                if shift.axes.isdisjoint(over) and _is_quantised(value, over, dtype):
                    return name, value, shift
        case Op("cast", (inner,)) if _is_shifted_nibble(expr):
            return _zero_point(inner, over, inner.dtype)
    return None


def _is_shifted_nibble(expr: Expr) -> bool:
    """float(q - zero), where q has 4 bits and the difference would take 8 or more to store."""
    match expr:
        case Op("cast", (Op("sub", (value, zero)) as inner,), dtype) if is_float(dtype) and is_integer(
            inner.dtype
        ):
            is_exact = as_integer(expr) is not None and not may_wrap(inner)
            return is_exact and magnitude(value_range(value)) < 16 and bool(zero.axes)
    return False


def _may_cancel(side: Expr, other: Expr) -> bool:
    """In floats, a variance or a covariance would lose its digits if it were multiplied out."""
    shifted = any(
        isinstance(part, Op) and part.name in ("add", "sub") for part in factors_of(other, side.dtype)
    )
    stays_whole = as_integer(side) is not None and not _is_shifted_nibble(side)
    return is_one(other) or (shifted and as_integer(other) is None) or stays_whole
