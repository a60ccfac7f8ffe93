"""GGUF files for the tests, which the gguf package writes."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


def _can_dequantise(kind):
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


TYPES = list(filter(_can_dequantise, Type))
QUANTISED = [kind for kind in TYPES if gguf.GGML_QUANT_SIZES[kind][0] > 1]


def random_blocks(kind, *shape, largest=np.inf):
    """Random bytes, but for blocks whose weights wouldn't all be under `largest`."""
    rng, (length, size) = np.random.default_rng(kind.value), gguf.GGML_QUANT_SIZES[kind]
    data = np.empty((np.prod(shape) // length, size), np.uint8)
    left = np.arange(len(data))
    while len(left):
        data[left] = rng.integers(0, 256, (len(left), size))
        with np.errstate(all="ignore"):
            left = left[~(np.abs(gguf.dequantize(data[left], kind)) < largest).all(-1)]
    return data.reshape(*shape[:-1], shape[-1] // length * size)


def written(path, tensors, fill=lambda writer: None, **options):
    """`tensors` has arrays, or pairs of bytes and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    fill(writer)
    for name, each in tensors.items():
        data, kind = each if isinstance(each, tuple) else (each, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
