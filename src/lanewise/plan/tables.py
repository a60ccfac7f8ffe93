"""Gathers that one shuffle does a register of: from a small table, or of elements that lie close."""

from lanewise.combine import simplify
from lanewise.ir.expr import Computed, Expr, Read
from lanewise.ir.loops import TABLE_ENTRIES
from lanewise.ir.types import DType, boolean, float32, int8, int32, uint8
from lanewise.targets import Target

SHORT_STEPS = (2, 3, 4)  # in elements


def is_short_step(step: int | None, dtype: DType) -> bool:
    """Whether elements so many bytes apart are moved a register at a time, and shuffled."""
    return dtype != boolean and any(step == count * dtype.itemsize for count in SHORT_STEPS)


def shuffled_types(target: Target) -> tuple[DType, ...]:
    """Those of the tables that it can look up by shuffles. A scalable register may hold only four floats."""
    is_arm = target.arch == "aarch64"
    takes_floats = "sve" not in target.features if is_arm else "avx2" in target.features
    return (int8, uint8) * (is_arm or "ssse3" in target.features) + (float32,) * takes_floats


def index_type(entry: DType) -> DType:
    return uint8 if entry.itemsize == 1 else int32


def table_index(expr: Expr, types: tuple[DType, ...]) -> Expr | None:
    """Where `expr` is a look-up in a small table of one of `types`, its index, as wide as an entry."""
    match expr:
        case Read(buffer, offset, dtype) if buffer.data is not None and dtype in types:
            atom, is_small = next(offset.atoms(), None), buffer.data.nbytes <= TABLE_ENTRIES * dtype.itemsize
            if is_small and isinstance(atom, Computed) and offset == atom.index * dtype.itemsize:
                return simplify(atom.value.cast(index_type(dtype)))
    return None
