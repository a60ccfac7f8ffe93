"""Runs the rest of a function along each path that the data may take, and compiles the branches and loops.

Paths advance in reverse postorder, and so meet at each join. Those whose states differ only in values go on
as one. The others stay apart, as versions: a sum that starts as `0` and becomes a float32 has its first turn
peeled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from types import FrameType
from typing import Any

from lanewise.errors import UnsupportedError
from lanewise.ir.steps import Raise
from lanewise.trace.flow.errors import error_ahead, is_the_kernels, message_for
from lanewise.trace.flow.graph import Loop
from lanewise.trace.flow.loops import repeated
from lanewise.trace.flow.paths import RAISED, RESULT, RETURNED, Path, Paths
from lanewise.trace.flow.pauses import Pausable, Pause
from lanewise.trace.flow.tests import truth
from lanewise.trace.recording import recording
from lanewise.trace.source import STEERED, unsupported
from lanewise.trace.watch import opcodes


def drive(code: Pausable, frame: FrameType, pause: Pause) -> Any:
    """What the function returns. The frame itself runs no further."""
    driver = Driver(code, frame, pause)
    try:
        return driver.finished(driver.through(None, driver.after(pause))[1])
    finally:
        STEERED.pop(frame, None)


class Driver(Paths):
    _is_failing = False

    def run(self, path: Path) -> list[Path]:
        """To its next pause."""
        self.activate(path)
        if path.point in self.graph.doomed and self.parked and not self._is_failing:
            return self._failed(path)
        try:
            outcome = self.code.resume(self.frame.f_globals, path.point, path.slots)
        except Exception as error:
            if not is_the_kernels(error, parted=bool(self.parked) or self.rolling > 0):
                raise
            return [self.continued(RAISED, {RESULT: error})]
        return (
            self.after(outcome)
            if isinstance(outcome, Pause)
            else [self.continued(RETURNED, {RESULT: outcome})]
        )

    def _failed(self, path: Path) -> list[Path]:
        """An error whose message can't be traced is still raised, without it."""
        undo, self._is_failing = self.checkpoint(), True
        try:
            return self.through(None, [path])[1]
        except UnsupportedError:
            if (error := error_ahead(self.code, path.point, self.frame)) is None:
                raise
            undo()
            return [self.continued(RAISED, {RESULT: error})]
        finally:
            self._is_failing = False

    def after(self, pause: Pause) -> list[Path]:
        point, at_test, slots = pause
        self.point_at(point)
        if not at_test:
            return [self.continued(point, slots)]
        name, top = self.graph.listing.ops[point].name, self.code.stack + self.graph.depths[point] - 1
        targets = point + 1, self.graph.listing.targets[point]
        if_true, if_false = targets[::-1] if opcodes.TESTS[name] else targets
        sides = self.fork(truth(slots[top]), *(self.path(each, slots) for each in (if_true, if_false)))
        return [side for side in sides if side]

    def through(self, loop: Loop | None, paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
        """Advances them until each is back at the loop's header, or has left it."""
        pending: defaultdict[int, list[Path]] = defaultdict(list)
        backs, exits = list[Path](), list[Path]()
        while True:
            for path in paths:
                is_inside = path.point >= 0 and (loop is None or path.point in loop.body)
                (
                    backs
                    if loop and path.point == loop.header
                    else pending[path.point]
                    if is_inside
                    else exits
                ).append(path)
            if not pending:
                return backs, exits
            point = min(pending, key=self.graph.order.__getitem__)
            if inner := self.graph.inner_loop(loop, point):
                inside = [path for at in list(pending) if at in inner.body for path in pending.pop(at)]
                entering, left = self.through(inner, inside)
                paths = left + repeated(self, inner, self.joined(entering))
            else:
                paths = [after for path in self.joined(pending.pop(point)) for after in self.run(path)]

    def finished(self, paths: list[Path]) -> Any:
        failing = [path for path in paths if path.point == RAISED]
        returning = [path for path in paths if path.point == RETURNED]
        if not paths:
            raise unsupported("A loop that never ends", "Give it a `break`.")
        for path in failing if returning else failing[:-1]:
            self.activate(path)
            recording().add(Raise(message_for(path.slots[RESULT])))
            self.live = None
        last, *others = self.joined(returning, forced=True) if returning else failing[-1:]
        if others:
            raise self.divergence(last, others[0], "Returning")
        self.activate(last)
        if last.point == RAISED:
            raise last.slots[RESULT]
        return last.slots[RESULT]
