"""Kernels that the planners weren't designed round, written as a user would write them."""

from statistics import NormalDist

import numpy as np
from ml_dtypes import float8_e4m3fn
from numpy.lib.stride_tricks import sliding_window_view

from workloads import Q8_0, nibbles

Q3_K = np.dtype([("hmask", np.uint8, 32), ("qs", np.uint8, 64), ("scales", np.uint8, 12), ("d", np.float16)])
Q4_K = np.dtype([("d", np.float16), ("dmin", np.float16), ("scales", np.uint8, 12), ("qs", np.uint8, 128)])
Q6_K = np.dtype([("ql", np.uint8, 128), ("qh", np.uint8, 64), ("scales", np.int8, 16), ("d", np.float16)])
Q8_K = np.dtype([("d", np.float32), ("qs", np.int8, 256), ("bsums", np.int16, 16)])
MXFP4 = np.dtype([("e", np.uint8), ("qs", np.uint8, 16)])
NVFP4 = np.dtype([("d", float8_e4m3fn, 4), ("qs", np.uint8, 32)])
Q5_0 = np.dtype([("d", np.float16), ("qh", np.uint8, 4), ("qs", np.uint8, 16)])
IQ4_NL = np.dtype([("d", np.float16), ("qs", np.uint8, 16)])
KV_INT4 = np.dtype([("scale", np.float16), ("low", np.float16), ("qs", np.uint8, 16)])

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)
# Quantiles of the normal distribution, as NF4's levels are: seven below zero and eight above.
_QUANTILES = [*np.linspace(0.0323, 0.5, 8), *np.linspace(0.5, 0.9677, 9)[1:]]
NF4_LEVELS = np.array([NormalDist(sigma=0.541).inv_cdf(share) for share in _QUANTILES], np.float32)
# 2**15 * exp(-x), for logits that are in sixteenths.
EXP_TABLE = np.rint(2**15 * np.exp(-np.arange(256) / 16)).astype(np.int32)


def halves(qs):
    return np.concatenate([qs & 15, qs >> 4], axis=-1)


def q4_k_gemv(w, x):
    """Q4_K [N,B] by Q8_K [B]. A block of 256 is eight of 32, each with a 6-bit scale and minimum."""
    first, second, third = np.split(w["scales"], 3, axis=-1)
    scales = np.concatenate([first & 63, (third & 15) | (first >> 6 << 4)], axis=-1)
    minima = np.concatenate([second & 63, (third >> 4) | (second >> 6 << 4)], axis=-1)
    quants = halves(w["qs"].reshape(*w.shape, 4, 32)).reshape(*w.shape, 8, 32)
    dots = np.einsum("nbsj,bsj->nbs", quants, x["qs"].reshape(-1, 8, 32), dtype=np.int32)
    sums = x["bsums"].reshape(-1, 8, 2).sum(-1, dtype=np.int32)
    scaled = (dots * scales).sum(-1).astype(np.float32) * w["d"]
    offsets = (sums * minima).sum(-1).astype(np.float32) * w["dmin"]
    return ((scaled - offsets) * x["d"]).sum(-1)


def q6_k_gemv(w, x):
    """Q6_K [N,B] by Q8_K [B]. Four bits of a weight are in one field, and two in another."""
    low = halves(w["ql"].reshape(*w.shape, 2, 64)).reshape(*w.shape, 2, 4, 32)
    high = w["qh"].reshape(*w.shape, 2, 1, 32) >> np.array([0, 2, 4, 6], np.uint8)[:, None] & 3
    quants = (low | high << 4).astype(np.int8).reshape(*w.shape, 16, 16) - 32
    dots = (quants.astype(np.int32) * x["qs"].reshape(-1, 16, 16)).sum(-1)
    return ((dots * w["scales"]).sum(-1).astype(np.float32) * w["d"] * x["d"]).sum(-1)


def mxfp4_gemv(w, x):
    """MXFP4 [N,B] by Q8_0 [B]: 4-bit floats, and a power of two for each 32."""
    dots = (E2M1[halves(w["qs"])] * x["qs"]).sum(-1)
    return (dots * np.exp2(w["e"].astype(np.float32) - 127) * x["d"]).sum(-1)


def iq4_nl_gemv(w, x):
    """IQ4_NL [N,B] by Q8_0 [B]: each nibble picks one of sixteen levels."""
    dots = np.einsum("nbj,bj->nb", IQ4_LEVELS[halves(w["qs"])], x["qs"], dtype=np.int32)
    return (dots.astype(np.float32) * w["d"] * x["d"]).sum(-1)


def two_bit_gemv(w, x, scale):
    """uint8 [N,K/4], with four neighbouring weights from -1 to 2 in a byte, by int8 [K]."""
    fields = np.stack([w >> shift & 3 for shift in (0, 2, 4, 6)], axis=-1).reshape(len(w), -1)
    return ((fields.astype(np.int32) - 1) @ x.astype(np.int32)).astype(np.float32) * scale


def q4_prefill(x, w):
    """Q8_0 [M,B] by Q4_0 [N,B]."""
    dots = np.einsum("mbj,nbj->mnb", x["qs"].astype(np.int32), nibbles(w))
    return (dots.astype(np.float32) * x["d"][:, None] * w["d"]).sum(-1)


def weight_only_gemv(w, x, scale):
    """int8 [N,K] with a scale for each row, by float32 [K]."""
    return (w.astype(np.float32) * scale[:, None]) @ x


def requantized_linear(x, w, bias, multiplier):
    """uint8 in and out, with no floats: `multiplier` is each column's scale times 2**40."""
    total = (x.astype(np.int32) - 128) @ w.astype(np.int32).T + bias
    scaled = (total.astype(np.int64) * multiplier + (1 << 39)) >> 40
    return np.clip(scaled + 128, 0, 255).astype(np.uint8)


def quantize_q8_0(x):
    values = x.reshape(-1, 32)
    scale = np.maximum(np.abs(values).max(-1), 1e-12) / 127
    blocks = np.empty(len(values), Q8_0)
    blocks["d"] = scale
    blocks["qs"] = np.rint(values / scale[:, None])
    return blocks


def hamming(codes, query):
    """Bits packed in uint8 [N,K] and [K]."""
    return np.bitwise_count(codes ^ query).sum(-1, dtype=np.int32)


def squared_distances(vectors, query):
    """uint8 [N,K] and [K]."""
    return ((vectors.astype(np.int32) - query) ** 2).sum(-1, dtype=np.int32)


def cosine(vectors, query):
    return vectors @ query / (np.linalg.norm(vectors, axis=-1) * np.linalg.norm(query))


def nearest_centroid(points, centroids):
    return ((centroids**2).sum(-1) - 2 * points @ centroids.T).argmin(-1)


def gated_mlp(x, gate, up, down):
    g = x @ gate.T
    return (g / (1 + np.exp(-g)) * (x @ up.T)) @ down.T


def rotary(x, cos, sin):
    """[S,H,D], with [S,D/2] tables. Each half of a head turns with the other."""
    first, second = np.split(x, 2, axis=-1)
    cos, sin = cos[:, None], sin[:, None]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def depthwise_conv(x, w):
    """[N,H,W,C] by [3,3,C], padded by 1."""
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2))
    return np.einsum("nhwcrs,rsc->nhwc", windows, w)


def q5_0_gemv(w, x):
    """Q5_0 [N,B] by Q8_0 [B]."""
    fifth = np.unpackbits(w["qh"], axis=-1, bitorder="little")
    dots = np.vecdot((halves(w["qs"]) | fifth << 4).astype(np.int32) - 16, x["qs"])
    return (dots.astype(np.float32) * w["d"] * x["d"]).sum(-1)


def gptq_gemv(w, zeros, scales, x):
    """int32 [K/8,N], eight weights in each, with [K/128,N] zero points and scales, by float32 [K]."""
    quants = (w[:, None] >> np.arange(0, 32, 4, dtype=np.int32)[:, None] & 15).reshape(len(scales), 128, -1)
    weights = (quants - zeros[:, None]).astype(np.float32) * scales[:, None]
    return x @ weights.reshape(len(x), -1)


def fp8_linear(x, w, scale):
    return x @ w.astype(np.float32).T * scale


def binary_gemm(a, b):
    """Weights and activations of 1 and -1, as the bits of uint64 [M,K] and [N,K]."""
    return 64 * a.shape[1] - 2 * np.bitwise_count(a[:, None] ^ b).sum(-1, dtype=np.int32)


def product_quantized_scan(codes, distances):
    """uint8 [N,S] codes, each of which picks one of its subspace's [S,256] distances."""
    return distances[np.arange(codes.shape[1]), codes].sum(-1)


def embedding_bag(ids, table, scales):
    """[B,L] rows of an int8 table."""
    return (table[ids] * scales[ids][..., None]).sum(1)


def cached_attention(k, v, k_scale, v_scale, q):
    """One token. Each group of [G,H,D] queries shares an int8 [G,S,D] cache, with [G,S] scales."""
    scores = q @ k.astype(np.float32).mT * k_scale[:, None] * q.shape[-1] ** -0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return (weights * v_scale[:, None]) @ v.astype(np.float32)


def late_interaction(documents, query):
    """Each of [Q,D] query tokens scores by its best match among a document's [N,T,D]."""
    return np.einsum("qd,ntd->nqt", query, documents).max(-1).sum(-1)


def cross_entropy(logits, labels):
    shifted = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1)) - np.take_along_axis(shifted, labels[:, None], -1)[:, 0]


def max_pool(x):
    """[N,H,W,C], in windows of 3 x 3 at a stride of 2."""
    return sliding_window_view(x, (3, 3), axis=(1, 2))[:, ::2, ::2].max((-2, -1))


def normalize_image(pixels, mean, deviation):
    """uint8 [H,W,3] to float32 [3,H,W]."""
    return ((pixels.astype(np.float32) / 255 - mean) / deviation).transpose(2, 0, 1)


def fir_filter(samples, taps):
    """int16 [N] and [T]."""
    return (sliding_window_view(samples, len(taps)).astype(np.int32) @ taps >> 15).astype(np.int16)


def nf4_gemv(w, largest, x):
    """uint8 [N,K/2], two levels in a byte, with the [N,K/64] largest magnitudes, by float32 [K]."""
    levels = NF4_LEVELS[np.stack([w >> 4, w & 15], axis=-1)].reshape(len(w), -1, 64)
    return (levels * largest[..., None]).reshape(len(w), -1) @ x


def greedy_token(logits):
    return logits.argmax(-1)


def q3_k_gemv(w, x):
    """Q3_K [N,B] by Q8_K [B]. Weights and 6-bit scales both keep their high bits apart from their low."""
    pairs = np.array([0, 2, 4, 6], np.uint8)[:, None]
    low = (w["qs"].reshape(*w.shape, 2, 1, 32) >> pairs & 3).reshape(*w.shape, 8, 32)
    high = w["hmask"][..., None, :] >> np.arange(8, dtype=np.uint8)[:, None] & 1
    quants = (low | high << 2).astype(np.int8).reshape(*w.shape, 16, 16) - 4
    scales_high = (w["scales"][..., None, 8:] >> pairs & 3).reshape(*w.shape, 16)
    scales = (halves(w["scales"][..., :8]) | scales_high << 4).astype(np.int8) - 32
    dots = (quants.astype(np.int32) * x["qs"].reshape(-1, 16, 16)).sum(-1)
    return ((dots * scales).sum(-1).astype(np.float32) * w["d"] * x["d"]).sum(-1)


def nvfp4_gemv(w, x):
    """NVFP4 [N,B] by Q8_0 [2B]: 4-bit floats, and an 8-bit float for each 16."""
    levels = E2M1[halves(w["qs"].reshape(*w.shape, 4, 8))].reshape(len(w), -1, 2, 16)
    dots = (levels * x["qs"].reshape(-1, 2, 16)).sum(-1)
    return ((dots * w["d"].astype(np.float32).reshape(dots.shape)).sum(-1) * x["d"]).sum(-1)


def global_average_pool(x):
    """[N,C,H,W]."""
    return x.mean((2, 3))


def nv12_to_rgb(luma, chroma):
    """uint8 [H,W], with a [H/2,W/2,2] U and V for every four pixels, to uint8 [H,W,3] by BT.601."""
    y = 298 * (luma.astype(np.int32) - 16) + 128
    uv = chroma.repeat(2, axis=0).repeat(2, axis=1).astype(np.int32) - 128
    u, v = uv[..., 0], uv[..., 1]
    rgb = np.stack([y + 409 * v, y - 100 * u - 208 * v, y + 516 * u], axis=-1)
    return np.clip(rgb >> 8, 0, 255).astype(np.uint8)


def integer_softmax(x):
    """int8 rows to uint8 shares of 255, with no floats."""
    weights = EXP_TABLE[x.max(-1, keepdims=True).astype(np.int32) - x]
    return (weights * 255 // weights.sum(-1, keepdims=True, dtype=np.int32)).astype(np.uint8)


def box_iou(a, b):
    """[N,4] by [M,4]. A box is its left, top, right and bottom."""
    area_a, area_b = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]) for box in (a, b))
    sides = np.maximum(np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]), 0)
    overlap = sides[..., 0] * sides[..., 1]
    return overlap / (area_a[:, None] + area_b - overlap)


def quantized_depthwise_conv(x, w, bias, scale):
    """uint8 [N,H,W,C] by int8 [3,3,C], padded by 1, to uint8. Both zero points are 128."""
    padded = np.pad(x.astype(np.int32) - 128, [(0, 0), (1, 1), (1, 1), (0, 0)])
    total = np.einsum("nhwcrs,rsc->nhwc", sliding_window_view(padded, (3, 3), axis=(1, 2)), w) + bias
    return np.clip(np.rint(total.astype(np.float32) * scale) + 128, 0, 255).astype(np.uint8)


def sq8_distances(codes, low, step, query):
    """uint8 [N,K], with a range for each dimension, and float32 [K]."""
    return ((low + codes * step - query) ** 2).sum(-1)


def penalize_logits(logits, seen, penalty, temperature, min_p):
    """[B,V] logits, a mask of the tokens that have been seen, and each sequence's [B,1] settings."""
    penalized = np.where(logits > 0, logits / penalty, logits * penalty)
    scaled = np.where(seen, penalized, logits) / temperature
    return np.where(scaled < scaled.max(-1, keepdims=True) + np.log(min_p), -np.inf, scaled)


def quantize_kv_int4(x):
    """Each 32 values become 16 levels from their minimum to their maximum."""
    values = x.reshape(-1, 32)
    low = values.min(-1)
    scale = np.maximum(values.max(-1) - low, 1e-12) / 15
    quants = np.rint((values - low[:, None]) / scale[:, None]).astype(np.uint8)
    blocks = np.empty(len(values), KV_INT4)
    blocks["scale"], blocks["low"] = scale, low
    blocks["qs"] = quants[:, 0::2] | quants[:, 1::2] << 4
    return blocks
