"""Python's `sum`, `min`, `max`, `any` and `all`, as loops that may run at run time."""

from __future__ import annotations

import builtins
from typing import Any

from lanewise.trace.flow.library import steered
from lanewise.trace.state import MISSING
from lanewise.trace.table import Function


def folded(function: Function, items: Any, *others: Any, **keywords: Any) -> Any:
    if function is builtins.sum:
        return _sum(items, *others, **keywords)
    if function in (builtins.any, builtins.all):
        return _any(items, wanted=function is builtins.any)
    return _extreme(items, *others, is_max=function is builtins.max, **keywords)


@steered
def _sum(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@steered
def _any(items: Any, *, wanted: bool) -> Any:
    for item in items:
        if bool(item) == wanted:
            return wanted
    return not wanted


@steered
def _extreme(items: Any, *, is_max: bool, key: Any = None, default: Any = MISSING) -> Any:
    best = rank = MISSING
    for item in items:
        own = item if key is None else key(item)
        if best is MISSING or (own > rank if is_max else own < rank):
            best, rank = item, own
    if best is MISSING and default is MISSING:
        raise ValueError("The argument of min() or max() is empty.")
    return default if best is MISSING else best
