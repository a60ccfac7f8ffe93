"""The loops among a plan's stages, and an outline of them for people to read."""

from collections.abc import Iterator, Sequence

from lanewise.combine.reductions import has_reduction
from lanewise.ir.expr import Read, Scan
from lanewise.ir.steps import Calls, Jump, Label, Land, Update
from lanewise.plan.stages import Control, LoopNest, Stage, Verify


def loops_among(stages: Sequence[Stage]) -> dict[Label, range]:
    """The stages from each loop's label to its last jump back, outermost first."""
    spans: dict[Label, range] = {}
    for at, stage in enumerate(stages):
        match stage:
            case Control(Land(label)):
                spans[label] = range(at, at)
            case Control(Jump(label)) if label in spans:
                spans[label] = range(spans[label].start, at + 1)
    return {label: span for label, span in spans.items() if span}


def outline_of(stages: Sequence[Stage]) -> Iterator[tuple[int, Stage | str]]:
    """Stages and remarks, with the number of loops round each. Scalar work among steps is left out."""
    if not any(isinstance(stage, Control) for stage in stages):
        yield from ((0, stage) for stage in stages)
        return
    spans, around = loops_among(stages), list[range]()
    for at, stage in enumerate(stages):
        around = [span for span in around if at in span]
        match stage:
            case Control(Land(label)) if label in spans:
                is_scalar = not any(map(_is_array_work, stages[at : spans[label].stop]))
                line = label.source.partition("\n")[0]
                yield len(around), f"a loop of scalar code ({line})" if is_scalar else f"a loop ({line}):"
                around.append(spans[label])
            case Control(Update(target), _, copied) if copied:
                yield len(around), f"   slow: {_why_copied(target, copied)}"
            case Control(Update(target)) if (
                at and _is_array_work(stages[at - 1]) and not isinstance(stages[at - 1], Control)
            ):
                yield len(around), f"   written in place, to {target.buffer.name}"
            case _ if _is_array_work(stage):
                yield len(around), stage


def _is_array_work(stage: Stage) -> bool:
    if isinstance(stage, Control):
        return isinstance(stage.step, Calls)
    if not isinstance(stage, LoopNest):
        return not isinstance(stage, Verify)
    values = [nest.value for nest in stage.nests]
    has_axes = bool(stage.outer) or any(nest.axes for nest in stage.nests)
    return has_axes or any(has_reduction(value) or isinstance(value, Scan) for value in values)


def _why_copied(target: Read, read: Read) -> str:
    written = f"the update of {target.buffer.name} goes through a copy, because"
    if read.buffer is target.buffer:
        return f"{written} its right side may read elements that it overwrites."
    return f"{written} {read.buffer.name} may share memory with it."
