"""An index divided by a positive one, and rounded down."""

import numpy as np

from lanewise.ir.loops import Type, Value
from lanewise.ir.types import float64, int64
from lanewise.lower.builder import Builder

WHOLE = 2.0**52  # added to a smaller float64, it rounds that to an integer, which is then its low bits
EXACT_BITS = 50


def quotient(build: Builder, top: Value, bottom: Value, *, may_be_negative: bool = True) -> Value:
    truncated = build.apply("quot", top, bottom)
    if not may_be_negative:
        return truncated
    rounded_up = build.apply("lt", top, build.apply("mul", truncated, bottom))
    return build.apply("sub", truncated, build.cast(rounded_up, int64))


def quotient_in_floats(build: Builder, top: Value, bottom: Value) -> Value:
    """Of a vector by a scalar. CPUs divide int64s one at a time, which only a huge or negative lane needs."""
    apply, whole = build.apply, build.literal(WHOLE, Type(float64))
    whole_bits = build.index(int(np.float64(WHOLE).view(int64)))
    a, b = (
        apply("sub", build.bitcast(apply("or", top, whole_bits), float64), whole),
        build.cast(bottom, float64),
    )
    nearest = apply("add", apply("div", a, b), whole)
    rounded_up = apply("lt", a, apply("mul", apply("sub", nearest, whole), b))
    found = apply(
        "sub", apply("sub", build.bitcast(nearest, int64), whole_bits), build.cast(rounded_up, int64)
    )
    result = build.variable(found)
    is_outside = apply("ne", apply("and", top, build.index(-1 << EXACT_BITS)), build.index(0))
    with build.inside(build.branch(build.horizontal("max", is_outside)).then):
        build.set(result, quotient(build, top, bottom))
    return build.get(result)
