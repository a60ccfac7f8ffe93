"""Common divisors and multiples, and the functions of whole numbers that take a loop."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir.failures import DomainError
from lanewise.ir.types import uint32
from lanewise.trace.arithmetic import in_python
from lanewise.trace.array import Array
from lanewise.trace.elements import unsigned
from lanewise.trace.everyday.library import defines, weak, whole
from lanewise.trace.flow import steered, xp
from lanewise.trace.python import is_known
from lanewise.trace.scalars import forbid
from lanewise.trace.table import FUNCTIONS, Function, call, implements
from lanewise.trace.ufuncs import deliver_where, loop_types, mask_of, outputs_of

STEPS_A_PASS = 4


@steered
def _euclid(a: Any, b: Any) -> Any:
    while a != 0:
        a, b = b % a, a
    return b


def _trailing_zeros(x: Any) -> Any:
    return xp.bitwise_count(~x & (x - 1)).astype(x.dtype)


def _steps(x: Any, y: Any) -> tuple[Any, Any]:
    for _ in range(STEPS_A_PASS):
        y, larger = xp.minimum(x, y), xp.maximum(x, y)
        gap = xp.where(larger == y, y, larger - y)
        x = gap >> _trailing_zeros(gap)
    return x, y


@steered
def _stein(a: Any, b: Any) -> Any:
    """It needs no division, and so fills vectors. Both numbers stay odd, and are done when they are equal."""
    x, y = xp.where(a == 0, b, a), xp.where(b == 0, a, b)
    x, y = x >> _trailing_zeros(x), y >> _trailing_zeros(y)
    while (x != y).any():
        x, y = _steps(x, y)
    return x << _trailing_zeros(a | b)


def _common(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    items, (target,) = list(map(weak, operands[:2])), outputs_of(ufunc, operands, out)
    kind = loop_types(ufunc, items, dtype, casting)[0]
    a, b = (
        abs(each).astype(unsigned(kind))
        for each in xp.broadcast_arrays(*(xp.asarray(each, kind) for each in items))
    )
    divisor = (
        _stein(*(each.astype(np.promote_types(a.dtype, uint32)) for each in (a, b)))
        if a.ndim
        else _euclid(a, b)
    )
    result = divisor if ufunc is np.gcd else a // divisor * b
    return deliver_where(result.astype(kind), target, mask_of(where), casting)


for _ufunc in (np.gcd, np.lcm):
    defines(_ufunc)(functools.partial(_common, _ufunc))


def _of_ints(meaning: Function) -> Function:
    """Python itself takes the ints that are known, which may be of any size."""

    def register(definition: Function) -> None:
        def traced(*items: Any) -> Any:
            if all(map(is_known, items)):
                return in_python(meaning, [item if item is None else operator.index(item) for item in items])
            return definition(*(item if item is None else whole(item) for item in items))

        FUNCTIONS[meaning] = traced

    return register


@_of_ints(math.gcd)
def _gcd(*numbers: Any) -> Any:
    return functools.reduce(_euclid, map(abs, numbers))


@_of_ints(math.lcm)
def _lcm(*numbers: Any) -> Any:
    return functools.reduce(lambda a, b: a // call(max, _euclid(a, b), 1) * b, map(abs, numbers))


def _forbid_negative(n: Any, k: Any) -> None:
    forbid((n < 0) | (k < 0), DomainError, "A count can't be negative.")


@_of_ints(math.perm)
@steered
def _perm(n: Any, k: Any = None) -> Any:
    k = n if k is None else k
    _forbid_negative(n, k)
    total, taken = int(k <= n), 0
    while total != 0 and taken < k:
        total, taken = total * (n - taken), taken + 1
    return total


@_of_ints(math.comb)
@steered
def _comb(n: Any, k: Any) -> Any:
    _forbid_negative(n, k)
    total, taken, k = int(k <= n), 0, min(k, n - k)
    while taken < k:
        factor, taken = n - taken, taken + 1
        shared = _euclid(total, taken)  # divided first, so that nothing is larger than the result
        total = total // shared * (factor // (taken // shared))
    return total


@implements(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if all(map(is_known, (base, exp, mod))):
        return in_python(pow, list(map(operator.index, (base, exp, mod))))
    if any(isinstance(each, Array) for each in (base, exp, mod)):
        raise TypeError("With a modulus it takes Python's ints. Convert them with int().")
    base, exp, mod = map(whole, (base, exp, mod))
    forbid(mod == 0, DomainError, "A modulus can't be zero.")
    forbid(exp < 0, UnsupportedError, "pow() with a modulus and a negative exponent can't be compiled.")
    return _modular_power(base % mod, exp, mod)


@steered
def _modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    total = 1 % modulus
    while exponent > 0:
        if exponent & 1:
            total = total * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return total
