"""Exceptions that the user's function raises under a condition that only the run can settle."""

from typing import Any

from lanewise.trace.watch.objects import slots_of


def copied(error: Exception) -> Exception:
    """Without running the class's own `__init__`, whose parameters needn't be `args`."""
    base: Any = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
    _, arguments, *state = base.__reduce__(error)
    copy: Exception = base.__new__(type(error), *arguments)
    base.__init__(copy, *arguments)
    copy.args = error.args
    if error.__suppress_context__:
        copy.__cause__ = error.__cause__
    slots = {name: getattr(error, name) for name in slots_of(type(error)) if hasattr(error, name)}
    for name, value in (*dict(*state).items(), *slots.items()):
        object.__setattr__(copy, name, list(value) if name == "__notes__" else value)
    return copy
