"""The arithmetic and the bytes that a kernel can't do without."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lanewise.combine.ranges import value_range
from lanewise.combine.reductions import is_one
from lanewise.ir.expr import Buffer, Const, Expr, Guard, Op, PartialReduce, Read, Reduce, Scan
from lanewise.ir.index import ZERO, Atom, Axis
from lanewise.ir.program import Program
from lanewise.ir.types import bfloat16, float64, is_float
from lanewise.ir.walk import nodes, rewrite, tensors
from lanewise.mathlib import legalise
from lanewise.targets import Target

FLOAT_OPERATIONS = {"add": 1, "sub": 1, "mul": 1, "div": 1, "muladd": 2}
NARROW_SPAN = 128  # where an operand has no more values than this, two products fit 16 bits


@dataclass(frozen=True)
class Work:
    operations: Mapping[str, int]  # multiplications and additions, by the operands of `limits.PEAKS`
    bytes: int


def work_of(program: Program, target: Target, sizes: Mapping[Atom, int], given: Sequence[int]) -> Work:
    """`program` is combined. `given` has the bytes of each argument, of which a gather may read only some."""

    def positions(axes: Iterable[Axis]) -> int:
        return math.prod((axis.extent.bounds[1] or axis.extent).evaluate(sizes) for axis in axes)

    operations, read = Counter[str](), Counter[Buffer]()
    for tensor in tensors(program.results):
        for part in nodes(tensor.body):
            if isinstance(part, Read):
                read[part.buffer] += positions(part.axes) * part.dtype.itemsize
        for part in nodes(tensor.body, into=lambda part: not isinstance(part, Guard)):
            if count := _count(part, target):
                wide = 2 if part.dtype == float64 else 1
                operations[_operands(part)] += wide * count * positions({*part.axes, *part.binds})
    whole = [*given, *(buffer.data.nbytes for buffer in program.inputs if buffer.data is not None)]
    inputs = sum(min(read[buffer], size) for buffer, size in zip(program.inputs, whole, strict=True))
    results = sum(positions(result.axes) * result.dtype.itemsize for result in program.results)
    return Work(dict(+operations), inputs + results)


def _count(part: Expr, target: Target) -> int:
    """Operations at each position. Of integer ones, only those of dot products count."""
    if isinstance(part, PartialReduce):
        return is_float(part.dtype) if is_one(part.b) else 2
    if not is_float(part.dtype):
        return 0
    if isinstance(part, Reduce | Scan):
        return part.operation in ("add", "mul")
    if not isinstance(part, Op) or part.name == "cast":
        return 0
    # A math function counts as the usual path of its expansion.
    usual = rewrite(legalise(_alone(part), target), after=_without_rare_path)
    steps = [each for each in nodes(usual) if isinstance(each, Op) and is_float(each.dtype)]
    return sum(FLOAT_OPERATIONS.get(step.name, 0) for step in steps)


def _without_rare_path(part: Expr) -> Expr | None:
    return part.operands[-1] if isinstance(part, Op) and part.name == "rarely" else None


def _alone(part: Op) -> Expr:
    """The operation on values read from nowhere, in place of all but its constant operands."""
    operands = (
        each if isinstance(each, Const) else Read(Buffer("x"), ZERO, each.dtype) for each in part.parts
    )
    return Op(part.name, tuple(operands), part.dtype)


def _operands(part: Expr) -> str:
    if not is_float(part.dtype):
        spans = [high - low for low, high in map(value_range, part.parts)]
        return "int4" if min(spans) < NARROW_SPAN else "int8"
    is_bfloat16 = isinstance(part, PartialReduce) and part.a.dtype == part.b.dtype == bfloat16
    return "bf16" if is_bfloat16 else "f32"
