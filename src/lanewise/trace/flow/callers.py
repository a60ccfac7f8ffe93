"""What a paused function's callers have of its objects. A path may drop one, and they still see it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterable, Iterator
from types import CellType, CodeType, FrameType
from typing import Any

from lanewise.trace.array import Array
from lanewise.trace.flow.graph import Graph
from lanewise.trace.flow.pauses import Pausable, can_pause
from lanewise.trace.flow.states import opened
from lanewise.trace.source import STEERED
from lanewise.trace.watch.assembly import Listing
from lanewise.trace.watch.functions import has_hooks
from lanewise.trace.watch.reader import reader


def shared_with_callers(frame: FrameType, own: Iterable[Any], held: Iterable[Any]) -> list[Any]:
    """Of all that `own` leads to, the first things that a caller's variables lead to. `held` are known."""
    callers = list(_callers(frame)) if has_hooks(frame.f_code) else []
    if not callers:
        return []
    inside = {_identity(item): item for item in _reached(own, ())}
    in_cells = {id(part) for item in inside.values() if type(item) is CellType for part in _parts(item)}
    known, shared = set(map(id, held)), []

    def new(variable: Any) -> list[Any]:
        found = _reached([variable], inside)
        return [item for item in found if _identity(item) in inside and id(item) not in known]

    for caller in callers:
        code = caller.f_code
        variables: dict[Any, Any] = {
            name: variable
            for name, variable in dict(caller.f_locals).items()
            if id(variable) not in in_cells or name not in code.co_cellvars + code.co_freevars
        }  # the others follow their cells
        parts = reader().parts.get(id(code), (code, {}))[1]
        for key, variable in (variables | parts).items():
            if (found := new(variable)) and _is_live(caller, key):
                known.update(map(id, found))
                shared += found
    return shared


def _callers(frame: FrameType) -> Iterator[FrameType]:
    """A frame that a driver has taken over has only stale variables."""
    caller = frame.f_back
    while caller and caller.f_globals.get("__name__") != "lanewise.trace.tracer":
        if has_hooks(caller.f_code) and caller not in STEERED:
            yield caller
        caller = caller.f_back


def _identity(item: Any) -> int:
    return id(item.owner if isinstance(item, Array) else item)


def _parts(item: Any) -> Iterable[Any]:
    return found[1] if (found := opened(item)) else ()


def _reached(roots: Iterable[Any], ends: Container[int]) -> Iterator[Any]:
    """The arrays and other things that can change, without looking into `ends`."""
    pending, seen = list(roots), set()
    while pending:
        item = pending.pop()
        if id(item) in seen or type(item) in (bool, int, float):
            continue
        seen.add(id(item))
        if isinstance(item, Array):
            yield from [item] * (not item.scalar)
        elif found := opened(item):
            yield from [item] * (not isinstance(item, tuple))
            pending += () if id(item) in ends else found[1]


@functools.lru_cache(maxsize=64)
def _graph(code: CodeType) -> Graph:
    """Of the code before it had pauses."""
    pausable = next((each for each in code.co_consts if isinstance(each, Pausable)), None)
    return pausable.graph if pausable else Graph(Listing(code))


def _is_live(frame: FrameType, key: str | int) -> bool:
    """Of a variable, or of the part that the instruction at this offset took."""
    code = frame.f_code
    if key in code.co_cellvars or not can_pause(code):
        return True
    graph = _graph(code)
    instructions, names = graph.listing.instructions, graph.listing.code.co_varnames
    here = _positions(code, frame.f_lasti)
    if not (points := [point for point in graph.live if instructions[point].positions == here]):
        return True
    waiting = list(_on_the_stack(graph, min(points)))
    if isinstance(key, int):
        return _positions(code, key) in [instructions[point].positions for point in waiting]
    slots = [*(graph.live[point] for point in points), *(graph.accesses[point][0] for point in waiting)]
    return key not in names or any(each >> names.index(key) & 1 for each in slots)


def _positions(code: CodeType, offset: int) -> Any:
    return next(itertools.islice(code.co_positions(), offset // 2, None))


def _on_the_stack(graph: Graph, point: int) -> Iterator[int]:
    """The points whose results are there, by themselves or in a container that was built of them."""
    above = graph.depths[point] + 1
    for earlier in reversed(range(point)):
        if earlier in graph.depths and 0 < (depth := graph.depths.get(earlier + 1, above)) < above:
            yield earlier
            is_built = graph.listing.ops[earlier].name.startswith("BUILD_")
            above = graph.depths[earlier] + 1 if is_built else depth
