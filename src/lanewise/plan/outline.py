"""Moving part of an expression into a stage of its own, where it would otherwise be computed too often."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.combine.reductions import has_reduction, plain_sum
from lanewise.costs.cpu import USUAL
from lanewise.ir.expr import Expr, Guard, Op, PartialReduce, Reduce, Scan, op, reduce
from lanewise.ir.index import Axis, Index, as_index, interval, locals_in
from lanewise.ir.types import is_float
from lanewise.ir.walk import reads, rewrite
from lanewise.plan.access import written_out
from lanewise.plan.reductions import over_axes
from lanewise.plan.sizes import positions

Store: TypeAlias = Callable[[Sequence[Axis], Expr], Expr]  # makes the stage, and gives what reads it
Wanted: TypeAlias = Callable[[Expr, tuple[Axis, ...]], bool]


def outline(
    value: Expr, loops: tuple[Axis, ...], wanted: Wanted, store: Store, keep: Expr | None = None
) -> Expr:
    """Store the largest parts that are `wanted`. `loops` are the axes round `value`, outermost first."""
    opened: dict[Expr, Expr] = {}  # a reduction that others share is opened under the first that has it

    def visit(loops: tuple[Axis, ...], expr: Expr) -> Expr | None:
        if expr is keep or isinstance(expr, Guard):  # what a guard holds may be out of bounds elsewhere
            return expr
        if not isinstance(expr, Scan) and wanted(expr, loops):
            return store([axis for axis in loops if axis in expr.axes], expr)
        if expr.binds and expr not in opened:
            inner = partial(visit, (*loops, *expr.binds))
            opened[expr] = expr.mapped(lambda part: rewrite(part, before=inner), lambda index: index)
        return opened.get(expr)

    return rewrite(value, before=partial(visit, loops))


def by_slice(value: Expr, loops: tuple[Axis, ...], is_picked: Wanted, store: Store) -> Expr:
    """Store each chosen expert's own product, where a sum runs over several: each has panels of its own."""

    def apart(expr: Expr) -> Expr | None:
        if not isinstance(expr, PartialReduce):
            return None if isinstance(expr, Op) else expr
        indices = [part for read in reads(expr) if read.buffer.constant for part in read.parts]
        picks = [index for index in indices if not any(read.buffer.constant for read in reads(index))]
        slots = tuple(axis for axis in expr.over if any(axis in index.axes for index in picks))
        if not slots:
            return expr
        rest = tuple(axis for axis in expr.over if axis not in slots)
        whole = (
            plain_sum(slots, PartialReduce(rest, expr.a, expr.b, expr.dtype), expr.dtype) if rest else expr
        )
        inside = *loops[:-1], *slots, *loops[-1:]
        stored = whole.mapped(lambda part: outline(part, inside, is_picked, store), lambda index: index)
        return expr if stored is whole else stored

    return rewrite(value, before=apart)


def is_slow_as_scalar(expr: Expr, inner: Sequence[Axis]) -> bool:
    """Computed once for each row, it would show where the rows are short, or the data may make them so."""
    if not (expr.axes and inner) or has_reduction(expr):
        return False
    if locals_in(*(axis.extent for axis in inner)):
        return cost(expr) >= USUAL.dear_scalar
    is_many = positions(expr.axes) >= USUAL.short_rows and is_float(expr.dtype)
    return is_many and positions(inner) <= USUAL.scalar_row * cost(expr) and cost(expr) >= USUAL.dear_operand


def is_repeated(expr: Expr, loops: tuple[Axis, ...]) -> bool:
    """Costly, and computed again at each turn of a loop that it can't be lifted out of."""
    if expr.axes == set(loops[: len(expr.axes)]):
        return is_slow_as_scalar(expr, loops[len(expr.axes) :])
    widening = (
        isinstance(expr, Op) and expr.name == "cast" and expr.dtype.itemsize > expr.parts[0].dtype.itemsize
    )
    return not widening and (has_reduction(expr) or cost(expr) >= WORTH_STORING)


def without_repeats(value: Expr, loops: tuple[Axis, ...], store: Store) -> Expr:
    """The axes of a switch are written out, and so repeat nothing."""
    switched = written_out(value, loops)

    def wanted(expr: Expr, loops: tuple[Axis, ...]) -> bool:
        return expr.axes.isdisjoint(switched) and is_repeated(expr, loops)

    return outline(value, tuple(axis for axis in loops if axis not in switched), wanted, store)


def in_parts(
    value: Expr,
    store: Store,
    elements: int,
    loops: Sequence[Axis] = (),
    *,
    fewest: int = USUAL.fewest_parts,
    if_sure: bool = False,
) -> Expr:
    """Cut each long reduction to few numbers into parts of a fixed length, for threads to share.

    With `if_sure`, one that may be short stays whole.
    """

    def cut(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduce | PartialReduce):
            return expr if isinstance(expr, Guard) else None
        if expr.operation == "mul":  # one part could reach 0, and another infinity
            return expr
        first, *inner = expr.over
        length = max(elements // positions(inner), 1)
        count = first.extent // length
        if interval(count)[0 if if_sure else 1] < fewest:
            return expr

        def piece(start: Index, extent: Index) -> Expr:
            axis = Axis(first.name, extent)
            return over_axes(expr, (axis, *inner), {first: axis.index + start})

        operation = expr.operation
        part = Axis("part", count)
        axes = [part, *(axis for axis in loops if axis in expr.axes)]
        whole = reduce(operation, [part], store(axes, piece(part.index * length, as_index(length))))
        left = first.extent - count * length
        return whole if left == 0 else op(operation, whole, piece(count * length, left))

    return rewrite(value, before=cut)
