"""`math.gamma` and `math.lgamma`, by Lanczos's approximation, as Python computes them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise.ir.failures import DomainError, RangeError
from lanewise.mathlib.coefficients import LANCZOS_G, LANCZOS_P, LANCZOS_Q
from lanewise.trace.arithmetic import hint_of
from lanewise.trace.checks import check_none
from lanewise.trace.flow import xp
from lanewise.trace.operands import as_array
from lanewise.trace.python import to_float
from lanewise.trace.scalars import Number
from lanewise.trace.table import FUNCTIONS, Function

TINY = 1e-20  # below it, gamma(x) is 1 / x
FACTORIALS = [float(math.factorial(n)) for n in range(23)]  # those that a float holds exactly


def _rational(a: Any) -> Any:
    def near(coefficients: tuple[float, ...]) -> Any:
        return functools.reduce(lambda total, each: total * a + each, coefficients[::-1])

    def far(coefficients: tuple[float, ...]) -> Any:
        return functools.reduce(lambda total, each: total / a + each, coefficients)

    return np.where(a < 5, near(LANCZOS_P) / near(LANCZOS_Q), far(LANCZOS_P) / far(LANCZOS_Q))


def _sine_of_half_turns(a: Any) -> Any:
    whole = np.rint(a)
    return np.sin(math.pi * (a - whole)) * np.where(np.floor(whole / 2) * 2 == whole, 1.0, -1.0)


def _gamma(x: Any) -> Any:
    a, shift = np.minimum(abs(x), 200.5), LANCZOS_G - 0.5
    y = a + shift
    drift = np.where(a > shift, y - a - shift, y - shift - a) * LANCZOS_G / y  # from rounding `y`
    is_large = a >= 140  # the power is then taken in two halves, lest it overflow
    power = y ** np.where(is_large, a / 2 - 0.25, a - 0.5)
    again = np.where(is_large, power, 1)
    above, below = (
        _rational(a) / np.exp(y),
        -math.pi / _sine_of_half_turns(abs(x)) / a * np.exp(y) / _rational(a),
    )
    result = np.where(x < 0, (below - drift * below) / power / again, (above + drift * above) * power * again)
    exact = xp.take(FACTORIALS, a.astype(int) - 1, mode="clip")
    return np.where(a < TINY, 1 / x, np.where((x == np.floor(x)) & (x <= len(FACTORIALS)), exact, result))


def _log_gamma(x: Any) -> Any:
    a = abs(x)
    above = np.log(_rational(a)) - LANCZOS_G + (a - 0.5) * (np.log(a + LANCZOS_G - 0.5) - 1)
    below = math.log(math.pi) - np.log(abs(_sine_of_half_turns(a))) - np.log(a) - above
    result = np.where(a < TINY, -np.log(a), np.where(x < 0, below, above))
    return np.where((x == 1) | (x == 2), 0, np.where(a == math.inf, a, result))


def _checked(meaning: Function, formula: Function, item: Any, /) -> Number:
    number = to_float(item)
    x, hint = as_array(number), hint_of(meaning, [number])
    is_pole = (x <= 0) & (x == np.floor(x)) & (np.isfinite(x) | (meaning is math.gamma))
    check_none(is_pole, f"This is outside the domain of math.{meaning.__name__}.", DomainError)
    result = formula(x)
    check_none(np.isinf(result) & np.isfinite(x), f"math.{meaning.__name__} overflows.", RangeError)
    return Number(result.value.at(()), hint, number.origins)


FUNCTIONS[math.gamma] = functools.partial(_checked, math.gamma, _gamma)
FUNCTIONS[math.lgamma] = functools.partial(_checked, math.lgamma, _log_gamma)
