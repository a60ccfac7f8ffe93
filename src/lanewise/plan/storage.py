"""How one operand's values lie in a packed panel: as narrow as their range allows."""

from __future__ import annotations

import math

from lanewise.combine import simplify
from lanewise.combine.arithmetic import unwidened
from lanewise.combine.ranges import fits, narrowest, value_range
from lanewise.combine.reductions import as_integer
from lanewise.frozen import frozen
from lanewise.ir.expr import Computed, Const, Expr, Op, Read, const
from lanewise.ir.index import as_index
from lanewise.ir.loops import TABLE_ENTRIES
from lanewise.ir.types import DType, bits, boolean, int8, int32, int64, is_float, uint8
from lanewise.ir.walk import nodes, replace
from lanewise.plan.tables import index_type, table_index


@frozen
class Storage:
    """`value` is what gets stored. With several `fields` to a byte, it counts up from `low`."""

    value: Expr
    unpacked: DType
    fields: int = 1
    low: int = 0
    looked_up: tuple[Expr, Read] | None = None  # the operand, and the look-up in it whose index `value` is

    @property
    def bits(self) -> int:
        return bits(self.value.dtype) // self.fields

    @staticmethod
    def narrow(operand: Expr, *, most_fields: int) -> Storage:
        whole = as_integer(operand) if is_float(operand.dtype) else operand
        if whole is None or operand.dtype == boolean:
            return Storage(unwidened(operand), operand.dtype)
        low, high = value_range(whole)
        for fields in 8, 4, 2:
            if fields <= most_fields and high - low < 1 << 8 // fields and fits((low, high), int8):
                return Storage(simplify(whole.cast(uint8) - low), operand.dtype, fields, low)
        dtype = narrowest((low, high))
        narrower = bits(dtype) < bits(operand.dtype)
        return Storage(simplify(whole.cast(dtype)) if narrower else operand, operand.dtype)

    @staticmethod
    def of_indices(operand: Expr, types: tuple[DType, ...], *, most_fields: int) -> Storage | None:
        """For an operand that depends on one look-up alone, if the indices are narrower than it."""
        parts = nodes(operand, into=lambda part: isinstance(part, Op))
        match [part for part in parts if not isinstance(part, Op | Const)]:
            case [Read() as read] if (index := table_index(read, types)) is not None:
                indices = Storage.narrow(index, most_fields=most_fields)
                is_narrower = indices.bits < Storage.narrow(operand, most_fields=most_fields).bits
                if is_narrower and _is_always_finite(operand, read):
                    return Storage(indices.value, operand.dtype, indices.fields, indices.low, (operand, read))
        return None

    def unpack(self, stored: Expr, field: int = 0) -> Expr:
        if self.looked_up is not None:
            operand, read = self.looked_up
            index = Storage(self.value, index_type(read.dtype), self.fields, self.low).unpack(stored, field)
            offset = Computed(index.cast(int64), as_index(TABLE_ENTRIES)).index * read.dtype.itemsize
            return replace(operand, {read: Read(read.buffer, offset, read.dtype)})
        if self.fields > 1:
            if is_float(self.unpacked) or self.unpacked == int32:
                stored = stored.cast(int32)  # lanes get this wide anyway, and shifts are cheaper there
            stored = stored >> field * self.bits if field else stored
            stored = stored & (1 << self.bits) - 1 if field < self.fields - 1 else stored
            if self.low:
                stored = (stored if stored.dtype == int32 else stored.cast(int8)) + self.low
        return stored.cast(self.unpacked)


def _is_always_finite(operand: Expr, entry: Read) -> bool:
    """Padding is an index too, and what it stands for is multiplied by zero."""
    assert entry.buffer.data is not None
    numbers = entry.buffer.data.ravel().view(entry.dtype).tolist()
    values = (simplify(replace(operand, {entry: const(number, entry.dtype)})) for number in numbers)
    return all(isinstance(value, Const) and math.isfinite(value.value) for value in values)
