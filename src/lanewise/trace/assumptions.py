"""What a trace assumes of its run-time sizes. Each question that can't be proved leaves a condition."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lanewise.errors import LanewiseError, ShapeError, UnsupportedError
from lanewise.ir.failures import marked
from lanewise.ir.index import (
    Atom,
    Index,
    IndexLike,
    Least,
    Local,
    Monomial,
    Quotient,
    Size,
    as_index,
    at_least,
    extreme,
    greatest,
    locals_in,
)
from lanewise.trace.handlers import Handlers
from lanewise.trace.signature import Condition, Relation
from lanewise.trace.source import located, unsupported

USUAL_INT = 2**31
LARGEST_INDEX = 2**62  # in magnitude; a guard can still subtract two in an int64
LONGEST_AXIS = 2**48  # an address space; an axis up to this costs no condition
MOST_ATOMS = 200  # in an int; each `n // 3 + n % 7` doubles them
MOST_ATOMS_IN_A_SIZE = 48
MOST_FACTS = 32  # the latest about locals, which are all that a proof looks at
MOST_FORKS = 100  # on one path; a `while` on a size would never end

_FIX_THE_SIZE = "Give that size as a number, or use np.where."
_LOCAL_SIZE = "This use of a size that changes while the kernel runs", "Give the array a fixed shape."


class Fork(NamedTuple):
    """A branch that nothing settles, and the side that was tried."""

    answer: bool
    margin: Index  # isn't negative on that side
    message: str

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(self.message)


class Known(NamedTuple):
    """What holds of the locals on one path through the kernel."""

    facts: tuple[tuple[Index, Relation], ...] = ()
    bound: Mapping[Hashable, Index] = {}  # the sizes that expressions have become

    def shared_with(self, other: Known) -> Known:
        facts = tuple(fact for fact in self.facts if fact in other.facts)
        return Known(facts, {key: size for key, size in self.bound.items() if other.bound.get(key) == size})


class Assumptions:
    def __init__(
        self,
        hints: Mapping[Size, int] | None,
        fixed: Collection[Size],
        answers: Sequence[bool] = (),
        handlers: Handlers | None = None,
        *,
        blind: bool = False,
    ) -> None:
        """`answers` are for the first forks, and any more get yes. If `blind`, none is then assumed."""
        self.hints: dict[Atom, int] = dict((hints or {}).items())
        self.fixed = fixed  # the sizes of constant arguments
        self.solved: dict[Atom, Index] = {}  # sizes that the conditions give in terms of others
        self.forks: list[Fork] = []
        self.handlers = handlers or Handlers()
        self._answers, self._blind = answers, blind
        self._facts: list[Condition] = []
        self._limits: dict[Index, tuple[int, str]] = {}  # on magnitudes, with their messages
        self.path = Known()

    def checkpoint(self) -> Callable[[], None]:
        """Gives what takes back all that is assumed from here on."""
        solved, facts, limits, path = dict(self.solved), len(self._facts), dict(self._limits), self.path

        def take_back() -> None:
            self.solved, self._limits, self.path = dict(solved), dict(limits), path
            del self._facts[facts:]

        return take_back

    @property
    def count(self) -> int:
        """Of the conditions on a call's sizes."""
        return len(self._facts)

    def note(self, index: Index, relation: Relation) -> None:
        """A fact about locals, for the rest of this path."""
        if not self.proved(index, relation):
            facts = [(self.simplify(index), relation)]
            if relation == "!=" and (sides := [side for side in (index, -index) if self.proved(side, ">=")]):
                facts = [(self.simplify(sides[0] - 1), ">=")]
            elif relation == "==":
                facts += [(self.simplify(side), ">=") for side in (index, -index)]
            self.path = self.path._replace(facts=(*self.path.facts[-MOST_FACTS:], *facts))

    def note_bound(self, key: Hashable, size: Index) -> None:
        recent = list(self.path.bound.items())[-MOST_FACTS:]
        self.path = self.path._replace(bound=dict([*recent, (key, size)]))

    def holds(self, index: Index) -> bool:
        """Whether it is never negative. That may be assumed of the call's sizes, if this call allows it."""
        if self.proved(index, ">="):
            return True
        lowest = extreme(self.simplify(index), upward=False)
        if lowest is None or not self.expected(lowest, ">="):
            return False
        self._assume(lowest, ">=")
        return True

    @property
    def conditions(self) -> list[Condition]:
        limits = [
            Condition(margin, ">=", message)
            for index, (limit, message) in self._limits.items()
            for margin in (limit - index, limit + index)
            if not self.proved(margin, ">=")
        ]
        return [*self._facts, *limits]

    def simplify(self, index: IndexLike) -> Index:
        index = as_index(index)
        return index.replace(self.solved.get) if self.solved and index.value is None else index

    def hint(self, index: Index) -> int | None:
        """The value in the call that is being traced, if there is one."""
        hinted = (
            form for form in (index, self.simplify(index)) if self.hints.keys() >= set(sizes_in([form]))
        )
        return next((form.evaluate(self.hints) for form in hinted), None)

    def proved(self, index: Index, relation: Relation) -> bool | None:
        """Whether `index relation 0` follows from what is assumed so far. None if it is open."""
        index = self.simplify(index)
        if index.value is not None:
            return Condition(index, relation, "").holds({})
        if relation == ">=":
            return self._is_natural(index) or (False if self._is_natural(-index - 1) else None)
        if self._is_natural(index - 1) or self._is_natural(-index - 1):
            return relation == "!="
        for known, how in (*((each.index, each.relation) for each in self._facts), *self.path.facts):
            if how != ">=" and self.simplify(known) in (index, -index):
                return how == relation
        return None

    def expected(self, index: Index, relation: Relation) -> bool | None:
        """The same, with the hints settling what is open. It assumes nothing."""
        answer = self.proved(index, relation)
        if answer is None and (value := self.hint(index)) is not None:
            return self.proved(as_index(value), relation)
        return answer

    def require(
        self, index: Index, relation: Relation, problem: str, error: type[LanewiseError] = ShapeError
    ) -> None:
        """Assume what the kernel needs to be valid. What depends on locals is checked when it runs."""
        if locals_in(index):
            self._check(index, relation, problem, error)
            return
        if self.expected(index, relation) is False:
            self._assume(*negated(index, relation))  # the kernel may catch the error, and carry on
            raise error(located(problem))
        self._assume(index, relation, problem, error)

    def _check(self, index: Index, relation: Relation, problem: str, error: type[LanewiseError]) -> None:
        from lanewise.trace.checks import check_that  # which builds on this class

        if self.proved(index, relation) is False:
            raise error(located(problem))
        if not (self.holds(index) if relation == ">=" else self.proved(index, relation)):
            check_that(self.simplify(index), relation, problem, error)

    def decide(self, index: Index, relation: Relation, guess: bool | None = None) -> bool:
        """Take the side that the hints take. Without them take `guess`, or else try a side."""
        answer = self.expected(index, relation)
        if locals_in(index):
            return self._decided_at_run_time(index, relation, guess) if answer is None else answer
        if answer is None:
            answer = guess
        if answer is None:
            answer = self._fork(index, relation)
            if self._blind:
                return answer
        if not answer:
            index, relation = negated(index, relation)
        self._assume(index, relation)
        return answer

    def _decided_at_run_time(self, index: Index, relation: Relation, guess: bool | None) -> bool:
        if guess is None:
            raise unsupported(*_LOCAL_SIZE)
        wanted = (index, relation) if guess else negated(index, relation)
        problem = f"This can be compiled only where {_spell_relation(*wanted)}, which the data have broken."
        self._check(*wanted, problem, UnsupportedError)
        return guess

    def specialise(self, index: Index) -> int:
        if locals_in(index):
            raise unsupported(*_LOCAL_SIZE)
        value = self.hint(index)
        if value is None:
            raise unsupported(f"Using the run-time size {_names(index)} as a Python int", _FIX_THE_SIZE)
        self._assume(index - value, "==")
        return value

    def exact(self, index: Index) -> Index:
        """Python's ints don't wrap. A call fixes the sizes that would take `index` near int64's ends."""
        if index.value is not None:
            return index
        if locals_in(index) and self.within(index, LARGEST_INDEX):
            return self.simplify(index)
        share = LARGEST_INDEX >> (len(index.terms) - 1).bit_length()
        if index.has_more_atoms_than(MOST_ATOMS) or not all(
            abs(factor) <= share and self.within(Index({atoms: 1}), share >> (abs(factor) - 1).bit_length())
            for atoms, factor in index.terms
        ):
            for size in sizes_in([index]):
                self.specialise(size.index)
        return self.simplify(index)

    def keep_simple(self, size: Index) -> None:
        """Each slice of a slice nests its length once more. A call fixes the sizes before that gets slow."""
        if size.value is None and self.hints and size.has_more_atoms_than(MOST_ATOMS_IN_A_SIZE):
            for each in sizes_in([size]):
                if not isinstance(each, Local):
                    self.specialise(each.index)

    def within(self, index: Index, limit: int) -> bool:
        """Assume that its magnitude is at most `limit`, unless the hints say otherwise."""
        if self.reach(index) > limit and locals_in(index):
            ends = [extreme(index, upward=upward) for upward in (False, True)]
            return all(end is not None and self.within(end, limit) for end in ends)
        if abs(self.hint(index) or 0) > limit:
            return False
        if self.reach(index) > limit:
            need = f"The kernel was compiled for abs({spell(index)}) <= {limit}."
            self._limits[index] = limit, located("A Python int may not fit 64 bits.", need)
        return True

    def reach(self, index: Index) -> int:
        """The greatest magnitude that it can have."""

        def of_atom(atom: Atom) -> int:
            match atom:
                case Quotient(dividend, divisor):
                    own = self.reach(dividend) // (divisor.value or 1) + 1
                case Least(left, right):
                    own = max(self.reach(left), self.reach(right))
                case Local(low=Index() as low, high=Index() as high):
                    own = max(self.reach(low), self.reach(high))
                case _:
                    is_axis = isinstance(atom, Size) and atom.least is not None
                    own = LONGEST_AXIS if is_axis and self.hints.get(atom, 0) <= LONGEST_AXIS else 2**63
            return self._limited(atom.index, own)

        def of_term(atoms: Monomial) -> int:
            for atom in atoms:  # a quotient times its divisor, as in a remainder, is near the dividend
                others = Index({tuple(each for each in atoms if each is not atom): 1})
                if isinstance(atom, Quotient) and atoms.count(atom) == 1 and atom.divisor == others:
                    return min(self.reach(atom.dividend) + self.reach(others), math.prod(map(of_atom, atoms)))
            return math.prod(map(of_atom, atoms))

        total = sum(abs(factor) * of_term(atoms) for atoms, factor in index.terms)
        return self._limited(index, total)

    def _limited(self, index: Index, reach: int) -> int:
        return min(reach, self._limits[index][0]) if index in self._limits else reach

    def _fork(self, index: Index, relation: Relation) -> bool:
        count = len(self.forks)
        message = located(f"A branch on the run-time size {_names(index)} can't be compiled.", _FIX_THE_SIZE)
        size = greatest(index, -index)
        margin = {">=": index, "==": -size, "!=": size - 1}[relation]
        for earlier in self.forks:
            if earlier.margin in (margin, -margin - 1):
                return earlier.margin == margin
        answer = self._answers[count] if count < len(self._answers) else True
        fork = Fork(answer, margin if answer else -margin - 1, message)
        if count == MOST_FORKS:
            raise fork.refusal()
        self.forks.append(fork)
        return fork.answer

    def _is_natural(self, index: Index) -> bool:
        floors = (self.simplify(known.index) for known in self._facts if known.relation == ">=")
        if at_least(index, 0) or any(at_least(index, floor) for floor in floors):
            return True
        if any(at_least(index, floor) for floor in self._about_remainders(index)):
            return True
        own = set(locals_in(index))
        return any(
            how == ">=" and not own.isdisjoint(locals_in(floor)) and at_least(index, self.simplify(floor))
            for floor, how in self.path.facts
        )

    def _about_remainders(self, index: Index) -> Iterator[Index]:
        """What isn't negative, since `a % n` lies in 0 to `n - 1`."""
        for atom in dict.fromkeys(atom for atoms, _ in index.terms for atom in atoms):
            if isinstance(atom, Quotient) and self._is_natural(atom.divisor - 1):
                rest = atom.dividend - atom.divisor * atom.index
                yield from (rest, atom.divisor - 1 - rest)

    def _assume(
        self, index: Index, relation: Relation, problem: str = "", error: type[LanewiseError] = ShapeError
    ) -> None:
        if self.proved(index, relation):
            return
        index = self.simplify(index)
        need = f"The kernel was compiled for {_spell_relation(index, relation)}."
        if not problem:
            message = located(need)
        elif self.hints:  # a call that breaks it is traced again
            message = marked(error, located(problem, need))
        else:
            message = self.handlers.message(error, problem, need)
        self._facts.append(Condition(index, relation, message))
        if relation == "==":
            self._solve(index)

    def _solve(self, zero: Index) -> None:
        """Drop a size in favour of others. Keep a constant's, so that it is packed once, and an array's."""
        if not all(isinstance(atom, Size) for atom in zero.atoms()):
            return
        ranked = sorted(sizes_in([zero]), key=lambda s: (s not in self.fixed, s.least is None, s.rank))
        for size in reversed(ranked):
            factor = dict(zero.terms).get((size,), 0)
            rest = size.index - zero * factor
            if abs(factor) == 1 and size not in rest.atoms() and (size.least is None or at_least(rest, 0)):
                self.solved[size] = rest
                self.solved = {atom: self.simplify(index) for atom, index in self.solved.items()}
                return


def sizes_in(indices: Iterable[Index]) -> tuple[Size, ...]:
    return tuple(dict.fromkeys(atom for index in indices for atom in index.atoms() if isinstance(atom, Size)))


def spell(index: Index) -> str:
    """As a user would write it."""
    terms = []
    for atoms, factor in sorted(index.terms, key=lambda term: not term[0]):
        scale = [] if atoms and factor == 1 else [str(factor)]
        terms.append(" * ".join([*scale, *map(_spell_atom, atoms)]))
    return " + ".join(terms).replace("-1 * ", "-").replace("+ -", "- ") or "0"


def spell_shape(shape: Iterable[Index]) -> str:
    return f"[{', '.join(map(spell, shape))}]"


def _spell_atom(atom: Atom) -> str:
    match atom:
        case Quotient(dividend, divisor):
            sides = (f"({text})" if " " in text else text for text in map(spell, (dividend, divisor)))
            return f"({' // '.join(sides)})"
        case Least(left, right):
            return f"min({spell(left)}, {spell(right)})"
    assert isinstance(atom, Size)
    return atom.name


def _spell_relation(index: Index, relation: Relation) -> str:
    left = Index({atoms: factor for atoms, factor in index.terms if factor > 0})
    return f"{spell(left)} {relation} {spell(left - index)}"


def _names(index: Index) -> str:
    return " and ".join(size.name for size in sizes_in([index]))


def negated(index: Index, relation: Relation) -> tuple[Index, Relation]:
    if relation == ">=":
        return -index - 1, ">="
    return index, "!=" if relation == "==" else "=="
