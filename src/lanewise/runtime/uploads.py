"""Copies of constants in a device's memory: made once, shared by kernels, and freed with the constants."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from lanewise.runtime.constant import Constant

T = TypeVar("T")

_copies: dict[tuple[int, object], Any] = {}


def uploaded(constant: Constant | None, where: object, upload: Callable[[], T]) -> T:
    """An argument that isn't constant is uploaded each time."""
    if constant is None:
        return upload()
    key = id(constant), where
    if key not in _copies:
        _copies[key] = upload()
        weakref.finalize(constant, _copies.pop, key, None).atexit = False
    copy: T = _copies[key]
    return copy
