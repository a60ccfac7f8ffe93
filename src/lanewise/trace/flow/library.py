"""Writing NumPy's functions as plain Python loops over stand-ins."""

from __future__ import annotations

import builtins
import functools
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from lanewise.ir.expr import position
from lanewise.ir.index import locals_in
from lanewise.trace.binding import bind
from lanewise.trace.flow import cursors
from lanewise.trace.flow.pauses import with_pauses
from lanewise.trace.flow.tests import truth
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import from_data, from_index, to_index
from lanewise.trace.table import Function, call

F = TypeVar("F", bound=Function)


class _Traced:
    """`xp.zeros(n)` is `call(np.zeros, n)`."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _Traced(found) if isinstance(found, ModuleType | np.ufunc) else functools.partial(call, found)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return call(self._module, *arguments, **keywords)


xp: Any = _Traced(np)


def _iterating(plain: Function, counted: Function) -> Function:
    def iterate(*items: Any, **keywords: Any) -> Any:
        are_counted = all(map(cursors.is_counted, items[:1] if plain is enumerate else items))
        return (counted if are_counted else plain)(*items, **keywords)

    return iterate


_BUILTINS = {
    **vars(builtins),
    **{each.__name__: functools.partial(call, each) for each in (len, int, float, min, max)},
    "bool": truth,
    "range": cursors.new_range,
    "enumerate": _iterating(enumerate, cursors.new_enumerate),
    "reversed": _iterating(reversed, cursors.new_reversed),
    "zip": _iterating(zip, cursors.new_zip),
}


def _pausing(code: CodeType) -> CodeType:
    constants = (_pausing(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return with_pauses(code.replace(co_consts=tuple(constants)), None)


def steered(function: F) -> F:
    """Its branches and loops may be on run-time values. Inside, `int`, `float` and `bool` aren't types."""
    plain: Any = function

    @functools.cache
    def pausing() -> FunctionType:
        namespace = {**plain.__globals__, "__builtins__": _BUILTINS, "__steered__": True}
        copy = FunctionType(_pausing(plain.__code__), namespace, None, plain.__defaults__, plain.__closure__)
        copy.__kwdefaults__ = plain.__kwdefaults__
        return copy

    return cast(
        F, functools.wraps(function)(lambda *arguments, **keywords: pausing()(*arguments, **keywords))
    )


def bounded(value: Any, low: Any, high: Any) -> Any:
    """An int that is promised to lie in `low` to `high`, so that using it as an index costs no check."""
    ends = (None if low is None else to_index(low)), (None if high is None else to_index(high))
    if (data := from_data(value)) is not None:
        return from_index(bind(data.cast(np.dtype(np.int64)), *ends))
    index = to_index(value)
    margins = [sign * (index - end) for sign, end in zip((1, -1), ends, strict=True) if end is not None]
    if locals_in(index) and not all(sizes().proved(margin, ">=") for margin in margins):
        index = bind(position(index), *ends)
    return from_index(index)
