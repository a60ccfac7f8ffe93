"""Columns that are one slice of a constant stack, picked at run time. The whole stack is then packed once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Computed, Expr, Guard, Read, position
from lanewise.ir.index import (
    ZERO,
    Atom,
    Axis,
    Index,
    Least,
    Quotient,
    Size,
    as_index,
    at_least,
    ceil_div,
    greatest,
    interval,
    least,
    product,
    total,
)
from lanewise.ir.program import Layout, Program
from lanewise.ir.walk import nodes, reads, replace
from lanewise.plan.definitions import is_constant
from lanewise.plan.sizes import positions, typical

MOST_FIELDS = 64  # weights in one element
MOST_PLACES = 1 << 22  # that are tried one by one, to find how far a read reaches

Conditions: TypeAlias = frozenset[Index]  # none is negative where a read is made


@frozen
class Pick:
    """`axis` counts the slices, and `index` is the one in use. It may vary with the batch."""

    axis: Axis
    index: Index
    reads: tuple[tuple[Expr, Expr], ...]  # of the slice in use, each with that of the slice at `axis`

    def lifted(self, expr: Expr) -> Expr:
        """For the slice at `axis`."""
        return replace(expr, dict(self.reads))


@frozen
class _Reach:
    """The bytes from `start` to `stop` enclose `count` elements, and both ends are touched."""

    start: Index
    stop: Index
    count: Index


class Stacks:
    """A program's constants.

    A run-time index may have no known range, but each of its values keeps its reads inside the array. So the
    slices are all those that do. They are safe to read, and the one in use is among them.
    """

    def __init__(self, program: Program) -> None:
        self._fixed = program.fixed
        self._layouts = dict(zip(program.inputs, program.layouts, strict=False))

    def pick(self, sides: Sequence[Expr], factors: Sequence[Expr], batch: Sequence[Axis]) -> Pick | None:
        """None unless one index is all that keeps the operands and their factors from being constant."""
        found = dict.fromkeys(self._picked([*sides, *factors], frozenset(), frozenset(batch)))
        numbers = {number for _, _, _, number in found}
        if len(numbers) != 1:
            return None
        number, counts = numbers.pop(), dict[Read, tuple[Index, Index]]()
        firsts, lasts = ([as_index(int(end))] if math.isfinite(end) else [] for end in interval(number))
        for read, conditions, step, _ in found:
            rest, whole = read.offset - step * number, self._span(read.buffer)
            reach = _reach(rest, read.dtype.itemsize, conditions)
            if reach is None or whole is None:
                return None
            firsts.append(ceil_div(whole[0] - reach.start, step))
            lasts.append((whole[1] - reach.stop) // step)
            counts[read] = reach.count * read.dtype.itemsize, whole[1] - whole[0]
        first = greatest(*firsts)
        axis = Axis("slice", greatest(least(*lasts) - first + 1, 0))
        here = first if axis.extent == 1 else first + axis.index
        moved = {
            read: Read(read.buffer, read.offset + step * (here - number), read.dtype)
            for read, _, step, _ in found
        }
        pick = Pick(axis, least(number - first, axis.extent - 1), tuple(moved.items()))
        apart = [read for read, (own, size) in counts.items() if typical(size - own * axis.extent) >= 0]
        is_stack = axis.extent != 0 and all(_is_made_of(side, apart) for side in sides)
        is_fixed = all(is_constant(pick.lifted(expr), self._fixed) for expr in (*sides, *factors))
        return pick if is_stack and is_fixed else None

    def _picked(
        self, exprs: Sequence[Expr], conditions: Conditions, batch: frozenset[Axis]
    ) -> Iterator[tuple[Read, Conditions, Index, Index]]:
        """Each read of a constant that moves at run time, by a number of steps."""

        def moving(expr: Expr) -> Index:
            terms = expr.offset.terms if isinstance(expr, Read) and expr.buffer.constant else ()
            return Index({atoms: factor for atoms, factor in terms if self._moves(atoms, batch)})

        for part in nodes(*exprs, into=lambda part: not isinstance(part, Guard) and moving(part) == 0):
            if isinstance(part, Guard):
                yield from self._picked([part.below], conditions | {-1 - part.index}, batch)
                yield from self._picked([part.above], conditions | {part.index}, batch)
            elif isinstance(part, Read) and (distance := moving(part)) != 0:
                yield part, conditions, *self._in_steps(distance)

    def _moves(self, atoms: Sequence[Atom], batch: frozenset[Axis]) -> bool:
        term = product(atom.index for atom in atoms)
        inside = [atom for atom in term.atoms() if isinstance(atom, Size | Computed)]
        return term.axes <= batch and not all(
            is_constant(position(atom.index), self._fixed) for atom in inside
        )

    def _in_steps(self, distance: Index) -> tuple[Index, Index]:
        step = math.gcd(*(factor for _, factor in distance.terms))
        sizes = [
            atom
            for atom in dict.fromkeys(distance.terms[0][0])
            if atom in self._fixed and at_least(atom.index, 0)
            for _ in range(min(atoms.count(atom) for atoms, _ in distance.terms))
        ]
        whole = product(size.index for size in sizes) * step
        return whole, distance // whole

    def _span(self, buffer: Buffer) -> tuple[Index, Index] | None:
        """Where its bytes start and stop."""
        if buffer.size is not None:
            return ZERO, buffer.size
        return _span_of(self._layouts[buffer]) if buffer in self._layouts else None


def _is_made_of(side: Expr, apart: Sequence[Read]) -> bool:
    """Slices that overlap, or that share their weights, would pack into far more than the constant."""
    own = [read for read in reads(side) if read in apart]
    largest = max((positions(read.axes) for read in own), default=0)
    shared = [read for read in reads(side) if read not in own and not read.parts]
    return positions(side.axes) <= largest * MOST_FIELDS and all(
        positions(read.axes) <= largest for read in shared
    )


def _span_of(layout: Layout) -> tuple[Index, Index] | None:
    ends = _ends(list(zip(layout.strides, layout.shape, strict=True)))
    return ends and (ends[0], ends[1] + layout.dtype.itemsize)


def _ends(walks: Sequence[tuple[Index, Index]]) -> tuple[Index, Index] | None:
    """The least and greatest offsets, from a stride and an extent for each axis."""
    forward = [stride * (extent - 1) for stride, extent in walks if at_least(stride, 0)]
    backward = [stride * (extent - 1) for stride, extent in walks if at_least(-1, stride)]
    return (total(backward), total(forward)) if len(forward) + len(backward) == len(walks) else None


def _reach(offset: Index, itemsize: int, conditions: Conditions) -> _Reach | None:
    """It has to be exact, which an index's own bounds aren't under a guard or a division."""
    guarded = frozenset[Axis]().union(*(condition.axes for condition in conditions))
    even = {
        axis: stride
        for axis in offset.axes - guarded
        if (stride := offset.stride(axis)) is not None and not stride.axes
    }
    uneven = offset - total(axis.index * stride for axis, stride in even.items())
    steady = Index({atoms: factor for atoms, factor in uneven.terms if not any(atom.axes for atom in atoms)})
    axes = list(uneven.axes | guarded)
    extents = [axis.extent.value or 0 for axis in axes]
    atoms = (atom for index in (uneven - steady, *conditions) for atom in index.atoms())
    ends = _ends([(stride, axis.extent) for axis, stride in even.items()])
    if ends is None or any(isinstance(atom, Size | Computed) for atom in atoms):
        return None
    if not 0 < math.prod(extents) <= MOST_PLACES or any(axis.extent == 0 for axis in even):
        return None
    places: dict[Atom, Any] = dict(zip(axes, np.indices(extents, sparse=True), strict=True))
    made = np.ones(extents, bool)
    for condition in conditions:
        made &= _at(condition, places) >= 0
    offsets = np.unique(np.broadcast_to(_at(uneven - steady, places), extents)[made])
    if not len(offsets):
        return None
    start, stop = steady + ends[0] + int(offsets[0]), steady + ends[1] + int(offsets[-1]) + itemsize
    return _Reach(start, stop, product(axis.extent for axis in even) * len(offsets))


def _at(index: Index, places: Mapping[Atom, Any]) -> Any:
    def value(atom: Atom) -> Any:
        match atom:
            case Quotient(dividend, divisor):
                return _at(dividend, places) // np.maximum(_at(divisor, places), 1)
            case Least(left, right):
                return np.minimum(_at(left, places), _at(right, places))
        return places[atom]

    return sum(math.prod(map(value, atoms), start=factor) for atoms, factor in index.terms)
