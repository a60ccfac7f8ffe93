"""Python's warnings and NumPy's floating-point errors. Compiled code has neither, so they may be silenced."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from lanewise.trace.source import unsupported
from lanewise.trace.watch.builtin import replaces
from lanewise.trace.watch.reader import effect, reader


@replaces(np.errstate)
class _Errors(np.errstate):
    """Unlike NumPy's, it can be left once on each path."""

    def __init__(self, **treatments: Any) -> None:
        if any(each not in (None, "ignore", "warn") for each in treatments.values()):
            raise unsupported("Trapping floating-point errors", "Test the result with np.isfinite.")
        super().__init__(**treatments)
        self._treatments = {name: each for name, each in treatments.items() if name != "call"}

    def __enter__(self) -> None:
        self._before: Any = np.seterr(**self._treatments)

    def __exit__(self, *_: object) -> None:
        np.seterr(**self._before)


@replaces(warnings.catch_warnings)
class _Silence:
    def __init__(self, *, record: bool = False, action: str | None = None, **_: Any) -> None:
        if record or action not in (None, "ignore"):
            raise effect("Handling warnings")

    def __enter__(self) -> None:
        reader().silences += 1

    def __exit__(self, *_: object) -> None:
        reader().silences -= 1


@replaces(warnings.simplefilter, warnings.filterwarnings)
def _filter(action: str, *_: Any, **__: Any) -> None:
    if action != "ignore" or not reader().silences:
        raise effect("Changing the filters of warnings")
