"""Kernels pickle as their definitions, never as code, so that each process compiles for its own CPU.

A cluster sends the same kernel with every task. A token that travels with it lets a process recognise one
that it has already, and so keep its code and its packed constants, wherever its state allows.

People save kernels too, so `_restored`, `jit` and `Kernel._definition` must keep their names and modules.
"""

import copyreg
import os
import sys
from collections import deque
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

from lanewise.ir.index import Size

RECENT_KERNELS = 64  # are kept alive between tasks

_tokens: WeakKeyDictionary[object, bytes] = WeakKeyDictionary()
_living: WeakValueDictionary[bytes, Any] = WeakValueDictionary()
_recent: deque[object] = deque(maxlen=RECENT_KERNELS)

# Sizes compare by identity, which only their constructor keeps.
copyreg.pickle(Size, lambda size: (Size, (size.name, size.least)))


def reduced(kernel: object, make: object, function: Callable[..., Any], *others: object) -> tuple[Any, ...]:
    """For `__reduce__`. `make(function, *others)` makes the kernel again."""
    token = _tokens.setdefault(kernel, os.urandom(16))
    _living.setdefault(token, kernel)
    return _restored, (token, make, _findable(function), *others)


def _restored(
    token: bytes, make: Callable[..., Any], function: Callable[..., Any], *others: object
) -> object:
    earlier = _living.get(token)
    if earlier is None:
        earlier = _living.setdefault(token, make(function, *others))
        _recent.append(earlier)
    kernel = earlier._again(function, *others)
    _tokens[kernel] = token
    return kernel


def _findable(function: Callable[..., Any]) -> object:
    owner: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        owner = getattr(owner, name, None)
    return owner._definition if getattr(owner, "py_func", None) is function else function


def renamed(function: Any, qualified_name: str) -> Callable[..., Any]:
    """A copy that pickle looks for under another name."""
    copy = FunctionType(
        function.__code__, function.__globals__, function.__name__, None, function.__closure__
    )
    copy.__doc__, copy.__module__, copy.__qualname__ = function.__doc__, function.__module__, qualified_name
    return copy


def updated(copy: Any, function: Any) -> Callable[..., Any]:
    for name in ("__code__", "__defaults__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return cast(FunctionType, copy)
