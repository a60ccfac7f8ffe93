"""Python's operators on run-time numbers. An int never wraps, and what raises in Python raises here."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Expr, op
from lanewise.ir.failures import DivisionError, DomainError, RangeError, kind_of
from lanewise.ir.types import DType, boolean, float64, int64, limits
from lanewise.trace.assumptions import USUAL_INT
from lanewise.trace.checks import check_not
from lanewise.trace.polynomials import BY_SMALL_COUNT, BY_ZERO, COMPARISONS, on_indices
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import (
    Comparison,
    Integer,
    Number,
    NumpyComparison,
    NumpyInteger,
    forbid,
    is_negative,
    is_python_number,
    python_type,
    to_index,
)
from lanewise.trace.source import located, unsupported
from lanewise.trace.table import Function, Traceable, call

EXACT_IN_FLOAT = 2**53
TOO_LARGE = "A Python int beyond 64 bits that depends on run-time values"
_USE_NUMPY = "Use a float, or NumPy's integers, which wrap."


def operate(ufunc: Function, operands: Sequence[Any]) -> Any:
    """The operator that stands for `ufunc`. At least one operand is a `Number`."""
    operands = list(map(_plain, operands))
    if all(map(is_python_number, operands)):
        if complex in map(python_type, operands):
            from lanewise.trace.complex import python  # which builds on this module

            return python.operate(ufunc, operands)
        exact = on_indices(ufunc, operands)
        return _on_numbers(ufunc, operands) if exact is None else exact
    with contextlib.suppress(DivisionError):  # NumPy's integers give 0
        match on_indices(ufunc, operands):
            case Integer(index=index):
                return NumpyInteger(index)
            case Comparison(index=index, relation=relation):
                return NumpyComparison(index, relation)
            case bool(answer):
                return np.bool_(answer)
    if any(isinstance(operand, list | tuple | str | bytes | None) for operand in operands):
        return NotImplemented
    if any(isinstance(operand, Traceable) and operand.intercept for operand in operands):
        return NotImplemented  # for its reflected operator
    if all(isinstance(operand, Traceable | np.ndarray | np.generic | int | float) for operand in operands):
        return call(ufunc, *operands)
    use = "Arithmetic between a run-time number and this object"  # such as a Fraction
    return OPERATORS[ufunc](*(o.constant(use, "") if isinstance(o, Number) else o for o in operands))


def computed(
    ufunc: Function, operands: Sequence[Any], dtype: DType, hint: Any = None, reach: float = math.inf
) -> Number:
    """What NumPy makes of numbers, with no check."""
    earlier = recording().operations
    result = call(ufunc, *(call(np.asarray, operand, dtype) for operand in operands))
    recording().operations = earlier + 1  # the arrays in between are ours
    origins = (size for operand in operands if isinstance(operand, Number) for size in operand.origins)
    return Number(result.value.at(()), hint, origins, reach)


def hint_of(meaning: Function, operands: Sequence[Any]) -> Any:
    """Its value in the call being traced, if sizes settle it. Raises as Python does there."""
    hints = [operand.hint if isinstance(operand, Number) else operand for operand in operands]
    if any(hint is None for hint in hints):
        return None
    with contextlib.suppress(ArithmeticError, ValueError):
        return meaning(*hints)
    return in_python(meaning, list(map(_fixed, operands)))


def in_python(meaning: Function, operands: Sequence[Any]) -> Any:
    try:
        return meaning(*operands)
    except (ZeroDivisionError, OverflowError, ValueError) as error:
        raise kind_of(error)(located(f"{str(error.args[-1]).capitalize()}.")) from None


def reach_of(number: Any) -> float:
    reach: float = number.reach if isinstance(number, Number) else abs(number)
    return reach


def is_finite(number: Any) -> Any:
    return reach_of(number) < math.inf or abs(number) < math.inf


def all_of(*tests: Any) -> Any:
    """`and`, for bools that may come at run time."""
    if any(test is False for test in tests):
        return False
    left = [test for test in tests if test is not True]
    return functools.reduce(operator.and_, left) if left else True


def require_int64(estimate: Any) -> None:
    """Refuse the calls in which a float is at or beyond an int64's ends. It may be a little out."""
    if not reach_of(estimate) < 2**62:
        fault = abs(estimate) >= 2.0**63 - 2**16
        forbid(fault, RangeError, f"{TOO_LARGE} can't be compiled.", _USE_NUMPY)


def _plain(item: Any) -> Any:
    is_subclass = isinstance(item, int | float | complex) and not isinstance(item, bool | np.generic)
    return python_type(item)(item) if is_subclass else item


def _fixed(number: Any) -> Any:
    """Its value, if the sizes of the call being traced settle it. The code then serves only those."""
    return number.constant("", "") if isinstance(number, Number) and number.hint is not None else number


def _signed(number: Any) -> Any:
    return number.signed if isinstance(number, Number) else number


def _on_numbers(ufunc: Function, operands: Sequence[Any]) -> Any:
    meaning = OPERATORS[ufunc]
    kind = type(meaning(*(python_type(operand)(1) for operand in operands)))  # or Python's TypeError
    hint = hint_of(meaning, operands)
    if ufunc is np.power and kind is int and _is_negative_exponent(operands[1]):
        kind = float
    if ufunc in COMPARISONS:
        result = _compared(ufunc, operands, hint)
    elif kind is bool:
        result = computed(ufunc, operands, boolean, hint)
    elif isinstance(hint, complex):
        result = None
    else:
        result = (_float_result if kind is float else _int_result)(ufunc, operands, hint)
    if result is not None:
        return result
    fixed = list(map(_fixed, operands))
    if not any(isinstance(operand, Number) for operand in fixed):
        return in_python(meaning, fixed)
    if all(new is old for new, old in zip(fixed, operands, strict=True)):
        raise unsupported(TOO_LARGE, _USE_NUMPY)
    return operate(ufunc, fixed)


def _is_negative_exponent(exponent: Any) -> bool:
    """An int to such a power is a float."""
    if isinstance(exponent, int | Integer):
        return is_negative(to_index(exponent))
    if exponent.hint is not None:
        return bool(exponent < 0)
    problem = "An int to a run-time power that is negative can't be compiled."
    forbid(exponent < 0, UnsupportedError, problem, "Make the base a float.")
    return False


def _is_exact_as_float(number: Any) -> bool:
    """Assume so, if this call allows it."""
    if python_type(number) is float or reach_of(number) <= EXACT_IN_FLOAT:
        return True
    if isinstance(number, Integer):
        return sizes().within(number.index, EXACT_IN_FLOAT)
    if not isinstance(number, Number):
        return bool(abs(number) <= sys.float_info.max and float(number) == number)
    if number.hint is None:
        problem = "Dividing run-time ints beyond 2**53, or comparing one with a float, can't be compiled."
        fault = (number > EXACT_IN_FLOAT) | (number < -EXACT_IN_FLOAT)
        forbid(fault, UnsupportedError, problem, "Convert it with float().")
    return number.hint is None


def _compared(ufunc: Function, operands: Sequence[Any], hint: Any) -> Any:
    """Python compares exact values, whatever their types."""
    number, other = operands  # a known number on the left is reflected
    if not isinstance(other, Number):
        if python_type(number) is not float and not -(2**63) <= other < 2**63:  # NaN too
            return OPERATORS[ufunc](0, other)
        if python_type(number) is not float and python_type(other) is float:
            return _against_nearest(OPERATORS[ufunc], number, math.floor(other), other)
        if python_type(number) is float and not _is_exact_as_float(other):
            nearest = float(max(-sys.float_info.max, min(other, sys.float_info.max)))
            return _against_nearest(OPERATORS[ufunc], number, nearest, other)
    if float not in map(python_type, operands):
        return computed(ufunc, operands, int64, hint)
    return computed(ufunc, operands, float64, hint) if all(map(_is_exact_as_float, operands)) else None


def _against_nearest(meaning: Function, number: Any, nearest: Any, known: Any) -> Any:
    """`nearest` has the number's type, and nothing of that type lies between it and `known`."""
    if nearest == known:
        return meaning(number, nearest)
    if meaning in (operator.eq, operator.ne):
        return meaning is operator.ne
    if meaning in (operator.lt, operator.le):
        return number <= nearest if nearest < known else number < nearest
    return number > nearest if nearest < known else number >= nearest


def _forbid_bad_operand(ufunc: Function, last: Any) -> None:
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        forbid(_signed(last) == 0, DivisionError, BY_ZERO)
    if ufunc in (np.left_shift, np.right_shift):
        forbid(last < 0, DomainError, "A shift count can't be negative.")


def _float_result(ufunc: Function, operands: Sequence[Any], hint: Any) -> Number | None:
    are_ints = float not in map(python_type, operands)
    if ufunc is np.divide and are_ints and not all(map(_is_exact_as_float, operands)):
        return None  # Python rounds the quotient of two ints only once
    _forbid_bad_operand(ufunc, operands[-1])
    if ufunc is np.power:
        return _float_power(operands[0], operands[1], hint)
    reaches = [float(reach) if reach < 2**500 else math.inf for reach in map(reach_of, operands)]
    reach = math.inf
    if ufunc in (np.add, np.subtract, np.multiply, np.negative, np.absolute):
        reach = _REACH[ufunc](*reaches)
    elif ufunc is np.divide and python_type(operands[1]) is not float:
        reach = reaches[0]
    elif ufunc is np.divide and isinstance(operands[1], float) and operands[1]:
        reach = reaches[0] / abs(operands[1])
    return computed(ufunc, operands, float64, hint, reach)


def _float_power(base: Any, exponent: Any, hint: Any) -> Number:
    sign, is_known = _signed(base), not isinstance(exponent, Number)
    forbid(all_of(sign == 0, _signed(exponent) < 0, is_finite(exponent)), DivisionError, BY_ZERO)
    if python_type(exponent) is float:
        is_fraction = exponent % 1 > 0 if is_known else computed(np.floor, [exponent], float64) < exponent
        problem = "A negative number to a fractional power is complex, which can't be compiled."
        forbid(all_of(sign < 0, is_finite(sign), is_fraction), UnsupportedError, problem)
    is_root = is_known and exponent == 0.5  # NumPy's differs at -0.0 and -inf
    result = computed(np.power, [abs(base) if is_root else base, exponent], float64, hint)
    if is_known and 0 < exponent <= 1:
        result.signed = sign if isinstance(sign, Integer) else result
    elif not (is_known and isinstance(sign, Integer) and abs(exponent) <= 16):
        overflows = all_of(abs(result) == math.inf, is_finite(base), is_finite(exponent))
        forbid(overflows, RangeError, "This power is too large for a float.")
    return result


def _int_result(ufunc: Function, operands: Sequence[Any], hint: Any) -> Number | None:
    """None unless it fits 64 bits. Where the data decide that, a check does."""
    if not all(isinstance(each, Number) or -(2**63) <= each < 2**63 for each in operands):
        return None
    _forbid_bad_operand(ufunc, operands[-1])
    reaches = [_usual_reach(each, [USUAL_INT]) for each in operands[:-1]]
    reaches.append(_usual_reach(operands[-1], [31, 62] if ufunc in BY_SMALL_COUNT else [USUAL_INT]))
    reach = _REACH[ufunc](*reaches)
    if ufunc is np.bitwise_and:
        reach = min([reach, *(each for each in operands if isinstance(each, int) and each >= 0)])
    if reach >= 2**63 and ufunc in _ESTIMATES:
        if hint is not None:
            return None
        result = computed(ufunc, operands, int64, hint, reach)
        if (fault := _overflows(ufunc, operands, result)) is None:
            require_int64(_ESTIMATES[ufunc](*(computed(np.positive, [each], float64) for each in operands)))
        elif fault is not False:
            check_not(fault, f"{TOO_LARGE} can't be compiled.", RangeError, _USE_NUMPY)
        return result
    return computed(ufunc, operands, int64, hint, reach)


def _overflows(ufunc: Function, operands: Sequence[Any], result: Number) -> Expr | Literal[False] | None:
    """Whether the result has wrapped. None if no test of ints is as cheap as an estimate."""
    a, b, wrapped = (
        each.expr.cast(int64) if isinstance(each, Number) else int(each)
        for each in (operands[0], operands[-1], result)
    )
    low, high = limits(int64)
    if isinstance(a, int) and ufunc in (np.add, np.multiply):
        a, b = b, a
    if ufunc in (np.negative, np.absolute):
        return op("eq", a, low)
    if isinstance(b, int) and isinstance(a, Expr):
        if ufunc in (np.add, np.subtract):
            step = b if ufunc is np.add else -b
            return a > high - step if step >= 0 else a < low - step
        if ufunc is np.floor_divide:
            return b == -1 and op("eq", a, low)
        factor = b if ufunc is np.multiply else 1 << min(abs(b), 64) if ufunc is np.left_shift else 0
        if factor > 0:
            return (a > high // factor) | (a < -(-low // factor))
    if ufunc in (np.add, np.subtract):
        changed = op("xor", b, wrapped) if ufunc is np.add else op("xor", a, b)
        return (op("xor", a, wrapped) & changed) < 0
    return None


def _usual_reach(number: Any, limits: Sequence[int]) -> int:
    """Assume the first of `limits` that the call being traced keeps to."""
    if isinstance(number, Integer) and number.hint is not None:
        for limit in limits:
            if sizes().within(number.index, limit):
                break
    return int(reach_of(number))


def _reach_of_bits(a: int, b: int) -> int:
    return 1 << max(a, b).bit_length()


# The greatest magnitude of a result, from those of its operands. Past an int64's, it needn't be true.
_REACH: dict[Function, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.add,
    np.multiply: operator.mul,
    np.floor_divide: lambda a, _: a,
    np.remainder: lambda _, b: b,
    np.power: lambda a, b: max(a, 1) ** min(b, 64),
    np.left_shift: lambda a, b: a << min(b, 64),
    np.right_shift: lambda a, _: a,
    np.invert: lambda a: a + 1,
    **dict.fromkeys((np.bitwise_and, np.bitwise_or, np.bitwise_xor), _reach_of_bits),
    **dict.fromkeys((np.negative, np.positive, np.absolute), operator.pos),
}

# In floats, the magnitude of each result that can leave int64.
_ESTIMATES: dict[Function, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: lambda a, _: a,
    np.power: lambda a, b: computed(np.power, [a, b], float64),
    np.left_shift: lambda a, b: a * computed(np.exp2, [b], float64),
    **dict.fromkeys((np.negative, np.absolute), operator.pos),
}

OPERATORS: dict[Function, Function] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.matmul: operator.matmul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.absolute: operator.abs,
    np.invert: operator.invert,
}
