"""Python's `math` and `round`, for run-time numbers. What raises in Python raises here."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Expr, const, op
from lanewise.ir.failures import DomainError, RangeError
from lanewise.ir.types import float64, int64, uint64
from lanewise.mathlib.floats import select
from lanewise.trace import representation
from lanewise.trace.arithmetic import all_of, hint_of, in_python, is_finite
from lanewise.trace.array import Array
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import whole
from lanewise.trace.flow import bounded, steered, xp
from lanewise.trace.operands import as_array, elementwise, sample
from lanewise.trace.python import is_known, to_float, to_int
from lanewise.trace.scalars import Integer, Number, NumpyInteger, forbid, is_python_number, python_type
from lanewise.trace.table import FUNCTIONS, Function, call, constants_of, implements, is_traced
from lanewise.trace.ufuncs import UFUNCS, Build

EXACT_POWERS_OF_TEN = 22
MOST_PARTS = 2100  # of an exact sum: each has a bit of its own, of those that a float64 can have


def _built(build: Build, numbers: Sequence[Any], hint: Any = None, reach: float = math.inf) -> Number:
    kinds = [int64 if python_type(number) is not float else float64 for number in numbers]
    origins = (size for number in numbers if isinstance(number, Number) for size in number.origins)
    return Number(elementwise("math", build, numbers, kinds).value.at(()), hint, origins, reach)


def _forbid_outside(meaning: Function, fault: Any) -> None:
    forbid(fault, DomainError, f"This is outside the domain of math.{meaning.__name__}.")


def _forbid_overflow(meaning: Function, result: Number, *numbers: Any) -> None:
    overflows = all_of(abs(result) == math.inf, *map(is_finite, numbers))
    forbid(overflows, RangeError, f"math.{meaning.__name__} overflows.")


def _on_floats(meaning: Function, build: Build, is_outside: Callable[..., Any], *items: Any) -> Any:
    if not is_traced(items):
        return in_python(meaning, items)
    numbers = list(map(to_float, items))
    hint = hint_of(meaning, numbers)
    _forbid_outside(meaning, is_outside(*numbers))
    result = _built(build, numbers, hint)
    if meaning is math.sqrt and isinstance(numbers[0].signed, Integer):
        result.signed = numbers[0].signed
    if meaning in _OVERFLOWING:
        _forbid_overflow(meaning, result, *numbers)
    return result


def _ufunc(ufunc: np.ufunc) -> Build:
    return lambda *operands: UFUNCS[ufunc](*operands)


def _is_infinite(number: Any) -> Any:
    return not getattr(number, "reach", math.inf) < math.inf and abs(number) == math.inf


def _is_bad_power(base: Any, exponent: Any) -> Any:
    is_fraction = (
        exponent % 1 > 0 if type(exponent) is float else _built(_ufunc(np.floor), [exponent]) < exponent
    )
    return all_of(
        is_finite(base), is_finite(exponent), (base < 0) & is_fraction | (base == 0) & (exponent < 0)
    )


def _has_no_remainder(x: Any, y: Any) -> Any:
    return all_of(x == x, y == y, (abs(x) == math.inf) | (y == 0))


def _nearest_remainder(x: Expr, y: Expr) -> Expr:
    size, step = op("abs", x), op("abs", y)
    over = op("fmod", size, step)
    under, at_tie = step - over, over - op("fmod", (size - over) * 0.5, step) * 2
    return select(over < under, over, select(over > under, -under, at_tie)) * representation.copysign(
        const(1, float64), x
    )


def _ulp(x: Expr) -> Expr:
    size = op("abs", x)
    usual = representation.spacing(op("min", size, sys.float_info.max * 0.75))
    return select(size < math.inf, usual, size)


def _length(*sides: Expr) -> Expr:
    return functools.reduce(UFUNCS[np.hypot], sides) if sides[1:] else op("abs", sides[0])


def _anywhere(*_: Any) -> bool:
    return False


_OVERFLOWING = {math.exp, math.exp2, math.expm1, math.sinh, math.cosh, math.pow}
_SAME_NAMES = "exp exp2 expm1 sinh cosh tanh asinh atan atan2 cbrt fabs copysign nextafter degrees radians"
# How each is computed, and where Python raises a ValueError.
_ON_FLOATS: dict[Function, tuple[Build, Callable[..., Any]]] = {
    **{getattr(math, name): (_ufunc(getattr(np, name)), _anywhere) for name in _SAME_NAMES.split()},
    math.isnan: (_ufunc(np.isnan), _anywhere),
    math.isinf: (_ufunc(np.isinf), _anywhere),
    math.isfinite: (_ufunc(np.isfinite), _anywhere),
    math.erf: (functools.partial(op, "erf"), _anywhere),
    math.erfc: (functools.partial(op, "erfc"), _anywhere),
    math.hypot: (_length, _anywhere),
    math.ulp: (_ulp, _anywhere),
    math.sqrt: (_ufunc(np.sqrt), lambda x: x.signed < 0),
    math.log: (_ufunc(np.log), lambda x: x.signed <= 0),
    math.log2: (_ufunc(np.log2), lambda x: x.signed <= 0),
    math.log10: (_ufunc(np.log10), lambda x: x.signed <= 0),
    math.log1p: (_ufunc(np.log1p), lambda x: x <= -1),
    math.sin: (_ufunc(np.sin), _is_infinite),
    math.cos: (_ufunc(np.cos), _is_infinite),
    math.tan: (_ufunc(np.tan), _is_infinite),
    math.asin: (_ufunc(np.arcsin), lambda x: abs(x) > 1),
    math.acos: (_ufunc(np.arccos), lambda x: abs(x) > 1),
    math.acosh: (_ufunc(np.arccosh), lambda x: x < 1),
    math.atanh: (_ufunc(np.arctanh), lambda x: abs(x) >= 1),
    math.pow: (_ufunc(np.float_power), _is_bad_power),
    math.fmod: (_ufunc(np.fmod), _has_no_remainder),
    math.remainder: (_nearest_remainder, _has_no_remainder),
}
FUNCTIONS.update(
    {meaning: functools.partial(_on_floats, meaning, *row) for meaning, row in _ON_FLOATS.items()}
)


@implements(math.log)
def _log(x: Any, *base: Any) -> Any:
    first, *others = (_on_floats(math.log, *_ON_FLOATS[math.log], each) for each in (x, *base))
    return first / others[0] if others else first


@implements(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    return call(math.hypot, *(to_float(a) - to_float(b) for a, b in zip(p, q, strict=True)))


@implements(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = map(to_float, (a, b, rel_tol, abs_tol))
    forbid((relative < 0) | (absolute < 0), DomainError, "A tolerance can't be negative.")
    gap = abs(y - x)
    is_near = (gap <= abs(relative * y)) | (gap <= abs(relative * x)) | (gap <= absolute)
    return (x == y) | all_of(is_finite(x), is_finite(y), is_near)


@implements(math.ldexp)
def _ldexp(x: Any, i: Any, /) -> Any:
    number, count = to_float(x), call(max, call(min, whole(i), 2**31), -(2**31))
    result = _built(representation.ldexp, [number, count], hint_of(math.ldexp, [number, count]))
    _forbid_overflow(math.ldexp, result, number)
    return result


def _in_two(meaning: Function, builds: Sequence[Build], x: Any, /) -> Any:
    number = to_float(x)
    hints = hint_of(meaning, [number]) or (None, None)
    return tuple(_built(build, [number], hint) for build, hint in zip(builds, hints, strict=True))


FUNCTIONS[math.modf] = functools.partial(_in_two, math.modf, [representation.fraction, _ufunc(np.trunc)])
FUNCTIONS[math.frexp] = functools.partial(
    _in_two,
    math.frexp,
    [lambda x: representation.frexp(x)[0], lambda x: representation.frexp(x)[1].cast(int64)],
)


@implements(math.isqrt)
def _isqrt(n: Any, /) -> Any:
    if is_known(n):
        return in_python(math.isqrt, [operator.index(n)])

    def root(square: Expr) -> Expr:
        rough = op("sqrt", square.cast(float64)).cast(int64)  # at most 1 too large
        return rough - (rough.cast(uint64) * rough.cast(uint64) > square.cast(uint64)).cast(int64)

    number = whole(n)
    _forbid_outside(math.isqrt, number < 0)
    return _built(root, [number], reach=2**32)


@implements(math.factorial)
def _factorial(n: Any, /) -> Any:
    if is_known(n):
        return in_python(math.factorial, [operator.index(n)])
    number, table = whole(n), [math.factorial(each) for each in range(21)]
    _forbid_outside(math.factorial, number < 0)
    problem = "A factorial beyond 64 bits that depends on run-time values can't be compiled."
    forbid(number >= len(table), UnsupportedError, problem, "Multiply floats.")
    return to_int(xp.take(table, number, mode="clip"))


@implements(math.fsum)
def _fsum(seq: Any, /) -> Any:
    terms = seq if isinstance(seq, Array) else xp.array([to_float(each) for each in seq], float64)
    if terms.ndim != 1:
        raise TypeError("It takes numbers.")
    terms = terms.astype(float64)
    is_usual = np.isfinite(terms)
    special = xp.where(is_usual, 0.0, terms).sum()
    check_none(
        (terms == math.inf).any() & (terms == -math.inf).any(), "math.fsum has -inf + inf.", DomainError
    )
    return to_float(xp.where(is_usual.all(), _exact_sum(xp.where(is_usual, terms, 0.0)), special))


@steered
def _exact_sum(terms: Any) -> Any:
    """Shewchuk's method: the sum so far is held as parts whose bits don't overlap, smallest first."""
    parts, count = xp.empty(MOST_PARTS), 0
    for x in terms:
        kept = 0
        for at in range(bounded(count, 0, MOST_PARTS - 1)):
            x, error = _two_sum(x, parts[at])
            parts[bounded(kept, 0, MOST_PARTS - 1)] = error
            kept += int(error != 0)
        check_none(~xp.isfinite(x), "math.fsum overflows.", RangeError)
        parts[bounded(kept, 0, MOST_PARTS - 1)] = x
        count = kept + int(x != 0)
    total = error = xp.float64(0)
    while count > 0 and error == 0:
        count -= 1
        total, error = _two_sum(total, parts[bounded(count, 0, MOST_PARTS - 1)])
    if count > 0 and (error < 0) == (parts[bounded(count - 1, 0, MOST_PARTS - 1)] < 0):
        beyond = total + 2 * error  # if the error is half a last place, what remains breaks the tie
        total = beyond if beyond - total == 2 * error else total
    return total


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total, is_larger = a + b, abs(a) >= abs(b)
    return total, xp.where(is_larger, b - (total - a), a - (total - b))[()]


@implements(int.bit_count)
def _bit_count(number: Any) -> Any:
    return to_int(xp.bitwise_count(to_int(number)))


@implements(int.bit_length)
def _bit_length(number: Any) -> Any:
    smeared = abs(as_array(to_int(number))).astype(uint64)
    for step in range(6):
        smeared |= smeared >> (1 << step)
    return to_int(np.bitwise_count(smeared))


@implements(float.is_integer)
def _is_integer(number: Any) -> Any:
    return _built(lambda x: op("eq", x - op("trunc", x), 0), [number])


def _rounding(meaning: Function, ufunc: np.ufunc, item: Any, /) -> Any:
    if is_python_number(item) and python_type(item) is not float:
        return to_int(item)
    if is_known(item):
        return in_python(meaning, [constants_of(item, "")])
    if meaning is round and np.asarray(sample(item)).dtype.kind in "iu":
        return to_int(item)
    number = to_float(item)
    return to_int(_built(_ufunc(ufunc), [number], reach=number.reach + 1))


for _name in ("floor", "ceil", "trunc"):
    FUNCTIONS[getattr(math, _name)] = functools.partial(_rounding, getattr(math, _name), getattr(np, _name))


@implements(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if isinstance(number, Array) and not number.scalar:
        raise TypeError("An array has no round(). Use np.round.")
    if ndigits is None:
        return _rounding(round, np.rint, number)
    digits = constants_of(ndigits, "round() to a run-time count of digits")
    if is_known(number):
        return round(constants_of(number, ""), digits)
    if isinstance(number, Array | NumpyInteger):
        return xp.round(number, digits)
    if python_type(number) is not float:
        return to_int(number) if digits >= 0 else _to_multiple(number, 10**-digits)
    if abs(digits) > EXACT_POWERS_OF_TEN:
        raise ValueError(f"It takes up to {EXACT_POWERS_OF_TEN} digits.")
    if digits >= 0:
        return _built(functools.partial(_to_decimals, 10.0**digits), [number])
    problem = "round() of a float beyond 2**53 to tens or more can't be compiled."
    forbid(all_of(abs(number) >= 2.0**53, is_finite(number)), UnsupportedError, problem, "Use np.round.")
    step = 10.0**-digits
    return _built(
        lambda x: select(
            op("abs", x) < math.inf,
            representation.copysign(x - _nearest_remainder(x, const(step, float64)), x),
            x,
        ),
        [number],
    )


def _to_multiple(number: Any, step: int) -> Any:
    count, rest = divmod(number, step)
    return (count + (2 * rest + count % 2 > step)) * step


def _to_decimals(scale: float, x: Expr) -> Expr:
    """Python rounds the exact product. Where the float product is a tie, its error breaks that."""

    def halves(number: Any) -> tuple[Any, Any]:
        spread = number * (2.0**27 + 1)
        high = spread - (spread - number)
        return high, number - high

    (a, b), (c, d), scaled = halves(x), halves(scale), x * scale
    error, nearest = a * c - scaled + a * d + b * c + b * d, op("rint", scaled)
    is_tie = op("eq", op("abs", scaled - nearest), 0.5) & op("ne", error, 0)
    count = select(is_tie, scaled + select(error > 0, 0.5, const(-0.5, float64)), nearest)
    return select(op("abs", scaled) < 2.0**53, representation.copysign(count / scale, x), x)


@implements(np.ndarray.item)
def _item(array: Array, *place: Any) -> Any:
    if len(place) == 1 and not isinstance(place[0], tuple):
        element = array.ravel()[place[0]]
    else:
        element = array[place[0] if len(place) == 1 else place] if place else array.reshape(())
    if element.ndim or element.dtype.names:
        raise ValueError("It takes one number from an array.")
    if is_known(element):
        return element.constant("", "").item()
    if element.dtype.kind in "bc":
        return Number(element.astype(bool if element.dtype == bool else complex).value.at(()))
    return to_int(element) if element.dtype.kind in "iu" or "int" in element.dtype.name else to_float(element)


@implements(np.ndarray.tolist)
def _tolist(array: Array) -> Any:
    if is_known(array):
        return array.constant("", "").tolist()
    if array.ndim == 1:
        return _items(array)
    return [_tolist(row) for row in array] if array.ndim else _item(array)


@steered
def _items(vector: Array) -> list[Any]:
    return [_item(each) for each in vector]
