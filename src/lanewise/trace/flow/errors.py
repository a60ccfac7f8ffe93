"""Errors that the kernel raises on some paths only."""

from __future__ import annotations

from types import FrameType

from lanewise.errors import LanewiseError, UnsupportedError
from lanewise.ir.failures import marked
from lanewise.trace.flow.pauses import Pausable
from lanewise.trace.recording import recording, sizes
from lanewise.trace.source import Line, is_users_frame, unsupported
from lanewise.trace.table import Traceable


def is_the_kernels(error: Exception, *, parted: bool) -> bool:
    """Whether Python would raise it too. Any other ends the trace, as no handler can go on from here."""
    if type(error) is UnsupportedError or error is sizes().handlers.raised or not parted:
        return False
    if isinstance(error, RecursionError | MemoryError):
        return False
    trail = error.__traceback__
    while trail and trail.tb_next:
        trail = trail.tb_next
    assert trail
    frame = trail.tb_frame
    if frame.f_globals.get("__steered__") or is_users_frame(frame) or isinstance(error, LanewiseError):
        return True
    module = str(frame.f_globals.get("__name__"))
    is_on_constants = module.startswith("lanewise.trace.watch.") or not module.startswith("lanewise.")
    if is_on_constants and isinstance(
        error, ArithmeticError | AttributeError | LookupError | TypeError | ValueError
    ):
        return True
    raise unsupported(f"A {type(error).__name__} ({error}) on a path that depends on data") from error


def error_ahead(code: Pausable, point: int, frame: FrameType) -> Exception | None:
    """One of the class that is named before the next `raise`, with the line as its message."""
    for instruction in code.listing.instructions[point:]:
        if instruction.opname == "RAISE_VARARGS":
            break
        is_assert = instruction.opname == "LOAD_ASSERTION_ERROR" or instruction.argrepr == "AssertionError"
        name = instruction.argval if instruction.opname == "LOAD_GLOBAL" else None
        kind = AssertionError if is_assert else frame.f_globals.get(name, frame.f_builtins.get(name))  # type: ignore[arg-type]
        if isinstance(kind, type) and issubclass(kind, Exception):
            line = Line(frame.f_code.co_filename, code.line(point))
            return kind.__new__(kind, f"{line}    {line.text}")
    return None


def message_for(error: Exception) -> str:
    """For a `Raise`. The exception itself is kept under it, so that a call can raise its like."""
    line, trail = None, error.__traceback__
    while trail:
        if is_users_frame(trail.tb_frame):
            line = Line(trail.tb_frame.f_code.co_filename, trail.tb_lineno)
        trail = trail.tb_next
    error.args = tuple("?" if isinstance(each, Traceable) else each for each in error.args)
    text = (
        str(error)
        if isinstance(error, LanewiseError) or line is None
        else f"{error}\n  {line}    {line.text}"
    )
    if sizes().handlers.catch(type(error)):  # type: ignore[arg-type]
        return marked(UnsupportedError, f"{text}\nThe kernel handles this error, which compiled code can't.")
    message = f"{type(error).__name__}: {text}"
    recording().raised[message] = error.with_traceback(None)
    return message
