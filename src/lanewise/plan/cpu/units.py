"""Cutting a stage's outer loops into units of work, for threads to share."""

from dataclasses import replace

from lanewise.ir.index import Axis, as_index, ceil_div, shortest
from lanewise.plan import splits
from lanewise.plan.machine import Machine
from lanewise.plan.schedule import Loop
from lanewise.plan.sizes import is_open, nominal
from lanewise.plan.stages import Nest


def in_units(nest: Nest, cycles: float, machine: Machine) -> tuple[tuple[Axis, ...], Nest]:
    """The axes that count the units, and the nest for one of them, which is worth its overhead."""
    outer, place = list[Axis](), 0
    while place < len(loops := nest.schedule.loops):
        loop, inner = loops[place], [each for each in loops[place + 1 :] if not each.is_whole]
        if loop.is_whole and loop.kind not in ("serial", "tile"):
            place += 1
            continue
        step = shortest(loop.step) * (machine.vscale if loop.has_lanes else 1)
        turns = nominal(ceil_div(loop.axis.extent, step))
        # Tiles are units as they stand, and a guard is cut afresh in each row.
        is_single = any(each.kind == "tile" for each in loops[place:]) or bool(nest.guarded and inner)
        is_single |= any(is_open(each.axis.extent) for each in (*inner, *nest.schedule.reductions))
        count = 1 if is_single else 1 << int(machine.costs.unit * turns / cycles).bit_length()
        is_small = count > 1 and 2 * count > turns and not is_open(loop.axis.extent)
        if is_small or loop.tail == "overlap" or loop.axis.extent.axes or loop.axis not in nest.axes:
            break
        is_gone = loop.kind == "tile" or (loop.kind == "serial" and count == 1)
        axis, nest = _split(
            nest, loop, step * count, [each for each in loops if each is not loop or not is_gone]
        )
        outer, place, cycles = [*outer, axis], place + (not is_gone), cycles / turns
        if count > 1:
            break
    return tuple(outer), nest


def _split(nest: Nest, loop: Loop, length: int, loops: list[Loop]) -> tuple[Axis, Nest]:
    """The outer axis, and the nest inside it, which has `loops`."""
    if loop.kind == "serial" and length == 1:
        tile, inner = (
            loop.axis,
            replace(nest, axes=tuple(axis for axis in nest.axes if axis is not loop.axis)),
        )
    else:
        tile, within = splits.tiles(loop.axis, as_index(length))
        inner = splits.in_place_of(nest, loop.axis, [within], tile.index * length + within.index)
        loops = [replace(each, axis=within) if each.axis is loop.axis else each for each in loops]
    return tile, replace(inner, schedule=replace(nest.schedule, loops=tuple(loops)))
