"""Look-ups in a table that a few registers hold, which are shuffles and not gathers."""

from functools import cache

from lanewise.frozen import frozen
from lanewise.ir.expr import Computed, Expr, Read
from lanewise.ir.index import Axis, at_least
from lanewise.ir.types import DType, boolean, int16, int32, uint8
from lanewise.targets import Target


@frozen
class Permute:
    """An instruction that picks each lane's entry from `registers` of `width` bytes."""

    name: str
    feature: str  # or an architecture
    size: int  # of an entry
    width: int
    registers: int = 1
    most: int = 1  # uses on one table that, with the selects between them, still beat a gather
    segment: int = 0  # bytes; if it picks within each of these, they all hold the same

    @property
    def entries(self) -> int:
        return (self.segment or self.width * self.registers) // self.size

    def uses(self, entries: int) -> int:
        return -(-entries // self.entries)


# The first that fits is taken.
PERMUTES = (
    Permute("x86.avx512.pshuf.b.512", "avx512bw", 1, 64, segment=16),
    Permute("x86.avx512.permvar.qi.512", "avx512vbmi", 1, 64),
    Permute("x86.avx512.vpermi2var.qi.512", "avx512vbmi", 1, 64, registers=2, most=2),
    Permute("x86.avx512.pshuf.b.512", "avx512bw", 1, 64, most=16, segment=16),
    Permute("x86.avx512.permvar.hi.512", "avx512bw", 2, 64),
    Permute("x86.avx512.vpermi2var.hi.512", "avx512bw", 2, 64, registers=2, most=4),
    Permute("x86.avx512.permvar.sf.512", "avx512f", 4, 64),
    Permute("x86.avx512.vpermi2var.ps.512", "avx512f", 4, 64, registers=2, most=8),
    Permute("x86.avx2.pshuf.b", "avx2", 1, 32, most=8, segment=16),
    Permute("x86.avx2.permps", "avx2", 4, 32, most=4),
    Permute("x86.ssse3.pshuf.b.128", "ssse3", 1, 16, most=4),
    Permute("aarch64.sve.tbl", "sve", 1, 16, most=4),  # a scalable register may hold no more
    Permute("aarch64.neon.tbl1", "aarch64", 1, 16),
    Permute("aarch64.neon.tbl4", "aarch64", 1, 16, registers=4, most=4),
    Permute("aarch64.neon.tbl4", "aarch64", 4, 16, registers=4),
)


@cache
def permutes(target: Target) -> tuple[Permute, ...]:
    """A target with scalable registers takes no instruction for fixed ones."""
    features = {"sve"} & target.features or {target.arch, *target.features}
    return tuple(each for each in PERMUTES if each.feature in features)


def permute_for(dtype: DType, entries: int, available: tuple[Permute, ...]) -> Permute | None:
    fitting = (each for each in available if each.size == dtype.itemsize and each.uses(entries) <= each.most)
    return None if dtype == boolean else next(fitting, None)


def index_type(entry: DType) -> DType:
    return {1: uint8, 2: int16}.get(entry.itemsize, int32)


@frozen
class Table:
    first: Read  # its entry 0, which is the same for all the lanes
    entries: int
    index: Expr  # as wide as an entry
    permute: Permute


def table_of(read: Read, lanes: Axis | None, available: tuple[Permute, ...]) -> Table | None:
    """If data pick each lane's element from a short run of memory, all of which may be read."""
    picks = [atom for atom in read.offset.atoms() if isinstance(atom, Computed) and lanes in atom.axes]
    if len(picks) != 1 or not (extent := picks[0].extent.value):
        return None
    (pick,), buffer, size = picks, read.buffer, read.dtype.itemsize
    stride = dict(read.offset.terms).get((pick,), 0)
    first = Read(buffer, read.offset - pick.index * stride, read.dtype)
    if stride <= 0 or stride % size or lanes in first.axes:
        return None
    entries, readable = (extent - 1) * stride // size + 1, buffer.size or buffer.span
    if buffer.data is not None and first.offset == 0:  # an index may have a wider range than it takes
        entries = min(entries, buffer.data.nbytes // size)
    permute = permute_for(read.dtype, entries, available)
    if not (permute and at_least(first.offset, 0) and at_least(readable, first.offset + entries * size)):
        return None
    return Table(first, entries, pick.value.cast(index_type(read.dtype)) * (stride // size), permute)
