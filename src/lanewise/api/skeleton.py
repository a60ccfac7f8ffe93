"""Trees to compile for: placeholders stand where calls will have arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.arguments import normalised
from lanewise.api.matching import exact_pattern
from lanewise.api.spec import Spec, is_supported
from lanewise.api.trees import Leaf, is_leaf, mapped
from lanewise.errors import ArgumentError
from lanewise.ir.index import Size
from lanewise.runtime.constant import Constant
from lanewise.trace.patterns import ArrayPattern, Extent, Placeholder


def skeleton(tree: Any, label: str, *, dense: bool = False) -> tuple[Any, list[Placeholder]]:
    """For each Spec, and each array that only containers lead to. An object's own arrays are its state."""
    placeholders: list[Placeholder] = []

    def stand_in(leaf: Leaf) -> Any:
        value = leaf.value
        if not isinstance(value, Placeholder):
            is_odd = isinstance(value, np.void) or (
                isinstance(value, np.ndarray) and not _holds_numbers(value)
            )
            if is_odd or (leaf.in_object and not isinstance(value, Spec)):
                return value
            pattern = exact_pattern(normalised(value, f"`{leaf.label}`"), f"`{leaf.label}`")
            if not isinstance(pattern, ArrayPattern):
                raise ArgumentError(f"`{leaf.label}` is a run-time int. Make it an argument of its own.")
            pattern = replace(pattern, layout="C") if dense else pattern
            kind = Constant if pattern.constant else np.ndarray
            value = Placeholder(leaf.label, with_open_strides(pattern, leaf.label), kind)
        placeholders.append(value)
        return value

    return tree if is_leaf(tree) else mapped(tree, stand_in, label.strip("`")), placeholders


def _holds_numbers(array: Any) -> bool:
    return is_supported(array.dtype) or is_supported(array.dtype.newbyteorder("="))


def with_open_strides(pattern: ArrayPattern, name: object) -> ArrayPattern:
    """Keep at most one unit stride, so that any other array can be copied into the layout."""
    if isinstance(pattern.layout, str):
        return pattern
    name = "".join(letter if letter.isalnum() else f"_{ord(letter)}" for letter in ascii(name).strip("'\""))
    strides: list[Extent] = [Size(f"stride{name}.{axis}", None) for axis in range(len(pattern.shape))]
    if unit_axes := [axis for axis, stride in enumerate(pattern.layout) if stride == pattern.dtype.itemsize]:
        strides[unit_axes[-1]] = pattern.dtype.itemsize
    return replace(pattern, layout=tuple(strides))
