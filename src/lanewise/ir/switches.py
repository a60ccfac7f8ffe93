"""A choice among expressions by the position on a short axis. The cases may share work."""

from collections.abc import Sequence

from lanewise.ir.expr import Const, Expr, Op, Position, op, position
from lanewise.ir.index import Axis, Index


def switch(index: Index, cases: Sequence[Expr]) -> Expr:
    """`cases[index]`. Unlike the sides of a guard, all of them may be computed."""
    if index.value is not None:
        return cases[index.value]
    result = cases[-1]
    for number in reversed(range(len(cases) - 1)):
        result = op("select", op("eq", position(index), number), cases[number], result)
    return result


def tested(expr: Expr) -> Index | None:
    """The index that it chooses by, if it is a switch."""
    match expr:
        case Op("select", (Op("eq", (Position(index), Const(0))), _, _)):
            return index
    return None


def switched_axes(expr: Expr) -> list[Axis]:
    """The axes that have a case for each position, in it and in the switches that are its cases."""
    index, cases = tested(expr), list[Expr]()
    if index is None or len(index.axes) != 1:
        return []
    (axis,) = index.axes
    while isinstance(expr, Op) and expr.name == "select" and expr.operands[0] is _test(axis, len(cases)):
        cases.append(expr.operands[1])
        expr = expr.operands[2]
    if not cases or axis.extent != len(cases) + 1:
        return []
    return list(dict.fromkeys([axis, *(inner for case in (*cases, expr) for inner in switched_axes(case))]))


def _test(axis: Axis, number: int) -> Expr:
    return op("eq", position(axis.index), number)


def chosen(expr: Expr) -> Expr:
    """The case that is left once the positions are known."""
    while True:
        match expr:
            case Op("select", (Op("eq", (Const(at), Const(number))), case, rest)):
                expr = case if at == number else rest
            case _:
                return expr
