"""A CPU function's memory: the workspace that it allocates once, and the blocks that grow."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files

from lanewise.emit.body import Body
from lanewise.emit.types import constant
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import (
    ZERO,
    Atom,
    Index,
    Least,
    Quotient,
    as_index,
    greatest,
    interval,
    locals_in,
    round_up,
    total,
)
from lanewise.ir.loops import LARGEST_BOUND, Function, Type
from lanewise.ir.types import float64

ALIGNMENT = 64
LARGEST_ON_STACK = 4096  # bytes in one private buffer
TOO_MANY_BYTES = 1 << 60
RARELY = '!prof !{!"branch_weights", i32 1, i32 1000000}'


@frozen
class Scratch:
    starts: dict[Buffer, Index]
    size: Index


def scratch_of(function: Function) -> Scratch:
    starts: dict[Buffer, Index] = {}
    size = ZERO
    for group in function.scratch:
        starts |= dict.fromkeys(group, size)
        size += greatest(*dict.fromkeys(round_up(function.room(buffer), ALIGNMENT) for buffer in group))
    return Scratch(starts, size)


def padded_size(buffer: Buffer) -> Index:
    assert buffer.size is not None
    return round_up(buffer.size, ALIGNMENT)


def on_stack(buffer: Buffer) -> bool:
    size = padded_size(buffer).value
    return size is not None and size <= LARGEST_ON_STACK


def private_size(buffers: Sequence[Buffer]) -> Index:
    return total(padded_size(buffer) for buffer in buffers if not on_stack(buffer))


def private_room(buffers: Sequence[Buffer]) -> Index | None:
    """What each worker needs in the workspace. None if that isn't known at the start."""
    size = private_size(buffers)
    if not locals_in(size):
        return size
    most = interval(size)[1]
    return as_index(int(most)) if most <= LARGEST_BOUND else None


def unless_absurd(body: Body, size: Index) -> str:
    """The bytes to ask for. They are never 0, for which an allocator may give null."""
    exact = body.index(size + ALIGNMENT)
    # A size that wrapped round could look small. No allocator has this much.
    is_absurd = body.text.value(f"fcmp ogt double {_roughly(body, size)}, {TOO_MANY_BYTES}.0")
    return body.text.value(f"select i1 {is_absurd}, i64 {TOO_MANY_BYTES}, i64 {exact}")


def growth_support() -> str:
    return files("lanewise.emit.cpu").joinpath("grow.ll").read_text(encoding="utf-8")


class Growing:
    """A block that at least doubles when it is too small. It is for an entry point's own code."""

    def __init__(self, body: Body) -> None:
        self._body, self._text = body, body.text
        self._address, self._capacity = body.text.slot("ptr"), body.text.slot("i64")
        self.forget()
        body.text.do(f"store i64 0, ptr {self._capacity}")

    @property
    def pointer(self) -> str:
        return self._text.value(f"load ptr, ptr {self._address}")

    def forget(self) -> None:
        self._text.do(f"store ptr null, ptr {self._address}")

    def release(self) -> None:
        self._text.do(f"call void @let_go(ptr %context, ptr {self.pointer})")

    def reserve(self, size: Index, *, keeps: bool) -> None:
        body, text, value = self._body, self._text, self._text.value
        is_sane = interval(size)[1] < TOO_MANY_BYTES
        needed = body.index(size + ALIGNMENT) if is_sane else unless_absurd(body, size)
        capacity = value(f"load i64, ptr {self._capacity}")
        grow, failed, ready = map(text.name, ("grow", "no_room", "room"))
        text.do(
            f"br i1 {value(f'icmp sgt i64 {needed}, {capacity}')}, label %{grow}, label %{ready}, {RARELY}"
        )
        text.label(grow)
        whole = value(f"and i64 {needed}, -{ALIGNMENT}")
        whole = value(f"add i64 {whole}, {ALIGNMENT}")
        larger = value(f"call i64 @llvm.umax(i64 {whole}, i64 {value(f'shl i64 {capacity}, 1')})")
        kept = capacity if keeps else 0
        new = value(f"call ptr @grow(ptr %context, ptr {self.pointer}, i64 {kept}, i64 {larger})")
        text.do(f"store ptr {new}, ptr {self._address}")
        text.do(f"store i64 {larger}, ptr {self._capacity}")
        text.do(f"br i1 {value(f'icmp eq ptr {new}, null')}, label %{failed}, label %{ready}")
        text.label(failed)
        text.do(f"store i32 {loops.OUT_OF_MEMORY}, ptr %status")
        text.do("br label %leave")
        text.label(ready)


def _roughly(body: Body, index: Index) -> str:
    """As a double, which doesn't overflow."""
    pure, rough, result = body.text.pure, partial(_roughly, body), "0.0"

    def factor_of(atom: Atom) -> str:
        match atom:
            case Least(left, right):
                return pure(f"call double @llvm.minnum(double {rough(left)}, double {rough(right)})")
            case Quotient(dividend, divisor):
                bottom = pure(f"call double @llvm.maxnum(double {rough(divisor)}, double 1.0)")
                return pure(f"fdiv double {rough(dividend)}, {bottom}")
        return pure(f"sitofp i64 {body.index(atom.index)} to double")

    for atoms, factor in index.terms:
        term = constant(factor, Type(float64))
        for atom in atoms:
            term = pure(f"fmul double {term}, {factor_of(atom)}")
        result = pure(f"fadd double {result}, {term}")
    return result
