"""The primitive operations in LLVM IR. LLVM may change no result: `combine` takes every liberty."""

import math
from collections.abc import Sequence

from lanewise.emit.text import FunctionText
from lanewise.emit.types import constant, element, shaped, spell
from lanewise.ir.loops import Type
from lanewise.ir.types import bits, boolean, float16, is_float, is_signed

# By operation: for floats, for signed integers, and for unsigned ones and bool. "@" marks an intrinsic.
SPELLINGS: dict[str, tuple[str, str, str]] = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "min": ("@minimum", "@smin", "@umin"),
    "max": ("@maximum", "@smax", "@umax"),
    "muladd": ("@fmuladd", "", ""),
    "fma": ("@fma", "", ""),
    "abs": ("@fabs", "", ""),
    "sqrt": ("@sqrt", "", ""),
    "rint": ("@roundeven", "", ""),
    "floor": ("@floor", "", ""),
    "ceil": ("@ceil", "", ""),
    "trunc": ("@trunc", "", ""),
    "popcount": ("", "@ctpop", "@ctpop"),
}
FOLDS: dict[str, tuple[str, str, str]] = {
    "add": ("fadd", "add", "add"),
    "mul": ("fmul", "mul", "mul"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "max": ("fmaximum", "smax", "umax"),
    "min": ("fminimum", "smin", "umin"),
}


def _column(kind: Type) -> int:
    return 0 if is_float(kind.dtype) else 1 if is_signed(kind.dtype) else 2


def apply(text: FunctionText, arch: str, name: str, result: Type, kind: Type, operands: Sequence[str]) -> str:
    """`kind` is the last operand's type."""
    own, a, b = spell(kind), operands[0], operands[-1]
    match name:
        case "cast" | "convert":
            return _convert(text, a, kind, result)
        case "bitcast":
            return text.value(f"bitcast {own} {a} to {spell(result)}")
        case "select":
            return text.value(f"select {shaped(kind, 'i1')} {a}, {own} {operands[1]}, {own} {b}")
        case "neg":
            return text.value(
                f"fneg {own} {a}" if is_float(kind.dtype) else f"sub {own} {constant(0, kind)}, {a}"
            )
        case "abs" if not is_float(kind.dtype):
            return text.value(f"call {own} @llvm.abs({own} {a}, i1 false)") if is_signed(kind.dtype) else a
        case "absdiff":
            ends = [apply(text, arch, end, result, kind, operands) for end in ("max", "min")]
            return apply(text, arch, "sub", result, kind, ends)
        case "join" if (kind.lanes.value or 0) > 1:
            both = spell(Type(kind.dtype, kind.lanes * 2))
            pairs = text.value(f"call {both} @llvm.vector.interleave2({own} {a}, {own} {b})")
            return text.value(f"bitcast {both} {pairs} to {spell(result)}")
        case "join":
            low, high = (_convert(text, half, kind, result) for half in operands)
            high = apply(text, arch, "shl", result, result, [high, constant(bits(kind.dtype), result)])
            return apply(text, arch, "or", result, result, [low, high])
        case "min" | "max" if is_float(kind.dtype) and arch == "x86_64":
            return _x86_extreme(text, name, kind, a, b)
    spelling = SPELLINGS[name][_column(kind)]
    if spelling.startswith("@"):
        return text.value(f"call {own} @llvm.{spelling[1:]}({', '.join(f'{own} {x}' for x in operands)})")
    value = text.value(f"{spelling} {own} {a}, {b}")
    # A count out of range gives poison, which only `select` would stop.
    return text.value(f"freeze {own} {value}") if name in ("shl", "shr") and b.startswith("%") else value


def _x86_extreme(text: FunctionText, name: str, kind: Type, a: str, b: str) -> str:
    """maxps gives its second operand if either is NaN, and of two zeros, as NumPy does on x86."""
    own, mask = spell(kind), shaped(kind, "i1")
    if b == constant(0.0, kind):
        loses = text.value(f"fcmp {'ole' if name == 'max' else 'oge'} {own} {a}, {b}")
        return text.value(f"select {mask} {loses}, {own} {b}, {own} {a}")
    if not b.startswith("%") and b != constant(-0.0, kind):  # then no NaN needs a test
        a, b = b, a
    wins = text.value(f"fcmp {'ogt' if name == 'max' else 'olt'} {own} {a}, {b}")
    extreme = text.value(f"select {mask} {wins}, {own} {a}, {own} {b}")
    extreme = text.value(f"freeze {own} {extreme}")  # or the two selects merge, and no maxps is left
    is_nan = text.value(f"fcmp uno {own} {a}, {a}")
    return text.value(f"select {mask} {is_nan}, {own} {a}, {own} {extreme}")


def _convert(text: FunctionText, value: str, source: Type, result: Type) -> str:
    old, new = spell(source), spell(result)
    if result.dtype == boolean:
        test = "fcmp une" if is_float(source.dtype) else "icmp ne"
        return text.value(f"{test} {old} {value}, {constant(0, source)}")
    if source.dtype == float16:
        half = shaped(source, "half")
        return text.value(f"fpext {half} {text.value(f'bitcast {old} {value} to {half}')} to {new}")
    if result.dtype == float16:
        half = shaped(source, "half")
        return text.value(f"bitcast {half} {text.value(f'fptrunc {old} {value} to {half}')} to {new}")
    widens = source.dtype == boolean or bits(result.dtype) > bits(source.dtype)
    match is_float(source.dtype), is_float(result.dtype):
        case True, True:
            instruction = "fpext" if widens else "fptrunc"
        case True, False:
            converted = text.value(
                f"{'fptosi' if is_signed(result.dtype) else 'fptoui'} {old} {value} to {new}"
            )
            return text.value(f"freeze {new} {converted}")
        case False, True:
            instruction = "sitofp" if is_signed(source.dtype) else "uitofp"
        case _ if old == new:
            return value
        case _:
            instruction = "trunc" if not widens else "sext" if is_signed(source.dtype) else "zext"
    return text.value(f"{instruction} {old} {value} to {new}")


def horizontal(text: FunctionText, arch: str, name: str, kind: Type, value: str) -> str:
    scalar, spelling = element(kind.dtype), FOLDS[name][_column(kind)]
    if start := {"fadd": "-0.0", "fmul": "1.0"}.get(spelling):
        return text.value(
            f"call reassoc {scalar} @llvm.vector.reduce.{spelling}({scalar} {start}, {spell(kind)} {value})"
        )
    if is_float(kind.dtype) and arch == "x86_64":  # one test for NaN is cheaper than one at each step
        own, mask = spell(kind), shaped(kind, "i1")
        extreme = text.value(f"call nnan nsz {scalar} @llvm.vector.reduce.f{name}({own} {value})")
        unordered = text.value(f"fcmp uno {own} {value}, {value}")
        has_nan = text.value(f"call i1 @llvm.vector.reduce.or({mask} {unordered})")
        return text.value(
            f"select i1 {has_nan}, {scalar} {constant(math.nan, Type(kind.dtype))}, {scalar} {extreme}"
        )
    return text.value(f"call {scalar} @llvm.vector.reduce.{spelling}({spell(kind)} {value})")
