"""Dot instructions for a short sum that each lane has to itself, such as a depthwise filter's."""

import math
from collections.abc import Sequence

from lanewise.combine import simplify
from lanewise.combine.inline import cost
from lanewise.combine.reductions import has_reduction, is_one, plain_sum
from lanewise.ir.expr import Const, Expr, Guard, MapExpr, MapIndex, Op, PartialReduce, Read, const, op
from lanewise.ir.index import Axis, as_index, every_place, least
from lanewise.ir.node import node
from lanewise.ir.types import DType, bits, boolean, int32, integer, is_integer, uint8
from lanewise.ir.walk import nodes, reads, rewrite, substitute
from lanewise.isa import Instruction
from lanewise.plan.access import is_contiguous
from lanewise.plan.machine import Machine
from lanewise.plan.reductions import over_axes
from lanewise.plan.select import Dot, select
from lanewise.plan.sizes import positions


@node
class LaneDot(Expr):
    """`total` plus the products of the narrow integers in two 32-bit words."""

    instruction: Instruction
    total: Expr
    a: Expr
    b: Expr
    dtype = int32

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.total, self.a, self.b

    def mapped(self, on_expr: MapExpr, on_index: MapIndex) -> Expr:
        return LaneDot(self.instruction, *map(on_expr, self.parts))


def _rows(machine: Machine) -> list[Instruction]:
    return [
        instruction
        for instruction in machine.instructions
        if (instruction.pairing, instruction.lane_map, instruction.accumulator)
        == ("product", "neighbours", int32)
        and instruction.depth * bits(instruction.operands[0]) == bits(int32)
        and instruction.lanes == machine.registers.lanes(int32)
    ]


def with_lane_dots(value: Expr, across: Axis, machine: Machine) -> Expr:
    """A long sum takes a tile of its terms at each turn."""
    (fewest, most), length = machine.costs.lane_dots, machine.costs.reduction_tile

    def written(product: Expr) -> Expr:
        assert isinstance(product, PartialReduce)
        count = math.prod(axis.extent.value or 0 for axis in product.over)
        if not fewest <= count <= most or count * cost(*product.parts) > machine.costs.lane_dots_cost:
            return product
        chosen = select(product, _rows(machine), whole_lanes=True)
        return rewrite(chosen, before=lambda part: _written_out(part) if isinstance(part, Dot) else None)

    def choose(expr: Expr) -> Expr | None:
        if type(expr) is not PartialReduce or across not in expr.axes or not _is_integer_product(expr):
            return expr if isinstance(expr, Guard | Dot) else None
        if positions(expr.over) <= most or expr.over[1:]:
            return written(expr)
        (axis,) = expr.over
        tile, within = Axis("tile", axis.extent // length), Axis(axis.name, as_index(length))
        part = over_axes(expr, (within,), {axis: tile.index * length + within.index})
        if (dots := written(part)) is part:
            return expr
        rest = Axis(axis.name, least(axis.extent % length, length - 1))
        left = over_axes(expr, (rest,), {axis: tile.extent * length + rest.index})
        return (
            plain_sum([tile], dots, int32) + written(left)
            if rest.extent != 0
            else plain_sum([tile], dots, int32)
        )

    return rewrite(value, before=choose)


def counted_by_words(value: Expr, across: Axis) -> Expr:
    """A lane counts the bits of a whole word of neighbouring elements at once."""

    def widened(expr: Expr) -> Expr | None:
        match expr:
            case PartialReduce((*outer, axis), Op("popcount", (pattern,)), Const(1), dtype) if (
                across in expr.axes
            ):
                word = integer(max(bits(dtype), 32), signed=False)
                count, parts = word.itemsize // pattern.dtype.itemsize, nodes(pattern)
                bitwise = [
                    part for part in parts if isinstance(part, Op) and part.name in ("and", "or", "xor")
                ]
                own = [read for read in reads(pattern) if is_contiguous(read, axis) and not read.parts]
                if count > 1 and axis.extent % count == 0 and len(own) + len(bitwise) == len(parts):
                    each = Axis(axis.name, axis.extent // count)
                    elements = [substitute(pattern, {axis: each.index * count + at}) for at in range(count)]
                    return plain_sum([*outer, each], op("popcount", joined(elements, count)), dtype)
        return None

    return rewrite(value, before=widened)


def _is_integer_product(expr: Expr) -> bool:
    return expr.dtype == int32 and not (any(map(is_one, expr.parts)) or has_reduction(*expr.parts))


def _written_out(dot: Dot) -> Expr:
    depth, places = dot.instruction.depth, every_place(dot.over)
    total: Expr = const(0, int32)
    for start in range(0, len(places), depth):
        a, b = (
            joined([simplify(substitute(side, place)) for place in places[start : start + depth]], depth)
            for side in dot.parts
        )
        total = LaneDot(dot.instruction, total, a, b)
    return total


def joined(elements: Sequence[Expr], count: int) -> Expr:
    """One unsigned word that has room for `count` elements, the first lowest. The missing ones are 0."""
    word = integer(bits(elements[0].dtype) * count, signed=False)
    if count == 1:
        return elements[0].bitcast(word)
    low, high = (elements[start : start + count // 2] for start in (0, count // 2))
    if not high:
        return joined(low, count // 2).cast(word)
    return _join(joined(low, count // 2), joined(high, count // 2), word)


def _is_stored_flag(read: Read) -> bool:
    """A stage stores 0 or 1, where a caller's array may have any byte."""
    buffer = read.buffer
    return (
        read.dtype == boolean and buffer.bounds == (0, 1) and buffer.size is not None and buffer.data is None
    )


def _join(low: Expr, high: Expr, word: DType) -> Expr:
    """Neighbours in memory are read as one, and what works bit by bit is then done to that."""
    width = bits(low.dtype)
    match low, high:
        case Const(a), Const(b):
            return const(int(a) % (1 << width) | int(b) << width, word)
        case Read(buffer, offset, dtype), Read() if (
            high is Read(buffer, offset + dtype.itemsize, dtype) and dtype != boolean
        ):
            return Read(buffer, offset, word)
        case Op("cast", (Read() as a,)), Op("cast", (Read() as b,)) if (
            width == 8 and _is_stored_flag(a) and _is_stored_flag(b)
        ):
            return _join(Read(a.buffer, a.offset, uint8), Read(b.buffer, b.offset, uint8), word)
        case Op("bitcast" | "cast", (a,)), Op("bitcast" | "cast", (b,)) if (
            a.dtype == b.dtype and is_integer(a.dtype) and bits(a.dtype) == width
        ):
            return _join(a, b, word)
        case Op("add" | "sub", (a, Const(number) as both)), Op("add" | "sub", (b, other)) if (
            other is both and abs(number) == 1 << width - 1
        ):
            return _join(a ^ both, b ^ both, word)
        case Op("and" | "or" | "xor" as name, (a, b)), Op(other, (c, d)) if other == name:
            return op(name, _join(a, c, word), _join(b, d, word))
        case Op("shr", (a, Const(count) as both)), Op("shr", (b, other)) if (
            other is both and a.dtype.kind == "u" and count < width
        ):
            kept = (1 << width - int(count)) - 1
            return _join(a, b, word) >> count & (kept << width | kept)
    half = integer(width, signed=False)
    return Op("join", (low.bitcast(half), high.bitcast(half)), word)
