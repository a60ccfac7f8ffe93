"""A product's operands as they are packed, and the nests that fill a panel of columns."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import or_

from lanewise.combine import simplify
from lanewise.costs.cpu import CACHE_LINE
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Read, const, flat, unravel
from lanewise.ir.index import Axis, Index, as_index, greatest, least, product, round_up
from lanewise.ir.types import DType, bits, integer, uint8
from lanewise.ir.walk import moved_read, reads, substitute
from lanewise.plan.access import stepping_cost
from lanewise.plan.cpu.candidates import candidates
from lanewise.plan.cpu.lane_dots import joined
from lanewise.plan.cpu.nests import Draft, drafted, plan_nests
from lanewise.plan.cpu.storage import Plane, Storage
from lanewise.plan.machine import Machine
from lanewise.plan.sizes import typical
from lanewise.plan.stages import Nest


@frozen
class Operands:
    """One product's two sides. Its sum runs over `over`, padded with zeros to whole spans."""

    over: tuple[Axis, ...]
    row: Expr
    column: Storage
    group: int
    steps: int  # in a chunk
    span: int = 1  # chunks that one instruction takes

    @property
    def depth(self) -> Index:
        return product(axis.extent for axis in self.over)

    @property
    def padded(self) -> Index:
        return round_up(self.depth, self.group * self.steps * self.span)

    @property
    def is_padded(self) -> bool:
        return self.padded != self.depth

    @property
    def position(self) -> Index:
        return flat(self.over)

    @property
    def chunks(self) -> Index:
        return self.padded // (self.group * self.steps)

    @property
    def row_bytes(self) -> Index:
        return self.padded * self.row.dtype.itemsize

    @property
    def column_bytes(self) -> Index:
        return self.padded * self.column.bits // 8


def skewed(size: Index) -> Index:
    """A stride of an odd number of cache lines, so that neighbouring rows fall in different sets."""
    return round_up(size, 2 * CACHE_LINE) + CACHE_LINE


def dense_order(read: Read, axes: tuple[Axis, ...]) -> tuple[Axis, ...] | None:
    """The order, outermost first, in which the axes walk memory as one axis would. None if none does."""
    strides = {
        axis: step for axis in axes if (step := read.offset.stride(axis)) is not None and not step.axes
    }
    order = tuple(sorted(strides, key=lambda axis: -typical(strides[axis])))
    is_even = all(strides[outer] == strides[inner] * inner.extent for outer, inner in pairwise(order))
    return order if is_even and len(order) == len(axes) else None


def fill(buffer: Buffer, start: Index, size: Index, outer: tuple[Axis, ...], machine: Machine) -> list[Nest]:
    byte = Axis("byte", size)
    return plan_nests(Read(buffer, start + byte.index, uint8), const(0, uint8), (*outer, byte), machine)


@frozen
class Panel:
    """The panel that is being packed: `width` columns from `first`, of those on `column`."""

    buffer: Buffer
    column: Axis
    first: Index
    width: Index
    blocks: tuple[Axis, ...]

    def pack_factor(self, value: Expr, start: Index, machine: Machine) -> list[Nest]:
        lane = Axis("lane", self.width)
        repeated_last = {self.column: least(self.first + lane.index, self.column.extent - 1)}
        element = Read(self.buffer, start + lane.index * value.dtype.itemsize, value.dtype)
        axes = [axis for axis in self.blocks if axis in element.axes]
        return plan_nests(element, substitute(value, repeated_last), (*axes, lane), machine)

    def pack_operand(
        self, operands: Operands, start: Index, machine: Machine
    ) -> tuple[list[Nest], list[Buffer]]:
        """Evaluate the operand in its own memory order into a small buffer, then interleave it from there."""
        storage, group = operands.column, operands.group
        dtype, size = storage.value.dtype, storage.value.dtype.itemsize
        present = Axis("lane", greatest(0, least(self.width, self.column.extent - self.first)))
        value = substitute(storage.value, {self.column: self.first + present.index})
        axes = (*self.blocks, present, *operands.over)
        counts = [axis.extent for axis in self.blocks]
        block = flat(self.blocks)
        depth = product(counts) * operands.padded
        moving = [axis for axis in reversed(axes) if any(axis in read.axes for read in reads(value))]
        across = min(moving, key=lambda axis: stepping_cost([value], axis), default=None) is present
        if group * storage.fields == 1 and (across or isinstance(value, Read)):  # nothing to interleave
            return self._pack_directly(operands, value, present, start, machine), []
        lane_stride, step = (
            (as_index(size), self.width * size) if across else (skewed(depth * size), as_index(size))
        )
        staged = Buffer("staged", depth * step if across else self.width * lane_stride)

        def staged_at(lane: Axis, position: Index, read_as: DType) -> Read:
            return Read(
                staged, lane.index * lane_stride + (block * operands.padded + position) * step, read_as
            )

        nests: list[Nest] = []
        if operands.is_padded or present.extent != self.width:
            assert staged.size is not None
            nests += fill(staged, as_index(0), staged.size, (), machine)
        nests += plan_nests(staged_at(present, operands.position, dtype), value, axes, machine)

        word, piece = integer(bits(dtype) * group, signed=False), integer(bits(dtype), signed=False)

        def word_at(lane: Axis, step: Index) -> Expr:
            if not across:
                return staged_at(lane, step * group, word)
            return joined([staged_at(lane, step * group + member, piece) for member in range(group)], group)

        planes = (
            self._in_order(operands, word_at, start)
            if storage.table
            else self._interleave(operands, plane, word_at, start)
            for plane in storage.planes
        )
        return [
            *nests,
            *(
                each
                for nest in planes
                for each in plan_nests(nest.destination, nest.value, nest.axes, machine)
            ),
        ], [staged]

    def _interleave(
        self, operands: Operands, plane: Plane, word_at: Callable[[Axis, Index], Expr], start: Index
    ) -> Nest:
        """A word is what one lane takes in a step. A plane has the same bits of several steps in each."""
        storage, group = operands.column, operands.group
        run, lane = Axis("run", operands.padded // (group * storage.fields)), Axis("lane", self.width)
        unit = Axis("unit", as_index(storage.fields // plane.in_a_byte))
        first = run.index * storage.fields + unit.index * plane.in_a_byte
        words = [word_at(lane, first + place) for place in range(plane.in_a_byte)]
        if plane.width != storage.width:
            mask = int.from_bytes(bytes([(1 << plane.width) - 1] * group))
            words = [word >> plane.shift & mask for word in words]
        packed = simplify(reduce(or_, (word << place * plane.width for place, word in enumerate(words))))
        place = (run.index * storage.units + plane.first + unit.index) * self.width + lane.index
        element = Read(self.buffer, start + place * packed.dtype.itemsize, packed.dtype)
        return Nest(element, packed, (*self.blocks, run, unit, lane))

    def _in_order(self, operands: Operands, word_at: Callable[[Axis, Index], Expr], start: Index) -> Nest:
        """A step's elements go two to a byte, as a unit's table takes them."""
        group, lane = operands.group, Axis("lane", self.width)
        step, pair = Axis("step", operands.padded // group), Axis("pair", self.width // 2)
        words = (substitute(word_at(lane, step.index), {lane: 2 * pair.index + half}) for half in (0, 1))
        nibbles = (word >> 8 * member & 15 for word in words for member in range(group))
        packed = simplify(reduce(or_, (nibble << 4 * place for place, nibble in enumerate(nibbles))))
        element = Read(self.buffer, start + flat((step, pair)) * group, packed.dtype)
        return Nest(element, packed, (*self.blocks, step, pair))

    def _copied(
        self, element: Read, value: Expr, over: tuple[Axis, ...], present: Axis, machine: Machine
    ) -> list[Nest]:
        """Filters lie with their taps innermost and are used tap by tap, so a tile's lines go apart."""
        drafts = [
            Draft(
                "in the panel's order", drafted(Nest(element, value, (*self.blocks, *over, present)), machine)
            )
        ]
        order = dense_order(value, over) if isinstance(value, Read) and not value.parts else None
        if (
            order not in (None, over)
            and order
            and all(axis.extent.value for axis in over)
            and drafts[0].nests
        ):
            whole = Axis("depth", product(axis.extent for axis in order))
            places = dict(zip(order, unravel(whole.index, [axis.extent for axis in order]), strict=True))
            nest = Nest(
                moved_read(element, places), substitute(value, places), (*self.blocks, whole, present)
            )
            drafts.append(Draft("in the operand's order", [candidates(nest, machine)]))
        return machine.choose(drafts).decided(machine)

    def _pack_directly(
        self, operands: Operands, value: Expr, present: Axis, start: Index, machine: Machine
    ) -> list[Nest]:
        size = value.dtype.itemsize
        step, used = self.width * size, present.extent * size
        element = Read(self.buffer, start + operands.position * step + present.index * size, value.dtype)
        return [
            *self._copied(element, value, operands.over, present, machine),
            *fill(
                self.buffer,
                start + operands.position * step + used,
                step - used,
                (*self.blocks, *operands.over),
                machine,
            ),
            *fill(
                self.buffer,
                start + operands.depth * step,
                (operands.padded - operands.depth) * step,
                self.blocks,
                machine,
            ),
        ]
