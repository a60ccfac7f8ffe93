"""Transformations that change a nest's axes: merging, splitting, fusing into lanes, and cutting at guards."""

from collections.abc import Mapping, Sequence

from lanewise.combine import simplify
from lanewise.combine.axes import merge_neighbours, split_at_division
from lanewise.ir.expr import Computed, Expr, Guard, op, position, unravel
from lanewise.ir.index import ZERO, Axis, Index, as_index, ceil_div, greatest, least, product
from lanewise.ir.walk import inner_axes, moved_read, nodes, rewrite, substitute
from lanewise.plan.stages import Nest

MOST_CUTS = 3  # nested; past that, a concatenation is evaluated under masks


def moved(nest: Nest, axes: Sequence[Axis], old: Mapping[Axis, Index]) -> Nest:
    return Nest(moved_read(nest.destination, old), simplify(substitute(nest.value, old)), tuple(axes))


def in_place_of(nest: Nest, axis: Axis, new: Sequence[Axis], index: Index) -> Nest:
    place = nest.axes.index(axis)
    return moved(nest, (*nest.axes[:place], *new, *nest.axes[place + 1 :]), {axis: index})


def tidied(nest: Nest) -> Nest:
    """With as few axes as possible, along each of which the indices grow evenly."""
    single = {axis: ZERO for axis in nest.axes if axis.extent == 1}
    nest = moved(nest, [axis for axis in nest.axes if axis not in single], single)
    while change := split_at_division(nest.axes, nest.value):
        nest = moved(nest, *change)
    while change := merge_neighbours(nest.axes, nest.destination, nest.value):
        nest = moved(nest, *change)
    return nest


def tiles(axis: Axis, length: Index, *, evenly: bool = True) -> tuple[Axis, Axis]:
    """An axis that counts the tiles, and one along a tile. `evenly`, the last takes what is left too."""
    count, rest = axis.extent // length, axis.extent % length
    if evenly and count.value and rest.value is not None:
        outer = Axis("tile", count)
        return outer, Axis(axis.name, length + rest * ((outer.index + 1) // count))
    outer = Axis("tile", ceil_div(axis.extent, length))
    if outer.extent == 1:
        return outer, Axis(axis.name, axis.extent)
    return outer, Axis(axis.name, least(length, axis.extent - outer.index * length))


def remainder(nest: Nest, axis: Axis, step: int) -> Nest | None:
    """What whole steps leave of the axis."""
    rest = Axis(axis.name, least(axis.extent % step, step - 1))
    return (
        None if rest.extent == 0 else in_place_of(nest, axis, [rest], axis.extent // step * step + rest.index)
    )


def spread(nest: Nest, axis: Axis, count: int) -> Nest:
    """Its last axis takes positions that lie far apart, so that each goes on to read a long stream."""
    row, stream = Axis(axis.name, axis.extent // count), Axis("stream", as_index(count))
    axes = [row if each is axis else each for each in nest.axes]
    return moved(nest, (*axes, stream), {axis: stream.index * row.extent + row.index})


def fused(nest: Nest, axes: Sequence[Axis], count: int) -> Nest:
    """Its last axis takes `count` positions of the first of `axes`, with all those of the others."""
    outer, *short = axes
    extents = [as_index(count), *(axis.extent for axis in short)]
    block, lane = Axis(outer.name, outer.extent // count), Axis("lane", product(extents))
    first, *places = unravel(lane.index, extents)

    def as_select(expr: Expr) -> Expr | None:
        """Each side is read at the nearest place where it is taken, and so needs no mask."""
        if not isinstance(expr, Guard) or len(expr.index.axes) != 1 or not expr.index.axes <= {*short}:
            return None
        (axis,) = expr.index.axes
        if (step := expr.index.stride(axis)) != 1 and step != -1:
            return None
        edge = (axis.index * step - expr.index) * step  # where the index is 0
        low, high = (least, greatest) if step == 1 else (greatest, least)
        sides = (expr.below, low(axis.index, edge - step)), (expr.above, high(axis.index, edge))
        below, above = (substitute(rewrite(side, before=as_select), {axis: at}) for side, at in sides)
        return op("select", position(expr.index) < 0, below, above) if edge.value is not None else None

    plain = Nest(nest.destination, rewrite(nest.value, before=as_select), ())
    others = [block if axis is outer else axis for axis in nest.axes if axis not in short]
    return moved(
        plain, (*others, lane), {outer: block.index * count + first, **dict(zip(short, places, strict=True))}
    )


def cut(axis: Axis, own: Sequence[Axis], exprs: Sequence[Expr]) -> list[tuple[Axis, Index, list[Expr]]]:
    """Each side of a guard on `axis`: a new axis, the old in terms of it, and `exprs` unguarded."""
    bound = inner_axes(*exprs)
    for found in reversed(nodes(*exprs)):
        if not isinstance(found, Guard) or (step := found.index.stride(axis)) not in (1, -1):
            continue
        rest = found.index - axis.index * (step or 0)
        if rest.axes & {*own, *bound} or any(isinstance(atom, Computed) for atom in rest.atoms()):
            continue
        point = greatest(0, least(-rest if step == 1 else rest + 1, axis.extent))
        first, second = Axis(axis.name, point), Axis(axis.name, axis.extent - point)
        return [
            (first, first.index, [_decided(expr, found.index, step == 1) for expr in exprs]),
            (second, second.index + point, [_decided(expr, found.index, step != 1) for expr in exprs]),
        ]
    return []


def _decided(value: Expr, index: Index, negative: bool) -> Expr:
    def choose(expr: Expr) -> Expr | None:
        if isinstance(expr, Guard) and expr.index == index:
            return expr.below if negative else expr.above
        return None

    return rewrite(value, after=choose)


def pieces(nest: Nest, looped: Sequence[Axis], cuts: int = MOST_CUTS) -> list[Nest]:
    """The nest cut at its guards on the `looped` axes, the last first."""
    for axis in reversed(looped) if cuts else ():
        if sides := cut(axis, nest.axes, [nest.value]):
            return [
                each
                for piece, index, (value,) in sides
                if piece.extent != 0
                for each in pieces(
                    in_place_of(Nest(nest.destination, value, nest.axes), axis, [piece], index),
                    [piece if other is axis else other for other in looped],
                    cuts - 1,
                )
            ]
    return [nest]
