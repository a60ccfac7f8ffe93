"""NumPy's elementwise functions. NumPy picks the types, and a row of `UFUNCS` builds one element."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir.expr import Const, Expr, const, op
from lanewise.ir.failures import DomainError
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.powers import exact_power
from lanewise.ir.types import (
    DType,
    bfloat16,
    bits,
    boolean,
    float32,
    float64,
    int64,
    is_float,
    is_integer,
    is_signed,
    limits,
    uint8,
)
from lanewise.trace import traps
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.elements import checked_dtype, convert, to_bits, unsigned
from lanewise.trace.operands import as_array, deliver, elementwise, sample
from lanewise.trace.python import larger, smaller
from lanewise.trace.representation import (
    copysign,
    fraction,
    frexp,
    in_float32,
    ldexp,
    nextafter,
    sign_mask,
    spacing,
)
from lanewise.trace.scalars import Number, is_python_number, python_type
from lanewise.trace.source import located
from lanewise.trace.table import FUNCTIONS, call, implements, is_traced

Build: TypeAlias = Callable[..., Expr]


def _op(name: str, on_bool: str = "") -> Build:
    return lambda *operands: op(on_bool if on_bool and operands[0].dtype == boolean else name, *operands)


def _on_floats(name: str) -> Build:
    return lambda x: op(name, x) if is_float(x.dtype) else x


def _logical(name: str) -> Build:
    return lambda a, b: op(name, convert(a, boolean), convert(b, boolean))


def _comparison(name: str, *, swap: bool = False) -> Build:
    def compare(a: Expr, b: Expr) -> Expr:
        if swap:
            a, b = b, a
        if a.dtype == b.dtype:
            return op(name, a.cast(uint8), b.cast(uint8)) if a.dtype == boolean else op(name, a, b)
        # int64 against uint64, which NumPy compares exactly.
        signed, if_negative = (a, (-1, 0)) if is_signed(a.dtype) else (b, (0, -1))
        answer = const(OPERATIONS[name].meaning(*if_negative), boolean)
        return op("select", signed < 0, answer, op(name, to_bits(a), to_bits(b)))

    return compare


def _shift(name: str) -> Build:
    def shift(x: Expr, count: Expr) -> Expr:
        width = bits(x.dtype)
        beyond = x >> width - 1 if name == "shr" and is_signed(x.dtype) else const(0, x.dtype)
        if isinstance(count, Const):
            return op(name, x, count) if 0 <= count.value < width else beyond
        return op("select", to_bits(count) < width, op(name, x, count), beyond)

    return shift


def _absolute(x: Expr) -> Expr:
    return x if x.dtype.kind in "bu" else op("abs", x)


def _sign(x: Expr) -> Expr:
    if is_float(x.dtype):
        zero_or_nan = x if x.dtype == bfloat16 else op("abs", x)
        return op("select", x > 0, 1, op("select", x < 0, -1, zero_or_nan))
    return op("min", op("max", x, -1) if is_signed(x.dtype) else x, 1)


def _classify(test: Build, *, of_integers: bool) -> Build:
    return lambda x: test(x) if is_float(x.dtype) else const(of_integers, boolean)


def _ignoring_nan(name: str) -> Build:
    return lambda a, b: op("select", op("ne", a, a), b, op("select", op("ne", b, b), a, op(name, a, b)))


def _power(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, Const):
        if is_integer(base.dtype) and exponent.value < 0:
            raise ValueError("NumPy doesn't raise integers to negative powers.")
        if (exact := exact_power(base, exponent.value)) is not None:
            return exact
    return op("pow", base, exponent)


def _float_power(base: Expr, exponent: Expr) -> Expr:
    """Unlike `np.power`, it keeps C's rules at an exponent of 0.5."""
    is_root = op("eq", exponent, 0.5) & (op("eq", base, 0) | op("eq", base, -math.inf))
    return _power(op("select", is_root, op("abs", base), base), exponent)


def _log_of_sum(exponential: str, scale: float) -> Build:
    """`scale` takes a natural logarithm to the base of `exponential`."""

    def build(a: Expr, b: Expr) -> Expr:
        rest = op("log1p", op(exponential, -op("abs", a - b))) * scale
        return op("max", a, b) + op("select", op("eq", a, b), math.log(2) * scale, rest)

    return in_float32(build)


def _scaled(numerator: float, denominator: float) -> Build:
    return in_float32(lambda x: x * float(x.dtype.type(numerator) / x.dtype.type(denominator)))


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    return op("select", x > 0, 1, op("select", x < 0, 0, op("select", op("eq", x, 0), at_zero, x)))


def _reciprocal(x: Expr) -> Expr:
    return 1 / x if is_float(x.dtype) else op("select", op("eq", _absolute(x), 1), x, 0)


COMPARISONS: dict[np.ufunc, Build] = {
    np.equal: _comparison("eq"),
    np.not_equal: _comparison("ne"),
    np.less: _comparison("lt"),
    np.less_equal: _comparison("le"),
    np.greater: _comparison("lt", swap=True),
    np.greater_equal: _comparison("le", swap=True),
}

UFUNCS: dict[np.ufunc, Build] = {
    **COMPARISONS,
    np.add: _op("add", on_bool="or"),
    np.subtract: _op("sub"),
    np.multiply: _op("mul", on_bool="and"),
    np.divide: _op("div"),
    np.floor_divide: _op("floordiv"),
    np.remainder: _op("mod"),
    np.fmod: _op("fmod"),
    np.power: _power,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.negative: _op("neg"),
    np.positive: lambda x: x,
    np.absolute: _absolute,
    np.fabs: _absolute,
    np.sign: _sign,
    np.signbit: lambda x: to_bits(x) >= sign_mask(x.dtype),
    np.copysign: copysign,
    np.maximum: _op("max", on_bool="or"),
    np.minimum: _op("min", on_bool="and"),
    np.fmax: _ignoring_nan("max"),
    np.fmin: _ignoring_nan("min"),
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: lambda x: ~convert(x, boolean),
    np.bitwise_and: _op("and"),
    np.bitwise_or: _op("or"),
    np.bitwise_xor: _op("xor"),
    np.invert: lambda x: ~x,
    np.left_shift: _shift("shl"),
    np.right_shift: _shift("shr"),
    np.bitwise_count: lambda x: op("popcount", _absolute(x).bitcast(unsigned(x.dtype))).cast(uint8),
    np.isnan: _classify(lambda x: op("ne", x, x), of_integers=False),
    np.isinf: _classify(lambda x: op("eq", op("abs", x), math.inf), of_integers=False),
    np.isfinite: _classify(lambda x: op("abs", x) < math.inf, of_integers=True),
    np.rint: _on_floats("rint"),
    np.floor: _on_floats("floor"),
    np.ceil: _on_floats("ceil"),
    np.trunc: _on_floats("trunc"),
    np.sqrt: _op("sqrt"),
    np.exp: _op("exp"),
    np.exp2: _op("exp2"),
    np.log: _op("log"),
    np.log2: _op("log2"),
    np.log1p: _op("log1p"),
    np.sin: _op("sin"),
    np.cos: _op("cos"),
    np.tan: _op("tan"),
    np.arcsin: _op("asin"),
    np.arccos: _op("acos"),
    np.arctan: _op("atan"),
    np.arctan2: _op("atan2"),
    np.sinh: _op("sinh"),
    np.cosh: _op("cosh"),
    np.tanh: _op("tanh"),
    np.arcsinh: _op("asinh"),
    np.arccosh: _op("acosh"),
    np.arctanh: _op("atanh"),
    np.expm1: _op("expm1"),
    np.log10: _op("log10"),
    np.cbrt: _op("cbrt"),
    np.hypot: _op("hypot"),
    np.float_power: _float_power,
    np.logaddexp: _log_of_sum("exp", 1),
    np.logaddexp2: _log_of_sum("exp2", math.log2(math.e)),
    **dict.fromkeys((np.deg2rad, np.radians), _scaled(math.pi, 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), _scaled(180, math.pi)),
    np.heaviside: _heaviside,
    np.conjugate: lambda x: x,
    np.ldexp: in_float32(ldexp),
    np.nextafter: nextafter,
    np.spacing: spacing,
}

WITH_TWO_RESULTS: dict[np.ufunc, tuple[Build, Build]] = {
    np.divmod: (_op("floordiv"), _op("mod")),
    np.modf: (fraction, _op("trunc")),
    np.frexp: (in_float32(lambda x: frexp(x)[0]), in_float32(lambda x: frexp(x)[1])),
}


def loop_types(
    ufunc: np.ufunc, items: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
) -> list[DType]:
    """The types that NumPy converts the operands to."""
    weak = [is_python_number(item) and python_type(item) is not bool for item in items]
    kinds = [
        python_type(item) if is_weak and not (all(weak) and dtype is None) else np.asarray(sample(item)).dtype
        for item, is_weak in zip(items, weak, strict=True)
    ]
    signature = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    try:
        resolved = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)
    except TypeError as error:
        raise ArgumentError(located(f"np.{ufunc.__name__} doesn't take these types.", str(error))) from None
    return [checked_dtype(kind) for kind in resolved[: ufunc.nin]]


def _exact_comparison_type(item: Any, dtype: DType) -> DType:
    """NumPy compares an integer array with any Python int, even one that its type can't hold."""
    if not (is_integer(dtype) and is_python_number(item)):
        return dtype
    if isinstance(item, Number):
        return int64
    low, high = limits(dtype)
    return dtype if low <= item <= high else np.result_type(item)


def _is_beyond_64_bits(item: Any) -> bool:
    return type(item) is int and not -(2**63) <= item < 2**64


def _apply(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    subok: bool = True,
) -> Any:
    items = [item if is_python_number(item) else as_array(item) for item in operands[: ufunc.nin]]
    outs = outputs_of(ufunc, operands, out)
    dtypes = loop_types(ufunc, items, dtype, casting)
    if ufunc in COMPARISONS and is_integer(dtypes[0]) and any(map(_is_beyond_64_bits, items)):
        items = [
            (math.inf if item > 0 else -math.inf) if _is_beyond_64_bits(item) else item for item in items
        ]
        dtypes = [float32] * 2
    elif ufunc in COMPARISONS:
        exact = list(map(_exact_comparison_type, items, dtypes))
        if exact != dtypes:
            dtypes = [kind if kind == np.uint64 else int64 for kind in exact]
    elif dtype is None and outs[0] is None and ufunc is not np.float_power:
        traps.check_promotion(items, dtypes[0])
    mask = mask_of(where)
    if ufunc is np.power and is_signed(dtypes[1]) and is_traced(items[1]):
        faulty = as_array(items[1]) < 0
        problem = "An integer is raised to a negative power."
        check_none(faulty if mask is None else faulty & mask, problem, DomainError)
    builds = WITH_TWO_RESULTS.get(ufunc) or [UFUNCS[ufunc]]
    results = [elementwise(ufunc.__name__, build, items, dtypes) for build in builds]
    results = [deliver_where(*pair, mask, casting) for pair in zip(results, outs, strict=True)]
    return tuple(results) if ufunc.nout > 1 else results[0]


FUNCTIONS.update({ufunc: functools.partial(_apply, ufunc) for ufunc in [*UFUNCS, *WITH_TWO_RESULTS]})


def outputs_of(ufunc: np.ufunc, operands: Sequence[Any], out: Any) -> list[Any]:
    """An array or None for each result, given by position or by keyword."""
    given = list(operands[ufunc.nin :])
    if not ufunc.nin <= len(operands) <= ufunc.nargs or (given and out is not None):
        raise TypeError(f"It takes {ufunc.nin} operands, and up to {ufunc.nout} arrays for its results.")
    if out is not None:
        given = list(out) if isinstance(out, tuple) else [out]
        if len(given) != ufunc.nout:
            raise ValueError("Its `out` needs one entry for each result.")
    if any(each is not None and (isinstance(each, Number) or as_array(each).scalar) for each in given):
        raise TypeError("Its `out` must be an array.")
    return given + [None] * (ufunc.nout - len(given))


def mask_of(where: Any) -> Array | None:
    """For a `where=` keyword. None if it takes everything."""
    if where is True:
        return None
    mask = as_array(where)
    return (
        mask if mask.dtype == boolean else mask.astype(boolean, casting="unsafe" if mask.scalar else "safe")
    )


def deliver_where(result: Array, out: Any, mask: Array | None, casting: Any) -> Array:
    """Outside the mask `out` stays as it is. Without one, NumPy leaves anything there."""
    if mask is not None:
        kind = result.dtype if out is None else as_array(out).dtype
        if np.can_cast(result.dtype, kind, casting):
            kept = False if out is None else out
            result = elementwise("where", _op("select"), [mask, result, kept], [boolean, kind, kind])
    return deliver(result, out, casting)


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return where(condition, *choices) if choices else call(np.nonzero, condition)


def where(condition: Any, *choices: Any) -> Array:
    if len(choices) != 2:
        raise ValueError("It takes both choices, or neither.")
    dtype = checked_dtype(np.where(True, *map(sample, choices)).dtype)
    traps.check_promotion(choices, dtype)
    result = elementwise("where", _op("select"), [condition, *choices], [boolean, dtype, dtype])
    result.scalar = False
    return result


@implements(np.clip)
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    array = as_array(a)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    dtype = checked_dtype(np.clip(sample(array), sample(low), sample(high)).dtype)
    result = array
    for bound, ufunc, tighter, end in ((low, np.maximum, larger, 0), (high, np.minimum, smaller, 1)):
        if bound is not None:
            if is_python_number(bound) and is_integer(dtype):  # NumPy ignores one beyond the type's range
                limit = limits(dtype)[end]
                bound = tighter(bound, smaller(limit, limits(int64)[1]) if is_traced(bound) else limit)
            # Of two zeros x86 keeps the second, and NumPy's clip the array's.
            pair = [bound, result] if is_float(dtype) else [result, bound]
            result = elementwise("clip", UFUNCS[ufunc], pair, [dtype, dtype])
    return deliver(array.copy() if result is array else result, out)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: Any = None) -> Array:
    array, digits = as_array(a), operator.index(decimals)
    dtype = checked_dtype(np.round(sample(array), digits).dtype)
    scale = 10.0 ** abs(digits)

    def rounded(x: Expr) -> Expr:
        if digits >= 0 and is_integer(dtype):
            return x
        if digits == 0:
            return op("rint", x)
        x = x if is_float(dtype) else x.cast(float64)
        return (op("rint", x * scale) / scale if digits > 0 else op("rint", x / scale) * scale).cast(dtype)

    return deliver(elementwise("round", rounded, [array], [dtype]), out)


def erf(x: Any) -> Any:
    """The error function of each element. The result has the type that `np.tanh` would give."""
    if is_traced(x):
        return call(erf, x)
    values = np.asarray(x)
    dtype = np.tanh.resolve_dtypes((values.dtype, None))[-1]
    return OPERATIONS["erf"].meaning(values.astype(float64, casting="same_kind")).astype(dtype)[()]


@implements(erf)
def _erf(x: Any) -> Array:
    return elementwise("erf", _op("erf"), [x], loop_types(np.tanh, [x]))
