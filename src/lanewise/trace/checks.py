"""Faults that depend on the data, and so are found when the kernel runs."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from lanewise.errors import BoundsError, LanewiseError
from lanewise.ir.expr import Expr, op, position
from lanewise.ir.index import Index
from lanewise.ir.steps import Check
from lanewise.trace.recording import recording, sizes
from lanewise.trace.selections import reduce_selected
from lanewise.trace.signature import Relation
from lanewise.trace.value import fresh_axes, make_tensor, place_of

if TYPE_CHECKING:
    from lanewise.trace.array import Array

# While we trace something that Python would do only for some data, whether it would.
TAKEN: ContextVar[Expr | None] = ContextVar("taken", default=None)


def check_not(failed: Expr, problem: str, kind: type[LanewiseError], fix: str = "") -> None:
    if (taken := TAKEN.get()) is not None:
        failed &= taken
    message = sizes().handlers.message(kind, problem, fix, BoundsError)
    recording().steps.append(Check(make_tensor("check", (), lambda _: failed), message))


def check_that(index: Index, relation: Relation, problem: str, kind: type[LanewiseError]) -> None:
    check_not(op({"==": "ne", "!=": "eq", ">=": "lt"}[relation], position(index), 0), problem, kind)
    if TAKEN.get() is None:
        sizes().note(index, relation)


def check_none(faulty: Array, problem: str, kind: type[LanewiseError] = BoundsError) -> None:
    """Stop the kernel if any element of `faulty` is true."""
    over = fresh_axes(faulty.extents, "r")
    check_not(reduce_selected("max", over, faulty.value.at(place_of(over))), problem, kind)
