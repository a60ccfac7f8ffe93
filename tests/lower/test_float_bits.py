"""Element by element, floats have NumPy's bits, and math functions are within 4 ULP."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from numpy import float16, float32, float64

import lanewise as lw
from differential import interpreted

TARGETS = ["x86-64", "x86-64-v3", "neoverse-n1", "a64fx", "sm_80"]


def assert_same_bits(actual, expected):
    """But for a NaN's sign and payload."""
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(float64), expected.astype(float64))
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def emulated(function, arguments, target, **options):
    return lw.jit(function, **options).compile(*arguments, target=target).emulate(*arguments)


def check(function, *arguments, target="native"):
    with np.errstate(all="ignore"):
        assert_same_bits(emulated(function, arguments, target), function(*arguments))


def of_every_size(dtype, count, seed):
    """Half are near 1, and half are anywhere from the subnormals to infinity."""
    rng, facts = np.random.default_rng(seed), finfo(dtype)
    powers = rng.integers(facts.minexp - facts.nmant - 2, facts.maxexp + 1, count) * rng.integers(0, 2, count)
    with np.errstate(over="ignore"):
        return np.ldexp(rng.standard_normal(count), powers).astype(dtype)


def chains(a, b, c):
    d = a * a - b * b
    quotients = a / c[0], (a + b) / c[1] * c, a / a.dtype.type(49), (a / c[2]) - a / c[2]
    return np.stack(
        [np.where(d >= 0, np.sqrt(d), 0), a * b + c, c - a * b, (a + c) - c, a**2 - c, *quotients]
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [float16, bfloat16, float32, float64])
def test_each_operation_rounds_once(dtype, target):
    a, b, c = (of_every_size(dtype, 200, seed) for seed in range(3))
    b[::2] = a[::2]
    check(chains, a, b, c, target=target)


def test_equal_products_cancel():
    a = np.linspace(1, 2, 64, dtype=float32)
    np.testing.assert_array_equal(lw.jit(lambda c, a: np.sqrt(c * c - a * a))(a, a.copy()), 0)


def test_adding_a_large_half_rounds_to_whole_numbers():
    nearest = lw.jit(lambda x: (x + float16(1536)) - float16(1536))
    np.testing.assert_array_equal(nearest(np.array([1.75, 4.125], float16)), [2, 4])


@pytest.mark.parametrize("dtype", [float16, bfloat16])
def test_a_narrow_product_is_rounded_before_its_epilogue(dtype):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-60, 60, shape).astype(dtype) for shape in [(9, 16), (16, 40), 40])
    bias /= 16
    exact = (a.astype(float32) @ b.astype(float32)).astype(dtype)
    layer = lw.jit(lambda a, b, bias: (a @ b).astype(dtype) * bias + bias)
    assert_same_bits(layer(a, b, bias), exact * bias + bias)


@pytest.mark.parametrize("target", ["x86-64-v3", "neoverse-n1", "sm_80"])
@pytest.mark.parametrize("dtype", [float32, float64])
def test_a_shared_divisor_gives_the_exact_quotient(dtype, target):
    """Some rows are ordinary throughout, so that whole vectors take the short way."""
    rng, facts = np.random.default_rng(1), finfo(dtype)
    edges = [
        0.0,
        -0.0,
        np.inf,
        np.nan,
        facts.max,
        facts.tiny,
        facts.smallest_subnormal,
        49,
        -3,
        2 - facts.eps,
    ]
    divisors = np.concatenate([np.array(edges, dtype), of_every_size(dtype, 14, 2)])[:, None]
    ordinary = rng.standard_normal((len(divisors), 64)).astype(dtype)
    ordinary[:, ::7] *= 0
    scaled = ordinary * np.abs(of_every_size(dtype, len(divisors), 3)).clip(0, facts.max / 8)[:, None]
    mixed = of_every_size(dtype, ordinary.size, 4).reshape(ordinary.shape)
    check(lambda x, by: x / by, np.hstack([ordinary, scaled, mixed]), divisors, target=target)


def test_a_python_float_divides_exactly():
    np.testing.assert_array_equal(lw.jit(lambda x, by: x / by)(np.array([49.0, 98.0]), 49.0), [1, 2])


@pytest.mark.parametrize("p", [np.array([0, 1e-310, 3e-310]), np.exp(np.full((4, 64), -95, float32))])
def test_tiny_shares_are_normalised(p):
    check(lambda p: p / p.sum(-1, keepdims=True), p)


def test_the_greatest_of_a_log_softmax_is_zero():
    def log_softmax(x, temperature):
        z = x / temperature
        z = z - z.max(-1, keepdims=True)
        return z - np.log(np.exp(z).sum(-1, keepdims=True))

    x = np.array([[11.3, 27.1, 19.9], [23.7, 5.2, 2.4], [1.5, 3.6, 14.9]], float32)
    np.testing.assert_array_equal(lw.jit(log_softmax)(x, 1e-6).max(-1), 0)


def ulps(actual, exact):
    with np.errstate(all="ignore"):
        rounded, facts = exact.astype(actual.dtype), finfo(actual.dtype)
        spacing = np.maximum(2.0 ** (np.frexp(exact)[1] - facts.nmant - 1), float(facts.smallest_subnormal))
        return np.where(actual == rounded, 0, np.abs(actual.astype(exact.dtype) - exact) / spacing).max()


@pytest.mark.parametrize("target", TARGETS)
def test_a_softmax_keeps_its_subnormals(target):
    x = np.concatenate([[0, -np.inf, -1e30], np.linspace(-112, -80, 253)]).astype(float32)
    shares = emulated(lambda x: np.exp(x - x.max()), [x], target)
    assert ulps(shares, np.exp(x.astype(float64))) <= 4
    assert shares[1] == shares[2] == 0


def test_an_entropy_is_finite_beside_a_far_logit():
    def entropy(x):
        e = np.exp(x - x.max())
        p = e / e.sum()
        return -(p * np.log(p)).sum()

    x = np.array([0, -1, -90, -2], float32)
    np.testing.assert_allclose(lw.jit(entropy)(x), entropy(x), rtol=1e-6)


@pytest.mark.parametrize("dtype", [float16, float32, float64])
def test_whole_powers_are_within_4_ulp(dtype):
    exponents = [-16, -7, -3, -2, 3, 4, 5, 8, 16]
    x = np.concatenate(
        [np.random.default_rng(0).uniform(-2, 2, 4000).astype(dtype), of_every_size(dtype, 999, 0)]
    )
    powers = lw.jit(lambda x: tuple(x**exponent for exponent in exponents))(x)
    with np.errstate(all="ignore"):
        for exponent, power in zip(exponents, powers, strict=True):
            assert ulps(power, x.astype(np.longdouble) ** exponent) <= 4, exponent


@pytest.mark.parametrize("x", [np.array([1 + 2**-8 + 2**-40]), np.array([2**30 + 2**22 + 1], np.int32)])
def test_bfloat16_is_reached_as_in_ml_dtypes(x):
    check(lambda x: x.astype(bfloat16), x)


@pytest.mark.parametrize("target", TARGETS)
def test_a_relu_gives_no_negative_zero(target):
    x = np.array([-0.0, 0, -1, 1, np.nan] * 8, float32)
    assert_same_bits(
        emulated(lambda x: np.maximum(x, 0), [x], target), np.array([0, 0, 0, 1, np.nan] * 8, float32)
    )


@pytest.mark.parametrize(
    ("function", "instruction"),
    [(lambda x, y: x * y + x, "vfmadd"), (lambda x, y: x / y[0], "vmulps"), (lambda x, y: x**9, "vmulps")],
)
def test_approx_takes_liberties(function, instruction):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 4096)).astype(float32)
    compiled = lw.jit(function, approx=True).compile(x, y, target="x86-64-v3")
    assert instruction in compiled.asm
    assert "vdivps" not in compiled.asm
    result = compiled.emulate(x, y)
    assert (result != function(x, y)).any()
    np.testing.assert_allclose(result, function(x, y), rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "dividends", "instruction"),
    [
        ("x86-64-v3", np.int16, "vfnmadd"),
        ("znver4", float32, "vfnmadd"),
        ("znver4", float64, "vfnmadd"),
        ("neoverse-n1", float32, "fmls"),
        ("neoverse-n1", float64, "fmls"),
        ("a64fx", float32, "fmls|fmsb"),
    ],
)
def test_a_reciprocal_and_two_fmas_give_the_exact_quotient(target, dividends, instruction):
    """Beside ordinary numbers, quotients that lie next to a tie, and those at each end of the range."""
    rng, dtype = np.random.default_rng(0), float64 if dividends == float64 else float32
    facts = finfo(dtype)
    sizes = [1, 1, 1, 1e-20, 1e20, -1, 0, np.inf, *(facts.tiny * 2.0 ** np.array([-9, 0, 26, 27, 28]))]
    sizes += [float(facts.max) / 2.0**power for power in (1, 25, 28, 29, 30)]
    by = (rng.uniform(1, 2, len(sizes)) * sizes).astype(dtype)[:, None]
    by[0], by[1] = 49, 2 - facts.eps
    with np.errstate(all="ignore"):
        near_ties = (rng.uniform(1, 2, 256).astype(dtype).astype(np.longdouble) + facts.eps / 2) * by
        scales = [1, facts.tiny / 99, facts.tiny, facts.tiny * 2**22, facts.tiny * 2**27, facts.max / 2]
        blocks = [near_ties * scale for scale in scales] + [near_ties / by * scale for scale in scales]
        x = np.hstack([*blocks, np.zeros_like(near_ties), -np.zeros_like(near_ties)]).astype(dtype)
        x = rng.integers(-999, 999, x.shape).astype(dividends) if dividends == np.int16 else x
        compiled = lw.jit(lambda x, by: x / by).compile(x, by, target=target)
        assert re.search(instruction, compiled.asm)
        assert_same_bits(compiled.emulate(x, by), x / by)
        assert_same_bits(interpreted(compiled, [x, by], [x / by])[0], x / by)


@pytest.mark.parametrize("odd", [np.nan, -np.nan, -np.inf, -1e30, -0.0])
def test_the_greatest_magnitude_is_found_among_integers(odd):
    def greatest(x, count):
        return np.abs(x).max(1), np.abs(x).max(0), np.abs(x[:, :count]).max(initial=-5)

    x = np.zeros((19, 70), np.float32)
    x[3, 69], x[5, :9] = odd, np.arange(9) * 1e-45
    compiled = lw.jit(greatest).compile(x, lw.Spec((), int), target="x86-64-v3")
    for count in 0, 70:
        for ours, numpys in zip(compiled.emulate(x, count), greatest(x, count), strict=True):
            np.testing.assert_array_equal(ours, numpys, strict=True)
    assert "vpmaxsd" in compiled.asm
