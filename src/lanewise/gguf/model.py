"""A model's files, mapped, as its metadata and its tensors."""

import math
import mmap
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lanewise.gguf.formats import DTYPES, FORMATS
from lanewise.gguf.header import GgufError, Placed, read_header
from lanewise.runtime.constant import Constant, drop_pages
from lanewise.runtime.memory import Array

PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
MOST_ELEMENTS = 1 << 40
# A gain or a bias is read at each call, and one fault may map 2 MiB of its neighbours. So it is copied.
LARGEST_COPIED, MOST_COPIED = 1 << 16, 1 << 26  # bytes, of one tensor and of all


class Model(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Any]


def load(path: str | os.PathLike[str]) -> Model:
    """The metadata, and each tensor as a constant. Any part of a split model gives the whole.

    A quantised tensor has a structured dtype, and an element for each block along its last axis.
    """
    path = Path(path)
    model = _one_file(path)
    count = model.metadata.get("split.count", 1)
    if count in (0, 1):
        return model
    named = PART.fullmatch(path.name)
    if named is None or int(named[2]) != count:
        raise GgufError(
            f"{path}: It is one of {count!r:.20} parts, so its name must end as in -00001-of-00003.gguf."
        )
    whole = Model({}, {})
    for number in range(count):
        own = path.with_name(f"{named[1]}-{number + 1:05}-of-{named[2]}{named[3]}")
        if not own.exists():
            raise GgufError(f"{path}: Its part {own.name} is missing.")
        part = model if own == path else _one_file(own)
        is_in_place = (part.metadata.get("split.no"), part.metadata.get("split.count")) == (number, count)
        if not is_in_place or not whole.tensors.keys().isdisjoint(part.tensors):
            raise GgufError(f"{own}: It isn't part {number + 1} of the same model.")
        whole = Model(part.metadata | whole.metadata, whole.tensors | part.tensors)
    if (claimed := whole.metadata.get("split.tensors.count", len(whole.tensors))) != len(whole.tensors):
        raise GgufError(f"{path}: Its parts have {len(whole.tensors)} tensors, and claim {claimed!r:.20}.")
    return whole


def _one_file(path: Path) -> Model:
    if path.exists() and not path.is_file():
        raise GgufError(f"{path}: It isn't a file.")
    with path.open("rb") as file:
        is_empty = os.fstat(file.fileno()).st_size == 0
        data = memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    try:
        metadata, placed = read_header(data)
        arrays = {name: _tensor(data, name, each) for name, each in placed.items()}
    except GgufError as error:
        raise GgufError(f"{path}: {error}") from None
    small = {name: each for name, each in arrays.items() if each.nbytes <= LARGEST_COPIED}
    if sum(each.nbytes for each in small.values()) <= MOST_COPIED:
        arrays |= {name: np.ndarray(each.shape, each.dtype, each.tobytes()) for name, each in small.items()}
    drop_pages(Constant(np.frombuffer(data, np.uint8)))
    return Model(metadata, {name: Constant(each) for name, each in arrays.items()})


def _tensor(data: memoryview, name: str, placed: Placed) -> Array:
    if (dtype := DTYPES.get(placed.kind)) is None:
        raise GgufError(
            f"The tensor {name!r:.200} has ggml's type {placed.kind}, which lanewise doesn't know."
        )
    shape = placed.shape
    if dtype in FORMATS:
        own = FORMATS[dtype]
        if not shape or shape[-1] % own.length:
            raise GgufError(
                f"The tensor {name!r:.200} is {shape}, but {own.name} has blocks of {own.length}."
            )
        shape = *shape[:-1], shape[-1] // own.length
    count = math.prod(shape)
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise GgufError(f"The tensor {name!r:.200} claims the shape {placed.shape}.")
    if (end := placed.start + count * dtype.itemsize) > len(data):
        raise GgufError(f"It is cut short: it has {len(data):,} bytes, and {name!r:.200} ends at {end:,}.")
    return np.frombuffer(data, dtype, count, placed.start).reshape(shape)
