"""Running a kernel's Python code as often as it takes to know the one path that compiled code follows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from lanewise.errors import UnsupportedError
from lanewise.ir.index import Size, greatest
from lanewise.ir.printer import format_program
from lanewise.trace.assumptions import Assumptions
from lanewise.trace.handlers import Handlers
from lanewise.trace.signature import Condition, Traced

MOST_PATHS = 256

Run: TypeAlias = Callable[[Assumptions], Traced]


class Paths(NamedTuple):
    traced: Traced  # of the first that returns
    returning: Assumptions  # likewise
    raising: list[Assumptions]


class DivergenceError(UnsupportedError):
    """Two paths return, and differ."""


def follow(run: Run, hints: Mapping[Size, int] | None, fixed: Collection[Size]) -> Traced:
    """Without hints, branches on sizes compile if they only rule sizes out, as an `assert` does."""
    start: Callable[..., Assumptions] = partial(Assumptions, hints, fixed)
    try:
        traced, path, _ = _explored(run, start, identity=id)
        ruled_out = []
    except DivergenceError:  # After `assert a or b` both go on alike, if neither is assumed.
        start = partial(start, blind=True)
        traced, path, raising = _explored(run, start, identity=_outcome)
        ruled_out = list(map(_avoiding, raising))
    answers = [fork.answer for fork in path.forks]
    caught = [site for site in path.handlers.sites if _catches(run, start(answers, Handlers(rehearsed=site)))]
    if caught:
        traced = _settled(run, start(answers, Handlers(caught)))
    return replace(traced, conditions=(*traced.conditions, *ruled_out))


def _explored(
    run: Run, start: Callable[[list[bool]], Assumptions], identity: Callable[[Traced], object]
) -> Paths:
    first: tuple[Traced, Assumptions] | None = None
    failures: list[tuple[Exception, Assumptions]] = []
    pending: list[list[bool]] = [[]]
    for _ in range(MOST_PATHS):
        given = pending.pop()
        path = start(given)
        try:
            traced = _settled(run, path)
        except Exception as error:
            failures.append((error, path))
        else:
            if first and identity(traced) != identity(first[0]):
                pairs = zip(first[1].forks, path.forks, strict=False)
                parting = next((own for own, other in pairs if own != other), path.forks[0])
                raise DivergenceError(parting.message)
            first = first or (traced, path)
        answers = [fork.answer for fork in path.forks]
        pending += [[*answers[:at], False] for at in range(len(given), len(answers))]
        if not pending:
            break
    else:
        raise path.forks[0].refusal()
    if first is None:
        raise failures[0][0]
    return Paths(*first, [failed for _, failed in failures])


def _outcome(traced: Traced) -> object:
    reads = [
        (type(step), *(field if isinstance(field, Hashable) else id(field) for field in vars(step).values()))
        for step in traced.state.steps
    ]
    return format_program(traced.program), traced.conditions, traced.structure, reads


def _avoiding(path: Assumptions) -> Condition:
    line = path.forks[-1].message.splitlines()[1]
    margin = greatest(*(-fork.margin - 1 for fork in path.forks))
    return Condition(margin, ">=", f"The kernel was compiled for sizes at which this doesn't raise.\n{line}")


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
