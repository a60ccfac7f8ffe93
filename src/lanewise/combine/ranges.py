"""The values that an integer expression can take."""

import math
from collections.abc import Callable
from typing import Any
from weakref import ref

from numpy.typing import NDArray

from lanewise.ir.expr import Const, Expr, Guard, Load, Op, PartialReduce, Position, Read, Reduce
from lanewise.ir.index import Axis, interval, product
from lanewise.ir.types import INTEGERS, DType, bits, is_float, is_integer, limits, wrap

Range = tuple[int, int]

LARGEST_TABLE = 1 << 16  # elements; a larger captured array isn't searched for its extremes
_known: dict[ref[Expr], Range] = {}  # a WeakKeyDictionary's callback, in Python, could swallow a Ctrl-C


def value_range(expr: Expr) -> Range:
    if ref(expr) not in _known:
        exact = _before_wrapping(expr)
        found = exact if exact is not None and fits(exact, expr.dtype) else _wrapped(expr)
        _known[ref(expr, _known.pop)] = found
    return _known[ref(expr)]


def _wrapped(expr: Expr) -> Range:
    """uint8(x) + 1 wraps twice for x = -1, and is still small."""
    match expr:
        case Op("add" | "sub" as name, (Op("cast", (source,)), Const(int(shift)))) if is_integer(
            source.dtype
        ):
            low, high = value_range(source)
            start = int(wrap(low + (shift if name == "add" else -shift), expr.dtype))
            if fits(moved := (start, start + high - low), expr.dtype):
                return moved
    return limits(expr.dtype)


def may_wrap(expr: Expr) -> bool:
    exact = _before_wrapping(expr)
    return exact is None or not fits(exact, expr.dtype)


def fits(values: Range, dtype: DType) -> bool:
    low, high = limits(dtype)
    return low <= values[0] and values[1] <= high


def narrowest(values: Range) -> DType:
    return next(dtype for dtype in INTEGERS if fits(values, dtype))


def magnitude(values: Range) -> int:
    return max(-values[0], values[1])


def products(a: Range, b: Range) -> Range:
    return _corners(lambda x, y: x * y, a, b)


def table_of(expr: Expr) -> NDArray[Any] | None:
    """The small captured array that `expr` is an element of."""
    table = expr.buffer.data if isinstance(expr, Read) else None
    is_small = table is not None and table.dtype == expr.dtype and 0 < table.size <= LARGEST_TABLE
    return table if is_small else None


def _corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _union(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def _sum_over(axes: tuple[Axis, ...], term: Range) -> Range | None:
    fewest, most = interval(product(axis.extent for axis in axes))
    return products(term, (int(max(fewest, 0)), int(most))) if math.isfinite(most) else None


def _before_wrapping(expr: Expr) -> Range | None:
    match expr:
        case Const(value):
            return int(value), int(value)
        case Position(index):
            low, high = sorted(interval(index))  # an empty axis turns the ends round
            return int(max(low, -(2**63))), int(min(high, 2**63 - 1))
        case Load(tensor):
            return value_range(tensor.body)
        case Read(buffer):
            table = table_of(expr)
            return buffer.bounds if table is None else (int(table.min()), int(table.max()))
        case Guard(_, first, second) | Op("select" | "rarely", (_, first, second)):
            return _union(value_range(first), value_range(second))
        case Reduce("add", over, body):
            return _sum_over(over, value_range(body))
        case Reduce("max" | "min", over, body) if all(interval(axis.extent)[0] > 0 for axis in over):
            return value_range(body)
        case PartialReduce(over, a, b):
            return _sum_over(over, products(value_range(a), value_range(b)))
        case Op("cast", (source,)) if is_float(source.dtype):
            return _clamped_float(source)
        case Op(name, operands) if not is_float(operands[0].dtype):
            return _of_operation(name, [value_range(operand) for operand in operands], bits(expr.dtype))
    return None


def _clamped_float(source: Expr) -> Range | None:
    """The integers that `clip(x, low, high)` converts to. NaN gives 0."""

    def ends(expr: Expr) -> tuple[float, float]:
        match expr:
            case Const(value) if not math.isnan(value):
                return value, value
            case Op("rint" | "floor" | "ceil" | "trunc", (inner,)):
                return ends(inner)
            case Op("min" | "max" as name, (left, right)) if Const in (type(left), type(right)):
                pick = min if name == "min" else max
                (a, b), (c, d) = ends(left), ends(right)
                return pick(a, c), pick(b, d)
        return -math.inf, math.inf

    low, high = ends(source)
    return _union((math.floor(low), math.ceil(high)), (0, 0)) if math.isfinite(high - low) else None


def _of_operation(name: str, operands: list[Range], width: int) -> Range | None:
    a, b = operands[0], operands[-1]
    match name:
        case "cast" | "bitcast":
            return a
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            return products(a, b)
        case "neg":
            return -a[1], -a[0]
        case "abs":
            return max(a[0], -a[1], 0), magnitude(a)
        case "absdiff":
            return 0, max(a[1] - b[0], b[1] - a[0])
        case "min":
            return _corners(min, a, b)
        case "max":
            return _corners(max, a, b)
        case "and" if a[0] >= 0 or b[0] >= 0:
            return 0, min(side[1] for side in (a, b) if side[0] >= 0)
        case "or" | "xor" if a[0] >= 0 and b[0] >= 0:
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        case "shl" if b[0] >= 0 and b[1] < width:
            return _corners(lambda x, count: x << count, a, b)
        case "shr" if b[0] >= 0 and b[1] < width:
            return _corners(lambda x, count: x >> count, a, b)
        case "floordiv" if b[0] > 0:
            return _corners(lambda x, y: x // y, a, b)
        case "quot" if a[0] >= 0 and b[0] > 0:
            return a[0] // b[1], a[1] // b[0]
        case "mod" if b[0] > 0:
            return 0, b[1] - 1
        case "popcount":
            return 0, a[1].bit_length()
        case "lt":
            return int(a[1] < b[0]), int(a[0] < b[1])
        case "le":
            return int(a[1] <= b[0]), int(a[0] <= b[1])
    return None
