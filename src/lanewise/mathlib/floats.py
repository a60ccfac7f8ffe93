"""The bits of float32 and float64, and the small steps that the math functions share.

Every step holds whether or not `muladd` is fused. None survives reassociation.
"""

from collections.abc import Mapping, Sequence

from lanewise.frozen import frozen
from lanewise.ir.expr import Const, Expr, Op, Operand, const, op
from lanewise.ir.types import DType, bits, float32, float64, int32, int64, uint32, uint64


@frozen
class Layout:
    signed: DType
    unsigned: DType
    fraction_bits: int
    bias: int

    @property
    def sign_bit(self) -> int:
        return 1 << bits(self.signed) - 1

    @property
    def hidden_bit(self) -> int:
        return 1 << self.fraction_bits


LAYOUTS = {float32: Layout(int32, uint32, 23, 127), float64: Layout(int64, uint64, 52, 1023)}


def bits_of(x: Expr) -> Expr:
    return x.bitcast(LAYOUTS[x.dtype].unsigned)


def encoding(value: float, dtype: DType) -> int:
    return int(dtype.type(value).view(LAYOUTS[dtype].unsigned))


def number_in(x: Expr) -> int | float | None:
    return x.value if isinstance(x, Const) else None


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    """At least one choice is an expression."""
    return op("select", condition, chosen, otherwise)


def muladd(a: Operand, b: Operand, c: Operand) -> Expr:
    return op("muladd", a, b, c)


def convert(x: Expr, dtype: DType) -> Expr:
    """A float that is known to be in range, cut to an integer."""
    return Op("convert", (x,), dtype)


def clamp(x: Expr, low: float, high: float) -> Expr:
    """Keeps NaN."""
    return op("min", op("max", x, low), high)


def is_nan(x: Expr) -> Expr:
    return op("ne", x, x)


def itself_if_tiny(x: Expr, otherwise: Expr) -> Expr:
    """For a function that rounds to `x` near 0. It keeps a subnormal's bits, and a zero's sign."""
    return select(op("abs", x) < 0.25 / LAYOUTS[x.dtype].hidden_bit, x, otherwise)


def sign_of(x: Expr) -> Expr:
    return bits_of(x) & LAYOUTS[x.dtype].sign_bit


def flip_sign(x: Expr, sign: Expr) -> Expr:
    """`x`, negated where the sign bit `sign` is set."""
    return (bits_of(x) ^ sign).bitcast(x.dtype)


def high_half(x: Expr) -> Expr:
    """`x` cut so short that the product of two such numbers is exact."""
    dropped = LAYOUTS[x.dtype].fraction_bits // 2 + 1
    return (bits_of(x) & -1 << dropped).bitcast(x.dtype)


def polynomial(x: Expr, coefficients: Mapping[DType, Sequence[float]]) -> Expr:
    *lower, highest = coefficients[x.dtype]
    result: Expr = const(highest, x.dtype)
    for coefficient in reversed(lower):
        result = muladd(result, x, coefficient)
    return result


def nearest_integer(x: Expr, factor: float = 1, *, offset: int = 0) -> tuple[Expr, Expr]:
    """`x * factor` rounded to `n`: as a float, and as an integer whose low bits are those of `n + offset`.

    Adding a number whose last bit is worth 1 does the rounding.
    """
    rounder = 1.5 * LAYOUTS[x.dtype].hidden_bit + offset
    shifted = x + rounder if factor == 1 else muladd(x, factor, rounder)
    return shifted - rounder, bits_of(shifted)


def subtract_multiple(x: Expr, n: Expr, pieces: Mapping[DType, Sequence[float]]) -> Expr:
    """`x - n * sum(pieces)`, by Cody and Waite's method."""
    for piece in pieces[x.dtype]:
        x = muladd(n, -piece, x)
    return x


def power_of_two(biased: Expr, dtype: DType) -> Expr:
    """The float whose exponent field is the low bits of `biased`. A field of 0 gives 0."""
    return (biased << LAYOUTS[dtype].fraction_bits).bitcast(dtype)


def decompose(magnitude: Expr) -> tuple[Expr, Expr]:
    """A finite float's significand and biased exponent, which for a subnormal is 1, as int64."""
    layout = LAYOUTS[magnitude.dtype]
    encoded = bits_of(magnitude).cast(int64)
    exponent = op("max", encoded >> layout.fraction_bits, 1)
    return encoded - (exponent - 1 << layout.fraction_bits), exponent
