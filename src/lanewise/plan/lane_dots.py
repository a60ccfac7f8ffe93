"""Dot instructions for a short sum that each lane has to itself, such as a depthwise filter's."""

from collections.abc import Sequence

from lanewise.combine import simplify
from lanewise.combine.inline import cost
from lanewise.combine.reductions import has_reduction, is_one
from lanewise.ir.expr import Expr, Guard, MapExpr, MapIndex, Op, PartialReduce, const
from lanewise.ir.index import Axis, every_place
from lanewise.ir.node import node
from lanewise.ir.types import bits, int32, integer
from lanewise.ir.walk import rewrite, substitute
from lanewise.isa import Instruction
from lanewise.plan.machine import Machine
from lanewise.plan.select import Dot, positions, select

FEWEST_PRODUCTS, MOST_PRODUCTS = 3, 32
MOST_COST = 200  # of the operands, once the sum is written out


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
    """Scalable registers are left out: LLVM can't interleave a vector that fills part of one."""
    return [
        row
        for row in machine.instructions
        if (row.pairing, row.lane_map, row.accumulator) == ("product", "neighbours", int32)
        and row.depth * bits(row.operands[0]) == bits(int32)
        and row.lanes == machine.registers.lanes(int32)
        and not row.scalable
    ]


def with_lane_dots(value: Expr, across: Axis, machine: Machine) -> Expr:
    def choose(expr: Expr) -> Expr | None:
        if isinstance(expr, PartialReduce) and across in expr.axes and _is_short_product(expr):
            rows = _rows(machine)
            chosen = select(expr, rows, longest_int16_run=1, sum_is_free=lambda _: False, whole_lanes=True)
            return rewrite(chosen, before=lambda part: _written_out(part) if isinstance(part, Dot) else None)
        return expr if isinstance(expr, Guard | Dot) else None

    return rewrite(value, before=choose)


def is_integer_product(expr: Expr) -> bool:
    is_plain = type(expr) is PartialReduce and expr.dtype == int32
    return is_plain and not (any(map(is_one, expr.parts)) or has_reduction(*expr.parts))


def _is_short_product(product: PartialReduce) -> bool:
    count = positions(product.over)
    return (
        is_integer_product(product)
        and all(axis.extent.value for axis in product.over)
        and FEWEST_PRODUCTS <= count <= MOST_PRODUCTS
        and count * cost(*product.parts) <= MOST_COST
    )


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
    return Op("join", (joined(low, count // 2), joined(high, count // 2)), word)
