"""Each elementwise operation, on intervals."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.agreement.interval import (
    Interval,
    anything,
    between,
    exactly,
    hull,
    info,
    is_nan,
    rounded,
    ulp,
    widest,
)
from lanewise.agreement.liberties import Liberties
from lanewise.ir import ops
from lanewise.ir.evaluate import Values
from lanewise.ir.types import DType, bits, float64, is_float, is_integer, limits

MATH = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "pow", "cbrt", "hypot"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
)
# Where a function's domain ends, but for 0.
EDGES = {"log1p": (-1.0,), "acosh": (1.0,), **dict.fromkeys(("asin", "acos", "atanh"), (-1.0, 1.0))}
CONVERSIONS = ("cast", "narrow")
# These are monotonic in each operand on either side of zero, so long as no integer wraps.
MONOTONIC = {
    *("add", "sub", "mul", "div", "neg", "abs", "sqrt", "min", "max", "rint", "floor", "ceil", "trunc"),
    *("eq", "ne", "lt", "le", "shr", "bitcast", *CONVERSIONS, *MATH),
}


def operate(name: str, operands: Sequence[Interval], dtype: DType, liberties: Liberties) -> Interval:
    """An operand that is passed twice has one value."""
    if name == "select":
        condition, chosen, other = operands
        return hull(_selected(end, chosen, other) for end in _turning_points(name, condition))
    if name == "muladd":
        return operate("add", [_unrounded(operands[:2], dtype, liberties), operands[2]], dtype, liberties)
    error = error_of(name, liberties) if is_float(dtype) else 0

    def at(values: Sequence[Values]) -> Interval:
        return _near(name, values, dtype, error) if error else _exact(name, values, dtype, liberties)

    result = hull(map(at, _corners(name, operands)))
    if not all(operand.is_exact for operand in operands):
        result = _with_the_inside(name, operands, result)
    if name == "bitcast":  # A NaN's sign and payload are free.
        result = result.unless(operands[0].nan, anything(dtype))
    if is_float(dtype) and liberties.arithmetic and name in ("add", "sub", "mul", "div"):
        result = _approximated(name, operands, result, liberties.arithmetic)
    return result


def _unrounded(factors: Sequence[Interval], dtype: DType, liberties: Liberties) -> Interval:
    """A product that may be fused into a sum."""
    product, far = operate("mul", factors, dtype, liberties), np.array(np.inf, dtype)
    wider = between(np.nextafter(product.low, -far), np.nextafter(product.high, far), product.nan)
    is_zero = (factors[0].magnitude == 0) | (factors[1].magnitude == 0)
    return wider.unless(is_zero, product).unless(np.isinf(product.magnitude), anything(dtype))


def flushed(x: Interval) -> Interval:
    """Where it may be subnormal it may be zero too."""
    tiny, zero = info(x.dtype).tiny, np.zeros((), x.dtype)
    above, below = (x.low < tiny) & (x.high > 0), (x.high > -tiny) & (x.low < 0)
    return hull([x, x.unless(above, exactly(zero)), x.unless(below, exactly(-zero))])


def error_of(name: str, liberties: Liberties) -> float:
    return (
        liberties.math if name in MATH else {"div": liberties.division, "sqrt": liberties.root}.get(name, 0)
    )


def _selected(condition: Values, chosen: Interval, other: Interval) -> Interval:
    return between(*(np.where(condition, *pair) for pair in zip(chosen, other, strict=True)))


def _corners(name: str, operands: Sequence[Interval]) -> Iterator[list[Values]]:
    distinct = {id(operand): operand for operand in operands}
    for corner in itertools.product(*(_turning_points(name, operand) for operand in distinct.values())):
        chosen = dict(zip(distinct, corner, strict=True))
        yield [chosen[id(operand)] for operand in operands]


def _turning_points(name: str, x: Interval) -> Iterator[Values]:
    yield x.low
    if x.is_exact:
        return
    yield x.high
    points = (0.0, -0.0, np.nan, *EDGES.get(name, ())) if is_float(x.dtype) else (0,)
    for point in (np.array(each, x.dtype) for each in points):
        if (inside := x.holds(point)).any():
            yield np.where(inside, point, x.low)


def _exact(name: str, values: Sequence[Values], dtype: DType, liberties: Liberties) -> Interval:
    result = exactly(ops.apply(name, list(values), dtype))
    if name in ("min", "max") and is_float(dtype):  # Which of two zeros wins depends on the machine.
        a, b = values
        return (
            result.unless(a == b, hull([exactly(a), exactly(b)])) if np.any((a == 0) & (b == 0)) else result
        )
    if name in CONVERSIONS and liberties.numpy_sums_in and is_float(values[0].dtype) and is_integer(dtype):
        (low, high), whole = limits(dtype), np.trunc(values[0].astype(float64))
        return result.unless(~((whole >= low) & (whole < float(high + 1))), anything(dtype))
    return result


def _near(name: str, values: Sequence[Values], dtype: DType, error: float) -> Interval:
    """Within `error` ULP of the true result, and of its sign. Zeros and infinities are exact."""
    wide = [value.astype(float64) if name in ("erf", "erfc") else widest(value) for value in values]
    true = np.asarray(ops.OPERATIONS[name].meaning(*wide), widest(values[0]).dtype)
    reach = np.where(true == 0, 0, (error - 0.5) * ulp(true, dtype))  # Rounding adds the other half.
    ends = np.maximum(np.abs(true) - reach, 0), np.abs(true) + reach
    return hull(exactly(rounded(np.copysign(end, true), dtype)) for end in ends)


def _with_the_inside(name: str, operands: Sequence[Interval], corners: Interval) -> Interval:
    """Adds the results that lie beyond those at the operands' turning points."""
    x, y, dtype = operands[0], operands[-1], corners.dtype
    if name in ("eq", "ne"):
        may_equal = (x.low <= y.high) & (y.low <= x.high)
        return hull([corners, corners.unless(may_equal, exactly(name == "eq"))])
    if name in ("sin", "cos"):  # Their slopes are at most 1.
        width = np.where(x.is_open, widest(x.high) - widest(x.low), 0)
        low = np.fmax(widest(corners.low) - width / 2, np.fmin(widest(corners.low), -1 - 4 * info(dtype).eps))
        high = np.fmin(
            widest(corners.high) + width / 2, np.fmax(widest(corners.high), 1 + 4 * info(dtype).eps)
        )
        return corners.unless(x.is_open, between(rounded(low, dtype), rounded(high, dtype), corners.nan))
    if name in ("and", "or") and is_integer(dtype):
        (a, b), (c, d) = _bit_bounds(x), _bit_bounds(y)
        low, high = ops.apply(name, [a, c], dtype), ops.apply(name, [b, d], dtype)
        return between(low, high).unless(low > high, anything(dtype))
    return corners.unless(_escapes(name, operands, corners), anything(dtype))


def _escapes(name: str, operands: Sequence[Interval], corners: Interval) -> Any:
    """Where the operation isn't monotonic between the turning points."""
    x, y, dtype = operands[0], operands[-1], corners.dtype
    has_inside = _has_inside(x) | _has_inside(y)
    if name not in MONOTONIC or (name == "pow" and is_integer(dtype)):
        return has_inside
    if name == "tan":  # It may pass a pole.
        low, high = widest(x.low), widest(x.high)
        return has_inside & (~(high - low < 3) | (np.tan(low) > np.tan(high)))
    if name == "pow":
        return y.is_open & (x.low <= 0)
    if name == "bitcast":
        sign = [end.view(f"i{dtype.itemsize}") < 0 for end in (x.low, x.high)]
        return (sign[0] != sign[1]) & has_inside | x.is_open & corners.nan
    if is_integer(dtype) and name in ("add", "sub", "mul", "neg", "abs", *CONVERSIONS):
        meaning = np.positive if name in CONVERSIONS else ops.OPERATIONS[name].meaning
        return has_inside & _wraps(meaning, operands, dtype)
    return False


def _has_inside(x: Interval) -> Any:
    return x.is_open if is_float(x.dtype) else widest(x.high) - widest(x.low) > 1


def _wraps(meaning: Callable[..., Any], operands: Sequence[Interval], dtype: DType) -> Any:
    """Whether the results at the ends are in different turns round an integer type."""
    if is_float(operands[0].dtype):
        return False
    turns = [
        np.floor(
            (meaning(*(end.astype(np.longdouble) for end in corner)) - limits(dtype)[0]) / 2.0 ** bits(dtype)
        )
        for corner in _corners("", operands)
    ]
    return np.any([turn != turns[0] for turn in np.broadcast_arrays(*turns)], axis=0)


def _bit_bounds(x: Interval) -> tuple[Values, Values]:
    """The bits that are set in all of its values, and those that may be set in any."""
    unsure: Any = x.low ^ x.high
    for step in range(bits(x.dtype).bit_length() - 1):
        unsure = unsure | unsure >> (1 << step)
    return np.asarray(x.low & ~unsure), np.asarray(x.low | unsure)


def _approximated(name: str, operands: Sequence[Interval], result: Interval, error: float) -> Interval:
    (x, y), dtype = operands, result.dtype
    size = np.fmax(x.magnitude, y.magnitude) if name in ("add", "sub") else result.magnitude
    reach = error * ulp(size, dtype)
    low, high = widest(result.low) - reach, widest(result.high) + reach
    wider = between(rounded(low, dtype), rounded(high, dtype), result.nan)
    # Fused or reordered, an operation that overflows or is invalid may do neither, or the other.
    is_invalid = result.nan & ~(x.nan | y.nan)
    overflows = np.isinf(result.magnitude) & np.isfinite(x.magnitude) & np.isfinite(y.magnitude)
    wider = wider.unless(is_invalid | overflows, anything(dtype))
    if name != "div":
        return wider
    tiny = float(info(dtype).tiny)  # It may multiply by the reciprocal.
    is_extreme = (y.low < tiny) & (y.high > -tiny) & (y.magnitude > 0) | (y.magnitude > 1 / tiny)
    return wider.unless(is_extreme & ~is_nan(y.low), anything(dtype))
