"""Which operations are expanded on a target, and into what."""

from collections.abc import Callable

from lanewise.ir.expr import Expr, Op, Reduce, op
from lanewise.ir.types import float32, int32
from lanewise.ir.walk import rewrite
from lanewise.mathlib import (
    angles,
    division,
    exponential,
    hyperbolic,
    logarithm,
    power,
    roots,
    rounding,
    sigmoid,
    trigonometric,
)
from lanewise.mathlib.conversion import expand_cast
from lanewise.targets import Target

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "floordiv": division.floordiv,
    "mod": division.mod,
    "fmod": division.fmod,
    "pow": power.power,
    "exp": exponential.exp,
    "exp_nonpositive": exponential.exp_nonpositive,
    "exp2": exponential.exp2,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tanh": sigmoid.tanh,
    "erf": sigmoid.erf,
    "erfc": sigmoid.erfc,
    "expm1": exponential.expm1,
    "log10": power.log10,
    "tan": trigonometric.tan,
    "asin": angles.asin,
    "acos": angles.acos,
    "atan": angles.atan,
    "atan2": angles.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
}
ROUNDINGS = {"rint": rounding.rint, "floor": rounding.floor, "ceil": rounding.ceil, "trunc": rounding.trunc}
NEGATIVE_INFINITY = -1 << 23  # its bits as a float32


def legalise(expr: Expr, target: Target) -> Expr:
    """The same value, from primitive operations that need no library call on `target`."""
    legal: set[Expr] = set()

    def expand_all(root: Expr) -> Expr:
        return rewrite(root, before=lambda part: part if part in legal else None, after=expand)

    def expand(part: Expr) -> Expr:
        expansion = _expansion(part, target) if isinstance(part, Op) else None
        if target.arch == "x86_64" and "sse4.1" in target.features and isinstance(part, Reduce):
            expansion = _greatest_magnitude(part)
        result = part if expansion is None else expand_all(expansion)
        legal.add(result)
        return result

    return expand_all(expr)


def _expansion(node: Op, target: Target) -> Expr | None:
    """One step nearer to legal, or None if `node` is legal."""
    if node.name == "exp_nonpositive" and target.arch == "nvptx":
        return exponential.native_exp_nonpositive(*node.operands)
    if node.name in FUNCTIONS:
        return FUNCTIONS[node.name](*node.operands)
    lacks_roundings = target.arch == "spirv" or (target.arch == "x86_64" and "sse4.1" not in target.features)
    if node.name in ROUNDINGS and lacks_roundings:
        return ROUNDINGS[node.name](*node.operands)
    if node.name == "quot" and target.arch in ("x86_64", "aarch64"):
        return division.quot_in_floats(*node.operands)
    if node.name == "narrow":
        return node.operands[0].cast(node.dtype)
    if node.name == "cast":
        return expand_cast(node.operands[0], node.dtype, target)
    return None


def _greatest_magnitude(total: Reduce) -> Expr | None:
    """Magnitudes order as their bits do, with NaN last. x86's maximum takes two more steps to keep NaN."""
    match total:
        case Reduce("max", over, Op("abs") as size, dtype) if dtype == size.dtype == float32:
            bits = Reduce("max", over, size.bitcast(int32), int32)
            return op("max", bits, NEGATIVE_INFINITY).bitcast(float32)  # which no elements give
    return None
