"""Arguments and results as flat lists of arrays, and copies of arguments for a run to write."""

import copy
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.api.trees import is_leaf, leaves
from lanewise.ir.evaluate import Values
from lanewise.ir.types import is_complex
from lanewise.runtime.constant import Constant
from lanewise.runtime.memory import ALIGNMENT, aligned_bytes, copy_into


def _is_number(value: object) -> bool:
    return is_leaf(value) or isinstance(value, int | float | complex | np.generic)


def _is_named(value: object) -> bool:
    return isinstance(value, str | bytes | None)


def parts(tree: Any, label: str = "", noun: str = "result") -> Iterator[tuple[str, Values]]:
    """Its arrays and numbers, each after a label for messages."""
    if isinstance(tree, tuple | list):
        for number, each in enumerate(tree):
            yield from parts(each, f"{label}{noun} {number}: ", "item")
        return
    for leaf in leaves(tree, "", _is_number):
        yield f"{label}{leaf.label}: " if leaf.label else label, np.asarray(leaf.value)


def fields(array: Values, label: str = "") -> Iterator[tuple[str, Values]]:
    if names := array.dtype.names:
        for name in names:
            yield from fields(array[name], f"{label}field {name}: ")
    elif is_complex(array.dtype):
        yield from ((f"{label}{part} part: ", getattr(array, part)) for part in ("real", "imag"))
    else:
        yield label, array


def outline(tree: Any) -> str:
    """All of it but the values of its arrays and numbers."""
    if isinstance(tree, tuple | list):
        return f"({', '.join(map(outline, tree))})"

    def spelled(value: Any) -> str:
        return repr(value) if _is_named(value) else f"{np.asarray(value).dtype}{list(np.shape(value))}"

    found = leaves(tree, "", lambda each: _is_number(each) or _is_named(each))
    return ", ".join(f"{leaf.label} {spelled(leaf.value)}".lstrip() for leaf in found)


def copied(arguments: Sequence[Any]) -> list[Any]:
    """With the same layouts and overlaps. What nothing can write is shared, and a constant is its array."""
    found = [leaf.value for leaf in leaves(list(arguments), "", _is_kept)]
    made = {id(each): np.asarray(each) if isinstance(each, Constant) else each for each in found}
    for group in _overlapping([each for each in found if isinstance(each, np.ndarray) and each.size]):
        if any(each.flags.writeable for each in group):
            made |= _copied_together(group)
    return [copy.deepcopy(each, made) if leaves(each) else each for each in arguments]


def _is_kept(value: object) -> bool:
    return is_leaf(value) or isinstance(value, ModuleType)


def _overlapping(arrays: Sequence[Values]) -> list[list[Values]]:
    groups, reach = list[list[Values]](), 0
    for array in sorted((each for each in arrays if not each.dtype.hasobject), key=byte_bounds):
        low, high = byte_bounds(array)
        groups += [[]] * (low >= reach)
        groups[-1].append(array)
        reach = max(reach, high)
    return groups


def _copied_together(group: Sequence[Values]) -> dict[int, Values]:
    lows, highs = zip(*map(byte_bounds, group), strict=True)
    start = min(lows) // ALIGNMENT * ALIGNMENT
    memory, made = aligned_bytes(max(highs) - start), {}
    for array, low in zip(group, lows, strict=True):
        made[id(array)] = own = copy_into(memory, low - start, np.asarray(array)).view(type(array))
        own.flags.writeable = array.flags.writeable
    return made
