"""Which keys a mask leaves to each row, where all that the others would add is exactly nothing.

A row whose greatest score is NaN or -inf is NaN under its mask too. It is as NaN at the keys that remain,
so at least one always does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from lanewise.combine import simplify
from lanewise.combine.arithmetic import unwidened
from lanewise.frozen import frozen
from lanewise.ir.expr import (
    Const,
    Expr,
    Load,
    Op,
    PartialReduce,
    Position,
    Reduce,
    Tensor,
    const,
    op,
    position,
    reduce,
)
from lanewise.ir.index import ZERO, Axis, Index, as_index, at_least, greatest, least, product
from lanewise.ir.types import int64, is_float, is_integer, uint64
from lanewise.ir.walk import loads, nodes, substitute

FAR = 1 << 48  # beyond any key


class Limit(NamedTuple):
    """A key is masked from `bound` on if this is an end, and otherwise before it."""

    is_end: bool
    bound: Expr


@frozen
class Limits:
    each: tuple[Limit, ...]

    def mapped(self, change: Callable[[Expr], Expr]) -> Limits:
        return Limits(tuple(Limit(is_end, change(bound)) for is_end, bound in self.each))

    def for_all_rows(self, keys: Index) -> tuple[Index, Index]:
        """The first key that any row sees and a count, as far as sizes alone tell."""
        first, last = ZERO, keys
        for is_end, bound in self.each:
            index = _as_index(bound)
            if index is None or (furthest := index.bounds[is_end]) is None:
                continue
            first, last = (first, least(last, furthest)) if is_end else (greatest(first, furthest), last)
        first = greatest(0, least(first, keys - 1)) if first != 0 else first
        return first, (keys if at_least(last, keys) else least(greatest(last, first + 1), keys)) - first

    def from_key(self, first: Index) -> Limits | None:
        """Those that still tell anything, once the keys are cut to what `for_all_rows` gives."""
        own = (
            Limit(is_end, bound - position(first))
            for is_end, bound in self.each
            if bound.axes or _as_index(bound) is None
        )
        return Limits(left) if (left := tuple(own)) else None


class Masked(NamedTuple):
    """What an expression is wherever a key is outside any of the limits."""

    value: float
    limits: tuple[Limit, ...]


def _as_index(expr: Expr) -> Index | None:
    match expr:
        case Position(index) if not expr.parts:
            return index
        case Const(value, dtype) if is_integer(dtype):
            return as_index(int(value))
        case Op("add" | "sub" as name, (a, b), dtype) if dtype == int64:
            x, y = _as_index(a), _as_index(b)
            return None if x is None or y is None else x + y if name == "add" else x - y
    return None


@frozen
class Masking:
    """For a chain's bodies, which are over `rows`, and over `key` if they are `wide`."""

    key: Axis
    rows: tuple[Axis, ...]
    wide: Mapping[Tensor, Expr]
    bodies: Mapping[Tensor, Expr]

    def limits(self, last: Expr) -> Limits | None:
        """Those outside which every reduction over the scores takes only its identity."""
        found = []
        for part in nodes(last, *self.bodies.values()):
            if isinstance(part, Reduce | PartialReduce) and any(
                load.tensor in self.wide for load in loads(part)
            ):
                term = (
                    op("mul", *(side.cast(part.dtype) for side in part.parts))
                    if part.parts[1:]
                    else part.parts[0]
                )
                masked = self._masked(substitute(term, {part.over[0]: self.key.index}))
                is_nothing = masked and masked.value == {"add": 0, "max": -math.inf}.get(part.operation)
                found.append(masked.limits if masked and is_nothing else ())
        is_along_keys = all(
            load.tensor not in self.wide
            for load in nodes(last, into=lambda part: not part.binds)
            if isinstance(load, Load)
        )
        common = (
            [limit for limit in dict.fromkeys(found[0]) if all(limit in each for each in found)]
            if found
            else []
        )
        return Limits(tuple(common)) if common and is_along_keys else None

    def _masked(self, expr: Expr) -> Masked | None:
        match expr:
            case Load(tensor) if tensor in self.wide:
                return self._masked(self.wide[tensor])
            case Op("select", (condition, a, b), dtype) if is_float(dtype):
                found = (self._filled(condition, *each) for each in [(True, a, b), (False, b, a)])
                return min(filter(None, found), key=lambda masked: masked.value, default=None)
            case Op("cast" | "narrow", (x,), dtype) if is_float(dtype):
                return (own := self._masked(x)) and (own if own.value in (0, -math.inf) else None)
            case Op("exp" | "exp2" | "exp_nonpositive", (x,)) if (
                own := self._masked(x)
            ) and own.value == -math.inf:
                return Masked(0, own.limits)
            case Op("sub", (x, top)) if (own := self._masked(x)) and own.value == -math.inf:
                return own if self._is_greatest(unwidened(top), unwidened(x)) else None
            case Op("mul" | "div" | "add" as name, (a, b)):
                pairs = [(a, b), (b, a)] if name != "div" else [(a, b)]
                return next(filter(None, (self._with(name, self._masked(x), y) for x, y in pairs)), None)
        return None

    def _filled(self, condition: Expr, holds: bool, kept: Expr, filler: Expr) -> Masked | None:
        if not isinstance(filler, Const):
            return None
        inner = self._masked(kept)
        limits = self._where(condition, holds) + (
            inner.limits if inner and inner.value == filler.value else ()
        )
        return Masked(filler.value, limits) if limits else None

    def _with(self, name: str, masked: Masked | None, other: Expr) -> Masked | None:
        if masked is None or masked.value not in (0, -math.inf):
            return None
        if name != "add":
            is_scale = isinstance(other, Const) and 0 < other.value < math.inf
            return masked if masked.value == 0 or is_scale else None
        if masked.value == 0 or (finite := self._is_finite(other)) is None:
            return None
        unless = (
            Limit(end, op("select", finite, bound, const(FAR if end else 0, int64)))
            for end, bound in masked.limits
        )
        return Masked(masked.value, tuple(unless))

    def _is_greatest(self, top: Expr, scores: Expr) -> bool:
        match self.bodies.get(top.tensor) if isinstance(top, Load) else top:
            case Reduce("max", (over,), body):
                return unwidened(substitute(body, {over: self.key.index})) is scores
        return False

    def _is_finite(self, scores: Expr) -> Expr | None:
        """A check at run time, for a mask that is added: -inf hides neither NaN nor inf."""
        if (largest := self._largest(scores)) is None:
            return None
        return op("lt", largest, const(math.inf, largest.dtype))

    def _largest(self, scores: Expr) -> Expr | None:
        """At least their magnitude."""
        match scores:
            case Load(tensor) if tensor in self.wide:
                return self._largest(self.wide[tensor])
            case Op("mul" | "div" as name, (x, Const(value, dtype))) if (own := self._largest(x)) is not None:
                return op(name, own, const(abs(value), dtype))
            case Op("cast" | "narrow" as name, (x,), dtype) if (own := self._largest(x)) is not None:
                return Op(name, (own,), dtype)
            case PartialReduce(over, a, b, dtype) if is_float(dtype):
                x, y = (_greatest_magnitude(side.cast(dtype)) for side in (a, b))
                return x * y * position(2 * product(axis.extent for axis in over)).cast(dtype)
        return None

    def _where(self, condition: Expr, holds: bool) -> tuple[Limit, ...]:
        """Outside these, the condition isn't `holds`."""
        match condition:
            case Op("and" | "or" as name, (a, b)) if holds == (name == "and"):
                return self._where(a, holds) + self._where(b, holds)
            case Op("xor", (a, Const(1))) | Op("select", (a, Const(0), Const(1))):
                return self._where(a, not holds)
            case Op("select", (a, Const(1), Const(0))):
                return self._where(a, holds)
            case Op("lt" | "le" as name, (a, b)) if is_integer(a.dtype) and a.dtype != uint64:
                low, high, is_strict = (a, b, name == "lt") if holds else (b, a, name == "le")
                return tuple(filter(None, [self._below(low, high, is_strict)]))
        return ()

    def _below(self, low: Expr, high: Expr, is_strict: bool) -> Limit | None:
        """Where `low < high`, or `low <= high`. One side may be data, if it is the same for every key."""
        gap, data = as_index(int(not is_strict)), position(ZERO)
        for side, sign in (high, 1), (low, -1):
            if (index := _as_index(side)) is not None:
                gap += index * sign
            elif (
                self.key in side.axes or any(load.tensor in self.bodies for load in loads(side)) or side.binds
            ):
                return None
            else:
                data += op("max", op("min", side.cast(int64), const(FAR, int64)), const(-FAR, int64)) * sign
        step = gap.stride(self.key)
        if step not in (1, -1):
            return None
        rest = gap - self.key.index * step  # the key is seen where rest + data + step * key > 0
        return (
            Limit(True, simplify(position(rest) + data))
            if step == -1
            else Limit(False, simplify(position(1 - rest) - data))
        )


@lru_cache(maxsize=16)  # so that every reduction gets the same limits
def _greatest_magnitude(side: Expr) -> Expr:
    axes = sorted(side.axes, key=lambda axis: axis.serial)
    own = {axis: Axis(axis.name, axis.extent) for axis in axes}
    each = substitute(op("abs", side), {axis: new.index for axis, new in own.items()})
    return reduce("max", list(own.values()), each)
