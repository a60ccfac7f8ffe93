"""What `approx=True` allows element by element, taken only where nothing magnifies it."""

from collections.abc import Callable

from lanewise.combine.rules import map_tensors, roots
from lanewise.ir.expr import Expr, Load, Op, PartialReduce, Position, Reduce, Tensor, op
from lanewise.ir.index import Index
from lanewise.ir.program import Program
from lanewise.ir.types import is_float
from lanewise.ir.walk import loads, tensors

# A last-bit change in an operand of these can change the result by much more.
JUMPS = {"rint", "floor", "ceil", "trunc", "floordiv", "mod", "fmod", "bitcast"}
MULTIPLIED_OUT = range(-16, 17)  # powers; each factor may add an ULP of error


def drop_roundings(program: Program) -> Program:
    """Keep 16-bit floats wide between operations."""

    def relax(expr: Expr) -> Expr | None:
        match expr:
            case Op("cast", (Op("narrow", (wide,)),), dtype) if is_float(dtype) and dtype.itemsize > 2:
                return wide.cast(dtype)
        return None

    return _where_tolerant(program, relax)


def contract(program: Program) -> Program:
    """Multiply by a reciprocal that many elements share, and fuse each product into the sum that takes it."""

    def fuse(expr: Expr) -> Expr | None:
        if not is_float(expr.dtype):
            return None
        match expr:
            case Op("div", (dividend, divisor)) if not dividend.axes <= divisor.axes:
                return dividend * (1 / divisor)
            case Op("add", (Op("mul", (a, b)), c)) | Op("add", (c, Op("mul", (a, b)))):
                return op("muladd", a, b, c)
            case Op("sub", (Op("mul", (a, b)), c)):
                return op("muladd", a, b, -c)
            case Op("sub", (c, Op("mul", (a, b)))):
                return op("muladd", -a, b, c)
        return None

    return _where_tolerant(program, fuse)


def _parts_are_exact(expr: Expr, exact: bool) -> bool:
    match expr:
        case Reduce("add") | PartialReduce():
            return False  # reassociated anyway
        case Reduce():
            return True  # an extreme gets compared with, or taken from, the values that it came from
        case Op(name):
            return exact or name in JUMPS or not is_float(expr.dtype)
    return exact


def _where_tolerant(program: Program, change: Callable[[Expr], Expr | None]) -> Program:
    """Rewrite the nodes that feed no rounding, comparison or integer."""
    exact_tensors: set[Tensor] = set()
    bodies: dict[Tensor, Expr] = {}
    for tensor in reversed(tensors(roots(program))):
        done: dict[tuple[Expr, bool], Expr] = {}
        bodies[tensor] = _visit(tensor.body, tensor in exact_tensors, change, done)
        exact_tensors.update(expr.tensor for expr, exact in done if exact and isinstance(expr, Load))
    return map_tensors(program, lambda tensor, repoint: repoint(bodies[tensor]))


def _visit(
    expr: Expr, exact: bool, change: Callable[[Expr], Expr | None], done: dict[tuple[Expr, bool], Expr]
) -> Expr:
    def keep(index: Index) -> Index:
        done.update(((load, True), load) for load in loads(Position(index)))
        return index

    if (expr, exact) not in done:
        if isinstance(expr, Op) and expr.name == "exp_nonpositive":
            # The difference stays at or below zero only if its sides are computed as the maximum's were.
            sides = expr.operands[0].mapped(lambda side: _visit(side, True, change, done), keep)
            done[expr, exact] = op(expr.name, sides)
        else:
            inner = _parts_are_exact(expr, exact)
            rebuilt = expr.mapped(lambda part: _visit(part, inner, change, done), keep)
            done[expr, exact] = rebuilt if exact else change(rebuilt) or rebuilt
    return done[expr, exact]
