"""What the cost model chooses where one choice is plainly the fastest, and the value that it gives."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from cases import random
from lanewise.agreement import Reference, disagreement
from lanewise.costs.cpu import CORES, USUAL, costs_of
from lanewise.plan import machine

rng = np.random.default_rng(0)


def f32(*shape):
    return random(rng, np.float32, *shape)


def checked(function, *arguments, target="x86-64-v3"):
    compiled = lw.jit(function).compile(*arguments, target=target)
    assert disagreement(compiled.emulate(*arguments), Reference(function, arguments)) is None
    return compiled


def test_columns_that_lie_apart_are_shuffled_and_not_gathered():
    kernel, x = lw.jit(lambda x: x.sum(0)), f32(64, 1024)[:, ::2]
    assert disagreement(kernel(x), Reference(kernel.py_func, [x])) is None
    llvm = kernel._specialisations[0].build.llvm  # a call knows its strides, where `compile` doesn't
    assert "gather" not in llvm
    assert "shufflevector" in llvm


def test_a_fortran_array_is_summed_along_its_memory():
    x = np.asfortranarray(f32(300, 200))
    assert re.search(r"reducing \w+ vector", checked(lambda x: x.sum(0), x)._listing("plan"))
    assert not re.search(r"reducing \w+ vector", checked(lambda x: x.sum(1), x)._listing("plan"))


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_a_product_with_few_columns_fills_its_lanes_with_the_depth(columns):
    compiled = checked(lambda a, b: a @ b, f32(256, 256), f32(256, columns), target="znver4")
    assert re.search(r"reducing \S+ vector\(16", compiled._listing("plan"))


def test_tiny_products_are_not_packed():
    assert "contraction" not in checked(lambda a, b: a @ b, f32(500, 4, 4), f32(500, 4, 4))._listing("plan")


def test_a_square_product_takes_a_microkernel():
    assert "contraction" in checked(lambda a, b: a @ b, f32(192, 192), f32(192, 192))._listing("plan")


def test_a_product_that_feeds_a_minimum_is_never_whole():
    def nearest(a, b):
        return ((b * b).sum(1) - 2 * a @ b.T).min(1)

    assert "fusion group" in checked(nearest, f32(1024, 8), f32(1024, 8))._listing("plan")


def test_hamming_distances_count_words_and_share_their_loads():
    def hamming(a, b):
        return np.bitwise_count(a[:, None] ^ b).sum(-1, dtype=np.int32)

    compiled = checked(
        hamming, random(rng, np.uint8, 64, 32), random(rng, np.uint8, 500, 32), target="znver4"
    )
    assert "vpopcntd" in compiled.asm
    assert "unroll(" in compiled._listing("plan").rpartition("rows [")[2]


def test_butterflies_gather_nothing():
    def hadamard(x):
        for half in 1, 2, 4, 8, 16:
            a, b = np.moveaxis(x.reshape(len(x), -1, 2, half), 2, 0)
            x = np.stack([a + b, a - b], 2).reshape(x.shape)
        return x

    assert not re.search("gather|scatter", checked(hadamard, f32(200, 32))._listing("llvm"))


def test_a_large_depthwise_filter_keeps_several_sums_in_registers():
    def depthwise(x, w):
        return np.einsum("hwcij,ijc->hwc", sliding_window_view(x, (7, 7), (0, 1)), w)

    compiled = checked(depthwise, f32(20, 30, 32), f32(7, 7, 32))
    assert len(set(re.findall(r"vfmadd\w+\s.*(%ymm\d+)", compiled.asm))) >= 8


def test_the_choice_follows_the_table(monkeypatch):
    def schedule():
        return checked(lambda x: x.T + 1, f32(64, 64))._listing("schedule")

    assert "transpose" in schedule()
    monkeypatch.setattr(machine, "costs_of", lambda _: replace(USUAL, shuffles=0.01))
    assert "transpose" not in schedule()


@pytest.mark.parametrize(
    ("target", "key"),
    [("znver4", "znver4"), ("znver3", "znver"), ("graviton3", "neoverse-v"), ("a64fx", "aarch64")],
)
def test_a_core_has_the_first_costs_that_name_it(target, key):
    (expected,) = (costs for starts, costs in CORES.items() if key in starts)
    assert costs_of(lw.Target(target)) is expected


@pytest.mark.parametrize("target", ["znver4", "cortex-a72"])
def test_the_rows_of_a_large_window_are_loaded_once_for_several_results(target):
    def depthwise(x, w):
        return np.einsum("chwij,cij->chw", sliding_window_view(x, (7, 7), axis=(1, 2)), w)

    assert "sliding" in checked(depthwise, f32(9, 38, 38), f32(9, 7, 7), target=target)._listing("schedule")


def test_a_stencil_takes_several_rows_in_a_turn():
    def blur(x):
        return sum(x[i : i + 64, j : j + 96] * (i + j + 2) for i in range(5) for j in range(5))

    assert re.search(r"i0 unroll\(\d", checked(blur, f32(68, 100), target="znver4")._listing("plan"))


def test_the_parts_of_a_stack_share_their_loads():
    def bands(x):
        a, b = x[:, ::2], x[:, 1::2]
        return np.stack([a + b, a - b, a * b]) * 0.5

    assert "unroll(3)" in checked(bands, f32(200, 256), target="znver4")._listing("plan")


def test_a_sum_of_entries_of_large_tables_takes_plain_loads():
    def scan(tables, codes):
        return tables[np.arange(16), codes].sum(1)

    compiled = checked(scan, f32(16, 256), random(rng, np.uint8, 1001, 16), target="znver5")
    assert "gather" not in compiled._listing("llvm")


def test_a_filter_that_is_an_argument_puts_the_channels_last():
    def convolve(x, w):
        windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1))), (3, 3), axis=(1, 2))
        return np.maximum(np.einsum("chwij,ocij->ohw", windows, w), 0)

    plan = checked(convolve, f32(32, 20, 20), f32(64, 32, 3, 3), target="znver4")._listing("plan")
    assert "400 rows by 64 columns" in plan


def test_a_computed_table_is_stored_before_it_is_looked_up():
    def equalise(x):
        below = np.bincount(x.ravel(), minlength=256).cumsum()
        return (below * 255 // below[-1]).astype(np.uint8)[x]

    assert re.search("vperm[it]2b", checked(equalise, random(rng, np.uint8, 40, 90), target="znver4").asm)


def test_flags_are_packed_from_bytes():
    compiled = checked(lambda x: np.packbits(x > 0, axis=-1), f32(50, 768), target="znver4")
    assert re.search(r"LaneDot\(.*greater\.uint32", compiled._listing("plan"))


def test_a_result_that_is_a_reshape_is_not_copied():
    compiled = checked(lambda a, b: (a @ b).reshape(-1), f32(40, 64), f32(64, 48))
    assert len(re.findall(r"^    \w", compiled._listing("plan"), re.MULTILINE)) == 1  # stage


def test_blocks_of_narrow_weights_share_their_accumulators():
    def linear(x, packed, scale):
        levels = np.concatenate([packed & 15, packed >> 4], -1).astype(np.float32) - 8
        return x @ (levels * scale[..., None]).reshape(len(packed), -1).T

    compiled = checked(linear, f32(2, 256), random(rng, np.uint8, 96, 8, 16), f32(96, 8), target="znver5")
    assert re.search(r"partial_reduce.float32\[\S+ < 8, \S+ < 16\]", compiled._listing("plan"))


@pytest.mark.parametrize(("target", "has_reciprocal"), [("znver4", True), ("znver5", False)])
def test_a_core_with_a_fast_divider_divides(target, has_reciprocal):
    compiled = checked(lambda x, scale: x / scale, f32(20, 512), f32(20, 1), target=target)
    assert ("vfnmadd" in compiled.asm) == has_reciprocal


def test_a_dear_number_for_each_short_row_is_computed_in_lanes():
    def rounded(x):
        blocks = x.reshape(-1, 32)
        scale = np.exp2(np.floor(np.log2(np.abs(blocks).max(1, keepdims=True))))
        return (np.rint(blocks / scale) * scale).reshape(x.shape)

    plan = checked(rounded, f32(40, 512), target="znver4")._listing("plan")
    assert len(re.findall(r"^    \w", plan, re.MULTILINE)) == 1  # stage
    (scales,) = (nest for nest in plan.split("for [") if "exp2" in nest)
    assert "/" not in scales.partition("exp2")[2]  # the quotients are another nest's
    assert "vector" in scales


def test_pixels_are_gathered_before_they_are_padded():
    def letterbox(image, ys, xs):
        return np.pad(image[ys[:, None], xs], ((9, 9), (0, 0), (0, 0)), constant_values=114)

    arguments = random(rng, np.uint8, 50, 90, 3), rng.integers(-50, 50, 30), rng.integers(-90, 90, 48)
    assert not re.search(r"index\(.* if ", checked(letterbox, *arguments, target="znver4")._listing("plan"))


@pytest.mark.parametrize("bias_shape", [(64, 1, 1), (20,), (64, 20, 20)])
def test_taps_that_follow_a_bias_are_one_product(bias_shape):
    def convolve(x, w, y):
        for i, j in np.ndindex(3, 3):
            y = y + np.tensordot(w[:, :, i, j], x[:, i : i + 40 : 2, j : j + 40 : 2], axes=1)
        return y

    bias = f32(*bias_shape) * 1e6
    plan = checked(convolve, f32(32, 41, 41), f32(64, 32, 3, 3), bias, target="znver4")._listing("plan")
    assert (plan.count("partial_reduce") + plan.count("contraction") == 1) == (bias.size < 100)


def test_a_batch_that_shares_a_filter_still_fuses_its_padding():
    def depthwise(x, w):
        padded = np.pad(x, ((0, 0), (0, 0), (6, 6), (6, 6)))
        return np.einsum("nchwij,cij->nchw", sliding_window_view(padded, (13, 13), axis=(2, 3)), w)

    assert "private pad" in checked(depthwise, f32(2, 80, 8, 16), f32(80, 13, 13))._listing("plan")


def test_a_block_that_is_read_out_of_order_is_prefetched_a_block_ahead():
    def scores(q, keys):
        return np.einsum("grd,sgd->grs", q, keys.astype(np.float32))

    compiled = checked(scores, f32(8, 4, 128), random(rng, np.float16, 1024, 8, 128), target="znver5")
    distances = re.findall(r"prefetch.* keys\[.* (\d+)\]", compiled._listing("loops"))
    assert min(map(int, distances)) >= 4 * 8 * 128 * 2  # the keys that a turn takes


def test_joined_taps_are_computed_once_wherever_their_sum_is_used():
    def convolve(x, w):
        y = sum(w[:, :, tap] @ x[:, tap : tap + 64] for tap in range(3))
        return y * (y + y * y)

    assert checked(convolve, f32(48, 66), f32(64, 48, 3))._listing("plan").count("contraction") == 1


def test_a_short_sum_over_a_stack_is_written_out():
    def polynomial(x, terms):
        return np.einsum("nk,nkc->nc", np.stack([x**power for power in range(1, 8)], 1), terms)

    assert " if " not in checked(polynomial, f32(300), f32(300, 7, 3))._listing("plan")


def test_a_quotient_under_a_stencil_is_computed_once():
    def edges(image):
        x = image.astype(np.float32) / 255
        return (x[1:-1, 2:] - x[1:-1, :-2]) * (x[2:, 1:-1] - x[:-2, 1:-1])

    assert checked(edges, random(rng, np.uint8, 30, 90))._listing("plan").count("255") == 1


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "znver4", "cortex-a72"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.bitwise_xor])
def test_integers_are_scanned_in_lanes(ufunc, dtype, target):
    def scanned(x):
        return ufunc.accumulate(x | 1, axis=1, dtype=dtype)

    x = random(rng, dtype, 5, 203)
    compiled = lw.jit(scanned)._forcing(schedule="*: reducing").compile(x, target=target)
    np.testing.assert_array_equal(compiled.emulate(x), scanned(x), strict=True)
    assert re.search(r"reducing \S+ vector.*\n.*scan_", compiled._listing("plan"))


def test_a_long_running_sum_takes_lanes_unless_it_is_of_floats():
    x = random(rng, np.int32, 5000)
    assert "slow" not in checked(lambda x: x.cumsum(dtype=np.int32), x, target="znver4").explain()
    assert "slow" in checked(lambda x: x.cumsum(), f32(5000), target="znver4").explain()


def test_windows_that_overlap_share_their_rows_maxima():
    def pool(x):
        return sliding_window_view(x, (5, 5)).max((2, 3))

    x = random(rng, np.int32, 44, 20)
    compiled = lw.jit(pool)._forcing(schedule="*: a0 unroll(8), a1 vector(16)").compile(x, target="znver4")
    np.testing.assert_array_equal(compiled.emulate(x), pool(x))
    assert 0 < compiled._listing("loops").count("= max(") <= 12 * 4 + 8 * 4  # and not 8 * 24


def test_columns_that_one_row_meets_are_not_packed():
    def leaves(x, features, thresholds):
        return ((x[:, features] > thresholds) * (1 << np.arange(6))).sum(-1)

    compiled = checked(leaves, f32(200, 137), rng.integers(0, 137, (300, 6)), f32(300, 6), target="znver5")
    assert "contraction" not in compiled._listing("plan")
