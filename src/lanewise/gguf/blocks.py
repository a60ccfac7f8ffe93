"""What every block format comes down to, and the pieces that they are unpacked with."""

import json
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # NumPy's, a constant, or a kernel's stand-in for either


class Blocks(NamedTuple):
    """A weight is `scale * subscale * level - minimum * subminimum`, in its block and its sub-block."""

    levels: Array  # [..., blocks, sub-blocks, elements], of integers that fit a byte
    scale: Array  # [..., blocks]
    subscales: Array | None = None  # [..., blocks, sub-blocks], of integers
    minimum: Array | None = None
    subminima: Array | None = None


def split(x: Array, *shape: int) -> Array:
    """Its last axis."""
    return x.reshape(*x.shape[:-1], *shape)


def joined(x: Array, axes: int = 2) -> Array:
    """Its last axes."""
    return x.reshape(*x.shape[:-axes], int(np.prod(x.shape[-axes:])))


def fields(x: Array, width: int, count: int | None = None) -> Array:
    """Each element's bit fields in turn, from the lowest."""
    shifts = np.arange(count or 8 * x.dtype.itemsize // width, dtype=x.dtype) * width
    return joined(x[..., None] >> shifts & (1 << width) - 1)


def planes(x: Array, width: int, run: int) -> Array:
    """The lowest field of each of `run` bytes, then their next fields, and then the next run."""
    runs = split(x, x.shape[-1] // run, run)
    shifted = [runs, *(runs >> shift for shift in range(width, 8, width))]
    return joined(np.concatenate([*(each & (1 << width) - 1 for each in shifted[:-1]), shifted[-1]], axis=-1))


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, which in a kernel would ask NumPy itself to index by a stand-in."""
    places = codes.reshape(*codes.shape, *[1] * (table.ndim - 1))
    return np.take_along_axis(table.reshape(*[1] * (codes.ndim - 1), *table.shape), places, codes.ndim - 1)


def _codebooks() -> dict[str, Array]:
    stored = json.loads(files("lanewise.gguf").joinpath("codebooks.json").read_text(encoding="utf-8"))
    return {
        name: np.array(each["levels"], np.int8)[
            np.frombuffer("".join(each["codes"]).encode(), np.uint8) - ord("0")
        ].reshape(-1, each["length"])
        for name, each in stored["codebooks"].items()
    }


CODEBOOKS = _codebooks()
