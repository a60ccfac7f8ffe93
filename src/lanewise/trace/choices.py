"""A scalar whose type depends on the data, as that of `max(0, s)` does."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Expr, const, op
from lanewise.ir.failures import kind_of
from lanewise.ir.types import DType, int64
from lanewise.trace.arithmetic import OPERATORS, all_of, reach_of
from lanewise.trace.array import Array
from lanewise.trace.checks import TAKEN
from lanewise.trace.operands import cast_value, sample, value_of
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import Number, forbid, is_python_number
from lanewise.trace.table import Function, Traceable, call
from lanewise.trace.value import compute


class Option(NamedTuple):
    taken: Any  # a Python bool, which may come at run time; it is true for one option
    item: Any


class Choice(Traceable):
    """One option for each type. The first is the usual one: it comes from the operand of widest type."""

    def __init__(self, options: Sequence[Option]) -> None:
        self.options = options

    def constant(self, use: str, fix: str) -> Any:
        item = next(item for taken, item in self.options if taken.constant(use, fix))
        return item.constant(use, fix) if isinstance(item, Traceable) else item

    def as_integer(self) -> Expr | None:
        if any(_dtype(item).kind not in "iu" for _, item in self.options):
            return None
        return _in_type(int64, self.options).value.at(())

    def operate(self, ufunc: Function, *operands: Any) -> Any:
        return (
            _for_each(OPERATORS[ufunc], operands) if all(map(is_scalar, operands)) else call(ufunc, *operands)
        )

    def intercept(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        is_pythons = getattr(function, "__module__", None) in ("builtins", "math", "math.integer")
        is_pure = not keywords and len(arguments) == getattr(function, "nin", None)
        is_elementwise = is_pythons or is_pure or isinstance(function, type)
        if is_elementwise and not keywords and all(map(is_scalar, arguments)):
            return _for_each(functools.partial(call, function), arguments)
        if is_pythons:  # `max` or `sum` of a list
            return NotImplemented
        dtype = self._type_in(function, arguments, keywords)
        if dtype is None and is_pure:
            return _for_each(functools.partial(call, function), arguments)
        item = _first_only(self.options) if dtype is None else _in_type(dtype, self.options)

        def swapped(part: Any) -> Any:
            if type(part) in (list, tuple):
                return type(part)(map(swapped, part))
            return item if part is self else part

        return call(function, *swapped(arguments), **{key: swapped(part) for key, part in keywords.items()})

    def as_usual(self) -> Array:
        return _in_type(_dtype(self.options[0].item), self.options)

    def _type_in(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The type that the call converts it to, if that is the same for every option."""
        given = [each for each in (*arguments, *keywords.values()) if isinstance(each, np.dtype | type)]
        if given or function is np.full_like or (function is operator.setitem and arguments[2] is self):
            return np.dtype(given[0]) if given else arguments[0].dtype
        if function in (operator.getitem, operator.setitem):
            return _dtype(self.options[0].item)
        parts = [part for each in arguments for part in (each if function is np.stack else [each])]
        others = [
            sample(each) for each in parts if isinstance(each, Array | Number | np.generic | float | complex)
        ]
        types = {np.result_type(*others, sample(item)) for _, item in self.options}
        return types.pop() if len(types) == 1 else None

    def __hash__(self) -> int:
        return hash(self.constant("Using a run-time value as a key", "Use np.where."))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(_first_only(self.options), name)


def is_scalar(item: Any) -> bool:
    return (
        not item.ndim
        if isinstance(item, Array)
        else isinstance(item, Traceable | int | float | complex | np.generic)
    )


def either(test: Any, first: Any, second: Any) -> Any:
    """`first if test else second`, for scalars."""
    is_mixed = _kind(first) != _kind(second)
    if is_mixed and isinstance(test, Array) and not test.depends_on_arguments:
        test = bool(test) if sizes().hints or not test.origins else test
    taken = _truth(test)
    if isinstance(taken, bool):
        return first if taken else second
    merged = _merged([Option(taken, first), Option(taken ^ True, second)])
    return widest_first(merged.options) if isinstance(merged, Choice) else merged


def widest_first(options: Sequence[Option]) -> Choice:
    return Choice(sorted(options, key=lambda option: _kind(option.item), reverse=True))


def _truth(test: Any) -> Any:
    if isinstance(test, Choice):
        return functools.reduce(operator.or_, (all_of(taken, _truth(item)) for taken, item in test.options))
    if isinstance(test, Array):
        return Number(test.value.at(()))
    return test if isinstance(test, Number) else bool(test)


def _options(item: Any) -> Sequence[Option]:
    return item.options if isinstance(item, Choice) else [Option(True, item)]


def _dtype(item: Any) -> DType:
    return np.asarray(sample(item)).dtype


def _kind(item: Any) -> Any:
    """Orders types by width."""
    if isinstance(item, Choice):
        return tuple(_kind(each) for _, each in item.options)
    dtype = _dtype(item)
    return not is_python_number(item), dtype.kind not in "biu", dtype.itemsize, dtype.name


def _for_each(function: Function, operands: Sequence[Any]) -> Any:
    choices = {id(operand): operand.options for operand in operands if isinstance(operand, Choice)}
    results = []
    for options in itertools.product(*choices.values()):
        items = {key: option.item for key, option in zip(choices, options, strict=True)}
        taken = all_of(*(option.taken for option in options))
        results.append(
            Option(taken, _when(taken, function, [items.get(id(each), each) for each in operands]))
        )
    return _merged([option for option in results if option.item is not None])


def _when(taken: Number, function: Function, operands: Sequence[Any]) -> Any:
    """None if it raises. The kernel then does, if it comes this way."""
    outer = TAKEN.get()
    token = TAKEN.set(taken.expr if outer is None else taken.expr & outer)
    try:
        return function(*operands)
    except (ZeroDivisionError, OverflowError, ValueError, TypeError) as error:
        if error is sizes().handlers.raised:
            raise
        kind = UnsupportedError if isinstance(error, TypeError) else kind_of(error)
        problem = str(error).partition("\n")[0]
    finally:
        TAKEN.reset(token)
    forbid(taken, kind, problem)
    return None


def _merged(options: Iterable[Option]) -> Any:
    groups: dict[Any, list[Option]] = {}
    for outer, item in options:
        for inner, leaf in _options(item):
            groups.setdefault(_kind(leaf), []).append(Option(all_of(outer, inner), leaf))
    merged = [
        Option(functools.reduce(operator.or_, (taken for taken, _ in groups[kind])), _one_of(groups[kind]))
        for kind in groups
    ]
    if not merged:
        return 0  # every option raises, and the checks say so
    return Choice(merged) if len(merged) > 1 and is_scalar(merged[0].item) else _first_only(merged)


def _first_only(options: Sequence[Option]) -> Any:
    """Where the type matters, and only the data tell it, calls that take another option are refused."""
    if len(options) > 1 and all(taken.hint is not None for taken, _ in options):
        return next(item for taken, item in options if taken)
    for taken, _ in options[1:]:
        problem = "The type of a min or max depends on the data here, which can't be compiled."
        forbid(taken, UnsupportedError, problem, "Give its operands one type, as in max(0.0, s).")
    return options[0].item


def _one_of(options: Sequence[Option]) -> Any:
    """They have one type."""
    item = options[-1].item
    if len(options) == 1:
        return item
    if not is_scalar(item):
        return functools.reduce(lambda rest, option: call(np.where, *option, rest), options[:-1], item)
    chosen = _in_type(_dtype(item), options)
    if not is_python_number(item):
        return chosen
    numbers = [each for option in options for each in option if isinstance(each, Number)]
    hint = None
    if all(number.hint is not None for number in numbers):
        hint = next((getattr(item, "hint", item) for taken, item in options if taken.hint), None)
    reaches = [reach_of(item) for _, item in options]
    reach = max(reaches) if all(reach < math.inf for reach in reaches) else math.inf
    return Number(chosen.value.at(()), hint, (size for each in numbers for size in each.origins), reach)


def _in_type(dtype: DType, options: Sequence[Option]) -> Array:
    def converted(item: Any) -> Expr:
        return cast_value(value_of(item, dtype), dtype).at(())

    result: Expr | None = None
    for taken, item in reversed(options):
        if (expr := _when(taken, converted, [item])) is not None:
            result = expr if result is None else op("select", taken.expr, expr, result)
    return Array(compute("where", (), lambda _: const(0, dtype) if result is None else result), scalar=True)
