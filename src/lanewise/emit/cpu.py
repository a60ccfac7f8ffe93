"""A module as LLVM IR for a CPU: its entry points, their tasks and their memory.

Each entry point is `i32 (ptr buffers, ptr sizes, ptr context)`. The context holds `parallel_for`,
`allocate`, `release`, the number of workers, `poll`, a word that `poll` may set to stop the call, and
how many statements it may run without a poll. The code calls nothing else.
"""

from collections.abc import Sequence
from functools import partial

from lanewise.emit.body import Body
from lanewise.emit.masks import hidden, keep_apart, may_lose_its_mask, may_truncate
from lanewise.emit.polls import SWITCH, Polls, switch
from lanewise.emit.registers import by_registers, fills_several, store_in_order
from lanewise.emit.shuffles import (
    interleave,
    is_closely_spaced,
    is_few_and_far,
    load_each,
    load_spaced,
    look_up,
    store_spaced,
)
from lanewise.emit.streaming import call_streaming, za_support
from lanewise.emit.text import FunctionText
from lanewise.emit.types import constant, table
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import WORKERS, ZERO, Atom, Index, Least, Quotient, greatest, round_up, total
from lanewise.ir.loops import Function, Module, Statement, Type, Value, statements
from lanewise.ir.types import float64
from lanewise.targets import Target

ALIGNMENT = 64
LARGEST_ON_STACK = 4096  # bytes in one private buffer
TOO_MANY_BYTES = 1 << 60
PARALLEL_FOR, ALLOCATE, RELEASE, WORKER_COUNT, POLL, STOPPED, PATIENCE = range(7)  # fields of the context
RARELY = '!prof !{!"branch_weights", i32 1, i32 1000000}'
ATTRIBUTES = 'nounwind "no-builtins" "prefer-vector-width"="512"'


def emit(module: Module, target: Target) -> str:
    polls = {function.name: Polls(function.body) for function in module.functions}
    scratch = {function.name: _scratch_of(function) for function in module.functions}
    unit = _Unit(module, target, [], {}, polls, scratch)
    for function in module.functions:
        _entry(unit, function)
    every = (statement for function in module.functions for statement in statements(function.body))
    helpers = [za_support()] if any(isinstance(each, loops.Streaming) for each in every) else []
    tables = [table(name, buffer) for buffer, name in unit.tables.items()]
    return "\n\n".join([switch(on=False), *tables, *map(str, unit.functions), *helpers]) + "\n"


@frozen
class _Scratch:
    starts: dict[Buffer, Index]
    size: Index


def _scratch_of(function: Function) -> _Scratch:
    starts: dict[Buffer, Index] = {}
    size = ZERO
    for group in function.scratch:
        starts |= dict.fromkeys(group, size)
        size += greatest(*dict.fromkeys(map(_size, group)))
    return _Scratch(starts, size)


@frozen
class _Unit:
    module: Module
    target: Target
    functions: list[FunctionText]
    tables: dict[Buffer, str]
    polls: dict[str, Polls]  # for each entry point
    scratch: dict[str, _Scratch]  # likewise


def _size(buffer: Buffer) -> Index:
    assert buffer.size is not None
    return round_up(buffer.size, ALIGNMENT)


def _on_stack(buffer: Buffer) -> bool:
    size = _size(buffer).value
    return size is not None and size <= LARGEST_ON_STACK


def _private_size(buffers: Sequence[Buffer]) -> Index:
    return total(_size(buffer) for buffer in buffers if not _on_stack(buffer))


class _CpuBody(Body):
    """The workspace holds the scratch groups, then each worker's private buffers."""

    def __init__(self, unit: _Unit, function: Function, header: str) -> None:
        super().__init__(FunctionText(header), unit.target.arch, self._pointer)
        self.unit, self.function = unit, function
        self.pointers: dict[Buffer, str] = {}
        self.polls = unit.polls[function.name]
        unit.functions.append(self.text)

    def statement(self, statement: Statement) -> None:
        target = self.unit.target
        match statement:
            case loops.Streaming():
                name = f"@{self.function.name}_streaming{len(self.unit.functions)}"
                self.unit.functions.append(call_streaming(self, statement, name, ATTRIBUTES))
            case loops.Interleave(result, sources):
                self.values[result] = interleave(self, sources)
            case loops.Accumulate(result, row, total, a, b) if result.type.lanes != row.lanes:

                def once(total: Value, a: Value, b: Value) -> str:
                    return self.use(row, {"acc": total, "a": a, "b": b})

                self.values[result] = by_registers(self, result.type, row.lanes, [total, a, b], once)
            case loops.Lookup(result):
                self.values[result] = look_up(self, statement, target)
            case loops.Fetch(result, address, None) if is_closely_spaced(address, result.type):
                self.values[result] = load_spaced(self, address, result.type)
            case loops.Fetch(result, address, None) if is_few_and_far(address, result.type):
                self.values[result] = load_each(self, address, result.type)
            case loops.Fetch(result, _, Value()) if may_lose_its_mask(result.type, target):
                super().statement(statement)
                keep_apart(self, result)
            case loops.Store(address, value, None) if is_closely_spaced(address, value.type):
                store_spaced(self, address, value)
            case loops.Store(address, value, None) if fills_several(address, value.type, target):
                store_in_order(self, address, value, target)
            case loops.Store(address, value, Value() as mask) if may_truncate(value.type, target):
                super().statement(loops.Store(address, value, hidden(self, mask)))
            case loops.Window(buffer, memory, start):
                self.pointers[buffer] = self.advanced(self.pointers[memory], self.index(-start))
            case _:
                super().statement(statement)

    def turns(self, loop: loops.For, counter: str, stop: str, step: str) -> None:
        strip = self.polls.strips.get(loop)
        if strip is None:
            super().turns(loop, counter, stop, step)
            return
        text, limit = self.text, self.text.slot("i64")
        top, poll, finished = (text.name(stem) for stem in ("strip", "poll", "finished"))
        is_on = text.value(f"load i1, ptr {SWITCH}") if strip.in_row else "true"

        def begin_strip() -> None:
            furthest = text.value(
                f"add nsw i64 {text.value(f'load i64, ptr {counter}')}, {self.index(strip.length)}"
            )
            nearer = text.value(f"call i64 @llvm.smin(i64 {furthest}, i64 {stop})")
            text.do(f"store i64 {text.value(f'select i1 {is_on}, i64 {nearer}, i64 {stop}')}, ptr {limit}")
            text.do(f"br label %{top}")

        begin_strip()
        text.label(top)
        super().turns(loop, counter, text.value(f"load i64, ptr {limit}"), step)
        more = text.value(f"icmp slt i64 {text.value(f'load i64, ptr {counter}')}, {stop}")
        text.do(f"br i1 {text.value(f'and i1 {is_on}, {more}')}, label %{poll}, label %{finished}, {RARELY}")
        text.label(poll)
        text.do(f"call void {self.field(self.context, POLL)}(ptr {self.context})")
        self.leave_if_stopped()
        begin_strip()
        text.label(finished)

    def leave_if_stopped(self) -> None:
        text, running = self.text, self.text.name("running")
        place = text.value(f"getelementptr i64, ptr {self.context}, i64 {STOPPED}")
        word = text.value(f"load atomic i64, ptr {place} monotonic, align 8")
        text.do(f"br i1 {text.value(f'icmp ne i64 {word}, 0')}, label %leave, label %{running}, {RARELY}")
        text.label(running)

    def field(self, table: str, place: int, kind: str = "ptr") -> str:
        return self.text.value(
            f"load {kind}, ptr {self.text.value(f'getelementptr i64, ptr {table}, i64 {place}')}"
        )

    def read_arguments(self, buffers: str, sizes: str, context: str) -> None:
        module, self.context = self.unit.module, context
        self.pointers |= {buffer: self.field(buffers, place) for place, buffer in enumerate(module.buffers)}
        self.bind({size: self.field(sizes, place, "i64") for place, size in enumerate(module.sizes)})
        self.bind({WORKERS: self.field(context, WORKER_COUNT, "i64")})

    def shared_size(self) -> Index:
        return self.unit.scratch[self.function.name].size

    def advanced(self, pointer: str, offset: str) -> str:
        return self.text.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def place_scratch(self, workspace: str, block: loops.Block) -> None:
        """Only the buffers that `block` names, so that a stage's code doesn't grow with the others."""
        starts = self.unit.scratch[self.function.name].starts
        for statement in statements(block):
            for field in vars(statement).values():
                buffer = field.buffer if isinstance(field, loops.Address) else field
                if isinstance(buffer, Buffer) and buffer in starts and buffer not in self.pointers:
                    self.pointers[buffer] = self.advanced(workspace, self.index(starts[buffer]))

    def _pointer(self, buffer: Buffer) -> str:
        if buffer in self.pointers:
            return self.pointers[buffer]
        if buffer.data is None:
            assert buffer.size == 0, f"{buffer.name} has no memory"
            return "null"
        return self.unit.tables.setdefault(buffer, f"@table{len(self.unit.tables)}")


class _EntryBody(_CpuBody):
    def statement(self, statement: Statement) -> None:
        text = self.text
        match statement:
            case loops.Fail(code):
                text.do(f"store i32 {code}, ptr %status")
                text.do("br label %leave")
                text.label(text.name("unreachable"))
            case loops.Parallel(task):
                name, count = _task(self.unit, self.function, statement), self.index(task.extent)

                def alone() -> None:
                    text.do(f"call void {name}(ptr %closure, i64 0, i64 0)")

                def shared() -> None:
                    parallel_for = self.field("%context", PARALLEL_FOR)
                    text.do(f"call void {parallel_for}(ptr %context, ptr {name}, ptr %closure, i64 {count})")

                def unless_none() -> None:
                    self.branch(text.value(f"icmp eq i64 {count}, 1"), alone, lambda: None)

                self.branch(text.value(f"icmp sgt i64 {count}, 1"), shared, unless_none)
                self.leave_if_stopped()  # the next stage may trust this one's results as indices
            case _:
                super().statement(statement)


def _entry(unit: _Unit, function: Function) -> None:
    body = _EntryBody(
        unit, function, f"define i32 @{function.name}(ptr %buffers, ptr %sizes, ptr %context) {ATTRIBUTES}"
    )
    text = body.text
    text.do("%status = alloca i32")
    text.do("%closure = alloca [4 x ptr]")
    text.do("store i32 0, ptr %status")
    body.read_arguments("%buffers", "%sizes", "%context")
    if body.polls.cost_of_rows != 0:
        _refuse_long_rows(body)
    private = [
        _private_size(each.private) for each in statements(function.body) if isinstance(each, loops.Parallel)
    ]
    size = body.shared_size() + greatest(0, *private) * WORKERS.index
    workspace = "null"
    if size != 0:
        exact = body.index(size + ALIGNMENT)  # never 0, for which an allocator may give null
        # A size that wrapped round could look small. No allocator has this much.
        is_absurd = text.value(f"fcmp ogt double {_roughly(body, size)}, {TOO_MANY_BYTES}.0")
        needed = text.value(f"select i1 {is_absurd}, i64 {TOO_MANY_BYTES}, i64 {exact}")
        workspace = text.value(f"call ptr {body.field('%context', ALLOCATE)}(ptr %context, i64 {needed})")
        text.do(f"br i1 {text.value(f'icmp eq ptr {workspace}, null')}, label %no_memory, label %allocated")
        text.label("no_memory")
        text.do(f"ret i32 {loops.OUT_OF_MEMORY}")
        text.label("allocated")
    for place, pointer in enumerate(["%buffers", "%sizes", "%context", workspace]):
        text.do(f"store ptr {pointer}, ptr {text.value(f'getelementptr ptr, ptr %closure, i64 {place}')}")
    body.place_scratch(workspace, function.body)
    body.block(function.body)
    text.do("br label %leave")
    text.label("leave")
    if size != 0:
        text.do(f"call void {body.field('%context', RELEASE)}(ptr %context, ptr {workspace})")
    text.do(f"ret i32 {text.value('load i32, ptr %status')}")


def _refuse_long_rows(body: _CpuBody) -> None:
    text, patience = body.text, body.field("%context", PATIENCE, "i64")
    are_long = text.value(f"icmp sge i64 {body.index(body.polls.cost_of_rows)}, {patience}")
    refused = text.value(f"select i1 {text.value(f'load i1, ptr {SWITCH}')}, i1 false, i1 {are_long}")
    text.do(f"br i1 {refused}, label %too_long, label %short_enough")
    text.label("too_long")
    text.do(f"ret i32 {loops.TOO_LONG}")
    text.label("short_enough")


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


def _task(unit: _Unit, function: Function, parallel: loops.Parallel) -> str:
    name = f"@{function.name}_stage{len(unit.functions)}"
    header = f"define internal void {name}(ptr %closure, i64 %task, i64 %worker) noinline {ATTRIBUTES}"
    body = _CpuBody(unit, function, header)
    buffers, sizes, context, workspace = (body.field("%closure", place) for place in range(4))
    body.read_arguments(buffers, sizes, context)
    body.place_scratch(workspace, parallel.body)
    before = body.text.value(f"mul i64 %worker, {body.index(_private_size(parallel.private))}")
    own = body.advanced(body.advanced(workspace, body.index(body.shared_size())), before)
    for place, buffer in enumerate(parallel.private):
        if _on_stack(buffer):
            body.pointers[buffer] = body.text.slot(f"[{_size(buffer).value} x i8]", ALIGNMENT)
        else:
            body.pointers[buffer] = body.advanced(own, body.index(_private_size(parallel.private[:place])))
    body.bind({parallel.task: "%task"})
    body.block(parallel.body)
    body.text.do("br label %leave")
    body.text.label("leave")
    body.text.do("ret void")
    return name
