"""Exceptions that the user's function raises under a condition that only the run can settle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lanewise.errors import LanewiseError
from lanewise.ir.failures import failure
from lanewise.runtime.code import Code
from lanewise.trace.watch.objects import slots_of


@contextmanager
def raising(own: Mapping[str, Exception]) -> Iterator[None]:
    """Compiled code knows them only by their messages."""
    try:
        yield
    except LanewiseError as error:
        for message, exception in own.items():
            if failure(message).args == error.args:
                copy = _copied(exception)
                raise copy from copy.__cause__
        raise


def _copied(error: Exception) -> Exception:
    """Without running the class's own `__init__`, whose parameters needn't be `args`."""
    base: Any = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
    _, arguments, *state = base.__reduce__(error)
    copy: Exception = base.__new__(type(error), *arguments)
    base.__init__(copy, *arguments)
    copy.args, copy.__cause__ = error.args, error.__cause__
    slots = {name: getattr(error, name) for name in slots_of(type(error)) if hasattr(error, name)}
    for name, value in (*dict(*state).items(), *slots.items()):
        object.__setattr__(copy, name, list(value) if name == "__notes__" else value)
    return copy


def check(code: Code, own: Mapping[str, Exception], status: int) -> None:
    """Raise what a run's status stands for."""
    with raising(own):
        code.check(status)
