"""Gathers that shuffles do: of elements that lie close together."""

import math
from functools import lru_cache

from lanewise.ir.expr import Computed
from lanewise.ir.index import Axis, Index, Size
from lanewise.ir.types import DType, boolean

MOST_WINDOWS = 8
SHORTEST_REGISTER = 16  # bytes


@lru_cache(maxsize=1024)
def lane_offsets(offset: Index, axis: Axis, count: int) -> tuple[int, ...] | None:
    """Bytes from the first lane's element to each one's, if they are the same wherever the lanes start."""
    if (step := offset.stride(axis)) is not None:
        return None if step.value is None else tuple(lane * step.value for lane in range(count))
    own = Index({atoms: factor for atoms, factor in offset.terms if any(axis in atom.axes for atom in atoms)})
    if (
        axis.extent != count
        or own.axes != {axis}
        or any(isinstance(atom, Size | Computed) for atom in own.atoms())
    ):
        return None
    places = [own.evaluate({axis: lane}) for lane in range(count)]
    return tuple(place - places[0] for place in places)


@lru_cache(maxsize=1024)
def windows(offsets: tuple[int, ...], dtype: DType) -> tuple[range, ...]:
    """Equally long runs of bytes that hold all the lanes' elements, and reach no further.

    There are none if it would take many. Their step is the widest unit in which the elements can be picked.
    """
    size, unit = dtype.itemsize, math.gcd(dtype.itemsize, *offsets)
    end, found = max(offsets) + size, list[range]()
    length = len(offsets) * size
    # LLVM goes one element at a time from an odd vector, or from a short one to an odd one.
    if (spanned := end - min(offsets)) < length:
        length = 1 << spanned.bit_length() - 1
        if length < SHORTEST_REGISTER and len(offsets).bit_count() > 1:
            return ()
    for place in sorted({offset + part for offset in offsets for part in range(0, size, unit)}):
        if not found or place not in found[-1]:
            found.append(range(start := min(place, end - length), start + length, unit))
    return (
        tuple(found)
        if dtype != boolean and len(found) <= min(MOST_WINDOWS, max(len(offsets) // 2, 1))
        else ()
    )
