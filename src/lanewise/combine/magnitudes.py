"""The sizes that a float expression can have, which show where a product may be reassociated."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import ref

import ml_dtypes
import numpy as np

from lanewise.combine.ranges import magnitude, table_of, value_range
from lanewise.ir.expr import Const, Expr, Guard, Op, PartialReduce, Read, Reduce
from lanewise.ir.index import Axis, interval, product
from lanewise.ir.types import DType, is_float
from lanewise.ir.walk import nodes

finfo: Callable[[DType], Any] = ml_dtypes.finfo
MOST_TERMS = 2**48  # of a sum whose length isn't known: days of work for one result


class Exponents(NamedTuple):
    """Each finite value is a multiple of 2**low, and at most 2**high in size."""

    low: int
    high: int

    def within(self, other: "Exponents") -> bool:
        return other.low <= self.low and self.high < other.high


_known: dict[ref[Expr], Exponents] = {}


def exponents(expr: Expr) -> Exponents:
    if ref(expr) not in _known:
        for part in nodes(expr, into=lambda part: is_float(part.dtype) and ref(part) not in _known):
            if ref(part) not in _known:  # parts come first, so a long chain never recurses
                _known[ref(part, _known.pop)] = _rounded(part)
    return _known[ref(expr)]


def is_exact_in(expr: Expr, dtype: DType) -> bool:
    """Whether `dtype` holds each of its values."""
    found = exponents(expr)
    return found.within(_of_type(dtype)) and found.high - found.low <= finfo(dtype).nmant + 1


def stays_in_range(factors: Iterable[Expr], over: Sequence[Axis], dtype: DType) -> bool:
    """Whether no product of some of these, nor its sum, can overflow or lose bits to underflow."""
    found = list(map(exponents, factors))
    low, high = sum(min(each.low, 0) for each in found), sum(max(each.high, 0) for each in found)
    return _summed(Exponents(low, high), over).within(_of_type(dtype))


def _of_type(dtype: DType) -> Exponents:
    facts = finfo(dtype)
    return Exponents(facts.minexp - facts.nmant, facts.maxexp)


def _bits_to_count(count: int) -> int:
    return max(count - 1, 0).bit_length()


def _summed(term: Exponents, over: Sequence[Axis]) -> Exponents:
    count = min(interval(product(axis.extent for axis in over))[1], MOST_TERMS)
    return Exponents(term.low, term.high + _bits_to_count(int(count)))


def _of_numbers(numbers: Iterable[float]) -> Exponents:
    ratios = [abs(number).as_integer_ratio() for number in numbers if number and math.isfinite(number)]
    lows = ((top & -top).bit_length() - bottom.bit_length() for top, bottom in ratios)
    highs = (_bits_to_count(top) - _bits_to_count(bottom) for top, bottom in ratios)
    return Exponents(min(lows, default=0), max(highs, default=0))


def _rounded(expr: Expr) -> Exponents:
    if not is_float(expr.dtype):
        return Exponents(0, _bits_to_count(magnitude(value_range(expr))))
    widest = _of_type(expr.dtype)
    low, high = _before_rounding(expr) or widest
    return Exponents(max(low, widest.low), min(high, widest.high))


def _before_rounding(expr: Expr) -> Exponents | None:
    match expr:
        case Const(value):
            return _of_numbers([value])
        case Read() if (table := table_of(expr)) is not None and table.size <= 256:
            return _of_numbers(table.astype(np.float64).ravel().tolist())
        case Op("cast" | "narrow" | "neg" | "abs", (source,)):
            return exponents(source)
        case Op("mul", (a, b)):
            return _multiplied(a, b)
        case Op("div", (a, b), dtype):
            top, bottom = exponents(a), exponents(b)
            return Exponents(top.low - bottom.high - finfo(dtype).nmant, top.high - bottom.low)
        case Op("add" | "sub", (a, b)):
            low, high = _either(a, b)
            return Exponents(low, high + 1)
        case Op("min" | "max" | "select", (*_, a, b)) | Guard(_, a, b):
            return _either(a, b)
        case Reduce("add", over, body):
            return _summed(exponents(body), over)
        case PartialReduce(over, a, b):
            return _summed(_multiplied(a, b), over)
    return None


def _multiplied(a: Expr, b: Expr) -> Exponents:
    first, second = exponents(a), exponents(b)
    return Exponents(first.low + second.low, first.high + second.high)


def _either(a: Expr, b: Expr) -> Exponents:
    first, second = exponents(a), exponents(b)
    return Exponents(min(first.low, second.low), max(first.high, second.high))
