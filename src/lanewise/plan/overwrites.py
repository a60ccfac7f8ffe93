"""When an update may store each element as it goes, and needn't wait until all are computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Read, Scan
from lanewise.ir.footprints import never_meet
from lanewise.ir.index import Axis, Index
from lanewise.ir.walk import moved_read, nodes, reads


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
        if read.buffer is self.target.buffer:
            return not never_meet(read, self.target)
        return read.buffer in self.memory
