"""Seeded arguments for the commands that run a kernel."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

import lanewise as lw
from lanewise.agreement.interval import info
from lanewise.errors import ArgumentError
from lanewise.ir.types import CODED_TYPES, DType, is_complex, is_float, is_integer, limits
from lanewise.runtime.memory import Array

LARGEST_BYTES = 1 << 30

Bounds = dict[int, tuple[int, int]]  # for each argument that is an index, by position: its least and greatest


@dataclass(frozen=True)
class Style:
    """How to fill arrays."""

    name: str
    integers: Literal["any", "limits", "lowest", "highest", "opposed"] = "any"
    floats: Literal["normal", "spread", "tiny", "huge", "equal"] = "normal"
    specials: tuple[float, ...] = ()  # each is put once into every float array


RANDOM = Style("random")
EXTREME = Style("extreme", "limits", "spread")
FOR_INTEGERS = (Style("lowest", "lowest"), Style("highest", "highest"), Style("opposed", "opposed"))
FOR_FLOATS = (
    Style("tiny", floats="tiny"),
    Style("huge", floats="huge"),
    Style("equal", floats="equal"),
    Style("NaN", specials=(math.nan,)),
    Style("infinite", specials=(-math.inf, math.inf)),
)


@dataclass(frozen=True)
class Inputs:
    """Fills each `Spec` and NumPy scalar among a kernel's arguments. Python values stay as they are."""

    arguments: Sequence[object]
    bounds: Bounds

    @classmethod
    def of(cls, arguments: Sequence[object], compiled: Any) -> "Inputs":
        specs = [argument for argument in arguments if isinstance(argument, lw.Spec)]
        if name := next((size for spec in specs for size in spec.shape if isinstance(size, str)), None):
            raise ArgumentError(f"A run needs a number for {name}. Give one, as in --size {name}=64.")
        total = sum(math.prod(map(int, spec.shape)) * spec.dtype.itemsize for spec in specs)
        if total > LARGEST_BYTES:
            raise ArgumentError(f"The arguments take {total:,} bytes, and the limit is {LARGEST_BYTES:,}.")
        inputs, has_indices = cls(arguments, {}), compiled._specialisation.traced.program.checks
        return inputs._with_indices_in_range(compiled._function) if has_indices else inputs

    @property
    def styles(self) -> list[Style]:
        """Those that make a difference to these arguments."""
        dtypes = [leaf for dtype in self._dtypes.values() for leaf in _leaves(dtype)]
        return [
            RANDOM,
            EXTREME,
            *(FOR_INTEGERS if not all(map(is_float, dtypes)) else ()),
            *(FOR_FLOATS if any(map(is_float, dtypes)) else ()),
        ]

    def plain(self, style: Style) -> list[Any]:
        """As NumPy takes them. The arrays are read-only, so that no run can change the next one's."""
        values = list(self.arguments)
        for turn, (place, dtype) in enumerate(self._dtypes.items()):
            array = np.empty(getattr(values[place], "shape", ()), dtype)
            own = replace(style, integers=("highest", "lowest")[turn % 2])
            chosen = own if style.integers == "opposed" else style
            _fill(
                array,
                chosen,
                self.bounds.get(place),
                np.random.default_rng(0 if style.floats == "equal" else place),
            )
            array.flags.writeable = False
            values[place] = array if isinstance(values[place], lw.Spec) else array[()]
        return values

    def for_kernel(self, values: Sequence[Any]) -> list[Any]:
        pairs = zip(self.arguments, values, strict=True)
        return [lw.constant(value) if getattr(given, "constant", False) else value for given, value in pairs]

    @property
    def _dtypes(self) -> dict[int, DType]:
        pairs = enumerate(self.arguments)
        return {place: each.dtype for place, each in pairs if isinstance(each, lw.Spec | np.generic)}

    def _with_indices_in_range(self, function: Callable[..., Any]) -> "Inputs":
        """Gives each integer argument in turn the widest range that raises no IndexError in NumPy."""

        def is_in_range(bounds: Bounds) -> bool:
            try:
                with np.errstate(all="ignore"):
                    function(*Inputs(self.arguments, bounds).plain(EXTREME))
            except IndexError:
                return False
            return True

        bounds = {place: (0, 0) for place, dtype in self._dtypes.items() if is_integer(dtype)}
        if is_in_range({}):
            return self
        lengths = {int(size) for each in self.arguments for size in getattr(each, "shape", ())}
        lengths |= {2**power for power in range(9)}  # of tables that the kernel captures
        for place in bounds:
            low, high = limits(self._dtypes[place])
            ranges = [(low, high), *((0, size - 1) for size in sorted(lengths)[::-1] if 0 < size <= high)]
            bounds[place] = next((each for each in ranges if is_in_range(bounds | {place: each})), (0, 0))
        return Inputs(self.arguments, bounds)


def _leaves(dtype: DType) -> Iterator[DType]:
    if dtype.names is None:
        yield dtype
    for name in dtype.names or ():
        yield from _leaves(dtype[name].base)


def _fill(array: Array, style: Style, bounds: tuple[int, int] | None, random: np.random.Generator) -> None:
    if array.dtype.names:
        for name in array.dtype.names:
            _fill(array[name], style, None, random)
    elif is_complex(array.dtype):
        for part in array.real, array.imag:
            _fill(part, style, None, random)
    elif array.dtype in CODED_TYPES:
        numbers = np.arange(256, dtype=np.uint8).view(array.dtype).astype(np.float32)
        array[...] = random.choice(numbers[np.abs(numbers) <= 16], array.shape)  # whose sums stay finite
    elif is_float(array.dtype):
        array[...] = _floats(array.size, array.dtype, style, random).reshape(array.shape)
    else:
        low, high = bounds or limits(array.dtype)
        if style.integers == "any":
            array[...] = random.integers(low, high, array.shape, array.dtype, endpoint=True)
        else:
            array[...] = low if style.integers == "lowest" else high
        if style.integers == "limits":
            array[random.integers(0, 2, array.shape, np.bool_)] = low


def _floats(count: int, dtype: DType, style: Style, random: np.random.Generator) -> Array:
    values = random.standard_normal(count, np.promote_types(dtype, np.float32))
    kind = info(dtype)
    exponents = {
        "spread": (-24, 3),
        "tiny": (kind.minexp - kind.nmant, kind.minexp + 4),
        "huge": (kind.maxexp // 2 - 2, kind.maxexp - 2),
    }
    if style.floats in exponents:
        values = np.ldexp(values, random.integers(*exponents[style.floats], count, np.int16))
        values[random.integers(0, 16, count, np.uint8) == 0] *= 0
    if count:
        values[random.integers(0, count, len(style.specials))] = style.specials
    return values
