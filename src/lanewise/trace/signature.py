"""What a trace is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, TypeAlias

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer
from lanewise.ir.index import Atom, Index, Size
from lanewise.ir.program import Program
from lanewise.ir.types import DType
from lanewise.trace.patterns import ArrayPattern
from lanewise.trace.state import Captured, State
from lanewise.trace.structure import Structure


@frozen
class ArrayArgument:
    shape: tuple[Index, ...]
    dtype: DType
    strides: tuple[Index, ...]  # in bytes
    constant: bool = False

    @staticmethod
    def of(pattern: ArrayPattern) -> ArrayArgument:
        shape, strides = pattern.indices
        return ArrayArgument(shape, pattern.dtype, strides, pattern.constant)


@frozen
class ScalarArgument:
    """A run-time value in a buffer of its own. A Python float is a weak float64; a NumPy scalar is strong."""

    dtype: DType
    weak: bool = False


@frozen
class IntArgument:
    """A Python int that is known only at run time."""

    size: Size


@frozen
class StaticArgument:
    value: object


Argument: TypeAlias = ArrayArgument | ScalarArgument | IntArgument | StaticArgument
Relation: TypeAlias = Literal["==", "!=", ">="]


@frozen
class Condition:
    """What a trace assumed of the run-time sizes: that `index` stands in `relation` to zero."""

    index: Index
    relation: Relation
    message: str  # for a call that breaks it

    def holds(self, sizes: Mapping[Size, int]) -> bool:
        values: dict[Atom, int] = dict(sizes.items())
        value = self.index.evaluate(values)
        return {"==": value == 0, "!=": value != 0, ">=": value >= 0}[self.relation]


@frozen
class Reinterpretation:
    """A `view` as a new dtype, which an argument in the other byte order would make wrong."""

    argument: Buffer | None  # that is viewed, if one is
    source: DType
    result: DType
    refusal: str


@frozen
class Traced:
    program: Program
    conditions: tuple[Condition, ...]
    structure: Structure
    warnings: tuple[str, ...]  # NumPy's traps, for the caller to emit or raise
    state: State  # what a call must find in Python's state
    captured: Captured  # as the trace found it
    views: tuple[Reinterpretation, ...] = ()
    raised: Mapping[str, Exception] = field(default_factory=dict)  # the user's own, by the steps' messages
    in_norm: bool = False  # an operation is held only to a bound in the norm, and isn't done as NumPy does it
    open_order: bool = False  # a sort or a partition may order some elements otherwise than NumPy's does
