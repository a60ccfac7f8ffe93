"""Runs a module of loops on NumPy vectors. It is the oracle for lowering, and for what the emitters emit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.failures import failure
from lanewise.ir.index import VSCALE, WORKERS, Atom, Axis, Index, Size, as_index
from lanewise.ir.loops import Address, Block, Function, Module, Statement, Type, Value, Variable
from lanewise.ir.memory import NOBODY, Bytes, Memory, Places, poisoned
from lanewise.ir.ops import OPERATIONS, apply
from lanewise.ir.steps import Label
from lanewise.ir.types import boolean, is_signed, limits
from lanewise.ir.verify import LoopError, require, verify

Vector: TypeAlias = NDArray[Any]  # a scalar has one lane


@dataclass
class Thread:
    """What one task, or the code outside all tasks, can see."""

    module: Module
    memories: dict[Buffer, Memory]
    positions: dict[Atom, int]
    task: int = NOBODY
    values: dict[Value | Variable, Vector] = field(default_factory=dict)
    tiles: dict[int, Vector | int] = field(default_factory=dict)  # of sums, which are 0 until they are used
    operands: dict[int, Value] = field(default_factory=dict)  # what each of the other tiles holds
    table: Buffer | None = None
    rooms: dict[Buffer, Bytes] = field(default_factory=dict)
    handed: dict[Buffer, Bytes] = field(default_factory=dict)  # by descriptor
    goal: Label | None = None  # of a jump that has just been taken

    def run(self, block: Block) -> None:
        for statement in block:
            try:
                result = MEANINGS[type(statement)](self, statement)
            except LoopError as error:
                raise error.at(statement) from None
            if result is not None:
                self.values[vars(statement)["result"]] = result

    def number(self, index: Index) -> int:
        return index.evaluate(self.positions) if index.value is None else index.value

    def size(self, buffer: Buffer) -> int:
        if buffer.size is None:
            raise LoopError(f"{buffer.name} has no size.")
        return self.number(buffer.size)

    def allocate(self, buffers: Sequence[Buffer], rooms: Mapping[Buffer, Index] | None = None) -> None:
        """Gives them all the same poisoned bytes. One that has a room gets none of it until a `Reserve`."""
        sizes = {b: self.number(rooms[b]) if rooms and b in rooms else self.size(b) for b in buffers}
        contents = poisoned(max(sizes.values(), default=0))
        for buffer, size in sizes.items():
            if rooms and buffer in rooms:
                self.rooms[buffer], size = contents[:size], 0
            self.memories[buffer] = Memory(buffer.name, contents[:size])

    def memory(self, buffer: Buffer) -> Memory:
        if buffer not in self.memories and buffer.data is not None:
            self.memories[buffer] = Memory.of_array(buffer.name, buffer.data)
        return self.memories[buffer]

    def place(self, axis: Axis, position: int) -> None:
        # Indices were simplified on the promise that an axis stays within its extent.
        if not 0 <= position < self.number(axis.extent):
            raise LoopError(f"{axis.name} is {position}, outside range({self.number(axis.extent)}).")
        self.positions[axis] = position

    def places(self, address: Address, type_: Type, mask: Value | None) -> Places:
        """The bytes of the lanes that `mask` keeps."""
        start, lanes, itemsize = self.number(address.offset), self.number(type_.lanes), type_.dtype.itemsize
        if address.extra is not None and not address.extra.type.is_scalar:
            starts = start + self.values[address.extra]
        else:
            start += 0 if address.extra is None else int(self.values[address.extra][0])
            if mask is None:
                return slice(start, start + lanes * itemsize)
            starts = start + np.arange(lanes) * itemsize
        places: Places = (starts[self.kept(mask), None] + np.arange(itemsize)).ravel()
        return places

    def kept(self, mask: Value | None) -> Vector | slice:
        return slice(None) if mask is None else self.values[mask]


def interpret(
    module: Module,
    inputs: Sequence[NDArray[Any]],
    sizes: Mapping[Size, int],
    vscale: int = 1,
    workers: int = 1,
    *,
    is_verified: bool = True,
) -> list[Bytes]:
    """The bytes of each result. A `Fail` raises its failure, and a broken rule raises LoopError."""
    if is_verified:
        verify(module)
    memories = {
        buffer: Memory.of_array(buffer.name, array, writeable=place in module.written)
        for place, (buffer, array) in enumerate(zip(module.inputs, inputs, strict=True))
    }
    positions: dict[Atom, int] = {VSCALE: vscale, WORKERS: workers}
    positions.update(sizes.items())
    caller = Thread(module, memories, positions)
    for buffer in (*module.outputs, *module.packed):
        caller.allocate([buffer])
    if module.prepare is not None:
        _call(caller, module.prepare)
    for buffer in module.packed:
        memories[buffer].contents.flags.writeable = False
    _call(caller, module.run)
    return [caller.handed.get(buffer, memories[buffer].contents) for buffer in module.outputs]


def _call(caller: Thread, function: Function) -> None:
    thread = Thread(caller.module, dict(caller.memories), dict(caller.positions), handed=caller.handed)
    for group in (*function.scratch, *((slot,) for slot in function.slots)):
        thread.allocate(group, function.rooms)
    thread.memories |= {
        buffer: Memory(buffer.name, poisoned(0)) for group in function.grown for buffer in group
    }
    labelled = {each.label: at for at, each in enumerate(function.body) if isinstance(each, loops.Land)}
    at = 0
    with np.errstate(all="ignore"):
        while at < len(function.body):
            thread.run([function.body[at]])
            at, thread.goal = labelled[thread.goal] if thread.goal else at + 1, None


S = TypeVar("S", bound=Statement)
Meaning: TypeAlias = Callable[[Thread, S], Vector | None]  # gives the statement's result, if it has one
MEANINGS: dict[type[Statement], Meaning[Any]] = {}


def meaning_of(kind: type[S]) -> Callable[[Meaning[S]], Meaning[S]]:
    return lambda meaning: MEANINGS.setdefault(kind, meaning)


@meaning_of(loops.Jump)
def _jump(thread: Thread, jump: loops.Jump) -> None:
    thread.goal = jump.label if jump.condition is None or thread.values[jump.condition][0] else None


@meaning_of(loops.Literal)
def _literal(thread: Thread, literal: loops.Literal) -> Vector:
    type_ = literal.result.type
    return np.full(thread.number(type_.lanes), literal.value, type_.dtype)


@meaning_of(loops.Evaluate)
def _evaluate(thread: Thread, evaluate: loops.Evaluate) -> Vector:
    return np.array([thread.number(evaluate.index)], np.int64)


@meaning_of(loops.Apply)
def _apply(thread: Thread, application: loops.Apply) -> Vector:
    operands = [thread.values[operand] for operand in application.operands]
    dtype = application.result.type.dtype
    if application.operation == "quot":
        a, b = operands
        overflows = is_signed(dtype) and ((a == limits(dtype)[0]) & (b == -1)).any()
        require(bool(b.all() and not overflows), "The division would trap.")
    return apply(application.operation, operands, dtype)


@meaning_of(loops.Iota)
def _iota(thread: Thread, iota: loops.Iota) -> Vector:
    return np.arange(thread.number(iota.result.type.lanes)).astype(iota.result.type.dtype)


@meaning_of(loops.Splat)
def _splat(thread: Thread, splat: loops.Splat) -> Vector:
    return np.resize(thread.values[splat.scalar], thread.number(splat.result.type.lanes))


@meaning_of(loops.Extract)
def _extract(thread: Thread, extract: loops.Extract) -> Vector:
    lanes = thread.number(extract.result.type.lanes)
    return thread.values[extract.source][extract.part * lanes :][:lanes]


@meaning_of(loops.Unzip)
def _unzip(thread: Thread, unzip: loops.Unzip) -> Vector:
    return np.concatenate([thread.values[unzip.low], thread.values[unzip.high]])[unzip.part :: 2].copy()


@meaning_of(loops.Shuffle)
def _shuffle(thread: Thread, shuffle: loops.Shuffle) -> Vector:
    return np.concatenate([thread.values[source] for source in shuffle.sources])[list(shuffle.lanes)]


@meaning_of(loops.Lookup)
def _lookup(thread: Thread, lookup: loops.Lookup) -> Vector:
    # A lane that is masked off may hold any index.
    whole = Type(lookup.result.type.dtype, as_index(lookup.entries))
    places = thread.places(lookup.table, whole, None)
    entries = thread.memory(lookup.table.buffer).read(places, thread.task).view(whole.dtype)
    return entries.take(thread.values[lookup.index], mode="wrap")


@meaning_of(loops.Interleave)
def _interleave(thread: Thread, statement: loops.Interleave) -> Vector:
    return np.stack([thread.values[source] for source in statement.sources], axis=1).ravel()


@meaning_of(loops.Horizontal)
def _fold(thread: Thread, fold: loops.Horizontal) -> Vector:
    combine: Any = OPERATIONS[fold.operation].meaning
    result: Vector = combine.reduce(thread.values[fold.source], keepdims=True)
    return result.astype(fold.result.type.dtype)


@meaning_of(loops.HorizontalEach)
def _fold_each(thread: Thread, fold: loops.HorizontalEach) -> Vector:
    combine: Any = OPERATIONS[fold.operation].meaning
    result: Vector = combine.reduce([thread.values[source] for source in fold.sources], axis=1)
    return result.astype(fold.result.type.dtype)


@meaning_of(loops.Accumulate)
def _accumulate(thread: Thread, step: loops.Accumulate) -> Vector:
    return step.instruction.meaning(*(thread.values[value] for value in (step.accumulator, step.a, step.b)))


@meaning_of(loops.InMode)
def _in_mode(thread: Thread, scope: loops.InMode) -> None:
    thread.run(scope.body)
    thread.tiles, thread.operands, thread.table = {}, {}, None


@meaning_of(loops.TileZero)
def _tile_zero(thread: Thread, zero: loops.TileZero) -> None:
    thread.tiles = dict.fromkeys(zero.tiles, 0)


def _tile(thread: Thread, number: int, instruction: loops.MatrixInstruction) -> Vector:
    require(number in thread.tiles, "The tile holds no sums.")
    shape = thread.number(instruction.rows), thread.number(instruction.columns)
    return np.full(shape, thread.tiles[number], instruction.accumulator)


def _strided(thread: Thread, address: Address, stride: Index, rows: int, size: int) -> Places:
    starts = thread.number(address.offset) + thread.number(stride) * np.arange(rows)
    places: Places = (starts[:, None] + np.arange(size)).ravel()
    return places


@meaning_of(loops.TileLoad)
def _tile_load(thread: Thread, load: loops.TileLoad) -> Vector:
    kind, earlier = load.result.type, thread.operands.get(load.tile, load.result)
    size = thread.number(kind.lanes) * kind.dtype.itemsize
    require(size == thread.number(earlier.type.lanes) * earlier.type.dtype.itemsize, "Its shape changed.")
    thread.values.pop(earlier, None)
    thread.operands[load.tile] = load.result
    places = _strided(thread, load.address, load.stride, load.rows, size // load.rows)
    return thread.memory(load.address.buffer).read(places, thread.task).view(kind.dtype)


@meaning_of(loops.TileMultiply)
def _tile_multiply(thread: Thread, step: loops.TileMultiply) -> None:
    require(step.a in thread.values and step.b in thread.values, "An operand's tile was loaded again.")
    instruction, a = step.instruction, thread.values[step.a]
    a = a.reshape(-1, instruction.depth)[step.lane] if instruction.by_element else a
    sums = _tile(thread, step.tile, instruction)
    thread.tiles[step.tile] = instruction.meaning(sums, a, thread.values[step.b])


@meaning_of(loops.TileStore)
def _tile_store(thread: Thread, store: loops.TileStore) -> None:
    rows, columns = (max(thread.number(count), 0) for count in (store.rows, store.columns))
    sums = _tile(thread, store.tile, store.instruction)[:rows, :columns]
    places = _strided(thread, store.address, store.stride, rows, columns * sums.itemsize)
    thread.memory(store.address.buffer).write(places, sums.flatten().view(np.uint8), thread.task)


@meaning_of(loops.TableLoad)
def _table_load(thread: Thread, load: loops.TableLoad) -> None:
    thread.table = load.table


@meaning_of(loops.FetchGroup)
def _fetch_group(thread: Thread, fetch: loops.FetchGroup) -> Vector:
    kind, start, count = fetch.result.type, thread.number(fetch.address.offset), thread.number(fetch.count)
    size, result = kind.dtype.itemsize, poisoned(thread.number(kind.lanes) * kind.dtype.itemsize)
    places = slice(start, start + (count // 2 if fetch.looks_up else count * size))
    data = thread.memory(fetch.address.buffer).read(places, thread.task)
    if fetch.looks_up:
        if thread.table is None:
            raise LoopError("No table is loaded.")
        words = thread.memory(thread.table).contents.reshape(loops.TABLE_ENTRIES, 4)
        data = words[np.stack([data & 15, data >> 4], 1), :size].ravel()
    result[: len(data)] = data
    return result.view(kind.dtype)


@meaning_of(loops.Fetch)
def _fetch(thread: Thread, fetch: loops.Fetch) -> Vector:
    type_ = fetch.result.type
    data = thread.memory(fetch.address.buffer).read(
        thread.places(fetch.address, type_, fetch.mask), thread.task
    )
    result = np.zeros(thread.number(type_.lanes), type_.dtype)
    result[thread.kept(fetch.mask)] = data != 0 if type_.dtype == boolean else data.view(type_.dtype)
    return result


@meaning_of(loops.Store)
def _store(thread: Thread, store: loops.Store) -> None:
    data = thread.values[store.value][thread.kept(store.mask)].view(np.uint8)
    places = thread.places(store.address, store.value.type, store.mask)
    thread.memory(store.address.buffer).write(places, data, thread.task)


def _nothing(thread: Thread, statement: Statement) -> None:
    """Hints and labels change nothing."""


MEANINGS |= dict.fromkeys([loops.Prefetch, loops.Spend, loops.Land], _nothing)


@meaning_of(loops.Get)
def _get(thread: Thread, get: loops.Get) -> Vector:
    require(get.variable in thread.values, "The variable hasn't been set.")
    return thread.values[get.variable]


@meaning_of(loops.Set)
def _set(thread: Thread, assignment: loops.Set) -> None:
    thread.values[assignment.variable] = thread.values[assignment.value]


@meaning_of(loops.For)
def _for(thread: Thread, loop: loops.For) -> None:
    start, stop, step = map(thread.number, (loop.start, loop.stop, loop.step))
    require(step > 0, "The step isn't positive.")
    for position in range(start, stop, step):
        thread.place(loop.axis, position)
        thread.run(loop.body)


@meaning_of(loops.Locate)
def _locate(thread: Thread, locate: loops.Locate) -> None:
    thread.place(locate.axis, int(thread.values[locate.value][0]))


@meaning_of(loops.Let)
def _let(thread: Thread, let: loops.Let) -> None:
    thread.place(let.axis, thread.number(let.index))


@meaning_of(loops.Window)
def _window(thread: Thread, window: loops.Window) -> None:
    contents = thread.memory(window.memory).contents
    thread.memories[window.buffer] = Memory(window.buffer.name, contents, -thread.number(window.start))


@meaning_of(loops.If)
def _if(thread: Thread, branch: loops.If) -> None:
    thread.run(branch.then if thread.values[branch.condition][0] else branch.otherwise)


@meaning_of(loops.Parallel)
def _parallel(thread: Thread, parallel: loops.Parallel) -> None:
    # Backwards, so that a task which relies on an earlier one finds poison.
    for task in reversed(range(thread.number(parallel.task.extent))):
        worker = Thread(thread.module, dict(thread.memories), {**thread.positions, parallel.task: task}, task)
        for buffer in parallel.private:
            worker.allocate([buffer])
        worker.run(parallel.body)
    for memory in thread.memories.values():
        memory.synchronise()


@meaning_of(loops.Fail)
def _fail(thread: Thread, fail: loops.Fail) -> None:
    raise failure(thread.module.failures[fail.code - 1])


@meaning_of(loops.Calls)
def _calls(thread: Thread, calls: loops.Calls) -> None:
    for call in calls.calls:
        module, memories = call.module, {}
        for buffer, address in zip(module.buffers, call.buffers, strict=True):
            if address is not None:
                whole = thread.memory(address.buffer)
                memories[buffer] = Memory(
                    whole.name, whole.contents, whole.origin + thread.number(address.offset)
                )
        positions: dict[Atom, int] = {atom: thread.positions[atom] for atom in (VSCALE, WORKERS)}
        positions.update(zip(module.sizes, map(thread.number, call.sizes), strict=True))
        failures = thread.module.failures[call.first_code :]
        _call(Thread(replace(module, failures=failures), memories, positions), call.function)


@meaning_of(loops.Bind)
def _bind(thread: Thread, bind: loops.Bind) -> None:
    thread.positions[bind.local] = int(thread.values[bind.value][0])


@meaning_of(loops.Reserve)
def _reserve(thread: Thread, reserve: loops.Reserve) -> None:
    buffer = reserve.buffer
    held = thread.memories[buffer].contents if reserve.keeps else poisoned(0)
    size = max(thread.number(reserve.size), len(held))
    if buffer in thread.rooms:
        require(size <= len(thread.rooms[buffer]), f"{buffer.name} has no room for {size} bytes.")
        contents = thread.rooms[buffer][:size]
    else:
        contents = np.concatenate([held, poisoned(size - len(held))])
    thread.memories[buffer] = Memory(buffer.name, contents)


@meaning_of(loops.Hand)
def _hand(thread: Thread, hand: loops.Hand) -> None:
    thread.handed[hand.descriptor] = thread.memories[hand.contents].contents[: thread.number(hand.words[0])]
