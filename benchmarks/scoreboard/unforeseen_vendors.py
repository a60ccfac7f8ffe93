"""The vendors' operators nearest to the unforeseen kernels. Each function returns the call to time."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from scoreboard import onnx_peers, torch_peers
from scoreboard.data import aligned, unsigned
from scoreboard.measure import Call

_linear = torch.ops.mkldnn._linear_pointwise.default


def _packed(weights: np.ndarray, rows: int) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(torch.from_numpy(weights), rows)


def onnx_weight_only(w: np.ndarray, x: np.ndarray, scale: np.ndarray) -> Call:
    """The activations stay floats, as ours do."""
    (n, k), block = w.shape, 128
    weights = [unsigned(w)[0].reshape(n, -1, block), np.repeat(scale[:, None], k // block, 1)]
    sizes = {"K": k, "N": n, "bits": 8, "block_size": block}
    return onnx_peers.operator("MatMulNBits", x, weights, scale, domain="com.microsoft", **sizes)


def onnx_qgemm(x: np.ndarray, w: np.ndarray, bias: np.ndarray, multiplier: np.ndarray, as_u8: bool) -> Call:
    weights, zero = unsigned(w) if as_u8 else (w, 0)
    one, middle = np.array(1, np.float32), np.array(128, np.uint8)
    scales, zeros = (multiplier / 2**40).astype(np.float32), np.full(len(w), zero, weights.dtype)
    constants = [one, middle, weights.T, scales, zeros, bias, one, middle]
    return onnx_peers.operator(
        "QGemm", x, constants, np.zeros((len(x), len(w)), np.uint8), domain="com.microsoft"
    )


def onnx_rotary(x: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> Call:
    flat, first_position = x.reshape(1, len(x), -1), np.zeros(1, np.int64)
    call = onnx_peers.operator(
        "RotaryEmbedding", flat, [first_position, cos, sin], flat, domain="com.microsoft"
    )
    return lambda: call().reshape(x.shape)


def onnx_layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Call:
    return onnx_peers.operator("LayerNormalization", x, [weight, bias], x, epsilon=1e-5)


def torch_layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Call:
    return partial(
        functional.layer_norm, torch.from_numpy(x), weight.shape, *map(torch.from_numpy, (weight, bias))
    )


def onednn_nearest_centroid(points: np.ndarray, centroids: np.ndarray) -> Call:
    rows, packed = torch.from_numpy(points), _packed(-2 * centroids, len(points))
    norms = torch.from_numpy((centroids**2).sum(-1))
    return lambda: _linear(rows, packed, norms, "none", [], "").numpy().argmin(-1)  # NumPy's is the faster


def onednn_gated_mlp(x: np.ndarray, *weights: np.ndarray) -> Call:
    rows, (gate, up, down) = torch.from_numpy(x), (_packed(weight, len(x)) for weight in weights)

    def call() -> torch.Tensor:
        gated = _linear(rows, gate, None, "swish", [], "")
        hidden = torch.ops.mkldnn._linear_pointwise.binary(rows, gated, up, None, "mul")
        return _linear(hidden, down, None, "none", [], "")

    return call


def onednn_depthwise(x: np.ndarray, w: np.ndarray) -> Call:
    images, filters = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(w).permute(2, 0, 1)[:, None]
    geometry = ([1, 1], [1, 1], [1, 1], x.shape[-1])  # padding, stride, dilation, groups
    packed = torch.ops.mkldnn._reorder_convolution_weight(filters.contiguous(), *geometry, list(images.shape))
    run = torch.ops.mkldnn._convolution_pointwise.default
    return lambda: run(images, packed, None, *geometry, "none", [], "").permute(0, 2, 3, 1)


def onednn_widened(x: np.ndarray, w: np.ndarray, scale: np.ndarray) -> Call:
    """On weights that were converted to float32 and scaled beforehand."""
    return torch_peers.linear(x, w.astype(np.float32) * scale[:, None])


def torch_embedding_bag(ids: np.ndarray, table: np.ndarray, scales: np.ndarray) -> Call:
    """A row of its table is unsigned bytes, then a scale and an offset."""
    affine = np.stack([scales, -128 * scales], -1).view(np.uint8)
    rows, flat = torch.from_numpy(np.hstack([unsigned(table)[0], affine])), torch.from_numpy(ids.ravel())
    starts = torch.arange(0, ids.size, ids.shape[1])
    return partial(torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default, rows, flat, starts)


def torch_cached_attention(
    k: np.ndarray, v: np.ndarray, k_scale: np.ndarray, v_scale: np.ndarray, q: np.ndarray
) -> Call:
    """On a cache that was converted to float32 beforehand."""
    return torch_peers.attention(q, aligned(k * k_scale[..., None]), aligned(v * v_scale[..., None]))


def torch_late_interaction(documents: np.ndarray, query: np.ndarray) -> Call:
    tokens, columns = torch.from_numpy(documents), torch.from_numpy(query).T
    return lambda: (tokens @ columns).amax(1).sum(-1)


def torch_cross_entropy(*arguments: np.ndarray) -> Call:
    return partial(functional.cross_entropy, *map(torch.from_numpy, arguments), reduction="none")


def torch_max_pool(x: np.ndarray) -> Call:
    images = torch.from_numpy(x).permute(0, 3, 1, 2)
    return lambda: functional.max_pool2d(images, 3, 2).permute(0, 2, 3, 1)


def onnx_max_pool(x: np.ndarray) -> Call:
    """It is given channels first, as it wants."""
    images = aligned(x.transpose(0, 3, 1, 2))
    call = onnx_peers.operator(
        "MaxPool", images, [], images[..., 2::2, 2::2], kernel_shape=[3, 3], strides=[2, 2]
    )
    return lambda: call().transpose(0, 2, 3, 1)


def torch_average_pool(x: np.ndarray) -> Call:
    return partial(torch.mean, torch.from_numpy(x), (2, 3), out=torch.empty(x.shape[:2]))


def onnx_average_pool(x: np.ndarray) -> Call:
    call = onnx_peers.operator("GlobalAveragePool", x, [], x[..., :1, :1])
    return lambda: call()[..., 0, 0]


def onnx_spatial_mean(x: np.ndarray) -> Call:
    return onnx_peers.operator("ReduceMean", x, [np.array([2, 3], np.int64)], x[..., 0, 0], keepdims=0)


def onednn_quantized_depthwise(x: np.ndarray, w: np.ndarray, bias: np.ndarray, scale: np.ndarray) -> Call:
    images, filters = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(w).permute(2, 0, 1)[:, None]
    geometry = ([1, 1], [1, 1], [1, 1], len(scale))  # stride, padding, dilation, groups
    scales, zeros = torch.from_numpy(scale), torch.zeros(len(scale), dtype=torch.int64)
    packed = torch.ops.onednn.qconv_prepack(
        filters.contiguous(), scales, 1.0, 128, *geometry, list(images.shape)
    )
    weights = (packed, scales, zeros, torch.from_numpy(bias) * scales)
    arguments = (images, 1.0, 128, *weights, *geometry, 1.0, 128, None, "none", [], "")
    run = torch.ops.onednn.qconv_pointwise.default
    return lambda: run(*arguments).permute(0, 2, 3, 1)


def onnx_quantized_depthwise(x: np.ndarray, w: np.ndarray, bias: np.ndarray, scale: np.ndarray) -> Call:
    """The form that takes channels last, which spares it two transposes."""
    one, middle = np.array(1, np.float32), np.array(128, np.uint8)
    filters, zeros = w.transpose(2, 0, 1)[:, None], np.zeros(len(scale), np.int8)
    constants = [one, middle, filters, scale, zeros, one, middle, bias]
    geometry = {"group": len(scale), "pads": [1] * 4, "channels_last": 1}
    return onnx_peers.operator("QLinearConv", x, constants, x, domain="com.microsoft", **geometry)
