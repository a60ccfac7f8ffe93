"""Errors that are found only when a kernel runs, and whether its own `except` or `with` would catch them."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Collection, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, TypeAlias

from lanewise.errors import LanewiseError, ShapeError, UnsupportedError
from lanewise.ir.failures import marked
from lanewise.trace.source import located

Handler: TypeAlias = tuple[str, int, int]  # a function's file and first line, and a place in its code
Site: TypeAlias = tuple[type[LanewiseError], tuple[Handler, ...]]


class Handlers:
    """A site is a kind of error under some handlers. A rehearsal raises at one, to see what becomes of it."""

    def __init__(self, caught: Collection[Site] = (), rehearsed: Site | None = None) -> None:
        self.caught = caught
        self.rehearsed = rehearsed
        self.raised: Exception | None = None
        self.sites: dict[Site, None] = {}

    def catch(self, kind: type[LanewiseError]) -> bool:
        """Whether the kernel is known to catch this error, if it were raised here."""
        handlers = tuple(_open_handlers())
        if not handlers or kind is UnsupportedError:
            return False
        site = kind, handlers
        if site == self.rehearsed and self.raised is None:
            self.raised = kind.__new__(kind)
            raise self.raised
        self.sites[site] = None
        return site in self.caught

    def message(
        self,
        kind: type[LanewiseError],
        problem: str,
        fix: str = "",
        unmarked: type[LanewiseError] = ShapeError,
    ) -> str:
        """For a call that meets the error here."""
        if self.catch(kind):
            fix = "The kernel handles this error, which compiled code can't. Use np.where."
            kind = UnsupportedError
        return marked(kind, located(problem, fix), unmarked)


def _open_handlers() -> Iterator[Handler]:
    frame = inspect.currentframe()
    while frame and (module := frame.f_globals.get("__name__") or "") != "lanewise.trace.tracer":
        if not module.startswith(("lanewise.trace.", "numpy.")):
            code = frame.f_code
            for entry in _exception_table(code):
                if entry.start <= frame.f_lasti < entry.end:
                    yield code.co_filename, code.co_firstlineno, entry.target
        frame = frame.f_back


@lru_cache(maxsize=256)
def _exception_table(code: CodeType) -> Any:
    return dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
