"""What a mask selects. Element-wise work on that can be done where the elements lie, under the mask."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frozen import frozen
from lanewise.ir.expr import (
    Computed,
    Expr,
    Load,
    Scan,
    Tensor,
    dense_strides,
    offset_of,
    op,
    position,
    reduce,
    unravel,
)
from lanewise.ir.index import Axis, Index, at_least, product
from lanewise.ir.ops import identity
from lanewise.ir.steps import Land
from lanewise.ir.types import int64
from lanewise.ir.walk import nodes, rewrite
from lanewise.trace.recording import recording, sizes
from lanewise.trace.value import Place, Value, fresh_axes, place_of, with_entry

MOST_SPREAD = 48  # tensors
LONGEST_ROW = 4  # elements; it costs less to find the selected rows than to reduce longer ones for nothing


@frozen
class Selection:
    mask: Value
    count: Index
    found: Tensor  # starts with the true elements' numbers in C order. It is computed only if it is read.
    since: int  # how many steps there were

    def number(self, at: Index) -> Expr:
        return self.found.at([at]).cast(int64)

    def place(self, at: Index) -> Place:
        """In the mask, of its `at`th true element."""
        return unravel(Computed(self.number(at), product(self.mask.shape)).index, self.mask.shape)

    def spread(self, expr: Expr, axis: Axis, place: Place) -> Expr | None:
        """`expr`, which `axis` takes along the selection, by the place in the mask. None if it can't be."""
        try:
            return _Spreader(self).expression(expr, axis, place)
        except _CompactError:
            return None


class _CompactError(Exception):
    """Something depends on where an element is among those selected, or isn't safe for the others."""


class _Spreader:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._tensors: dict[tuple[Tensor, int], Tensor] = {}
        self._begun = 0

    def expression(self, expr: Expr, axis: Axis, place: Place) -> Expr:
        selection = self._selection
        number = selection.number(axis.index)

        def spread(part: Expr) -> Expr | None:
            if axis not in part.axes:
                return part
            if part is number:
                return position(offset_of(place, dense_strides(selection.mask.shape)))
            if part.binds or isinstance(part, Scan):
                raise _CompactError
            if isinstance(part, Load) and axis.index in part.place:
                at = part.place.index(axis.index)
                if part.tensor.shape[at] == selection.count:
                    return self._tensor(part.tensor, at).at(with_entry(part.place, at, *place))
            return None

        result = rewrite(expr, before=spread)
        atoms = (atom for part in nodes(result) for index in part.indices for atom in index.atoms())
        tables = (atom.extent for atom in atoms if isinstance(atom, Computed))
        if axis in result.axes or not all(sizes().proved(size - 1, ">=") for size in tables):
            raise _CompactError
        return result

    def _tensor(self, tensor: Tensor, at: int) -> Tensor:
        if (tensor, at) not in self._tensors:
            self._begun += 1
            if self._begun > MOST_SPREAD or tensor.name == "load":
                raise _CompactError
            axes = fresh_axes(self._selection.mask.shape, "m")
            body = self.expression(tensor.body, tensor.axes[at], place_of(axes))
            all_axes = (*tensor.axes[:at], *axes, *tensor.axes[at + 1 :])
            self._tensors[tensor, at] = Tensor(tensor.name, all_axes, body, tensor.source)
        return self._tensors[tensor, at]


def reduce_selected(operation: str, over: Sequence[Axis], term: Expr) -> Expr:
    """`reduce`. One over a selection runs over its mask, unless a loop since then may do it many times."""
    state = recording()
    for at, axis in enumerate(over if state.selections else ()):
        if (selection := state.selections.get(axis.extent)) is None:
            continue
        row = product(each.extent for each in {*term.axes, *over} - {axis})
        loops = (
            step for step in state.steps[selection.since :] if isinstance(step, Land) and step.label.source
        )
        if not at_least(LONGEST_ROW, row) or any(loops):
            continue
        axes = fresh_axes(selection.mask.shape, "r")
        if (spread := selection.spread(term, axis, place_of(axes))) is not None:
            masked = op("select", selection.mask.at(place_of(axes)), spread, identity(operation, term.dtype))
            return reduce_selected(operation, (*over[:at], *axes, *over[at + 1 :]), masked)
    return reduce(operation, over, term)
