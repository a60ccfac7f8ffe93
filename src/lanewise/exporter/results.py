"""Results whose sizes the data decide. The kernel hands them over in blocks, which must fit the caller's."""

from collections.abc import Sequence
from itertools import accumulate

from lanewise.exporter.interface import Operand, Room, Status
from lanewise.exporter.writer import Writer
from lanewise.ir.index import ZERO, round_up
from lanewise.runtime.memory import ALIGNMENT


def spans(out: Writer, result: Operand) -> list[tuple[str, str]]:
    """The caller's memory for it: pointers, and numbers of bytes."""
    size = out.bounded(result.bytes)
    if not result.open_axes:
        return [(out.given[result], size)]
    lengths = out.given[Room(result, "length")], str(8 * len(result.open_axes))
    return [(out.given[result], out.product(size, out.given[Room(result, "capacity")])), lengths]


class Held:
    """Where the results are until all are known to fit, so that an error leaves the caller's unwritten."""

    def __init__(self, out: Writer, results: Sequence[Operand], context: str) -> None:
        self._out, self._context = out, context
        self._open = [each for each in results if each.open_axes]
        self._sizes = {each: out.evaluate(each.bytes) for each in results if not each.open_axes}
        *starts, size = accumulate((round_up(each.bytes, ALIGNMENT) for each in self._sizes), initial=ZERO)
        offsets, total = list(map(out.evaluate, starts)), out.bounded(size)
        self._block = out.let(f"call ptr @lw.allocate(ptr {context}, i64 {total})")
        out.leave_if(f"icmp eq ptr {self._block}, null", Status.MEMORY)
        pairs = zip(self._sizes, offsets, strict=True)
        self.places = {each: out.advanced(self._block, offset) for each, offset in pairs}
        # Descriptors: an address, its bytes, and the extents, with one for a record's bytes.
        self.places |= {each: out.on_stack([None] * (3 + len(each.shape))) for each in self._open}

    def delivered(self, status: str) -> str:
        """The call's result, given the run's."""
        out, outcome = self._out, self._out.on_stack([f"i32 {status}"])
        with out.unless(f"icmp ne i32 {status}, 0"):
            blocks = {each: out.load("ptr", self.places[each], 0) for each in self._open}
            sizes = self._sizes | {each: out.load("i64", self.places[each], 1) for each in self._open}
            is_short = "false"
            for each in self._open:
                is_short = out.let(f"or i1 {is_short}, {self._passes_capacity(each)}")
            code = out.let(f"select i1 {is_short}, i32 {Status.CAPACITY:d}, i32 0")
            out.do(f"store i32 {code}, ptr {outcome}")
            with out.unless(f"icmp ne i32 {code}, 0"):
                for each, source in (self.places | blocks).items():
                    out.copy(out.given[each], source, sizes[each])
            for block in blocks.values():
                self._release(block)
        self._release(self._block)
        return out.let(f"load i32, ptr {outcome}")

    def _passes_capacity(self, result: Operand) -> str:
        """It also tells the caller the lengths."""
        out, total = self._out, "1"
        for place, axis in enumerate(result.open_axes):
            length = out.load("i64", self.places[result], 2 + axis)
            out.do(f"store i64 {length}, ptr {out.slot(out.given[Room(result, 'length')], place)}, align 1")
            total = out.let(f"mul i64 {total}, {length}")
        return out.let(f"icmp ugt i64 {total}, {out.given[Room(result, 'capacity')]}")

    def _release(self, block: str) -> None:
        self._out.do(f"call void @lw.release(ptr {self._context}, ptr {block})")
