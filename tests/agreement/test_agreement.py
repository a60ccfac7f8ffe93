"""The oracle passes whatever the contract allows, and nothing else."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import kernelgen
import workloads
from lanewise.agreement import Reference, disagreement, liberties_of
from lanewise.trace import ufuncs

f16, f32, f64 = np.float16, np.float32, np.float64
rng = np.random.default_rng(0)
A, B, C = rng.standard_normal((3, 8, 300), f32)
CODES = rng.integers(126, 131, (8, 300), np.uint8)
SPREAD = np.array([[1e6, 2e6], [1e-3, 2e-3]], f32)
TABLE = np.arange(16, dtype=f32) ** 2


def wide(function, dtype=f32):
    """The function with one rounding, at its end."""
    return lambda *arrays: function(*(array.astype(f64) for array in arrays)).astype(dtype)


def nudged(values, places):
    return (values.view(f"i{values.itemsize}") + places).view(values.dtype)


def one_by_one(terms):
    return np.cumsum(terms, -1)[..., -1]


def attention_normalised_late(q, k, v):
    scores = q.astype(f32) @ k.astype(f32).T * q.shape[-1] ** -0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights.astype(f16).astype(f32) @ v.astype(f32) / weights.sum(-1, keepdims=True)).astype(f16)


WRONG = {
    "a fused multiply-add": (lambda a, b, c: a * b + c, wide(lambda a, b, c: a * b + c), [A, B, C]),
    "a reciprocal": (lambda a: a / 49, lambda a: a * (1 / f32(49)), [A]),
    "a reassociation": (lambda a, b, c: a + b + c, lambda a, b, c: a + (b + c), [A, B, C]),
    "a dropped float16 rounding": (lambda a: a * a + a, wide(lambda a: a * a + a, f16), [A.astype(f16)]),
    "a dropped astype": (lambda a: (a * 3).astype(f16).astype(f32), lambda a: a * 3, [A]),
    "a dropped rounding of an argument in a sum": (
        lambda a: a.astype(f16).astype(f32).sum(-1),
        lambda a: a.sum(-1),
        [A],
    ),
    "a zero point multiplied out": (
        lambda q, x: (q.astype(f32) - 128) @ x,
        lambda q, x: one_by_one(q * x) - 128 * one_by_one(x),
        [CODES, abs(A[0])],
    ),
    "a small element beside a large one": (
        lambda a: a.sum(-1),
        lambda a: a.sum(-1) * f32([1, 1.00001]),
        [SPREAD],
    ),
    "a missing term": (lambda a: a.sum(), lambda a: a.ravel()[1:].sum(), [abs(A)]),
    "a float16 accumulator": (lambda a: a.sum(-1), one_by_one, [A.astype(f16)]),
    "a zero's sign": (lambda a: 0 - a, lambda a: -a, [np.zeros(3, f32)]),
    "a sum's zero's sign": (lambda a: a.sum(), lambda a: a[0], [f32([-0.0])]),
    "a flushed subnormal": (lambda a: np.exp(a), np.zeros_like, [f32([-90])]),
    "5 ULP": (lambda a: np.exp(a), lambda a: nudged(wide(np.exp)(a), 5), [A]),
    "an overflow that no order has": (lambda a: a.sum(), lambda a: f32(np.inf), [f32([2e38, 1e38, -1e38])]),
    "an infinite scale taken out of floats": (
        lambda a, s: (a * s).sum(),
        lambda a, s: a.sum() * s,
        [f32([2, -1]), f32(np.inf)],
    ),
    "a lost NaN": (lambda a: a.sum(), np.nansum, [f32([1, np.nan])]),
    "a NaN for an infinity": (lambda a: a @ a, lambda a: f32(np.nan), [f32([1, np.inf])]),
    "an exact tie": (lambda a: np.rint(a).astype(np.int8), lambda a: np.int8([1]), [f32([0.5])]),
    "an integer far from a tie": (
        lambda a: np.rint(a.sum()).astype(int),
        lambda a: np.int64(3),
        [f32([2, 0.4])],
    ),
    "the second greatest": (
        lambda a: a.sum(-1).argmax(),
        lambda a: np.int64(2),
        [f32([[1, 1], [2, 2], [2, 1]])],
    ),
    "a big integer": (lambda a: a + 1, lambda a: a, [np.array([2**60])]),
    "an 8-bit float": (
        lambda a: a.sum(-1).astype(float8_e4m3fn),
        lambda a: (a.sum(-1) * 1.5).astype(float8_e4m3fn),
        [A],
    ),
}

RIGHT = {
    "another order": (lambda a: a.sum(-1), lambda a: one_by_one(a[:, ::-1]), [A]),
    "equal terms one by one": (lambda a: a.sum(), one_by_one, [np.full(8000, 0.1, f32)]),
    "a sum that cancels": (lambda a: (a - a.mean()).sum(), wide(lambda a: (a - a.mean()).sum()), [A]),
    "a wider accumulator": (
        lambda a: a.sum(0),
        wide(lambda a: a.sum(0), bfloat16),
        [np.ones((999, 2), bfloat16)],
    ),
    "fused products": (lambda a, b: (a * b).sum(-1), wide(np.vecdot, f16), [A.astype(f16), B.astype(f16)]),
    "a scale taken out": (lambda q: (q * f32(0.1)).sum(), lambda q: f32(q.sum()) * f32(0.1), [CODES]),
    "a rounding that moved": (
        workloads.attention,
        attention_normalised_late,
        [x.astype(f16) for x in (A, B, C)],
    ),
    "a skipped term": (lambda a, b: a @ b, lambda a, b: f32(2), [f32([1, 0]), f32([2, np.nan])]),
    "an overflow in some order": (lambda a: a.sum(), lambda a: f32(np.inf), [f32([2e38, -2e38, 2e38])]),
    "an infinite scale taken out of integers": (
        lambda q, s: (q.astype(f32) * s).sum(),
        lambda q, s: f32(q.sum()) * s,
        [np.int8([2, -1]), f32(np.inf)],
    ),
    "an offset multiplied out beside integers": (
        lambda q, p: (q.astype(f32) * f32(0.1) - f32(12.8)) @ (p.astype(f32) - 3),
        lambda q, p: f32(q @ (p - f64(3))) * f32(0.1) - f32(12.8) * f32((p - f64(3)).sum()),
        [CODES[0, :20], CODES[1, :20]],
    ),
    "3 ULP": (lambda a: np.exp(a), lambda a: nudged(wide(np.exp)(a), 3), [A]),
    "a tie after a sum": (lambda a: np.rint(a.sum()).astype(int), lambda a: np.int64(3), [f32([2.1, 0.4])]),
    "a look-up at a tie": (lambda a: TABLE[a.sum().astype(int)], lambda a: f32(4), [f32([2.6, 0.4])]),
    "a tie for the greatest": (lambda a: a.sum(-1).argmax(), lambda a: np.int64(1), [f32([[1, 2], [2, 1]])]),
    "a cast that saturates": (lambda a: a.astype(np.int8), lambda a: np.int8([127, 0]), [f32([300, np.nan])]),
}


@pytest.mark.parametrize("name", WRONG)
def test_it_rejects(name):
    kernel, compiled, arguments = WRONG[name]
    assert "elements differ" in disagreement(compiled(*arguments), Reference(kernel, arguments))


@pytest.mark.parametrize("name", RIGHT)
def test_it_allows(name):
    kernel, compiled, arguments = RIGHT[name]
    reference = Reference(kernel, arguments)
    assert disagreement(compiled(*arguments), reference.expected), "the case must differ from NumPy's bits"
    assert disagreement(compiled(*arguments), reference) is None


@pytest.mark.parametrize(
    "name", ["a fused multiply-add", "a reciprocal", "a dropped float16 rounding", "5 ULP"]
)
def test_approx_allows_more_but_not_everything(name):
    kernel, compiled, arguments = WRONG[name]
    reference, liberties = Reference(kernel, arguments), liberties_of("x86-64", approx=True)
    assert disagreement(compiled(*arguments), reference, liberties) is None
    assert disagreement(compiled(*arguments) * 1.25, reference, liberties)


@pytest.mark.parametrize(
    ("name", "agrees"),
    [("a reciprocal", True), ("a flushed subnormal", True), ("a fused multiply-add", False)],
)
def test_vulkan_has_its_own_limits(name, agrees):
    kernel, compiled, arguments = WRONG[name]
    problem = disagreement(compiled(*arguments), Reference(kernel, arguments), liberties_of("vulkan1.3"))
    assert (problem is None) == agrees


@pytest.mark.parametrize("kernel", [lambda a: a + 1, lambda a: (a + 1).sum()], ids=["exact", "summed"])
def test_a_fault_in_the_tracer_is_not_believed(kernel, monkeypatch):
    monkeypatch.setitem(ufuncs.UFUNCS, np.add, lambda a, b: a - b)
    assert disagreement(kernel(A - 2), Reference(kernel, [A]))
    assert Reference(kernel, [A]).allowed()[0].is_exact


def test_the_message_has_the_element_the_distance_and_what_would_agree():
    reference = Reference(lambda a: (a, a.sum(-1)), [f32([[1, 1], [1, 3]])])
    assert disagreement((reference.expected[0], f32([2, 4.5])), reference) == (
        "result 1: 1 of 2 elements differ; at [1] got 4.5, expected 4.0 (off by 0.5, or 1.05e+06 ULP); "
        "3.9999986 to 4.0000014 would agree"
    )


def test_plain_results_are_compared_bit_for_bit():
    expected = f32([100, 0, np.inf, np.nan])
    assert disagreement(f32([100, 0, np.inf, -np.nan]), expected) is None
    assert "at [1] got -0.0" in disagreement(f32([100, -0.0, np.inf, np.nan]), expected)
    assert "expected float32[4]" in disagreement(expected.astype(f64), expected)
    assert "expected (float32[4], float32[4])" in disagreement((expected,), (expected, expected))


def test_integers_that_differ_at_ties_are_counted():
    kernel, compiled, arguments = RIGHT["a tie after a sum"]
    assert Reference(kernel, arguments).judge(compiled(*arguments)).ties == 1


def test_few_random_kernels_leave_the_oracle_without_an_opinion():
    allowed = [each for seed in range(200) for each in kernelgen.generate(seed).reference.allowed()]
    unbounded = [np.mean((each.low == -np.inf) & (each.high == np.inf)) for each in allowed if each.low.size]
    assert np.mean(unbounded) < 0.04


def test_a_sum_that_lost_its_zero_point_may_be_nan_only_where_its_terms_overflow():
    def offset(q, step, low, w, scale):
        return ((q & 15).astype(np.float32) * step + low) @ (w.astype(np.float32) * scale)

    def plain(q, step, low, w, scale):
        return (q.astype(np.float32) * step) @ (w.astype(np.float32) * scale)

    def takes_nan(function, scale):
        q, w = np.array([[7, 3]], np.int16), np.array([[122], [88]], np.int8)
        arguments = q, np.float32(-2216), np.float32(30.5), w, np.float32(scale)
        with np.errstate(all="ignore"):
            return disagreement(np.full((1, 1), np.nan, np.float32), Reference(function, arguments)) is None

    assert takes_nan(offset, -1.8e36)
    assert not takes_nan(offset, -1.8e30)
    assert not takes_nan(plain, -1.8e36)


def test_an_int_beyond_64_bits_is_compared_exactly():
    x = np.linspace(0, 1, 50, dtype=np.float32)
    reference = Reference(lambda x, n: (np.exp(x), n**3), (x, 2**30))
    near = np.nextafter(np.exp(x), 9)
    assert disagreement((near, 2**90), reference) is None
    assert "expected" in disagreement((near, 2**90 + 1), reference)
