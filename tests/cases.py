"""Arguments for the benchmark kernels at any shape, and the targets that they are checked on."""

import numpy as np
from ml_dtypes import bfloat16

import lanewise as lw
import workloads

X86 = ["x86-64", "x86-64-v3", "x86-64-v3+avxvnni", "znver4", "graniterapids"]
ARM = ["cortex-a72", "neoverse-n1", "a64fx", "neoverse-v1", "neoverse-v2", "apple-m4"]


def random(rng, dtype, *shape):
    """Integers over their whole range, and floats round zero."""
    dtype = np.dtype(dtype)
    if dtype.names:
        blocks = np.empty(shape, dtype)
        for name in dtype.names:
            blocks[name] = random(rng, dtype[name].base, *shape, *dtype[name].shape)
        return blocks
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def _products(a, b):
    return lambda rng, m, n, k: (random(rng, a, m, k), random(rng, b, n, k))


def _rows(dtype):
    return lambda rng, m, n, k: (random(rng, dtype, m, k or 1),)


def _blocks(rng, m, n, k):
    return random(rng, workloads.Q4_0, n or 1, k // 4), random(rng, workloads.Q8_0, k // 4)


def _zero_point(rng, m, n, k):
    return random(rng, np.uint8, m, k), random(rng, np.uint8, m), random(rng, np.int8, n, k)


def _linear(rng, m, n, k):
    scale, bias = random(rng, np.float32, n) / np.float32(3e4), random(rng, np.float32, n)
    return random(rng, np.int8, m, k), random(rng, np.int8, n, k), scale, bias


def _norm(rng, m, n, k):
    return random(rng, np.float32, m, k or 1), random(rng, np.float32, k or 1)


def _bytes(rng, m, n, k):
    return random(rng, np.uint8, m * k), random(rng, np.uint8, m * k)


def _attention(dtype):
    return lambda rng, m, n, k: tuple(random(rng, dtype, 2, size, k // 4 + 1) for size in (m, n or 1, n or 1))


def _image(rng, m, n, k):
    channels = k // 8 + 1
    return random(rng, np.uint8, min(m, 2), m // 8 + 1, 5, channels), random(rng, np.int8, n, 3, 3, channels)


# name: the kernel, what makes its arguments from three sizes, and which of them is the weights
CASES = {
    "gemm": (workloads.gemm, _products(np.int8, np.int8), 1),
    "gemm_unsigned": (workloads.gemm, _products(np.uint8, np.int8), 1),
    "gemm_einsum": (workloads.gemm_einsum, _products(np.int8, np.int8), 1),
    "gemm_broadcast": (workloads.gemm_broadcast, _products(np.int8, np.int8), 1),
    "gemm_zero_point": (workloads.gemm_zero_point, _zero_point, 2),
    "gemm_float32": (workloads.gemm_float, _products(np.float32, np.float32), 1),
    "gemm_float16": (workloads.gemm_float, _products(np.float16, np.float16), 1),
    "gemm_bfloat16": (workloads.gemm_float, _products(bfloat16, bfloat16), 1),
    "linear_gelu": (workloads.linear_gelu, _linear, 1),
    "q4_gemv": (workloads.q4_gemv, _blocks, 0),
    "q4_gemv_summed": (workloads.q4_gemv_summed, _blocks, 0),
    "q4_gemv_dequantized": (workloads.q4_gemv_dequantized, _blocks, 0),
    "softmax": (workloads.softmax, _rows(np.float32), None),
    "softmax_float16": (workloads.softmax, _rows(np.float16), None),
    "softmax_half": (workloads.softmax_half, _rows(np.float16), None),
    "rms_norm": (workloads.rms_norm, _norm, 1),
    "quantize_rows": (workloads.quantize_rows, _rows(np.float32), None),
    "byte_sum": (workloads.byte_sum, lambda *sizes: _bytes(*sizes)[:1], None),
    "sum_abs_diff": (workloads.sum_abs_diff, _bytes, None),
    "attention": (workloads.attention, _attention(np.float32), None),
    "attention_bfloat16": (workloads.attention, _attention(bfloat16), None),
    "conv2d": (workloads.conv2d, _image, 1),
}


def arguments_for(name, shape):
    return CASES[name][1](np.random.default_rng(sum(shape)), *shape)


def specs_for(name, calls):
    """With constant weights, and a run-time size wherever the calls' shapes differ."""
    specs = []
    for place, versions in enumerate(zip(*calls, strict=True)):
        sizes = zip(*(version.shape for version in versions), strict=True)
        shape = [each[0] if len(set(each)) == 1 else "size_" + "_".join(map(str, each)) for each in sizes]
        specs.append(lw.Spec(tuple(shape), versions[0].dtype, constant=place == CASES[name][2]))
    return specs
