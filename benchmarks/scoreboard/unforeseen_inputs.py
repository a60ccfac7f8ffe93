"""Arguments for the unforeseen kernels at any size. The tests use them too, so nothing here needs a peer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from ml_dtypes import float8_e4m3fn

import unforeseen as kernels
from scoreboard.data import aligned, blocks, floats, integers
from workloads import Q4_0, Q8_0

f32 = partial(floats, np.float32)


@dataclass(frozen=True)
class Inputs:
    make: Callable[..., tuple]
    weights: tuple[int, ...] = ()  # the positions of the arguments that are `lw.constant`


def _q8_k(count: int) -> np.ndarray:
    x = blocks(kernels.Q8_K, count)
    x["bsums"] = x["qs"].reshape(count, 16, 16).sum(-1)
    return x


def _super_blocks(dtype: np.dtype) -> Inputs:
    return Inputs(lambda n, k: (blocks(dtype, n, k // 256), _q8_k(k // 256)), (0,))


def _mxfp4(n: int, k: int) -> tuple:
    w = blocks(kernels.MXFP4, n, k // 32)
    w["e"] = 120 + w["e"] % 4
    return w, blocks(Q8_0, k // 32)


def _requantized(m: int, n: int, k: int) -> tuple:
    bias = integers(np.int16, n).astype(np.int32)
    multiplier = (1 << 27) + (integers(np.uint16, n).astype(np.int32) << 11)
    return integers(np.uint8, m, k), integers(np.int8, n, k), bias, multiplier


def _bytes(n: int, k: int) -> tuple:
    return integers(np.uint8, n, k), integers(np.uint8, k)


def _mlp(m: int, hidden: int, k: int) -> tuple:
    return aligned(f32(m, k) / k**0.5), f32(hidden, k), f32(hidden, k), f32(k, hidden)


def _gptq(n: int, k: int) -> tuple:
    zeros, scales = integers(np.uint8, k // 128, n) >> 4, floats(np.float16, k // 128, n)
    return integers(np.int32, k // 8, n), zeros, scales, f32(k)


def _indices(limit: int, *shape: int) -> np.ndarray:
    return integers(np.int64, *shape) % limit


def _bags(bags: int, length: int, rows: int, k: int) -> tuple:
    return _indices(rows, bags, length), integers(np.int8, rows, k), f32(rows)


def _cache(groups: int, heads: int, tokens: int, d: int) -> tuple:
    k, v = (integers(np.int8, groups, tokens, d) for _ in range(2))
    return k, v, f32(groups, tokens) / 100, f32(groups, tokens), f32(groups, heads, d)


def _nvfp4(n: int, k: int) -> tuple:
    w = np.empty((n, k // 64), kernels.NVFP4)
    w["d"], w["qs"] = np.abs(f32(*w.shape, 4)), integers(np.uint8, *w.shape, 32)
    return aligned(w), blocks(Q8_0, k // 32)


def _boxes(count: int) -> np.ndarray:
    centres, reaches = f32(count, 2), np.abs(f32(count, 2)) + 0.1
    return aligned(np.hstack([centres - reaches, centres + reaches]))


def _quantized_depthwise(h: int, w: int, c: int) -> tuple:
    bias, scale = integers(np.int16, c).astype(np.int32) >> 2, (1 + np.abs(f32(c))) / 1000
    return integers(np.uint8, 1, h, w, c), integers(np.int8, 3, 3, c), bias, scale


def _sampling(m: int, n: int) -> tuple:
    settings = (np.full((m, 1), value, np.float32) for value in (1.2, 0.8, 0.05))
    return f32(m, n), aligned(integers(np.uint8, m, n) < 8), *settings


INPUTS = {
    kernels.q4_k_gemv: _super_blocks(kernels.Q4_K),
    kernels.q6_k_gemv: _super_blocks(kernels.Q6_K),
    kernels.mxfp4_gemv: Inputs(_mxfp4, (0,)),
    kernels.iq4_nl_gemv: Inputs(
        lambda n, k: (blocks(kernels.IQ4_NL, n, k // 32), blocks(Q8_0, k // 32)), (0,)
    ),
    kernels.two_bit_gemv: Inputs(
        lambda n, k: (integers(np.uint8, n, k // 4), integers(np.int8, k), f32(n)), (0,)
    ),
    kernels.q4_prefill: Inputs(lambda m, n, k: (blocks(Q8_0, m, k // 32), blocks(Q4_0, n, k // 32)), (1,)),
    kernels.weight_only_gemv: Inputs(lambda n, k: (integers(np.int8, n, k), f32(k), f32(n)), (0, 2)),
    kernels.requantized_linear: Inputs(_requantized, (1, 2, 3)),
    kernels.quantize_q8_0: Inputs(lambda m, k: (f32(m, k),)),
    kernels.hamming: Inputs(_bytes, (0,)),
    kernels.squared_distances: Inputs(_bytes, (0,)),
    kernels.cosine: Inputs(lambda n, k: (f32(n, k), f32(k))),
    kernels.nearest_centroid: Inputs(lambda m, n, k: (f32(m, k), f32(n, k)), (1,)),
    kernels.gated_mlp: Inputs(_mlp, (1, 2, 3)),
    kernels.rotary: Inputs(lambda s, h, d: (f32(s, h, d), f32(s, d // 2), f32(s, d // 2))),
    kernels.layer_norm: Inputs(lambda m, k: (f32(m, k), f32(k), f32(k))),
    kernels.depthwise_conv: Inputs(lambda h, w, c: (f32(1, h, w, c), f32(3, 3, c)), (1,)),
    kernels.q5_0_gemv: Inputs(lambda n, k: (blocks(kernels.Q5_0, n, k // 32), blocks(Q8_0, k // 32)), (0,)),
    kernels.gptq_gemv: Inputs(_gptq, (0, 1, 2)),
    kernels.fp8_linear: Inputs(lambda m, n, k: (f32(m, k), floats(float8_e4m3fn, n, k), f32(n)), (1, 2)),
    kernels.binary_gemm: Inputs(
        lambda m, n, k: (integers(np.uint64, m, k // 64), integers(np.uint64, n, k // 64)), (1,)
    ),
    kernels.product_quantized_scan: Inputs(lambda n, s: (integers(np.uint8, n, s), f32(s, 256)), (0,)),
    kernels.embedding_bag: Inputs(_bags, (1, 2)),
    kernels.cached_attention: Inputs(_cache),
    kernels.late_interaction: Inputs(lambda n, t, q, d: (f32(n, t, d), f32(q, d))),
    kernels.cross_entropy: Inputs(lambda m, n: (f32(m, n), _indices(n, m))),
    kernels.max_pool: Inputs(lambda h, w, c: (f32(1, h, w, c),)),
    kernels.normalize_image: Inputs(lambda h, w: (integers(np.uint8, h, w, 3), f32(3), f32(3))),
    kernels.nf4_gemv: Inputs(lambda n, k: (integers(np.uint8, n, k // 2), f32(n, k // 64), f32(k)), (0, 1)),
    kernels.greedy_token: Inputs(lambda m, n: (f32(m, n),)),
    kernels.fir_filter: Inputs(lambda n, t: (integers(np.int16, n), integers(np.int16, t) >> 5)),
    kernels.q3_k_gemv: _super_blocks(kernels.Q3_K),
    kernels.nvfp4_gemv: Inputs(_nvfp4, (0,)),
    kernels.global_average_pool: Inputs(lambda n, c: (f32(n, c, 7, 7),)),
    kernels.nv12_to_rgb: Inputs(
        lambda h, w: (integers(np.uint8, h, w), integers(np.uint8, h // 2, w // 2, 2))
    ),
    kernels.integer_softmax: Inputs(lambda m, n: (integers(np.int8, m, n),)),
    kernels.box_iou: Inputs(lambda n, m: (_boxes(n), _boxes(m))),
    kernels.quantized_depthwise_conv: Inputs(_quantized_depthwise, (1, 2, 3)),
    kernels.sq8_distances: Inputs(
        lambda n, k: (integers(np.uint8, n, k), f32(k), f32(k) / 128, f32(k)), (0, 1, 2)
    ),
    kernels.penalize_logits: Inputs(_sampling),
    kernels.quantize_kv_int4: Inputs(lambda m, k: (f32(m, k),)),
}
