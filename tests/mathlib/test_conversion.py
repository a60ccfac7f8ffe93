import numpy as np
import pytest
from expansions import any_bits, edges, evaluate, expand, run, same_values

from lanewise.ir.expr import Op, op
from lanewise.ir.ops import apply
from lanewise.ir.types import (
    ELEMENT_TYPES,
    HALVES,
    INTEGERS,
    bfloat16,
    boolean,
    float16,
    float32,
    float64,
    int8,
    limits,
)
from lanewise.ir.walk import nodes
from lanewise.mathlib import legalise
from lanewise.targets import Target

halves = pytest.mark.parametrize("half", HALVES, ids=str)
EVERY_PATTERN = np.arange(1 << 16, dtype=np.uint16)


def assert_casts(x, dtype, name="cast", **options):
    wrong = ~same_values(run(name, x, dtype=dtype, **options), apply("cast", [x], dtype))
    assert not wrong.any(), x[wrong]


@halves
@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_from_every_half(half, dtype):
    assert_casts(EVERY_PATTERN.view(half), dtype)


@halves
@pytest.mark.parametrize("source", [float32, float64], ids=str)
def test_to_halves_at_and_beside_every_tie(half, source):
    exact = apply("cast", [EVERY_PATTERN.view(half)], source)
    with np.errstate(all="ignore"):
        ties = np.append(exact[:-1] / 2 + exact[1:] / 2, source.type(65520))
        beside = [np.nextafter(ties, source.type(toward)) for toward in (-np.inf, np.inf)]
    others = any_bits(np.random.default_rng(0), source, 50_000)
    assert_casts(np.concatenate([exact, ties, *beside, edges(source), others]), half)


@halves
@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_integers_to_halves(half, source):
    above_ties = np.array([(1 << shift) + (1 << shift - 8) + 1 for shift in range(8, 63)]).astype(source)
    others = any_bits(np.random.default_rng(0), source, 5000)
    assert_casts(np.concatenate([edges(source), EVERY_PATTERN.astype(source), above_ties, others]), half)


@pytest.mark.parametrize("source", [float64, *INTEGERS[4:]], ids=str)
def test_bfloat16_is_reached_through_float32_as_in_ml_dtypes(source):
    just_above_a_tie = np.array([2**24 + 2**16 + 1], source)
    assert run("cast", just_above_a_tie, dtype=bfloat16) == just_above_a_tie.astype(bfloat16) == 2**24


@halves
def test_bool_to_halves_and_narrowing(half):
    assert_casts(np.array([False, True]), half)
    assert_casts(edges(float32), half, name="narrow")


def test_bfloat16_keeps_a_low_nan_and_rounds():
    x = np.array([0x7F800001, 0x3E89CCD5], np.uint32).view(float32)
    nan, rounded = run("cast", x, dtype=bfloat16).view(np.uint16)
    assert nan > 0x7F80 and rounded == 0x3E8A


@pytest.mark.parametrize(("target", "native"), [("x86-64", False), ("x86-64-v3", True), ("armv8-a", True)])
def test_float16_uses_the_instruction_where_there_is_one(target, native):
    result = expand("cast", edges(float32), dtype=float16, target=target)
    assert isinstance(result, Op) and (result.name == "cast") == native


@pytest.mark.parametrize("target", ["x86-64", "armv8-a"])
@pytest.mark.parametrize("source", [float32, float64], ids=str)
@pytest.mark.parametrize("dtype", [boolean, *INTEGERS], ids=str)
def test_floats_saturate(source, dtype, target):
    ends = np.add.outer(np.array(limits(dtype), source), np.arange(-2, 2, 0.5, source)).ravel()
    others = any_bits(np.random.default_rng(0), source, 5000)
    assert_casts(np.concatenate([edges(source), ends, np.nextafter(ends, 0), others]), dtype, target=target)


@pytest.mark.parametrize(("low", "high", "steps"), [(-127, 127, 3), (-300, 127, 4), (-300, 300, 5)])
def test_a_clip_before_the_cast_is_not_repeated(low, high, steps):
    x = np.concatenate([edges(float32), np.arange(-400, 400, dtype=float32)])
    clipped = op("min", op("max", expand("cast", x), low), high)
    legal = legalise(clipped.cast(int8), Target("armv8-a"))
    assert (evaluate(legal, len(x)) == apply("cast", [np.clip(x, low, high)], int8)).all()
    assert (
        sum(isinstance(node, Op) and node.name in ("min", "max", "select") for node in nodes(legal)) == steps
    )
