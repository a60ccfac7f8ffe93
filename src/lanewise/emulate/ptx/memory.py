"""The emulator's memories. An access that a device would fault on, or that leaves its array, raises.

A load need only start inside its array, since LLVM widens aligned ones. The rest of it gives poison.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import LanewiseError
from lanewise.runtime.code import OutOfMemoryError
from lanewise.runtime.memory import Array, address_of

Integers: TypeAlias = NDArray[np.int64]
Piece: TypeAlias = tuple[Array, Integers, Any]  # bytes, offsets into them, and whose offsets those are

POISON = 0xFF  # NaN in every float type
WIDEST = 32  # bytes in one access
OFFSET_BITS = 40


class EmulationError(LanewiseError):
    """The emitted code did what a device wouldn't allow, or what the emulator doesn't know."""


class Space(Protocol):
    def pieces(self, threads: Integers, addresses: Integers, size: int) -> Iterator[Piece]:
        """Where the accesses lie, if `size` bytes of each are in bounds."""


def _poisoned(size: int) -> Array:
    return np.full(-(-size // WIDEST) * WIDEST, POISON, np.uint8)


def _check(offsets: Integers, size: int, limit: int) -> None:
    if offsets.min() < 0 or offsets.max() + size > limit:
        raise EmulationError(
            f"Bytes {offsets.min()} to {offsets.max() + size - 1} are outside range({limit})."
        )


class GlobalMemory:
    """An address is an allocation's number, and then an offset into it."""

    def __init__(self) -> None:
        self._allocations: dict[int, tuple[Array, int]] = {}
        self._numbers = count(1)

    def allocate(self, size: int) -> int:
        number = next(self._numbers)
        try:
            self._allocations[number] = _poisoned(size), size
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"There isn't enough memory to emulate {size} bytes of a GPU's.") from None
        return number << OFFSET_BITS

    def free(self, address: int) -> None:
        del self._allocations[address >> OFFSET_BITS]

    def host_address(self, address: int) -> int:
        number, offset = divmod(address, 1 << OFFSET_BITS)
        return address_of(self._allocations[number][0]) + offset

    def pieces(self, threads: Integers, addresses: Integers, size: int) -> Iterator[Piece]:
        numbers = addresses >> OFFSET_BITS
        alike = (numbers == numbers[0]).all()
        for number in map(int, numbers[:1] if alike else np.unique(numbers)):
            if number not in self._allocations:
                raise EmulationError("An address is in no allocation.")
            contents, limit = self._allocations[number]
            own = slice(None) if alike else numbers == number
            _check(offsets := addresses[own] - (number << OFFSET_BITS), size, limit)
            yield contents, offsets, own


class SharedMemory:
    def __init__(self, groups: int, threads: int, size: int) -> None:
        self._threads, self._size, self._stride = threads, size, len(_poisoned(size))
        self._contents = _poisoned(groups * self._stride)

    def pieces(self, threads: Integers, addresses: Integers, size: int) -> Iterator[Piece]:
        _check(addresses, size, self._size)
        yield self._contents, threads // self._threads * self._stride + addresses, slice(None)


def _aligned_pieces(
    space: Space, threads: Integers, addresses: Integers, size: int, inside: int
) -> Iterator[Piece]:
    if (addresses % size).any():
        raise EmulationError(f"An access of {size} bytes is misaligned.")
    return space.pieces(threads, addresses, inside) if len(threads) else iter(())


def load(space: Space, threads: Integers, addresses: Integers, size: int) -> Array:
    """One opaque element of `size` bytes for each thread."""
    result = np.empty(len(threads), f"V{size}")
    for contents, offsets, own in _aligned_pieces(space, threads, addresses, size, inside=1):
        result[own] = contents.view(result.dtype)[offsets // size]
    return result


def store(space: Space, threads: Integers, addresses: Integers, elements: Array) -> None:
    size = elements.itemsize
    for contents, offsets, own in _aligned_pieces(space, threads, addresses, size, inside=size):
        contents.view(elements.dtype)[offsets // size] = elements[own]
