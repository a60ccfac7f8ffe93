"""Python's errors that compiled code raises.

Code is stored and exported with plain messages, so a message starts with the name of its kind.
"""

from numpy.linalg import LinAlgError

from lanewise.errors import BoundsError, LanewiseError, ShapeError, UnsupportedError


class DivisionError(LanewiseError, ZeroDivisionError):
    """A Python number is divided by zero."""


class RangeError(UnsupportedError, OverflowError):
    """A Python number doesn't fit its type."""


class DomainError(LanewiseError, ValueError):
    """An operation has no meaning for a number."""


class MatrixError(LanewiseError, LinAlgError):
    """A matrix is singular, indefinite or not square."""


_KINDS: dict[str, type[LanewiseError]] = {
    "ZeroDivisionError": DivisionError,
    "OverflowError": RangeError,
    "ValueError": DomainError,
    "LinAlgError": MatrixError,
    "UnsupportedError": UnsupportedError,
    "ShapeError": ShapeError,
}


def kind_of(error: ArithmeticError | ValueError) -> type[LanewiseError]:
    if isinstance(error, LinAlgError):
        return MatrixError
    if isinstance(error, ValueError):
        return DomainError
    return DivisionError if isinstance(error, ZeroDivisionError) else RangeError


def marked(kind: type[LanewiseError], message: str, unmarked: type[LanewiseError] = ShapeError) -> str:
    if kind is unmarked:
        return message
    return next((f"{name}: {message}" for name, known in _KINDS.items() if known is kind), message)


def failure(message: str, unmarked: type[LanewiseError] = BoundsError) -> LanewiseError:
    """The error for a check or a condition that has this message."""
    name, _, rest = message.partition(": ")
    return _KINDS[name](rest) if name in _KINDS else unmarked(message)
