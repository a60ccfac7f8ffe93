"""The course that a function takes through its stages: jumps, polls, and the stages that need no call."""

from collections.abc import Sequence

from lanewise.ir import loops
from lanewise.ir.index import Index, as_index, interval
from lanewise.ir.steps import Bind, Calls, Jump, Label, Land, Raise, Reserve
from lanewise.lower.calls import Linker
from lanewise.lower.nests import Cpu, lower_passes
from lanewise.lower.stages import lower_stage, work_of_stage
from lanewise.lower.tasks import GRAIN
from lanewise.plan.course import loops_among
from lanewise.plan.stages import Control, Rows, Stage
from lanewise.regions import Hand

# Work, in operations on single elements.
LIGHT = 8192  # beside less, a call's cost shows
TRIFLING = 256  # less isn't worth a function's compile time


class Course:
    def __init__(self, stages: Sequence[Stage], linker: Linker) -> None:
        self.stages, self._linker = stages, linker
        self.steps = {at: stage.step for at, stage in enumerate(stages) if isinstance(stage, Control)}
        labelled = {step.label: at for at, step in self.steps.items() if isinstance(step, Land)}
        self.loops = loops_among(stages)
        self.optional: set[int] = set()  # the stages that may not run
        for at, step in self.steps.items():
            if isinstance(step, Jump):
                self.optional.update(range(at, labelled[step.label]))
        self._innermost: dict[int, Label] = {}
        for label, span in self.loops.items():
            self._innermost |= dict.fromkeys(span, label)
        self.work = list(map(work_of_stage, stages)) if self.steps else []

    def is_inline(self, at: int) -> bool:
        """Whether the function runs it without a call, at least when it is light."""
        stage = self.stages[at]
        if not self.steps or not isinstance(stage, Rows):
            return False
        least, most = interval(self.work[at])
        if at not in self._innermost:
            return most < TRIFLING
        return least < LIGHT and (most < 2 * GRAIN or len(stage.outer) <= 1)

    def lower(self, cpu: Cpu, at: int, failures: list[str]) -> None:
        stage, build = self.stages[at], cpu.builder
        if at in self._innermost and interval(self.work[at])[1] >= LIGHT:
            build.add(loops.Spend(self.work[at]))
        if isinstance(stage, Control):
            self._control(cpu, stage, failures)
        elif not isinstance(stage, Rows) or not self.is_inline(at):
            lower_stage(cpu, stage, failures)
        elif not stage.outer or interval(self.work[at])[1] < 2 * GRAIN:
            _alone(cpu, stage)
        else:
            branch = build.branch(build.apply("lt", build.index(self.work[at]), build.index(2 * GRAIN)))
            with build.inside(branch.then):
                _alone(cpu, stage)
            with build.inside(branch.otherwise):
                lower_stage(cpu, stage, failures)

    def _control(self, cpu: Cpu, stage: Control, failures: list[str]) -> None:
        build, values = cpu.builder, list(map(cpu.scope().value, stage.values))
        match stage.step:
            case Raise(message):
                failures.append(message)
                build.add(loops.Fail(len(failures)))
            case Reserve(buffer, size):
                build.add(loops.Reserve(buffer, size, keeps=True))
            case Bind(sizes):
                build.block += map(loops.Bind, sizes, values)
            case Jump(label):
                build.add(loops.Jump(label, *values))
            case Land(label):
                build.add(loops.Land(label, self._light_work(label) if label in self.loops else None))
            case Calls() as calls:
                build.add(self._linker.lowered(calls, failures))
            case Hand(results):
                for descriptor, contents, shape in results:
                    assert contents.size is not None
                    build.add(loops.Hand(descriptor, contents, (contents.size, *shape)))

    def _light_work(self, label: Label) -> Index:
        """Of one turn. Heavier stages count their own."""
        bounds = (interval(self.work[at])[1] for at in self.loops[label] if self._innermost[at] is label)
        return as_index(int(sum(max(most, 0) for most in bounds if most < LIGHT)))


def _alone(cpu: Cpu, stage: Rows) -> None:
    for _ in cpu.builder.each(stage.outer):
        lower_passes(cpu, stage)
