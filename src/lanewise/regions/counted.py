"""Recognising a loop whose turns can be counted before it starts."""

from collections.abc import Sequence

from lanewise.combine import simplify
from lanewise.frozen import frozen
from lanewise.ir.expr import Computed, Const, Expr, Op, Position, Tensor
from lanewise.ir.index import Axis, Index, Local, Size, as_index, at_least, locals_in
from lanewise.ir.steps import Bind, Jump, Label, Reserve, Step, Update
from lanewise.regions.resources import changed_by


@frozen
class Counted:
    """Its steps are a `Land`, the body, a jump to `exit` after the last turn, and then what leads back."""

    body: Sequence[Step]
    exit: Label
    carries: Sequence[Step]  # `Reserve`s and `Update`s
    advance: Bind
    counters: dict[Local, tuple[Index, Index]]  # the first value, and what each turn adds
    turns: Index

    def at_turn(self, turn: Index) -> dict[Local, Index]:
        return {local: first + turn * step for local, (first, step) in self.counters.items()}


def counted(before: Sequence[Step], loop: Sequence[Step]) -> Counted | None:
    """`loop` goes from the `Land` to the only jump back."""
    test = max(at for at, step in enumerate(loop[:-2] or loop) if not isinstance(step, Reserve | Update))
    body, carries = loop[1:test], loop[test + 1 : -2]
    match loop[test], *loop[-2:]:
        case Jump(exit, Tensor() as when), Bind() as advance, Jump(_, None):
            margin = margin_of(when.body)
        case _:
            return None
    in_body = {item for step in body for item in changed_by(step)}
    changing = {*in_body, *advance.sizes}
    firsts, counters = _last_bound(before), dict[Local, tuple[Index, Index]]()
    for local, value in zip(advance.sizes, advance.values, strict=True):
        following, first = index_of(value.body), firsts.get(local)
        if following is None or local in in_body or changing.intersection(locals_in(following - local.index)):
            return None
        is_known = first is not None and changing.isdisjoint(locals_in(first))
        counters[local] = first if first and is_known else local.index, following - local.index
    if margin is None or not at_least(0, margin) or in_body.intersection(locals_in(margin)):
        return None
    turn = Axis("turn", Size("turns", 0).index)
    margin = with_locals(
        margin, {local: first + turn.index * step for local, (first, step) in counters.items()}
    )
    turns = turn.index + 1 - margin
    return None if turns.axes else Counted(body, exit, carries, advance, counters, turns)


def with_locals(index: Index, values: dict[Local, Index]) -> Index:
    return index.replace(lambda atom: values.get(atom) if isinstance(atom, Local) else None)


def index_of(expr: Expr) -> Index | None:
    """If it takes nothing from data."""
    match expr:
        case Const(int(number)):
            return as_index(number)
        case Position(index) if not any(isinstance(atom, Computed) for atom in index.atoms()):
            return index
    return None


def margin_of(condition: Expr) -> Index | None:
    """What isn't negative just where the condition is true."""
    match simplify(condition):
        case Op("lt" | "le" as name, (left, right)):
            low, high = index_of(left), index_of(right)
            return None if low is None or high is None else high - low - int(name == "lt")
    return None


def _last_bound(steps: Sequence[Step]) -> dict[Local, Index | None]:
    """By the last of them, if that binds, and in terms of what it leaves alone."""
    if not steps or not isinstance(last := steps[-1], Bind):
        return {}
    values = {local: index_of(value.body) for local, value in zip(last.sizes, last.values, strict=True)}
    return {local: it for local, it in values.items() if it and values.keys().isdisjoint(locals_in(it))}
