"""A nest whose axes were changed stores what it did before, each element once."""

import numpy as np
import pytest

from lanewise.ir.expr import Buffer, Guard, Read
from lanewise.ir.index import Axis, as_index
from lanewise.plan import splits
from lanewise.plan.stages import Nest

SOURCE, RESULT = Buffer("source", None), Buffer("result", None)
BYTE = np.dtype(np.uint8)


def copying(rows, columns, source=lambda i, j: i * 100 + j):
    i, j = Axis("i", as_index(rows)), Axis("j", as_index(columns))
    return Nest(
        Read(RESULT, i.index * columns + j.index, BYTE), Read(SOURCE, source(i.index, j.index), BYTE), (i, j)
    )


def moves(*nests):
    """Each offset that is stored to, with the one that is read for it."""

    def walk(nest, axes, at):
        if axes:
            for place in range(axes[0].extent.evaluate(at)):
                yield from walk(nest, axes[1:], {**at, axes[0]: place})
            return
        value = nest.value
        while isinstance(value, Guard):
            value = value.below if value.index.evaluate(at) < 0 else value.above
        yield nest.destination.offset.evaluate(at), value.offset.evaluate(at)

    return sorted(each for nest in nests if nest for each in walk(nest, nest.axes, {}))


@pytest.mark.parametrize(
    ("source", "extents"),
    [
        (lambda i, j: i * 6 + j, [30]),
        (lambda i, j: i * 7 + j, [5, 6]),
        (lambda i, j: i * 3 + j // 2, [15, 2]),
    ],
)
def test_tidying_leaves_the_fewest_axes_with_even_strides(source, extents):
    nest = copying(5, 6, source)
    assert [axis.extent.value for axis in splits.tidied(nest).axes] == extents
    assert moves(splits.tidied(nest)) == moves(nest)


@pytest.mark.parametrize("evenly", [False, True])
@pytest.mark.parametrize("rows", [3, 8, 21])
def test_tiles_cover_an_axis(rows, evenly):
    nest = copying(rows, 2)
    outer, inner = splits.tiles(nest.axes[0], as_index(8), evenly=evenly)
    assert moves(
        splits.in_place_of(nest, nest.axes[0], [outer, inner], outer.index * 8 + inner.index)
    ) == moves(nest)


@pytest.mark.parametrize("rows", [16, 19])
def test_fused_and_spread_nests_leave_a_remainder(rows):
    nest = copying(rows, 3)
    rest = splits.remainder(nest, nest.axes[0], 4)
    assert (rest is None) == (rows == 16)
    assert splits.fused(nest, nest.axes, 4).axes[-1].extent == 12
    assert moves(splits.fused(nest, nest.axes, 4), rest) == moves(nest)
    assert moves(splits.spread(nest, nest.axes[0], 4), rest) == moves(nest)


def test_pieces_have_no_guard():
    plain = copying(4, 9)
    i, j = plain.axes
    other = Read(SOURCE, j.index + 1000, BYTE)
    nest = Nest(
        plain.destination,
        Guard(j.index - 2, other, Guard(i.index - 3, plain.value, other, BYTE), BYTE),
        plain.axes,
    )
    pieces = splits.pieces(nest, nest.axes)
    assert [type(each.value) for each in pieces] == [Read] * 3
    assert moves(*pieces) == moves(nest)
