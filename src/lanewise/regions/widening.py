"""A loop whose turns don't depend on each other becomes array code, with one more axis for the turns.

Each step is then done for all the turns at once, so it gets vectors, threads and matrix instructions.
Branches on data become selects, and integer accumulators become reductions.
No value changes. If a check fails, other elements may have been written than the loop would have.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.ir.expr import Computed, Expr, Load, Position, Read, Scan, Tensor, op, position, reduce
from lanewise.ir.failures import failure
from lanewise.ir.footprints import meet_only_in_step
from lanewise.ir.index import ZERO, Axis, Index, Local, at_least, interval, locals_in, product
from lanewise.ir.node import by_age
from lanewise.ir.program import Program
from lanewise.ir.steps import Bind, Calls, Check, Jump, Label, Land, Reserve, Step, Update
from lanewise.ir.walk import all_tensors, loads, moved_read, nodes, reads, rewrite, substitute
from lanewise.regions.accumulators import as_reduction
from lanewise.regions.counted import Counted, counted, index_of, margin_of, with_locals
from lanewise.regions.predication import Paths
from lanewise.regions.resources import changed_by, indices_of, sharing_memory, without_dead_steps
from lanewise.regions.rewriting import in_place_of, with_bodies

LARGEST_TEMPORARY = 1 << 21  # elements, unless the loop writes as many
MOST_SPECULATED = 100  # the cost of what branches may skip, and every turn now computes
MOST_CASES = 8
MOST_ACCESSES = 64  # in one tensor, to the memory that the loop writes


class _DependentError(Exception):
    """The turns have to run one by one."""


def widened(program: Program) -> Program:
    """Inner loops first. What they leave dead may be all that held an outer one back."""
    tried: set[Label] = set()
    program = without_dead_steps(program)
    while span := next((each for each in _innermost(program.steps) if each[0] not in tried), None):
        label, start, stop = span
        tried.add(label)
        loop = counted(program.steps[:start], program.steps[start:stop])
        for predicating in False, True:
            with suppress(_DependentError):
                if loop is not None:
                    program = without_dead_steps(_Widener(program, loop, start, stop, predicating).program())
                    break
    return program


def _innermost(steps: Sequence[Step]) -> Iterator[tuple[Label, int, int]]:
    """The loops that have one jump back and no loop inside, with where their steps start and stop."""
    jumps = Counter(step.label for step in steps if isinstance(step, Jump))
    landed: dict[Label, int] = {}
    last_back = -1
    for at, step in enumerate(steps):
        if isinstance(step, Land):
            landed[step.label] = at
        elif isinstance(step, Jump) and step.label in landed:
            if last_back < landed[step.label] and jumps[step.label] == 1:
                yield step.label, landed[step.label], at + 1
            last_back = at


def _require(holds: bool) -> None:
    if not holds:
        raise _DependentError


class _Widener:
    """Unless it is `predicating`, branches stay, and every turn must take the same side."""

    def __init__(self, program: Program, loop: Counted, start: int, stop: int, predicating: bool) -> None:
        self.old, self.loop, self.predicating = program, loop, predicating
        self.land, self.back = program.steps[start], program.steps[stop - 1]
        self.before, self.after = program.steps[:start], program.steps[stop:]
        self.turn = Axis("turn", loop.turns)
        self.varying = loop.at_turn(self.turn.index)
        self.binds = Counter(
            item for step in loop.body for item in changed_by(step) if isinstance(item, Local)
        )
        self.unbound = set(self.binds)  # so far in this turn
        targets = [step.target for step in (*loop.body, *loop.carries) if isinstance(step, Update)]
        arrays = {*program.inputs, *(target.buffer for target in targets if target.offset != 0)}
        # Each scalar variable as it is when a turn starts.
        self.carried = {each.buffer: each for each in targets if predicating and each.buffer not in arrays}
        self.paths = Paths(dict(self.carried))
        written = {target.buffer for target in targets} - self.carried.keys()
        self.memory = {each for buffer in written for each in sharing_memory(program, buffer)}
        self.wide: dict[Tensor, Tensor] = {}  # each has an axis for the turns, before its own
        self.carrying: dict[Tensor, Expr] = {}  # scalars that depend on the turn before, written out
        self.accesses: dict[Tensor, set[Read]] = {}  # to `memory`, over its own axes and `turn`
        self.taken: list[Read] = []
        self.targets: list[Read] = []
        self.speculated = 0
        self.steps: list[Step] = []
        self.unread: tuple[Update, Read, Expr] | None = None  # the last scalar update, its target and value

    def program(self) -> Program:
        loop, outside = self.loop, (*self.before, *self.after)
        kinds = {type(failure(step.message)) for step in loop.body if isinstance(step, Check)}
        _require(len(kinds) <= 1)  # since another check may now fail first
        inside = {step.label for step in loop.body if isinstance(step, Land)}
        _require(all(step.label in inside for step in loop.body if isinstance(step, Jump)))
        _require(all(step.label not in inside for step in outside if isinstance(step, Jump)))
        _require(all(item in self.carried for step in loop.carries for item in changed_by(step)))
        later = all_tensors(replace(self.old, steps=outside))
        outlasting = {tensor for tensor in later if self.land.serial < tensor.serial < self.back.serial}
        own = [*loop.body, *loop.carries]
        made = self._made_inside([*outlasting, *(tensor for step in own for tensor in step.tensors)])
        steps = self.steps
        items: list[Tensor | Step] = [*made, *own]
        for item in sorted(items, key=by_age):
            if isinstance(item, Tensor):
                self._widen(item)
            else:
                steps += [in_place_of(item, step) for step in self._step(item)]
        self._require_independent()
        lasts = loop.at_turn(loop.turns - 1)
        values = (
            in_place_of(old, Tensor(old.name, (), position(lasts[local])))
            for local, old in zip(loop.advance.sizes, loop.advance.values, strict=True)
        )
        steps.append(in_place_of(loop.advance, Bind(loop.advance.sizes, tuple(values))))
        steps.append(in_place_of(self.back, Jump(loop.exit)))
        totals = self._totals([tensor for tensor in later if tensor not in outlasting], outlasting)
        self._require_small(made, len(totals))
        return with_bodies(replace(self.old, steps=(*self.before, *steps, *self.after)), totals)

    def _made_inside(self, pending: list[Tensor]) -> set[Tensor]:
        found: set[Tensor] = set()
        while pending:
            if (tensor := pending.pop()) not in found and tensor.serial > self.land.serial:
                found.add(tensor)
                pending += (load.tensor for load in loads(tensor.body))
        return found

    def _varies(self, *indices: Index) -> bool:
        named = locals_in(*indices)
        _require(self.unbound.isdisjoint(named))  # or it is carried from the turn before
        return not self.varying.keys().isdisjoint(named)

    def _carries(self, expr: Expr) -> list[Read]:
        return [read for read in reads(expr) if read.buffer in self.carried]

    def _at_turn(self, expr: Expr) -> Expr:
        def change(part: Expr) -> Expr:
            if self._varies(*part.indices):
                part = part.mapped(lambda same: same, lambda index: with_locals(index, self.varying))
            match part:
                case Load(tensor, place) if tensor in self.wide:
                    return self.wide[tensor].at((self.turn.index, *place))
                case Load(tensor) if tensor in self.carrying:
                    return self.carrying[tensor]
                case Read(buffer) if buffer in self.carried:
                    _require(part is self.carried[buffer])
                    return self.paths.variables[buffer]
            return part

        return rewrite(expr, after=change)

    def _element(self, tensor: Tensor) -> Expr:
        return self._at_turn(tensor.at(axis.index for axis in tensor.axes))

    def _over_turns(self, tensor: Tensor, body: Expr) -> Tensor:
        _require(not self._carries(body))
        own = Axis("turn", self.turn.extent)
        return replace(tensor, axes=(own, *tensor.axes), body=substitute(body, {self.turn: own.index}))

    def _for_all_turns(self, operation: str, term: Expr) -> Expr:
        _require(not self._carries(term))
        every = Axis("turn", self.turn.extent)
        return reduce(operation, [every], substitute(term, {self.turn: every.index}))

    def _widen(self, tensor: Tensor) -> None:
        parts = nodes(tensor.body)
        extents = [axis.extent for axis in (*tensor.axes, *(axis for part in parts for axis in part.binds))]
        atoms = (atom for index in indices_of(tensor) for atom in index.atoms())
        extents += (atom.extent for atom in atoms if isinstance(atom, Computed))
        _require(not self._varies(*extents))
        _require(not (isinstance(tensor.body, Scan) and tensor.body.operation == "find"))  # it has one row
        if not self.paths.is_certain:
            self.speculated += cost(tensor.body)
            _require(not extents and self.speculated <= MOST_SPECULATED)
        body = self._at_turn(tensor.body)
        if found := {read for read in reads(body) if read.buffer in self.memory}:
            self.unread = None
        for load in loads(tensor.body):
            if inner := self.accesses.get(load.tensor):
                moved = self._at_turn(load).indices
                place = dict(zip(reversed(load.tensor.axes), reversed(moved), strict=False))
                if isinstance(load.tensor.body, Scan):  # which reads all before its place
                    del place[load.tensor.body.along]
                found.update(each for read in inner if isinstance(each := substitute(read, place), Read))
        _require(len(found) <= MOST_ACCESSES)
        self.accesses[tensor] = found
        if self._carries(body):
            _require(not tensor.axes and not any(read.buffer in self.memory for read in reads(body)))
            self.carrying[tensor] = body
        elif body is not tensor.body:
            self.wide[tensor] = in_place_of(tensor, self._over_turns(tensor, body))

    def _step(self, step: Step) -> Iterator[Step]:
        paths = self.paths
        self.taken += (read for tensor in step.tensors for read in self.accesses.get(tensor, ()))
        match step:
            case Land(label) if self.predicating:
                paths.land(label)
                _require(len(paths.cases) <= MOST_CASES)
            case _ if not paths.cases:
                pass
            case Jump(label, when) if self.predicating:
                # What the tracer learnt from a test of sizes may be why an index needs no check.
                _require(when is None or not any(isinstance(part, Position) for part in nodes(when.body)))
                paths.jump(label, None if when is None else self._element(when))
            case Reserve(buffer, size) if buffer in self.carried:
                _require(size == self.carried[buffer].dtype.itemsize)
                yield step
            case Update(target, value) if target.buffer in self.carried:
                _require(target is self.carried[target.buffer] and not value.axes)
                paths.variables[target.buffer] = self._element(value)
            case Check():
                yield self._check(step)
            case Update():
                yield self._update(step)
            case Bind():
                yield from self._bind(step)
            case Reserve(buffer, size) if paths.is_certain:
                growth = with_locals(size, self.varying).stride(self.turn) if self._varies(size) else ZERO
                _require(growth is not None and at_least(growth, 0))
                yield Reserve(buffer, with_locals(size, self.loop.at_turn(self.loop.turns - 1)))
            case Land() | Jump():
                _require(self.wide.keys().isdisjoint(step.tensors))
                yield step
            case _:
                raise _DependentError

    def _check(self, check: Check) -> Check:
        failed = self._element(check.failed)
        if not self.paths.is_certain:
            # Every turn now reads what follows. That is safe for a look-up, which is clamped.
            body = check.failed.body
            _require(bool(loads(body) or reads(body)) and not locals_in(*_positions(body)))
            failed &= self.paths.condition
        elif failed is check.failed.at(()):
            return check
        if self.paths.is_certain and self._is_monotonic(test := self._at_turn(check.failed.body)):
            first, last = (substitute(test, {self.turn: end}) for end in (ZERO, self.turn.extent - 1))
            ever = first | last
        else:
            ever = self._for_all_turns("max", failed)
        return Check(in_place_of(check, replace(check.failed, body=ever)), check.message)

    def _is_monotonic(self, test: Expr) -> bool:
        """As a test of an index against a length is. If any turn fails it, the first or the last does."""
        margin = margin_of(test)
        return margin is not None and margin.stride(self.turn) is not None

    def _update(self, update: Update) -> Update:
        target, value = self._at_turn(update.target), self._element(update.value)
        if not isinstance(target, Read) or target.parts:
            raise _DependentError
        self.targets.append(target)
        earlier, self.unread = self.unread, None
        if not self.paths.is_certain:
            _require(not update.value.axes)
            otherwise: Expr = target
            if earlier and earlier[1] is target:  # the two sides of a branch store once
                self.steps.remove(earlier[0])
                otherwise = earlier[2]
            value = op("select", self.paths.condition, value, otherwise)
        elif update.value in self.wide:
            wide = self.wide[update.value]
            return Update(moved_read(target, {self.turn: wide.axes[0].index}), wide)
        wide = in_place_of(update, self._over_turns(update.value, value))
        made = Update(moved_read(target, {self.turn: wide.axes[0].index}), wide)
        self.unread = None if update.value.axes else (made, target, value)
        return made

    def _bind(self, bind: Bind) -> Iterator[Bind]:
        same = {}
        for local, value in zip(bind.sizes, bind.values, strict=True):
            _require(value not in self.carrying)
            if value in self.wide:
                self.varying[local] = self._index_for(local, value)
            else:
                _require(self.paths.is_certain)
                same[local] = value
        self.unbound.difference_update(bind.sizes)
        yield from [Bind(tuple(same), tuple(same.values()))] if same else ()

    def _index_for(self, local: Local, value: Tensor) -> Index:
        """A position that data picks becomes a look-up."""
        _require(self.binds[local] == 1)
        if self.paths.is_certain and (index := index_of(value.body)) is not None:
            return with_locals(index, self.varying)
        if local.low != 0 or local.high is None or self._varies(local.high):
            raise _DependentError
        _require(self.paths.is_certain or at_least(local.high, 0))
        found = self._element(value)
        return Computed(op("max", op("min", found, position(local.high)), 0), local.high + 1).index

    def _require_independent(self) -> None:
        for target in self.targets:
            shared = sharing_memory(self.old, target.buffer)
            for other in {*self.taken, *self.targets}:
                if other.buffer in shared:
                    _require(other.buffer is target.buffer)
                    _require(meet_only_in_step(other, target, self.turn))

    def _require_small(self, made: set[Tensor], totals: int) -> None:
        """Of the tensors that may be stored, now for every turn. The arrays that it walks are a fair size."""
        readers = Counter(load.tensor for tensor in made for load in loads(tensor.body))
        sizes = [product(step.value.shape) for step in self.loop.body if isinstance(step, Update)]
        walks = bool(self.targets) or any(
            wide.axes[0] in read.axes and not read.parts and read.offset.stride(wide.axes[0]) is not None
            for wide in self.wide.values()
            for read in reads(wide.body)
        )
        is_fused = totals <= 1 and not any(isinstance(step, Check) for step in self.steps)
        costs: dict[Tensor, int] = {}
        for tensor, wide in self.wide.items():
            behind = sum(costs.get(load.tensor, 0) for load in loads(tensor.body))
            costs[tensor] = min(cost(tensor.body) + behind, WORTH_STORING)
            loops = any(part.binds or isinstance(part, Scan) for part in nodes(tensor.body))
            is_shared = readers[tensor] > 1 and costs[tensor] >= (1 if self.targets else WORTH_STORING)
            if loops or is_shared or not (walks or is_fused):
                size = product(tensor.shape)
                is_fair = walks and (size == 1 or any(at_least(each, size) for each in sizes))
                _require(is_fair or interval(product(wide.shape))[1] <= LARGEST_TEMPORARY)

    def _totals(self, others: list[Tensor], outlasting: set[Tensor]) -> dict[Tensor, Expr]:
        """Of what the turns compute, only the counters and the accumulators are there afterwards."""
        outside = (*self.before, *self.after)
        gone = self.varying.keys() - self.loop.counters.keys()
        indices = [index for tensor in others if gone for index in indices_of(tensor)]
        _require(gone.isdisjoint(locals_in(*indices, *_own_indices(outside))))
        _require(not any(self._carries(tensor.body) for tensor in others))
        _require(not any(isinstance(step, Calls) and self.carried.keys() & step.buffers for step in outside))
        seen = {*self.old.results, *(tensor for step in outside for tensor in step.tensors)}
        seen.update(load.tensor for tensor in others for load in loads(tensor.body))
        totals: dict[Tensor, Expr] = {}
        for tensor in seen & outlasting:
            _require(tensor not in self.wide)
            if tensor not in self.carrying:
                _require(not self.accesses[tensor])
                continue
            after = self.carrying[tensor]
            before, *more = self._carries(after)
            found = as_reduction(after, before, self.memory)
            if more or found is None or self.paths.variables[before.buffer] is not after:
                raise _DependentError
            totals[tensor] = op(found[0], before, self._for_all_turns(*found))
        return totals


def _positions(expr: Expr) -> Iterator[Index]:
    return (part.index for part in nodes(expr) if isinstance(part, Position))


def _own_indices(steps: Sequence[Step]) -> Iterator[Index]:
    for step in steps:
        match step:
            case Update(Read(_, index)) | Reserve(_, index):
                yield index
            case Calls(calls):
                for call in calls:
                    yield from (*call.sizes, *(start for _, start in call.inputs))
