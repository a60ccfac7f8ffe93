"""Copies of constants in a device's memory: made once, shared by kernels, and freed with the constants."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from lanewise.runtime.constant import Constant

T = TypeVar("T")

_copies: dict[tuple[int, object], tuple[Any, object]] = {}


def uploaded(constant: Constant | None, where: object, upload: Callable[[], T]) -> T:
    """An argument that isn't constant is uploaded each time."""
    if constant is None:
        return upload()
    key = id(constant), where
    if key not in _copies:
        _copies[key] = upload(), weakref.ref(constant, partial(_copies.pop, key))
    copy: T = _copies[key][0]
    return copy
