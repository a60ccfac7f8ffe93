"""Each unforeseen kernel gets the right value, and the instruction that its arithmetic allows."""

import re

import numpy as np
import pytest

import lanewise as lw
import unforeseen as kernels
from cases import random
from guarded import guarded
from lanewise.agreement import Reference, disagreement
from scoreboard.unforeseen_inputs import INPUTS

NEON, SVE = "neoverse-n1", "a64fx"

# The sizes, and the instruction on Arm. It is None where no one dot instruction is called for.
CASES = {
    kernels.q4_k_gemv: ((37, 512), "sdot"),
    kernels.q6_k_gemv: ((37, 512), "sdot"),
    kernels.mxfp4_gemv: ((37, 96), "sdot"),
    kernels.iq4_nl_gemv: ((37, 96), "sdot"),
    kernels.two_bit_gemv: ((37, 100), "sdot"),
    kernels.q4_prefill: ((7, 37, 96), "sdot"),
    kernels.weight_only_gemv: ((37, 70), "fmla"),
    kernels.requantized_linear: ((7, 37, 70), "sdot"),
    kernels.quantize_q8_0: ((3, 96), None),
    kernels.hamming: ((37, 100), "sdot"),
    kernels.squared_distances: ((37, 100), "udot"),
    kernels.cosine: ((37, 70), "fmla"),
    kernels.nearest_centroid: ((13, 37, 20), "fmla"),
    kernels.gated_mlp: ((7, 37, 20), "fmla"),
    kernels.rotary: ((5, 3, 40), None),
    kernels.layer_norm: ((5, 70), "fmla"),
    kernels.depthwise_conv: ((5, 6, 19), None),
    kernels.q5_0_gemv: ((37, 96), "sdot"),
    kernels.gptq_gemv: ((37, 256), "fmla"),
    kernels.fp8_linear: ((3, 37, 70), "fmla"),
    kernels.binary_gemm: ((3, 5, 1280), None),
    kernels.product_quantized_scan: ((37, 12), None),
    kernels.embedding_bag: ((3, 5, 11, 37), None),
    kernels.cached_attention: ((2, 4, 37, 20), "fmla"),
    kernels.late_interaction: ((3, 19, 5, 20), "fmla"),
    kernels.cross_entropy: ((5, 70), None),
    kernels.max_pool: ((5, 7, 19), None),
    kernels.normalize_image: ((5, 21), None),
    kernels.fir_filter: ((100, 21), None),
    kernels.nf4_gemv: ((37, 64), "fmla"),
    kernels.greedy_token: ((3, 100), None),
    kernels.q3_k_gemv: ((37, 512), "sdot"),
    kernels.nvfp4_gemv: ((37, 192), "sdot"),
    kernels.global_average_pool: ((2, 19), None),
    kernels.nv12_to_rgb: ((6, 70), None),
    kernels.integer_softmax: ((5, 70), None),
    kernels.box_iou: ((5, 37), None),
    kernels.quantized_depthwise_conv: ((5, 6, 19), None),
    kernels.sq8_distances: ((37, 70), "fmla"),
    kernels.penalize_logits: ((3, 100), None),
    kernels.quantize_kv_int4: ((3, 96), None),
}
FOUR_BITS = {
    kernels.q4_k_gemv,
    kernels.mxfp4_gemv,
    kernels.iq4_nl_gemv,
    kernels.q4_prefill,
    kernels.gptq_gemv,
    kernels.nvfp4_gemv,
}


def compiled_and_checked(kernel, arguments, weights=(), target="native"):
    given = [lw.constant(a) if at in weights else guarded(a) for at, a in enumerate(arguments)]
    for forced in None, "*: microkernel":  # at these small sizes, a loop nest is often cheaper
        compiled = lw.jit(kernel)._forcing(schedule=forced).compile(*given, target=target)
        assert disagreement(compiled(*given), Reference(kernel, arguments)) is None
    return compiled


@pytest.mark.parametrize("target", ["native", NEON, SVE])
@pytest.mark.parametrize("kernel", INPUTS, ids=lambda kernel: kernel.__name__)
def test_value_and_instruction(kernel, target):
    (sizes, reaches), inputs = CASES[kernel], INPUTS[kernel]
    compiled = compiled_and_checked(kernel, inputs.make(*sizes), inputs.weights, target)
    if kernel in FOUR_BITS:
        assert "4 bits an element" in compiled.explain()
    if reaches and target == "native":
        assert any(("fm" in name) == (reaches == "fmla") for name in compiled._instructions)
    elif reaches:
        assert reaches in compiled._instructions
        assert reaches == "fmla" or f".{reaches}" in compiled._listing("llvm")


@pytest.mark.parametrize("kernel", [kernels.q4_k_gemv, kernels.mxfp4_gemv])
def test_block_formats_with_plain_weights(kernel):
    compiled_and_checked(kernel, INPUTS[kernel].make(5, 512))


@pytest.mark.parametrize(
    "finish",
    [
        lambda sums, scale: (sums * sums).sum(-1),
        lambda sums, scale: (
            (sums * np.int32(1 << 20)).sum(-1, dtype=np.int32).astype(np.float32) * scale
        ).sum(-1),
        lambda sums, scale: (((sums * 3).sum(-1) >> 12).astype(np.float16).astype(np.float32) * scale).sum(
            -1
        ),
        lambda sums, scale: (sums.sum(-1) ** 2).sum(-1),
    ],
    ids=["squares", "wrapping", "rounding", "squared sum"],
)
def test_nested_sums_that_must_not_be_flattened(finish):
    def kernel(w, x, scale):
        return finish(np.einsum("nbsj,bsj->nbs", w, x, dtype=np.int32), scale)

    rng = np.random.default_rng(0)
    arguments = random(rng, np.int8, 5, 3, 4, 16), random(rng, np.int8, 3, 4, 16), random(rng, np.float32, 3)
    compiled_and_checked(kernel, arguments, (0,))


@pytest.mark.parametrize(
    ("levels", "in_integers"),
    [
        ([-32, 0.25, 31.75, 1], True),
        ([0, 0.25, 32, 1], False),
        ([0, 0.1, 1, 2], False),
        ([0, 1, 2, np.nan], False),
    ],
)
def test_a_table_of_floats_is_summed_in_integers_only_if_that_is_exact(levels, in_integers):
    table, rng = np.array(levels, np.float32), np.random.default_rng(0)
    arguments = random(rng, np.uint8, 5, 64), random(rng, np.int8, 64)
    compiled = compiled_and_checked(lambda w, x: (table[w & 3] * x).sum(-1), arguments, (0,), NEON)
    assert ("sdot" in compiled._instructions) == in_integers


def test_blocks_that_a_reshape_groups_are_summed_in_one_contraction():
    def kernel(w, scales, x):
        dots = (w.astype(np.int32) * x).sum(-1).astype(np.float32)
        return (dots.reshape(len(w), -1, 4).sum(-1) * scales).sum(-1)

    rng = np.random.default_rng(0)
    arguments = random(rng, np.int8, 9, 8, 32), random(rng, np.float32, 9, 2), random(rng, np.int8, 8, 32)
    assert "blocks: 8" in compiled_and_checked(kernel, arguments, (0, 1)).explain()


def test_weights_in_groups_of_a_few_columns_fill_whole_panels():
    def kernel(w, x, bias):
        return np.einsum("gkc,k->gc", w, x, dtype=np.int32) + bias

    rng = np.random.default_rng(0)
    arguments = random(rng, np.int8, 9, 40, 8), random(rng, np.int8, 40), random(rng, np.int32, 8)
    assert "1 rows by 72 columns" in compiled_and_checked(kernel, arguments, (0,)).explain()


def test_a_table_of_three_levels_is_stored_in_two_bits_whatever_its_bias():
    rng = np.random.default_rng(0)
    grid = rng.integers(-1, 2, (256, 8), np.int8)

    def kernel(w, x):
        return grid[w].reshape(len(w), -1).astype(np.int32) @ x

    arguments = random(rng, np.uint8, 9, 8), random(rng, np.int8, 64)
    compiled = lw.jit(kernel).compile(lw.constant(arguments[0]), arguments[1], target="znver4")
    assert disagreement(compiled.emulate(lw.constant(arguments[0]), arguments[1]), kernel(*arguments)) is None
    assert "2 bits an element" in compiled.explain()


def test_three_factors_in_any_order_make_a_contraction():
    rng = np.random.default_rng(0)
    arguments = random(rng, np.float16, 9, 20), random(rng, np.int8, 17, 20), random(rng, np.float16, 20)

    def kernel(x, w, scale):  # of types so narrow that no order can overflow
        return (x[:, None].astype(np.float32) * w * scale).sum(-1)

    compiled = compiled_and_checked(kernel, arguments, (1,))
    assert "contraction, 9 rows by 17 columns" in compiled.explain()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_distances_between_every_two_rows_make_a_contraction(dtype):
    def distances(a, b):
        return ((a[:, None].astype(np.int32) - b) ** 2).sum(-1)

    rng = np.random.default_rng(0)
    compiled = compiled_and_checked(distances, (random(rng, dtype, 9, 40), random(rng, dtype, 17, 40)), (1,))
    assert "contraction, 9 rows by 17 columns" in compiled.explain()


def test_a_mean_that_is_asked_for_twice_is_summed_once():
    compiled = compiled_and_checked(kernels.layer_norm, INPUTS[kernels.layer_norm].make(3, 40))
    assert "3 passes" in compiled.explain()


def test_sums_along_different_axes_stay_apart():
    x = random(np.random.default_rng(0), np.float32, 9, 9)
    compiled_and_checked(lambda x: x * x.sum(0) - x * x.sum(1) + x * x.T.sum(1) + x * x.max(0), (x,))


@pytest.mark.parametrize("target", ["native", "sm_80"])
def test_blocks_that_straddle_a_concatenation(target):
    def kernel(x):
        blocks = np.concatenate([x[:, :100], x[:, 100:] >> 1], 1).reshape(len(x), -1, 40)
        return (blocks.sum(-1) ** 2).sum(-1), blocks.max(-1)

    x = random(np.random.default_rng(0), np.int8, 9, 200)
    assert disagreement(lw.jit(kernel).compile(x, target=target).emulate(x), kernel(x)) is None


@pytest.mark.parametrize("target", ["native", NEON])
def test_closely_spaced_elements_are_shuffled_without_reading_past_them(target):
    def kernel(pixels, x):
        return pixels[::3] + 1, np.stack([x[::2] * 2, -x[::2]], -1)

    rng = np.random.default_rng(0)
    arguments = (
        guarded(random(rng, np.uint8, 3 * 256 - 2), "end"),
        guarded(random(rng, np.float32, 255), "end"),
    )
    compiled = lw.jit(kernel).compile(*arguments, target=target)
    assert disagreement(compiled(*arguments), Reference(kernel, arguments)) is None
    assert "sve" in lw.Target(target).features or not re.search("gather|scatter", compiled._listing("llvm"))


@pytest.mark.parametrize(
    ("target", "shuffle"), [("alderlake", "vperm(ps|d)"), ("znver4", "vperm(ps|d)"), (NEON, "tbl")]
)
def test_a_table_of_any_sixteen_floats_keeps_its_indices_narrow(target, shuffle):
    rng = np.random.default_rng(0)
    levels, arguments = (
        random(rng, np.float32, 16),
        (random(rng, np.uint8, 37, 20), random(rng, np.float32, 20)),
    )
    compiled = compiled_and_checked(
        lambda w, x: levels[w >> 4] @ x + levels[w[:, 0] & 15], arguments, (0,), target
    )
    assert "4 bits an element" in compiled.explain()
    assert re.search(shuffle, compiled.asm)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@np.errstate(divide="ignore")
def test_an_infinite_level_that_no_weight_picks_stays_out_of_the_sum(dtype):
    rng, levels = np.random.default_rng(0), np.arange(16, dtype=dtype)
    arguments = random(rng, np.float32, 2, 33), random(rng, np.uint8, 20, 33) | 1
    compiled_and_checked(lambda x, w: x @ (1 / levels[w & 15].astype(np.float32)).T, arguments, (1,))
