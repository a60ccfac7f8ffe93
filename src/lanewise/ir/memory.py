"""The interpreter's memory, which checks every access."""

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from lanewise.ir.verify import LoopError

Bytes: TypeAlias = NDArray[np.uint8]
Places: TypeAlias = slice | NDArray[np.int64]  # byte offsets

POISON = 0xFF  # NaN in every float type
NOBODY = -1


def poisoned(size: int) -> Bytes:
    return np.full(size, POISON, np.uint8)


class Memory:
    """A buffer's bytes. Offset 0 is at `origin`, since an argument's strides may be negative."""

    def __init__(self, name: str, contents: Bytes, origin: int = 0) -> None:
        self.name = name
        self.contents = contents
        self.origin = origin
        self._writers: NDArray[np.int32] | None = None  # the task that wrote each byte in this Parallel

    @classmethod
    def of_array(cls, name: str, array: NDArray[Any], *, writeable: bool = False) -> "Memory":
        """From the array's lowest byte to its highest, where they lie."""
        if array.size == 0:
            return cls(name, poisoned(0))
        array = np.atleast_1d(array)
        reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True)]
        lowest = array[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
        size = sum(map(abs, reaches)) + array.itemsize
        contents = as_strided(lowest.reshape(1).view(np.uint8), (size,), (1,), writeable=writeable)
        return cls(name, contents, origin=-sum(reach for reach in reaches if reach < 0))

    def read(self, places: Places, task: int) -> Bytes:
        return self.contents[self._checked(places, task)].copy()

    def write(self, places: Places, data: Bytes, task: int) -> None:
        if not self.contents.flags.writeable:
            raise LoopError(f"{self.name} is read-only.")
        places = self._checked(places, task)
        self.contents[places] = data
        if task != NOBODY:
            if self._writers is None:
                self._writers = np.full(len(self.contents), NOBODY, np.int32)
            self._writers[places] = task

    def synchronise(self) -> None:
        """From here on, every task may see what any has written."""
        self._writers = None

    def _checked(self, places: Places, task: int) -> Places:
        if isinstance(places, slice):
            first, last = places.start, places.stop - 1
            places = slice(places.start + self.origin, places.stop + self.origin)
        elif places.size:
            first, last = int(places.min()), int(places.max())
            places = places + self.origin
        else:
            return places
        start, stop = -self.origin, len(self.contents) - self.origin
        if first < start or last >= stop:
            raise LoopError(
                f"Bytes {first} to {last} are outside {self.name}, which is range({start}, {stop})."
            )
        if self._writers is not None:
            writers = self._writers[places]
            others = writers[(writers != NOBODY) & (writers != task)]
            if others.size:
                raise LoopError(
                    f"Tasks {others[0]} and {task} race for bytes {first} to {last} of {self.name}."
                )
        return places
