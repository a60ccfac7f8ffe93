"""Operands that many turns share, and that are worth storing first."""

from collections.abc import Sequence

from lanewise.combine.inline import cost
from lanewise.combine.reductions import has_reduction
from lanewise.costs.cpu import Costs
from lanewise.ir.expr import Expr, Guard, Op, PartialReduce, Read
from lanewise.ir.index import Axis
from lanewise.ir.types import is_float
from lanewise.ir.walk import nodes, replace, rewrite
from lanewise.plan.access import is_dense, stepping_cost, written_out
from lanewise.plan.outline import Store, outline
from lanewise.plan.reductions import merged
from lanewise.plan.sizes import positions
from lanewise.plan.structure import Structure, sides


def with_shared_operands(value: Expr, loops: tuple[Axis, ...], store: Store, costs: Costs) -> Expr:
    """Stores each that takes arithmetic, such as one query against every key."""

    def visit(expr: Expr) -> Expr | None:
        if not isinstance(expr, PartialReduce) or not is_float(expr.dtype) or has_reduction(*expr.parts):
            return None if isinstance(expr, Op) else expr
        around = [axis for axis in loops if axis in expr.axes]

        def stored(side: Expr) -> Expr:
            is_dear = cost(side) >= costs.dear_operand or any(isinstance(part, Guard) for part in nodes(side))
            repeats = positions(axis for axis in around if axis not in side.axes)
            if not is_dear or repeats < costs.fewest_repeats or side.axes.isdisjoint(expr.over):
                return side
            return store([axis for axis in (*around, *expr.over) if axis in side.axes], side)

        total = PartialReduce(expr.over, stored(expr.a), stored(expr.b), expr.dtype)
        return expr if total is expr else merged(total)  # the operand may have been all that split an axis

    return rewrite(value, before=visit)


def with_stored_rows(structure: Structure, value: Expr, store: Store, costs: Costs) -> Expr:
    """Rows that must be gathered are stored in order, if each position in a batch would pack them again."""
    (product, *others), blocks = structure.products, structure.blocks
    rows = sides(product, structure.column)[0]
    repeats = positions(axis for axis in structure.batch if axis not in rows.axes)
    is_gathered = stepping_cost([rows], product.over[-1]) > 0 and is_float(rows.dtype)
    if (
        others
        or structure.pick
        or repeats < costs.fewest_repeats
        or not is_gathered
        or rows not in nodes(value)
    ):
        return value
    axes = [axis for axis in (*structure.batch, *structure.rows, *blocks, *product.over) if axis in rows.axes]
    is_stored = isinstance(rows, Read) and is_dense(rows, axes)
    return value if is_stored else replace(value, {rows: store(axes, rows)})


def with_operands_along(
    lanes: Sequence[Axis], value: Expr, loops: tuple[Axis, ...], store: Store, costs: Costs
) -> Expr:
    """Packs the small operands that the lanes would gather or compute again and again, such as a filter."""
    own = {part.binds[-1] for part in nodes(value) if part.binds and part.axes.isdisjoint(lanes)}
    switched = written_out(value, loops)

    def along(axes: Sequence[Axis]) -> list[Axis]:
        return [axis for axis in axes if axis in own][-1:] or [axis for axis in lanes if axis in axes]

    def wanted(expr: Expr, loops: tuple[Axis, ...]) -> bool:
        axes = [axis for axis in loops if axis in expr.axes]
        repeats = positions(axis for axis in loops if axis not in expr.axes and axis not in switched)
        if repeats == 1 or not axes or positions(axes) > costs.far or not expr.axes.isdisjoint(switched):
            return False
        if isinstance(expr, Op):
            is_lifted = axes == list(loops[: len(axes)]) and expr.axes.isdisjoint(lanes)
            return not is_lifted and cost(expr) >= costs.dear_operand and not has_reduction(expr)
        return isinstance(expr, Read) and not expr.parts and not is_dense(expr, along(axes))

    def packed(axes: Sequence[Axis], expr: Expr) -> Expr:
        return store([*(axis for axis in axes if axis not in along(axes)), *along(axes)], expr)

    return outline(value, loops, wanted, packed)
