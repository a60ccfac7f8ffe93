"""The unforeseen kernels, each beside the nearest vendor operator or, where there is none, a Numba loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import lanewise as lw
import unforeseen as kernels
from scoreboard import onnx_peers
from scoreboard import unforeseen_loops as loops
from scoreboard import unforeseen_vendors as vendors
from scoreboard.data import aligned, blocks
from scoreboard.host import Tier
from scoreboard.judge import judge
from scoreboard.limits import plain_read
from scoreboard.measure import Check, Contender, agrees, agrees_with
from scoreboard.report import Line
from scoreboard.rows import ORT, Race, Row, direct, ours, peer
from scoreboard.unforeseen_inputs import INPUTS
from workloads import Q4_0, Q8_0

VENDOR, NUMBA = 0.7, 1.0  # the ratios to reach


@dataclass(frozen=True)
class Unforeseen:
    kernel: Callable
    sizes: tuple[int, ...]
    ratio_to_reach: float
    peers: Callable[..., list[Contender]]  # from the kernel's arguments
    operations: int = 0  # A row without them counts the bytes of its first argument.

    @property
    def name(self) -> str:
        return f"{self.kernel.__name__} {'x'.join(map(str, self.sizes))}"

    def lines(self, tier: Tier, rounds: int) -> list[Line]:
        inputs = INPUTS[self.kernel]
        arguments = inputs.make(*self.sizes)
        expected = self.kernel(*arguments)
        spelling = ours(tier, self.kernel, *arguments, weights=inputs.weights)
        race = Race(
            self.operations or arguments[0].nbytes,
            "GOP/s" if self.operations else "GB/s",
            check=lambda actual: agrees_with(expected)(actual),
            ours=[replace(spelling, check=partial(agrees, expected=expected))],
            peers=self.peers(*arguments),
            limits=[] if self.operations else plain_read(tier.target, arguments[0]),
        )
        (line,) = judge(Row(self.name, self.ratio_to_reach, lambda _: race), tier, rounds)
        if line.failed:
            return [line]
        specs = [lw.Spec(a.shape, a.dtype, constant=at in inputs.weights) for at, a in enumerate(arguments)]
        reached = lw.jit(self.kernel, threads=1).compile(*specs, target=tier.target)._instructions
        return [replace(line, cells=line.cells | {"Instruction": ", ".join(reached) or "none"})]


def _within_one(expected: np.ndarray) -> Check:
    """For a peer that rounds a float where the kernel rounds an integer, or that divides roughly."""
    return lambda actual: np.abs(actual.astype(np.int32) - expected).max() <= 1


def _four_bit_product(m: int, n: int, k: int) -> list[Contender]:
    """No vendor has the other block formats, so they race Q4_0 with as many weights."""
    w, x = blocks(Q4_0, n, k // 32), blocks(Q8_0, m, k // 32)
    # Blocks as Q8_0's quantiser makes them, which the peer's own quantiser then reproduces exactly.
    x["qs"] = np.maximum(x["qs"], -127)
    x["qs"][..., 0] = 127
    check = agrees_with(kernels.q4_prefill(x, w))
    return [peer(f"{ORT} MatMulNBits on Q4_0", onnx_peers.matmul_nbits, w, x, check=check)]


def _block_gemv(kernel: Callable, n: int, k: int) -> Unforeseen:
    return Unforeseen(kernel, (n, k), VENDOR, lambda *_: _four_bit_product(1, n, k))


def _vendor(
    kernel: Callable, sizes: tuple[int, ...], name: str, prepare: Callable, operations: int = 0
) -> Unforeseen:
    return Unforeseen(kernel, sizes, VENDOR, lambda *arguments: [peer(name, prepare, *arguments)], operations)


def _loops(kernel: Callable, *arguments: np.ndarray) -> list[Contender]:
    """The Numba loops of the same name. Numba has no float16, so they get float32."""
    given = [each.astype(np.float32) if each.dtype == np.float16 else each for each in arguments]
    expected = kernel(*arguments)
    out, check = aligned(np.zeros_like(expected)), partial(agrees, expected=expected)
    return [peer("Numba", direct, getattr(loops, kernel.__name__), *given, out, check=check)]


def _numba(kernel: Callable, sizes: tuple[int, ...], operations: int = 0) -> Unforeseen:
    return Unforeseen(kernel, sizes, NUMBA, partial(_loops, kernel), operations)


def _weight_only(*arguments: np.ndarray) -> list[Contender]:
    return [
        peer(f"{ORT} MatMulNBits", vendors.onnx_weight_only, *arguments),
        *_loops(kernels.weight_only_gemv, *arguments),
    ]


def _pooling(x: np.ndarray) -> list[Contender]:
    return [peer("PyTorch", vendors.torch_max_pool, x), peer(ORT, vendors.onnx_max_pool, x)]


def _qgemm(*arguments: np.ndarray) -> list[Contender]:
    check = _within_one(kernels.requantized_linear(*arguments))
    return [
        peer(f"{ORT} QGemm u8 x s8", vendors.onnx_qgemm, *arguments, False, check=check),
        peer(f"{ORT} QGemm u8 x u8", vendors.onnx_qgemm, *arguments, True, check=check),
    ]


def _quantizer(x: np.ndarray) -> list[Contender]:
    return [peer("Numba", loops.quantize_q8_0, x, check=_within_one(kernels.quantize_q8_0(x)["qs"]))]


def _layer_norms(*arguments: np.ndarray) -> list[Contender]:
    return [
        peer(ORT, vendors.onnx_layer_norm, *arguments),
        peer("PyTorch", vendors.torch_layer_norm, *arguments),
    ]


def _average_pools(x: np.ndarray) -> list[Contender]:
    return [
        peer("PyTorch", vendors.torch_average_pool, x),
        peer(f"{ORT} GlobalAveragePool", vendors.onnx_average_pool, x),
        peer(f"{ORT} ReduceMean", vendors.onnx_spatial_mean, x),
    ]


def _quantized_convolutions(*arguments: np.ndarray) -> list[Contender]:
    check = _within_one(kernels.quantized_depthwise_conv(*arguments))
    return [
        peer("oneDNN qconv", vendors.onednn_quantized_depthwise, *arguments, check=check),
        peer(f"{ORT} QLinearConv", vendors.onnx_quantized_depthwise, *arguments, check=check),
    ]


def _kv_quantizer(x: np.ndarray) -> list[Contender]:
    is_close = _within_one(kernels.halves(kernels.quantize_kv_int4(x)["qs"]))
    return [peer("Numba", loops.quantize_kv_int4, x, check=lambda packed: is_close(kernels.halves(packed)))]


UNFORESEEN = (
    _block_gemv(kernels.q4_k_gemv, 4096, 4096),
    _block_gemv(kernels.q6_k_gemv, 4096, 4096),
    _block_gemv(kernels.mxfp4_gemv, 4096, 4096),
    _block_gemv(kernels.iq4_nl_gemv, 4096, 4096),
    _block_gemv(kernels.two_bit_gemv, 4096, 4096),
    Unforeseen(
        kernels.q4_prefill,
        (64, 1024, 2048),
        VENDOR,
        lambda *_: _four_bit_product(64, 1024, 2048),
        2 * 64 * 1024 * 2048,
    ),
    Unforeseen(kernels.weight_only_gemv, (2048, 2048), NUMBA, _weight_only),
    Unforeseen(kernels.requantized_linear, (128, 768, 768), VENDOR, _qgemm, 2 * 128 * 768 * 768),
    Unforeseen(kernels.quantize_q8_0, (32, 4096), NUMBA, _quantizer),
    _numba(kernels.hamming, (20_000, 128)),
    _numba(kernels.squared_distances, (20_000, 128)),
    _numba(kernels.cosine, (2000, 384)),
    _vendor(
        kernels.nearest_centroid,
        (4096, 256, 64),
        "oneDNN and NumPy's argmin",
        vendors.onednn_nearest_centroid,
        2 * 4096 * 256 * 64,
    ),
    _vendor(kernels.gated_mlp, (64, 1536, 576), "oneDNN", vendors.onednn_gated_mlp, 6 * 64 * 1536 * 576),
    _vendor(kernels.rotary, (128, 32, 128), ORT, vendors.onnx_rotary),
    Unforeseen(kernels.layer_norm, (512, 768), VENDOR, _layer_norms),
    _vendor(kernels.depthwise_conv, (56, 56, 128), "oneDNN", vendors.onednn_depthwise, 18 * 56 * 56 * 128),
    _block_gemv(kernels.q5_0_gemv, 4096, 4096),
    _numba(kernels.gptq_gemv, (2048, 2048)),
    _vendor(kernels.fp8_linear, (8, 2048, 2048), "oneDNN f32", vendors.onednn_widened, 2 * 8 * 2048 * 2048),
    _numba(kernels.binary_gemm, (64, 512, 1024), 2 * 64 * 512 * 1024),
    _numba(kernels.product_quantized_scan, (50_000, 16)),
    _vendor(
        kernels.embedding_bag,
        (256, 32, 10_000, 128),
        "FBGEMM",
        vendors.torch_embedding_bag,
        2 * 256 * 32 * 128,
    ),
    _vendor(
        kernels.cached_attention,
        (8, 4, 1024, 128),
        "PyTorch f32",
        vendors.torch_cached_attention,
        4 * 32 * 1024 * 128,
    ),
    _vendor(
        kernels.late_interaction,
        (64, 128, 32, 128),
        "PyTorch",
        vendors.torch_late_interaction,
        2 * 64 * 128 * 32 * 128,
    ),
    _vendor(kernels.cross_entropy, (32, 32_000), "PyTorch", vendors.torch_cross_entropy),
    Unforeseen(kernels.max_pool, (113, 113, 64), VENDOR, _pooling),
    _numba(kernels.normalize_image, (224, 224)),
    _numba(kernels.fir_filter, (48_000, 64), 2 * 48_000 * 64),
    _block_gemv(kernels.nf4_gemv, 4096, 4096),
    _vendor(kernels.greedy_token, (4, 128_256), "NumPy", partial(direct, kernels.greedy_token)),
    _block_gemv(kernels.q3_k_gemv, 4096, 4096),
    _block_gemv(kernels.nvfp4_gemv, 4096, 4096),
    Unforeseen(kernels.global_average_pool, (4, 2048), VENDOR, _average_pools),
    _numba(kernels.nv12_to_rgb, (720, 1280)),
    _numba(kernels.integer_softmax, (512, 512)),
    _numba(kernels.box_iou, (500, 1000), 13 * 500 * 1000),
    Unforeseen(
        kernels.quantized_depthwise_conv, (56, 56, 128), VENDOR, _quantized_convolutions, 18 * 56 * 56 * 128
    ),
    _numba(kernels.sq8_distances, (20_000, 128)),
    _numba(kernels.penalize_logits, (4, 128_256)),
    Unforeseen(kernels.quantize_kv_int4, (1024, 128), NUMBA, _kv_quantizer),
)
