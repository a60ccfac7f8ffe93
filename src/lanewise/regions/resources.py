"""What steps change and tensors depend on: memory, and locals."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from lanewise.ir.expr import Buffer, Computed, Load, Read, Tensor
from lanewise.ir.index import Index, Local, locals_in
from lanewise.ir.program import Program
from lanewise.ir.steps import Bind, Calls, Reserve, Step, Update
from lanewise.ir.walk import nodes

Resource: TypeAlias = Buffer | Local


def indices_of(tensor: Tensor) -> Iterator[Index]:
    """All that its own body and shape name."""
    yield from tensor.shape
    for part in nodes(tensor.body):
        yield from (axis.extent for axis in part.binds)
        for index in part.indices:
            yield index
            yield from (atom.extent for atom in index.atoms() if isinstance(atom, Computed))


def named_by(tensor: Tensor) -> list[Resource | Tensor]:
    parts = nodes(tensor.body)
    return [
        *(part.buffer for part in parts if isinstance(part, Read)),
        *(part.tensor for part in parts if isinstance(part, Load)),
        *locals_in(*indices_of(tensor)),
    ]


def changed_by(step: Step | None) -> tuple[Resource, ...]:
    match step:
        case Update(target):
            return (target.buffer,)
        case Bind(sizes):
            return sizes
        case Calls():
            return step.written
    return ()


def sharing_memory(program: Program, buffer: Buffer) -> frozenset[Buffer]:
    """With itself."""
    if program.overlapping and buffer in program.inputs:
        return frozenset(each for each in program.inputs if not each.constant)
    return frozenset([buffer])


def without_dead_steps(program: Program) -> Program:
    """Nothing need be written to a buffer of the program's own, or bound to a local, that nothing reads."""
    needs: dict[Resource, list[Resource | Tensor]] = {}
    pending: list[Resource | Tensor] = [*program.results, *program.inputs]
    for step in program.steps:
        match step:
            case Update(target, value):
                needs.setdefault(target.buffer, []).extend([value, *locals_in(target.offset)])
            case Reserve(buffer, size):
                needs.setdefault(buffer, []).extend(locals_in(size))
            case Bind(sizes, values):
                for local, value in zip(sizes, values, strict=True):
                    needs.setdefault(local, []).append(value)
            case Calls(calls):
                pending += [*step.buffers, *locals_in(*(size for call in calls for size in call.sizes))]
            case _:
                pending += step.tensors
    live: set[Resource | Tensor] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += named_by(item) if isinstance(item, Tensor) else needs.get(item, ())

    def what_is_left(step: Step) -> Step | None:
        match step:
            case Update(Read(buffer)) | Reserve(buffer) if buffer not in live:
                return None
            case Bind(sizes, values) if not live.issuperset(sizes):
                pairs = {size: value for size, value in zip(sizes, values, strict=True) if size in live}
                fewer = Bind(tuple(pairs), tuple(pairs.values()))
                fewer.serial = step.serial
                return fewer if pairs else None
        return step

    return replace(program, steps=tuple(filter(None, map(what_is_left, program.steps))))
