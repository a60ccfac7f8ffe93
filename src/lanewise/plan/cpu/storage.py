"""How one operand's values lie in a packed panel: as narrow as their range allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_

import numpy as np

from lanewise.combine import simplify
from lanewise.combine.arithmetic import unwidened
from lanewise.combine.ranges import fits, narrowest, value_range
from lanewise.combine.reductions import as_integer
from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer, Computed, Const, Expr, Op, Read, const
from lanewise.ir.index import Axis, as_index
from lanewise.ir.loops import TABLE_ENTRIES
from lanewise.ir.types import (
    HALVES,
    DType,
    bfloat16,
    bits,
    boolean,
    float32,
    int8,
    int32,
    int64,
    integer,
    is_float,
    uint8,
    uint16,
    uint32,
)
from lanewise.ir.walk import nodes, replace
from lanewise.isa.tables import index_type

BYTE, NIBBLE = 8, 4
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
    table: Buffer | None = None  # by which a matrix unit unpacks it as it loads

    @property
    def bits(self) -> int:
        return self.width * self.value.dtype.itemsize

    @property
    def is_narrower(self) -> bool:
        return self.bits < bits(self.unpacked)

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
    def of_indices(operand: Expr, types: Collection[DType], *, most_fields: int) -> Storage | None:
        """For an operand that depends on one look-up alone, if the indices are narrower than it."""
        parts = nodes(operand, into=lambda part: isinstance(part, Op))
        match [part for part in parts if not isinstance(part, Op | Const)]:
            case [Read() as read] if read.dtype in types and (index := _table_index(read)) is not None:
                indices = Storage.narrow(simplify(index), most_fields=most_fields)
                is_narrower = indices.bits < Storage.narrow(operand, most_fields=most_fields).bits
                # Padding is an index too, and what it stands for is multiplied by zero.
                if is_narrower and all(map(math.isfinite, _entries(operand, read))):
                    return Storage(indices.value, operand.dtype, indices.width, indices.low, (operand, read))
        return None

    @staticmethod
    def of_table(operand: Expr) -> Storage | None:
        """For an operand that takes 4 bits, as an integer or as a look-up's index."""
        own = Storage.of_indices(operand, (int8, uint8, float32, *HALVES), most_fields=BYTE)
        own = own or Storage.narrow(operand, most_fields=BYTE)
        if own.width != NIBBLE or operand.dtype.itemsize > uint32.itemsize:
            return None
        numbers = (
            _entries(*own.looked_up)[own.low :] if own.looked_up else range(own.low, own.low + TABLE_ENTRIES)
        )
        entries = np.resize(numbers, TABLE_ENTRIES).astype(operand.dtype)
        words = entries.view(integer(bits(operand.dtype), signed=False)).astype(uint32)
        return Storage(
            own.value, operand.dtype, NIBBLE, table=Buffer("table", as_index(words.nbytes), data=words)
        )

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
                best = Storage(own.value, operand.dtype, own.width, own.low, scaled=scaled, table=own.table)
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
        if self.width == BYTE or self.table:
            return _exactly(units[0], self.unpacked)
        if is_float(self.unpacked) or self.unpacked == int32:
            units = [unit.cast(int32) for unit in units]  # lanes get this wide anyway, and shifts are cheaper
        stored = reduce(or_, (_bits_of(plane, units, field) for plane in self.planes))
        if self.low:
            stored = (stored if stored.dtype == int32 else stored.cast(int8)) + self.low
        return _exactly(stored, self.unpacked)


def _table_index(read: Read) -> Expr | None:
    """If it is a look-up in a small table that is known."""
    atom, data, size = next(read.offset.atoms(), None), read.buffer.data, read.dtype.itemsize
    is_small = data is not None and data.nbytes <= TABLE_ENTRIES * size
    if is_small and isinstance(atom, Computed) and read.offset == atom.index * size:
        return atom.value.cast(index_type(read.dtype))
    return None


def _exactly(stored: Expr, dtype: DType) -> Expr:
    """The type holds it, so nothing needs rounding."""
    if dtype == bfloat16 and stored.dtype != dtype:
        return (stored.cast(float32).bitcast(uint32) >> 16).cast(uint16).bitcast(dtype)
    return stored.cast(dtype)


def _fields(width: int) -> int:
    return BYTE // math.gcd(width, BYTE)


def _bits_of(plane: Plane, units: Sequence[Expr], field: int) -> Expr:
    """In their place in the value."""
    unit, place = divmod(field, plane.in_a_byte)
    byte, down = units[plane.first + unit], place * plane.width - plane.shift
    moved = byte >> down if down > 0 else byte << -down if down else byte
    return moved if down + plane.width == BYTE else moved & (1 << plane.width) - 1 << plane.shift


def _entries(operand: Expr, entry: Read) -> list[float]:
    """The operand's value for each of its look-up's, or NaN where that isn't known."""
    assert entry.buffer.data is not None
    numbers = entry.buffer.data.ravel().view(entry.dtype).tolist()
    values = (simplify(replace(operand, {entry: const(number, entry.dtype)})) for number in numbers)
    return [value.value if isinstance(value, Const) else math.nan for value in values]
