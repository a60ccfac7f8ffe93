"""Running a kernel's Python code as often as it takes to know the one path that compiled code follows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from lanewise.ir.index import Size
from lanewise.trace.assumptions import Assumptions
from lanewise.trace.handlers import Handlers
from lanewise.trace.signature import Traced

MOST_PATHS = 512

Run: TypeAlias = Callable[[Assumptions], Traced]


def follow(run: Run, hints: Mapping[Size, int] | None, fixed: Collection[Size]) -> Traced:
    """Without hints, a branch on a size compiles if one side alone returns. The other is then ruled out."""

    def start(answers: Sequence[bool], handlers: Handlers | None = None) -> Assumptions:
        return Assumptions(hints, fixed, answers, handlers)

    traced, path = _only_path(run, start)
    answers = [fork.answer for fork in path.forks]
    caught = [site for site in path.handlers.sites if _catches(run, start(answers, Handlers(rehearsed=site)))]
    return _settled(run, start(answers, Handlers(caught))) if caught else traced


def _only_path(run: Run, start: Callable[[Sequence[bool]], Assumptions]) -> tuple[Traced, Assumptions]:
    returned: list[tuple[Traced, Assumptions]] = []
    errors: list[Exception] = []
    pending: list[list[bool]] = [[]]
    while pending:
        given = pending.pop()
        path = start(given)
        try:
            returned.append((_settled(run, path), path))
        except Exception as error:
            errors.append(error)
        answers = [fork.answer for fork in path.forks]
        if len(returned) > 1:
            pairs = zip(returned[0][1].forks, answers, strict=False)
            raise next((fork for fork, answer in pairs if fork.answer != answer), path.forks[0]).refusal()
        if len(errors) > MOST_PATHS:
            raise path.forks[0].refusal()
        pending += [[*answers[:at], False] for at in range(len(given), len(answers))]
    if not returned:
        raise errors[0]
    return returned[0]


def _settled(run: Run, assumptions: Assumptions) -> Traced:
    while True:
        solved = len(assumptions.solved)
        traced = run(assumptions)
        # If sizes turned out to be equal, start again with one for both, so that later stages can see it.
        if len(assumptions.solved) == solved:
            return traced


def _catches(run: Run, rehearsal: Assumptions) -> bool:
    try:
        _settled(run, rehearsal)
    except Exception as error:
        return error is not rehearsal.handlers.raised
    return True
