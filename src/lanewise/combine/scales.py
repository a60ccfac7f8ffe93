"""Taking scales and zero points out of sums.

In floats, a scale leaves only a sum that can't overflow or underflow without it, and a zero point only one
that is then an exact sum of integers. `approx` lets both leave any sum.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from lanewise.combine.magnitudes import exponents, stays_in_range
from lanewise.combine.ranges import magnitude, may_wrap, narrowest, value_range
from lanewise.combine.reductions import (
    SMALLEST_BLOCK,
    as_integer,
    carries_over,
    count_of,
    divisor_of,
    factors_of,
    has_reduction,
    is_one,
    plain_sum,
    product_of,
)
from lanewise.combine.rules import Rules
from lanewise.ir.expr import Expr, Op, PartialReduce, const, op, position
from lanewise.ir.index import Axis, at_least, product
from lanewise.ir.node import by_age
from lanewise.ir.types import DType, bits, int32, is_float, is_integer


def rules(*, approx: bool) -> Rules:
    rule = Rules()
    for each in factor_out_invariants, regroup_factors, distribute_zero_point:
        rule(PartialReduce)(partial(each, approx=approx))
    rule(PartialReduce)(nest_blocks)
    return rule


def factor_out_invariants(node: PartialReduce, *, approx: bool) -> Expr | None:
    """sum(s * x * y) -> s * sum(x * y)"""
    over, dtype = node.over, node.dtype
    sides = [_parted(side, node) for side in node.parts]
    varying, scales = [rest for rest, _ in sides if rest], [scale for _, own in sides for scale in own]
    if not scales:
        return None
    groups = [scales] if approx or not is_float(dtype) else _in_safe_order(scales, [*chain(*varying)], node)
    if not groups:
        return None
    a, b = [*(product_of(side, dtype) for side in varying), *[const(1, dtype)] * 2][:2]
    total = PartialReduce(over, a, b, dtype) if varying else count_of(over, dtype)
    scaled = product_of([total, *(product_of(group, dtype) for group in groups)], dtype)
    if not is_float(dtype):
        return scaled
    # A sum is never -0.0, and an empty one is 0 even if its scale is NaN.
    count = product(axis.extent for axis in over)
    return (scaled if at_least(count, 1) else op("select", position(count) > 0, scaled, 0)) + 0


def _in_safe_order(scales: list[Expr], varying: list[Expr], node: PartialReduce) -> list[list[Expr]]:
    """The groups of scales to multiply the sum by, one after another. Empty if they have to stay inside."""
    if not stays_in_range(varying, node.over, node.dtype):
        return []
    bounded: list[Expr] = []
    others: list[Expr] = []
    for scale in scales:
        is_bounded = stays_in_range([*varying, *bounded, scale], node.over, node.dtype)
        (bounded if is_bounded else others).append(scale)
    # Two that have no bounds are multiplied first, as they were in each term but for the integers.
    others.sort(key=lambda scale: divisor_of(scale) is not None)
    return (
        [group for group in (bounded, others) if group]
        if len(others) <= 1 + all(map(_is_whole, varying))
        else []
    )


def _is_whole(factor: Expr) -> bool:
    return exponents(factor).low >= 0


def regroup_factors(node: PartialReduce, *, approx: bool) -> Expr | None:
    """sum((x[m, k] * w[n, k]) * s[k]) -> sum((x * s) * w), which is a product of two matrices."""
    factors = [factor for side in node.parts for factor in factors_of(side, node.dtype)]
    if len(factors) < 3 or any(map(has_reduction, factors)):
        return None
    if is_float(node.dtype) and not approx and not stays_in_range(factors, (), node.dtype):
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


def distribute_zero_point(node: PartialReduce, *, approx: bool) -> Expr | None:
    """sum((x - p) * y) -> sum(x * y) - p * sum(y), so that x can stay narrow. Scales go to both parts."""
    over, dtype = node.over, node.dtype
    for side, other in (node.a, node.b), (node.b, node.a):
        (varying, scales), (others, other_scales) = (_parted(each, node) for each in (side, other))
        parts = _zero_point(varying[0], over, dtype) if len(varying) == 1 else None
        if parts is None or has_reduction(other):
            continue
        name, value, shift = parts
        unscaled = product_of(others, dtype) if other_scales else other
        if is_float(dtype):
            if _may_cancel(varying[0], unscaled) or not (approx or _is_quantised(other, over, dtype)):
                continue
            if not approx:
                value, shift = _centred(name, value, shift)
        value = product_of([value.cast(varying[0].dtype), *scales], dtype if scales else varying[0].dtype)
        step = product_of([shift, *scales], dtype) * product_of(other_scales, dtype)
        correction = plain_sum(over, unscaled, dtype) * step
        a, b = (value, other) if side is node.a else (other, value)
        return op(name, PartialReduce(over, a, b, dtype), correction)
    return None


def _parted(side: Expr, node: PartialReduce) -> tuple[list[Expr], list[Expr]]:
    """The factors that vary in the sum, and those that don't."""
    factors = factors_of(side, node.dtype)
    scales = [factor for factor in factors if factor.axes.isdisjoint(node.over)]
    return [factor for factor in factors if factor not in scales], scales


def _centred(name: str, value: Expr, shift: Expr) -> tuple[Expr, Expr]:
    """Moves the whole part of a zero point into the integers. What is left is too small to cancel them."""
    whole = as_integer(value)
    if whole is None or _is_whole(shift):
        return value, shift
    low, high = value_range(whole)
    low, high = (low, high) if name == "sub" else (-high, -low)
    nearest = op("min", op("max", op("rint", shift), low), high).cast(int32)
    return op(name, whole, nearest), shift - nearest.cast(shift.dtype)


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
        case Op("add" | "sub" as name, (x, y)) if carries_over(expr, dtype):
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
