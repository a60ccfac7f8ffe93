"""A complex element and its two parts."""

from __future__ import annotations

from typing import Any

from lanewise.ir.expr import Const, Expr, Load, Op, Read, const, op, position
from lanewise.ir.index import Axis, Index, as_index
from lanewise.ir.switches import switch
from lanewise.ir.types import DType, complex64, complex128, float32, is_complex, part_type


def pair(real: Expr, imag: Expr) -> Expr:
    return Op("complex", (real, imag), complex64 if real.dtype == float32 else complex128)


def parts(number: Expr) -> tuple[Expr, Expr]:
    dtype = part_type(number.dtype)
    match number:
        case Op("complex", (real, imag)):
            return real, imag
        case Const(value):
            return const(value, dtype), const(0, dtype)
        case Op("cast", (source,)):
            real, imag = parts(source) if is_complex(source.dtype) else (source, const(0, dtype))
            return _cast(real, dtype), _cast(imag, dtype)
    return Op("real", (number,), dtype), Op("imag", (number,), dtype)


def part_axis() -> Axis:
    return Axis("part", as_index(2))


def part_of(number: Expr, which: Index) -> Expr:
    """`part_at`, put off until the parts of `number` are known. A real number is its only part."""
    is_real = not is_complex(number.dtype)
    return number if is_real else Op("part", (number, position(which)), part_type(number.dtype))


def part_at(number: Expr, which: Index) -> Expr:
    """The real part where `which` is 0, and the imaginary where it is 1."""

    def between(first: Index, second: Index) -> Index | None:
        return None if (second - first).value is None else first + which * (second - first)

    match parts(number):
        case Read(buffer, first, dtype), Read(other, second) if buffer is other:
            if (offset := between(first, second)) is not None:
                return Read(buffer, offset, dtype)
        case Load(tensor, firsts), Load(source, seconds) if tensor is source:
            place = [index for index in map(between, firsts, seconds) if index is not None]
            if len(place) == len(firsts):
                return tensor.at(place)
    return switch(which, parts(number))


def _cast(part: Expr, dtype: DType) -> Expr:
    return const(part.value, dtype) if isinstance(part, Const) else part.cast(dtype)


def literal(number: Any, dtype: DType) -> Expr:
    """`const`, for a complex number too."""
    if not is_complex(dtype):
        return const(number, dtype)
    return pair(const(number.real, part_type(dtype)), const(number.imag, part_type(dtype)))


def conjugate(number: Expr) -> Expr:
    if not is_complex(number.dtype):
        return number
    real, imag = parts(number)
    return pair(real, -imag)


def is_zero(part: Expr) -> bool:
    return isinstance(part, Const) and part.value == 0


def product(left: Expr, right: Expr) -> Expr:
    """NumPy's arrays fuse the same two products, where the chip can."""
    (a, b), (c, d) = parts(left), parts(right)
    return pair(op("muladd", a, c, -(b * d)), op("muladd", a, d, b * c))


def quotient_terms(left: Expr, right: Expr) -> tuple[Expr, Expr, Expr]:
    """By Smith's method, the quotient's two parts and their common divisor. No square can overflow."""
    (a, b), (c, d) = parts(left), parts(right)
    is_flat = op("abs", c) >= op("abs", d)
    large, small = op("select", is_flat, c, d), op("select", is_flat, d, c)
    ratio = op("select", op("eq", large, 0), op("abs", small), small / large)
    real = op("select", is_flat, a + b * ratio, a * ratio + b)
    imag = op("select", is_flat, b - a * ratio, b * ratio - a)
    return real, imag, large + small * ratio


def quotient(left: Expr, right: Expr) -> Expr:
    real, imag, divisor = quotient_terms(left, right)
    by_zero, scale = op("eq", divisor, 0), 1 / (divisor + 0)  # adding turns -0.0 into 0.0
    a, b = parts(left)
    return pair(op("select", by_zero, a, real) * scale, op("select", by_zero, b, imag) * scale)
