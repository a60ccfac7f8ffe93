"""The timed workloads: their inputs, their peers, their limits and the ratios to reach."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from ml_dtypes import bfloat16

import lanewise as lw
import minilm
import workloads
from scoreboard import numba_peers, onnx_peers, torch_peers
from scoreboard.data import aligned, blocks, floats, integers
from scoreboard.host import Tier
from scoreboard.limits import peak_rates, plain_read
from scoreboard.measure import TOLERANCES, Call, Check, Contender, agrees_with

ORT = onnx_peers.LIBRARY


@dataclass
class Race:
    """One computation, as each spelling in lanewise and each peer does it. `work` counts in `unit`."""

    work: float
    unit: str
    check: Check
    ours: list[Contender]
    peers: list[Contender]
    limits: list[Contender] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    name: str
    ratio_to_reach: float | None
    race: Callable[[Tier], Race]
    on_amx: float | None = None  # the ratio to reach there, if it differs


def peer(name: str, prepare: Callable[..., Call], *arguments, check: Check | None = None) -> Contender:
    return Contender(name, partial(prepare, *arguments), check)


def direct(function: Callable, *arguments) -> Call:
    """The `prepare` of a peer that needs no preparation."""
    return partial(function, *arguments)


def ours(tier: Tier, function: Callable, *arguments, weights: tuple[int, ...] = ()) -> Contender:
    """`function` under `lw.jit`. `weights` are the positions of the arguments that are `lw.constant`."""

    def prepare() -> Call:
        kernel = lw.jit(function, target=tier.target, threads=1)
        given = [lw.constant(value) if at in weights else value for at, value in enumerate(arguments)]
        first = kernel(*given)
        if np.ndim(first) == 0:
            return partial(kernel, *given)
        return partial(kernel, *given, out=aligned(np.zeros_like(first)))

    return Contender(function.__name__, prepare)


def exact_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`workloads.gemm` through float64, which holds these sums exactly and is many times faster."""
    left = a.astype(np.float64)
    return np.hstack([left @ rows.astype(np.float64).T for rows in np.array_split(b, 16)]).astype(np.int32)


def integer_peers(a: np.ndarray, b: np.ndarray) -> list[Contender]:
    peers = [
        peer("oneDNN qlinear", torch_peers.qlinear, a, b),
        peer(f"{ORT} MatMulInteger u8 x s8", onnx_peers.matmul_integer, a, b),
        peer(f"{ORT} MatMulInteger u8 x u8", onnx_peers.matmul_integer, a, b, True),
        peer("Numba", direct, numba_peers.gemm, a, b, integers(np.int32, len(a), len(b))),
    ]
    if a.dtype == np.int8:
        peers.append(peer("PyTorch _int_mm", torch_peers.int_mm, a, b))
    return peers


def gemm(dtype: type, m: int, n: int, k: int, tier: Tier) -> Race:
    a, b = integers(dtype, m, k), integers(np.int8, n, k)
    spellings = [ours(tier, workloads.gemm, a, b, weights=(1,))]
    if dtype is np.int8:
        others = (workloads.gemm_einsum, workloads.gemm_broadcast)
        spellings += [ours(tier, function, a, b, weights=(1,)) for function in others]
    else:
        zero = integers(np.uint8, m)
        expected = exact_product(a.astype(np.int32) - zero[:, None], b)
        zero_point = ours(tier, workloads.gemm_zero_point, a, zero, b, weights=(2,))
        spellings.append(replace(zero_point, check=agrees_with(expected)))
    work, check = 2 * m * n * k, agrees_with(exact_product(a, b))
    return Race(work, "GOP/s", check, spellings, integer_peers(a, b), peak_rates(tier.target, "int8", work))


def gemv(n: int, k: int, tier: Tier) -> Race:
    a, b = integers(np.int8, 1, k), integers(np.int8, n, k)
    spellings, check = [ours(tier, workloads.gemm, a, b, weights=(1,))], agrees_with(exact_product(a, b))
    return Race(b.nbytes, "GB/s", check, spellings, integer_peers(a, b), plain_read(tier.target, b))


def q4_gemv(n: int, k: int, tier: Tier) -> Race:
    w, x = blocks(workloads.Q4_0, n, k // 32), blocks(workloads.Q8_0, k // 32)
    # Blocks as Q8_0's quantiser makes them, which the peer's own quantiser then reproduces exactly.
    x["qs"] = np.maximum(x["qs"], -127)
    x["qs"][:, 0] = 127
    functions = (workloads.q4_gemv, workloads.q4_gemv_summed, workloads.q4_gemv_dequantized)
    spellings = [ours(tier, function, w, x, weights=(0,)) for function in functions]
    peers = [peer(f"{ORT} MatMulNBits", onnx_peers.matmul_nbits, w, x)]
    check = agrees_with(workloads.q4_gemv(w, x))
    return Race(w.nbytes, "GB/s", check, spellings, peers, plain_read(tier.target, w))


def gemm_float(dtype: type, size: int, tier: Tier) -> Race:
    a, b = floats(dtype, size, size), floats(dtype, size, size)
    wide_a, wide_b = aligned(a.astype(np.float32)), aligned(b.astype(np.float32))
    peers = [
        peer("oneDNN f32", torch_peers.linear, wide_a, wide_b),
        peer(f"{ORT} MatMul f32", onnx_peers.matmul, wide_a, wide_b),
        peer("NumPy matmul f32", direct, np.matmul, wide_a, wide_b.T, aligned(wide_a)),
    ]
    if dtype is bfloat16:
        peers.append(peer("oneDNN bf16", torch_peers.linear, a, b))
    work, check = 2 * size**3, agrees_with(workloads.gemm_float(a, b))
    limits = peak_rates(tier.target, "bf16" if dtype is bfloat16 else "f32", work)
    return Race(work, "GOP/s", check, [ours(tier, workloads.gemm_float, a, b, weights=(1,))], peers, limits)


def linear_gelu(m: int, n: int, k: int, tier: Tier) -> Race:
    x, w, bias = integers(np.int8, m, k), integers(np.int8, n, k), floats(np.float32, n)
    scale = aligned(1e-5 + 1e-6 * floats(np.float32, n))
    expected = workloads.linear_gelu(x, w, scale, bias)
    roughly = agrees_with(expected, 1e-3)  # The two forms of GELU differ by this much.
    peers = [
        peer("oneDNN qlinear with tanh GELU", torch_peers.qlinear, x, w, scale, bias, "tanh"),
        peer("oneDNN qlinear with erf GELU", torch_peers.qlinear, x, w, scale, bias, "none", check=roughly),
    ]
    if tier.saturates_int8_peers:
        name, check = f"{ORT} MatMulInteger u8 x u8, without GELU", agrees_with(exact_product(x, w))
        peers.append(peer(name, onnx_peers.matmul_integer, x, w, True, check=check))
    spellings, work = [ours(tier, workloads.linear_gelu, x, w, scale, bias, weights=(1,))], 2 * m * n * k
    return Race(work, "GOP/s", agrees_with(expected), spellings, peers, peak_rates(tier.target, "int8", work))


def softmax(dtype: type, rows: int, columns: int, tier: Tier) -> Race:
    x = floats(dtype, rows, columns)
    peers = [peer("PyTorch", torch_peers.softmax, x), peer(ORT, onnx_peers.softmax, x)]
    if dtype is np.float32:
        peers.append(peer("Numba", direct, numba_peers.softmax, x, aligned(x)))
    spellings, limits = [ours(tier, workloads.softmax, x)], plain_read(tier.target, x, aligned(x))
    return Race(2 * x.nbytes, "GB/s", agrees_with(workloads.softmax(x)), spellings, peers, limits)


def rms_norm(rows: int, columns: int, tier: Tier) -> Race:
    x, weight = floats(np.float32, rows, columns), floats(np.float32, columns)
    peers = [
        peer("Numba", direct, numba_peers.rms_norm, x, weight, aligned(x)),
        peer("PyTorch", torch_peers.rms_norm, x, weight),
        peer(ORT, onnx_peers.rms_norm, x, weight),
    ]
    spellings, limits = [ours(tier, workloads.rms_norm, x, weight)], plain_read(tier.target, x, aligned(x))
    return Race(2 * x.nbytes, "GB/s", agrees_with(workloads.rms_norm(x, weight)), spellings, peers, limits)


def byte_reduction(function: Callable, operands: int, size: int, tier: Tier) -> Race:
    arrays = [integers(np.uint8, size) for _ in range(operands)]
    peers = [
        peer("Numba", direct, getattr(numba_peers, function.__name__), *arrays),
        peer("NumPy", direct, function, *arrays),
    ]
    spellings, limits = [ours(tier, function, *arrays)], plain_read(tier.target, *arrays)
    return Race(operands * size, "GB/s", agrees_with(function(*arrays)), spellings, peers, limits)


def attention(dtype: type, heads: int, tokens: int, depth: int, tier: Tier) -> Race:
    qkv = [floats(dtype, heads, tokens, depth) for _ in range(3)]
    peers = [peer("PyTorch f32", torch_peers.attention, *(array.astype(np.float32) for array in qkv))]
    if dtype is bfloat16:
        peers.append(peer("PyTorch bf16", torch_peers.attention, *qkv))
    check = agrees_with(workloads.attention(*qkv), TOLERANCES[np.dtype(dtype)])
    return Race(4 * heads * tokens**2 * depth, "GOP/s", check, [ours(tier, workloads.attention, *qkv)], peers)


def conv2d(side: int, channels: int, tier: Tier) -> Race:
    x, w = integers(np.uint8, 1, side, side, channels), integers(np.int8, channels, 3, 3, channels)
    peers = [
        peer("oneDNN qconv", torch_peers.qconv, x, w),
        peer("oneDNN f32", torch_peers.float_conv, x, w),
        peer(f"{ORT} ConvInteger u8 x u8", onnx_peers.conv_integer, x, w),
    ]
    spellings = [ours(tier, workloads.conv2d, x, w, weights=(1,))]
    return Race(2 * side**2 * w.size, "GOP/s", agrees_with(workloads.conv2d(x, w)), spellings, peers)


def sentence_embeddings(texts: int, tokens: int, tier: Tier) -> Race:
    lines = [line.text for line in minilm.read_lines(minilm.SAMPLE)]
    passages = [" ".join(lines[start::texts]) for start in range(texts)]
    ids, mask = minilm.padded([ids[:tokens] for ids in minilm.tokenize(passages)])
    expected = onnx_peers.minilm("model.onnx", ids, mask)()

    def close_to_float32(actual: np.ndarray) -> bool:
        lengths = np.linalg.norm(actual, axis=-1) * np.linalg.norm(expected, axis=-1)
        return (np.vecdot(actual, expected) / lengths).mean() >= 0.97

    def prepare() -> Call:
        return partial(minilm.Encoder(target=tier.target, threads=1), ids, mask)

    peers = [
        peer(f"{ORT} int8", onnx_peers.minilm, "model_quantized.onnx", ids, mask),
        peer(f"{ORT} f32", onnx_peers.minilm, "model.onnx", ids, mask),
    ]
    return Race(ids.size, "tokens/s", close_to_float32, [Contender("minilm", prepare)], peers)


ROWS = (
    Row("gemm int8 1024^3", 1.0, partial(gemm, np.int8, 1024, 1024, 1024), on_amx=1.1),
    Row("gemm uint8 1024^3", 1.0, partial(gemm, np.uint8, 1024, 1024, 1024), on_amx=1.1),
    Row("gemm int8 128x3072x768", 1.0, partial(gemm, np.int8, 128, 3072, 768), on_amx=1.1),
    Row("gemm uint8 128x3072x768", 1.0, partial(gemm, np.uint8, 128, 3072, 768), on_amx=1.1),
    Row("gemv int8 1x4096x4096", 1.25, partial(gemv, 4096, 4096)),
    Row("gemv int8 1x100000x768", 1.3, partial(gemv, 100_000, 768)),
    Row("q4_gemv 4096x4096", 1.7, partial(q4_gemv, 4096, 4096)),
    Row("gemm_float bf16 1024^3", 0.95, partial(gemm_float, bfloat16, 1024), on_amx=1.0),
    Row("gemm_float f32 1024^3", 1.0, partial(gemm_float, np.float32, 1024)),
    Row("linear_gelu 128x3072x768", 1.0, partial(linear_gelu, 128, 3072, 768), on_amx=1.1),
    Row("softmax f32 1024x4096", 1.2, partial(softmax, np.float32, 1024, 4096)),
    Row("softmax f16 1024x4096", 2.5, partial(softmax, np.float16, 1024, 4096)),
    Row("rms_norm f32 1024x4096", 1.1, partial(rms_norm, 1024, 4096)),
    Row("byte_sum 256 KB", 1.5, partial(byte_reduction, workloads.byte_sum, 1, 256 << 10)),
    Row("sum_abs_diff 2 x 256 KB", 1.4, partial(byte_reduction, workloads.sum_abs_diff, 2, 256 << 10)),
    Row("attention bf16 12x512x64", 1.0, partial(attention, bfloat16, 12, 512, 64)),
    Row("attention f32 12x512x64", 1.0, partial(attention, np.float32, 12, 512, 64)),
    Row("conv2d 1x56x56x64 to 64", 0.9, partial(conv2d, 56, 64)),
    Row("minilm int8 8x128 tokens", 1.3, partial(sentence_embeddings, 8, 128)),
)
