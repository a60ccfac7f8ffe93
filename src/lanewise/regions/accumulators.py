"""An integer that each turn combines with a term of its own is a reduction. A float's order must be kept."""

from collections.abc import Set
from functools import cache

from lanewise.ir.expr import Buffer, Expr, Load, Op, Read, const, op
from lanewise.ir.ops import identity
from lanewise.ir.types import boolean, is_float
from lanewise.ir.walk import inlined, reads


class _NoReductionError(Exception):
    pass


def as_reduction(after: Expr, before: Read, written: Set[Buffer]) -> tuple[str, Expr] | None:
    """The operation and the term, if `after` combines `before` with one."""
    if is_float(after.dtype) or after.dtype != before.dtype:
        return None
    for name in ("and", "or", "xor") if after.dtype == boolean else ("add", "max", "min", "and", "or", "xor"):
        try:
            return name, _term(after, before, name, written)
        except _NoReductionError:
            pass
    return None


def _term(after: Expr, before: Read, name: str, written: Set[Buffer]) -> Expr:
    def is_own(expr: Expr) -> bool:
        return before not in reads(expr)

    @cache
    def term(expr: Expr) -> Expr:
        match _as_extreme(expr, written):
            case same if same is before:
                return const(identity(name, before.dtype), before.dtype)
            case Op("select", (test, a, b)) if is_own(test):
                return op("select", test, term(a), term(b))
            case Op("sub", (a, b)) if name == "add" and is_own(b):
                return term(a) - b
            case Op(operation, (a, b)) if operation == name and is_own(a) != is_own(b):
                return op(name, a, term(b)) if is_own(a) else op(name, term(a), b)
        raise _NoReductionError

    return term(after)


def _as_extreme(expr: Expr, written: Set[Buffer]) -> Expr:
    def source(part: Expr) -> Expr:
        """Two loads of memory that is written may differ."""
        while isinstance(part, Load) and isinstance(body := part.tensor.body, Load | Read):
            if isinstance(body, Read) and body.buffer in written:
                break
            part = inlined(part)
        return part

    match expr:
        case Op("select", (Op("lt" | "le", compared), a, b)):
            less, more = map(source, compared)
            for name, sides in ("min", (less, more)), ("max", (more, less)):
                if (source(a), source(b)) == sides:
                    return op(name, a, b)
    return expr
