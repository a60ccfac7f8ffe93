"""Inputs that a program writes: they must be writable, and the code must know if they share memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.api.byte_order import original
from lanewise.errors import UnsupportedError
from lanewise.ir.failures import DomainError
from lanewise.runtime.memory import Array
from lanewise.trace import Traced


class Writes:
    """For a program that writes to inputs. Objects are known by their places in its state."""

    def __init__(self, traced: Traced, passed: Sequence[int]) -> None:
        """`passed` has the places of the arguments that are inputs."""
        program = traced.program
        targets, places = set(program.written), [*passed, *traced.state.inputs]
        self._inputs, self._viewed = places, traced.structure.viewed
        self._names = {place: each.name for place, each in zip(places, program.inputs, strict=False)}
        self.written = [place for place, each in zip(places, program.inputs, strict=False) if each in targets]
        self._is_overlapping, self._compiled_in = program.overlapping, traced.state.compiled_in
        self.watched = list(dict.fromkeys([*places, *self._compiled_in])) if self.written else []
        self.shows_copies = self._is_overlapping or bool(self._viewed)  # in its answer

    def overlap(self, objects: Sequence[Any], places: Sequence[int] | None = None) -> bool:
        """Whether a written array may share memory with another, or with itself. warm.ll does the same."""
        arrays = {place: original(objects[place]) for place in (self.watched if places is None else places)}
        arrays = {place: each for place, each in arrays.items() if isinstance(each, np.ndarray) and each.size}
        written = set(self.written)
        reach = reach_of_written = 0
        for (low, high), place in sorted((byte_bounds(each), place) for place, each in arrays.items()):
            if low < (reach if place in written else reach_of_written):
                return True
            reach = max(reach, high)
            reach_of_written = max(reach_of_written, high) if place in written else reach_of_written
        return any(_overlaps_itself(arrays[place]) for place in written & arrays.keys())

    @contextmanager
    def reaching(self, objects: Sequence[Any], inputs: Sequence[Array]) -> Iterator[None]:
        """Round a run. Where the code gets a copy of the caller's array, what it writes is copied back."""
        given = (
            {place: original(objects[place]) for place in self._inputs}
            if self.written or self._viewed
            else {}
        )
        for place in self.written:
            if not isinstance(given[place], np.ndarray) or not given[place].flags.writeable:
                error = DomainError("assignment destination is read-only")
                error.add_note(f"The kernel writes to `{self._names[place]}`.")
                raise error
        copies = {
            place: array
            for (place, each), array in zip(given.items(), inputs, strict=False)
            if isinstance(each, np.ndarray) and not np.may_share_memory(each, array) and each.size
        }
        for place in self._viewed & copies.keys():
            raise UnsupportedError(
                f"The kernel keeps a view of `{self._names[place]}`, which would be copied into another "
                "byte order. Pass an array that needs no copy, or keep a .copy() of the view."
            )
        if self._is_overlapping:
            self._require_direct(objects, list(copies))
        try:
            yield
        finally:
            for place in copies.keys() & set(self.written):
                given[place][...] = copies[place]

    def _require_direct(self, objects: Sequence[Any], copied: Sequence[int]) -> None:
        for place in copied:
            if self._is_shared(objects, place):
                raise UnsupportedError(
                    f"`{self._names[place]}` shares memory that the kernel writes, and would be copied into "
                    "another byte order. Pass arrays that need no copy, or that don't overlap."
                )
        if any(self._is_shared(objects, place) for place in self._compiled_in):
            raise UnsupportedError(
                "The kernel writes memory of an array whose contents it must know when it compiles. "
                "Let it read a copy of that array."
            )

    def _is_shared(self, objects: Sequence[Any], place: int) -> bool:
        others = self.watched if place in self.written else self.written
        return any(
            self.overlap(objects, [place])
            if other == place
            else np.may_share_memory(original(objects[place]), original(objects[other]))
            for other in others
        )


def _overlaps_itself(array: Array) -> bool:
    """Unless each stride clears all the smaller ones."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
