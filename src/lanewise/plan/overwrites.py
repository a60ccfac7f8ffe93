"""When an update may store each element as it goes, and needn't wait until all are computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Read, Scan
from lanewise.ir.index import Axis, Index, at_least
from lanewise.ir.walk import move, moved_read, nodes, reads


@frozen
class Overwrite:
    target: Read
    memory: frozenset[Buffer]  # those that may hold the target's bytes

    def moved(self, axes: Mapping[Axis, Index]) -> Overwrite:
        return replace(self, target=moved_read(self.target, axes))

    def disturbs(self, *exprs: Expr) -> bool:
        """Whether they may read any element that is written."""
        return any(map(self._may_meet, reads(*exprs)))

    def conflicts(self, value: Expr) -> list[Read]:
        """The reads in the update's own value that might see a new element."""
        if not self.target.axes:
            return []
        # Packing and blocking reorder what a reduction reads.
        looped = reads(*(part for part in nodes(value) if part.binds or isinstance(part, Scan)))
        return [r for r in reads(value) if (r is not self.target or r in looped) and self._may_meet(r)]

    def _may_meet(self, read: Read) -> bool:
        target = self.target
        if read.buffer is not target.buffer:
            return read.buffer in self.memory
        others = {axis: Axis(axis.name, axis.extent).index for axis in target.axes}
        gap = read.offset - move(target.offset, others)
        after, before = target.dtype.itemsize, read.dtype.itemsize
        if at_least(gap, after) or at_least(-gap, before):
            return False
        # Two columns of a matrix never meet, as their offsets differ modulo a row's bytes.
        steps = {each.offset.stride(axis) for each in (read, target) for axis in each.axes}
        for step in (step if at_least(step, 0) else -step for step in steps if step is not None):
            if len(step.terms) == 1 and not step.axes:
                rest = _without_multiples(gap, step)
                for turned in rest, rest + step:
                    if at_least(turned, after) and at_least(step - turned, before):
                        return False
        return True


def _without_multiples(index: Index, step: Index) -> Index:
    rest = Index({atoms: factor for atoms, factor in index.terms if Index({atoms: factor}) % step != 0})
    number = dict(rest.terms).get((), 0)
    return rest - (number + step.value // 2) // step.value * step.value if step.value else rest
