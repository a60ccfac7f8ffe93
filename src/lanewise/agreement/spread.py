"""How far a whole program's results move when its sums are reordered.

Intervals that go round a loop soon hold every number. So the program is run on machines that round in several
ways, and each element may lie a few times as far from the plain run's as any of theirs does.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.agreement.interval import Interval, anything, between, exactly, is_nan, rounded, same, widest
from lanewise.agreement.liberties import Liberties
from lanewise.agreement.rounding import ORDERS, Machine, UnsettledError
from lanewise.agreement.trees import copied
from lanewise.api.trees import leaves
from lanewise.api.writes import Writes
from lanewise.errors import LanewiseError, UnsupportedError
from lanewise.ir.evaluate import Values
from lanewise.ir.index import as_index
from lanewise.ir.types import is_float, limits
from lanewise.trace import ArrayArgument, ScalarArgument, StaticArgument, Traced, Watch, trace
from lanewise.trace.watch.captures import Changes

MARGIN = 3


class Outcome(NamedTuple):
    result: Any
    arguments: Sequence[Any]  # afterwards


def described(value: Any) -> ArrayArgument | ScalarArgument | StaticArgument:
    if isinstance(value, np.ndarray):
        shape, strides = (tuple(map(as_index, each)) for each in (value.shape, value.strides))
        return ArrayArgument(shape, value.dtype, strides)
    if isinstance(value, np.generic | float | complex):
        return ScalarArgument(np.asarray(value).dtype, weak=type(value) in (float, complex))
    return StaticArgument(value)


class Spread:
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        """It never writes to the arguments."""
        self._function, self._arguments = function, arguments
        given = list(map(described, arguments))
        self._passed = [at for at, each in enumerate(given, 1) if not isinstance(each, StaticArgument)]
        for overlapping in False, True:
            self.traced = trace(function, given, {}, {}, Watch(arguments, Changes()), overlapping=overlapping)
            writes, objects = Writes(self.traced, self._passed), self.traced.captured.objects
            if not writes.overlap(objects):
                break
        require_no_outer_changes(self.traced, writes, objects, arguments)
        self.frees_zeros = False

    def outcomes(self, liberties: Liberties) -> list[Outcome]:
        """The plain run's is first. A run that raises, or doesn't end, has none."""
        found, most_steps = list[Outcome](), np.inf
        for rounding in [(None, 0), *itertools.product(ORDERS, (1, -1))]:
            arguments = copied(self._arguments)
            captured = self.traced.state.captured(self._function, arguments)
            assert captured is not None, "what the function reads has changed"
            inputs = [*(arguments[at - 1] for at in self._passed), *captured.inputs]
            machine = Machine(self.traced.program, inputs, captured.sizes, liberties, rounding, most_steps)
            with suppress(LanewiseError, UnsettledError):
                found.append(Outcome(self._returned(machine.results(), captured.objects), arguments))
            most_steps = min(most_steps, 4 * machine.steps + 1000)
            self.frees_zeros |= machine.frees_zeros
            if machine.order and not machine.loose:  # every machine gives the same
                break
        return found

    def _returned(self, arrays: Sequence[Values], objects: Sequence[Any]) -> Any:
        structure, results = self.traced.structure, []
        for result, array in zip(structure.results, arrays, strict=True):
            typed = np.ndarray(array.shape[: len(result.shape)], result.dtype, array)
            results.append(typed.item() if result.python else typed[()] if result.scalar else typed)
        values = structure.made(results, objects)
        structure.bind(values)
        return structure.value(values)


def require_no_outer_changes(
    traced: Traced, writes: Writes, objects: Sequence[Any], arguments: Sequence[Any]
) -> None:
    """Each run must start from the same state, and only arguments can be copied."""
    places = [*(each.operands[0].which for each in traced.structure.bindings), *writes.written]
    if not all(leaves(list(arguments), "", partial(operator.is_, objects[place])) for place in set(places)):
        raise UnsupportedError(
            f"{traced.program.name} changes state outside its arguments, so its runs can't be compared. "
            "Pass that state as an argument."
        )


def around(plain: Values, others: Sequence[Values], *, frees_zeros: bool) -> Interval:
    """What one array of results may be, from its values on each machine."""
    dtype, centre = plain.dtype, plain.astype(np.longdouble) if plain.itemsize == 8 else widest(plain)
    gaps = [
        np.where(same(each, plain) | is_nan(each), 0, np.abs(each.astype(centre.dtype) - centre))
        for each in others
    ]
    reach = MARGIN * np.max([np.zeros_like(centre), *gaps], axis=0)
    if not is_float(dtype):
        ends = (np.clip(centre + sign * reach, *limits(dtype)).astype(dtype) for sign in (-1, 1))
        return exactly(plain).unless(reach > 0, between(*ends))
    low, high = (rounded(centre + sign * reach, dtype) for sign in (-1, 1))
    if frees_zeros:
        low, high = (
            np.where(low == 0, -np.zeros((), dtype), low),
            np.where(high == 0, np.zeros((), dtype), high),
        )
    else:
        low, high = np.where(reach == 0, plain, low), np.where(reach == 0, plain, high)
    may_be_nan = np.any([is_nan(each) for each in (plain, *others)], axis=0)
    return between(low, high, may_be_nan).unless(~np.isfinite(reach), anything(dtype))
