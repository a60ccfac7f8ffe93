"""Proving that two accesses to one buffer touch no byte in common."""

from lanewise.ir.expr import Read
from lanewise.ir.index import ZERO, Axis, Index, at_least
from lanewise.ir.walk import move


def never_meet(read: Read, target: Read) -> bool:
    """At any positions on their axes. The target takes no index from data. False only means unproved."""
    others = {axis: Axis(axis.name, axis.extent).index for axis in target.axes}
    gap = read.offset - move(target.offset, others)
    after, before = target.dtype.itemsize, read.dtype.itemsize
    if at_least(gap, after) or at_least(-gap, before):
        return True
    # Two columns of a matrix never meet, as their offsets differ modulo a row's bytes.
    strides = {each.offset.stride(axis) for each in (read, target) for axis in each.axes}
    for step in (stride if at_least(stride, 0) else -stride for stride in strides if stride is not None):
        if len(step.terms) == 1 and not step.axes:
            rest = _without_multiples(gap, step)
            if any(at_least(each, after) and at_least(step - each, before) for each in (rest, rest + step)):
                return True
    return False


def meet_only_in_step(read: Read, target: Read, along: Axis) -> bool:
    """Whether they can meet only where both are at the same position on `along`."""
    if never_meet(read, target):
        return True
    step = target.offset.stride(along)
    if step is None or step.axes or step != read.offset.stride(along):
        return False
    first = Read(target.buffer, move(target.offset, {along: ZERO}), target.dtype)
    rest, apart = read.offset - along.index * step, (Axis("turn", along.extent - 1).index + 1) * step
    return all(
        never_meet(Read(read.buffer, each, read.dtype), first) for each in (rest + apart, rest - apart)
    )


def _without_multiples(index: Index, step: Index) -> Index:
    rest = Index({atoms: factor for atoms, factor in index.terms if Index({atoms: factor}) % step != 0})
    number = dict(rest.terms).get((), 0)
    return rest - (number + step.value // 2) // step.value * step.value if step.value else rest
