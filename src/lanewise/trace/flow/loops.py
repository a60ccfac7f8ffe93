"""A short loop is unrolled, so that its turns fuse. Any other is traced once for each version."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import position
from lanewise.ir.index import ZERO, Local, locals_in
from lanewise.ir.steps import Jump, Label, Land
from lanewise.trace.binding import new_local
from lanewise.trace.flow.budgets import IF_NEED_BE, MOST_STAGES, Budget, divides_by_turn
from lanewise.trace.flow.cursors import Counted, Cursor, Drawn
from lanewise.trace.flow.differences import Comparer, MismatchError, Needs
from lanewise.trace.flow.graph import Loop
from lanewise.trace.flow.joins import Join
from lanewise.trace.flow.paths import RAISED, Path
from lanewise.trace.flow.states import State
from lanewise.trace.flow.tests import is_open, truth
from lanewise.trace.recording import MAX_OPERATIONS, recording, sizes
from lanewise.trace.scalars import Comparison
from lanewise.trace.source import unsupported, user_line
from lanewise.trace.watch import opcodes

if TYPE_CHECKING:
    from lanewise.trace.flow.driver import Driver

FEW_VERSIONS, MOST_VERSIONS = 4, 7  # of one header. Beyond a few, a scalar's type is left to run time.
MOST_IN_A_NEST = 500  # with each try counted, since nesting multiplies them
MOST_STEPS = 4_000  # in the versions of a loop that has more than a few. LLVM takes minutes over more.


def repeated(driver: Driver, loop: Loop, paths: list[Path]) -> list[Path]:
    """From the loop's header to wherever the paths leave it."""
    groups: dict[int, list[Path]] = {}
    for path in paths:
        groups.setdefault(id(_iterator(driver, path)), []).append(path)
    return [left for group in groups.values() for left in _Loop(driver, loop, group[0]).traced(group)]


def _iterator(driver: Driver, path: Path) -> object:
    if driver.graph.listing.ops[path.point].name != "FOR_ITER":
        return None
    return path.slots[driver.code.stack + driver.graph.depths[path.point] - opcodes.ITERATOR_DEPTH]


@dataclass
class _Header:
    """One version of the loop, which is being traced."""

    needs: Needs
    join: Join
    label: Label
    counter: Local | None
    state: State


class _Widened(BaseException):
    """A turn has changed more than its header allowed for."""


class _Loop:
    def __init__(self, driver: Driver, loop: Loop, path: Path) -> None:
        self.driver, self.loop, self.site = driver, loop, driver.site(loop.header)
        self.iterator = _iterator(driver, path)
        self.cursor = self.iterator if isinstance(self.iterator, Counted) else None
        self.first_step = len(recording().steps)

    def traced(self, paths: list[Path]) -> list[Path]:
        driver, choices = self.driver, recording().rolls
        if self.iterator is not None and self.cursor is None:
            return self._unrolled(paths, None) or []
        driver.activate(paths[0])
        driver.point_at(self.loop.header)
        remaining = self.cursor.remaining if self.cursor else None
        count = None if remaining is None else remaining.value
        state = driver.capture(paths[0])
        key, undo = (self.site, count), driver.checkpoint(state)
        if state.has_iterator:  # what a turn takes from it can't be put back, so there is one attempt
            if remaining is None or sizes().hint(remaining) is not None:
                count = None if remaining is None else sizes().specialise(remaining)
                if (exits := self._unrolled(paths, Budget(count, driver, by_choice=False))) is not None:
                    return exits
            driver.require_visible(state)
        if key not in choices and (self.cursor is None or count is not None):
            if (exits := self._unrolled(paths, Budget(count, driver, by_choice=True))) is not None:
                return exits
            undo()
        if (
            remaining is not None
            and count is None
            and recording().lessons.unrolls
            and sizes().hint(remaining) is not None
        ):
            return self._unrolled(paths, None) or []
        refusal, most = None, MAX_OPERATIONS
        if choices.setdefault(key, True):
            recording().lessons.has_choice |= remaining is None or not locals_in(remaining)
            try:
                first = len(recording().steps)
                rolled = [left for path in paths for left in self._rolled(path)]
                if count is None or count > MOST_STAGES or not divides_by_turn(recording().steps[first:]):
                    return rolled
            except UnsupportedError as error:
                if type(error) is not UnsupportedError or (
                    remaining is not None and sizes().hint(remaining) is None
                ):
                    raise
                refusal = error
                if driver.versions > MOST_IN_A_NEST:  # turns that differ so much would share no code
                    most = IF_NEED_BE
            undo()
        try:  # Its body may need the counter as a Python int, as an index into a list of layers does.
            count = None if remaining is None else sizes().specialise(remaining)
            exits = self._unrolled(paths, Budget(count, driver, by_choice=False, most=most))
        except UnsupportedError:
            if refusal is None or (self.cursor and recording().operations <= IF_NEED_BE):
                raise
            exits = None
        if exits is None:
            choices[key] = True
            undo()
            if refusal is None:
                return self.traced(paths)
            raise refusal
        choices[key] = False
        return exits

    def _unrolled(self, paths: list[Path], budget: Budget | None) -> list[Path] | None:
        """None if it turns out too long."""
        driver, exits = self.driver, list[Path]()
        is_lone = isinstance(self.iterator, Drawn) and self.iterator.is_generator  # which can't be shared
        paths = driver.joined(paths, forced=True) if is_lone else paths
        while paths:
            turning = [after for path in paths for after in driver.run(path)]
            paths, left = driver.through(self.loop, turning)
            exits += left
            if (
                paths
                and budget
                and not budget.allows_more(paths, may_have_left=any(each.point != RAISED for each in left))
            ):
                return None
            paths = driver.joined(paths, forced=is_lone)
        return exits

    def _tested(self, path: Path) -> tuple[Path | None, Path | None]:
        """The path that takes another turn, and the one that has run out."""
        self.driver.activate(path)
        if self.cursor is None:
            return path, None
        test = truth(Comparison(self.cursor.remaining - 1, ">="))
        test = test if is_open(test, driven=True) else bool(test)
        return self.driver.fork(test, Path(path.point, path.slots), Path(path.point, path.slots))

    def _turned(self, path: Path | None, *, has_more: bool) -> list[Path]:
        if path is None:
            return []
        self.driver.activate(path)
        if self.cursor:
            self.cursor.has_more = has_more
        return self.driver.run(path)

    def _rolled(self, path: Path) -> list[Path]:
        more, done = self._tested(path)
        self.driver.versions *= self.driver.rolling > 0
        self.driver.rolling += 1
        try:
            exits = self._version(more, []) if more else []
        finally:
            self.driver.rolling -= 1
        return exits + self._turned(done, has_more=False)

    def _state(self, path: Path) -> State:
        """The cursor's position is left out, since it has a local of its own."""
        cursor = self.cursor or Cursor()
        at, cursor.position = cursor.position, ZERO
        state = self.driver.capture(path)
        cursor.position = at
        self.driver.require_visible(state)
        return state

    def _enter(self, path: Path, join: Join, counter: Local | None, header: State | None) -> None:
        binds = {counter: position(self.cursor.position)} if counter and self.cursor else {}
        join.enter(self._state(path), binds, header)

    def _version(self, path: Path, outer: list[_Header]) -> list[Path]:
        driver, cursor = self.driver, self.cursor
        driver.activate(path)
        undo, first_local = driver.checkpoint(), next(recording().numbers)
        needs, known = Needs(), recording().carried.setdefault((self.site, self._state(path).outline), {})
        needs.at.update({address: set(wanted) for address, wanted in known.items()})
        while True:
            driver.point_at(self.loop.header)
            is_vast = len(outer) >= FEW_VERSIONS and len(recording().steps) - self.first_step > MOST_STEPS
            driver.versions += MOST_IN_A_NEST if is_vast else 1
            if driver.versions > MOST_IN_A_NEST:
                raise unsupported(
                    "Nested loops whose variables change their types, or trade arrays, in so many ways",
                    "Start each number in its final type, and write to arrays in the place of swapping them.",
                )
            counter = None
            if cursor:
                is_fixed = cursor.items.growing is None
                low = cursor.position if cursor.position.value is not None else 0
                counter = new_local("i", low, cursor.items.count - 1 if is_fixed else None)
            join, label = Join(self._state(path), needs, self.site, first_local), Label(str(user_line()))
            self._enter(path, join, counter, None)
            recording().add(Land(label))
            start = driver.arrived(path.point, join)
            header = _Header(needs, join, label, counter, self._state(start))
            if cursor and counter:
                cursor.position = counter.index
            try:
                backs, exits = driver.through(self.loop, self._turned(start, has_more=True))
                finished = []
                for back in driver.joined(backs):
                    driver.point_at(self.loop.header)
                    more, done = self._tested(back)
                    exits += self._closed(more, [*outer, header]) if more else []
                    finished.append(done)
            except _Widened as widened:
                if widened.args[0] is not header:
                    raise
                undo()
            else:
                known.update(needs.lasting())
                return exits + [left for done in finished for left in self._turned(done, has_more=False)]

    def _closed(self, path: Path, headers: list[_Header]) -> list[Path]:
        """Sends it back to a version that can take it, or else starts another."""
        self.driver.activate(path)
        state, mismatch = self._state(path), None
        options: list[tuple[_Header, Needs]] = []
        for header in reversed(headers):
            if len(header.state.roots) < len(state.roots) and _rebinds_more(header.state, state):
                raise _Widened(header)
            is_forced = len(headers) >= FEW_VERSIONS
            comparer = Comparer(header.state, state, self.site, looping=True, forced=is_forced)
            try:
                options.append((header, comparer.needs()))
            except MismatchError as error:
                mismatch = mismatch or error
        for header, needs in options:
            if header.needs.covers(needs):
                self._enter(path, header.join, header.counter, header.state)
                recording().add(Jump(header.label))
                self.driver.live = None
                return []
        for header, needs in options:
            header.needs.add(needs)
            raise _Widened(header)
        if len(headers) == MOST_VERSIONS:
            raise self.driver.unlike(mismatch, "A loop that carries")
        return self._version(path, headers)


def _rebinds_more(header: State, state: State) -> bool:
    return any(
        isinstance(key, tuple) and key[0] == "rebound" for key in state.roots.keys() - header.roots.keys()
    )
