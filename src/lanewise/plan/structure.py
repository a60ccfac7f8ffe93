"""Telling a contraction from any other reduction, by which axes its operands depend on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lanewise.combine import simplify
from lanewise.combine.reductions import plain_sum
from lanewise.costs.cpu import USUAL
from lanewise.frozen import frozen
from lanewise.ir.expr import Expr, Op, PartialReduce, flat, unravel
from lanewise.ir.index import Axis, product
from lanewise.ir.walk import nodes, substitute
from lanewise.ir.walk import replace as replace_nodes
from lanewise.plan.definitions import Definition
from lanewise.plan.picks import Pick, Stacks
from lanewise.plan.sizes import positions


@frozen
class Structure:
    """The sum over `blocks` of `term`, in which each of `products` has a row side and a column side.

    With no blocks, `term` is one product. Only the column sides depend on `column`, and only the row sides
    on `rows`. In a super-block format the products lie inside subtotals: sums over the last of `blocks`.
    """

    reduction: PartialReduce
    blocks: tuple[Axis, ...]
    term: Expr
    products: tuple[PartialReduce, ...]
    column: Axis
    rows: tuple[Axis, ...] = ()
    batch: tuple[Axis, ...] = ()
    subtracted: frozenset[PartialReduce] = frozenset()  # of the products, where a matrix unit adds several up
    sub_blocks: tuple[Axis, ...] = ()  # what the subtotals run over
    pick: Pick | None = None  # if the columns are a slice of a constant

    @property
    def is_routed(self) -> bool:
        """Whether each row picks a slice of its own."""
        return self.pick is not None and not self.pick.index.axes.isdisjoint(self.rows)

    @property
    def is_gathered(self) -> bool:
        """Whether its term is a sum that a matrix unit can add up in its tiles."""
        return not self.blocks and self.term is not self.products[0]

    def packs_once(self, is_constant: Callable[[Expr], bool]) -> Callable[[Expr], bool]:
        """Tells what is constant for each slice."""
        pick = self.pick
        return is_constant if pick is None else lambda expr: is_constant(pick.lifted(expr))

    def is_inside_loop(self, expr: Expr) -> bool:
        """Whether it takes a product or a subtotal, and so can't be packed."""
        return any(part in self.products or self.is_subtotal(part) for part in nodes(expr))

    def is_subtotal(self, expr: Expr) -> bool:
        return bool(self.sub_blocks) and expr.binds == self.sub_blocks


def sides(product: PartialReduce, column: Axis) -> tuple[Expr, Expr]:
    """The row side, then the column side."""
    return (product.b, product.a) if column in product.a.axes else (product.a, product.b)


def structures(expr: Expr, loops: Sequence[Axis], stacks: Stacks | None = None) -> list[Structure]:
    """One for each axis that could be its columns."""
    if not isinstance(expr, PartialReduce):
        return []
    axes = [axis for axis in loops if axis in expr.axes]
    sub_blocks, term = _with_subtotals(_term_of(expr), expr.over)
    summands = [part.parts[0] for part in _sums_in(term)] if sub_blocks else [term]
    blocks = *expr.over, *sub_blocks
    products = tuple(part for part in _sums_in(*summands) if _is_product(part))
    if products and all(not side.axes.isdisjoint(blocks) for part in products for side in part.parts):
        if any(axis.extent.value is None for part in products for axis in part.over):
            return []
        found = partial(Structure, expr, blocks, term, products, sub_blocks=sub_blocks)
    elif _is_product(expr):
        found = partial(Structure, expr, (), expr, (expr,))
    else:
        return []
    return [each for column in axes if (each := _with_rows(found(column), axes, stacks))]


def with_wider_columns(
    definition: Definition, structure: Structure, is_constant: Callable[[Expr], bool]
) -> Definition | None:
    """Weights in groups of a few columns would each fill part of a panel, so the groups are joined."""
    if len(definition.axes) < 2:
        return None
    *outer, groups, column = definition.axes
    width, pairs = column.extent.value, [sides(product, structure.column) for product in structure.products]
    if (
        column is not structure.column
        or groups not in structure.batch
        or not width
        or width >= USUAL.usual_panel
    ):
        return None
    if structure.pick and groups in structure.pick.index.axes:
        return None
    if any(groups in rows.axes or not structure.packs_once(is_constant)(columns) for rows, columns in pairs):
        return None
    both = Axis(column.name, groups.extent * width)
    return definition.over((*outer, both), {groups: both.index // width, column: both.index % width})


def _is_product(expr: Expr) -> bool:
    return (
        isinstance(expr, PartialReduce)
        and all(not side.axes.isdisjoint(expr.over) for side in expr.parts)
        and expr.a.axes - set(expr.over) != expr.b.axes - set(expr.over)
        and positions(expr.over) >= USUAL.fewest_products
    )


def _term_of(total: PartialReduce) -> Expr:
    return simplify(total.a.cast(total.dtype) * total.b.cast(total.dtype))


def _sums_in(*terms: Expr) -> list[PartialReduce]:
    parts = nodes(*terms, into=lambda part: isinstance(part, Op))
    return [part for part in parts if isinstance(part, PartialReduce)]


def _with_subtotals(term: Expr, blocks: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], Expr]:
    """If its sums are of sums, and equally long: one's axes, and the term with each sum over those."""
    sums = _sums_in(term)
    nested = [part for part in sums if _sums_in(*part.parts) and not part.axes.isdisjoint(blocks)]
    counts = {product(axis.extent for axis in part.over).value for part in sums}
    if not nested or len(counts) > 1 or not any(counts):
        return (), term
    over = nested[0].over

    def shared(part: PartialReduce) -> Expr:
        place = unravel(flat(over), [axis.extent for axis in part.over])
        moved = {} if part.over == over else dict(zip(part.over, place, strict=True))
        return plain_sum(over, substitute(_term_of(part), moved), part.dtype)

    return over, replace_nodes(term, {part: shared(part) for part in sums})


def _with_rows(found: Structure, axes: list[Axis], stacks: Stacks | None) -> Structure | None:
    products, term, column = found.products, found.term, found.column
    if any((column in product.a.axes) == (column in product.b.axes) for product in products):
        return None

    def joins_products(expr: Expr) -> bool:
        return expr not in products and found.is_inside_loop(expr)

    leaves = [part for part in nodes(term, into=joins_products) if not joins_products(part)]
    if any(
        not (isinstance(part, Op) or found.is_subtotal(part)) and joins_products(part) for part in nodes(term)
    ):
        return None
    factors = [factor for leaf in leaves if leaf not in products for factor in _factors(leaf, column)]
    columns = [sides(product, column)[1] for product in products]
    rows = tuple(axis for axis in axes if not any(axis in expr.axes for expr in columns + factors))
    batch = tuple(axis for axis in axes if axis is not column and axis not in rows)
    pick = stacks.pick(columns, factors, batch) if stacks else None
    return replace(found, rows=rows, batch=batch, pick=pick)


def _factors(expr: Expr, column: Axis) -> list[Expr]:
    """The reads and reductions in `expr` that vary by column."""
    parts = nodes(expr, into=lambda part: isinstance(part, Op))
    return [part for part in parts if column in part.axes and not isinstance(part, Op)]
