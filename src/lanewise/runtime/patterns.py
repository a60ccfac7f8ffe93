"""What compiled code assumes of each argument. The slow call and the warm call both check these."""

from collections.abc import Hashable
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np

from lanewise.frozen import frozen
from lanewise.ir.types import DType
from lanewise.trace.patterns import ArrayPattern as ArrayPattern  # pickles look for it here
from lanewise.trace.patterns import Extent as Extent
from lanewise.trace.patterns import Sizes as Sizes
from lanewise.trace.state import atom_key, is_atom


@frozen
class ScalarPattern:
    dtype: DType
    weak: bool  # a Python float, and not a NumPy scalar


@frozen
class IntPattern:
    value: Extent


@frozen
class StaticPattern:
    """A plain value, or else any object of one type. The trace's state has what the kernel reads of that."""

    value: object = field(compare=False)
    key: Hashable

    @staticmethod
    def of(value: Any) -> "StaticPattern":
        return StaticPattern(value, atom_key(value if is_atom(value) else type(value)))

    def without_object(self) -> "StaticPattern":
        """For code that outlives the call, and mustn't keep a tree's arrays alive."""
        return self if is_atom(self.value) else StaticPattern(object, self.key)

    def fits(self, value: object) -> bool:
        return StaticPattern.of(value) == self


Pattern: TypeAlias = ArrayPattern | ScalarPattern | IntPattern | StaticPattern


def static_key(value: object) -> Hashable:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0. Raises TypeError for what can change unseen."""
    match value:
        case tuple() | list():
            return type(value), *map(static_key, value)
        case dict():
            return type(value), *map(static_key, value.items())
        case set() | frozenset():
            return type(value), frozenset(map(static_key, value))
        case slice():
            return slice, static_key((value.start, value.stop, value.step))
        case float() | complex() | np.generic():
            return repr(value), type(value).__name__
    hash(value)
    return type(value), value
