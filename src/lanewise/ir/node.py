"""Immutable shared nodes: two that are built alike are one object, so `is` compares them."""

from collections.abc import Callable
from itertools import count
from operator import attrgetter
from types import GenericAlias
from typing import Any, Generic, TypeVar, dataclass_transform
from weakref import ref

from lanewise.frozen import with_init_alone

T = TypeVar("T")

_serials = count()

# From a key, which its node owns, to that node. A WeakValueDictionary would run Python as each node dies,
# and Python drops a Ctrl-C that comes then.
_living: dict[ref[GenericAlias], ref[Any]] = {}
_forget = _living.pop


class lazy(Generic[T]):
    """A `cached_property` without the lock that makes Python 3.11's slow."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        object.__setattr__(instance, self._name, value)  # which makes no `__dict__`
        return value


class Numbered:
    """Knows when it was made. A node is younger than its parts, so serials sort a graph topologically."""

    serial: int

    def __post_init__(self) -> None:
        self.serial = next(_serials)


by_age: Callable[[Numbered], int] = attrgetter("serial")


class Shared(type):
    """The metaclass of nodes that are equal when their fields are. Pass the fields by position."""

    def __call__(cls: type[T], *fields: Any) -> T:
        # By repr, 0.0 differs from -0.0 and NaN equals itself.
        parts = tuple([repr(field) if isinstance(field, float) else field for field in fields])
        key = GenericAlias(cls, parts)  # it compares as a tuple, but can have weak references
        known = _living.get(ref(key))
        found: T | None = known() if known else None
        if found is not None:
            return found
        if known:  # its key is about to go too
            _living.pop(ref(key), None)
        made: T = type.__call__(cls, *fields)
        object.__setattr__(made, "_key", key)
        found = _living.setdefault(ref(key, _forget), ref(made))()
        return made if found is None else found


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[T]) -> type[T]:
    """A dataclass that compares by identity. mypy keeps it frozen, at no cost when it runs."""
    return with_init_alone(cls)
