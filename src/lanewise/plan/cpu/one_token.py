"""A second version of a fusion group, for the calls in which a run-time count of tokens is 1.

Packing the keys costs more than a few rows can repay, so decoding reads them where they lie.
"""

from collections.abc import Sequence, Set
from dataclasses import replace

from lanewise.costs.cpu import Costs
from lanewise.ir.expr import Buffer, Expr, Guard, Op, PartialReduce, Read
from lanewise.ir.index import ZERO, Atom, Axis, Index, Size, as_index, interval
from lanewise.ir.walk import nodes, rewrite
from lanewise.ir.walk import replace as replace_nodes
from lanewise.plan.access import in_memory_order
from lanewise.plan.cpu.arrangement import Contracting
from lanewise.plan.cpu.lane_dots import LaneDot
from lanewise.plan.definitions import Definition, define
from lanewise.plan.select import Dot
from lanewise.plan.sizes import positions
from lanewise.plan.stages import Contraction, FusionGroup, LoopNest, Stage


def for_one_token(
    first: Contracting, between: Sequence[Definition], last: Contracting, needed: Set[Buffer], costs: Costs
) -> tuple[Index, list[Definition]] | None:
    """The count, and the group's definitions without its axis."""
    rows, members = first.structure.rows, [first.definition, *between, last.definition]
    counted = [axis for axis in rows if axis.extent.value is None]
    if len(counted) != 1 or positions(set(rows) - set(counted)) >= costs.fused_rows[0]:
        return None
    count, place = counted[0].extent, first.row_axes.index(counted[0])
    atom, (fewest, most) = next(count.atoms()), interval(count)
    is_plain = not any(isinstance(part, LaneDot) for part in nodes(*(each.value for each in members)))
    is_plain = is_plain and not any(
        end.structure.blocks or end.structure.is_gathered for end in (first, last)
    )
    if not (is_plain and isinstance(atom, Size) and count == atom.index and fewest <= 1 < most):
        return None

    def for_one(index: Index) -> Index:
        ones: dict[Atom, Index] = {atom: as_index(1)}
        return index.replace(ones.get)

    buffers = {each.buffer: each.buffer for each in members}
    buffers |= {
        old: replace(old, size=for_one(old.size)) for old in buffers if old not in needed and old.size
    }

    def plain(expr: Expr) -> Expr | None:
        if isinstance(expr, Read) and expr.buffer in buffers:
            return Read(buffers[expr.buffer], for_one(expr.offset), expr.dtype)
        return PartialReduce(expr.over, expr.a, expr.b, expr.dtype) if isinstance(expr, Dot) else None

    tokens, found = [counted[0], *(each.axes[place] for each in between), last.row_axes[place]], []
    for each, token in zip(members, tokens, strict=True):
        own = each.over(tuple(axis for axis in each.axes if axis is not token), {token: ZERO})
        found.append(
            replace(own, buffer=buffers[own.buffer], value=rewrite(own.value, after=plain), limits=None)
        )
    return count, [*_with_queries_stored(found[0], first.structure.column), *found[1:]]


def _with_queries_stored(scores: Definition, key: Axis) -> list[Definition]:
    """They are few, and what packing would have worked out once would be worked out for each key."""
    stored = {
        side: define("queries", axes, side, scores.source, constant=False)
        for total in nodes(scores.value, into=lambda part: isinstance(part, Op))
        if isinstance(total, PartialReduce) and key in total.axes
        for side in total.parts
        if isinstance(side, Op | Guard) and key not in side.axes
        for axes in [
            [axis for axis in (*scores.axes, *in_memory_order(total.over, total.parts)) if axis in side.axes]
        ]
    }
    value = replace_nodes(scores.value, {side: each.element for side, each in stored.items()})
    return [*stored.values(), replace(scores, value=value)]


def only_if(positive: Index, stages: Sequence[Stage]) -> list[Stage]:
    return [
        replace(each, only_if=positive) if isinstance(each, LoopNest | Contraction | FusionGroup) else each
        for each in stages
    ]
