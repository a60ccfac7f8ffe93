"""Where a contraction's packed values lie.

A row holds each product's operand for every block, then each row factor for every block. A panel holds, for
each block, each product's operand and then the column factors, so that a GEMV reads one stream. A
super-block's own factors follow its last block.
"""

from functools import cached_property

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Expr, Read, flat
from lanewise.ir.index import Axis, Index, as_index, product, round_up, total
from lanewise.ir.types import bits, integer
from lanewise.ir.walk import move, replace, rewrite, substitute
from lanewise.plan.cpu.nests import plan_nests
from lanewise.plan.cpu.packing import Operands, fill, skewed
from lanewise.plan.cpu.seen import Seen
from lanewise.plan.machine import Machine
from lanewise.plan.sizes import positions
from lanewise.plan.stages import Nest


@frozen
class PanelLayout:
    """`block` counts the positions on `blocks`, and `sizes` are the bytes of each part in one block."""

    outer: tuple[Axis, ...]  # a stack's axis and the batch axes that the columns depend on, then the panel
    block: Axis
    blocks: tuple[Axis, ...]
    sub_blocks: tuple[Axis, ...]
    sizes: tuple[Index, ...]
    shared: frozenset[int]  # the parts that a super-block holds once
    constant: bool

    def _bytes(self, parts: int | None = None, *, shared: bool) -> Index:
        return total(size for part, size in enumerate(self.sizes[:parts]) if (part in self.shared) == shared)

    def _block_start(self, block: Index) -> Index:
        super_block = block // positions(self.sub_blocks)
        return block * self._bytes(shared=False) + super_block * self._bytes(shared=True)

    @cached_property
    def block_bytes(self) -> Index:
        """On average."""
        count = positions(self.sub_blocks)
        return self._block_start(as_index(count)) // count

    @cached_property
    def panel_bytes(self) -> Index:
        return self._block_start(self.block.extent)

    @cached_property
    def buffer(self) -> Buffer:
        count = product(axis.extent for axis in self.outer)
        return Buffer("panels", count * self.panel_bytes, constant=self.constant)

    def start(self, part: int) -> Index:
        start, is_shared = self._block_start(self.block.index), part in self.shared
        if is_shared:
            count = positions(self.sub_blocks)
            start += (count - self.block.index % count) * self._bytes(shared=False)
        return flat(self.outer) * self.panel_bytes + start + self._bytes(part, shared=is_shared)

    def start_while_packing(self, part: int) -> Index:
        return move(self.start(part), {self.block: flat(self.blocks)})


@frozen
class RowLayout:
    """Rows that one instruction takes `together` lie interleaved: a step's worth of each in turn."""

    slot: Axis
    block: Axis
    blocks: tuple[Axis, ...]
    sizes: tuple[Index, ...]
    together: Index
    spare: int  # rows that may be read, and ignored, past the last
    seen: Seen | None

    @cached_property
    def stride(self) -> Index:
        return skewed(total(self.sizes) * self.block.extent)

    @cached_property
    def buffer(self) -> Buffer:
        rows = (
            self.slot.extent
            if self.together == self.slot.extent
            else round_up(self.slot.extent, self.together)
        )
        return Buffer("rows", (rows + self.spare) * self.stride)

    def start(self, part: int, step_bytes: int) -> Index:
        within = self.slot.index % self.together
        before = total(self.sizes[:part]) * self.block.extent + self.block.index * self.sizes[part]
        return (self.slot.index - within) * self.stride + before * self.together + within * step_bytes

    def _while_packing(self, start: Index) -> Index:
        return move(start, {self.block: flat(self.blocks)})

    def pack_factor(self, part: int, value: Expr, machine: Machine) -> list[Nest]:
        start = self._while_packing(self.start(part, value.dtype.itemsize))
        return plan_nests(Read(self.buffer, start, value.dtype), value, self.blocks, machine)

    def reading_back(self, factor: Expr, first: Operands) -> Expr:
        """A sum over the first operand takes that from its packing, and doesn't compute it again."""
        dtype, extents = first.row.dtype, [axis.extent for axis in first.over]
        start = self._while_packing(self.start(0, dtype.itemsize))
        packed = Read(self.buffer, start + first.position * dtype.itemsize, dtype)

        def read_back(expr: Expr) -> Expr | None:
            if self.together != 1 or [axis.extent for axis in expr.binds] != extents:
                return None
            own = {old: new.index for old, new in zip(first.over, expr.binds, strict=True)}
            return replace(expr, {substitute(first.row, own): substitute(packed, own)})

        return rewrite(factor, before=read_back)

    def pack_operand(
        self, part: int, operands: Operands, machine: Machine
    ) -> tuple[list[Nest], list[Buffer]]:
        """The nests for one row, and any buffer that they need beside the packed rows."""
        word = integer(bits(operands.row.dtype) * operands.group, signed=False)
        start = self._while_packing(self.start(part, word.itemsize))
        if self.together == 1:
            return self._evaluate(operands, self.buffer, start, machine), []
        staged, in_staged = (
            Buffer("staged", operands.row_bytes * self.block.extent),
            flat(self.blocks) * operands.row_bytes,
        )
        step = Axis("step", operands.padded // operands.group)
        offset = step.index * word.itemsize
        if self.seen:
            first, last = self.seen.chunks(operands.group * operands.steps, operands.span)
            step = Axis("step", (last - first) * operands.steps)
            offset = (first * operands.steps + step.index) * word.itemsize
        interleave = plan_nests(
            Read(self.buffer, start + offset * self.together, word),
            Read(staged, in_staged + offset, word),
            (*self.blocks, step),
            machine,
        )
        return [*self._evaluate(operands, staged, in_staged, machine), *interleave], [staged]

    def _evaluate(self, operands: Operands, buffer: Buffer, start: Index, machine: Machine) -> list[Nest]:
        dtype = operands.row.dtype
        element = Read(buffer, start + operands.position * dtype.itemsize, dtype)
        used = operands.depth * dtype.itemsize
        nest = Nest(element, operands.row, (*self.blocks, *operands.over))
        nest = self.seen.restricted(nest, operands.over[0]) if self.seen else nest
        return [
            *plan_nests(nest.destination, nest.value, nest.axes, machine),
            *fill(buffer, start + used, operands.row_bytes - used, self.blocks, machine),
        ]
