"""Factorisations of one matrix, in blocks, so that most of their work is matrix products.

The identity pads the matrix to whole blocks. Each product then has a known side, and needs few kinds of tile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.ir.failures import MatrixError
from lanewise.trace.checks import check_none
from lanewise.trace.flow import bounded, steered, xp
from lanewise.trace.linalg.planes import Planes
from lanewise.trace.recording import sizes
from lanewise.trace.scalars import to_index

INDEFINITE, SINGULAR = "Matrix is not positive definite", "Singular matrix"
NARROW = range(8, 13)  # rows in a block that goes row by row
LARGE = 256  # rows, from which narrow blocks are grouped in wide ones


def _widths(size: Any, groups: range) -> list[int]:
    """Of the wide blocks, if any, and of the narrow: those that need least padding."""
    index = to_index(size)
    is_large = sizes().hint(index) is not None and sizes().decide(index - LARGE, ">=")
    options = [[narrow * group, narrow] for group in groups for narrow in NARROW]
    options = options if is_large else [[narrow] for narrow in NARROW]
    if index.value is None:
        return options[-1]
    return (
        [max(size, 1)] if size <= NARROW[-1] else min(options, key=lambda each: (-size % each[0], -each[0]))
    )


def _padded(matrix: Any, width: int, more: Any = 0) -> tuple[Planes, Any]:
    """With room for `more` columns."""
    size = matrix.shape[0]
    padded = (size + width - 1) // width * width
    work = Planes((padded, padded + more), matrix.dtype)
    work[:size, :size] = matrix
    work[:size, size:padded] = 0
    work[size:, :] = xp.eye(padded - size, padded + more, size, bool)
    return work, padded


@steered
def _substitute(
    start: Any,
    count: Any,
    widths: Sequence[int],
    update: Callable[[slice, slice], None],
    finish: Callable[[Any, slice], None],
) -> None:
    """Each row follows from those before it. `update` brings some rows up to date with some earlier ones."""
    if not widths:
        for row in range(count):
            finish(start + row, slice(start, start + row))
        return
    for block in range(count // widths[0]):
        first = start + block * widths[0]
        if block > 0:
            update(slice(first, first + widths[0]), slice(start, first))
        _substitute(first, widths[0], widths[1:], update, finish)


def cholesky(matrix: Any) -> Any:
    """The upper factor, from the upper triangle. What lies below its diagonal means nothing."""
    size, widths = matrix.shape[0], _widths(matrix.shape[0], range(6, 9))
    work, padded = _padded(matrix, widths[0])

    def update(rows: slice, done: slice) -> None:
        work.subtract((rows, slice(rows.start, None)), work[done, rows].conj().T @ work[done, rows.start :])

    def finish(row: Any, done: slice) -> None:
        work.subtract((row, slice(row, None)), work[done, row].conj() @ work[done, row:])
        pivot = work[row, row].real
        check_none(pivot <= 0, INDEFINITE, MatrixError)
        root = xp.sqrt(pivot)
        work.scale((row, slice(row + 1, None)), 1 / root)
        work[row, row] = root

    _substitute(0, padded, widths, update, finish)
    return work[:size, :size]


@steered
def _factor_panel(work: Planes, panel: Planes, pivots: Any, start: Any, width: int) -> None:
    """`panel` holds some of the columns as its rows. The rows of `work` swap along with it.

    As in Crout's order, each column and each row is brought up to date only when its turn comes.
    """
    size, later = pivots.shape[0], slice(start + width, None)
    for own in range(width):
        at = start + own
        panel.subtract((own, slice(at, None)), panel[own, start:at] @ panel[:own, at:])
        column = panel[own, at:]
        weights = abs(column.real) + abs(column.imag) if column.is_complex else abs(column)
        best = bounded(at + weights.argmax(), at, size - 1)
        panel.swap((slice(None), at), (slice(None), best))
        work.swap((at, later), (best, later))
        pivot = panel[own, at]
        pivots[at] = xp.where(best == at, pivot, -pivot)
        panel[own, at + 1 :] = panel[own, at + 1 :] / xp.where(pivot == 0, 1, pivot)
        panel.subtract((slice(own + 1, None), at), panel[own + 1 :, start:at] @ panel[:own, at])


@steered
def _eliminate(work: Planes, size: Any, widths: Sequence[int]) -> Any:
    """Makes the first `size` columns an upper triangle. Gives its diagonal, negated where rows swapped."""
    panel, pivots = Planes((widths[0], size), work.dtype), xp.empty(size, work.dtype)
    for block in range(size // widths[0]):
        start, stop = block * widths[0], (block + 1) * widths[0]
        panel[:, start:] = work[start:, start:stop].T
        _factor_panel(work, panel, pivots, start, widths[0])
        work[start:stop, start:stop] = panel[:, start:stop].T
        _reduce_rows(work, panel, start, widths)
        work.subtract((slice(stop, None), slice(stop, None)), panel[:, stop:].T @ work[start:stop, stop:])
    return pivots


def _reduce_rows(work: Planes, panel: Planes, start: Any, widths: Sequence[int]) -> None:
    """Those beside a panel's own triangle."""
    later = slice(start + widths[0], None)

    def update(rows: Any, done: slice) -> None:
        work.subtract(
            (rows, later), panel[done.start - start : done.stop - start, rows].T @ work[done, later]
        )

    _substitute(start, widths[0], widths[1:], update, update)


def pivots_of(matrix: Any) -> Any:
    """Their product is the determinant."""
    widths = _widths(matrix.shape[0], range(3, 5))
    return _eliminate(*_padded(matrix, widths[0]), widths)[: matrix.shape[0]]


def solve(matrix: Any, sides: Any) -> Any:
    """The right-hand sides are eliminated together with the matrix, so its lower factor is never kept."""
    (size, count), widths = sides.shape, _widths(sides.shape[0], range(3, 5))
    work, padded = _padded(matrix, widths[0], count)
    answers = slice(padded, None)
    work[:size, answers] = sides
    check_none(_eliminate(work, padded, widths) == 0, SINGULAR, MatrixError)

    def upwards(rows: slice) -> slice:
        return slice(padded - rows.stop, padded - rows.start)

    def update(rows: slice, done: slice) -> None:
        rows, done = upwards(rows), upwards(done)
        work.subtract((rows, answers), work[rows, done] @ work[done, answers])

    def finish(step: Any, done: slice) -> None:
        row, done = padded - 1 - step, upwards(done)
        work[row, answers] = (work[row, answers] - work[row, done] @ work[done, answers]) / work[row, row]

    _substitute(0, padded, [] if to_index(count) == 1 else widths, update, finish)
    return work[:size, answers]


@steered
def for_each(function: Callable[..., Any], result: Any, rank: int, *stacks: Any) -> None:
    """Fill `result` from the matrices in `stacks`. All have the same `rank` axes in front."""
    if not rank:
        result[...] = function(*stacks)
        return
    for at in range(result.shape[0]):
        for_each(function, result[at], rank - 1, *[stack[at] for stack in stacks])
