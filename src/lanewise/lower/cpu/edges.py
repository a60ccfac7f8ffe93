"""A stencil over a padded array tests for its edges once a row, and not at each element."""

from collections.abc import Iterator, Sequence

from lanewise.ir.expr import Computed, Expr, Guard
from lanewise.ir.index import Axis, Index, least
from lanewise.ir.walk import inner_axes, reads, rewrite
from lanewise.lower.values import Scope


def inside_and_at_edges(
    scope: Scope, values: list[Expr], varying: Sequence[Axis]
) -> Iterator[tuple[Scope, list[Expr]]]:
    """In one branch the values lack the guards that hold still along `varying`. In the other they don't."""
    changing = {*varying, *inner_axes(*values)}
    margins: dict[Index, None] = {}  # none is negative away from the edges

    def inside(expr: Expr) -> Expr | None:
        if not isinstance(expr, Guard) or not expr.index.axes.isdisjoint(changing):
            return None
        is_above = bool(reads(expr.above))
        if is_above == bool(reads(expr.below)) or any(
            isinstance(atom, Computed) for atom in expr.index.atoms()
        ):
            return None
        margins[expr.index if is_above else -1 - expr.index] = None
        return expr.above if is_above else expr.below

    unguarded, build = [rewrite(value, after=inside) for value in values], scope.builder
    if len(margins) < 2:
        yield scope, values
        return
    blocks = build.branch(build.apply("le", build.index(0), build.index(least(*margins)))).blocks
    for block, version in zip(blocks, (unguarded, values), strict=True):
        with build.inside(block):
            (own := scope.inner()).lift(version, varying)
            yield own, version
