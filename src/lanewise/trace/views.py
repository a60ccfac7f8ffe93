"""Views that outlive a call: the program says where they lie, and the caller makes them."""

from __future__ import annotations

from lanewise.ir.expr import Buffer, Computed, dense_strides
from lanewise.ir.index import ONE, ZERO, Axis, Index, total
from lanewise.trace.array import Array
from lanewise.trace.value import of_memory


def geometry(view: Array, *, of_input: bool) -> list[Index] | None:
    """Its offset in its owner, its shape and its strides. None if NumPy, too, would need a copy."""
    owner = view.owner
    dense = dense_strides(owner.extents, owner.itemsize)
    memory = (
        owner.contents.value if of_input else of_memory(Buffer("memory"), owner.extents, dense, owner.dtype)
    )
    value = view.laid_over(memory)
    if value.base is not memory.base:
        return None

    def at(unit: Axis | None) -> Index:
        moves = {axis: ONE if axis is unit else ZERO for axis in value.axes}
        return value.place[0].replace(lambda atom: moves.get(atom) if isinstance(atom, Axis) else None)

    offset = at(None)
    strides = [at(axis) - offset for axis in value.axes]
    linear = offset + total(stride * axis.index for stride, axis in zip(strides, value.axes, strict=True))
    is_linear = linear == value.place[0] and not any(isinstance(atom, Computed) for atom in linear.atoms())
    return [offset, *value.shape, *strides] if is_linear else None
