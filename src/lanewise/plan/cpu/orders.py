"""Layout assignment: the order in which each tensor's axes lie in memory, if it is stored.

A product fills its lanes with the axes that its constant weights have, so those go innermost: channels last.
What is made from it follows, so that no stage between two products has to transpose.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lanewise.alike.routines import Copy
from lanewise.alike.timeline import Item, Timeline
from lanewise.combine.epilogues import is_product
from lanewise.combine.windows import overlaps_itself
from lanewise.costs.cpu import USUAL
from lanewise.ir.expr import Expr, Load, Read, Scan, Tensor
from lanewise.ir.index import Axis, Index
from lanewise.ir.program import Program
from lanewise.ir.steps import Calls
from lanewise.ir.walk import nodes
from lanewise.plan.sizes import positions

Inner = frozenset[Axis]


def with_channels_last(program: Program) -> Program:
    """The same program if every tensor lies well already."""
    if any(isinstance(step, Calls) for step in program.steps):
        return program
    timeline = Timeline(program)
    fixed = {*program.results, *(tensor for step in program.steps for tensor in step.tensors)}
    inner: dict[Tensor, Inner] = {}
    for tensor in (item for item in timeline.items if isinstance(item, Tensor)):
        fixed.update([tensor] * isinstance(tensor.body, Scan))
        channels, images = _of_product(tensor, timeline)
        if tensor not in fixed and (found := channels or _inherited(tensor, timeline, inner)):
            inner[tensor] = found
        for image in images if channels else ():
            if image.tensor not in fixed and image.tensor not in inner:
                inner[image.tensor] = _apart_from(image, frozenset(tensor.axes) - channels)
    orders = {tensor: order for tensor, own in inner.items() if (order := _order(tensor, own))}
    if not orders:
        return program
    copy = _Permuted(orders)
    for item in timeline.items:
        copy.add(item)
    results = tuple(copy.tensors.get(result, result) for result in program.results)
    return replace(program, steps=tuple(copy.steps), results=results)


def _of_product(tensor: Tensor, timeline: Timeline) -> tuple[Inner, list[Load]]:
    """If it multiplies by weights: its own axes that they have, and the tensors that they multiply."""

    def is_constant(leaf: Read | Load) -> bool:
        return leaf.tensor in timeline.constants if isinstance(leaf, Load) else leaf.buffer.constant

    if not is_product(tensor):
        return frozenset(), []
    leaves = [part for part in nodes(tensor.body) if isinstance(part, Read | Load)]
    weights = [leaf for leaf in leaves if is_constant(leaf) and not leaf.axes.isdisjoint(tensor.body.binds)]
    channels = frozenset(axis for axis in tensor.axes if any(axis in leaf.axes for leaf in weights))
    images = [leaf for leaf in leaves if isinstance(leaf, Load) and not is_constant(leaf)]
    if not weights and (images := [each for each in images if any(map(overlaps_itself, each.place))]):
        filters = frozenset(tensor.axes) - images[0].axes  # of a convolution, where they are arguments
        channels = filters if positions(filters) >= USUAL.fewest_filters else channels
    return channels if positions(channels) >= USUAL.shortest_vector else frozenset(), images


def _inherited(tensor: Tensor, timeline: Timeline, inner: Mapping[Tensor, Inner]) -> Inner:
    """The axes that move along an operand's inner ones, and along no other, unless it sums the innermost."""
    for load in timeline.parts[tensor]:
        if isinstance(load, Load) and (own := inner.get(load.tensor)):
            along, across = list[Index](), set[Axis]()
            for axis, index in zip(load.tensor.axes, load.place, strict=True):
                if axis.extent != 1 and axis in own:
                    along.append(index)
                elif axis.extent != 1:
                    across |= index.axes
            found = (
                frozenset(tensor.axes).intersection(axis for index in along for axis in index.axes) - across
            )
            if found and along[-1].axes.isdisjoint(tensor.body.binds):
                return found
    return frozenset()


def _apart_from(image: Load, pixels: Inner) -> Inner:
    places = zip(image.tensor.axes, image.place, strict=True)
    return frozenset(axis for axis, index in places if index.axes.isdisjoint(pixels))


def _order(tensor: Tensor, inner: Inner) -> tuple[int, ...] | None:
    """Of its places, if that moves any element."""
    order = sorted(range(len(tensor.axes)), key=lambda place: tensor.axes[place] in inner)
    long = [place for place in order if tensor.shape[place] != 1]
    return None if long == sorted(long) else tuple(order)


class _Permuted(Copy):
    def __init__(self, orders: Mapping[Tensor, tuple[int, ...]]) -> None:
        super().__init__()
        self._orders = orders

    def add(self, item: Item) -> None:
        if isinstance(item, Tensor):
            axes = self._permuted(item, item.axes)
            self.tensors[item] = replace(item, axes=axes, body=self._expr(item, item.body))
        else:
            super().add(item)

    def leaf(self, item: Item, expr: Expr) -> Expr | None:
        if isinstance(expr, Load) and expr.tensor in self.tensors:
            return self.tensors[expr.tensor].at(self._permuted(expr.tensor, expr.place))
        return None

    def _permuted(self, tensor: Tensor, each: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(each[place] for place in self._orders.get(tensor, range(len(each))))
