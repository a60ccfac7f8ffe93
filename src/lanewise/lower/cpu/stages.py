"""Loops for one stage, and the buffers that it needs."""

from collections.abc import Sequence

from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.walk import reads
from lanewise.lower.cpu.contraction import lower_contraction
from lanewise.lower.cpu.groups import lower_group
from lanewise.lower.cpu.nests import Cpu, lower_nests
from lanewise.lower.cpu.routing import lower_routed
from lanewise.plan.stages import (
    Contraction,
    FusionGroup,
    LoopNest,
    Routing,
    Stage,
    Verify,
    expressions_of,
    nests_of,
)


def lower_stage(cpu: Cpu, stage: Stage, failures: list[str]) -> None:
    """`failures` has the messages so far."""
    match stage:
        case LoopNest():
            for _ in cpu.builder.share(stage.outer, stage.tasks.count, stage.private):
                lower_nests(cpu, stage.nests)
        case Contraction(routing=Routing() as routing):
            lower_routed(cpu, stage, routing)
        case Contraction():
            lower_contraction(cpu, stage)
        case FusionGroup():
            lower_group(cpu, stage)
        case Verify():
            failures.append(stage.message)
            cpu.builder.branch(cpu.scope().value(stage.failed)).then.append(loops.Fail(len(failures)))


def touched(stage: Stage) -> set[Buffer]:
    return {read.buffer for read in reads(*expressions_of(stage))}


def written(stages: Sequence[Stage]) -> list[Buffer]:
    """Leaving out those that a task keeps to itself."""
    found: dict[Buffer, None] = {}
    for stage in stages:
        private = list(stage.private) if isinstance(stage, LoopNest | FusionGroup | Contraction) else []
        private += (
            [window.buffer for window in stage.windows]
            if isinstance(stage, FusionGroup | Contraction)
            else []
        )
        found |= {
            nest.destination.buffer: None
            for nest in nests_of(stage)
            if nest.destination.buffer not in private
        }
    return list(found)
