import numpy as np
import pytest
from expansions import any_bits, arguments, edges, expand, run, same_values, ulp_errors

from lanewise.ir.expr import Op
from lanewise.ir.types import float32, float64
from lanewise.ir.walk import nodes

floats = pytest.mark.parametrize("dtype", [float32, float64], ids=str)
either_way = pytest.mark.parametrize("fused", [False, True], ids=["unfused", "fused"])


@floats
@either_way
def test_values_that_people_expect_exactly(dtype, fused):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype.type(1), exponents)
    assert (run("exp2", exponents.astype(dtype), fused=fused) == powers).all()
    assert (run("log2", powers, fused=fused) == exponents).all()
    for name in ("exp", "exp_nonpositive", "cos"):
        assert run(name, np.zeros(1, dtype), fused=fused) == 1
    for name in ("exp", "exp_nonpositive", "exp2"):
        assert not run(name, np.array([-np.inf, -info.max, -1e4], dtype), fused=fused).any()
    for name in ("tanh", "erf"):
        assert run(name, np.array([-np.inf, -30, 30, np.inf], dtype), fused=fused).tolist() == [-1, -1, 1, 1]
    for name in ("tanh", "erf", "sin", "cos"):
        assert np.abs(run(name, np.linspace(0, 25, 50_000, dtype=dtype), fused=fused)).max() <= 1


@floats
@either_way
def test_exp_nonpositive_is_accurate_down_to_the_smallest_normal(dtype, fused):
    smallest = np.finfo(dtype).smallest_normal
    near_smallest = np.log(smallest) + np.linspace(-1, 1, 1000, dtype=dtype)
    x = np.concatenate([np.copysign(arguments("exp", dtype, 4000)[0], -1), near_smallest])
    got = run("exp_nonpositive", x, fused=fused)
    flushed = (got == 0) & (x < np.log(smallest))
    assert ulp_errors("exp", got, x)[~flushed].max() <= 4


@floats
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 1, 2, 3, 4, 5, 0.25])
def test_constant_exponents(dtype, exponent):
    x = np.concatenate([edges(dtype), any_bits(np.random.default_rng(0), dtype, 5000)])
    assert ulp_errors("pow", run("pow", x, exponent), x, np.full_like(x, exponent)).max() <= 4


@floats
def test_a_power_of_one_half_is_a_square_root(dtype):
    with np.errstate(invalid="ignore"):
        assert same_values(run("pow", edges(dtype), 0.5), edges(dtype) ** 0.5).all()


@pytest.mark.parametrize(
    ("name", "constants", "budget"),
    [("exp_nonpositive", (), 9), ("exp", (), 10), ("tanh", (), 7), ("erf", (), 13), ("pow", (3,), 2)],
)
def test_float32_multiplications_stay_few(name, constants, budget):
    steps = [node for node in nodes(expand(name, edges(float32), *constants)) if isinstance(node, Op)]
    assert sum(step.name in ("mul", "muladd") for step in steps) <= budget


@floats
@pytest.mark.parametrize("name", ["rint", "floor", "ceil", "trunc"])
def test_rounding_without_sse41(name, dtype):
    halves = np.arange(-9, 9, 0.25, dtype)
    x = np.concatenate([edges(dtype), halves, any_bits(np.random.default_rng(0), dtype, 5000)])
    assert expand(name, x, target="x86-64").name != name
    assert expand(name, x, target="x86-64-v2").name == name
    with np.errstate(invalid="ignore"):
        assert same_values(run(name, x), getattr(np, name)(x)).all()
