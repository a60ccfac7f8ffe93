"""Whether a product takes a microkernel, and along which axis, or stays a loop nest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

from lanewise.costs.cpu import CACHE_LINE
from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, PartialReduce, Read
from lanewise.ir.index import Axis
from lanewise.ir.walk import reads
from lanewise.isa import MatrixInstruction
from lanewise.plan.access import in_memory_order, is_contiguous
from lanewise.plan.cpu.candidates import candidates
from lanewise.plan.cpu.operands import with_operands_along
from lanewise.plan.cpu.products import instruction_of, lanes_of, selections
from lanewise.plan.cpu.variants import Packing, cheapest
from lanewise.plan.cpu.ways import Way, estimate
from lanewise.plan.definitions import define
from lanewise.plan.machine import Machine
from lanewise.plan.rates import Extents, usual
from lanewise.plan.select import Dot
from lanewise.plan.sizes import is_open, nominal, positions, span, typical
from lanewise.plan.splits import tidied
from lanewise.plan.stages import Nest
from lanewise.plan.structure import Structure, sides


@frozen
class Choice:
    label: str
    structure: Structure | None
    cycles: float
    is_near_peak: bool = False  # so that nothing else needs a price


def _stored(axes: Sequence[Axis], value: Expr) -> Nest:
    own = define("part", axes, value, "", constant=False)
    return Nest(own.element, own.value, own.axes)


@frozen
class Pricer:
    machine: Machine
    is_constant: Callable[[Expr], bool]
    is_careful: bool = False  # copies are priced by their schedules, and not estimated

    def copying(self, axes: Sequence[Axis], value: Expr) -> float:
        nest, machine, size = _stored(axes, value), self.machine, positions(axes) * value.dtype.itemsize
        if self.is_careful:
            return cheapest(candidates(tidied(nest), machine)).cycles
        bandwidth = machine.costs.far_bandwidth if size > machine.caches.l2 else machine.costs.near_bandwidth
        computing = min(estimate(nest, nest.axes[first:], machine) for first in (-2, -1))
        return max(computing, 2 * size / bandwidth) + machine.costs.stall

    def packing(self, loops: tuple[Axis, ...]) -> Packing:
        def packed(value: Expr, way: Way) -> tuple[Expr, float]:
            cycles: list[float] = []

            def store(axes: Sequence[Axis], operand: Expr) -> Expr:
                cycles.append(0 if self.is_constant(operand) else self.copying(axes, operand))
                return _stored(axes, operand).destination

            return with_operands_along(way.lanes, value, loops, store, self.machine.costs), sum(cycles)

        return packed

    def chosen(self, options: Sequence[Structure], loops: Sequence[Axis]) -> Structure | None:
        if not options:
            return None
        total, machine = options[0].reduction, self.machine
        axes = tuple(axis for axis in loops if axis in total.axes)
        plain = [option for option in options if option.column is axes[-1]]
        # An open size may be 1, which would leave a panel empty, where a tile's rows adapt.
        known = [
            each
            for each in options
            if machine.lanes <= nominal(each.column.extent) and not is_open(each.column.extent)
        ]
        if known and is_open(axes[-1].extent) and not any(map(self._is_fused, plain)):
            options = plain = known
        found, is_passed = [self._priced(option, axes) for option in plain], any(map(self.is_passed, plain))

        def is_settled() -> bool:
            is_enough = any(each.is_near_peak for each in found) or any(map(self._has_weights, plain))
            return is_enough and not machine.decisions.wants_all

        if not is_settled():
            others = [
                each for each in options if each not in plain and (not is_passed or self._packs_once(each))
            ]
            found += [self._priced(option, axes) for option in others]
            if (
                (best := min(found, key=attrgetter("cycles"))).structure in others
                and best.structure
                and not is_settled()
            ):
                found[found.index(best)] = replace(self, is_careful=True)._priced(best.structure, axes)
        if not is_settled() and not is_passed:
            best = min(found, key=attrgetter("cycles"))
            found.append(self._as_loop_nest(total, axes, best.cycles))
            own = best.structure
            if own and best.cycles < found[-1].cycles and not (own.rows or self._packs_once(own)):
                # With one row, packing is most of the work.
                found[found.index(best)] = replace(self, is_careful=True)._priced(own, axes)
        return machine.choose(found).structure

    def _as_loop_nest(self, total: Expr, axes: tuple[Axis, ...], rival: float) -> Choice:
        """An estimate flatters copies that transpose, so a winner that packs is priced again."""
        best = cheapest(
            candidates(_stored(axes, total), self.machine, is_stage=True, packing=self.packing(axes))
        )
        cycles = best.cycles * self.machine.costs.margin
        if cycles < rival and best.variant.packing and not self.is_careful:
            return replace(self, is_careful=True)._as_loop_nest(total, axes, rival)
        return Choice("loop nest", None, cycles)

    def is_passed(self, option: Structure) -> bool:
        """Whether its result or its rows outgrow the rest, as scores do. Microkernels hold only a part."""
        total, costs = option.reduction, self.machine.costs
        height, width, depth = positions(option.rows), nominal(option.column.extent), positions(total.over)
        made = [
            read for read in reads(total) if read.buffer.size is not None and option.column not in read.axes
        ]
        takes = depth >= 2 * width and any(
            not read.buffer.constant and positions(read.axes) >= height * depth for read in made
        )
        gives = min(height, width) >= 2 * depth or any(is_open(axis.extent) for axis in total.over)
        is_wide = width >= costs.shortest_vector or any(span(read) > self.machine.caches.l2 for read in made)
        return height >= costs.fused_rows[0] and is_wide and (takes or gives)

    def _is_fused(self, option: Structure) -> bool:
        return self.is_passed(option) and not self.is_constant(sides(option.products[0], option.column)[0])

    def _has_weights(self, option: Structure) -> bool:
        """Constant columns that fill registers. They keep one packing, whatever the count of rows."""
        extents = nominal(option.column.extent), positions((*option.products[0].over, *option.blocks))
        return self._packs_once(option) and min(extents) >= self.machine.lanes

    def _packs_once(self, option: Structure) -> bool:
        columns = (sides(each, option.column)[1] for each in option.products)
        return option.pick is not None or all(map(self.is_constant, columns))

    def _priced(self, option: Structure, axes: tuple[Axis, ...]) -> Choice:
        machine, column = self.machine, option.column
        products = min(
            selections(option, machine, option.packs_once(self.is_constant)), key=attrgetter("cycles")
        ).structure.products
        each_product = [self._multiplying(option, each) for each in products]
        useful, cycles = (sum(each) for each in zip(*each_product, strict=True))
        cycles += sum(self._packing(option, each) for each in products) + 2 * machine.costs.stall * positions(
            option.batch
        )
        if (
            column is not axes[-1] or nominal(column.extent) % machine.lanes
        ):  # the epilogue is a pass of its own
            cycles += self.copying(
                axes, _stored([*option.batch, *option.rows, column], option.reduction).destination
            )
        if 0 < sum(axes.index(row) < axes.index(column) for row in option.rows) < len(option.rows):
            cycles += positions(axes) * (
                machine.costs.far_scatter + machine.costs.latency
            )  # a tile's rows lie unevenly in the result
        return Choice(
            f"microkernel along a{axes.index(column)}",
            option,
            cycles,
            cycles <= useful * machine.costs.margin,
        )

    def _multiplying(self, option: Structure, product: PartialReduce) -> tuple[float, float]:
        """The cycles of its useful products, and of all its tiles."""
        machine, (lanes, group) = self.machine, lanes_of(product, self.machine)
        if isinstance(unit := instruction_of(product), MatrixInstruction):
            sizes = positions(option.rows), nominal(option.column.extent), positions(product.over)
            products = math.prod(sizes) * positions((*option.batch, *option.blocks))
            fastest = unit.cost / (usual(unit.rows) * usual(unit.columns) * unit.shape.k)
            return products * fastest, products * Extents(*sizes, positions(option.blocks)).cycles(unit)
        count, together, step = typical(lanes) * machine.vscale, 1, machine.pipes
        if isinstance(product, Dot):
            own = product.instruction
            together, step = nominal(own.rows), step * own.cost / min(own.speed, 1)
        height, vectors, steps = (
            positions(option.rows),
            nominal(option.column.extent) / count,
            positions(product.over) / group,
        )
        waiting = machine.costs.latency * (vectors < machine.costs.accumulators)
        busy = (
            max(math.ceil(height / together) * math.ceil(vectors) * step, waiting) * 2 * math.ceil(steps / 2)
        )
        repeats = positions((*option.batch, *option.blocks))
        return repeats * height / together * vectors * steps * step, repeats * (
            busy + 2 * step * height * math.ceil(vectors)
        )

    def _packing(self, option: Structure, product: PartialReduce) -> float:
        (rows, columns), costs, cycles = sides(product, option.column), self.machine.costs, 0.0
        over = in_memory_order(product.over, [rows])
        if (
            not (isinstance(rows, Read) and is_contiguous(rows, over[-1]))
            or option.blocks
            or self.is_constant(rows)
        ):
            own = [axis for axis in (*option.batch, *option.rows, *option.blocks) if axis in rows.axes]
            cycles += self.copying([*own, *over], rows) * positions(set(option.batch) - rows.axes)
        if not self._packs_once(option):
            own = [axis for axis in (*option.batch, *option.blocks) if axis in columns.axes]
            copies = costs.interleaving if lanes_of(product, self.machine)[1] > 1 else 1
            for read in reads(columns):  # a narrow panel takes only a part of each line
                if is_contiguous(read, option.column) and span(read) > self.machine.caches.l2:
                    copies *= max(CACHE_LINE / (2 * self.machine.lanes * read.dtype.itemsize), 1)
            blocks = math.ceil(positions(option.rows) / costs.repacking_rows)
            cycles += self.copying([*own, *over, option.column], columns) * copies * blocks
        return cycles
