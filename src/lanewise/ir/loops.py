"""Structured loops over masked, possibly scalable vectors.

A `Value` is defined once and seen by what follows in its block. A `Variable` carries values round loops and
out of branches. Scalar index arithmetic stays in `Index` form, over sizes and the enclosing loops' axes.

A program's own loops and branches are jumps between the statements of a function's outermost block.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from lanewise.frozen import frozen
from lanewise.ir.expr import Buffer
from lanewise.ir.index import ONE, Axis, Index, Local, Size, locals_in
from lanewise.ir.node import Numbered, node
from lanewise.ir.steps import Label
from lanewise.ir.types import DType


@frozen
class Type:
    """`lanes` is a number, or a number times VSCALE. One lane is a scalar."""

    dtype: DType
    lanes: Index = ONE

    @property
    def is_scalar(self) -> bool:
        return self.lanes == 1


@node
class Value(Numbered):
    type: Type


@node
class Variable(Numbered):
    type: Type


class Statement:
    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


Block: TypeAlias = list[Statement]


@node
class Literal(Statement):
    """The same number in every lane."""

    result: Value
    value: int | float


@node
class Evaluate(Statement):
    """An index as a scalar int64."""

    result: Value
    index: Index


@node
class Apply(Statement):
    """A primitive of `ops.OPERATIONS`, lane by lane. `bitcast` may change the lane count (little-endian)."""

    result: Value
    operation: str
    operands: tuple[Value, ...]


@node
class Iota(Statement):
    """0, 1, 2 and so on."""

    result: Value


@node
class Splat(Statement):
    """A scalar in every lane, or a fixed vector in every 128 bits of a scalable one."""

    result: Value
    scalar: Value


@node
class Extract(Statement):
    """Part number `part` of `source`, in pieces of the result's size. Both scale, or the result doesn't."""

    result: Value
    source: Value
    part: int


@node
class Unzip(Statement):
    """The even lanes of `low` and then `high`, or with `part` 1 the odd."""

    result: Value
    low: Value
    high: Value
    part: int


@node
class Interleave(Statement):
    """The first lane of each source, then the second of each, and so on. They have one fixed type."""

    result: Value
    sources: tuple[Value, ...]


@node
class Shuffle(Statement):
    """The `lanes` of the sources, counted through one after another. They have one fixed type."""

    result: Value
    sources: tuple[Value, ...]
    lanes: tuple[int, ...]


TABLE_ENTRIES = 16


@node
class Lookup(Statement):
    """From so few `entries` that registers hold them all. `index` is as wide as they are."""

    result: Value
    table: Address
    entries: int
    index: Value


@node
class Horizontal(Statement):
    """All lanes combined into a scalar by "add", "max" or "min". On bool, "max" is any and "min" is all."""

    result: Value
    operation: str
    source: Value


@node
class HorizontalEach(Statement):
    """Lane i is the reduction of source i. The sources have one type, and may be scalars."""

    result: Value
    operation: str
    sources: tuple[Value, ...]


class Instruction(Protocol):
    """What the loop level needs of an `isa.Instruction`."""

    @property
    def name(self) -> str: ...

    @property
    def operands(self) -> tuple[DType, DType]: ...

    @property
    def accumulator(self) -> DType: ...

    @property
    def lanes(self) -> Index: ...

    def meaning(self, accumulator: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]: ...


class MatrixInstruction(Instruction, Protocol):
    @property
    def rows(self) -> Index: ...

    @property
    def columns(self) -> Index: ...

    @property
    def depth(self) -> int: ...

    @property
    def by_element(self) -> bool: ...


@node
class Accumulate(Statement):
    """One instruction of the table, on each register of its operands."""

    result: Value
    instruction: Instruction
    accumulator: Value
    a: Value
    b: Value


@node
class Address:
    """`offset + extra` bytes into a buffer. `extra` is an int64.

    With a vector for `extra`, each lane has an address of its own. Otherwise lanes are consecutive.
    """

    buffer: Buffer
    offset: Index
    extra: Value | None = None
    known: tuple[int, ...] | None = None  # each lane's `extra`, where that is known


@node
class Fetch(Statement):
    """Lanes that `mask` leaves out touch no memory and give zero. A bool is a byte, true unless it is 0."""

    result: Value
    address: Address
    mask: Value | None = None


@node
class Store(Statement):
    address: Address
    value: Value
    mask: Value | None = None


@node
class Prefetch(Statement):
    """A hint. The address may be anywhere."""

    address: Address
    near: bool = True  # into L1, and not only L2


@node
class Get(Statement):
    result: Value
    variable: Variable


@node
class Set(Statement):
    variable: Variable
    value: Value


@node
class For(Statement):
    """`for axis in range(start, stop, step)`, with a positive step."""

    axis: Axis
    start: Index
    stop: Index
    step: Index
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@node
class Locate(Statement):
    """A `Let` whose position comes from data. `value` is an int64."""

    axis: Axis
    value: Value


@node
class Let(Statement):
    """Puts `axis` at one position for the rest of the block."""

    axis: Axis
    index: Index


@node
class Window(Statement):
    """For the rest of the block, `memory` holds `buffer` from byte `start` on, and nothing holds the rest."""

    buffer: Buffer
    memory: Buffer
    start: Index


@node
class If(Statement):
    condition: Value
    then: Block
    otherwise: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@node
class Parallel(Statement):
    """Runs `body` for each position on `task`, in any order and on any threads.

    It is inside no `For`, and uses no outer value. Each task has `private` buffers, with unknown contents.
    """

    task: Axis
    private: tuple[Buffer, ...]
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@node
class InMode(Statement):
    """Runs `body` with a matrix unit turned on. It uses no outer value, as VSCALE may differ there."""

    mode: str
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


class OnUnit(Statement):
    """Only ever inside `InMode`."""


@node
class TileZero(OnUnit):
    """The other tiles of sums lose their contents."""

    tiles: tuple[int, ...]


@node
class TileLoad(OnUnit):
    """An operand of `rows` equal rows, `stride` bytes apart. It is in `tile` until that is loaded again.

    A tile has one shape throughout its mode.
    """

    result: Value
    tile: int
    address: Address
    stride: Index
    rows: int
    is_kept: bool  # in L1


@node
class TileMultiply(OnUnit):
    """`a` goes down the tile of sums, and `b` across. If the instruction is by element, `lane` picks."""

    instruction: MatrixInstruction
    tile: int
    a: Value
    b: Value
    lane: int = 0


@node
class TileStore(OnUnit):
    """The first `rows` and `columns` of a tile of `instruction`'s sums. Only a scalable one may be cut."""

    instruction: MatrixInstruction
    tile: int
    address: Address
    stride: Index
    rows: Index
    columns: Index


@node
class TableLoad(OnUnit):
    """TABLE_ENTRIES words, for the next `FetchGroup`s to look up."""

    table: Buffer


@node
class FetchGroup(OnUnit):
    """Several vectors at once. Only the first `count` lanes touch memory, and the others are unknown.

    If it `looks_up`, memory has 4 bits for each lane, which takes the low bytes of that word of the table.
    """

    result: Value
    address: Address
    count: Index
    looks_up: bool = False


@node
class Fail(Statement):
    """Leave the function with this positive code. Never inside `Parallel`."""

    code: int


@node
class Land(Statement):
    """Where jumps to `label` go. No value is seen past it. This and the next two are inside nothing.

    At a loop's label, each turn spends `work`, and asks the context whether to stop if no fuel is left.
    """

    label: Label
    work: Index | None = None


@node
class Jump(Statement):
    label: Label
    condition: Value | None = None


@node
class Bind(Statement):
    local: Local
    value: Value


@node
class Reserve(Statement):
    """Makes room in a buffer that is `grown` or in `rooms`. If it `keeps` its contents, it never shrinks."""

    buffer: Buffer
    size: Index
    keeps: bool


@node
class Spend(Statement):
    """Counts `work` against the fuel."""

    work: Index


@node
class Hand(Statement):
    """Gives the caller the block of `contents`, which is alone in its group. Nothing can fail after it."""

    descriptor: Buffer
    contents: Buffer
    words: tuple[Index, ...]  # what follows the address


@node
class Call:
    """Runs one of another module's functions. Its `prepare` is left out if its packed buffers are null."""

    module: Module
    function: Function
    buffers: tuple[Address | None, ...]  # None for those that it doesn't name
    sizes: tuple[Index, ...]
    first_code: int = 0  # is added to that of a `Fail`


@node
class Calls(Statement):
    """Inside nothing. After each, it asks the context whether to stop."""

    calls: tuple[Call, ...]


Groups: TypeAlias = tuple[tuple[Buffer, ...], ...]  # the buffers of one group take turns in the same memory


@frozen
class Function:
    name: str
    body: Block
    scratch: Groups  # allocated at the start
    grown: Groups = ()  # each is a block that grows when a `Reserve` needs it to
    rooms: Mapping[Buffer, Index] = field(default_factory=dict)  # bytes of scratch, where sizes don't say
    slots: Mapping[Buffer, DType] = field(default_factory=dict)  # a number or two, for registers to hold

    def room(self, buffer: Buffer) -> Index:
        size = self.rooms.get(buffer, buffer.size)
        assert size is not None
        return size


LARGEST_BOUND = 1 << 24  # bytes; a size that may be larger isn't allocated until it is known
OUT_OF_MEMORY = -1
TOO_LONG = -2  # nothing was done, as Ctrl-C would have had to wait: see emit/cpu/polls.py
PATIENCE = 1 << 28  # the most statements that a call from Python may run between two polls


@frozen
class Module:
    """Both functions take `buffers` and `sizes`, and give 0, OUT_OF_MEMORY or a `Fail` code.

    `prepare` fills `packed` from the constant inputs alone, and `run` reads it. A buffer that is neither
    listed, scratch nor private has `data`, and is part of the code.

    An output that is `handed` is int64 words: the address of a block from the context's allocator, the
    result's bytes, and its extents. The caller releases the block, unless the call failed or was stopped.
    """

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    packed: tuple[Buffer, ...]  # their sizes may depend on `sizes` and VSCALE
    sizes: tuple[Size, ...]
    failures: tuple[str, ...]  # the message for code 1, code 2 and so on
    prepare: Function | None
    run: Function
    written: tuple[int, ...] = ()  # places among the inputs
    handed: tuple[int, ...] = ()  # places among the outputs

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (*self.inputs, *self.outputs, *self.packed)

    @property
    def functions(self) -> tuple[Function, ...]:
        return (self.run,) if self.prepare is None else (self.prepare, self.run)


def statements(block: Block) -> Iterator[Statement]:
    pending = [iter(block)]  # nested generators would each pass on every statement
    while pending:
        for statement in pending[-1]:
            yield statement
            if inner := statement.blocks:
                pending += map(iter, reversed(inner))
                break
        else:
            pending.pop()


def calls_in(function: Function) -> Iterator[Call]:
    return (call for each in function.body if isinstance(each, Calls) for call in each.calls)


def _fields_of(statement: Any) -> list[object]:
    """`vars` would leave a dict on each."""
    return [getattr(statement, name) for name in statement.__dataclass_fields__]


def buffers_named(block: Block, *, in_calls: bool = True) -> dict[Buffer, None]:
    """In order."""
    found: dict[Buffer, None] = {}
    for statement in statements(block):
        fields: Iterable[object] = _fields_of(statement)
        if in_calls and isinstance(statement, Calls):
            fields = (address for call in statement.calls for address in call.buffers)
        for value in fields:
            if isinstance(value, Address | Buffer):
                found[value.buffer if isinstance(value, Address) else value] = None
    return found


def locals_named(block: Block) -> list[Local]:
    fields = (value for statement in statements(block) for value in vars(statement).values())
    indices = (value.offset if isinstance(value, Address) else value for value in fields)
    return locals_in(*(index for index in indices if isinstance(index, Index)))
