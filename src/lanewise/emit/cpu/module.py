"""A module as LLVM IR for a CPU: its entry points, their tasks and their memory.

Each entry point is `i32 (ptr buffers, ptr sizes, ptr context)`. The context holds `parallel_for`,
`allocate`, `release`, the number of workers, `poll`, a word that `poll` may set to stop the call, and
how many statements it may run without a poll. The code calls nothing else.

A routine's functions are alike, but borrow their workspace from the caller.
"""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.emit.cpu.body import ALLOCATE, ATTRIBUTES, PARALLEL_FOR, PATIENCE, POLL, RELEASE, CpuBody, Unit
from lanewise.emit.cpu.calls import calling_support, run_calls
from lanewise.emit.cpu.polls import RATION, SWITCH, Polls, switch
from lanewise.emit.cpu.streaming import za_support
from lanewise.emit.cpu.workspace import (
    ALIGNMENT,
    RARELY,
    Growing,
    growth_support,
    on_stack,
    padded_size,
    private_room,
    private_size,
    scratch_of,
    unless_absurd,
)
from lanewise.emit.types import element, table
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import WORKERS, ZERO, Atom, Index, Local, greatest
from lanewise.ir.loops import Function, Module, Statement, buffers_named, calls_in, statements
from lanewise.ir.steps import Label
from lanewise.ir.types import boolean
from lanewise.isa import sme
from lanewise.targets import Target

ROUTINE = "routine"  # starts the name of a function that only calls.ll calls
FIXED_WORDS = 3  # of a closure: the sizes, the context and the workers' private memory
OWN_MEMORY = "cold nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)"
PRIVATE = Buffer("private")  # stands for the block of the workers' private buffers, where it must grow


def emit(module: Module, target: Target) -> str:
    unit, entries = Unit(module, target, [], {}, {}, {}, {}, {}, {}), list[_EntryBody]()
    for function in module.functions:
        _with_routines(unit, function, entries)
    every = (statement for entry in entries for statement in statements(entry.function.body))
    modes = {each.mode for each in every if isinstance(each, loops.InMode)}
    helpers = [za_support()] if sme.MODE.name in modes else []
    helpers += [growth_support()] if any(entry.grown for entry in entries) else []
    helpers += [calling_support()] if unit.names else []
    tables = [table(name, buffer) for buffer, name in unit.tables.items()]
    return "\n\n".join([switch(on=False), *tables, *map(str, unit.functions), *helpers]) + "\n"


def _with_routines(unit: Unit, function: Function, entries: list["_EntryBody"]) -> None:
    """Emits it after what it calls. Only the outermost can refuse long rows, as nothing must be done yet."""
    inner: dict[Index, None] = {}
    for call in calls_in(function):
        if id(call.function) not in unit.names:
            name = unit.names[id(call.function)] = f"{ROUTINE}{len(unit.names)}_{call.function.name}"
            _with_routines(replace(unit, module=call.module), replace(call.function, name=name), entries)
        sizes: dict[Atom, Index] = dict(zip(call.module.sizes, call.sizes, strict=True))
        inner |= {cost.replace(sizes.get): None for cost in unit.long_rows[unit.names[id(call.function)]]}
    unit.polls[function.name], unit.scratch[function.name] = Polls(function.body), scratch_of(function)
    costs = unit.polls[function.name].cost_of_rows, *inner
    unit.long_rows[function.name] = [cost for cost in costs if cost != 0]
    entries.append(_entry(unit, function))


class _TaskBody(CpuBody):
    """Its locals and buffers come in the closure, so that alike stages have the same text."""

    def __init__(self, unit: Unit, function: Function) -> None:
        self.name = f"@{function.name}_stage{len(unit.functions)}"
        header = (
            f"define internal void {self.name}(ptr %closure, i64 %task, i64 %worker) noinline {ATTRIBUTES}"
        )
        super().__init__(unit, function, header)
        self.taken: list[Local | Buffer] = []

    def merge(self) -> None:
        """With an earlier function that does the same. Otherwise it becomes one string, to save room."""
        text, place = str(self.text), self.unit.functions.index(self.text)
        first = self.unit.tasks.setdefault(text.partition("\n")[2], self.name)
        self.unit.functions[place : place + 1] = [text] if first == self.name else []
        self.name = first

    def _take(self, item: Local | Buffer, kind: str) -> str:
        self.taken.append(item)
        return self.field("%closure", FIXED_WORDS + len(self.taken) - 1, kind)

    def read_local(self, local: Local) -> str:
        return self._take(local, "i64")

    def pointer(self, buffer: Buffer) -> str:
        is_table = buffer.data is not None and buffer not in self.unit.module.buffers
        if buffer not in self.pointers and not is_table and buffer.size != 0:
            with self.text.back_at(self._locals_at):
                self.pointers[buffer] = self._take(buffer, "ptr")
        return super().pointer(buffer)


class _EntryBody(CpuBody):
    """Locals and slots are on the stack. Tasks get copies, so that LLVM keeps them in registers."""

    def __init__(self, unit: Unit, function: Function) -> None:
        self.is_routine = function.name.startswith(ROUTINE)
        linkage, more = ("internal ", ", ptr %lent") if self.is_routine else ("", "")
        header = (
            f"define {linkage}i32 @{function.name}(ptr %buffers, ptr %sizes, ptr %context{more}) {ATTRIBUTES}"
        )
        if any(isinstance(each, loops.Land) and each.work for each in function.body):
            header += ' "has-jumps"'  # see runtime/codegen.py
        super().__init__(unit, function, header)
        self.closure_words = FIXED_WORDS
        self.grown: dict[Buffer, Growing] = {}
        self._stack: dict[Local, str] = {}
        self._labels: dict[Label, str] = {}
        self._turns: dict[Label, tuple[str, Index]] = {}  # where each loop's turn starts, and its work
        self._fuel, self.workspace = "", "null"
        self._places = {buffer: place for place, buffer in enumerate(unit.module.buffers)}
        self.spare = ""  # the block that it lends to routines, and its size

    def declare(self, parallels: Sequence[loops.Parallel]) -> None:
        text, function = self.text, self.function
        privates = [(PRIVATE,)] if any(private_room(each.private) is None for each in parallels) else []
        for group in (*function.grown, *privates):
            self.grown |= dict.fromkeys(group, Growing(self))
        for buffer in function.slots:
            self.pointers[buffer] = self._zeroed(self._slot_type(buffer))
        for each in function.body:
            if isinstance(each, loops.Bind) and each.local not in self._stack:
                self._stack[each.local] = self._zeroed("i64")
            elif isinstance(each, loops.Land):
                self._labels[each.label] = text.name("label")
        if any(calls_in(function)):
            self.spare = self._zeroed("[2 x i64]")
        if self._labels:
            self._fuel = text.slot("i64")
            text.do(f"store i64 {RATION}, ptr {self._fuel}")

    def place_buffers(self) -> None:
        """Those that its own statements name."""
        starts = self.unit.scratch[self.function.name].starts
        for buffer in buffers_named(self.function.body):
            if buffer in self._places or buffer in starts:
                self.pointers[buffer] = self._afresh(buffer)

    def _zeroed(self, kind: str) -> str:
        slot = self.text.slot(kind)
        self.text.do(f"store {kind} zeroinitializer, ptr {slot}")
        return slot

    def _slot_type(self, buffer: Buffer) -> str:
        dtype = self.function.slots[buffer]
        count, kind = (self.function.room(buffer) // dtype.itemsize).value, element(dtype)
        kind = "i8" if dtype == boolean else kind
        return kind if count == 1 else f"[{count} x {kind}]"

    def read_local(self, local: Local) -> str:
        return self.text.value(f"load i64, ptr {self._stack[local]}")

    def pointer(self, buffer: Buffer) -> str:
        return self.grown[buffer].pointer if buffer in self.grown else super().pointer(buffer)

    def statement(self, statement: Statement) -> None:
        text = self.text
        match statement:
            case loops.Fail(code):
                text.do(f"store i32 {code}, ptr %status")
                text.do("br label %leave")
                text.label(text.name("unreachable"))
            case loops.Parallel():
                self._parallel(statement)
            case loops.Calls():
                status = run_calls(
                    self, statement, self.spare, lambda call: f"@{self.unit.names[id(call.function)]}"
                )
                onward = text.name("called")
                text.do(f"store i32 {status}, ptr %status")
                text.do(
                    f"br i1 {text.value(f'icmp ne i32 {status}, 0')}, label %leave, label %{onward}, {RARELY}"
                )
                text.label(onward)
                self.leave_if_stopped()
            case loops.Land(label, work):
                self._land(label, work)
            case loops.Jump(label, condition):
                taken, onward = text.name("taken"), text.name("onward")
                text.do(
                    f"br {self.typed(condition) if condition else 'i1 true'}, label %{taken}, label %{onward}"
                )
                text.label(taken)
                self._go_to(label)
                text.label(onward)
                self.read_locals_from_here()
            case loops.Bind(local, value):
                text.do(f"store {self.typed(value)}, ptr {self._stack[local]}")
                self.read_locals_from_here()
            case loops.Reserve(buffer, size, keeps):
                if buffer in self.grown:
                    self.grown[buffer].reserve(size, keeps=keeps)
            case loops.Spend(work):
                self._spend(work)
            case loops.Hand(descriptor, contents, words):
                typed = [f"ptr {self.pointer(contents)}", *(f"i64 {self.index(word)}" for word in words)]
                for place, word in enumerate(typed):
                    self.put(self.pointer(descriptor), place, word)
                self.grown[contents].forget()
            case _:
                super().statement(statement)

    def put(self, table: str, place: int, typed: str) -> None:
        self.text.do(f"store {typed}, ptr {self.text.value(f'getelementptr ptr, ptr {table}, i64 {place}')}")

    def _spend(self, work: Index) -> str:
        """Gives whether the fuel has run out."""
        text = self.text
        left = text.value(f"sub i64 {text.value(f'load i64, ptr {self._fuel}')}, {self.index(work)}")
        text.do(f"store i64 {left}, ptr {self._fuel}")
        return text.value(f"icmp slt i64 {left}, 0")

    def _land(self, label: Label, work: Index | None) -> None:
        """The poll is in a loop of its own round the turns, so that LLVM sees no call in theirs."""
        text = self.text
        text.do(f"br label %{self._labels[label]}")
        text.label(self._labels[label])
        if work is not None:
            poll, turn = text.name("poll"), text.name("turn")
            text.do(f"br i1 {self._spend(work)}, label %{poll}, label %{turn}, {RARELY}")
            text.label(poll)
            text.do(f"call void {self.field('%context', POLL)}(ptr %context) {OWN_MEMORY}")
            text.do(f"store i64 {RATION}, ptr {self._fuel}")
            self.leave_if_stopped()
            text.do(f"br label %{turn}")
            text.label(turn)
            self._turns[label] = turn, work
        self.read_locals_from_here()

    def _go_to(self, label: Label) -> None:
        if label not in self._turns:
            self.text.do(f"br label %{self._labels[label]}")
            return
        turn, work = self._turns[label]
        self.text.do(f"br i1 {self._spend(work)}, label %{self._labels[label]}, label %{turn}, {RARELY}")

    def _parallel(self, parallel: loops.Parallel) -> None:
        text, task = self.text, _task(self.unit, self.function, parallel)
        count = self.index(parallel.task.extent)
        if private_room(parallel.private) is None:
            self.grown[PRIVATE].reserve(private_size(parallel.private) * WORKERS.index, keeps=False)
            self.put("%closure", FIXED_WORDS - 1, f"ptr {self.pointer(PRIVATE)}")
        elif parallel.private:
            own = self.advanced(self.workspace, self.index(self.shared_size()))
            self.put("%closure", FIXED_WORDS - 1, f"ptr {own}")
        lent = {b: text.slot(self._slot_type(b)) for b in self.function.slots if b in task.taken}
        for buffer, copy in lent.items():
            self._copy(buffer, self.pointers[buffer], copy)
        for place, item in enumerate(task.taken, FIXED_WORDS):
            if isinstance(item, Local):
                self.put("%closure", place, f"i64 {self.index(item.index)}")
            else:
                self.put("%closure", place, f"ptr {lent.get(item) or self._afresh(item)}")
        self.closure_words = max(self.closure_words, FIXED_WORDS + len(task.taken))

        def alone() -> None:
            text.do(f"call void {task.name}(ptr %closure, i64 0, i64 0)")

        def shared() -> None:
            parallel_for = self.field("%context", PARALLEL_FOR)
            text.do(f"call void {parallel_for}(ptr %context, ptr {task.name}, ptr %closure, i64 {count})")

        def unless_none() -> None:
            self.branch(text.value(f"icmp eq i64 {count}, 1"), alone, lambda: None)

        self.branch(text.value(f"icmp sgt i64 {count}, 1"), shared, unless_none)
        self.leave_if_stopped()  # the next stage may trust this one's results as indices
        for buffer, copy in lent.items():
            self._copy(buffer, copy, self.pointers[buffer])

    def _afresh(self, buffer: Buffer) -> str:
        """A pointer that is found again here needs no register through all the earlier stages."""
        if buffer in self._places:
            return self.field("%buffers", self._places[buffer])
        start = self.unit.scratch[self.function.name].starts.get(buffer)
        return self.pointer(buffer) if start is None else self.advanced(self.workspace, self.index(start))

    def _copy(self, slot: Buffer, source: str, destination: str) -> None:
        kind = self._slot_type(slot)
        self.text.do(f"store {kind} {self.text.value(f'load {kind}, ptr {source}')}, ptr {destination}")


def _entry(unit: Unit, function: Function) -> _EntryBody:
    body = _EntryBody(unit, function)
    text = body.text
    text.do("%status = alloca i32")
    start = text.mark()
    text.do("store i32 0, ptr %status")
    body.read_arguments("%sizes", "%context")
    if unit.long_rows[function.name] and not body.is_routine:
        _refuse_long_rows(body, unit.long_rows[function.name])
    parallels = [each for each in statements(function.body) if isinstance(each, loops.Parallel)]
    private = [private_room(each.private) or ZERO for each in parallels]
    size = body.shared_size() + greatest(0, *dict.fromkeys(private)) * WORKERS.index
    if size != 0:
        needed = unless_absurd(body, size)
        if body.is_routine:
            workspace = text.value(f"call ptr @borrow(ptr %context, ptr %lent, i64 {needed})")
        else:
            workspace = text.value(f"call ptr {body.field('%context', ALLOCATE)}(ptr %context, i64 {needed})")
        text.do(f"br i1 {text.value(f'icmp eq ptr {workspace}, null')}, label %no_memory, label %allocated")
        text.label("no_memory")
        text.do(f"ret i32 {loops.OUT_OF_MEMORY}")
        text.label("allocated")
        body.workspace = workspace
    for place, pointer in enumerate(["%sizes", "%context"]):
        body.put("%closure", place, f"ptr {pointer}")
    body.place_buffers()
    body.declare(parallels)
    body.block(function.body)
    text.do("br label %leave")
    text.label("leave")
    for block in dict.fromkeys(body.grown.values()):
        block.release()
    if body.spare:
        text.do(f"call void @take_back(ptr %context, ptr {body.spare})")
    if size != 0 and not body.is_routine:
        text.do(f"call void {body.field('%context', RELEASE)}(ptr %context, ptr {body.workspace})")
    text.do(f"ret i32 {text.value('load i32, ptr %status')}")
    with text.back_at(start):
        text.do(f"%closure = alloca [{body.closure_words} x ptr]")
    return body


def _refuse_long_rows(body: CpuBody, costs: Sequence[Index]) -> None:
    text, patience = body.text, body.field("%context", PATIENCE, "i64")
    most = body.index(costs[0])
    for cost in costs[1:]:
        most = text.value(f"call i64 @llvm.smax(i64 {most}, i64 {body.index(cost)})")
    are_long = text.value(f"icmp sge i64 {most}, {patience}")
    refused = text.value(f"select i1 {text.value(f'load i1, ptr {SWITCH}')}, i1 false, i1 {are_long}")
    text.do(f"br i1 {refused}, label %too_long, label %short_enough")
    text.label("too_long")
    text.do(f"ret i32 {loops.TOO_LONG}")
    text.label("short_enough")


def _task(unit: Unit, function: Function, parallel: loops.Parallel) -> _TaskBody:
    body = _TaskBody(unit, function)
    sizes, context = (body.field("%closure", place) for place in range(2))
    body.read_arguments(sizes, context)
    body.read_locals_from_here()
    before = body.text.value(f"mul i64 %worker, {body.index(private_size(parallel.private))}")
    own = body.advanced(body.field("%closure", FIXED_WORDS - 1), before)
    for place, buffer in enumerate(parallel.private):
        if on_stack(buffer):
            body.pointers[buffer] = body.text.slot(f"[{padded_size(buffer).value} x i8]", ALIGNMENT)
        else:
            body.pointers[buffer] = body.advanced(own, body.index(private_size(parallel.private[:place])))
    body.bind({parallel.task: "%task"})
    body.block(parallel.body)
    body.text.do("br label %leave")
    body.text.label("leave")
    body.text.do("ret void")
    body.merge()
    return body
