"""Which sizes to fix when compiling: those that haven't changed between the calls that needed a compile."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from lanewise.ir.index import Size
from lanewise.runtime.patterns import ArrayPattern, Extent, IntPattern, Pattern

# Each of a model's weight shapes earns code of its own, but an endless supply of them doesn't.
EXACT_CONSTANT_SHAPES = 8

Slot: TypeAlias = tuple[Literal["shape", "stride", "int"], int, int]  # with the argument and the axis
Observation: TypeAlias = dict[Slot, Extent]


def family_of(patterns: Sequence[Pattern]) -> Hashable:
    """Equal for calls that differ only in sizes, strides and ints."""
    return tuple(
        (pattern.dtype, len(pattern.shape), pattern.constant)
        if isinstance(pattern, ArrayPattern)
        else int
        if isinstance(pattern, IntPattern)
        else pattern
        for pattern in patterns
    )


class History:
    """The calls of one family that no compiled code could take."""

    def __init__(self) -> None:
        self._by_constant_shapes: dict[Hashable, list[Observation]] = {}

    def generalised(self, exact: Sequence[Pattern]) -> list[Pattern]:
        """Patterns that fit this call, and the like of it."""
        now = _observe(exact)
        earlier = self._by_constant_shapes.get(self._key(exact), [])
        extents = now | _run_time_sizes([*earlier, now])
        return [_rebuilt(pattern, position, extents) for position, pattern in enumerate(exact)]

    def record(self, exact: Sequence[Pattern]) -> None:
        calls = self._by_constant_shapes.setdefault(self._key(exact), [])
        if (call := _observe(exact)) not in calls:
            calls.append(call)

    def _key(self, exact: Sequence[Pattern]) -> Hashable:
        shapes = tuple(p.shape for p in exact if isinstance(p, ArrayPattern) and p.constant)
        known = self._by_constant_shapes
        return shapes if shapes in known or len(known) < EXACT_CONSTANT_SHAPES else None


def _observe(exact: Sequence[Pattern]) -> Observation:
    """Unit strides are left out, and so stay exact."""
    seen: Observation = {}
    for position, pattern in enumerate(exact):
        if isinstance(pattern, IntPattern):
            seen["int", position, 0] = pattern.value
        if isinstance(pattern, ArrayPattern):
            for axis, size in enumerate(pattern.shape):
                seen["shape", position, axis] = size
            for axis, stride in enumerate(pattern.layout if isinstance(pattern.layout, tuple) else ()):
                if stride != pattern.dtype.itemsize:
                    seen["stride", position, axis] = stride
    return seen


def _run_time_sizes(calls: Sequence[Observation]) -> Observation:
    """A size for each slot of the last call that has changed. Slots that always agreed share one."""
    groups: dict[Hashable, list[Slot]] = {}
    for slot in calls[-1]:
        values = tuple(call[slot] for call in calls if slot in call)
        if len(set(values)) > 1:
            groups.setdefault(slot if slot[0] == "stride" else values, []).append(slot)
    sizes: Observation = {}
    for number, slots in enumerate(groups.values()):
        kinds = {kind for kind, _, _ in slots}
        name = f"{'stride' if 'stride' in kinds else 'n'}{number}"
        sizes |= dict.fromkeys(slots, Size(name, 0 if "shape" in kinds else None))
    return sizes


def _rebuilt(pattern: Pattern, position: int, extents: Observation) -> Pattern:
    if isinstance(pattern, IntPattern):
        return IntPattern(extents["int", position, 0])
    if not isinstance(pattern, ArrayPattern):
        return pattern
    shape = tuple(extents["shape", position, axis] for axis in range(len(pattern.shape)))
    if isinstance(pattern.layout, str):
        return replace(pattern, shape=shape)
    strides = (extents.get(("stride", position, axis), unit) for axis, unit in enumerate(pattern.layout))
    return replace(pattern, shape=shape, layout=tuple(strides))
