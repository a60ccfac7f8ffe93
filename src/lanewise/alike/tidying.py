"""Rearranging a program so that its repeats are whole, and tied to less."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.alike.repeats import word
from lanewise.alike.timeline import Item, Timeline
from lanewise.errors import UnsupportedError
from lanewise.ir.expr import Expr, Load, Read, Tensor
from lanewise.ir.failures import failure
from lanewise.ir.program import Program
from lanewise.ir.steps import Bind, Check, Jump, Label, Land, Raise, Step


def raising_in_place(program: Program) -> Program:
    """A jump that leads only to a `Raise` becomes one."""
    messages: dict[Label, str] = {}
    steps: list[Step] = []
    ahead = None  # what is raised next, if nothing else comes first
    for step in reversed(program.steps):
        new = step
        match step:
            case Land(label):
                messages |= {} if ahead is None else {label: ahead}
            case Jump(label, when) if label in messages:
                new = Raise(messages[label]) if when is None else Check(when, messages[label])
                new.serial, ahead = step.serial, messages[label] if when is None else None
            case _:
                ahead = step.message if isinstance(step, Raise) else None
        steps.append(new)
    return replace(program, steps=tuple(reversed(steps))) if messages else program


def with_first_repeats_whole(timeline: Timeline, runs: Sequence[Sequence[range]]) -> Timeline:
    """The first layer checks and binds a size that the others then reuse. That may as well come before it."""
    items, taken = list(timeline.items), 0
    for pieces in sorted(runs, key=lambda pieces: pieces[0].start):
        start, extra = _extended(timeline, pieces[0], taken)
        if extra and _may_come_first(timeline, extra, start):
            stretch = range(start, max(extra) + 1)
            order = sorted(stretch, key=lambda place: place not in extra)
            items[stretch.start : stretch.stop] = [timeline.items[place] for place in order]
        taken = pieces[-1].stop
    return timeline if items == timeline.items else Timeline(timeline.program, order=items)


def _extended(timeline: Timeline, first: range, limit: int) -> tuple[int, set[int]]:
    """How far back the repeats go if some scalars are passed over, and which."""
    items, start, matched = timeline.items, first.start, 0
    passed: set[int] = set()
    extra: set[int] = set()
    for place in range(first.start - 1, limit - 1, -1):
        # What an extra step takes is extra too, however it looks.
        is_taken = any(items[place] in timeline.sources[items[other]] for other in passed)
        is_scalar = _is_scalar(timeline, items[place])
        if not (is_taken and is_scalar) and word(timeline, items[place]) == word(
            timeline, items[first[~(matched % len(first))]]
        ):
            start, matched, extra = place, matched + 1, set(passed)
        elif is_scalar and len(passed) < len(first):
            passed.add(place)
        else:
            break
    return start, extra


def _is_scalar(timeline: Timeline, item: Item) -> bool:
    if isinstance(item, Tensor):
        return not item.axes and not any(part.binds for part in timeline.parts[item])
    return isinstance(item, Check | Bind)


def _may_come_first(timeline: Timeline, extra: set[int], start: int) -> bool:
    changed: set[object] = set()  # by what they would pass
    may_have_raised = False  # one of Python's own errors, which must stay the first
    for place in range(start, max(extra) + 1):
        item = timeline.items[place]
        if place not in extra:
            if isinstance(item, Jump | Land | Raise):
                return False
            may_have_raised |= isinstance(item, Check) and type(failure(item.message)) is not UnsupportedError
            changed.update([item] if isinstance(item, Tensor) else timeline.changed_at(place))
        elif (
            not changed.isdisjoint([*timeline.sources[item], *timeline.changing(item)])
            or (isinstance(item, Check) and may_have_raised)
            or (isinstance(item, Bind) and any(len(timeline.writes[size]) > 1 for size in item.sizes))
            or any(map(_needs_a_check, timeline.parts[item]))
        ):
            return False
    return True


def _needs_a_check(expr: Expr) -> bool:
    return isinstance(expr, Read | Load) and any(index.value is None for index in expr.indices)
