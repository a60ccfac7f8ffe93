"""The scales and offsets in a contraction's term."""

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.ir.expr import Const, Expr, Op
from lanewise.ir.walk import rewrite
from lanewise.plan.structure import Structure, sides


@dataclass
class Factors:
    """The parts of a block's term that depend on one side alone, and so are packed with that side."""

    of_rows: list[Expr]
    of_columns: list[Expr]

    @staticmethod
    def of(structure: Structure, is_constant: Callable[[Expr], bool]) -> "Factors":
        constant = all(is_constant(sides(found, structure.column)[1]) for found in structure.products)
        factors = Factors([], [])

        def collect(expr: Expr) -> Expr | None:
            if expr in structure.products or isinstance(expr, Const):
                return expr
            if structure.is_inside_loop(expr):
                return None
            if structure.column not in expr.axes:
                factors.of_rows.append(expr)
            elif expr.axes.isdisjoint(structure.rows) and not (constant and _is_mixed(expr, is_constant)):
                factors.of_columns.append(expr)
            else:
                return None
            return expr

        rewrite(structure.term, before=collect)
        return factors


def _is_mixed(expr: Expr, is_constant: Callable[[Expr], bool]) -> bool:
    """Packing it whole would have the constant columns packed again at each call."""
    return isinstance(expr, Op) and not is_constant(expr)
