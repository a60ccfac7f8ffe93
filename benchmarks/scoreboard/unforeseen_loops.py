"""The unforeseen kernels that no vendor has, as careful Numba loops."""

from functools import partial

import numba
import numpy as np
from numba.extending import intrinsic

from scoreboard.data import aligned
from scoreboard.measure import Call
from scoreboard.numba_peers import njit
from unforeseen import EXP_TABLE


@intrinsic
def _popcount(_, word):
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


@njit
def hamming(codes, query, out):
    words, wanted = codes.view(np.uint64), query.view(np.uint64)
    for row in range(len(words)):
        total = np.uint64(0)
        for k in range(len(wanted)):
            total += _popcount(words[row, k] ^ wanted[k])
        out[row] = total
    return out


@njit
def squared_distances(vectors, query, out):
    for row in range(len(vectors)):
        total = np.int32(0)
        for k in range(len(query)):
            difference = np.int32(np.int32(vectors[row, k]) - np.int32(query[k]))
            total = np.int32(total + difference * difference)
        out[row] = total
    return out


@njit
def cosine(vectors, query, out):
    length = np.sqrt((query * query).sum())
    for row in range(len(vectors)):
        dot = squares = np.float32(0)
        for k in range(len(query)):
            dot += vectors[row, k] * query[k]
            squares += vectors[row, k] * vectors[row, k]
        out[row] = dot / (np.sqrt(squares) * length)
    return out


@njit
def weight_only_gemv(w, x, scale, out):
    for row in range(len(w)):
        total = np.float32(0)
        for k in range(len(x)):
            total += np.float32(w[row, k]) * x[k]
        out[row] = total * scale[row]
    return out


@njit
def _quantize(values, scales, quants):
    magnitudes = values.view(np.int32)  # LLVM vectorises an integer maximum, and they order as floats do
    largest = np.zeros(1, np.int32)
    as_float = largest.view(np.float32)
    size = values.shape[1]  # Given a literal 32, LLVM unrolls the loops and they run slower.
    for block in range(len(values)):
        top = np.int32(0)
        for j in range(size):
            top = max(top, np.int32(magnitudes[block, j] & 0x7FFFFFFF))
        largest[0] = top
        scale = scales[block] = max(as_float[0], np.float32(1e-12)) / np.float32(127)
        for j in range(size):
            quants[block, j] = np.int32(np.rint(values[block, j] / scale))
    return quants


def quantize_q8_0(x: np.ndarray) -> Call:
    """Numba has no float16, so this stores float32 scales, in an array of their own."""
    values = x.reshape(-1, 32)
    return partial(
        _quantize, values, np.zeros(len(values), np.float32), aligned(np.zeros(values.shape, np.int8))
    )


@njit
def gptq_gemv(w, zeros, scales, x, out):
    out[:] = 0
    sums = np.empty_like(out)
    for group in range(len(scales)):
        sums[:] = 0
        for row in range(16 * group, 16 * group + 16):
            words, inputs = w[row], x[8 * row : 8 * row + 8]
            for n in range(len(out)):
                total = sums[n]
                for field in range(8):
                    total += np.float32(np.int32(words[n] >> 4 * field & 15)) * inputs[field]
                sums[n] = total
        inputs_total = x[128 * group : 128 * group + 128].sum()
        for n in range(len(out)):
            out[n] += (sums[n] - np.float32(zeros[group, n]) * inputs_total) * scales[group, n]
    return out


@njit
def binary_gemm(a, b, out):
    for m in range(len(a)):
        for n in range(len(b)):
            total = np.uint64(0)
            for k in range(a.shape[1]):
                total += _popcount(a[m, k] ^ b[n, k])
            out[m, n] = 64 * a.shape[1] - 2 * np.int64(total)
    return out


@njit
def product_quantized_scan(codes, distances, out):
    for row in range(len(codes)):
        total = np.float32(0)
        for subspace in range(codes.shape[1]):
            total += distances[subspace, codes[row, subspace]]
        out[row] = total
    return out


@njit
def normalize_image(pixels, mean, deviation, out):
    flat, (red, green, blue) = pixels.ravel(), (out[0].ravel(), out[1].ravel(), out[2].ravel())
    (r, g, b), (r0, g0, b0) = np.float32(1 / 255) / deviation, mean / deviation
    for at in range(len(red)):
        red[at] = np.float32(flat[3 * at]) * r - r0
        green[at] = np.float32(flat[3 * at + 1]) * g - g0
        blue[at] = np.float32(flat[3 * at + 2]) * b - b0
    return out


@njit
def fir_filter(samples, taps, out):
    for at in range(len(out)):
        window, total = samples[at : at + len(taps)], np.int32(0)
        for tap in range(len(taps)):
            total = np.int32(total + np.int32(window[tap]) * np.int32(taps[tap]))
        out[at] = total >> 15
    return out


@njit
def _to_byte(fixed_point):
    return np.uint8(min(max(np.int32(np.int32(fixed_point) >> 8), np.int32(0)), np.int32(255)))


@njit
def nv12_to_rgb(luma, chroma, out):
    for row in range(len(luma)):
        ys, uvs, rgb = luma[row], chroma[row // 2].ravel(), out[row].ravel()
        for pair in range(len(ys) // 2):
            u, v = np.int32(uvs[2 * pair]) - 128, np.int32(uvs[2 * pair + 1]) - 128
            for side in range(2):
                at = 2 * pair + side
                y = 298 * (np.int32(ys[at]) - 16) + 128
                rgb[3 * at] = _to_byte(y + 409 * v)
                rgb[3 * at + 1] = _to_byte(y - 100 * u - 208 * v)
                rgb[3 * at + 2] = _to_byte(y + 516 * u)
    return out


@njit
def integer_softmax(x, out):
    weights = np.empty(x.shape[1], np.int32)
    for row in range(len(x)):
        top, total = np.int8(-128), np.int32(0)
        for k in range(len(weights)):
            top = max(top, x[row, k])
        for k in range(len(weights)):
            weights[k] = EXP_TABLE[np.uint8(top - x[row, k])]
            total = np.int32(total + weights[k])
        share = 255 / total  # Integer division has no vectors, and in float64 this is exact.
        for k in range(len(weights)):
            out[row, k] = np.int32(weights[k] * share + 2.0**-32)
    return out


@njit
def box_iou(a, b, out):
    lefts, tops, rights, bottoms = b[:, 0].copy(), b[:, 1].copy(), b[:, 2].copy(), b[:, 3].copy()
    areas = (rights - lefts) * (bottoms - tops)
    for n in range(len(a)):
        left, top, right, bottom = a[n, 0], a[n, 1], a[n, 2], a[n, 3]
        area = (right - left) * (bottom - top)
        for m in range(len(b)):
            width = max(min(right, rights[m]) - max(left, lefts[m]), np.float32(0))
            height = max(min(bottom, bottoms[m]) - max(top, tops[m]), np.float32(0))
            out[n, m] = width * height / (area + areas[m] - width * height)
    return out


@njit
def sq8_distances(codes, low, step, query, out):
    offsets = low - query
    for row in range(len(codes)):
        total = np.float32(0)
        for k in range(len(query)):
            difference = np.float32(codes[row, k]) * step[k] + offsets[k]
            total += difference * difference
        out[row] = total
    return out


@njit
def _ordered(bits):
    """A float's bits to an integer that orders as it does, and back. LLVM vectorises only their maximum."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@numba.njit(fastmath={"arcp", "contract", "reassoc"}, error_model="numpy")  # The rest rule out infinities.
def penalize_logits(logits, seen, penalty, temperature, min_p, out):
    for row in range(len(logits)):
        scaled, cooling = out[row], np.float32(1) / temperature[row, 0]
        if_positive, if_negative = cooling / penalty[row, 0], cooling * penalty[row, 0]
        top = np.int32(-(2**31))
        for k in range(len(scaled)):
            logit = logits[row, k]
            if_seen = if_positive if logit > 0 else if_negative
            value = scaled[k] = logit * (if_seen if seen[row, k] else cooling)
            top = max(top, _ordered(np.float32(value).view(np.int32)))
        threshold = np.int32(_ordered(top)).view(np.float32) + np.log(min_p[row, 0])
        for k in range(len(scaled)):
            scaled[k] = np.float32(-np.inf) if scaled[k] < threshold else scaled[k]
    return out


@njit
def _quantize_int4(values, scales, lows, packed):
    groups, size = values.shape
    highs, quants = np.empty_like(lows), np.empty(values.shape, np.uint8)
    bits, low_bits, high_bits = values.view(np.int32), lows.view(np.int32), highs.view(np.int32)
    for group in range(groups):
        bottom, top = np.int32(2**31 - 1), np.int32(-(2**31))
        for j in range(size):
            key = _ordered(bits[group, j])
            bottom, top = min(bottom, key), max(top, key)
        low_bits[group], high_bits[group] = _ordered(bottom), _ordered(top)
    for group in range(groups):
        scales[group] = max(highs[group] - lows[group], np.float32(1e-12)) / np.float32(15)
    for group in range(groups):
        low, inverse = lows[group], np.float32(1) / scales[group]
        for j in range(size):
            quants[group, j] = np.int32(np.rint((values[group, j] - low) * inverse))
    pairs, flat = quants.ravel().view(np.uint16), packed.ravel()
    for at in range(len(flat)):
        flat[at] = pairs[at] | pairs[at] >> 4
    return packed


def quantize_kv_int4(x: np.ndarray) -> Call:
    """Numba has no float16, so the scales and minima are float32, in arrays of their own."""
    values = x.reshape(-1, 32)
    scales, lows = np.zeros((2, len(values)), np.float32)
    return partial(_quantize_int4, values, scales, lows, aligned(np.zeros((len(values), 16), np.uint8)))
