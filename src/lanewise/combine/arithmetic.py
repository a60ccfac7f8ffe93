"""Elementwise rules. None changes a result."""

import numpy as np

from lanewise.combine.magnitudes import is_exact_in
from lanewise.combine.ranges import fits, value_range
from lanewise.combine.rules import Rules
from lanewise.ir import ops
from lanewise.ir.expr import Const, Expr, Guard, Op, Reduce, const, guard, op, reduce
from lanewise.ir.index import ZERO
from lanewise.ir.types import (
    HALVES,
    DType,
    bits,
    boolean,
    float32,
    int8,
    int16,
    int32,
    int64,
    is_float,
    is_integer,
    uint8,
    uint16,
)
from lanewise.ir.walk import nodes, substitute

RULES = rule = Rules()

COMMUTATIVE = {"add", "mul", "and", "or", "xor"}
MODULAR = {*COMMUTATIVE, "sub", "neg"}  # the low bits of the result depend on the operands' low bits alone
SHIFTS = {"shl", "shr"}


def widens(expr: Expr) -> bool:
    """Whether this is a cast to a type that holds every value of its operand."""
    match expr:
        case Op("cast", (source,), dtype) if dtype != boolean and is_float(source.dtype) == is_float(dtype):
            if is_float(dtype):
                return bits(dtype) > bits(source.dtype)
            return bits(dtype) >= bits(source.dtype) and fits(value_range(source), dtype)
    return False


def unwidened(expr: Expr) -> Expr:
    while widens(expr):
        expr = expr.parts[0]
    return expr


@rule(Op)
def fold_constants(node: Op) -> Expr | None:
    values = [np.array(part.value, part.dtype) for part in node.operands if isinstance(part, Const)]
    if len(values) < len(node.operands):
        return None
    result = ops.apply(node.name, values, node.dtype)
    if is_float(node.dtype) and np.isnan(result) and node.name == "bitcast":
        return None  # a Const doesn't keep a NaN's bits
    return const(float(result) if is_float(node.dtype) else int(result), node.dtype)


@rule(Op)
def constant_last(node: Op) -> Expr | None:
    match node:
        case Op(name, (Const() as number, other)) if name in COMMUTATIVE:
            return op(name, other, number)
    return None


@rule(Op)
def drop_identity(node: Op) -> Expr | None:
    match node:
        case Op("mul" | "div", (value, Const(1))):
            return value
        case Op("add" | "sub" | "or" | "xor" | "shl" | "shr", (value, Const(0)), dtype) if not is_float(
            dtype
        ):
            return value
        case Op("cast" | "bitcast", (value,), dtype) if value.dtype == dtype:
            return value
        case Op("bitcast", (Op("bitcast", (value,)),), dtype):
            return value.bitcast(dtype)
        case Op("select", (Const(condition), first, second)):
            return first if condition else second
        case Op("select", (_, first, second)) if first is second:
            return first
    return None


@rule(Op)
def decide_by_range(node: Op) -> Expr | None:
    if is_float(node.dtype):
        return None
    low, high = value_range(node)
    if low == high:
        return const(low, node.dtype)
    match node:
        case Op("min" | "max" as name, (a, b)):
            for lesser, greater in (a, b), (b, a):
                if value_range(lesser)[1] <= value_range(greater)[0]:
                    return lesser if name == "min" else greater
        case Op("and", (value, Const(int(mask)))) if mask & (mask + 1) == 0:
            if value_range(value)[0] >= 0 and value_range(value)[1] <= mask:
                return value
    return None


@rule(Op)
def fold_casts(node: Op) -> Expr | None:
    match node:
        case Op("cast" | "narrow", (inner,), dtype) if widens(inner):
            return inner.parts[0].cast(dtype)
        case Op("cast", (Op("cast", (source,), between),), dtype):
            if all(map(is_integer, (source.dtype, between, dtype))) and bits(dtype) <= bits(between):
                return source.cast(dtype)
    return None


@rule(Op)
def drop_idle_rounding(node: Op) -> Expr | None:
    """float32(half(x)) -> x, where a half holds x: a small integer, or the greater of two halves."""
    match node:
        case Op("cast", (Op("narrow" | "cast", (source,), between),), dtype) if between in HALVES:
            return source.cast(dtype) if is_float(dtype) and _holds(between, source) else None
    return None


def _holds(dtype: DType, expr: Expr) -> bool:
    def only_picks(part: Expr) -> bool:
        return isinstance(part, Op) and part.name in ("neg", "abs", "min", "max") and is_float(part.dtype)

    picked = (unwidened(part) for part in nodes(expr, into=only_picks) if not only_picks(part))
    return all(part.dtype == dtype or is_exact_in(part, dtype) for part in picked)


@rule(Guard)
def widen_after_padding(node: Guard) -> Expr | None:
    """pad(float32(x)) -> float32(pad(x)), so that a product can still take x as it is."""
    for side, other in (node.below, node.above), (node.above, node.below):
        if is_float(node.dtype) and widens(side) and isinstance(other, Const) and other.value == 0:
            narrow = side.parts[0].dtype
            below, above = (
                part.parts[0] if part is side else const(other.value, narrow)
                for part in (node.below, node.above)
            )
            return guard(node.index, below, above).cast(node.dtype)
    return None


@rule(Op)
def truncate_early(node: Op) -> Expr | None:
    """int8(x + y) -> int8(x) + int8(y), so that a register holds more lanes."""
    source, dtype = node.operands[0], node.dtype
    if node.name != "cast" or not (is_integer(dtype) and is_integer(source.dtype)):
        return None
    if bits(dtype) >= bits(source.dtype):
        return None
    match source:
        case Guard(index, below, above):
            return guard(index, below.cast(dtype), above.cast(dtype))
        case Op("select", (condition, first, second)):
            return op("select", condition, first.cast(dtype), second.cast(dtype))
        case Op(name, operands):
            for narrow in dtype, uint16, int16:
                is_between = bits(dtype) <= bits(narrow) < bits(source.dtype)
                if is_between and (name in MODULAR or _same_when_narrow(source, narrow)):
                    return op(name, *(operand.cast(narrow) for operand in operands)).cast(dtype)
    return None


def _same_when_narrow(wide: Op, dtype: DType) -> bool:
    all_fit = all(not is_float(part.dtype) and fits(value_range(part), dtype) for part in wide.operands)
    if wide.name in SHIFTS:
        fewest, most = value_range(wide.operands[1])
        return fewest >= 0 and most < bits(dtype) and (all_fit or wide.name == "shl")
    if wide.name == "floordiv":
        return all_fit and value_range(wide.operands[1])[0] > 0
    return all_fit and wide.name in ("min", "max")


@rule(Op)
def compute_in_int32(node: Op) -> Expr | None:
    """int64(x) + int64(y) -> int64(x + y), where that fits. NumPy's sums are int64, and slow in vectors."""
    if node.dtype != int64 or node.name not in {*MODULAR, "abs", "min", "max", "floordiv", "mod", *SHIFTS}:
        return None
    if (
        node.name in SHIFTS
        and not 0 <= value_range(node.operands[1])[0] <= value_range(node.operands[1])[1] < 32
    ):
        return None
    were_narrow = all(isinstance(part, Const) or bits(unwidened(part).dtype) <= 32 for part in node.operands)
    if were_narrow and all(fits(value_range(part), int32) for part in (node, *node.operands)):
        return op(node.name, *(part.cast(int32) for part in node.operands)).cast(int64)
    return None


@rule(Op)
def divide_without_signs(node: Op) -> Expr | None:
    """Where neither operand is negative, rounding toward zero is rounding down."""
    match node:
        case Op("floordiv", (a, b), dtype) if is_integer(dtype) and not isinstance(b, Const):
            if min(value_range(a)[0], value_range(b)[0]) >= 0:
                return op("select", op("eq", b, 0), 0, op("quot", a, op("max", b, 1)))
    return None


@rule(Op)
def convert_through_int32(node: Op) -> Expr | None:
    """Few vector units convert 64-bit integers to floats."""
    match node:
        case Op("cast", (source,), dtype) if is_float(dtype) and is_integer(source.dtype):
            if bits(source.dtype) == 64 and fits(value_range(source), int32):
                return source.cast(int32).cast(dtype)
    return None


@rule(Op)
def lift_absolute_difference(node: Op) -> Expr | None:
    """abs(wide(x) - wide(y)) -> wide(absdiff(x, y)), on bytes."""
    match node:
        case Op("abs", (Op("sub", (x, y)),), dtype) if dtype.kind == "i" and bits(dtype) > 8:
            if (distance := byte_distance(x, y)) is not None:
                return distance.cast(dtype)
    return None


def byte_distance(x: Expr, y: Expr) -> Expr | None:
    """|x - y| as a uint8, if both are bytes of one signedness."""
    for byte, sign_bit in (uint8, 0), (int8, 128):
        if fits(value_range(x), byte) and fits(value_range(y), byte):
            return op("absdiff", x.cast(uint8) ^ sign_bit, y.cast(uint8) ^ sign_bit)
    return None


@rule(Op)
def compute_halves_in_float32(node: Op) -> Expr | None:
    if node.operands[-1].dtype not in HALVES or node.name == "select" or ops.OPERATIONS[node.name].converts:
        return None
    wide = op(node.name, *(operand.cast(float32) for operand in node.operands))
    return wide if node.dtype == boolean else Op("narrow", (wide,), node.dtype)


@rule(Reduce)
def reduce_halves_in_float32(node: Reduce) -> Expr | None:
    if node.dtype not in HALVES:
        return None
    return Op("narrow", (reduce(node.operation, node.over, node.body.cast(float32)),), node.dtype)


@rule(Reduce)
def drop_trivial_reduction(node: Reduce) -> Expr | None:
    nothing = const(ops.identity(node.operation, node.dtype), node.dtype)
    if node.body is nothing or any(axis.extent == 0 for axis in node.over):
        return nothing
    single = {axis: ZERO for axis in node.over if axis.extent == 1}
    if not single:
        return None
    rest, body = [axis for axis in node.over if axis not in single], substitute(node.body, single)
    return reduce(node.operation, rest, body) if rest or node.operation != "add" else body + 0  # never -0.0
