"""Python's objects, and a trace's record of them, in words that mean the same in another process."""

import enum
import hashlib
import marshal
import struct
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from types import CodeType, EllipsisType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lanewise.runtime.patterns import ArrayPattern
from lanewise.trace.state import (
    MISSING,
    Apart,
    Equals,
    Fetch,
    Holds,
    Is,
    Laid,
    OfType,
    Shared,
    State,
    Step,
    is_atom,
)
from lanewise.trace.watch.captures import exact_pattern
from lanewise.trace.watch.libraries import is_library, is_users_class, module_of

# Each check, as it would be made of the value that is there now.
CHECKS: dict[str, Callable[[int, Any], Step]] = {
    "Is": Is,
    "Equals": Equals,
    "OfType": lambda place, value: OfType(place, type(value)),
    "Laid": lambda place, value: Laid(place, exact_pattern(value)),
    "Holds": lambda place, value: Holds(place, np.asarray(value).tobytes()),
}
DIGEST_BYTES = 16


class UnportableError(Exception):
    """No words stand for it, or what they stand for isn't in this process."""


def require(condition: object) -> None:
    if not condition:
        raise UnportableError


class Names:
    """Both processes meet the same classes in the same order, and from then on know each by its number."""

    def __init__(self, known: Sequence[object] = ()) -> None:
        self._known = list(known)
        self._numbers = {id(each): number for number, each in enumerate(known)}

    def written(self, value: Any) -> Any:
        """As JSON, from which `read` finds it or makes it again."""
        kind = type(value)
        if value is None or kind is bool or kind is str:
            return value
        if id(value) in self._numbers:
            return ["known", self._numbers[id(value)]]
        if kind is int or kind is float:
            return [kind.__name__, hex(value) if kind is int else struct.pack("d", value).hex()]
        if kind is tuple:
            return ["tuple", *map(self.written, value)]
        if isinstance(value, np.dtype):
            require(value.isnative and value.kind not in "OSU" and value.type is not np.void)
            return ["dtype", value.name]
        found = _path_of(value)
        require(self.read(found) is value)
        return found

    def read(self, written: Any) -> Any:
        match written:
            case ["known", number]:
                return self._known[number]
            case ["int", digits]:
                return int(digits, 16)
            case ["float", digits]:
                return struct.unpack("d", bytes.fromhex(digits))[0]
            case ["tuple", *parts]:
                return tuple(map(self.read, parts))
            case ["dtype", name]:
                return np.dtype(name)
            case ["path", module, *names]:  # nothing is imported
                found = reduce(lambda item, name: getattr(item, name, None), names, sys.modules.get(module))
                require(found is not None)
                return found
        return written

    def digest(self, value: object) -> str:
        """Enough to know it again. The user's own values stay out of the cache."""
        return hashlib.blake2b(repr(self._described(value)).encode(), digest_size=DIGEST_BYTES).hexdigest()

    def _described(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple or (kind is frozenset and is_atom(value)):
            parts = [repr(self._described(part)) for part in value]
            return kind.__name__, parts if kind is tuple else sorted(parts)
        if kind is CodeType:
            return marshal.dumps(_without_slices(value), 2)  # later versions depend on reference counts
        if isinstance(value, enum.Enum):
            return self._described((kind, value._name_, value._value_))
        if isinstance(value, np.generic) and is_atom(value):
            return repr(value.dtype), value.tobytes()
        if kind is ArrayPattern:
            return repr(value.dtype), self._described((value.shape, value.layout, value.constant))
        if kind is slice:
            return "slice", self._described((value.start, value.stop, value.step))
        if kind in (bytes, complex, range, EllipsisType) or isinstance(value, np.dtype):
            return kind.__name__, repr(value)
        if isinstance(value, type) and id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._known)
            self._known.append(value)
            return self._class(value)
        return self.written(value)

    def _class(self, kind: type) -> Any:
        """A trace takes a class's form for granted, as it can't change in one process. In two it can."""
        name = kind.__module__, kind.__qualname__
        if not is_users_class(kind):
            return name
        members = [(key, self._member(member)) for key, member in vars(kind).items()]
        levels = tuple(kind.__members__.items()) if issubclass(kind, enum.Enum) else ()
        return name, self._described((type(kind), *kind.__mro__[1:], levels)), members

    def _member(self, member: Any) -> Any:
        if type(member) is FunctionType:
            return self._described(member.__code__)
        if type(member) is dict:
            return [key for key in member if type(key) is str]
        return self._described(member) if is_atom(member) else type(member).__qualname__


def _path_of(value: Any) -> list[str]:
    """Of a module, its namespace, or what a library defines. The cache's key has their versions."""
    if value is MISSING:
        return ["path", Fetch.__module__, "MISSING"]
    if type(value) is ModuleType:
        return ["path", value.__name__]
    if type(value) is dict:
        require(type(name := value.get("__name__")) is str)
        return ["path", str(name), "__dict__"]
    require(callable(value) and value is not hash and value is not id)  # which differ between processes
    if isinstance(value, np.ufunc):
        return ["path", "numpy", value.__name__]
    owner = getattr(value, "__objclass__", None) or getattr(value, "__self__", None)
    maker = owner if isinstance(owner, type) else value
    require(type(name := getattr(value, "__qualname__", None)) is str and is_library(maker))
    return ["path", module_of(maker), *str(name).split(".")]


def _expected(step: Step) -> object:
    _, expected = vars(step).values()
    return expected


def written_state(state: State, names: Names) -> list[Any]:
    require(state.is_portable and not state.sizes)
    steps: list[Any] = []
    for step in state.steps:
        match step:
            case Fetch(place, function, arguments):
                steps.append(["Fetch", place, names.written(function), names.written(arguments)])
            case Shared() | Apart():
                steps.append([type(step).__name__, *vars(step).values()])
            case _:
                steps.append([type(step).__name__, step.place, names.digest(_expected(step))])
    return [steps, state.inputs]


def read_state(written: list[Any], names: Names, values: list[Any]) -> State:
    """Takes each step on this process's objects, and adds what it fetches to the function and arguments."""
    steps: list[Step] = []
    for each in written[0]:
        match each:
            case ["Fetch", place, function, arguments]:
                steps.append(fetch := Fetch(place, names.read(function), names.read(arguments)))
                values.append(fetch.value(values))
            case ["Shared", place, other, expected]:
                steps.append(Shared(place, other, expected))
                require((values[place] is values[other]) == expected)
            case ["Apart", changed, others]:
                steps.append(apart := Apart(tuple(changed), tuple(others)))
                require(apart.holds(values))
            case [kind, place, digest]:
                steps.append(CHECKS[kind](place, values[place]))
                require(names.digest(_expected(steps[-1])) == digest)
    return State(tuple(steps), tuple(written[1]))


def _without_slices(constant: Any) -> Any:
    """From Python 3.14 on they are among a function's constants, and marshal's version 2 has none."""
    match constant:
        case CodeType():
            return constant.replace(co_consts=_without_slices(constant.co_consts))
        case slice():
            return "slice", constant.start, constant.stop, constant.step
        case tuple():
            return tuple(map(_without_slices, constant))
    return constant
