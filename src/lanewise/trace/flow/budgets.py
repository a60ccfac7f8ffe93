"""How far a loop is unrolled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lanewise.ir.expr import Tensor
from lanewise.ir.index import Quotient, locals_in
from lanewise.ir.steps import Bind, Step
from lanewise.ir.walk import loads, nodes, reads, tensors
from lanewise.trace.recording import MAX_OPERATIONS, recording, sizes

if TYPE_CHECKING:
    from lanewise.trace.flow.paths import Path, Paths

FUSED = 600  # operations in all the turns, such as a convolution's taps, that can become one expression
UNFUSED = 32  # if they write or branch, and so gain only their constants
PATCH = 40  # what a write to a part of an array counts for: later turns must tell the parts apart
MOST_TURNS = 128
PYTHON_TURNS = 4096  # of loops that compute nothing with arrays
IF_NEED_BE = 5_000  # operations, where a later line has needed what only unrolling can give it
OPEN_TURNS = 64  # of a `while` that the data may end at each, if it can't be rolled
MOST_STAGES = 24  # turns of a loop that reshapes differently at each, as a fast transform does


def divides_by_turn(steps: Sequence[Step]) -> bool:
    """Whether each element's place takes a division by a size that unrolling would make a known number."""
    known = {
        size
        for step in steps
        if isinstance(step, Bind)
        for size, value in zip(step.sizes, step.values, strict=True)
        if not reads(*(each.body for each in tensors([value])))
    }
    exprs = nodes(*(each.body for each in tensors(tensor for step in steps for tensor in step.tensors)))
    atoms = (atom for expr in exprs for index in expr.indices for atom in index.atoms())
    divisors = locals_in(*(atom.divisor for atom in atoms if isinstance(atom, Quotient) and atom.axes))
    return bool(divisors) and known.issuperset(divisors)


class Budget:
    """`count` is the number of turns, unless it is a `while`. A loop that can't be rolled has no choice."""

    def __init__(
        self, count: int | None, paths: Paths, *, by_choice: bool, most: int = MAX_OPERATIONS
    ) -> None:
        active = recording()
        self._count, self._paths, self._by_choice, self._most = count, paths, by_choice, most
        self._start = self._last = self._spent()
        self._steps, self._turns = active.effects, active.turns
        self._done = self._open = self._chain = 0
        self._conditions = sizes().count

    def _spent(self) -> int:
        return recording().operations + PATCH * recording().patches * self._by_choice

    def allows_more(self, paths: Sequence[Path], *, may_have_left: bool) -> bool:
        active, spent = recording(), self._spent()
        active.turns += 1
        self._done += 1
        if self._count is not None and self._done > self._count:  # it adds to the list that it goes through
            self._count = None
        self._open += may_have_left and self._count is None
        left = max((self._count or 0) - self._done, 0)
        total, self._last = spent - self._start + (spent - self._last) * left, spent
        follows_sizes = self._count is None and self._done > 1 and sizes().count > self._conditions
        self._conditions = sizes().count
        if self._count is not None and self._count < 2:
            return True
        if not self._by_choice:
            return total < self._most and self._open < OPEN_TURNS
        if self._open:
            return False
        if active.lessons.unrolls:
            return total <= IF_NEED_BE
        if follows_sizes:
            return False
        if not total:
            return (active.turns - self._turns) * (self._done + left) <= PYTHON_TURNS * self._done
        if self._done + left > MOST_TURNS or (left > 2 and self._is_chained(paths[0])):
            return False
        return total <= (FUSED if active.effects == self._steps else UNFUSED)

    def _is_chained(self, path: Path) -> bool:
        """Whether each turn reduces what the last one reduced, as a recurrence does. Those can't fuse."""
        if self._done > 2 or path is not self._paths.live:
            return False
        state = self._paths.capture(path)
        values = [each.contents.value for each in state.owners.values()] + state.scalars
        depths: dict[Tensor, int] = {}
        for tensor in tensors(base for each in values if isinstance(base := vars(each).get("base"), Tensor)):
            below = max((depths[load.tensor] for load in loads(tensor.body)), default=0)
            depths[tensor] = below + any(part.binds for part in nodes(tensor.body))
        earlier, self._chain = self._chain, max(depths.values(), default=0)
        return self._done == 2 and self._chain > earlier
