"""Python's own complex numbers, where their values come at run time."""

from __future__ import annotations

import cmath
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr, op
from lanewise.ir.failures import DivisionError, DomainError, RangeError
from lanewise.ir.types import complex128, is_complex
from lanewise.trace.arithmetic import OPERATORS, all_of, computed, hint_of, in_python, is_finite
from lanewise.trace.array import Array
from lanewise.trace.complex import elementary
from lanewise.trace.complex.functions import also_complex
from lanewise.trace.complex.pairs import pair, parts, quotient_terms
from lanewise.trace.elements import convert
from lanewise.trace.operands import value_of
from lanewise.trace.polynomials import BY_ZERO
from lanewise.trace.scalars import Number, forbid, is_python_number, python_type
from lanewise.trace.table import FUNCTIONS, Function, call, is_traced

KEEPS_REALS = sys.version_info >= (3, 14)  # earlier, a real operand is first made complex


def _element(item: Any) -> Expr:
    value = value_of(item, complex128)
    if value.ndim:
        raise TypeError("Only an array with no axes converts to a Python number.")
    return convert(value.at(()), complex128)


def _number(expr: Expr, hint: Any, operands: Sequence[Any]) -> Number:
    origins = (size for operand in operands if isinstance(operand, Number) for size in operand.origins)
    return Number(expr, hint, origins)


def _is_real(item: Any) -> bool:
    return not (python_type(item) is complex if is_python_number(item) else is_complex(item.dtype))


def _is_finite(z: Any) -> Any:
    return all_of(is_finite(z.real), is_finite(z.imag))


def _is_infinite(z: Any) -> Any:
    return (abs(z.real) == math.inf) | (abs(z.imag) == math.inf)


def operate(ufunc: Function, operands: Sequence[Any]) -> Number:
    """Python's operator on numbers, of which at least one is complex."""
    meaning = OPERATORS[ufunc]
    meaning(*(python_type(operand)(1) for operand in operands))  # or Python's TypeError
    hint = hint_of(meaning, operands)
    if ufunc in (np.equal, np.not_equal):
        left, right = operands
        same = all_of(left.real == right.real, left.imag == right.imag)
        return same if ufunc is np.equal else same ^ True  # type: ignore[no-any-return]
    if ufunc in (np.add, np.subtract, np.multiply, np.divide):
        return _number(_arithmetic(ufunc, *operands), hint, operands)
    result = computed(ufunc, operands, complex128, hint)
    if ufunc is np.power:
        base, exponent = operands
        forbid(all_of(base == 0, (exponent.real < 0) | (exponent.imag != 0)), DivisionError, BY_ZERO)
        forbid(_is_infinite(result), RangeError, "This complex power is too large.")
    if ufunc is np.absolute:
        overflows = all_of(result == math.inf, _is_finite(operands[0]))
        forbid(overflows, RangeError, "This absolute value is too large.")
    return result


def _arithmetic(ufunc: Function, left: Any, right: Any) -> Expr:
    """Each step rounds, as in the interpreter."""
    first, second = _element(left), _element(right)
    (a, b), (c, d) = parts(first), parts(second)
    by_real, of_real = KEEPS_REALS and _is_real(right), KEEPS_REALS and _is_real(left)
    if ufunc is np.add:
        return pair(a + c, b if by_real else d if of_real else b + d)
    if ufunc is np.subtract:
        return pair(a - c, b if by_real else -d if of_real else b - d)
    if ufunc is np.multiply:
        if by_real or of_real:
            return pair(a * c, b * c if by_real else a * d)
        return pair(a * c - b * d, a * d + b * c)
    forbid(right == 0, DivisionError, BY_ZERO)
    real, imag, divisor = (a, b, c) if by_real else quotient_terms(first, second)
    return pair(real / divisor, imag / divisor)


def attribute(number: Number, name: str) -> Any:
    """`real`, `imag` or `conjugate`, which every Python number has."""
    if number.python_type is not complex:
        itself = +number
        return {"real": itself, "imag": number.python_type(0).imag, "conjugate": lambda: itself}[name]
    real, imag = parts(number.expr)
    if name == "conjugate":
        return lambda: _number(pair(real, -imag), hint_of(complex.conjugate, [number]), [number])
    return _number(real if name == "real" else imag, getattr(number.hint, name, None), [number])


@also_complex(complex)
def _complex(real: Any = 0, imag: Any = None) -> Any:
    given = [real] if imag is None else [real, imag]
    if not is_traced(given):
        return complex(*given)
    hint = None if any(isinstance(item, Array) for item in given) else hint_of(complex, given)
    if imag is None:
        return _number(_element(real), hint, given)
    (a, b), (c, d) = parts(_element(real)), parts(_element(imag))
    return _number(pair(a if _is_real(imag) else a - d, c if _is_real(real) else b + c), hint, given)


def _cmath(meaning: Function, ufunc: Function, fault: type[RangeError | DomainError]) -> Function:
    """`fault` is what it raises where a finite argument gives an infinity."""

    def on_numbers(item: Any, *others: Any) -> Any:
        if others or not is_traced(item):
            return in_python(meaning, [item, *others])
        z = _complex(item)
        result = computed(ufunc, [z], complex128, hint_of(meaning, [z]))
        if result.python_type is complex:
            outside = f"This is outside the domain of cmath.{meaning.__name__}."
            forbid(all_of(result != result, z == z), DomainError, outside)
            problem = outside if fault is DomainError else f"cmath.{meaning.__name__} overflows."
            forbid(all_of(_is_infinite(result), _is_finite(z)), fault, problem)
        return result

    return on_numbers


_FUNCTIONS = (
    "exp sqrt log log10 isnan isinf isfinite sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
)
for _name in _FUNCTIONS.split():
    _meaning, _ufunc = getattr(cmath, _name), getattr(np, _name.replace("a", "arc", _name[0] == "a"))
    also_complex(_meaning)(_cmath(_meaning, _ufunc, DomainError if _name[0] in "al" else RangeError))


@also_complex(cmath.phase)
def _phase(item: Any) -> Any:
    z = _complex(item)
    return _number(elementary.angle(z.expr), hint_of(cmath.phase, [z]), [z])


@also_complex(cmath.polar)
def _polar(item: Any) -> tuple[Any, Any]:
    return abs(_complex(item)), _phase(item)


def _rect(r: Any, phi: Any) -> Any:
    size, turn = call(float, r), call(float, phi)
    is_outside = all_of(abs(turn) == math.inf, size == size, size != 0)
    forbid(is_outside, DomainError, "This is outside the domain of cmath.rect.")
    length, angle = parts(_element(size))[0], parts(_element(turn))[0]
    angle = op("select", op("eq", length, 0) & ~(op("abs", angle) < math.inf), 0, angle)
    imag = op(
        "select", op("eq", angle, 0), angle * op("max", op("min", length, 1), -1), length * op("sin", angle)
    )
    return _number(pair(length * op("cos", angle), imag), hint_of(cmath.rect, [size, turn]), [size, turn])


FUNCTIONS[cmath.rect] = _rect
