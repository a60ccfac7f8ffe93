"""A complex product of matrices as one real product, in a form that reads its larger operand as it lies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from lanewise.ir.expr import Expr, Load, Read, Reduce, Tensor, reduce
from lanewise.ir.index import ONE, ZERO, Axis, Index, at_least, product
from lanewise.ir.switches import switch
from lanewise.ir.walk import inlined, substitute
from lanewise.trace.complex.pairs import is_zero, pair, part_at, part_axis, parts

SHORTEST = 8  # terms; a shorter sum is computed as it is written

Element: TypeAlias = Callable[[Sequence[Index]], Expr]


def as_real_product(tensor: Tensor, total: Reduce, factors: Sequence[Expr]) -> Element | None:
    """`total`, the tensor's body, sums the product of `factors`. Those are in reals already."""
    if not total.axes or any(is_zero(parts(factor)[1]) for factor in factors):
        return None
    last = next(axis for axis in reversed(tensor.axes) if axis in total.axes)
    rows, columns = sorted(factors, key=lambda factor: last in factor.axes)
    if last in rows.axes or at_least(SHORTEST - 1, product(axis.extent for axis in total.over)):
        return None
    is_vector = rows.axes <= columns.axes
    if is_vector and (along := _as_reals(columns, last)):
        return _down_columns(tensor, total, rows, last, *along)
    (real, imag), result, term = parts(rows), part_axis(), part_axis()
    matrix = switch(result.index, [switch(term.index, [real, -imag]), switch(term.index, [imag, real])])
    over, part = (*total.over, term), part_at(columns, term.index)
    if is_vector and (along := _as_reals(columns, total.over[-1])):
        both, part = along
        matrix = substitute(matrix, {total.over[-1]: both.index // 2, term: both.index % 2})
        over = (*total.over[:-1], both)
    axes = (result, *(axis for axis in (*tensor.axes, *over) if axis in matrix.axes))
    turned = replace(tensor, axes=axes, body=matrix).at(axis.index for axis in axes)
    body = reduce("add", over, turned * part)
    sums = replace(tensor, axes=(result, *tensor.axes), body=body)
    return lambda at: pair(sums.at([ZERO, *at]), sums.at([ONE, *at]))


def _as_reals(number: Expr, axis: Axis) -> tuple[Axis, Expr] | None:
    """If it lies densely along `axis`: an axis of twice the length, and the part at each position on that."""
    both = Axis(axis.name, axis.extent * 2)
    part = part_at(substitute(number, {axis: both.index // 2}), both.index % 2)
    read = inlined(part) if isinstance(part, Load) else part
    is_dense = isinstance(read, Read) and read.offset.stride(both) == read.dtype.itemsize
    return (both, part) if is_dense else None


def _down_columns(tensor: Tensor, total: Reduce, vector: Expr, last: Axis, both: Axis, part: Expr) -> Element:
    """Each part of the vector multiplies the matrix as reals, and the four sums are put together after."""
    axes, column = [both if axis is last else axis for axis in tensor.axes], tensor.axes.index(last)
    by_real, by_imag = (
        replace(tensor, axes=tuple(axes), body=reduce("add", total.over, factor * part))
        for factor in parts(vector)
    )

    def element(at: Sequence[Index]) -> Expr:
        real, imag = ([*at[:column], at[column] * 2 + which, *at[column + 1 :]] for which in (0, 1))
        return pair(by_real.at(real) - by_imag.at(imag), by_real.at(imag) + by_imag.at(real))

    return element
