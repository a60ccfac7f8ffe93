"""Straight-line LLVM IR for a C function that checks its arguments."""

from collections.abc import Iterable

from lanewise.exporter.interface import Function, Status
from lanewise.ir.index import Index
from lanewise.runtime.call.guards import GuardWriter

# No address space is bigger, and sums of a few such sizes can't overflow.
MOST_BYTES = 1 << 56


class Writer(GuardWriter):
    """`require`, and any overflow, leaves the function as it does for a wrong size."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self._function = function
        self.given: dict[object, str] = {each.meaning: each.value for each in function.parameters}

    def finish(self, heading: str, result: str, wrong_size: int = Status.SIZE) -> str:
        """`heading` is the definition's text up to its parameters."""
        kind = self._function.ir_type
        body = [*self._allocas, *self._lines, f"ret {kind} {result}", "miss:", f"ret {kind} {wrong_size:d}"]
        return "\n".join([f"{heading}({self._function.ir_parameters}) nounwind {{", *body, "}"])

    def leave_if(self, condition: str, status: int | str) -> None:
        """`condition` is an instruction that gives an i1."""
        label = f"check{next(self._numbers)}"
        self.do(f"br i1 {self.let(condition)}, label %{label}.failed, label %{label}.passed")
        self.do(f"{label}.failed: ret i32 {status}")
        self.do(f"{label}.passed:")

    def bounded(self, index: Index) -> str:
        """Its value, which must be possible as a number of bytes."""
        value = self.evaluate(index)
        self.require(f"icmp ule i64 {value}, {MOST_BYTES}")
        return value

    def advanced(self, pointer: str, offset: str | int) -> str:
        return self.let(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def check_pointers(self, read: Iterable[tuple[str, str]], written: Iterable[tuple[str, str]]) -> None:
        """Each array is a pointer and a number of bytes. An empty one may be anywhere."""
        written = list(written)
        arrays = [*written, *read]
        table = self.on_stack([word for start, size in arrays for word in (f"ptr {start}", f"i64 {size}")])
        fine = self.let(f"call i1 @lw.are_apart(ptr {table}, i64 {len(written)}, i64 {len(arrays)})")
        self.leave_if(f"xor i1 {fine}, true", Status.POINTER)

    def context(self) -> str:
        """The kernel's, made from the caller's."""
        self._allocas.append("%own.context = alloca %Context")
        self.do(f"call void @lw.fill(ptr %own.context, ptr {self.given['context']})")
        return "%own.context"

    def copy(self, target: str, source: str, size: str) -> None:
        self.do(f"call void @llvm.memcpy(ptr {target}, ptr {source}, i64 {size}, i1 false)")

    def product(self, *factors: str) -> str:
        """Of numbers that may each be anything. It must be possible as a number of bytes."""
        total = "1"
        for factor in factors:
            self.require(f"icmp sge i64 {factor}, 0")
            total = self._checked("smul", total, factor)
        self.require(f"icmp ule i64 {total}, {MOST_BYTES}")
        return total
