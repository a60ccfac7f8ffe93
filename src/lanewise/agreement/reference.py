"""NumPy's results for one call, and how far each element may be from them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lanewise.agreement.analysis import float_types, intervals
from lanewise.agreement.interval import Interval, anything, exactly, hull, info, same, ulp, widest
from lanewise.agreement.liberties import Liberties
from lanewise.ir.evaluate import Values
from lanewise.ir.index import as_index
from lanewise.ir.program import Program
from lanewise.ir.types import CODED_TYPES, DType, bfloat16, float16, float32, float64, is_complex, is_float
from lanewise.runtime.constant import Constant
from lanewise.trace import ArrayArgument, ScalarArgument, StaticArgument, Traced, trace

STRICT = Liberties()


@dataclass(frozen=True)
class Verdict:
    error: float  # the largest: a difference for integers, and for floats a share of the largest value
    ties: int  # integers that differ, but only as the floats that they come from may
    problem: str | None


class Reference:
    """What one call should give. Ask before anything that the function reads has changed.

    An element agrees if it has NumPy's bits. Otherwise it must be in the interval that the contract allows
    the traced program, and NumPy's must be near that too, or it is the trace that is wrong.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._function = function
        self._arguments = [np.asarray(each) if isinstance(each, Constant) else each for each in arguments]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self.expected = function(*self._arguments)
        self._allowed: dict[Liberties, list[Interval]] = {}

    def judge(self, actual: Any, liberties: Liberties = STRICT) -> Verdict:
        return _judge(actual, self.expected, lambda: self.allowed(liberties))

    def allowed(self, liberties: Liberties = STRICT) -> list[Interval]:
        """For each result, or each field of a structured one."""
        if liberties not in self._allowed:
            found, wanted = self._analysed(liberties), [array for _, array in _leaves(self.expected)]
            with np.errstate(all="ignore"):
                if self._traced.in_norm:
                    found = list(map(_if_numpy_is_near, found, wanted))
                elif not all(
                    each.holds(_plain(array)).all() for each, array in zip(found, wanted, strict=True)
                ):
                    found = list(map(_if_numpy_fits, found, wanted, self._numpys(liberties)))
            self._allowed[liberties] = found
        return self._allowed[liberties]

    def _numpys(self, liberties: Liberties) -> list[Interval]:
        """Intervals for NumPy itself, which adds in the terms' own type."""
        kinds = float_types(self._program) & {float16, bfloat16, float32} or {float64}
        own = [
            self._analysed(replace(liberties, math=liberties.math + 4, numpy_sums_in=kind)) for kind in kinds
        ]
        return list(map(hull, zip(*own, strict=True)))

    @cached_property
    def _traced(self) -> Traced:
        return trace(self._function, list(map(_described, self._arguments)), {}, {})

    @property
    def _program(self) -> Program:
        return self._traced.program

    def _analysed(self, liberties: Liberties) -> list[Interval]:
        inputs = [each for each in self._arguments if not isinstance(_described(each), StaticArgument)]
        results = zip(intervals(self._program, inputs, liberties), _results(self.expected), strict=True)
        return [leaf for found, like in results for leaf in _as_fields(found, np.asarray(like).dtype)]


def disagreement(actual: Any, expected: Any, liberties: Liberties = STRICT) -> str | None:
    """How results differ from a `Reference`, or bit for bit from other results. None if they agree."""
    if isinstance(expected, Reference):
        return expected.judge(actual, liberties).problem
    return _judge(actual, expected, lambda: [exactly(_plain(a)) for _, a in _leaves(expected)]).problem


def _described(value: Any) -> ArrayArgument | ScalarArgument | StaticArgument:
    if isinstance(value, np.ndarray):
        return ArrayArgument(
            tuple(map(as_index, value.shape)), value.dtype, tuple(map(as_index, value.strides))
        )
    if isinstance(value, np.generic | float | complex):
        return ScalarArgument(np.asarray(value).dtype, weak=type(value) in (float, complex))
    return StaticArgument(value)


def _results(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]


def _leaves(value: Any, label: str = "") -> Iterator[tuple[str, Values]]:
    if isinstance(value, tuple | list):
        for number, result in enumerate(value):
            yield from _leaves(result, f"{label}result {number}: ")
    elif names := (array := np.asarray(value)).dtype.names:
        for name in names:
            yield from _leaves(array[name], f"{label}field {name}: ")
    elif is_complex(array.dtype):
        yield from ((f"{label}{part} part: ", getattr(array, part)) for part in ("real", "imag"))
    else:
        yield label, array


def _plain(array: Values) -> Values:
    with np.errstate(all="ignore"):
        return array.astype(float32) if array.dtype in CODED_TYPES else array


def _as_fields(found: Interval, dtype: DType) -> Iterator[Interval]:
    """The program gives records and 8-bit floats as bytes, and complex numbers as pairs."""
    if is_complex(dtype):
        yield from (found.moved(partial(np.take, indices=part, axis=-1)) for part in (0, 1))
        return
    if not (dtype.names or dtype in CODED_TYPES):
        yield found
        return
    ends = (_leaves(np.ascontiguousarray(end).view(dtype)[..., 0]) for end in (found.low, found.high))
    for (_, low), (_, high) in zip(*ends, strict=True):
        with np.errstate(all="ignore"):
            first, last = _plain(low), _plain(high)
            both = hull([exactly(first), exactly(last)])
            is_open = low.view(f"u{low.itemsize}") != high.view(f"u{high.itemsize}")
            is_unordered = is_open & (both.nan | (np.signbit(first) != np.signbit(last)))
        yield both.unless(is_unordered, anything(both.dtype))


def _if_numpy_fits(allowed: Interval, expected: Values, numpys: Interval) -> Interval:
    return allowed.unless(~numpys.holds(_plain(expected)), exactly(_plain(expected)))


def _if_numpy_is_near(allowed: Interval, expected: Values) -> Interval:
    """Its methods aren't ours, so it need only share half the digits of the largest element."""
    wanted = _plain(expected)
    if not is_float(wanted.dtype):
        return _if_numpy_fits(allowed, expected, allowed)
    sizes = np.maximum(np.abs(widest(wanted)), allowed.magnitude)
    reach = np.maximum(sizes.max(initial=0) * np.sqrt(float(info(wanted.dtype).eps)), info(wanted.dtype).tiny)
    is_far = (wanted < allowed.low - reach) | (wanted > allowed.high + reach)  # never, past an overflow
    return allowed.unless(is_far, exactly(wanted))


def _kinds(value: Any) -> str:
    arrays = map(np.asarray, _results(value))
    text = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
    return f"({text})" if isinstance(value, tuple | list) else text


def _judge(actual: Any, expected: Any, allowed: Callable[[], Sequence[Interval]]) -> Verdict:
    if _kinds(actual) != _kinds(expected):
        return Verdict(np.inf, 0, f"got {_kinds(actual)}, expected {_kinds(expected)}")
    error, ties, problems = 0.0, 0, []
    for number, ((label, got), (_, wanted)) in enumerate(
        zip(_leaves(actual), _leaves(expected), strict=True)
    ):
        got, wanted = _plain(got), _plain(wanted)
        with np.errstate(all="ignore"):
            if not (differs := ~same(got, wanted)).any():
                continue
            interval = allowed()[number]
            wrong = differs & ~interval.holds(got)
            error = max(error, _error(got[differs], wanted[differs], wanted))
            ties += 0 if is_float(got.dtype) else int(np.count_nonzero(differs & ~wrong))
            if wrong.any():
                problems.append(label + _first_wrong(wrong, got, wanted, interval))
    return Verdict(error, ties, problems[0] if problems else None)


def _error(got: Values, wanted: Values, whole: Values) -> float:
    distance = np.nan_to_num(np.abs(widest(got) - widest(wanted)), nan=np.inf, posinf=np.inf).max()
    largest = np.abs(widest(whole)).max(initial=0, where=np.isfinite(whole)) if is_float(whole.dtype) else 1
    return float(distance / (largest or 1))


def _first_wrong(wrong: Values, got: Values, wanted: Values, allowed: Interval) -> str:
    place = tuple(map(int, np.argwhere(wrong)[0]))
    low, high = (np.broadcast_to(end, got.shape)[place] for end in (allowed.low, allowed.high))
    text = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ; "
    text += f"at {list(place)} got {got[place]!s}, expected {wanted[place]!s}"
    if is_float(got.dtype) and np.isfinite(got[place]) and np.isfinite(wanted[place]):
        a, b = widest(np.asarray(got[place])), widest(np.asarray(wanted[place]))
        text += f" (off by {float(abs(a - b)):.2g}, or {float(abs(a - b) / ulp(b, got.dtype)):.3g} ULP)"
    return text if same(np.asarray(low), np.asarray(high)) else f"{text}; {low!s} to {high!s} would agree"
