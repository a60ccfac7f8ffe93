"""Finding the partial reduction in a sum, however it was spelled."""

from collections.abc import Sequence
from functools import reduce as fold

from lanewise.combine.arithmetic import byte_distance, unwidened, widens
from lanewise.combine.axes import split_at_division
from lanewise.combine.magnitudes import is_exact_in
from lanewise.combine.ranges import fits, magnitude, may_wrap, narrowest, value_range
from lanewise.combine.rules import Rules
from lanewise.ir.expr import Const, Expr, Guard, Op, PartialReduce, Reduce, const, guard, op, position, reduce
from lanewise.ir.index import Axis, product
from lanewise.ir.types import DType, bits, int32, int64, is_float, is_integer
from lanewise.ir.walk import nodes, substitute

RULES = rule = Rules()

SMALLEST_BLOCK = 16  # elements; a scale that changes more often is cheaper to multiply in
EXACT_IN_FLOAT32 = 1 << 24


def is_one(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value == 1


def has_reduction(*exprs: Expr) -> bool:
    return any(part.binds for part in nodes(*exprs))


def plain_sum(over: Sequence[Axis], value: Expr, dtype: DType) -> Expr:
    return PartialReduce(tuple(over), value, const(1, dtype), dtype)


def summed(over: Sequence[Axis], factors: list[Expr], dtype: DType) -> Expr:
    return plain_sum(over, product_of(factors, dtype), dtype)


def count_of(over: Sequence[Axis], dtype: DType) -> Expr:
    return position(product(axis.extent for axis in over)).cast(dtype)


@rule(Guard)
def guard_whole_blocks(node: Guard) -> Expr | None:
    """32*block + i - 64 < 0 -> block - 2 < 0, where i < 32, so that a sum over i meets no guard."""
    steps = {step.value for axis in node.index.axes if (step := node.index.stride(axis)) is not None}
    for size in sorted((step for step in steps if step and step >= SMALLEST_BLOCK), reverse=True):
        coarse = node.index // size
        if set(coarse.atoms()) < set(node.index.atoms()):
            return guard(coarse, node.below, node.above)
    return None


@rule(Reduce)
def split_reshaped_axis(node: Reduce) -> Expr | None:
    if change := split_at_division(node.over, node.body):
        return reduce(node.operation, change[0], substitute(node.body, change[1]))
    return None


@rule(Reduce)
def sum_is_product_with_ones(node: Reduce) -> Expr | None:
    """Integer sums wrap, so int32 serves for every narrower type, and signed for unsigned."""
    if node.operation != "add":
        return None
    dtype = node.dtype if is_float(node.dtype) else int64 if bits(node.dtype) == 64 else int32
    return plain_sum(node.over, node.body, dtype).cast(node.dtype)


@rule(PartialReduce)
def fold_extension(node: PartialReduce) -> Expr | None:
    def source(side: Expr) -> Expr:
        match side:
            case Op("cast", (inner,)) if is_integer(inner.dtype) and is_integer(side.dtype):
                return inner if widens(side) or bits(side.dtype) >= bits(node.dtype) else side
        return _as_term(side)

    a, b = source(node.a), source(node.b)
    return None if a is node.a and b is node.b else PartialReduce(node.over, a, b, node.dtype)


@rule(PartialReduce)
def fold_multiply(node: PartialReduce) -> Expr | None:
    """partial_reduce(x * y, 1) -> partial_reduce(x, y)"""
    match node:
        case PartialReduce(over, Op("mul", (x, y)), Const(1), dtype) if carries_over(node.a, dtype):
            return PartialReduce(over, x, y, dtype)
        case PartialReduce(over, Op("narrow", (Op("mul", (x, y), wide),)), Const(1), dtype) if wide == dtype:
            return PartialReduce(over, x, y, dtype)  # a sum may fuse its products
    return None


@rule(PartialReduce)
def narrow_accumulator(node: PartialReduce) -> Expr | None:
    if node.dtype == int64 and fits(value_range(node), int32):
        return PartialReduce(node.over, node.a, node.b, int32).cast(int64)
    return None


@rule(PartialReduce)
def sum_integers_exactly(node: PartialReduce) -> Expr | None:
    """sum(float(x) * float(y)) -> float(sum(x * y)), for small integers."""
    if not is_float(node.dtype):
        return None
    a, b = as_integer(node.a), as_integer(node.b)
    if (
        a is None
        or b is None
        or not all(bits(narrowest(value_range(side))) == 8 for side in map(_unshifted, (a, b)))
    ):
        return None
    return PartialReduce(node.over, a, b, int64).cast(node.dtype)


@rule(PartialReduce)
def square_differences_as_bytes(node: PartialReduce) -> Expr | None:
    """sum((x - y)**2) -> sum(|x - y|**2), or sum(x*x) - 2 sum(x*y) + sum(y*y) between every two rows."""
    match node:
        case PartialReduce(over, Op("sub", (x, y), kind) as a, b, dtype) if a is b and is_integer(kind):
            distance = byte_distance(x, y)
            if distance is None or may_wrap(a):
                return None
            if x.axes <= y.axes or y.axes <= x.axes:
                return PartialReduce(over, distance, distance, dtype)
            xx, xy, yy = (PartialReduce(over, *pair, dtype) for pair in [(x, x), (x, y), (y, y)])
            return xx + yy - xy * 2
    return None


def carries_over(expr: Expr, accumulator: DType) -> bool:
    """Whether doing this operation in the accumulator's type instead gives as good a total."""
    if bits(expr.dtype) >= bits(accumulator):
        return True
    return is_exact_in(expr, expr.dtype) if is_float(expr.dtype) else not may_wrap(expr)


def _as_term(expr: Expr) -> Expr:
    """Without what changes neither its value nor, in a sum, the total: a zero's sign does neither."""
    match unwidened(expr):
        case Op("add", (value, Const(0))):
            return _as_term(value)
        case term:
            return term


def factors_of(expr: Expr, accumulator: DType, depth: int = 6) -> list[Expr]:
    """A divisor that many terms share is a factor too, as `1 / divisor`."""
    match _as_term(expr):
        case Op("mul", operands) as whole if depth and carries_over(whole, accumulator):
            return [factor for operand in operands for factor in factors_of(operand, accumulator, depth - 1)]
        case Op("div", (value, divisor), dtype) if dtype == accumulator and divisor.axes < value.axes:
            return [*factors_of(value, accumulator, max(depth - 1, 0)), 1 / divisor]
        case factor:
            return [] if is_one(factor) else [factor]


def divisor_of(factor: Expr) -> Expr | None:
    match factor:
        case Op("div", (Const(1), divisor)):
            return divisor
    return None


def product_of(factors: list[Expr], dtype: DType) -> Expr:
    """It divides by each divisor, whose reciprocal might overflow."""

    def times(total: Expr, factor: Expr) -> Expr:
        return total * factor if (divisor := divisor_of(factor)) is None else total / divisor

    return fold(times, (factor.cast(dtype) for factor in factors)) if factors else const(1, dtype)


def as_integer(expr: Expr, depth: int = 4) -> Expr | None:
    """The int32 expression that a float expression equals exactly."""
    found: Expr | None = None
    match _as_term(expr):
        case Const(value) if abs(value) <= EXACT_IN_FLOAT32 and value == int(value):
            found = const(value, int32)
        case Op("cast", (source,), dtype) if not is_float(source.dtype):
            exact_below = EXACT_IN_FLOAT32 if bits(dtype) > 16 else 256
            found = source.cast(int32) if magnitude(value_range(source)) <= exact_below else None
        case Op("add" | "sub" | "mul" as name, (x, y)) if depth:
            left, right = as_integer(x, depth - 1), as_integer(y, depth - 1)
            found = None if left is None or right is None else op(name, left, right)
    return found if found is not None and magnitude(value_range(found)) <= EXACT_IN_FLOAT32 else None


def _unshifted(expr: Expr) -> Expr:
    match expr:
        case Op("add" | "sub", (value, shift)) if shift.axes < value.axes or not shift.axes:
            return value
    return expr
