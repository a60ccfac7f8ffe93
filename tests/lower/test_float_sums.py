"""A sum is within a small multiple of eps * sum(abs(terms)), for the terms as they are written."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import float16, float32, float64, int8, uint8

import lanewise as lw
from emulators import needs_qemu_10

EPS = np.finfo(float32).eps
TARGETS = ["x86-64-v3", "neoverse-n1", "sm_80"]


def assert_sums(actual, terms, multiple=4):
    terms = terms.astype(float64)
    assert np.isfinite(terms).all()
    error, allowed = np.abs(actual - terms.sum(-1)), multiple * EPS * np.abs(terms).sum(-1)
    assert (error <= allowed + terms.shape[-1] * 2.0**-149).all(), (error / allowed).max()


def check(weights, values, arguments, *, constant=(), target="native"):
    """`values(...) @ weights(...).T`. Gives the compiled kernel."""
    given = [lw.constant(each) if at in constant else each for at, each in enumerate(arguments)]
    compiled = lw.jit(lambda *all: values(*all) @ weights(*all).T).compile(*given, target=target)
    terms = values(*arguments)[..., None, :].astype(float64) * weights(*arguments)
    assert_sums(compiled.emulate(*given), terms)
    return compiled


@pytest.mark.parametrize(
    "x", [np.array([3e200, 4e200]), np.full(64, 1e20, float32), np.full(9, 1e-30, float32)]
)
def test_the_safe_norm_is_safe(x):
    def safe_norm(x):
        top = np.abs(x).max()
        return top * np.sqrt(((x / top) ** 2).sum())

    np.testing.assert_allclose(lw.jit(safe_norm)(x), safe_norm(x), rtol=1e-6)


@pytest.mark.parametrize(("size", "scale"), [(1e37, 1e-30), (1e-30, 1e30), (1e19, 1e-19)])
def test_a_scale_stays_in_a_sum_of_floats(size, scale):
    x, scale = np.random.default_rng(0).uniform(size, 9 * size, (5, 100)).astype(float32), float32(scale)
    assert_sums(lw.jit(lambda x, s: (x * s).sum(-1))(x, scale), x * scale)
    assert_sums(lw.jit(lambda x, s: ((x * s) ** 2).sum(-1))(x, scale), (x * scale) ** 2)
    assert_sums(lw.jit(lambda x, s: (x / s * (x / s)).sum(-1))(x, 1 / scale), (x / (1 / scale)) ** 2)


@pytest.mark.parametrize("constant", [(), (0, 1)])
@pytest.mark.parametrize("rows", [(), (3,), (40,)])
@pytest.mark.parametrize("block", [32, 256])
def test_quantised_weights_meet_activations_of_any_size(block, rows, constant):
    rng = np.random.default_rng(0)
    q = rng.integers(-128, 128, (24, 256 // block, block)).astype(int8)
    scales = rng.uniform(1e-5, 1e-4, (24, 256 // block, 1)).astype(float32)
    x = rng.uniform(1e37, 3e38, (*rows, 256)).astype(float32)
    q[:4, :, ::2], scales[:4], x[..., 1::2] = 0, 1e30, 1e-44  # here only the subnormals count
    check(lambda q, s, x: (q * s).reshape(24, -1), lambda q, s, x: x, [q, scales, x], constant=constant)


LEVELS = np.linspace(-1, 0.9, 16, dtype=float32)


@pytest.mark.parametrize("target", ["x86-64-v3", "znver4", "neoverse-n1", "a64fx"])
@pytest.mark.parametrize("looked_up", [False, True])
def test_packed_weights_stay_narrow_beside_their_scales(looked_up, target):
    def levels(q):
        return LEVELS[q & 15] if looked_up else (q & 15).astype(float32)

    rng = np.random.default_rng(0)
    q, scales = rng.integers(0, 256, (70, 2, 32)).astype(uint8), rng.uniform(1, 2, (70, 2, 1)).astype(float32)
    kernel = lw.jit(lambda q, s, x: x @ (levels(q) * s).reshape(70, -1).T)
    compiled = None
    for size, scale in (1, 1), (1e38, 1e-9), (1e-43, 1e30), (1e37, 1e-43):
        x, s = (rng.uniform(1, 3, (7, 64)) * size).astype(float32), scales * float32(scale)
        given = lw.constant(q), lw.constant(s), x
        compiled = compiled or kernel.compile(*given, target=target)
        assert_sums(compiled.emulate(*given), x[:, None].astype(float64) * (levels(q) * s).reshape(70, -1))
    bits = 32 if looked_up and target == "a64fx" else 4  # a scalable register may be too short for the table
    assert f"{bits} bits an element" in compiled.explain()


@pytest.mark.parametrize(
    ("size", "divisor"), [(1, 127), (1e38, 1e9), (1e-30, 1e-39), (1e30, 3e38), (1e-43, 1e-30)]
)
def test_packed_weights_may_have_a_divisor(size, divisor):
    rng = np.random.default_rng(0)
    q, d = (
        rng.integers(-128, 128, (32, 64)).astype(int8) * (divisor > 1e-35),
        np.full((32, 1), divisor, float32),
    )
    x = (rng.uniform(1, 3, 64) * size).astype(float32)
    compiled = check(lambda q, d, x: q / d, lambda q, d, x: x, [q, d, x], constant=(0, 1))
    assert "8 bits an element" in compiled.explain()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("zero", [128.0, 128.3, float32(127.99), -1e6])
@pytest.mark.parametrize("dtype", [float32, uint8])
def test_a_zero_point_costs_no_digits(dtype, zero, target):
    rng = np.random.default_rng(0)
    q, x = rng.integers(127, 130, (4, 2048)).astype(uint8), rng.uniform(100, 255, 2048).astype(dtype)
    q[0] = 128
    compiled = check(
        lambda q, z, x: q.astype(float32) - z, lambda q, z, x: x.astype(float32), [q, zero, x], target=target
    )
    if dtype == uint8:
        assert {"x86-64-v3": "vpmadd", "neoverse-n1": "udot", "sm_80": "dp4a"}[target] in compiled.asm


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(("zero", "scale"), [(127.7, 0.3), (1.7e37, 1e-9)])
def test_a_zero_point_leaves_a_sum_with_its_scale(zero, scale, shifted):
    a, b = np.random.default_rng(0).integers(126, 130, (2, 8, 64)).astype(uint8)

    def weights(a, b, zero, s, t):
        return (b.astype(float32) - (a[:, :1] if shifted else 0)) * t

    arguments = [a, b, float32(zero), float32(scale), float32(0.9)]
    compiled = check(weights, lambda a, b, zero, s, t: (a - zero) * s, arguments, target="neoverse-n1")
    assert shifted or "udot" in compiled.asm


@pytest.mark.parametrize("constant", [(), (0, 1, 2)])
def test_zero_points_of_nibbles_cost_no_digits(constant):
    rng = np.random.default_rng(0)
    q, zeros = np.full((40, 4, 64), 7, uint8), np.full((40, 4, 1), 7, np.int32)
    q[:, :, 5] = 8
    scales, x = rng.random((40, 4, 1)).astype(float16), rng.uniform(1, 1e6, 256).astype(float32)
    x[5::64] = 1

    def weights(q, zeros, scales, x):
        return (((q & 15) - zeros).astype(float32) * scales).reshape(40, -1)

    check(weights, lambda *all: all[-1], [q, zeros, scales, x], constant=constant)


@pytest.mark.parametrize("scales", [(1e35, 1e-35), (1e-35, 1e35), (0.1, 0.3)])
def test_scales_leave_a_sum_of_integers(scales):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 8, 64)).astype(int8)
    arguments = [a, b, *map(float32, scales)]
    compiled = check(lambda a, b, s, t: b * t, lambda a, b, s, t: a * s, arguments, target="neoverse-n1")
    assert "sdot" in compiled.asm


def test_a_divisor_leaves_a_sum_of_integers():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 8, 64)).astype(int8)
    weights, values = (lambda a, b, d: b / d), (lambda a, b, d: a.astype(float32) / 127)
    assert "sdot" in check(weights, values, [a, b, float32(1e-33)], target="neoverse-n1").asm


def test_a_scale_leaves_a_product_of_float16s():
    a, b = np.random.default_rng(0).standard_normal((2, 16, 64)).astype(float16)
    weights, values = (lambda a, b, s: b.astype(float32)), (lambda a, b, s: a.astype(float32) * s)
    assert "mma.sync" in check(weights, values, [a, b, float32(1e-20)], target="sm_80").asm


@pytest.mark.parametrize("dtype", [float16, bfloat16])
def test_a_term_is_rounded_before_it_is_summed(dtype):
    def terms(x, big):
        return ((x + big) - big).astype(float32)

    x, big = np.random.default_rng(0).random((3, 50)).astype(dtype), dtype(200)
    assert_sums(lw.jit(lambda x, big: terms(x, big).sum(-1))(x, big), terms(x, big))


def test_a_wide_sum_keeps_the_rounding_of_its_terms():
    x, scale = np.random.default_rng(0).integers(1, 99, 300).astype(int8), float32(0.1)
    total = lw.jit(lambda x, s: (x * s).sum(dtype=float64))(x, scale)
    np.testing.assert_allclose(total, (x * scale).sum(dtype=float64), rtol=1e-14)


@pytest.mark.parametrize("length", [1, 3, 40])
def test_a_sum_is_never_a_negative_zero(length):
    def sums(x, q, s):
        outer = np.einsum("i,j->ij", x[:, 0], x[0] + 1)[:, 0]
        return x.sum(1), x.T.mean(0), x @ (x[0] + 1), (q * s).sum(1), x[:, :1].sum(axis=())[:, 0], outer

    arguments = np.full((20, length), -0.0, float32), np.zeros((20, length), int8), float32(-2)
    assert not np.signbit(sums(*arguments)).any()
    assert not np.signbit(lw.jit(sums)(*arguments)).any()


def test_an_empty_sum_ignores_its_scale():
    scaled = lw.jit(lambda q, s: (q * s).sum()).compile(lw.Spec(("N",), int8), float32(1))
    assert scaled(np.ones(0, int8), float32(np.nan)) == 0
    assert scaled(np.ones(3, int8), float32(2)) == 6


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("constant", [False, True])
def test_a_super_block_is_summed_exactly_before_it_is_scaled(constant, target):
    def kernel(w, steps, minima, d, x, sums):
        dots = np.einsum("nbsj,bsj->nbs", w, x, dtype=np.int32)
        scaled = (dots * steps).sum(-1).astype(float32) * d
        return (scaled - (sums * minima).sum(-1).astype(float32) * d).sum(-1)

    rng = np.random.default_rng(0)
    w, x = (rng.integers(-99, 99, shape).astype(int8) for shape in [(12, 3, 1, 16), (3, 1, 16)])
    steps, minima = np.zeros((2, 12, 3, 4), int8) + np.array([3, 7, -11, 2], int8)
    sums, d = np.zeros((3, 4), np.int16), rng.random((12, 3)).astype(float32)
    steps[::2, :, 3] = 1  # these cancel
    sums[:, :2] = 7, -3
    weights = [w.repeat(4, 2), steps, minima, d]
    arguments = [*(map(lw.constant, weights) if constant else weights), x.repeat(4, 1), sums]
    compiled = lw.jit(kernel).compile(*arguments, target=target)
    result = compiled.emulate(*arguments)
    np.testing.assert_array_equal(result[::2], 0)
    np.testing.assert_allclose(result, kernel(*weights, *arguments[-2:]), rtol=1e-5)
    assert ("super-blocks: of 4" in compiled.explain()) == (constant and target != "sm_80")


@pytest.mark.parametrize("dtype", [float32, float64])
@pytest.mark.parametrize(
    "total",
    [
        lambda x: x.sum(),
        lambda x: x[:, :3].sum(),
        lambda x: x[:, :8].sum(0),
        lambda x: x.reshape(-1, 2, 8)[:, 0].sum(0),
    ],
)
def test_a_long_sum_does_not_drift(total, dtype):
    tenths = np.full((500_000, 16), 0.1, dtype)
    exact = total(np.ones(tenths.shape)).astype(np.longdouble) * dtype(0.1)
    np.testing.assert_allclose(lw.jit(total)(tenths), exact, rtol=32 * np.finfo(dtype).eps)
    tenths[6, 1] = np.inf
    assert np.isposinf(lw.jit(total)(tenths)).any()


@pytest.mark.parametrize("target", ["x86-64-v3", pytest.param("apple-m4", marks=needs_qemu_10)])
def test_what_is_added_to_products_is_added_in_its_place(target):
    def kernel(a, b, big):
        first, second, third = (a[:, at::3] @ b[at::3] for at in range(3))
        return big - big * 1 + first + second + third, big + first - big + second

    a, b = np.random.default_rng(0).integers(-3, 4, (2, 48, 48)).astype(float32)
    arguments = a, b, np.full((48, 48), 1e12, float32)
    results = lw.jit(kernel).compile(*arguments, target=target).emulate(*arguments)
    np.testing.assert_array_equal(results, kernel(*arguments))


def test_einsum_multiplies_from_the_left():
    chained = lw.jit(lambda a, b, c: np.einsum("ij,jk,k->i", a, b, c))
    a, b, c = (np.full(shape, size, float32) for shape, size in [((9, 8), 1e-30), ((8, 4), 1e25), (4, 1e25)])
    np.testing.assert_allclose(chained(a, b, c), 32e20, rtol=1e-6)
    with pytest.raises(OverflowError, match=r"(?s)first operands overflows.*test_float_sums"):
        chained(np.full_like(a, 1e13), b, 1 / c)


@pytest.mark.parametrize("rows", [1, 9])
def test_each_of_several_products_overflows_alone(rows):
    def kernel(a, b):
        return sum(a[:, at::3] @ b[at::3] for at in range(3))

    a, b = np.tile(np.array([1e38, -2e37, -2e37], float32), (rows, 8)), np.ones((24, 16), float32)
    np.testing.assert_array_equal(lw.jit(kernel)(a, b), np.inf)
