"""From a NumPy function to pure expressions over named axes."""

from lanewise.trace import everyday, irregular  # noqa: F401  (importing them fills the table)
from lanewise.trace.signature import (
    Argument,
    ArrayArgument,
    Condition,
    IntArgument,
    ScalarArgument,
    StaticArgument,
    Traced,
)
from lanewise.trace.structure import Result, Structure
from lanewise.trace.tracer import trace
from lanewise.trace.ufuncs import erf
from lanewise.trace.watch.captures import Changes, Watch

__all__ = [
    "Argument",
    "ArrayArgument",
    "Changes",
    "Condition",
    "IntArgument",
    "Result",
    "ScalarArgument",
    "StaticArgument",
    "Structure",
    "Traced",
    "Watch",
    "erf",
    "trace",
]
