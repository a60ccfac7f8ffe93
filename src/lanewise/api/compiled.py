"""`Compiled`: a kernel compiled once, for one target and one kind of arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.arguments import Arguments, Spelling, normalised
from lanewise.api.callable import WarmCallable
from lanewise.api.families import Families
from lanewise.api.matching import describe, exact_pattern, fits, has_shape
from lanewise.api.pickling import reduced
from lanewise.api.skeleton import skeleton, with_open_strides
from lanewise.api.spec import Spec
from lanewise.api.specialisation import Settings, Specialisation
from lanewise.api.trees import leaves
from lanewise.errors import ArgumentError, ShapeError
from lanewise.ir.failures import failure
from lanewise.ir.index import Size
from lanewise.runtime.constant import Constant
from lanewise.runtime.cuda.arrays import DeviceArray
from lanewise.runtime.forms import Default
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.memory import Array
from lanewise.runtime.patterns import ArrayPattern, IntPattern, Pattern, ScalarPattern, Sizes, StaticPattern
from lanewise.targets import SCALABLE_BITS
from lanewise.trace import Watch
from lanewise.trace.patterns import Placeholder
from lanewise.trace.state import Captured


class Compiled(WarmCallable):
    """Calling it runs the code: natively if this machine can, and otherwise emulated."""

    def __init__(
        self,
        function: Callable[..., Any],
        spelling: Spelling,
        patterns: list[Pattern],
        settings: Settings,
        families: Families | None = None,
    ) -> None:
        self._name, self._settings = function.__name__, settings
        self._spelling = spelling
        self._patterns = [StaticPattern.of(p.value) if isinstance(p, StaticPattern) else p for p in patterns]
        super().__init__(function, families or Families())
        self._specialisation = self._found(self._patterns, list(map(_example, self._patterns)))[0]
        self._has_run = False

    def _read_signature(self) -> None:
        """The arguments that were left to their defaults follow them."""
        super()._read_signature()
        form = self._spelling.form
        now = self._parameters.bind([None] * form.positional, dict.fromkeys(form.keywords))
        given = dict(zip(self._spelling.labels, self._patterns, strict=True))
        triples = zip(now.spelling.labels, now.spelling.form.sources, patterns_for(now), strict=True)
        self._patterns = [
            new if isinstance(source, Default) else given.get(label, new) for label, source, new in triples
        ]
        self._spelling = now.spelling

    def _found(self, wanted: list[Pattern], values: Sequence[Any]) -> tuple[Specialisation, Captured]:
        """The code for Python's state as it is now, and what it captures."""
        family = self._families[tuple(wanted)]
        for member, captured in family.current(self._function, values):
            if member.takes(captured):
                return member, captured
        pairs = zip(wanted, values, strict=True)
        patterns = [StaticPattern.of(value) if isinstance(p, StaticPattern) else p for p, value in pairs]
        declared, changes = (
            self._declared(values),
            None if self._settings.snapshot else self._families.changes,
        )
        watch = Watch(values, changes, partial(_pattern_of_leaf, declared), normalised)
        with COMPILER_LOCK:
            member = Specialisation(self._function, self._spelling, patterns, None, self._settings, watch)
            family.add(member, self._function, values)
            self._drop_dead_entries()
            return member, member.first_captured()

    def _declared(self, values: Sequence[Any]) -> dict[int, Placeholder]:
        """By the ids of the arrays that are now in their places, which must fit them."""
        declared: dict[int, Placeholder] = {}
        sizes: Sizes = {}
        for pattern, value, label in zip(self._patterns, values, self._spelling.labels, strict=True):
            if not isinstance(pattern, StaticPattern) or pattern.value is value:
                continue
            found = {leaf.label: leaf.value for leaf in leaves(value, label.strip("`"))}
            for each in skeleton(pattern.value, label)[1]:
                if each.label not in found:
                    raise ArgumentError(
                        f"{self._name} was compiled for an array at `{each.label}`, and has none."
                    )
                _require_shape(each.pattern, normalised(found[each.label]), f"`{each.label}`", sizes)
                declared[id(found[each.label])] = each
        return declared

    @property
    def asm(self) -> str:
        """Assembly, PTX, or SPIR-V disassembly."""
        return self._specialisation.code.assembly

    @property
    def binary(self) -> bytes:
        """The object file, PTX, or SPIR-V module."""
        return self._specialisation.code.binary

    def explain(self) -> str:
        """The instructions, tiles, layouts and fusion that were chosen, and why anything is slow."""
        return self._specialisation.build.explanation

    def emulate(self, /, *arguments: Any, vector_bits: int | None = None, **keywords: Any) -> Any:
        """Run the emitted code without its hardware. `vector_bits` is the length of scalable vectors."""
        if vector_bits is not None and vector_bits not in SCALABLE_BITS:
            raise ArgumentError(f"vector_bits must be one of {SCALABLE_BITS}, not {vector_bits!r}.")
        bound = self._bind(arguments, keywords)
        member, values, captured, sizes = self._ready(bound)
        return member.run(
            member.emulator(vector_bits and int(vector_bits)), values, captured, sizes, bound.out
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, Compiled, self._function, self._spelling, self._patterns, self._settings)

    def _again(
        self, function: Callable[..., Any], spelling: Spelling, patterns: list[Pattern], _: Settings
    ) -> "Compiled":
        """With another copy of the function, which may have come with other globals."""
        is_same = function is self._function and patterns == self._patterns
        return self if is_same else Compiled(function, spelling, patterns, self._settings, self._families)

    def __repr__(self) -> str:
        patterns = ", ".join(map(describe, self._patterns))
        return f"<lanewise kernel {self._name}({patterns}) for {self._specialisation.code.target}>"

    def _listing(self, level: str) -> str:
        return self._specialisation.build.listing(level)

    @property
    def _instructions(self) -> tuple[str, ...]:
        return self._specialisation.build.instructions

    def _run(self, arguments: Arguments) -> Any:
        member, values, captured, sizes = self._ready(arguments)
        result = member.run(member.executor, values, captured, sizes, arguments.out)
        as_passed = all(value is given for value, given in zip(values, arguments.values, strict=True))
        if self._has_run and as_passed:
            self._warm_up({member: captured.objects}, arguments)
        self._has_run = True
        return result

    def _prepared(self, arguments: Arguments) -> tuple[Specialisation, list[Any], Sequence[Any], Sizes]:
        """For those who run or measure the code by themselves: with the captured inputs."""
        member, values, captured, sizes = self._ready(arguments)
        return member, values, captured.inputs, sizes

    def _ready(self, arguments: Arguments) -> tuple[Specialisation, list[Any], Captured, Sizes]:
        values, sizes = self._conformed(self._patterns, arguments)
        member, captured = self._found(self._patterns, arguments.values)
        if member.writes.shows_copies and (own := _as_they_lie(self._patterns, arguments)) != self._patterns:
            values, sizes = self._conformed(own, arguments)
            member, captured = self._found(own, arguments.values)
        self._specialisation = member
        if not captured.agrees_with(dict(sizes)):
            raise ShapeError(
                f"The arguments have {_spelled(sizes)}, and a tree has {_spelled(captured.sizes)}."
            )
        sizes |= captured.sizes
        if broken := member.broken_condition(sizes):
            raise failure(f"{broken.message}\nIn this call, {_spelled(sizes)}.", ShapeError)
        return member, values, captured, sizes

    def _conformed(self, patterns: list[Pattern], arguments: Arguments) -> tuple[list[Any], Sizes]:
        """Values that fit the patterns, and the run-time sizes."""
        labels = self._spelling.labels
        if arguments.spelling.labels != labels:
            raise ArgumentError(
                f"{self._name} was compiled for the arguments {', '.join(labels)}, "
                f"and is called with {', '.join(arguments.spelling.labels)}."
            )
        sizes: Sizes = {}
        triples = zip(patterns, arguments.values, labels, strict=True)
        values = [_conformed(pattern, value, label, sizes) for pattern, value, label in triples]
        return values, sizes


def _example(pattern: Pattern) -> Any:
    """Of the type that a call is likely to pass."""
    match pattern:
        case ArrayPattern(dtype, constant=constant):
            return Constant(np.zeros(0, dtype)) if constant else np.zeros(0, dtype)
        case ScalarPattern(dtype, weak):
            return dtype.type().item() if weak else np.zeros((), dtype)[()]
        case IntPattern(Size()):
            return 0
    return pattern.value


def patterns_for(arguments: Arguments) -> list[Pattern]:
    patterns = []
    for position, (value, label) in enumerate(zip(arguments.values, arguments.spelling.labels, strict=True)):
        pattern = exact_pattern(skeleton(value, label)[0], label)
        patterns.append(
            with_open_strides(pattern, position) if isinstance(pattern, ArrayPattern) else pattern
        )
    return patterns


def _as_they_lie(patterns: list[Pattern], arguments: Arguments) -> list[Pattern]:
    """With its own strides for each array that would be copied into another layout."""
    return [
        with_open_strides(replace(pattern, layout=value.strides), position)
        if isinstance(pattern, ArrayPattern)
        and isinstance(value, np.ndarray)
        and not pattern.has_layout(value, {})
        else pattern
        for position, (pattern, value) in enumerate(zip(patterns, arguments.values, strict=True))
    ]


def _conformed(pattern: Pattern, value: Any, label: str, sizes: Sizes) -> Any:
    if not isinstance(pattern, ArrayPattern):
        if not fits(pattern, value, sizes):
            raise ArgumentError(_mismatch(pattern, value, label) + ".")
        return value

    if isinstance(value, np.generic):
        value = np.asarray(value)
    _require_shape(pattern, value, label, sizes)
    if not pattern.has_layout(value, dict(sizes)):
        if isinstance(value, DeviceArray):
            raise ArgumentError(f"{label} has other strides than the kernel was compiled for. Copy it first.")
        value = _copied_into_layout(np.asanyarray(value), pattern)
    pattern.has_layout(value, sizes)
    return value


def _require_shape(pattern: ArrayPattern, value: Any, label: str, sizes: Sizes) -> None:
    earlier = dict(sizes)
    if not has_shape(pattern, value, sizes):
        if not isinstance(value, np.ndarray | Constant | DeviceArray) or value.dtype != pattern.dtype:
            raise ArgumentError(_mismatch(pattern, value, label) + ".")
        known = _spelled({size: number for size, number in earlier.items() if size in pattern.shape})
        raise ShapeError(_mismatch(pattern, value, label) + (f" with {known}." if known else "."))


def _pattern_of_leaf(
    declared: dict[int, Placeholder], _: object, array: Any, exact: ArrayPattern
) -> ArrayPattern:
    """A leaf with another layout isn't copied: it gets code of its own."""
    if (placeholder := declared.get(id(array))) is None:
        return exact
    return with_open_strides(replace(exact, shape=placeholder.pattern.shape), placeholder.label)


def _copied_into_layout(array: Array, pattern: ArrayPattern) -> Array:
    if isinstance(pattern.layout, str):
        return array.copy(pattern.layout)
    unit_axis = pattern.layout.index(array.itemsize)
    return np.moveaxis(np.moveaxis(array, unit_axis, -1).copy(), -1, unit_axis)


def _mismatch(pattern: Pattern, value: Any, label: str) -> str:
    given = "a Spec" if isinstance(value, Spec) else describe(exact_pattern(value, label))
    return f"{label} is {given}, but the kernel was compiled for {describe(pattern)}"


def _spelled(sizes: Mapping[Size, int]) -> str:
    """Those that the user has named: a `Spec`'s sizes, and ints by their labels."""
    named = (size for size in sizes if size.least is not None or size.name.startswith(("`", "Argument")))
    return ", ".join(f"{size.name} = {sizes[size]}" for size in named)
