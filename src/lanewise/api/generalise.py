"""Which sizes to fix when compiling: those that haven't changed between the calls that needed a compile."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias, cast

from lanewise.ir.index import Size
from lanewise.runtime.patterns import ArrayPattern, Extent, IntPattern, Pattern, StaticPattern

# Each of a model's weight shapes earns code of its own, but an endless supply of them doesn't.
EXACT_CONSTANT_SHAPES = 8
# One row takes other loops than many, as in decoding after a prompt. So this many compiles keep a size of 1.
EXACT_ONES = 3

Slot: TypeAlias = tuple[
    Literal["shape", "stride", "int"], Hashable, int
]  # with the argument or path, and the axis
Observation: TypeAlias = dict[Slot, Extent]


def family_of(patterns: Sequence[Pattern]) -> Hashable:
    """Equal for calls that differ only in sizes, strides and ints."""
    return tuple(
        (pattern.dtype, len(pattern.shape), pattern.constant)
        if isinstance(pattern, ArrayPattern)
        else int
        if isinstance(pattern, IntPattern)
        else pattern.key
        if isinstance(pattern, StaticPattern)
        else pattern
        for pattern in patterns
    )


class History:
    """The calls of one family that no compiled code could take."""

    def __init__(self) -> None:
        self._by_constant_shapes: dict[Hashable, list[Observation]] = {}

    def guess(self, exact: Sequence[Pattern]) -> "Guess":
        """Patterns that fit this call, and the like of it."""
        return Guess(self._by_constant_shapes.get(self._key(exact), []), exact)

    def record(self, exact: Sequence[Pattern], leaves: Mapping[Hashable, ArrayPattern] = {}) -> None:
        calls = self._by_constant_shapes.setdefault(self._key(exact), [])
        if (call := _observe([*enumerate(exact), *leaves.items()])) not in calls:
            calls.append(call)

    def _key(self, exact: Sequence[Pattern]) -> Hashable:
        shapes = tuple(p.shape for p in exact if isinstance(p, ArrayPattern) and p.constant)
        known = self._by_constant_shapes
        return shapes if shapes in known or len(known) < EXACT_CONSTANT_SHAPES else None


class Guess:
    """The patterns for one call. Slots that have changed get run-time sizes, shared if they always agreed."""

    def __init__(self, earlier: Sequence[Observation], exact: Sequence[Pattern]) -> None:
        self._earlier = earlier
        self._sizes: dict[tuple[Hashable, int | None], Size] = {}
        self.leaves: dict[Hashable, ArrayPattern] = {}  # exact, by path
        now = _observe(enumerate(exact))
        extents = now | self._run_time_sizes(now, 1)
        self.patterns = [_rebuilt(pattern, position, extents) for position, pattern in enumerate(exact)]

    def leaf(self, path: Hashable, _: object, exact: ArrayPattern) -> ArrayPattern:
        """For an array that the trace comes upon, in a tree or in Python's state."""
        position = "leaf", path
        self.leaves[position] = exact
        now = _observe([(position, exact)])
        extents = now | self._run_time_sizes(now, EXACT_CONSTANT_SHAPES if exact.constant else 1)
        return cast(ArrayPattern, _rebuilt(exact, position, extents))

    def _run_time_sizes(self, now: Observation, most_exact: int) -> Observation:
        groups: dict[Hashable, list[Slot]] = {}
        for slot in now:
            if slot[0] == "shape" and now[slot] == 1 and len(self._earlier) < EXACT_ONES:
                continue
            values = tuple(call[slot] for call in (*self._earlier, now) if slot in call)
            if len(set(values)) > most_exact:
                groups.setdefault((slot, values) if slot[0] == "stride" else values, []).append(slot)
        sizes: Observation = {}
        for group, slots in groups.items():
            kinds = {kind for kind, _, _ in slots}
            name = f"{'stride' if 'stride' in kinds else 'n'}{len(self._sizes)}"
            least = 0 if "shape" in kinds else None
            sizes |= dict.fromkeys(slots, self._sizes.setdefault((group, least), Size(name, least)))
        return sizes


def _observe(exact: Iterable[tuple[Hashable, Pattern]]) -> Observation:
    """Unit strides are left out, and so stay exact."""
    seen: Observation = {}
    for position, pattern in exact:
        if isinstance(pattern, IntPattern):
            seen["int", position, 0] = pattern.value
        if isinstance(pattern, ArrayPattern):
            for axis, size in enumerate(pattern.shape):
                seen["shape", position, axis] = size
            for axis, stride in enumerate(pattern.layout if isinstance(pattern.layout, tuple) else ()):
                if stride != pattern.dtype.itemsize:
                    seen["stride", position, axis] = stride
    return seen


def _rebuilt(pattern: Pattern, position: Hashable, extents: Observation) -> Pattern:
    if isinstance(pattern, IntPattern):
        return IntPattern(extents["int", position, 0])
    if not isinstance(pattern, ArrayPattern):
        return pattern
    shape = tuple(extents["shape", position, axis] for axis in range(len(pattern.shape)))
    if isinstance(pattern.layout, str):
        return replace(pattern, shape=shape)
    strides = (extents.get(("stride", position, axis), unit) for axis, unit in enumerate(pattern.layout))
    return replace(pattern, shape=shape, layout=tuple(strides))
