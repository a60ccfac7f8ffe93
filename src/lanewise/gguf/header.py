"""A GGUF file's header: its metadata, and where each tensor lies. Versions 2 and 3 have the same layout."""

import math
import struct
from typing import Any, NamedTuple

from lanewise.errors import LanewiseError

MAGIC, VERSIONS, USUAL_ALIGNMENT = b"GGUF", (2, 3), 32
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9

# Far above any model's. The largest vocabularies have some 700,000 tokens and merges.
MOST_ENTRIES, MOST_VALUES, MOST_TEXT = 1 << 17, 1 << 23, 1 << 28
MOST_AXES, DEEPEST_ARRAY = 4, 8

_LENGTH = struct.Struct("<Q")


class GgufError(LanewiseError, ValueError):
    """A file isn't a whole GGUF model."""


class Placed(NamedTuple):
    shape: tuple[int, ...]  # in elements, as NumPy orders it
    kind: int  # ggml's number for its type
    start: int  # in the file


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Placed]


def read_header(data: memoryview) -> Header:
    if data[:4] != MAGIC:
        raise GgufError(f"It isn't a GGUF file: it starts with {bytes(data[:8])!r}.")
    try:
        return _Reader(data).header()
    except struct.error:
        raise GgufError("It is cut short, in its header.") from None


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.data, self.at = data, len(MAGIC)
        self.values_left, self.text_left = MOST_VALUES, MOST_TEXT

    def header(self) -> Header:
        version = self._number("I")
        if version not in VERSIONS:
            is_swapped = version in (each << 24 for each in VERSIONS)
            raise GgufError(
                "It is big-endian." if is_swapped else f"It has GGUF version {version}, not 2 or 3."
            )
        tensor_count, entry_count = self._count("tensors", MOST_ENTRIES), self._count("entries", MOST_ENTRIES)
        metadata: dict[str, Any] = {}
        for _ in range(entry_count):
            key = self._new_name(metadata)
            metadata[key] = self._values(self._number("I"), 1)[0]
        tensors: dict[str, Placed] = {}
        for _ in range(tensor_count):
            name, axes = self._new_name(tensors), self._number("I")
            if axes > MOST_AXES:
                raise GgufError(f"The tensor {name!r} has {axes} axes, and GGUF allows {MOST_AXES}.")
            shape = tuple(self._numbers("Q", axes)[::-1])
            tensors[name] = Placed(shape, self._number("I"), self._number("Q"))
        alignment = metadata.get("general.alignment", USUAL_ALIGNMENT)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise GgufError(f"Its alignment, {alignment!r:.40}, isn't a power of two.")
        start = math.ceil(self.at / alignment) * alignment
        return Header(
            metadata, {name: each._replace(start=start + each.start) for name, each in tensors.items()}
        )

    def _new_name(self, taken: dict[str, Any]) -> str:
        (name,) = self._strings(1)
        if name in taken:
            raise GgufError(f"It has {name!r:.200} twice.")
        return name

    def _count(self, of: str, most: int) -> int:
        count: int = self._number("Q")
        if count > most:
            raise GgufError(f"It claims {count:,} {of}, and the limit is {most:,}.")
        return count

    def _number(self, letter: str) -> Any:
        return self._numbers(letter, 1)[0]

    def _numbers(self, letter: str, count: int) -> list[Any]:
        layout = struct.Struct(f"<{count}{letter}")
        self.at += layout.size
        return list(layout.unpack_from(self.data, self.at - layout.size))

    def _strings(self, count: int) -> list[str]:
        """This loop takes most of a header's time. A token needn't be UTF-8, and keeps its bytes."""
        data, at, length_at, found = self.data, self.at, _LENGTH.unpack_from, []
        end = min(len(data), at + self.text_left)
        for _ in range(count):
            start = at + 8
            at = start + length_at(data, at)[0]
            if at > end:
                raise (
                    struct.error
                    if at > len(data)
                    else GgufError(f"It has over {MOST_TEXT >> 20} MiB of text.")
                )
            found.append(str(data[start:at], "utf-8", "surrogateescape"))
        self.text_left -= at - self.at
        self.at = at
        return found

    def _values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        if kind in NUMBERS:
            return self._numbers(NUMBERS[kind], count)
        if kind == STRING:
            return self._strings(count)
        if kind != ARRAY:
            raise GgufError(f"Its metadata has a value of the unknown type {kind}.")
        if depth == DEEPEST_ARRAY:
            raise GgufError(f"Its metadata has arrays that nest over {DEEPEST_ARRAY} deep.")
        return [self._array(depth + 1) for _ in range(count)]

    def _array(self, depth: int) -> list[Any]:
        kind, count = self._number("I"), self._count("values in an array", MOST_VALUES)
        self.values_left -= count * (
            MOST_VALUES // MOST_ENTRIES if kind == ARRAY else 1
        )  # an array is slower
        if self.values_left < 0:
            raise GgufError(f"Its metadata has over {MOST_VALUES:,} values.")
        return self._values(kind, count, depth)
