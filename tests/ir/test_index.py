"""Random index expressions, checked against plain integers at every position."""

import itertools
import operator
import random

import pytest

from lanewise.ir.expr import dense_strides, offset_of, unravel
from lanewise.ir.index import (
    MOST_ANCESTORS,
    ZERO,
    Axis,
    Local,
    Size,
    as_index,
    at_least,
    greatest,
    interval,
    least,
)
from lanewise.ir.walk import move
from lanewise.trace.assumptions import spell

N, M, STRIDE = Size("n", 0), Size("m", 1), Size("stride", None)
SIZES = {N: (0, 1, 3), M: (1, 2), STRIDE: (-2, 0, 3)}
AXES = ROW, COLUMN, LANE = Axis("row", N.index), Axis("column", M.index + 1), Axis("lane", as_index(4))
POINTS = [
    sizes | dict(zip(AXES, place, strict=True))
    for sizes in (dict(zip(SIZES, values, strict=True)) for values in itertools.product(*SIZES.values()))
    for place in itertools.product(*(range(axis.extent.evaluate(sizes)) for axis in AXES))
]
ANY_OPERANDS = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (least, min), (greatest, max)]
DIVISIONS = [(operator.floordiv,) * 2, (operator.mod,) * 2]
DIVISORS = [
    *map(as_index, (1, 2, 3, 4, 8, 12)),
    N.index,
    M.index,
    M.index + 1,
    M.index * 4,
    N.index * M.index,
]


def values_of(index):
    return [index.evaluate(point) for point in POINTS]


def random_index(rng, depth):
    """An index, and its values at POINTS worked out without the simplifier."""
    if depth == 0:
        scaled = rng.choice([*AXES, *AXES, *SIZES]).index * rng.choice([1, 1, 2, 4, -1])
        leaf = rng.choice([scaled, scaled, as_index(rng.randint(-5, 9))])
        return leaf, values_of(leaf)
    left, left_values = random_index(rng, depth - 1)
    if rng.random() < 0.4:
        (symbolic, plain), right = rng.choice(DIVISIONS), rng.choice(DIVISORS)
        right_values = values_of(right)
    else:
        (symbolic, plain), (right, right_values) = rng.choice(ANY_OPERANDS), random_index(rng, depth - 1)
    return symbolic(left, right), list(map(plain, left_values, right_values))


def samples(seed):
    rng = random.Random(seed)
    return [random_index(rng, rng.randint(1, 3)) for _ in range(40)]


seeds = pytest.mark.parametrize("seed", range(5))


@seeds
def test_simplification_keeps_the_value(seed):
    for index, values in samples(seed):
        assert values_of(index) == values


@seeds
def test_bounds_and_interval_hold(seed):
    for index, values in samples(seed):
        low, high = index.bounds
        assert low is None or (not low.axes and all(map(operator.le, values_of(low), values)))
        assert high is None or (not high.axes and all(map(operator.ge, values_of(high), values)))
        lowest, highest = interval(index)
        assert lowest <= min(values) and max(values) <= highest


@seeds
def test_at_least_proves_only_what_is_true(seed):
    pairs = itertools.permutations(samples(seed)[:20], 2)
    proved = [(a, b) for (left, a), (right, b) in pairs if at_least(left, right)]
    assert proved
    assert all(all(map(operator.ge, a, b)) for a, b in proved)


@seeds
def test_stride_is_the_growth_along_an_axis(seed):
    for index, values in samples(seed):
        if (stride := index.stride(LANE)) is not None:
            starts = values_of(move(index, {LANE: as_index(0)}) + stride * LANE.index)
            assert LANE not in stride.axes and starts == values


def test_a_reshape_and_its_inverse_cancel():
    shape, place = [axis.extent for axis in AXES], tuple(axis.index for axis in AXES)
    assert unravel(offset_of(place, dense_strides(shape)), shape) == place
    flat = Axis("flat", shape[0] * shape[1] * shape[2]).index
    assert offset_of(unravel(flat, shape), dense_strides(shape)) == flat


@pytest.mark.parametrize("first", [N, Local("n", 0, 0, ZERO, None)])
def test_a_long_chain_of_locals_stays_quick_to_walk_and_keeps_its_bounds(first):
    length = first
    for number in range(1, 999, 2):
        start = Local("start", 0, number, ZERO, length.index)
        length = Local("length", 0, number + 1, ZERO, length.index - start.index)
        assert length.ancestors <= MOST_ANCESTORS
    assert at_least(first.index, length.index) and not at_least(first.index - 1, length.index)


def test_the_order_of_terms_owes_nothing_to_what_was_made_before():
    def spelled(*earlier):
        a, b = (f"{'_'.join(earlier)}{name}" for name in "ab")
        sizes = {name: Size({"a": a, "b": b}[name], 0).index for name in earlier}
        halves = {name: sizes[name] // 2 for name in earlier}
        index = sizes["b"] - sizes["a"] + halves["b"] * halves["a"] + least(halves["a"], 9)
        return spell(index).replace(a, "a").replace(b, "b")

    assert spelled("a", "b") == spelled("b", "a")
