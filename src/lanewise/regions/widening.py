"""A loop whose turns don't depend on each other becomes array code, with one more axis for the turns.

Each step is then done for all the turns at once, so it gets vectors, threads and matrix instructions.
No value changes. If a check fails, other elements may have been written than the loop would have.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from lanewise.combine.inline import cost
from lanewise.ir.expr import Buffer, Computed, Expr, Load, Read, Scan, Tensor, op, position, reduce
from lanewise.ir.failures import failure
from lanewise.ir.footprints import meet_only_in_step
from lanewise.ir.index import Axis, Index, Local, at_least, interval, locals_in, product
from lanewise.ir.node import Numbered, by_age
from lanewise.ir.program import Program
from lanewise.ir.steps import Bind, Check, Jump, Land, Reserve, Step, Update
from lanewise.ir.walk import loads, nodes, reads, rewrite, substitute, tensors
from lanewise.regions.counted import Counted, counted, index_of, with_locals
from lanewise.regions.resources import changed_by, indices_of, sharing_memory, without_dead_steps

LARGEST_TEMPORARY = 1 << 21  # elements, unless the loop writes as many
MOST_ACCESSES = 64  # in one tensor, to the memory that the loop writes

N = TypeVar("N", bound=Numbered)


class _DependentError(Exception):
    """The turns have to run one by one."""


def widened(program: Program) -> Program:
    """Inner loops first. What they leave dead may be all that held an outer one back."""
    refused: set[Step] = set()
    while True:
        program = without_dead_steps(program)
        steps, changed = list(program.steps), False
        jumps = Counter(step.label for step in steps if isinstance(step, Jump))
        landed = {step.label: at for at, step in enumerate(steps) if isinstance(step, Land)}
        spans = [
            (landed[step.label], at + 1)
            for at, step in enumerate(steps)
            if isinstance(step, Jump) and landed[step.label] < at
        ]
        for start, stop in reversed(spans):
            land = program.steps[start]
            is_outer = any(start < other < stop for other, _ in spans)
            if is_outer or land in refused or (isinstance(land, Land) and jumps[land.label] > 1):
                continue
            refused.add(land)
            if loop := counted(program.steps[:start], program.steps[start:stop]):
                try:
                    steps[start:stop] = _Widener(program, loop, start, stop).steps()
                    changed = True
                except _DependentError:
                    pass
        if not changed:
            return program
        program = replace(program, steps=tuple(steps))


def _require(holds: bool) -> None:
    if not holds:
        raise _DependentError


def _in_place_of(old: Numbered, new: N) -> N:
    """A serial is a position in the program. A tensor that has a step's comes before it."""
    new.serial = old.serial
    return new


class _Widener:
    def __init__(self, program: Program, loop: Counted, start: int, stop: int) -> None:
        self.program, self.loop = program, loop
        self.land, self.back = program.steps[start], program.steps[stop - 1]
        self.outside = [*program.steps[:start], *program.steps[stop:]]
        self.turn = Axis("turn", loop.turns)
        self.varying = loop.at_turn(self.turn.index)
        self.binds = Counter(
            item for step in loop.body for item in changed_by(step) if isinstance(item, Local)
        )
        self.unbound = set(self.binds)  # so far in this turn
        written = {step.target.buffer for step in loop.body if isinstance(step, Update)}
        self.memory = {each for buffer in written for each in sharing_memory(program, buffer)}
        self.wide: dict[Tensor, Tensor] = {}  # each has an axis for the turns, before its own
        self.accesses: dict[Tensor, set[Read]] = {}  # to `memory`, over its own axes and `turn`
        self.taken: list[Read] = []
        self.targets: list[Read] = []

    def steps(self) -> list[Step]:
        loop = self.loop
        kinds = {type(failure(step.message)) for step in loop.body if isinstance(step, Check)}
        _require(len(kinds) <= 1)  # since another check may now fail first
        inside = {step.label for step in loop.body if isinstance(step, Land)}
        _require(all(step.label not in inside for step in self.outside if isinstance(step, Jump)))
        _require(all(step.label in inside for step in loop.body if isinstance(step, Jump)))
        later = tensors([*self.program.results, *(each for step in self.outside for each in step.tensors)])
        outlasting = [tensor for tensor in later if self.land.serial < tensor.serial < self.back.serial]
        made = self._made_inside([*outlasting, *(tensor for step in loop.body for tensor in step.tensors)])
        steps: list[Step] = []
        items: list[Tensor | Step] = [*made, *loop.body]
        for item in sorted(items, key=by_age):
            if isinstance(item, Tensor):
                self._widen(item)
            else:
                steps += (_in_place_of(item, step) for step in self._step(item))
        self._require_independent()
        self._require_small(made)
        _require(not any(tensor in self.wide or self.accesses[tensor] for tensor in outlasting))
        self._require_unseen(later)
        lasts = loop.at_turn(loop.turns - 1)
        values = (
            _in_place_of(old, Tensor(old.name, (), position(lasts[local])))
            for local, old in zip(loop.advance.sizes, loop.advance.values, strict=True)
        )
        final = _in_place_of(loop.advance, Bind(loop.advance.sizes, tuple(values)))
        return [*steps, final, _in_place_of(self.back, Jump(loop.exit))]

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

    def _at_turn(self, expr: Expr) -> Expr:
        def change(part: Expr) -> Expr:
            if self._varies(*part.indices):
                part = part.mapped(lambda same: same, lambda index: with_locals(index, self.varying))
            if isinstance(part, Load) and part.tensor in self.wide:
                return self.wide[part.tensor].at((self.turn.index, *part.place))
            return part

        return rewrite(expr, after=change)

    def _over_turns(self, tensor: Tensor, body: Expr) -> Tensor:
        own = Axis("turn", self.turn.extent)
        return replace(tensor, axes=(own, *tensor.axes), body=substitute(body, {self.turn: own.index}))

    def _widen(self, tensor: Tensor) -> None:
        parts = nodes(tensor.body)
        extents = [axis.extent for axis in (*tensor.axes, *(axis for part in parts for axis in part.binds))]
        atoms = (atom for index in indices_of(tensor) for atom in index.atoms())
        _require(not self._varies(*extents, *(atom.extent for atom in atoms if isinstance(atom, Computed))))
        body = self._at_turn(tensor.body)
        found = {read for read in reads(body) if read.buffer in self.memory}
        for load in loads(tensor.body):
            if inner := self.accesses.get(load.tensor):
                moved = self._at_turn(load)
                assert isinstance(moved, Load)
                place = dict(zip(reversed(load.tensor.axes), reversed(moved.place), strict=False))
                if isinstance(load.tensor.body, Scan):  # which reads all before its place
                    del place[load.tensor.body.along]
                found.update(each for read in inner if isinstance(each := substitute(read, place), Read))
        _require(len(found) <= MOST_ACCESSES)
        self.accesses[tensor] = found
        if body is not tensor.body:
            self.wide[tensor] = _in_place_of(tensor, self._over_turns(tensor, body))

    def _step(self, step: Step) -> Iterator[Step]:
        self.taken += (read for tensor in step.tensors for read in self.accesses.get(tensor, ()))
        match step:
            case Check(failed, message) if failed in self.wide:
                every = Axis("turn", self.turn.extent)
                body = reduce("max", [every], self.wide[failed].at([every.index]))
                yield Check(_in_place_of(step, replace(failed, body=body)), message)
            case Update(target, value):
                moved = self._at_turn(target)
                _require(isinstance(moved, Read) and not moved.parts)
                whole = value.at(axis.index for axis in value.axes)
                wide = self.wide.get(value) or _in_place_of(step, self._over_turns(value, whole))
                placed = substitute(moved, {self.turn: wide.axes[0].index})
                assert isinstance(moved, Read) and isinstance(placed, Read)
                self.targets.append(moved)
                yield Update(placed, wide)
            case Reserve(buffer, size) if self._varies(size):
                growth = with_locals(size, self.varying).stride(self.turn)
                _require(growth is not None and at_least(growth, 0))
                yield Reserve(buffer, with_locals(size, self.loop.at_turn(self.loop.turns - 1)))
            case Bind(sizes, values):
                same = {}
                for local, value in zip(sizes, values, strict=True):
                    if value in self.wide:
                        self.varying[local] = self._index_for(local, value)
                    else:
                        same[local] = value
                self.unbound.difference_update(sizes)
                yield from [Bind(tuple(same), tuple(same.values()))] if same else ()
            case Check() | Reserve() | Land() | Jump():
                _require(self.wide.keys().isdisjoint(step.tensors))
                yield step
            case _:
                raise _DependentError

    def _index_for(self, local: Local, value: Tensor) -> Index:
        """A position that data picks becomes a look-up."""
        _require(self.binds[local] == 1)
        if (index := index_of(value.body)) is not None:
            return with_locals(index, self.varying)
        if local.low != 0 or local.high is None or self._varies(local.high):
            raise _DependentError
        found = self.wide[value].at([self.turn.index])
        return Computed(op("max", op("min", found, position(local.high)), 0), local.high + 1).index

    def _require_independent(self) -> None:
        for target in self.targets:
            shared: frozenset[Buffer] = sharing_memory(self.program, target.buffer)
            for other in {*self.taken, *self.targets}:
                if other.buffer in shared:
                    _require(other.buffer is target.buffer)
                    _require(meet_only_in_step(other, target, self.turn))

    def _require_small(self, made: set[Tensor]) -> None:
        """Of the tensors that may be stored, now for every turn."""
        readers = Counter(load.tensor for tensor in made for load in loads(tensor.body))
        updates = [step.value for step in self.loop.body if isinstance(step, Update)]
        for tensor, wide in self.wide.items():
            loops = any(part.binds or isinstance(part, Scan) for part in nodes(tensor.body))
            if loops or (readers[tensor] > 1 and cost(tensor.body)):
                is_written = any(at_least(product(each.shape), product(tensor.shape)) for each in updates)
                is_scalar = product(tensor.shape) == 1
                _require(is_written or is_scalar or interval(product(wide.shape))[1] <= LARGEST_TEMPORARY)

    def _require_unseen(self, later: list[Tensor]) -> None:
        """Of the locals that vary, only the counters are set afterwards."""
        if gone := self.varying.keys() - self.loop.counters.keys():
            indices = [index for tensor in later for index in indices_of(tensor)]
            _require(gone.isdisjoint(locals_in(*indices, *_own_indices(self.outside))))


def _own_indices(steps: Sequence[Step]) -> Iterator[Index]:
    for step in steps:
        match step:
            case Update(Read(_, index)) | Reserve(_, index):
                yield index
