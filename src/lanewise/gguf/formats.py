"""ggml's tensor types. Each block format is a dtype, and a function that unpacks an array of it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from ml_dtypes import bfloat16
from numpy import float16, float32, int8, uint8, uint16, uint32

from lanewise.gguf.blocks import CODEBOOKS, Array, Blocks, fields, joined, looked_up, planes, split

Unpack: TypeAlias = Callable[[Array], Blocks]


class Format(NamedTuple):
    name: str
    length: int  # weights in a block
    unpack: Unpack


_PLAIN = {
    0: float32,
    1: float16,
    24: int8,
    25: np.int16,
    26: np.int32,
    27: np.int64,
    28: np.float64,
    30: bfloat16,
}
DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(kind) for number, kind in _PLAIN.items()
}  # by ggml's number
FORMATS: dict[np.dtype[Any], Format] = {}

DOUBLED_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], int8)
IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], int8)


def block(number: int, length: int, **parts: Any) -> Callable[[Unpack], Unpack]:
    """A part that is a number is that many bytes."""

    def register(unpack: Unpack) -> Unpack:
        dtype = np.dtype(
            [(name, (uint8, kind) if isinstance(kind, int) else kind) for name, kind in parts.items()]
        )
        DTYPES[number], FORMATS[dtype] = dtype, Format(unpack.__name__.upper(), length, unpack)
        return unpack

    return register


def _signed(levels: Array, zero: int = 0) -> Array:
    return levels.astype(int8) - zero


def _five_bits(w: Array) -> Array:
    return split(planes(w["qs"], 4, 16) | fields(w["qh"], 1) << 4, 1, 32)


@block(2, 32, d=float16, qs=16)
def q4_0(w: Array) -> Blocks:
    return Blocks(_signed(split(planes(w["qs"], 4, 16), 1, 32), 8), w["d"])


@block(3, 32, d=float16, m=float16, qs=16)
def q4_1(w: Array) -> Blocks:
    return Blocks(split(planes(w["qs"], 4, 16), 1, 32), w["d"], minimum=-w["m"])


@block(6, 32, d=float16, qh=4, qs=16)
def q5_0(w: Array) -> Blocks:
    return Blocks(_signed(_five_bits(w), 16), w["d"])


@block(7, 32, d=float16, m=float16, qh=4, qs=16)
def q5_1(w: Array) -> Blocks:
    return Blocks(_five_bits(w), w["d"], minimum=-w["m"])


@block(8, 32, d=float16, qs=(int8, 32))
def q8_0(w: Array) -> Blocks:
    return Blocks(split(w["qs"], 1, 32), w["d"])


# K-quants: a block of 256 has integer scales for its sub-blocks.


@block(10, 256, scales=16, qs=64, d=float16, dmin=float16)
def q2_k(w: Array) -> Blocks:
    return Blocks(
        split(planes(w["qs"], 2, 32), 16, 16), w["d"], w["scales"] & 15, w["dmin"], w["scales"] >> 4
    )


@block(11, 256, hmask=32, qs=64, scales=12, d=float16)
def q3_k(w: Array) -> Blocks:
    levels = planes(w["qs"], 2, 32) | planes(w["hmask"], 1, 32) << 2
    subscales = planes(w["scales"][..., :8], 4, 8) | planes(w["scales"][..., 8:], 2, 4) << 4
    return Blocks(_signed(split(levels, 16, 16), 4), w["d"], _signed(subscales, 32))


def _with_minima(w: Array, levels: Array) -> Blocks:
    """The first four scales and minima have bytes of their own, whose spare bits complete the other four."""
    scales, minima, rest = np.split(w["scales"], 3, axis=-1)
    subscales, subminima = (
        np.concatenate([first & 63, low | first >> 6 << 4], axis=-1)
        for first, low in [(scales, rest & 15), (minima, rest >> 4)]
    )
    return Blocks(split(levels, 8, 32), w["d"], subscales, w["dmin"], subminima)


@block(12, 256, d=float16, dmin=float16, scales=12, qs=128)
def q4_k(w: Array) -> Blocks:
    return _with_minima(w, planes(w["qs"], 4, 32))


@block(13, 256, d=float16, dmin=float16, scales=12, qh=32, qs=128)
def q5_k(w: Array) -> Blocks:
    return _with_minima(w, planes(w["qs"], 4, 32) | planes(w["qh"], 1, 32) << 4)


@block(14, 256, ql=128, qh=64, scales=(int8, 16), d=float16)
def q6_k(w: Array) -> Blocks:
    levels = planes(w["ql"], 4, 64) | planes(w["qh"], 2, 32) << 4
    return Blocks(_signed(split(levels, 16, 16), 32), w["d"], w["scales"])


# I-quants: a few weights at a time come from a codebook.


def _with_parity(signs: Array) -> Array:
    """Seven bits, and an eighth that makes their count even."""
    return (signs | np.bitwise_count(signs) << 7).astype(uint8)


def _from_codebook(name: str, codes: Array, signs: Array, scale: Array, subscales: Array) -> Blocks:
    levels = joined(looked_up(CODEBOOKS[name], codes)) * (1 - 2 * fields(signs, 1).astype(int8))
    count = subscales.shape[-1]
    return Blocks(split(levels, count, 256 // count), scale, 2 * subscales.astype(uint8) + 1)


def _scaled(w: Array, factor: float) -> Array:
    return w["d"].astype(float32) * factor


@block(16, 256, d=float16, groups=(uint32, (8, 2)))
def iq2_xxs(w: Array) -> Blocks:
    codes, rest = fields(w["groups"][..., 0], 8), w["groups"][..., 1]
    return _from_codebook("IQ2_XXS", codes, _with_parity(fields(rest, 7)), _scaled(w, 1 / 8), rest >> 28)


@block(17, 256, d=float16, codes=(uint16, 32), scales=8)
def iq2_xs(w: Array) -> Blocks:
    codes, signs = w["codes"] & 511, _with_parity(w["codes"] >> 9)
    return _from_codebook("IQ2_XS", codes, signs, _scaled(w, 1 / 8), fields(w["scales"], 4))


@block(22, 256, d=float16, codes=32, signs=32, qh=8, scales=8)
def iq2_s(w: Array) -> Blocks:
    codes = w["codes"] | fields(w["qh"], 2).astype(uint16) << 8
    return _from_codebook("IQ2_S", codes, w["signs"], _scaled(w, 1 / 8), fields(w["scales"], 4))


@block(18, 256, d=float16, codes=64, groups=(uint32, 8))
def iq3_xxs(w: Array) -> Blocks:
    signs = _with_parity(fields(w["groups"], 7))
    return _from_codebook("IQ3_XXS", w["codes"], signs, _scaled(w, 1 / 4), w["groups"] >> 28)


@block(21, 256, d=float16, codes=64, qh=8, signs=32, scales=4)
def iq3_s(w: Array) -> Blocks:
    codes = w["codes"] | fields(w["qh"], 1).astype(uint16) << 8
    return _from_codebook("IQ3_S", codes, w["signs"], w["d"], fields(w["scales"], 4))


def _nudged(codes: Array, high: Array, is_lowered: Array) -> Array:
    """Ternary levels that are an eighth above or below, in eighths."""
    nudges = 1 - 2 * is_lowered.astype(int8)
    return joined(8 * looked_up(CODEBOOKS["IQ1"], codes | high.astype(uint16) << 8) + nudges[..., None])


@block(19, 256, d=float16, codes=32, qh=(uint16, 8))
def iq1_s(w: Array) -> Blocks:
    levels = _nudged(w["codes"], fields(w["qh"], 3, 4), np.repeat(w["qh"] >> 15, 4, axis=-1))
    return Blocks(split(levels, 8, 32), _scaled(w, 1 / 8), 2 * (w["qh"] >> 12 & 7) + 1)


@block(29, 256, codes=32, qh=16, scales=(uint16, 4))
def iq1_m(w: Array) -> Blocks:
    high, tops = fields(w["qh"], 4), w["scales"] >> 12
    scale = (tops[..., 0] | tops[..., 1] << 4 | tops[..., 2] << 8 | tops[..., 3] << 12).view(float16)
    levels = _nudged(w["codes"], high & 7, high >> 3)
    return Blocks(split(levels, 16, 16), scale.astype(float32) / 8, 2 * fields(w["scales"], 3, 4) + 1)


@block(20, 32, d=float16, codes=16)
def iq4_nl(w: Array) -> Blocks:
    return Blocks(looked_up(IQ4_LEVELS, split(planes(w["codes"], 4, 16), 1, 32)), w["d"])


@block(23, 256, d=float16, scales_h=2, scales_l=4, codes=128)
def iq4_xs(w: Array) -> Blocks:
    subscales = fields(w["scales_l"], 4) | fields(w["scales_h"], 2) << 4
    return Blocks(
        looked_up(IQ4_LEVELS, split(planes(w["codes"], 4, 16), 8, 32)), w["d"], _signed(subscales, 32)
    )


# Ternary weights.


def _trits(packed: Array, count: int) -> Array:
    """A byte is a fraction, whose digits in base 3 come to the top in turn."""
    return joined(
        (packed[..., None, :] * 3 ** np.arange(count, dtype=uint8)[:, None]).astype(uint16) * 3 >> 8
    )


@block(34, 256, qs=48, qh=4, d=float16)
def tq1_0(w: Array) -> Blocks:
    runs = _trits(w["qs"][..., :32], 5), _trits(w["qs"][..., 32:], 5), _trits(w["qh"], 4)
    return Blocks(_signed(split(np.concatenate(runs, axis=-1), 1, 256), 1), w["d"])


@block(35, 256, qs=64, d=float16)
def tq2_0(w: Array) -> Blocks:
    return Blocks(_signed(split(planes(w["qs"], 2, 32), 1, 256), 1), w["d"])


# 4-bit floats. Their levels are doubled to make integers, so their scales are halved.


@block(39, 32, e=uint8, codes=16)
def mxfp4(w: Array) -> Blocks:
    exponent = w["e"].astype(uint32)
    scale = np.where(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23).view(float32)
    return Blocks(looked_up(DOUBLED_E2M1, split(planes(w["codes"], 4, 16), 1, 32)), scale)


@block(40, 64, e4m3=4, codes=32)
def nvfp4(w: Array) -> Blocks:
    """Each 16 have a float scale of their own, and so count as a block. ggml takes NaN for 0."""
    code = joined(w["e4m3"]).astype(uint32)
    normal = ((code & 127) + (119 << 3) << 20).view(float32)
    scale = np.where(code == 127, 0, np.where(code & 120, normal, (code & 7).astype(float32) / 1024))
    return Blocks(
        looked_up(DOUBLED_E2M1, split(joined(planes(w["codes"], 4, 8)), 4 * w.shape[-1], 1, 16)), scale
    )
