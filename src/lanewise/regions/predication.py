"""Following a loop's forward branches as conditions on values, and its scalar variables as expressions."""

from collections import defaultdict
from functools import reduce
from itertools import combinations
from operator import and_, or_
from typing import TypeAlias

from lanewise.ir.expr import Buffer, Const, Expr, Op, op
from lanewise.ir.steps import Label

Case: TypeAlias = dict[Expr, bool]  # what some conditions are
Variables: TypeAlias = dict[Buffer, Expr]


class Paths:
    """The current step runs in any of `cases`, which exclude each other."""

    def __init__(self, variables: Variables) -> None:
        self.cases: list[Case] = [{}]
        self.variables = variables
        self._waiting: defaultdict[Label, list[tuple[Case, Variables]]] = defaultdict(list)

    @property
    def is_certain(self) -> bool:
        return self.cases == [{}]

    @property
    def condition(self) -> Expr:
        return reduce(or_, map(_holds, self.cases))

    def jump(self, label: Label, when: Expr | None) -> None:
        taken, others = self.cases, []
        if when is not None:
            sense = True
            while isinstance(when, Op) and when.name == "xor" and when.operands[1] is Const(1, when.dtype):
                when, sense = when.operands[0], not sense
            taken, others = (
                [{**case, when: side} for case in self.cases if case.get(when, side) == side]
                for side in (sense, not sense)
            )
        self._waiting[label] += ((case, dict(self.variables)) for case in taken)
        self.cases = others

    def land(self, label: Label) -> None:
        arrivals = [*self._waiting.pop(label, ()), *((case, self.variables) for case in self.cases)]
        self.cases = _merged([case for case, _ in arrivals])
        if not arrivals:
            return
        (_, merged), *others = arrivals
        for case, variables in others:
            own = {
                test: side for test, side in case.items() if any(it.get(test) != side for it, _ in arrivals)
            }
            merged = {
                buffer: old if variables[buffer] is old else _chosen(own, variables[buffer], old)
                for buffer, old in merged.items()
            }
        self.variables = dict(merged)


def _holds(case: Case) -> Expr:
    return reduce(and_, (test if side else ~test for test, side in case.items()))


def _chosen(case: Case, inside: Expr, outside: Expr) -> Expr:
    if list(case.values()) == [False]:
        return op("select", *case, outside, inside)
    return op("select", _holds(case), inside, outside)


def _merged(cases: list[Case]) -> list[Case]:
    """Two that differ in one condition alone are one without it."""
    for first, second in combinations(cases, 2):
        shared = {test: side for test, side in first.items() if second.get(test) == side}
        if first.keys() == second.keys() and len(shared) == len(first) - 1:
            return _merged([shared, *(case for case in cases if case is not first and case is not second)])
    return cases
