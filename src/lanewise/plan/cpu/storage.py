"""How one operand's values lie in a packed panel: as narrow as their range allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_

from lanewise.combine import simplify
from lanewise.combine.arithmetic import unwidened
from lanewise.combine.ranges import fits, narrowest, value_range
from lanewise.combine.reductions import as_integer
from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Computed, Const, Expr, Op, Read, const
from lanewise.ir.index import Axis, as_index
from lanewise.ir.loops import TABLE_ENTRIES
from lanewise.ir.types import DType, bits, boolean, int8, int32, int64, is_float, uint8
from lanewise.ir.walk import nodes, replace
from lanewise.isa.shuffles import index_type, table_index

BYTE = 8
SCALING = {"add", "sub", "mul", "div", "cast", "narrow"}  # cheap enough to repeat at each call


@frozen
class Plane:
    """`width` bits of each value, from bit `shift` up. They fill the bytes from `first` on."""

    width: int
    shift: int
    first: int

    @property
    def in_a_byte(self) -> int:
        return BYTE // self.width


@frozen
class Scaled:
    """An operand that is a function of `levels`, and of `factors` that hold still: scales and zero points."""

    operand: Expr
    levels: Expr
    storage: Storage  # of the levels
    factors: tuple[Expr, ...]


@frozen
class Storage:
    """`value` is what gets stored. If its `width` is less than a byte, it counts up from `low`."""

    value: Expr
    unpacked: DType
    width: int = BYTE
    low: int = 0
    looked_up: tuple[Expr, Read] | None = None  # the operand, and the look-up in it whose index `value` is
    scaled: Scaled | None = None

    @property
    def bits(self) -> int:
        return self.width * self.value.dtype.itemsize

    @property
    def fields(self) -> int:
        """The fewest values whose planes all fill whole bytes."""
        return _fields(self.width)

    @property
    def units(self) -> int:
        """Of `value`'s type, that those values take."""
        return self.fields * self.width // BYTE

    @property
    def planes(self) -> list[Plane]:
        """Five bits are four and one, as in the block formats that have them."""
        widths = [width for width in (8, 4, 2, 1) if self.width & width]
        shifts = accumulate(widths, initial=0)
        return [Plane(width, at, at * self.fields // BYTE) for width, at in zip(widths, shifts, strict=False)]

    @staticmethod
    def narrow(operand: Expr, *, most_fields: int) -> Storage:
        whole = as_integer(operand) if is_float(operand.dtype) else operand
        if whole is None or operand.dtype == boolean:
            return Storage(unwidened(operand), operand.dtype)
        low, high = value_range(whole)
        for width in USUAL.narrow_widths:
            if _fields(width) <= most_fields and high - low < 1 << width and fits((low, high), int8):
                return Storage(simplify(whole.cast(uint8) - low), operand.dtype, width, low)
        dtype = narrowest((low, high))
        narrower = bits(dtype) < bits(operand.dtype)
        return Storage(simplify(whole.cast(dtype)) if narrower else operand, operand.dtype)

    @staticmethod
    def of_indices(operand: Expr, types: tuple[DType, ...], *, most_fields: int) -> Storage | None:
        """For an operand that depends on one look-up alone, if the indices are narrower than it."""
        parts = nodes(operand, into=lambda part: isinstance(part, Op))
        match [part for part in parts if not isinstance(part, Op | Const)]:
            case [Read() as read] if (index := table_index(read, types)) is not None:
                indices = Storage.narrow(simplify(index), most_fields=most_fields)
                is_narrower = indices.bits < Storage.narrow(operand, most_fields=most_fields).bits
                if is_narrower and _is_always_finite(operand, read):
                    return Storage(indices.value, operand.dtype, indices.width, indices.low, (operand, read))
        return None

    @staticmethod
    def of_levels(operand: Expr, over: Sequence[Axis], store: Callable[[Expr], Storage]) -> Storage:
        """The narrowest that `store` makes of the operand, or of what is left without some of its factors."""
        best, levels, factors = store(operand), operand, list[Expr]()
        while is_float(operand.dtype) and isinstance(levels, Op) and levels.name in SCALING:
            varying = [part for part in levels.operands if not part.axes.isdisjoint(over)]
            if len(varying) != 1:
                break
            factors += [
                part for part in levels.operands if part not in varying and not isinstance(part, Const)
            ]
            levels = varying[0]
            if (own := store(levels)).bits < best.bits:
                scaled = Scaled(operand, levels, own, tuple(factors))
                best = Storage(own.value, operand.dtype, own.width, own.low, scaled=scaled)
        return best

    def unpack(self, units: Sequence[Expr], field: int = 0) -> Expr:
        """The factors of a scaled operand are left as they are, for the caller to replace."""
        if self.scaled is not None:
            return replace(
                self.scaled.operand, {self.scaled.levels: self.scaled.storage.unpack(units, field)}
            )
        if self.looked_up is not None:
            operand, read = self.looked_up
            index = Storage(self.value, index_type(read.dtype), self.width, self.low).unpack(units, field)
            offset = Computed(index.cast(int64), as_index(TABLE_ENTRIES)).index * read.dtype.itemsize
            return replace(operand, {read: Read(read.buffer, offset, read.dtype)})
        if self.width == BYTE:
            return units[0].cast(self.unpacked)
        if is_float(self.unpacked) or self.unpacked == int32:
            units = [unit.cast(int32) for unit in units]  # lanes get this wide anyway, and shifts are cheaper
        stored = reduce(or_, (_bits_of(plane, units, field) for plane in self.planes))
        if self.low:
            stored = (stored if stored.dtype == int32 else stored.cast(int8)) + self.low
        return stored.cast(self.unpacked)


def _fields(width: int) -> int:
    return BYTE // math.gcd(width, BYTE)


def _bits_of(plane: Plane, units: Sequence[Expr], field: int) -> Expr:
    """In their place in the value."""
    unit, place = divmod(field, plane.in_a_byte)
    byte, down = units[plane.first + unit], place * plane.width - plane.shift
    moved = byte >> down if down > 0 else byte << -down if down else byte
    return moved if down + plane.width == BYTE else moved & (1 << plane.width) - 1 << plane.shift


def _is_always_finite(operand: Expr, entry: Read) -> bool:
    """Padding is an index too, and what it stands for is multiplied by zero."""
    assert entry.buffer.data is not None
    numbers = entry.buffer.data.ravel().view(entry.dtype).tolist()
    values = (simplify(replace(operand, {entry: const(number, entry.dtype)})) for number in numbers)
    return all(isinstance(value, Const) and math.isfinite(value.value) for value in values)
