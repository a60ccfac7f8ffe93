"""A GPU plan's stages as two functions of launches."""

from collections.abc import Collection, Sequence

from lanewise.ir import gpu
from lanewise.ir.expr import Buffer
from lanewise.ir.index import Axis, as_index
from lanewise.ir.loops import Block, Function, Module
from lanewise.lower.gpu.contraction import lower_contraction
from lanewise.lower.gpu.reductions import reduce_alone
from lanewise.lower.gpu.rows import lower_rows
from lanewise.lower.gpu.workgroup import Workgroup
from lanewise.plan.gpu.device import Device
from lanewise.plan.gpu.stages import Contraction, LoopNest, Plan, Stage
from lanewise.plan.stages import Verify


def lower(plan: Plan, device: Device) -> Module:
    once, always = _body("prepare", plan.prepare, device), _body("run", plan.run, device)
    read = {buffer for launch in gpu.launches(always) for buffer in launch.buffers}
    read |= {stage.failed.buffer for stage in plan.run if isinstance(stage, Verify)}
    packed = tuple(buffer for buffer in _written(once) if buffer in read)
    failures = tuple(stage.message for stage in plan.run if isinstance(stage, Verify))
    prepare = _function("prepare", once, packed) if once else None
    run = _function("run", always, plan.outputs)
    return Module(plan.inputs, plan.outputs, packed, plan.sizes, failures, prepare, run)


def _body(name: str, stages: Sequence[Stage], device: Device) -> Block:
    body: Block = []
    checks = 0
    for number, stage in enumerate(stages, 1):
        if isinstance(stage, Verify):
            checks += 1
            body.append(gpu.Stop(stage.failed.buffer, checks))
        else:
            body.append(_launch(f"lanewise_{name}{number}", stage, device))
    return body


def _launch(name: str, stage: LoopNest | Contraction, device: Device) -> gpu.Launch:
    workgroup = Workgroup(device, Axis("thread", as_index(stage.threads)), reduce_alone)
    group = (
        lower_rows(workgroup, stage) if isinstance(stage, LoopNest) else lower_contraction(workgroup, stage)
    )
    return gpu.Launch(name, group, workgroup.thread, tuple(workgroup.shared), workgroup.builder.block)


def _written(body: Block) -> list[Buffer]:
    stored = (
        buffer for launch in gpu.launches(body) for buffer in launch.buffers if buffer in launch.written
    )
    return list(dict.fromkeys(stored))


def _function(name: str, body: Block, kept: Collection[Buffer]) -> Function:
    """No scratch buffers share memory here: the host frees each after the last launch that uses it."""
    return Function(name, body, tuple((buffer,) for buffer in _written(body) if buffer not in kept))
