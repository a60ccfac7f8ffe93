"""Results, and `out=`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.arguments import as_array
from lanewise.errors import ArgumentError, ShapeError
from lanewise.ir.index import Atom
from lanewise.ir.types import DType
from lanewise.runtime.code import OutOfMemoryError
from lanewise.runtime.cuda.arrays import DeviceArray, device_of
from lanewise.runtime.memory import Array
from lanewise.runtime.patterns import Sizes
from lanewise.trace.signature import Structure


class Outputs:
    """The arrays that one call writes. A wrong `out` is refused before anything is written."""

    def __init__(self, structure: Structure, sizes: Sizes, out: object, inputs: Sequence[Array]) -> None:
        self._structure = structure
        values: dict[Atom, int] = dict(sizes.items())
        kinds = [(tuple(size.evaluate(values) for size in r.shape), r.dtype) for r in structure.results]
        self._given = () if out is None else _one_for_each(out, len(kinds))
        labels = [f"out[{number}]" if isinstance(out, tuple) else "out" for number in range(len(kinds))]
        self._outs = [
            _checked(given, f"`{label}`", *kind)
            for given, label, kind in zip(self._given, labels, kinds, strict=False)
        ]
        self.device = device_of([*inputs, *self._outs])  # where new results then stay
        empty: Callable[..., Any] = _empty if self.device is None else partial(DeviceArray.empty, self.device)
        self.arrays = [
            self._outs[number]
            if self._outs and _is_direct(self._outs[number], [*inputs, *self._outs[:number]])
            else empty(*kind)
            for number, kind in enumerate(kinds)
        ]

    def deliver(self) -> Any:
        """What the caller gets, once `arrays` are written."""
        for out, array in zip(self._outs, self.arrays, strict=False):
            if out is not array:
                out[...] = array
        pairs = zip(self._structure.results, self.arrays, strict=True)
        results = self._given or tuple(
            array[()] if result.scalar and self.device is None else array for result, array in pairs
        )
        if self._structure.rebuild:
            return self._structure.rebuild(results)
        return results if self._structure.is_tuple else results[0]


def _one_for_each(out: object, count: int) -> tuple[object, ...]:
    given = tuple(out) if isinstance(out, tuple) else (out,)
    if len(given) != count:
        wanted = "one array" if count == 1 else f"a tuple of {count} arrays"
        raise ArgumentError(f"`out` must be {wanted}, one for each result of the kernel.")
    return given


def _checked(out: object, label: str, shape: tuple[int, ...], dtype: DType) -> Array:
    array = as_array(out, label)
    if array is None:
        raise ArgumentError(f"{label} must be a writable array, not {type(out).__name__}.")
    if array.shape != shape:
        raise ShapeError(f"{label} has shape {array.shape}, but the result has shape {shape}.")
    if array.dtype != dtype:
        raise ArgumentError(
            f"{label} has dtype {array.dtype}, but the result has dtype {dtype}. Use astype in the kernel."
        )
    if not array.flags.writeable:
        raise ArgumentError(f"{label} is read-only.")
    if isinstance(array, DeviceArray) and not array.flags.c_contiguous:
        raise ArgumentError(f"{label} is on a GPU, and so must be contiguous.")
    return array


def _is_direct(out: Array, others: Sequence[Array]) -> bool:
    """Whether the kernel may write it in place."""
    if isinstance(out, DeviceArray):
        return True  # the executor deals with any overlap
    others = [other for other in others if isinstance(other, np.ndarray)]
    plain = out.flags.c_contiguous and out.flags.aligned
    return plain and not any(np.may_share_memory(out, other) for other in others)


def _empty(shape: tuple[int, ...], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"There isn't enough memory for a {dtype} result of shape {shape}.") from None
