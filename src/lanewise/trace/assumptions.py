"""What a trace assumes of its run-time sizes. Each question that can't be proved leaves a condition."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping

from lanewise.errors import LanewiseError, ShapeError
from lanewise.ir.index import Atom, Index, IndexLike, Least, Quotient, Size, as_index, at_least
from lanewise.trace.signature import Condition, Relation
from lanewise.trace.source import located, unsupported

USUAL_INT = 2**31  # what can't overflow with arguments up to this costs no condition

_FIX_THE_SIZE = "Give that size as a number, or use np.where."


class Assumptions:
    def __init__(self, hints: Mapping[Size, int] | None, fixed: Collection[Size]) -> None:
        self.hints: dict[Atom, int] = dict((hints or {}).items())
        self.fixed = fixed  # the sizes of constant arguments
        self.conditions: list[Condition] = []
        self.solved: dict[Atom, Index] = {}  # sizes that the conditions give in terms of others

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
        for condition in self.conditions:
            if condition.relation != ">=" and self.simplify(condition.index) in (index, -index):
                return condition.relation == relation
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
        """Assume what the kernel needs to be valid."""
        if self.expected(index, relation) is False:
            raise error(located(problem))
        self._assume(index, relation, problem)

    def decide(self, index: Index, relation: Relation, guess: bool | None = None) -> bool:
        """Take the side that the hints take. Without them take `guess`, if there is one."""
        answer = self.expected(index, relation)
        if answer is None:
            answer = guess
        if answer is None:
            raise unsupported(f"A branch on the run-time size {_names(index)}", _FIX_THE_SIZE)
        if not answer:
            index, relation = _negated(index, relation)
        self._assume(index, relation)
        return answer

    def specialise(self, index: Index) -> int:
        value = self.hint(index)
        if value is None:
            raise unsupported(f"Using the run-time size {_names(index)} as a Python int", _FIX_THE_SIZE)
        self._assume(index - value, "==")
        return value

    def exact(self, index: Index) -> Index:
        """Python's ints don't wrap. A call fixes the int arguments that could take `index` beyond int64."""
        if index.value is not None or not self.hints or _reach(index, USUAL_INT) < 2**63:
            return index
        bound = USUAL_INT
        while bound and _reach(index, bound) >= 2**63:
            bound //= 2
        ints = [size.index for size in sizes_in([index]) if size.least is None]
        if not all(self.decide(bound - each * sign, ">=", guess=True) for each in ints for sign in (1, -1)):
            for each in ints:
                self.specialise(each)
        return self.simplify(index)

    def _is_natural(self, index: Index) -> bool:
        floors = (self.simplify(known.index) for known in self.conditions if known.relation == ">=")
        return at_least(index, 0) or any(at_least(index, floor) for floor in floors)

    def _assume(self, index: Index, relation: Relation, problem: str = "") -> None:
        if self.proved(index, relation):
            return
        index = self.simplify(index)
        need = f"The kernel was compiled for {_spell_relation(index, relation)}."
        message = located(problem, need) if problem else located(need)
        self.conditions.append(Condition(index, relation, message))
        if relation == "==":
            self._solve(index)

    def _solve(self, zero: Index) -> None:
        """Drop a size in favour of others. Keep a constant's, so that it is packed once, and an array's."""
        if not all(isinstance(atom, Size) for atom in zero.atoms()):
            return
        for size in sorted(sizes_in([zero]), key=lambda s: (s in self.fixed, s.least is not None, -s.serial)):
            factor = dict(zero.terms).get((size,), 0)
            rest = size.index - zero * factor
            if abs(factor) == 1 and size not in rest.atoms() and (size.least is None or at_least(rest, 0)):
                self.solved[size] = rest
                self.solved = {atom: self.simplify(index) for atom, index in self.solved.items()}
                return


def sizes_in(indices: Iterable[Index]) -> tuple[Size, ...]:
    return tuple(dict.fromkeys(atom for index in indices for atom in index.atoms() if isinstance(atom, Size)))


def _reach(index: Index, bound: int) -> int:
    """The largest magnitude that int arguments up to `bound` can give it. An array's size counts as 1."""

    def of_atom(atom: Atom) -> int:
        match atom:
            case Quotient(dividend, divisor):
                return _reach(dividend, bound) // (divisor.value or 1) + 1
            case Least(left, right):
                return max(_reach(left, bound), _reach(right, bound))
        return bound if isinstance(atom, Size) and atom.least is None else 1

    return sum(abs(factor) * math.prod(map(of_atom, atoms)) for atoms, factor in index.terms)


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


def _negated(index: Index, relation: Relation) -> tuple[Index, Relation]:
    if relation == ">=":
        return -index - 1, ">="
    return index, "!=" if relation == "==" else "=="
