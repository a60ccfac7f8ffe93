"""Choosing among arrays element by element, and comparing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.ir.failures import DomainError
from lanewise.ir.types import int64
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import cycled, defines, unwrapped, weak
from lanewise.trace.flow import steered, xp
from lanewise.trace.operands import as_array, deliver, sample
from lanewise.trace.scalars import Number, is_python_number
from lanewise.trace.table import call, implements


@defines(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    tests, choices = list(map(as_array, condlist)), list(map(weak, [*choicelist, default]))
    if not tests or len(tests) != len(choices) - 1 or any(test.dtype != bool for test in tests):
        raise ValueError("It takes an array of bools for each choice.")
    kind = np.result_type(*map(sample, choices))
    *others, result = (as_array(choice).astype(kind) for choice in choices)
    for test, choice in reversed(list(zip(tests, others, strict=True))):
        result = xp.where(test, choice, result)
    return result


@defines(np.choose, np.ndarray.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    picks, options = as_array(a).astype(int64, casting="safe"), list(map(weak, choices))
    if mode not in ("raise", "wrap", "clip") or not options:
        raise ValueError("It takes a choice or more, and a mode of 'raise', 'wrap' or 'clip'.")
    if mode == "raise":
        check_none((picks < 0) | (picks >= len(options)), "np.choose has no such choice.", DomainError)
    picks = picks % len(options) if mode == "wrap" else picks
    result = _select([picks <= number for number in range(len(options))], options, options[-1])
    return deliver(unwrapped(result), out, "unsafe")


@implements(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    array = as_array(a)
    fill = xp.asarray(values, array.dtype) if is_python_number(values) else as_array(values)
    chosen = as_array(mask).astype(bool).reshape(array.shape)
    casting = "safe" if getattr(values, "ndim", 0) else "unsafe"
    xp.copyto(array, cycled(fill, array.shape), casting, chosen)


@defines(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = weak(a), weak(b)
    y = call(float, y) if is_python_number(y) else y.astype(np.result_type(y.dtype, 1.0))
    result = xp.less_equal(abs(x - y), weak(atol) + weak(rtol) * abs(y)) & xp.isfinite(y) | xp.equal(x, y)
    return result | xp.isnan(x) & xp.isnan(y) if equal_nan else result


def _all(tests: Any) -> Number:
    """As a Python bool."""
    return Number(tests.all().value.at(()))


@defines(np.allclose)
def _allclose(*arguments: Any, **keywords: Any) -> Any:
    return _all(_isclose(*arguments, **keywords))


@defines(np.array_equal)
@steered
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if x.ndim != y.ndim:
        return False
    for m, n in zip(x.shape, y.shape, strict=True):
        if m != n:
            return False
    return _all((x == y) | (x != x) & (y != y) if equal_nan else x == y)


@defines(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    x, y = as_array(a1), as_array(a2)
    if not all(m == n or m == 1 or n == 1 for m, n in zip(x.shape[::-1], y.shape[::-1], strict=False)):
        return False
    return _all(x == y)


@defines(np.fix)
def _fix(x: Any, out: Any = None) -> Any:
    return xp.trunc(x, out)
