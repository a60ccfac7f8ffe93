"""The arithmetic and the bytes that a kernel can't do without."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from lanewise.combine.ranges import value_range
from lanewise.combine.reductions import is_one
from lanewise.ir.evaluate import Run, Values
from lanewise.ir.expr import Buffer, Const, Expr, Guard, Op, PartialReduce, Read, Reduce, Scan, Tensor
from lanewise.ir.index import ZERO, Atom, Axis, Size
from lanewise.ir.program import Program
from lanewise.ir.steps import Label, Step, Update
from lanewise.ir.types import bfloat16, float64, is_float
from lanewise.ir.walk import nodes, rewrite, tensors
from lanewise.mathlib import legalise
from lanewise.targets import Target

FLOAT_OPERATIONS = {"add": 1, "sub": 1, "mul": 1, "div": 1, "muladd": 2}
LONGEST_COUNT = 20  # seconds
NARROW_SPAN = 128  # where an operand has no more values than this, two products fit 16 bits


@dataclass(frozen=True)
class Work:
    operations: Mapping[str, int]  # multiplications and additions, by the operands of `limits.PEAKS`
    bytes: int


class _Tally:
    def __init__(self, target: Target, sizes: Mapping[Atom, int]) -> None:
        self.operations, self.read, self.written = Counter[str](), Counter[Buffer](), Counter[Buffer]()
        self._sizes, self._count = sizes, cache(partial(_count, target=target))

    def positions(self, axes: Iterable[Axis]) -> int:
        return math.prod((axis.extent.bounds[1] or axis.extent).evaluate(self._sizes) for axis in axes)

    def add(self, tensor: Tensor) -> None:
        for part in nodes(tensor.body):
            if isinstance(part, Read):
                self.read[part.buffer] += self.positions(part.axes) * part.dtype.itemsize
        for part in nodes(tensor.body, into=lambda part: not isinstance(part, Guard)):
            if count := self._count(part):
                wide = 2 if part.dtype == float64 else 1
                self.operations[_operands(part)] += wide * count * self.positions({*part.axes, *part.binds})

    def work(self, program: Program, given: Sequence[int], results: int) -> Work:
        whole = [*given, *(buffer.data.nbytes for buffer in program.inputs if buffer.data is not None)]
        pairs = zip(program.inputs, whole, strict=True)
        inputs = sum(min(self.read[buffer], size) + min(self.written[buffer], size) for buffer, size in pairs)
        return Work(dict(+self.operations), inputs + results)


def work_of(program: Program, target: Target, sizes: Mapping[Atom, int], given: Sequence[int]) -> Work:
    """`program` is combined. `given` has the bytes of each argument, of which a gather may read only some."""
    tally = _Tally(target, sizes)
    for tensor in tensors(program.results):
        tally.add(tensor)
    return tally.work(
        program, given, sum(tally.positions(each.axes) * each.dtype.itemsize for each in program.results)
    )


class _Counted(Run):
    tally: _Tally
    end: float

    def compute(self, tensor: Tensor) -> None:
        super().compute(tensor)
        self.tally.add(tensor)

    def step(self, step: Step) -> Label | None:
        if time.process_time() > self.end:
            raise TimeoutError
        if isinstance(step, Update):
            self.tally.written[step.target.buffer] += self[step.value].nbytes
        return super().step(step)


def work_of_run(
    program: Program, target: Target, sizes: Mapping[Size, int], inputs: Sequence[Values]
) -> Work:
    """Of a traced program with steps, whose data decide how often each part runs. It writes to `inputs`."""
    run, results = _Counted(program, inputs, sizes), 0
    run.tally, run.end = _Tally(target, run.sizes), time.process_time() + LONGEST_COUNT
    with suppress(TimeoutError):  # the work so far is a floor too
        results = sum(each.nbytes for each in run.results())
    return run.tally.work(program, [each.nbytes for each in inputs], results)


def _count(part: Expr, target: Target) -> int:
    """Operations at each position. Of integer ones, only those of dot products count."""
    if isinstance(part, PartialReduce):
        return is_float(part.dtype) if is_one(part.b) else 2
    if not is_float(part.dtype):
        is_dot = (
            isinstance(part, Reduce)
            and part.operation == "add"
            and isinstance(part.body, Op)
            and part.body.name == "mul"
        )
        return 2 if is_dot and max(_spans(part)) < 256 else 0  # as it was traced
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


def _spans(dot: Expr) -> list[float]:
    factors = dot.body.parts if isinstance(dot, Reduce) else dot.parts
    return [high - low for low, high in map(value_range, factors)]


def _operands(part: Expr) -> str:
    if not is_float(part.dtype):
        return "int4" if min(_spans(part)) < NARROW_SPAN else "int8"
    is_bfloat16 = isinstance(part, PartialReduce) and part.a.dtype == part.b.dtype == bfloat16
    return "bf16" if is_bfloat16 else "f32"
