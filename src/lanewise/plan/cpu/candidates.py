"""The search: each variant of a nest is priced plainly, and the best few are then transformed."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.ir.expr import Const, Op, PartialReduce, Read, Reorder
from lanewise.ir.index import Axis, as_index, shortest
from lanewise.ir.walk import nodes, reads
from lanewise.plan.access import is_contiguous, widest_type, written_out
from lanewise.plan.cpu.transformations import IN_CACHES, IN_REGISTERS
from lanewise.plan.cpu.variants import Packing, Scheduled, Variant, cheapest, variants_of
from lanewise.plan.cpu.ways import ways_of
from lanewise.plan.machine import Machine
from lanewise.plan.reductions import fewest_lanes, finishes_together
from lanewise.plan.schedule import Loop
from lanewise.plan.sizes import nominal, positions
from lanewise.plan.stages import Nest


def candidates(
    nest: Nest, machine: Machine, *, is_stage: bool = False, packing: Packing | None = None
) -> list[Scheduled]:
    """Only a stage of its own is tiled for the caches."""
    costs, wants_all = machine.costs, machine.decisions.wants_all
    plain = [
        [each.scheduled(loops) for loops in _plain(each)] for each in variants_of(nest, machine, packing)
    ]
    found, best = (
        [each for own in plain for each in own],
        sorted(map(cheapest, filter(None, plain)), key=attrgetter("cycles")),
    )
    for base in best[: costs.refined]:
        if wants_all or costs.trivial < base.cycles <= best[0].cycles * costs.hopeless:
            own = [base.variant.scheduled(loops) for transform in IN_REGISTERS for loops in transform(base)]
            found, base = found + own, cheapest([base, *own])
            if is_stage and (wants_all or base.price.is_memory_bound):
                found += [
                    base.variant.scheduled(loops) for transform in IN_CACHES for loops in transform(base)
                ]
    return found


def chosen_variant(nest: Nest, machine: Machine, packing: Packing | None) -> Variant | None:
    """None if no other stage hangs on it, as a packed operand does, or an instruction's correction."""
    may_correct = any(
        isinstance(part, PartialReduce) and part.dtype.kind == "i" for part in nodes(nest.value)
    )
    packed = (packing(nest.value, way)[0] for way in ways_of(nest, machine)) if packing else ()
    if not may_correct and all(value is nest.value for value in packed):
        return None
    found = sorted(candidates(nest, machine, is_stage=True, packing=packing), key=lambda each: -each.cycles)
    return machine.choose([*{each.variant: each for each in found}.values()]).variant


def _plain(variant: Variant) -> Iterator[list[Loop]]:
    """Each loop for its lanes, with more and more of the last short axes unrolled in full."""
    nest, switched = variant.nest, written_out(variant.nest.value, variant.nest.axes)
    if isinstance(nest.value, Reorder):
        yield variant.ordered()
        return
    for lanes in _lanes(variant):
        others = [axis for axis in nest.axes if all(loop.axis is not axis for loop in lanes)]
        short, left = set(switched), [axis for axis in others if axis not in switched]
        while True:
            own = [replace(loop, unroll=1) if short else loop for loop in lanes]
            yield variant.ordered(
                *own, *(Loop(axis, "unroll", axis.extent) for axis in others if axis in short)
            )
            if (
                not left
                or not left[-1].extent.value
                or positions([left[-1], *short]) > variant.machine.costs.widest_unrolled
            ):
                break
            short.add(left.pop())
    if variant.lanes and not (variant.way.fused or switched or nest.updates):
        yield from _transposes(variant, *variant.lanes)


def _lanes(variant: Variant) -> Iterator[list[Loop]]:
    nest, machine = variant.nest, variant.machine
    if variant.way.is_scalar:
        yield []
        return
    if not variant.lanes:
        for axis in nest.axes[-1:] if variant.spreads else nest.axes[:-4:-1]:
            if axis in nest.destination.axes and finishes_together([nest.value], axis, machine):
                yield [Loop(axis, "horizontal", as_index(machine.costs.horizontal))]
        yield from [] if variant.spreads else [[]]
        return
    (axis,), length = variant.lanes, positions(variant.lanes)
    lanes = fewest_lanes(machine.registers.lanes(widest_type(axis, nest.value, nest.destination)), axis)
    # Several registers hide latency and fill narrow stores, until the work itself spills.
    unroll = (
        machine.registers.count // machine.costs.heavy_registers
        if cost(nest.value) >= WORTH_STORING
        else machine.costs.unroll
    )
    while unroll > 1 and (shortest(lanes) * unroll > length or nest.destination.buffer.constant):  # runs once
        unroll //= 2
    yield [Loop(axis, "vector", axis.extent) if variant.way.fused else Loop(axis, "vector", lanes, unroll)]
    if not variant.way.fused and (lanes.value or 0) > max(length, 2):
        yield [Loop(axis, "vector", lanes // 2)]


def _transposes(variant: Variant, written: Axis) -> Iterator[list[Loop]]:
    nest, registers = variant.nest, variant.machine.registers
    side = min(registers.lanes(nest.destination.dtype).value or 0, variant.machine.costs.widest_transpose)
    is_plain = all(
        isinstance(part, Op | Const) or (isinstance(part, Read) and not part.parts)
        for part in nodes(nest.value)
    )
    is_wide = registers.predicated or nominal(written.extent) >= side
    strided = [
        read for read in reads(nest.value) if written in read.axes and not is_contiguous(read, written)
    ]
    for along in (
        nest.axes if side and is_plain and is_wide and is_contiguous(nest.destination, written) else ()
    ):
        if nominal(along.extent) >= side and any(is_contiguous(read, along) for read in strided):
            pair = Loop(along, "transpose", as_index(side)), Loop(written, "vector", as_index(side))
            yield from (variant.ordered(*each) for each in (pair, pair[::-1]))
