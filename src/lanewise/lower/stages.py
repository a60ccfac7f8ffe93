"""Loops for one stage, and the buffers that it needs."""

from collections.abc import Sequence

from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import ONE, Index, total
from lanewise.ir.walk import reads
from lanewise.lower.chains import lower_chain
from lanewise.lower.contraction import lower_contraction, work_of_contraction
from lanewise.lower.nests import Cpu, lower_passes
from lanewise.lower.routing import lower_routed
from lanewise.lower.tasks import most_positions, share, tasks_wanted, work_of
from lanewise.plan.stages import Chain, Contraction, Routing, Rows, Stage, Verify, expressions_of, nests_of


def lower_stage(cpu: Cpu, stage: Stage, failures: list[str]) -> None:
    """`failures` has the messages so far."""
    match stage:
        case Rows():
            for _ in share(cpu.builder, stage.outer, tasks_wanted(work_of_stage(stage)), stage.private):
                lower_passes(cpu, stage)
        case Contraction(routing=Routing() as routing):
            lower_routed(cpu, stage, routing)
        case Contraction():
            lower_contraction(cpu, stage)
        case Chain():
            lower_chain(cpu, stage)
        case Verify():
            failures.append(stage.message)
            cpu.builder.branch(cpu.scope().value(stage.failed)).then.append(loops.Fail(len(failures)))


def work_of_stage(stage: Stage) -> Index:
    match stage:
        case Rows():
            return most_positions(stage.outer) * total(map(work_of, stage.nests))
        case Contraction():
            return work_of_contraction(stage)
        case Chain():
            return total(work_of_contraction(part) for part in stage.stages if isinstance(part, Contraction))
    return ONE


def touched(stage: Stage) -> set[Buffer]:
    return {read.buffer for read in reads(*expressions_of(stage))}


def written(stages: Sequence[Stage]) -> list[Buffer]:
    """Leaving out those that a task keeps to itself."""
    found: dict[Buffer, None] = {}
    for stage in stages:
        private = list(stage.private) if isinstance(stage, Rows | Chain | Contraction) else []
        private += (
            [window.buffer for window in stage.windows] if isinstance(stage, Chain | Contraction) else []
        )
        found |= {
            nest.destination.buffer: None
            for nest in nests_of(stage)
            if nest.destination.buffer not in private
        }
    return list(found)
