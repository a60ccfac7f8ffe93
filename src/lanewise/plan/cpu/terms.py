"""What a matrix unit can add up beside its own product: other products, a bias, a zero-point correction."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from lanewise.ir.expr import Expr, Op, PartialReduce
from lanewise.ir.index import Axis
from lanewise.ir.types import is_float
from lanewise.ir.walk import nodes
from lanewise.ir.walk import replace as replace_nodes
from lanewise.isa import file_of, sibling
from lanewise.plan.cpu.products import as_dot, use_of
from lanewise.plan.machine import Machine
from lanewise.plan.select import Dot
from lanewise.plan.structure import Structure, sides, structures

Term: TypeAlias = tuple[int, Expr]  # a sign, and what it is the sign of

DEEPEST_SUM = 5  # nested additions that are taken apart


def terms_of(expr: Expr, sign: int = 1, depth: int = DEEPEST_SUM) -> list[Term]:
    match expr:
        case Op("add" | "sub" as name, (x, y)) if depth:
            return [*terms_of(x, sign, depth - 1), *terms_of(y, sign if name == "add" else -sign, depth - 1)]
        case Op("neg", (x,)) if depth:
            return terms_of(x, -sign, depth - 1)
    return [(sign, expr)]


def _sum(terms: Iterable[Term]) -> Expr:
    (sign, total), *others = terms
    total = total if sign > 0 else -total
    for sign, term in others:
        total = total + term if sign > 0 else total - term
    return total


def _is_used_outside(expr: Expr, whole: Expr, root: Expr) -> bool:
    return expr is not whole and expr in nodes(root, into=lambda part: part is not whole)


def gather_terms(
    structure: Structure,
    epilogue: Expr,
    axes: tuple[Axis, ...],
    machine: Machine,
    is_constant: Callable[[Expr], bool],
) -> tuple[Structure, Expr]:
    """Moves terms from the epilogue into the structure, whose reduction then stands for all of them."""
    own, column = structure.reduction, structure.column
    if not (
        isinstance(own, Dot)
        and own.instruction.accumulator == own.dtype
        and sibling(own.instruction, "negated product")
    ):
        return structure, epilogue
    parts = nodes(epilogue, into=lambda part: isinstance(part, Op))
    sums = [part for part in parts if any(term is own for _, term in terms_of(part))]
    if is_float(own.dtype):  # the products' own error covers adding them up in another order, but no more
        sums = [part for part in sums if all(isinstance(term, PartialReduce) for _, term in terms_of(part))]
    whole = sums[-1]
    terms = terms_of(whole)
    others = [term for _, term in terms if term is not own]
    if len(terms) - len(others) > 1 or own in nodes(*others) or _is_used_outside(own, whole, epilogue):
        return structure, epilogue  # something else needs the product alone

    columns = sides(own, column)[1]
    kind = file_of(own.instruction), own.dtype
    rows = [row for row in machine.matrices if (row.file, row.accumulator) == kind]

    def packs_with_columns(expr: Expr) -> bool:
        outside = expr.axes - columns.axes
        return outside.isdisjoint(axes) and (is_constant(expr) or not is_constant(columns))

    def as_product(term: Expr) -> Dot | None:
        other = next((each for each in structures(term, axes) if each.column is column), None)
        if other is None or other.blocks:
            return None
        row, its_columns = sides(other.reduction, column)
        use = use_of(other.reduction, other, is_constant, constant=is_constant(columns))
        product, corrected = as_dot(use, next(iter(ranked := use.ranked(rows)), None), ranked)
        fits = product is corrected and column not in row.axes and packs_with_columns(its_columns)
        return product if fits and isinstance(product, Dot) else None

    products: dict[Dot, int] = {}
    of_rows: list[Term] = []
    of_columns: list[Term] = []
    rest: list[Term] = []
    adds_alone = sibling(own.instruction, "first") is not None
    for sign, term in terms:
        if term is own:
            products[own] = sign
        elif (product := as_product(term)) and product is not own and product not in products:
            products[product] = sign
        elif adds_alone and term.axes and column not in term.axes:
            of_rows.append((sign, term))
        elif adds_alone and column in term.axes and packs_with_columns(term):
            of_columns.append((sign, term))
        else:
            rest.append((sign, term))
    addends = [(1, _sum(group)) for group in (of_rows, of_columns) if group]
    term = _sum([*((sign, product) for product, sign in products.items()), *addends])
    subtracted = frozenset(product for product, sign in products.items() if sign < 0)
    gathered = replace(structure, term=term, products=tuple(products), subtracted=subtracted)
    return gathered, replace_nodes(epilogue, {whole: _sum([(1, own), *rest])})
