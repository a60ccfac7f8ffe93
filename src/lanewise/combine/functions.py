"""Cheaper forms of math functions, for what is known of their arguments."""

from lanewise.combine.arithmetic import unwidened
from lanewise.ir.expr import Const, Expr, Load, Op, Reduce, op
from lanewise.ir.powers import constant_power
from lanewise.ir.types import HALVES, float32
from lanewise.ir.walk import inlined, rewrite, substitute


def expand_powers(body: Expr, multiplied_out: range) -> Expr:
    """x ** 3 -> x * x * x, where halves stay wide until the end."""

    def expand(expr: Expr) -> Expr | None:
        match expr:
            case Op("pow", (base, Const(exponent)), dtype):
                power = constant_power(
                    base.cast(float32) if dtype in HALVES else base, exponent, multiplied_out
                )
                return Op("narrow", (power,), dtype) if power is not None and dtype in HALVES else power
        return None

    return rewrite(body, after=expand)


def mark_nonpositive(body: Expr) -> Expr:
    """exp(x - x.max()) can't overflow, which makes it cheaper."""

    def mark(expr: Expr) -> Expr | None:
        match expr:
            case Op("exp", (Op("sub", (value, top)) as difference,), dtype) if dtype == float32:
                return op("exp_nonpositive", difference) if _is_maximum_of(unwidened(top), value) else None
        return None

    return rewrite(body, after=mark)


def _is_maximum_of(top: Expr, value: Expr) -> bool:
    match inlined(top) if isinstance(top, Load) else None, list(value.axes - top.axes):
        case Reduce("max", (over,), body), [along] if over.extent == along.extent:
            return substitute(body, {over: along.index}) is value
    return False
