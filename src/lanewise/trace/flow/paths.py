"""The paths through one call of a function. One is live: it has Python's heap, and takes the new steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CellType, FrameType
from typing import Any, NamedTuple

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Expr
from lanewise.ir.node import node
from lanewise.ir.steps import Jump, Label, Land
from lanewise.trace.array import Array, aliasing
from lanewise.trace.assumptions import Known, negated
from lanewise.trace.flow.callers import shared_with_callers
from lanewise.trace.flow.cursors import Cursor
from lanewise.trace.flow.differences import (
    AliasError,
    Comparer,
    ListError,
    MismatchError,
    Needs,
    UnboundError,
)
from lanewise.trace.flow.joins import Join
from lanewise.trace.flow.pauses import Pausable, Pause, Slots
from lanewise.trace.flow.states import State, in_cell
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import Comparison
from lanewise.trace.source import STEERED, unsupported
from lanewise.trace.state import MISSING, is_atom
from lanewise.trace.value import make_tensor
from lanewise.trace.watch.reader import reader

RETURNED, RAISED = -1, -2  # points
RESULT = -1  # the slot of what is returned or raised
FEW_VERSIONS, MOST_VERSIONS = 4, 32  # at one point. Beyond a few, a scalar's type is left to run time.


@node
class Path:
    point: int
    slots: Slots


class Parked(NamedTuple):
    label: Label
    state: State
    known: Known


class Paths:
    def __init__(self, code: Pausable, frame: FrameType, pause: Pause) -> None:
        self.code, self.graph, self.frame = code, code.graph, frame
        self.live: Path | None = None
        self.parked: dict[Path, Parked] = {}
        self.rolling = 0  # the loops round this point that run at run time
        self.versions = 0  # of loops, that have been traced since the outermost of those began
        self.first_local = next(recording().numbers)
        variables = {**pause.slots, **{slot: in_cell(pause.slots[slot]) for slot in code.private_cells}}
        held = (
            item for slot, item in variables.items() if slot in code.callers_slots and item is not MISSING
        )
        if frame.f_back and frame.f_back.f_globals.get("__name__") == "lanewise.trace.tracer":
            held = (item for item in held if isinstance(item, Array) and item.owner.key is not None)
        self._held = [item for item in held if not isinstance(item, Cursor) and not is_atom(item)]
        own = *pause.slots.values(), *reader().rebound.values()
        self._held += shared_with_callers(frame, own, self._held)

    def point_at(self, point: int) -> None:
        """The line that messages quote."""
        STEERED[self.frame] = self.code.line(point)

    def path(self, point: int, slots: Slots) -> Path:
        """Without what is dead there. Other paths may need a cell's contents, so it gets an empty one."""
        if point < 0:
            return Path(point, slots)
        live, code = self.graph.live[point], self.code
        stack = range(code.stack, code.stack + self.graph.depths[point])
        is_kept = (
            slot in stack if slot >= code.stack else slot in code.cells or live >> slot & 1 for slot in slots
        )
        kept = dict(itertools.compress(slots.items(), is_kept))
        return Path(point, kept | {slot: CellType() for slot in code.private_cells if not live >> slot & 1})

    def continued(self, point: int, slots: Slots) -> Path:
        """The live path has got here."""
        self.live = self.path(point, slots)
        return self.live

    def capture(self, path: Path) -> State:
        """The heap has to be that path's."""
        active, rebound = reader(), recording().rebound
        rebound |= dict.fromkeys(active.rebound)
        roots: dict[Hashable, Any] = {} if path.point == RAISED else dict(sorted(path.slots.items()))
        roots |= {("held", number): item for number, item in enumerate(self._held)}
        roots |= {
            ("rebound", key): active.rebound[key] if key in active.rebound else active.original(key)
            for key in rebound
        }
        return State(roots)

    def restore(self, state: State) -> None:
        state.restore()
        self._adopt({key: entry.item for key, entry in state.roots.items()})

    def _adopt(self, roots: Mapping[Hashable, Any]) -> Slots:
        active = reader()
        active.rebound.clear()
        active.rebound |= {
            key[1]: item for key, item in roots.items() if isinstance(key, tuple) and key[0] == "rebound"
        }
        return {slot: item for slot, item in roots.items() if isinstance(slot, int)}

    def _park(self, path: Path, when: Expr | None = None) -> None:
        state, label = self.capture(path), Label()
        self.require_visible(state)
        self.parked[path] = Parked(label, state, sizes().path)
        recording().add(Jump(label, None if when is None else make_tensor("test", (), lambda _: when)))

    def require_visible(self, state: State) -> None:
        if state.has_iterator:
            raise unsupported(
                "Keeping an iterator or a generator across a run-time branch or loop",
                "Make a list of it, or keep an index.",
            )

    def activate(self, path: Path) -> None:
        if path is not self.live:
            if self.live:
                self._park(self.live)
            label, state, sizes().path = self.parked[path]
            recording().add(Land(label))
            self.restore(state)
            self.live = path

    def fork(self, test: Any, if_true: Path, if_false: Path) -> tuple[Path | None, Path | None]:
        """Both start from the live state. A side that can't be taken is None."""
        self.live = if_true if test is not False else if_false
        if isinstance(test, bool):
            return (if_true, None) if test else (None, if_false)
        known = sizes().path
        if isinstance(test, Comparison):
            opposite = Comparison(*negated(test.index, test.relation))
            when = opposite.expr
            sizes().note(opposite.index, opposite.relation)
            self._park(if_false, when)
            sizes().path = known
            sizes().note(test.index, test.relation)
        else:
            self._park(if_false, ~test.expr)
        return if_true, if_false

    def checkpoint(self, state: State | None = None) -> Callable[[], None]:
        """Gives what takes back all that is traced from here on. `state` is the live path's, if at hand."""
        active, live, parked = recording(), self.live, dict(self.parked)
        state, take_back = state or (self.capture(live) if live else None), active.checkpoint()

        def undo() -> None:
            take_back()
            self.live, self.parked = live, dict(parked)
            if state:
                self.restore(state)

        return undo

    def _states(self, paths: Sequence[Path]) -> list[State]:
        """With the same roots, though only some paths have bound an outer object's attribute anew."""
        live = self.capture(self.live) if self.live else None
        states = []
        for path in paths:
            state = live if path is self.live and live else self.parked[path].state
            if sum(isinstance(key, tuple) and key[0] == "rebound" for key in state.roots) < len(
                recording().rebound
            ):
                self.restore(state)
                state = self.capture(path)
                self.restore(live or state)
            states.append(state)
        return states

    def site(self, point: int) -> Hashable:
        return self.code.code, point

    def joined(self, paths: list[Path], *, forced: bool = False) -> list[Path]:
        """As few as can stand for them. They are at one point."""
        if len(paths) < 2:
            return paths
        site, states = self.site(paths[0].point), self._states(paths)
        for attempt in [True] if forced else [False, True]:
            groups: list[tuple[Needs, list[int]]] = []
            for number, state in enumerate(states):
                for needs, members in groups:
                    try:
                        needs.add(
                            Comparer(states[members[0]], state, site, looping=False, forced=attempt).needs()
                        )
                    except MismatchError:
                        continue
                    members.append(number)
                    break
                else:
                    groups.append((Needs(), [number]))
            if len(groups) <= FEW_VERSIONS:
                break
        if len(groups) > MOST_VERSIONS:
            raise self.divergence(paths[0], paths[groups[1][1][0]], "Going on with")
        return [
            self._merged([(paths[at], states[at]) for at in members], needs, site)
            for needs, members in groups
        ]

    def _merged(self, members: list[tuple[Path, State]], needs: Needs, site: Hashable) -> Path:
        (first, state), *others = members
        if not others:
            return first
        join, label, known = Join(state, needs, site, self.first_local), Label(), []
        for path, own in sorted(members, key=lambda member: member[0] is not self.live):
            self.activate(path)
            join.enter(own, {})
            known.append(sizes().path)
            recording().add(Jump(label))
            self.live = None
        recording().add(Land(label))
        sizes().path = functools.reduce(Known.shared_with, known)
        return self.arrived(first.point, join)

    def arrived(self, point: int, join: Join) -> Path:
        return self.continued(point, self._adopt(join.arrive()))

    def divergence(self, first: Path, other: Path, doing: str) -> UnsupportedError:
        if self.site(first.point) in recording().lessons.unmerged:
            return aliasing()
        one, another = self._states([first, other])
        try:
            Comparer(one, another, self.site(first.point), looping=False, forced=True).needs()
        except MismatchError as error:
            return self.unlike(error, doing)
        return self.unlike(None, doing)

    def unlike(self, mismatch: MismatchError | None, doing: str) -> UnsupportedError:
        if isinstance(mismatch, ListError):
            return mismatch.refusal
        slot = mismatch.address[0] if mismatch else None
        what = (
            f"`{self.code.names[slot]}`"
            if isinstance(slot, int) and 0 <= slot < self.code.stack
            else "a value"
        )
        if isinstance(slot, tuple) and slot[0] == "rebound":
            doing, what = "Binding", f"`{slot[1].name}`"
        if isinstance(mismatch, UnboundError) and isinstance(slot, int) and 0 <= slot < self.code.stack:
            return unsupported(
                f"{doing} {what}, which, depending on the data, may have no value yet,",
                "Give it one before the loop or the branch.",
            )
        if isinstance(mismatch, AliasError):
            return unsupported(
                f"{doing} {what}, which, depending on the data, may be another one too,",
                "Take a .copy() where the second name is bound.",
            )
        return unsupported(
            f"{doing} {what}, whose type, rank or structure depends on the data,",
            "Give it one dtype and rank on every path, and use a flag or -1 in the place of None.",
        )
