"""What an entry point and a task emit alike on a CPU."""

import numpy as np

from lanewise.emit.body import Body
from lanewise.emit.cpu.amx import configuration, in_mode, on_tiles
from lanewise.emit.cpu.masks import hidden, keep_apart, may_lose_its_mask, may_truncate
from lanewise.emit.cpu.polls import SWITCH, Polls
from lanewise.emit.cpu.registers import by_registers, fills_several, store_in_order
from lanewise.emit.cpu.shuffles import (
    interleave,
    is_few_and_far,
    load_each,
    load_windows,
    store_each,
)
from lanewise.emit.cpu.streaming import call_streaming
from lanewise.emit.cpu.tables import look_up
from lanewise.emit.cpu.workspace import RARELY, Scratch
from lanewise.emit.permutes import pick
from lanewise.emit.text import FunctionText
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import WORKERS, Atom, Index, Local, as_index
from lanewise.ir.loops import Function, Module, Statement, Value
from lanewise.isa import amx
from lanewise.isa.shuffles import windows
from lanewise.targets import Target

PARALLEL_FOR, ALLOCATE, RELEASE, WORKER_COUNT, POLL, STOPPED, PATIENCE = range(7)  # fields of the context
ATTRIBUTES = 'nounwind "no-builtins" "prefer-vector-width"="512"'


@frozen
class Unit:
    module: Module
    target: Target
    functions: list[FunctionText | str]
    tables: dict[Buffer, str]
    polls: dict[str, Polls]  # for each entry point
    scratch: dict[str, Scratch]  # likewise
    names: dict[int, str]  # of the routines' functions so far, by id
    long_rows: dict[str, list[Index]]  # each entry point's `cost_of_rows`, and those of all that it calls
    tasks: dict[str, str]  # the name of each task's function, by its text


class CpuBody(Body):
    """The workspace holds the scratch groups, then each worker's private buffers."""

    def __init__(self, unit: Unit, function: Function, header: str) -> None:
        super().__init__(FunctionText(header), unit.target.arch)
        self.unit, self.function = unit, function
        self.pointers: dict[Buffer, str] = {}
        self.polls = unit.polls[function.name]
        unit.functions.append(self.text)
        self._locals: dict[Local, str] = {}
        self._locals_at = 0

    def read_local(self, local: Local) -> str:
        raise NotImplementedError

    def read_locals_from_here(self) -> None:
        """Each is read once, here, if what follows names it."""
        for local in self._locals:
            self.atoms.pop(local, None)
        self._locals, self._locals_at = {}, self.text.mark()

    def _atom(self, atom: Atom) -> str:
        for local in [each for each in self.leaves(atom) if isinstance(each, Local)]:
            if local not in self._locals:
                with self.text.back_at(self._locals_at):
                    self._locals[local] = self.read_local(local)
            self.atoms[local], self._bound_at[local] = self._locals[local], self._locals_at
        return super()._atom(atom)

    def statement(self, statement: Statement) -> None:
        target = self.unit.target
        match statement:
            case loops.InMode(amx.MODE.name, block):
                data = np.frombuffer(configuration(block), np.uint8)
                in_mode(self, block, self.pointer(Buffer("configuration", as_index(data.size), data=data)))
            case loops.OnUnit():
                on_tiles(self, statement)
            case loops.InMode():
                for local in loops.locals_named(statement.body):
                    self._atom(local)
                name = f"@{self.function.name}_streaming{len(self.unit.functions)}"
                self.unit.functions.append(call_streaming(self, statement, name, ATTRIBUTES))
            case loops.Interleave(result, sources):
                self.values[result] = interleave(self, sources)
            case loops.Shuffle(result, sources, lanes):
                self.values[result] = pick(
                    self.text, result.type, [*map(self.values.__getitem__, sources)], lanes
                )
            case loops.Accumulate(result, row, total, a, b) if result.type.lanes != row.lanes:

                def once(total: Value, a: Value, b: Value) -> str:
                    return self.use(row, {"acc": total, "a": a, "b": b})

                self.values[result] = by_registers(self, result.type, row.lanes, [total, a, b], once)
            case loops.Lookup(result):
                self.values[result] = look_up(self, statement, target)
            case loops.Fetch(result, address, None) if address.known and (
                found := windows(address.known, result.type.dtype)
            ):
                self.values[result] = load_windows(self, address, result.type, found)
            case loops.Fetch(result, address, None) if is_few_and_far(address, result.type):
                self.values[result] = load_each(self, address, result.type)
            case loops.Fetch(result, _, Value()) if may_lose_its_mask(result.type, target):
                super().statement(statement)
                keep_apart(self, result)
            case loops.Store(address, value, None) if is_few_and_far(address, value.type):
                store_each(self, address, value)
            case loops.Store(address, value, None) if fills_several(address, value.type, target):
                store_in_order(self, address, value, target)
            case loops.Store(address, value, Value() as mask) if may_truncate(value.type, target):
                super().statement(loops.Store(address, value, hidden(self, mask)))
            case loops.Window(buffer, memory, start):
                self.pointers[buffer] = self.advanced(self.pointer(memory), self.index(-start))
            case _:
                super().statement(statement)

    def turns(self, loop: loops.For, counter: str, stop: str, step: str) -> None:
        tile = self.polls.tiles.get(loop)
        if tile is None:
            super().turns(loop, counter, stop, step)
            return
        text, limit = self.text, self.text.slot("i64")
        top, poll, finished = (text.name(stem) for stem in ("tile", "poll", "finished"))
        is_on = text.value(f"load i1, ptr {SWITCH}") if tile.in_row else "true"

        def begin_tile() -> None:
            furthest = text.value(
                f"add nsw i64 {text.value(f'load i64, ptr {counter}')}, {self.index(tile.length)}"
            )
            nearer = text.value(f"call i64 @llvm.smin(i64 {furthest}, i64 {stop})")
            text.do(f"store i64 {text.value(f'select i1 {is_on}, i64 {nearer}, i64 {stop}')}, ptr {limit}")
            text.do(f"br label %{top}")

        begin_tile()
        text.label(top)
        super().turns(loop, counter, text.value(f"load i64, ptr {limit}"), step)
        more = text.value(f"icmp slt i64 {text.value(f'load i64, ptr {counter}')}, {stop}")
        text.do(f"br i1 {text.value(f'and i1 {is_on}, {more}')}, label %{poll}, label %{finished}, {RARELY}")
        text.label(poll)
        text.do(f"call void {self.field(self.context, POLL)}(ptr {self.context})")
        self.leave_if_stopped()
        begin_tile()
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

    def read_arguments(self, sizes: str, context: str) -> None:
        module, self.context = self.unit.module, context
        self.bind({size: self.field(sizes, place, "i64") for place, size in enumerate(module.sizes)})
        self.bind({WORKERS: self.field(context, WORKER_COUNT, "i64")})

    def shared_size(self) -> Index:
        return self.unit.scratch[self.function.name].size

    def advanced(self, pointer: str, offset: str) -> str:
        return self.text.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self.pointers:
            return self.pointers[buffer]
        if buffer.data is None:
            assert buffer.size == 0, f"{buffer.name} has no memory"
            return "null"
        return self.unit.tables.setdefault(buffer, f"@table{len(self.unit.tables)}")
