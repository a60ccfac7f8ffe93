"""The host's part of a GPU module as LLVM IR: its memory, its jumps and its launches.

Each entry point is a CPU's, `i32 (ptr buffers, ptr sizes, ptr context)`, and uses the context only to poll.
Before the buffers come the loaded module and the stream, which it passes to runtime/cuda/host.ll.
"""

import base64
from collections.abc import Sequence
from typing import Any

from lanewise.emit.body import Body
from lanewise.emit.cpu.workspace import scratch_of, unless_absurd
from lanewise.emit.nvptx.module import has_stops
from lanewise.emit.text import FunctionText
from lanewise.ir import gpu, loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import Atom, Index, Local
from lanewise.ir.loops import Function, Module, Statement, buffers_named
from lanewise.ir.steps import Label

ON_STREAM = "ptr %module, ptr %stream"
PARAMETERS = f"{ON_STREAM}, ptr %context, ptr %buffers, ptr %sizes, ptr %workspace"
BLOCK = "[2 x i64]"  # an address, and how many bytes it has

SERVICES = """declare i32 @begin(ptr)
declare void @end(ptr)
declare i32 @launch(ptr, ptr, i64, i64, ptr)
declare i32 @verify(ptr, ptr, i64, i64, i32)
declare i32 @download(ptr, ptr, ptr, i64, i64)
declare i32 @reserve(ptr, ptr, ptr, i64, i1)
declare void @let_go(ptr, ptr, ptr)
declare i32 @poll(ptr)
declare ptr @table(ptr, i64)"""

ENTRY = f"""define i32 @NAME(ptr %words, ptr %sizes, ptr %context) nounwind {{
  %workspace = alloca {BLOCK}
  store {BLOCK} zeroinitializer, ptr %workspace
  %module = load ptr, ptr %words
  %words.stream = getelementptr ptr, ptr %words, i64 1
  %stream = load ptr, ptr %words.stream
  %buffers = getelementptr ptr, ptr %words, i64 2
  %began = call i32 @begin(ptr %module)
  %is.current = icmp eq i32 %began, 0
  br i1 %is.current, label %work, label %refuse
work:
  %status = call i32 @BODY({PARAMETERS})
  call void @let_go({ON_STREAM}, ptr %workspace)
  call void @end(ptr %module)
  ret i32 %status
refuse:
  ret i32 %began
}}"""


def interface(module: Module) -> dict[str, Any]:
    """What `CudaCode` needs beside the PTX."""
    functions, launches = gpu.all_functions(module), gpu.all_launches(module)
    unit = _Unit(launches, {id(function): f"function{n}" for n, (_, function) in enumerate(functions)})
    bodies = [str(_Host(unit, *each).text) for each in functions]
    bodies += [
        ENTRY.replace("NAME", each.name).replace("BODY", unit.names[id(each)]) for each in module.functions
    ]
    kernels = [(launch.name, launch.threads, sum(launch.shared_sizes)) for launch in launches]
    return {
        "host": "\n\n".join([SERVICES, *bodies]) + "\n",
        "kernels": kernels + [("lanewise_trap", 1, 0)] * has_stops(module),
        "tables": [
            base64.b64encode(each.data.tobytes()).decode() for each in unit.tables if each.data is not None
        ],
        "used": {
            each.name: [place for place, buffer in enumerate(module.inputs) if buffer in named]
            for each in module.functions
            for named in [buffers_named(each.body)]
        },
    }


class _Unit:
    def __init__(self, launches: Sequence[gpu.Launch], names: dict[int, str]) -> None:
        self.names, self.kernels = names, {launch: number for number, launch in enumerate(launches)}
        self.tables: dict[Buffer, int] = {}


class _Host(Body):
    """A function borrows its workspace, and lends one block to all that it calls."""

    def __init__(self, unit: _Unit, module: Module, function: Function) -> None:
        header = f"define internal i32 @{unit.names[id(function)]}({PARAMETERS}) nounwind"
        super().__init__(FunctionText(header), "host")
        text, self._unit, self._scratch = self.text, unit, scratch_of(function)
        self._places = {buffer: place for place, buffer in enumerate(module.buffers)}
        self._status, self._lent = text.slot("i32"), self._block()
        self._grown = {
            buffer: block for group in function.grown for block in [self._block()] for buffer in group
        }
        self._locals: dict[Atom, str] = {}
        self._labels = {
            each.label: text.name("label") for each in function.body if isinstance(each, loops.Land)
        }
        self._landed: set[Label] = set()
        for place, size in enumerate(module.sizes):
            self.atoms[size] = text.value(f"load i64, ptr {self._word('%sizes', place)}")
        if self._scratch.size != 0:
            self._reserve("%workspace", self._scratch.size, keeps=False)
        self.block(function.body)
        self._leave_unless("false", "0")
        text.do("unreachable")
        text.label("leave")
        for block in (self._lent, *dict.fromkeys(self._grown.values())):
            text.do(f"call void @let_go({ON_STREAM}, ptr {block})")
        text.do(f"ret i32 {text.value(f'load i32, ptr {self._status}')}")

    def _block(self) -> str:
        self.text.do(f"store {BLOCK} zeroinitializer, ptr {(block := self.text.slot(BLOCK))}")
        return block

    def _word(self, words: str, place: int) -> str:
        return self.text.value(f"getelementptr i64, ptr {words}, i64 {place}")

    def _words(self, typed: Sequence[str]) -> str:
        words = self.text.slot(f"[{len(typed)} x i64]")
        for place, each in enumerate(typed):
            self.text.do(f"store {each}, ptr {self._word(words, place)}")
        return words

    def _local(self, local: Atom) -> str:
        if local not in self._locals:
            self._locals[local] = self.text.slot("i64")
        return self._locals[local]

    def _atom(self, atom: Atom) -> str:
        is_own = isinstance(atom, Local) and atom not in self.atoms
        return self.text.value(f"load i64, ptr {self._local(atom)}") if is_own else super()._atom(atom)

    def pointer(self, buffer: Buffer) -> str:
        value = self.text.value
        if buffer in self._places:
            return value(f"load ptr, ptr {self._word('%buffers', self._places[buffer])}")
        if buffer in self._grown:
            return value(f"load ptr, ptr {self._grown[buffer]}")
        if buffer in self._scratch.starts:
            start = self.index(self._scratch.starts[buffer])
            return value(f"getelementptr i8, ptr {value('load ptr, ptr %workspace')}, i64 {start}")
        if buffer.data is not None:
            number = self._unit.tables.setdefault(buffer, len(self._unit.tables))
            return value(f"call ptr @table(ptr %module, i64 {number})")
        return "null"  # what nothing writes is empty, and so is never read

    def _on_device(self, buffer: Buffer) -> str:
        return f"i64 {self.text.value(f'ptrtoint ptr {self.pointer(buffer)} to i64')}"

    def _leave_unless(self, condition: str, status: str) -> None:
        onward = self.text.name("onward")
        self.text.do(f"store i32 {status}, ptr {self._status}")
        self.text.do(f"br i1 {condition}, label %{onward}, label %leave")
        self.text.label(onward)

    def _checked(self, call: str, first_code: int = 0) -> None:
        value = self.text.value
        status = value(f"call i32 {call}")
        is_own = value(f"icmp sgt i32 {status}, 0")
        code = value(f"select i1 {is_own}, i32 {value(f'add i32 {status}, {first_code}')}, i32 {status}")
        self._leave_unless(value(f"icmp eq i32 {status}, 0"), code)

    def _reserve(self, block: str, size: Index, *, keeps: bool) -> None:
        self._checked(f"@reserve({ON_STREAM}, ptr {block}, i64 {unless_absurd(self, size)}, i1 {int(keeps)})")

    def statement(self, statement: Statement) -> None:
        text = self.text
        match statement:
            case gpu.Launch():
                self._launch(statement)
            case gpu.Stop(failed, code):
                trap = len(self._unit.kernels)
                self._checked(f"@verify({ON_STREAM}, i64 {trap}, {self._on_device(failed)}, i32 {code})")
            case gpu.Download(local, source, dtype):
                text.do(f"store i64 0, ptr {(slot := self._local(local))}")
                self._checked(
                    f"@download({ON_STREAM}, ptr {slot}, {self._on_device(source)}, i64 {dtype.itemsize})"
                )
            case gpu.Assign(names, values):
                for local, value in zip(names, list(map(self.index, values)), strict=True):
                    text.do(f"store i64 {value}, ptr {self._local(local)}")
            case gpu.Branch(label, when):
                if label in self._landed:
                    self._checked("@poll(ptr %context)")
                onward, taken = text.name("onward"), text.value(f"icmp sgt i64 {self.index(when)}, 0")
                text.do(f"br i1 {taken}, label %{self._labels[label]}, label %{onward}")
                text.label(onward)
            case loops.Land(label):
                self._landed.add(label)
                text.do(f"br label %{self._labels[label]}")
                text.label(self._labels[label])
            case loops.Fail(code):
                self._leave_unless("false", str(code))
            case loops.Reserve(buffer, size, keeps):
                if buffer in self._grown:
                    self._reserve(self._grown[buffer], size, keeps=keeps)
            case loops.Hand(descriptor, contents, words):
                typed = [f"ptr {self.pointer(contents)}", *(f"i64 {self.index(word)}" for word in words)]
                for place, word in enumerate(typed):
                    text.do(f"store {word}, ptr {self._word(self.pointer(descriptor), place)}")
                text.do(f"store {BLOCK} zeroinitializer, ptr {self._grown[contents]}")
            case loops.Calls(calls):
                for call in calls:
                    self._call(call)
            case _:
                raise AssertionError(f"A GPU's host has no {type(statement).__name__}")

    def _launch(self, launch: gpu.Launch) -> None:
        """The driver takes the address of each parameter."""
        typed = [f"ptr {self.pointer(buffer)}" for buffer in launch.buffers]
        values = self._words([*typed, *(f"i64 {self.index(size.index)}" for size in launch.numbers)])
        places = [f"ptr {self._word(values, place)}" for place in range(len(typed) + len(launch.numbers))]
        for place, buffer in enumerate(launch.buffers):
            places[place] = typed[place] if buffer.by_value else places[place]
        groups, number = self.index(launch.group.extent), self._unit.kernels[launch]
        self._checked(f"@launch({ON_STREAM}, i64 {number}, i64 {groups}, ptr {self._words(places)})")

    def _call(self, call: loops.Call) -> None:
        text, passed = self.text, [self.address(each) if each else "ptr null" for each in call.buffers]

        def run() -> None:
            words = self._words(passed), self._words([f"i64 {self.index(size)}" for size in call.sizes])
            arguments = f"{ON_STREAM}, ptr %context, ptr {words[0]}, ptr {words[1]}, ptr {self._lent}"
            self._checked(f"@{self._unit.names[id(call.function)]}({arguments})", call.first_code)

        if call.function is call.module.prepare:
            first = passed[len(passed) - len(call.module.packed)]
            self.branch(text.value(f"icmp ne {first}, null"), run, lambda: None)
        else:
            run()
