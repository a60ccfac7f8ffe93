"""Each pass of `combine`, on a traced program: what it rewrites, and what it must leave."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.combine import combine
from lanewise.combine.duplicates import merge_duplicates
from lanewise.combine.inline import inline
from lanewise.combine.ranges import value_range
from lanewise.ir.expr import Op, PartialReduce, Reduce
from lanewise.ir.walk import all_tensors, nodes
from lanewise.options import Options

f32, i8, u8, i32 = np.float32, np.int8, np.uint8, np.int32


def traced(function, *dtypes, shape=(6, 64)):
    return (
        lw.jit(function).compile(*(lw.Spec(shape, dtype) for dtype in dtypes))._specialisation.traced.program
    )


def made(program):
    return [tensor for tensor in all_tensors(program) if tensor.body.parts]


def parts(program, kind):
    return [part for tensor in made(program) for part in nodes(tensor.body) if isinstance(part, kind)]


def combined(function, *dtypes, approx=False):
    return combine(traced(function, *dtypes), Options(approx=approx))


def operations(program):
    return sorted(part.name for part in parts(program, Op))


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: np.tanh(x * 2 + 1).T, 1),
        (lambda x: (y := x + 1)[1:] * y[:-1], 1),
        (lambda x: (y := np.exp(x))[1:] * y[:-1], 2),
        (lambda x: x.sum(1) + 1, 1),
        (lambda x: x - x.sum(1, keepdims=True), 2),
        (lambda x: x.cumsum(1) + 1, 2),
    ],
    ids=["a chain", "cheap, twice", "dear, twice", "a sum", "a repeated sum", "a scan"],
)
def test_inlining_keeps_only_what_is_worth_storing(function, count):
    assert len(made(inline(traced(function, f32)))) == count


@pytest.mark.parametrize(("second", "count"), [(lambda x: x.sum(1), 1), (lambda x: x[::-1].sum(1), 2)])
def test_only_equal_reductions_are_merged(second, count):
    program = inline(traced(lambda x: x * x.sum(1)[:, None] + second(x)[:, None], f32))
    assert len(parts(program, Reduce)) == 2
    assert len(parts(merge_duplicates(program), Reduce)) == count


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a.astype(i32) @ b.astype(i32).T,
        lambda a, b: np.einsum("mk,nk->mn", a, b, dtype=i32),
        lambda a, b: (a[:, None].astype(i32) * b).sum(-1, dtype=i32),
    ],
)
def test_each_spelling_of_a_product_is_one_partial_reduction(function):
    program = combined(function, i8, u8)
    (product,) = parts(program, PartialReduce)
    assert ({side.dtype.type for side in product.parts}, product.dtype) == ({i8, u8}, i32)
    assert operations(program) == []


def test_a_product_that_wraps_stays_outside_the_reduction():
    assert "mul" in operations(combined(lambda a, b: (a * b).sum(-1, dtype=i32), i8, i8))


def test_a_sum_of_bytes_takes_a_narrow_accumulator():
    (total,) = parts(combined(lambda x: x.sum(-1), u8), PartialReduce)
    assert total.dtype == i32


def test_a_distance_between_bytes_is_one_operation():
    assert "absdiff" in operations(combined(lambda a, b: np.abs(a.astype(i32) - b).sum(-1), u8, u8))


@pytest.mark.parametrize(("approx", "is_inside"), [(False, True), (True, False)])
def test_a_scale_leaves_a_float_sum_only_with_approx(approx, is_inside):
    program = combined(lambda a, b: (a * b[:, :1] * b).sum(-1), f32, f32, approx=approx)
    (total,) = parts(program, PartialReduce)
    assert any(isinstance(part, Op) for part in nodes(*total.parts)) == is_inside


@pytest.mark.parametrize(("approx", "expected"), [(False, ["add", "mul"]), (True, ["muladd"])])
def test_a_product_and_a_sum_fuse_only_with_approx(approx, expected):
    assert operations(combined(lambda a, b: a * b + a, f32, f32, approx=approx)) == expected


@pytest.mark.parametrize(
    ("function", "dtype", "expected"),
    [
        (lambda x: x * 1 + 0, i32, []),
        (lambda x: x + 0, f32, ["add"]),  # -0.0 + 0 is 0.0
        (lambda x: np.minimum(x & 15, 20), u8, ["and"]),
        (lambda x: np.minimum(x & 15, 10), u8, ["and", "min"]),
        (lambda x: x.astype(i32).astype(np.int64).astype(np.int16), i8, ["cast"]),
        (lambda x: x**2, f32, ["mul"]),
    ],
)
def test_arithmetic_is_simplified_only_where_no_bit_changes(function, dtype, expected):
    assert operations(combined(function, dtype)) == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x >> 4).astype(i32) - 8,
        lambda x: (x & 3).astype(i32) * -5 + 1,
        lambda x: np.abs(x.astype(i32) - 100),
        lambda x: x + u8(200),
    ],
)
def test_a_range_is_tight_round_every_value(function):
    values = function(np.arange(256, dtype=u8))
    low, high = value_range(made(combined(function, u8))[-1].body)
    assert (low, high) == (values.min(), values.max())
