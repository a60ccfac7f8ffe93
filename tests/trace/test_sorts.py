"""Sorts, searches, sets, histograms and quantiles are NumPy's."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from test_control_flow import assert_same

import lanewise as lw
from differential import interpreted
from lanewise.agreement import Reference, disagreement

TYPES = [bool, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
TYPES += [np.float16, np.float32, np.float64]


def drawn(*shape, dtype=np.float32, seed=0, nan=True):
    """With ties, with the ends of the type's range, and with neighbours that differ in one bit."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    pool = rng.integers(0, 256, (int(np.prod(shape)) // 2 + 16, dtype.itemsize), np.uint8)
    pool[1::2] = pool[::2][: len(pool) // 2] ^ np.eye(dtype.itemsize, dtype=np.uint8)[0]
    pool = pool[:, 0] > 99 if dtype.kind == "b" else pool.view(dtype)[:, 0]
    if dtype.kind in "iu":
        pool[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif dtype.kind != "b":
        with np.errstate(invalid="ignore"):
            pool[np.isnan(pool)] = 1
        pool[:6] = 0.0, -0.0, np.inf, -np.inf, *([np.nan, -np.nan] if nan else [2, 3])
    return rng.choice(pool, shape)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def check(function, *arguments):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    assert_same(lw.jit(function)(*arguments), expected)


def both(x):
    return np.sort(x), x.argsort(kind="stable")


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(dtype):
    check(both, drawn(3, 60, dtype=dtype))


def test_bfloat16():
    check(both, drawn(50, dtype=bfloat16, nan=False))


@pytest.mark.parametrize("size", [0, 1, 3, 8, 9, 32, 65, 200, 4096, 9000])
def test_each_known_length(size):
    check(both, drawn(size))


def test_one_kernel_sorts_every_length():
    compiled = lw.jit(both).compile(lw.Spec((2, "n"), np.float32))
    for size in [*range(70), *range(70, 5000, 61), 16385, 40000, 70000]:
        assert_same(compiled(x := drawn(2, size)), both(x))


@pytest.mark.parametrize("target", ["x86-64", "sapphirerapids", "cortex-a53", "neoverse-v1"])
def test_other_targets(target):
    def kernel(x):
        return *both(x), x[x > 0].cumsum()[-1:] * 0 + x[x > 0][3]

    x = np.random.default_rng(0).integers(-99, 99, 700, np.int32)
    assert_same(lw.jit(kernel).compile(x, target=target).emulate(x), kernel(x))


def test_the_loops_stay_inside_their_buffers():
    x = drawn(600)
    assert_same(interpreted(lw.jit(both).compile(x), [x], both(x)), both(x))


def test_a_stable_sort_keeps_each_zero_and_nan():
    x = drawn(40).repeat(3)[::-1]
    assert lw.jit(lambda x: np.sort(x, stable=True))(x).tobytes() == np.sort(x, stable=True).tobytes()


def test_axes_and_methods():
    def kernel(x):
        own = x.copy()
        own[:, 1].sort(0)
        return own, np.sort(x, 0), np.argsort(x, 1, "mergesort"), np.sort(x, None), np.sort(x[x > 0])

    check(kernel, drawn(5, 7, 3))


def test_lexsort():
    keys = drawn(2, 90, dtype=np.int8) // 64
    check(lambda x, k: (np.lexsort((x, k[0], k[1])), np.lexsort(k)), drawn(90), keys)


@pytest.mark.parametrize(
    "top",
    [
        lambda s: np.argsort(-s, stable=True)[..., :5],
        lambda s: s.argsort(stable=True)[:, ::-1][:, :7],
        lambda s: np.sort(s)[:, -3:],
        lambda s: np.sort(s.T, 0)[2],
        lambda s: np.sort(np.take_along_axis(s, np.argpartition(s, -9)[:, -9:], -1)),
        lambda s: np.partition(s, 4)[:, 4],
    ],
)
def test_a_few_at_one_end_need_no_whole_sort(top):
    scores = np.stack([drawn(1003), drawn(1003, dtype=np.int8) // 100, np.arange(1003)]).astype(np.float32)
    compiled = lw.jit(top).compile(scores)
    lengths = re.findall(r"bitonic network on (\d+)", compiled.explain())
    assert 0 < max(map(int, lengths)) <= 192
    assert_same(compiled(scores), top(scores))


def test_top_k_of_every_length():
    def top(s):
        return np.argsort(s, stable=True)[-6:], np.sort(s)[:4]

    compiled = lw.jit(top).compile(lw.Spec(("n",), np.float64))
    assert "extremes" in compiled._listing("trace")
    for size in 0, 1, 5, 6, 63, 64, 65, 383, 384, 385, 5000:
        assert_same(compiled(x := drawn(size, dtype=np.float64)), top(x))


def test_a_run_time_k():
    def top(s, k):
        return np.argsort(s, stable=True)[-k:]

    kernel, scores = lw.jit(top), drawn(2000)
    for k in 3, 5, 7, 20, 1500, 0:
        assert_same(kernel(scores, k), top(scores, k))


def test_a_partition_splits_at_its_kth():
    x = normal(99)
    values, order = lw.jit(lambda x: (np.partition(x, [9, 50]), x.argpartition(50)))(x)
    for each in values, x[order]:
        assert each[:50].max() <= each[50] <= each[51:].min()
        assert_same(np.sort(each), np.sort(x))


@pytest.mark.parametrize("size", [0, 1, 20, 700])
def test_searchsorted(size):
    def kernel(a, v):
        return (
            np.searchsorted(a, v),
            a.searchsorted(v, "right"),
            np.searchsorted(a, v[3, 3]),
            a.searchsorted(0.1),
        )

    check(kernel, np.sort(drawn(size)), drawn(20, 35))


def test_searching_every_length():
    def kernel(a, v):
        return np.searchsorted(a, v, sorter=np.argsort(a))

    compiled = lw.jit(kernel).compile(lw.Spec(("n",), np.int8), lw.Spec(("m",), np.int16))
    for size in 0, 1, 2, 3, 64, 100:
        a, v = drawn(size, dtype=np.int8), np.arange(-130, 130, dtype=np.int16)
        assert_same(compiled(a, v), kernel(a, v))


def test_digitize():
    bins = np.array([-1, 0, 0, 0.5, 2])
    check(
        lambda x, b: (np.digitize(x, b), np.digitize(x, b[::-1], True), np.digitize(x, [0, 1])),
        drawn(99),
        bins,
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.unique(x, True, True, True),
        lambda x: (np.unique(x), np.unique(x[x > x]), np.unique(x, equal_nan=False), np.unique_counts(x)),
        lambda x: np.unique(x[:, :2] > 0, True, True, True, axis=0),
        lambda x: (np.union1d(x[0], x[1:3]), np.setdiff1d(x[:5], x[5:]), np.setxor1d(x[:5], x[5:])),
        lambda x: (np.intersect1d(x[:5], x[5:]), np.intersect1d(x[:5], x[5:], return_indices=True)),
    ],
)
def test_sets(function):
    check(function, drawn(10, 6))


@pytest.mark.parametrize(
    ("kinds", "scale"),
    [((np.float32, np.float32), 1), ((np.int16, np.int8), 1), ((np.int64, np.int64), 1),
     ((np.int64, np.int64), 2**56), ((np.uint64, np.int64), 2**20)],
)  # fmt: skip
def test_isin(kinds, scale):
    x, members = (drawn(90, dtype=kind) for kind in kinds)
    x, members = (x, members) if scale == 1 else (x // scale, members // scale)
    x[:20] = members[:20].astype(x.dtype)
    check(lambda x, t: (np.isin(x, t[:60]), np.isin(x, t[:3], invert=True)), x, members)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_histograms_have_numpys_bins(dtype):
    def kernel(x, w):
        return np.histogram(x, 37), np.histogram(x, 10, (-3, 0.7), weights=w), np.histogram(x[:1])

    x = (normal(400) * 4).astype(dtype)
    edges = np.concatenate([np.histogram_bin_edges(x, 37), np.linspace(-3, 0.7, 11)]).astype(np.float32)
    near = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, 2 * edges)]).astype(dtype)
    x = np.concatenate([x, near.clip(x.min(), x.max())])
    check(kernel, x, np.arange(len(x), dtype=dtype) % 7)


def test_other_histograms():
    def kernel(x, y, edges):
        return (
            np.histogram(x, edges),
            np.histogram(x[x > 99], 3),
            np.histogram(x, 4, (-2, 2), True),
            np.histogram2d(x, y, (3, 5)),
            np.histogram2d(x, y, edges, weights=y > 0),
        )

    check(kernel, normal(300).round(1), normal(300, seed=1), np.array([-1, 0, 0, 0.5, 1]))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_median(dtype):
    check(
        lambda x: (np.median(x), np.median(x, 1), np.median(x, (0, 2), keepdims=True)),
        drawn(3, 8, 5, dtype=dtype),
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_medians_and_quantiles_of_some_elements():
    x = np.where(normal(6, 9, seed=1) > 0, normal(6, 9), np.nan)
    x[2] = np.nan
    check(
        lambda x: (np.nanmedian(x, 1), np.nanpercentile(x, 30, 1), np.median(x[x > 0]), np.median(x[x > 9])),
        x,
    )


def test_every_method_of_quantile():
    methods = "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation"
    methods += " interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"

    def kernel(x, q):
        return [np.quantile(x, q, 1, method=method) for method in methods.split()]

    check(kernel, normal(3, 20), np.linspace(0, 1, 41))


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_quantiles_have_numpys_types(dtype):
    def kernel(x, q):
        return (
            np.quantile(x, q),
            np.percentile(x, 99),
            np.percentile(x, [5, 50], 0, keepdims=True),
            np.quantile(x, 1),
        )

    check(kernel, (normal(9, 4) * 99).astype(dtype), 0.3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.partition(x, 30),
        lambda x: np.quantile(x, x[0] + 9),
        lambda x: np.histogram(x / 0),
        lambda x: np.histogram(x, x),
        lambda x: np.digitize(x, x),
    ],
)
def test_bad_operands(function):
    for each in function, lw.jit(function):
        with pytest.raises(ValueError), np.errstate(all="ignore"):
            each(normal(30))


def test_what_is_known_is_sorted_while_compiling():
    check(lambda x: x.reshape(len(np.unique([3, 1, 3])), -1)[np.argsort([2, 1])], normal(6))


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_a_long_vector_sorts_only_a_band(dtype):
    def kernel(x, q):
        return np.median(x), np.quantile(x, q), np.partition(x, 999), x.argpartition(-1000)

    compiled = lw.jit(kernel).compile(np.zeros(3000, dtype), 0.5)
    assert "3008" not in compiled._listing("plan")
    misleading = np.arange(3000)
    misleading[(np.arange(256) * 0x9E3779B9 % 2**32 * 3000) >> 32] = -1
    for x in normal(3000) * 99, np.zeros(3000), misleading, -misleading:
        for q in 0.0, 0.3, 1.0:
            *found, values, order = compiled(x := x.astype(dtype), q)
            assert_same(found, [np.median(x), np.quantile(x, q)])
            assert values[:999].max() <= values[999] <= values[1000:].min()
            assert x[order[:2000]].max() <= x[order[2000]] <= x[order[2001:]].min()
            assert_same([np.sort(values), np.sort(order)], [np.sort(x), np.arange(3000)])


def test_long_rows_of_doubles_keep_their_zeros():
    x = drawn(1500, dtype=np.float64)
    x[::3], x[1::7] = 0.0, -0.0
    found = lw.jit(lambda x: np.sort(x))(x)
    assert_same(found, np.sort(x))
    assert np.signbit(found[found == 0]).sum() == np.signbit(x[x == 0]).sum()


def test_a_histogram_reads_its_data_for_each_extreme_once():
    compiled = lw.jit(lambda x: np.histogram(x)).compile(normal(500))
    assert compiled._listing("plan").count("reduce_min") == 1


def test_a_sort_of_inexact_values_is_judged():
    def kernel(x):
        return np.sort(np.exp(x))[-5:], np.sort(np.tanh(x))

    reference = Reference(kernel, [x := normal(300)])
    top, whole = lw.jit(kernel)(x)
    assert disagreement((top, whole), reference) is None
    assert disagreement((top, whole[::-1]), reference)
    assert disagreement((top[::-1], whole), reference)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_long_integers_take_half_the_work_if_their_range_is_narrow(dtype):
    compiled = lw.jit(both).compile(wide := drawn(2, 4100, dtype=dtype))
    assert "of int32" in compiled.explain()
    full = drawn(2, 4100, dtype=np.uint32).astype(dtype)
    for x in wide, full, full + np.iinfo(dtype).max - (2**32 - 1), full - 99, full + (full == 2**32 - 1):
        assert_same(compiled(x), both(x))


@pytest.mark.parametrize("dtype", [*TYPES, bfloat16])
def test_a_rank_of_short_rows_of_every_type(dtype):
    def ranks(x):
        return np.sort(x)[:, 0], np.partition(x, 3)[::2, 3], np.sort(x.T, axis=0)[-1]

    x = drawn(70, 6, dtype=dtype, nan=dtype is not bfloat16)
    check(ranks, x)


@pytest.mark.parametrize("length", [1, 2, 3, 5, 9, 12, 25, 33, 49])
def test_a_network_finds_each_rank(length):
    x = np.random.default_rng(0).integers(0, 256, (500, length), np.uint8)
    check(lambda x: [np.sort(x)[:, rank] for rank in range(0, length, 1 + length // 12)], x)


@pytest.mark.parametrize(("dtype", "instruction"), [(np.uint8, "vpminub"), (np.float32, "vpminsd")])
def test_a_median_filter_takes_a_window_in_each_lane(dtype, instruction):
    def filtered(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))
        return np.median(windows, axis=(2, 3)), np.percentile(windows[..., 0], 30, axis=-1)

    check(filtered, x := drawn(20, 70, dtype=dtype))
    compiled = lw.jit(filtered).compile(x, target="x86-64-v3")
    assert instruction in compiled.asm
    assert "sort" not in compiled._listing("plan")
