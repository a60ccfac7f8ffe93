"""Bringing other spellings of a block format to the one that the planners take: a sum of scaled dots."""

import numpy as np

from lanewise.combine.magnitudes import stays_in_range
from lanewise.combine.ranges import may_wrap, table_of
from lanewise.combine.reductions import as_integer, factors_of, has_reduction, product_of, summed
from lanewise.combine.rules import Rules
from lanewise.ir.expr import Buffer, Expr, Op, PartialReduce, Read, op
from lanewise.ir.index import as_index
from lanewise.ir.types import DType, bits, int8, is_float
from lanewise.ir.walk import nodes

RULES = rule = Rules()

FINEST_STEP = 8  # a table's values may be multiples of as little as 2**-8


@rule(PartialReduce)
def flatten_super_blocks(node: PartialReduce) -> Expr | None:
    """sum[b](d * sum[s](scale * dot)) -> sum[b, s](d * scale * dot)"""
    match _sums_and_scales(node):
        case [only], scales if inner := _sum_of_dots(only, node.dtype):
            over, factors = (*node.over, *inner.over), [inner.a, inner.b, *scales]
            if not (scales and is_float(inner.dtype)) or stays_in_range(factors, over, node.dtype):
                return summed(over, factors, node.dtype)
    return None


@rule(PartialReduce)
def separate_super_blocks(node: PartialReduce) -> Expr | None:
    """sum((x - y) * z) -> sum(x * z) - sum(y * z), where x and y are scaled integer sums."""
    match _sums_and_scales(node):
        case [Op("add" | "sub" as name, terms, dtype) as both], scales if dtype == node.dtype:
            is_exact = not any(part.binds and is_float(part.dtype) for part in nodes(both))
            if is_exact and any(_sum_of_dots(part, dtype) for x in terms for part in factors_of(x, dtype)):
                return op(name, *(summed(node.over, [term, *scales], dtype) for term in terms))
    return None


def _sums_and_scales(node: PartialReduce) -> tuple[list[Expr], list[Expr]]:
    factors = [factor for side in node.parts for factor in factors_of(side, node.dtype)]
    sums = [factor for factor in factors if has_reduction(factor)]
    return sums, [factor for factor in factors if factor not in sums]


def _sum_of_dots(factor: Expr, accumulator: DType) -> PartialReduce | None:
    """The sum of sums that `factor` is, if its terms could be added in `accumulator` instead."""
    inner = factor
    if (
        isinstance(factor, Op)
        and factor.name == "cast"
        and is_float(factor.dtype)
        and bits(factor.dtype) > 16
    ):
        inner = factor.operands[0]
    if not isinstance(inner, PartialReduce) or not any(map(has_reduction, inner.parts)):
        return None
    is_same = inner.dtype == accumulator or (not is_float(inner.dtype) and not may_wrap(inner))
    return inner if is_same else None


@rule(PartialReduce)
def look_up_integers(node: PartialReduce) -> Expr | None:
    """sum(TABLE[i] * x) -> sum(int8(4 * TABLE)[i] * x) / 4, for a table of quarters, say."""
    if not is_float(node.dtype):
        return None
    sides = [factors_of(side, node.dtype) for side in node.parts]
    for side in sides:
        for place, factor in enumerate(side):
            others = (other for each in sides for other in each if other is not factor)
            if (found := _in_steps(factor)) and all(map(_is_whole, others)):
                side[place], step = found
                a, b = (product_of(each, node.dtype) for each in sides)
                return PartialReduce(node.over, a, b, node.dtype) * step
    return None


def _is_whole(factor: Expr) -> bool:
    """Beside other floats, a table of floats saves converting."""
    return not is_float(factor.dtype) or as_integer(factor) is not None or _in_steps(factor) is not None


def _in_steps(factor: Expr) -> tuple[Read, float] | None:
    """A look-up of floats by data, as a look-up of int8 and the power of two that those count."""
    if not (isinstance(factor, Read) and factor.parts and is_float(factor.dtype)):
        return None
    table, entry = table_of(factor), factor.offset // factor.dtype.itemsize
    if table is None or entry * factor.dtype.itemsize != factor.offset:
        return None
    values = table.astype(np.float64)
    for step in (0.5**power for power in range(FINEST_STEP + 1)):
        if ((-128 * step <= values) & (values <= 127 * step)).all() and not (values % step).any():
            steps = Buffer(factor.buffer.name, as_index(table.size), True, (values / step).astype(int8))
            return Read(steps, entry, int8), step
    return None
