"""A step that both sides of a branch start with is done once, before it.

A loop's last turn and its others then share the store of what they append, which fuses with what computes it.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from copy import copy
from dataclasses import replace

from lanewise.ir.expr import Buffer
from lanewise.ir.program import Program
from lanewise.ir.steps import Jump, Land, Reserve, Step, Update
from lanewise.ir.walk import all_tensors, reads
from lanewise.regions.rewriting import in_place_of


def hoisted(program: Program) -> Program:
    steps = list(program.steps)
    jumps = Counter(step.label for step in steps if isinstance(step, Jump))
    if not jumps:
        return program
    loaded: defaultdict[Buffer, list[int]] = defaultdict(list)  # the serials of its load tensors, in order
    for tensor in all_tensors(program):
        for read in reads(tensor.body):
            loaded[read.buffer].append(tensor.serial)

    def may_pass(step: Step, earlier: Step) -> bool:
        serials = loaded[step.target.buffer] if isinstance(step, Update) else []
        is_unread = bisect_left(serials, earlier.serial) == bisect_left(serials, step.serial)
        return is_unread and all(tensor.serial < earlier.serial for tensor in step.tensors)

    for land in [step for step in steps if isinstance(step, Land) and jumps[step.label] == 1]:
        there = steps.index(land)
        if not there or not isinstance(before := steps[there - 1], Jump) or before.when is not None:
            continue
        at = next(at for at, step in enumerate(steps) if isinstance(step, Jump) and step.label is land.label)
        jump = steps[at]
        while jump.tensors and at < there < len(steps) - 1:
            first, second = steps[at + 1], steps[there + 1]
            if not (_are_alike(first, second) and may_pass(first, jump) and may_pass(second, land)):
                break
            del steps[there + 1]
            steps[at : at + 2] = in_place_of(jump, copy(first)), jump
            at += 1
    return replace(program, steps=tuple(steps))


def _are_alike(first: Step, second: Step) -> bool:
    match first, second:
        case Reserve(), Reserve():
            return first.buffer is second.buffer and first.size == second.size
        case Update(), Update():
            return first.target is second.target and first.value is second.value
    return False
