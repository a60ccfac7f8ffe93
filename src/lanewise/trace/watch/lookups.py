"""Methods of libraries' objects that only look something up, and that each later call makes again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

from lanewise.trace.state import MISSING, is_atom
from lanewise.trace.table import Function, constants_of
from lanewise.trace.watch.libraries import CONTAINERS, is_users_class, package_of
from lanewise.trace.watch.reader import effect, impurity, reader, unwatched

# By the package that defines the class. Any library's mapping has those under None.
LOOKUPS = {
    None: {"__getitem__", "__contains__", "get"},
    "configparser": {"getint", "getfloat", "getboolean", "has_option"},
    "logging": {"isEnabledFor"},
    "torch": {"detach", "cpu", "float", "contiguous", "t", "numpy", "item", "tolist", "size", "dim", "numel"},
}
LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30}


def lookup(owner: object, name: str) -> Function | None:
    """What runs in place of this method, if it is a lookup."""
    kind = type(owner)
    if isinstance(owner, CONTAINERS) or not reader().is_outer(owner):
        return None
    maker = next((base for base in kind.__mro__ if name in vars(base)), object)
    if package_of(maker) == "logging" and name in LOG_LEVELS:
        return functools.partial(_log, owner, name)
    is_mapping = isinstance(owner, Mapping) and not is_users_class(kind) and package_of(kind) != "collections"
    names = LOOKUPS.get(package_of(maker), set()) | (LOOKUPS[None] if is_mapping else set())
    return functools.partial(_looked_up, owner, name) if name in names else None


def _calling(owner: object, name: str, arguments: tuple[Any, ...], *keywords: tuple[str, Any]) -> Any:
    return operator.methodcaller(name, *arguments, **dict(keywords))(owner)


def _looked_up(owner: object, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    given = constants_of((arguments, *keywords.items()), f"An argument of {name}")
    if not is_atom(given):
        raise impurity(f"This use of {type(owner).__name__}.{name}")
    found = unwatched(reader().read_number_too, owner, _calling, name, *given)
    return unwatched(_calling, owner, name, *given) if found is MISSING else found


def _log(logger: object, name: str, /, *_: Any, **__: Any) -> None:
    if _looked_up(logger, "isEnabledFor", LOG_LEVELS[name]):
        raise effect(f"Logging with `{name}` while it is enabled")
