"""A GGUF tensor's values, and products with it. Both are plain NumPy."""

import numpy as np
from numpy import float32, int8, int32

from lanewise.errors import ArgumentError, ShapeError
from lanewise.gguf.blocks import Array, Blocks, split
from lanewise.gguf.formats import FORMATS

LEAST_MAGNITUDE = 1e-30  # that a block of activations is taken to have, so that its scale isn't 0


def dequantize(w: Array) -> Array:
    """Its weights, as float32. A quantised tensor's last axis grows from blocks to weights."""
    if w.dtype.names is None:
        return w.astype(float32)
    blocks = _unpacked(w)
    values = _for_sub_blocks(blocks.scale, blocks.subscales) * blocks.levels.astype(float32)
    if blocks.minimum is not None:
        values = values - _for_sub_blocks(blocks.minimum, blocks.subminima)
    return values.reshape(*w.shape[:-1], w.shape[-1] * FORMATS[w.dtype].length)


def matmul(x: Array, w: Array) -> Array:
    """`x @ dequantize(w).mT`, as float32. For quantised weights, each block of `x` is rounded to 8 bits.

    That is how llama.cpp multiplies, and it lets the sums be of integers.
    """
    if w.ndim < 2 or x.ndim < 1:
        raise ShapeError(
            f"matmul takes rows and a matrix, or stacks of them, not {x.ndim} and {w.ndim} axes."
        )
    if w.dtype.names is None:
        return x.astype(float32) @ dequantize(w).mT
    if x.ndim == 1:
        return matmul(x[None], w)[..., 0, :]
    blocks = _unpacked(w)
    count, parts, length = blocks.levels.shape[-3:]
    if x.shape[-1] != count * parts * length:
        raise ShapeError(f"The weights take rows of {count * parts * length}, not of {x.shape[-1]}.")
    x = split(x.astype(float32), count, parts * length)
    step = np.maximum(np.abs(x).max(-1), LEAST_MAGNITUDE) / 127
    levels = split(np.rint(x / step[..., None]).astype(int8), parts, length).astype(int32)
    dots = np.einsum("...mbsj,...nbsj->...mnbs", levels, blocks.levels.astype(int32))
    total = _scaled(dots, blocks.scale, blocks.subscales)
    if blocks.minimum is not None:
        total = total - _scaled(
            levels.sum(-1, dtype=int32)[..., None, :, :], blocks.minimum, blocks.subminima
        )
    return (total * step[..., None, :]).sum(-1)


def _unpacked(w: Array) -> Blocks:
    if w.dtype not in FORMATS:
        raise ArgumentError(f"{w.dtype} isn't one of GGUF's block formats, as lanewise.gguf.load gives them.")
    if w.ndim == 0:
        raise ShapeError("A quantised tensor needs an axis of blocks.")
    return FORMATS[w.dtype].unpack(w)


def _for_sub_blocks(factor: Array, subfactors: Array | None) -> Array:
    factor = factor.astype(float32)[..., None]
    return (factor if subfactors is None else factor * subfactors.astype(float32))[..., None]


def _scaled(sums: Array, factor: Array, subfactors: Array | None) -> Array:
    """From [..., m, n, blocks, sub-blocks], without that last axis."""
    sums = (
        sums[..., 0] if subfactors is None else (sums * subfactors[..., None, :, :, :]).sum(-1, dtype=int32)
    )
    return sums.astype(float32) * factor.astype(float32)[..., None, :, :]
