"""A tally is an int that starts small and changes a little at a time. It needs no check for overflow.

To reach 2**62 from below 2**56, in steps of at most 16, takes nine years at one step a nanosecond.
"""

from dataclasses import replace
from functools import cache

from lanewise.combine.ranges import magnitude, value_range
from lanewise.ir.expr import Const, Expr, Load, Op, Read
from lanewise.ir.program import Program
from lanewise.ir.steps import Calls, Check, Jump, Update
from lanewise.ir.types import int64, is_float
from lanewise.ir.walk import all_tensors

SMALL, LARGEST_STEP, OUT_OF_REACH = 1 << 56, 16, 1 << 62


def without_needless_checks(program: Program) -> Program:
    if not any(isinstance(step, Jump) for step in program.steps):
        return program
    made = [tensor for tensor in all_tensors(program) if not is_float(tensor.dtype)]
    for tensor in made:
        value_range(tensor.body)  # remembered now, so that a long chain of tensors never recurses
    updates = [step for step in program.steps if isinstance(step, Update)]
    tallies = {step.target.buffer for step in updates}.difference(program.inputs)
    tallies -= {
        step.target.buffer for step in updates if step.value.dtype != int64 or step.target.offset != 0
    }
    tallies -= {buffer for step in program.steps if isinstance(step, Calls) for buffer in step.written}

    @cache
    def is_tally(expr: Expr) -> bool:
        match expr:
            case _ if expr.dtype != int64:
                return False
            case _ if magnitude(value_range(expr)) <= SMALL:
                return True
            case Read(buffer, offset):
                return buffer in tallies and offset == 0
            case Load(tensor):
                return is_tally(tensor.body)
            case Op("add" | "sub", (a, b)):
                return any(
                    is_tally(x) and magnitude(value_range(y)) <= LARGEST_STEP for x, y in [(a, b), (b, a)]
                )
            case Op("select" | "min" | "max", (*_, a, b)):
                return is_tally(a) and is_tally(b)
        return False

    while True:
        is_tally.cache_clear()
        for tensor in made:
            is_tally(tensor.body)
        if not (wild := tallies & {step.target.buffer for step in updates if not is_tally(step.value.body)}):
            break
        tallies -= wild

    def never_fails(failed: Expr) -> bool:
        match failed:
            case Op("lt", (Const(limit), value)) if limit >= OUT_OF_REACH:
                return is_tally(value)
            case Op("lt", (value, Const(limit))) if limit <= -OUT_OF_REACH:
                return is_tally(value)
            case Op("lt", (Op("and", (Op("xor", (a, Load(total) as sum_)), Op("xor", (b, same)))), Const(0))):
                is_sum = isinstance(total.body, Op) and (total.body.name, total.body.operands) == (
                    "add",
                    (a, b),
                )
                return is_sum and same is sum_ and not total.axes and is_tally(sum_)
        return False

    steps = (
        step for step in program.steps if not (isinstance(step, Check) and never_fails(step.failed.body))
    )
    return replace(program, steps=tuple(steps))
