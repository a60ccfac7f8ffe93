"""Modules of loops as text."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Address, Block, Function, Module, Statement, Type, Value, Variable
from lanewise.ir.printer import INDENT, Printer, format_operation


class LoopPrinter(Printer):
    def __init__(self) -> None:
        super().__init__()
        self.called: dict[int, tuple[int, loops.Call]] = {}  # a number and a call, by the function's id
        self._numbers: dict[Value | Variable, int] = {}

    def value(self, item: Value | Variable) -> str:
        number = self._numbers.setdefault(item, len(self._numbers))
        return f"%{number}" if isinstance(item, Value) else f"${number}"

    def type(self, type_: Type) -> str:
        return str(type_.dtype) if type_.is_scalar else f"{type_.dtype}<{self.index(type_.lanes)}>"

    def address(self, address: Address, mask: Value | None = None) -> str:
        extra = "" if address.extra is None else f" + {self.value(address.extra)}"
        where = "" if mask is None else f" where {self.value(mask)}"
        return f"{self.name(address.buffer)}[{self.index(address.offset)}{extra}]{where}"

    def buffers(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(map(self.buffer, buffers))

    def function(self, function: Function) -> Iterator[str]:
        yield f"function {function.name}:"
        for group in function.scratch:
            yield f"{INDENT}scratch {self.buffers(group)}"
        for group in function.grown:
            yield f"{INDENT}grown {self.buffers(group)}"
        if function.slots:
            yield f"{INDENT}slots {self.buffers(function.slots)}"
        yield from self.block(function.body)

    def block(self, block: Block) -> Iterator[str]:
        for statement in block:
            yield from (INDENT + line for line in self.statement(statement).split("\n"))
            for number, inner in enumerate(statement.blocks):
                if number and inner:
                    yield INDENT + "else:"
                yield from (INDENT + line for line in self.block(inner))

    def statement(self, statement: Statement) -> str:
        """Its own line, without the blocks inside it."""
        match statement:
            case loops.Store(address, value, mask):
                return f"store {self.value(value)} to {self.address(address, mask)}"
            case loops.Prefetch(address, near):
                return f"prefetch {self.address(address)}" + ("" if near else " into L2")
            case loops.Set(variable, value):
                return f"{self.value(variable)} = {self.value(value)}"
            case loops.For(axis, start, stop, step):
                return f"for {self.name(axis)} in range({', '.join(map(self.index, (start, stop, step)))}):"
            case loops.Locate(axis, value):
                return f"let {self.name(axis)} = {self.value(value)}"
            case loops.Let(axis, index):
                return f"let {self.name(axis)} = {self.index(index)}"
            case loops.Window(buffer, memory, start):
                return f"let {self.name(buffer)}[{self.index(start)}:] = {self.name(memory)}"
            case loops.If(condition):
                return f"if {self.value(condition)}:"
            case loops.Parallel(task, private):
                owned = f" with {self.buffers(private)}" if private else ""
                return f"parallel {self.axes([task])}{owned}:"
            case loops.InMode(mode):
                return f"in {mode} mode:"
            case loops.TileZero(tiles):
                return f"zero {', '.join(f'tile{tile}' for tile in tiles)}"
            case loops.TileMultiply(instruction, tile, a, b, lane):
                left = self.value(a) + f"[{lane}]" * instruction.by_element
                return f"tile{tile} += {instruction.name}({left}, {self.value(b)})"
            case loops.TileStore(_, tile, address, stride, rows, columns):
                part = f"[:{self.index(rows)}, :{self.index(columns)}]"
                return f"{self.address(address)} by {self.index(stride)} = tile{tile}{part}"
            case loops.TableLoad(table):
                return f"table = {self.name(table)}"
            case loops.Calls(calls):
                return "\n".join(map(self._call_of_function, calls))
            case loops.Fail(code):
                return f"fail {code}"
            case loops.Land(label, work):
                return f"{self._label(label)}:" + (f" spend {self.index(work)}, and poll" if work else "")
            case loops.Jump(label, condition):
                return f"go to {self._label(label)}" + (f" if {self.value(condition)}" if condition else "")
            case loops.Bind(local, value):
                return f"{self.name(local)} = {self.value(value)}"
            case loops.Reserve(buffer, size, keeps):
                return f"reserve {self.name(buffer)}[{self.index(size)} bytes]" + ("" if keeps else " afresh")
            case loops.Spend(work):
                return f"spend {self.index(work)}"
            case loops.Hand(descriptor, contents, words):
                return (
                    f"{self.name(descriptor)} = {', '.join([self.name(contents), *map(self.index, words)])}"
                )
        result: Value = vars(statement)["result"]
        return f"{self.value(result)}: {self.type(result.type)} = {self._definition(statement)}"

    def _call_of_function(self, call: loops.Call) -> str:
        number, _ = self.called.setdefault(id(call.function), (len(self.called), call))
        arguments = [
            *(self.address(each) if each else "_" for each in call.buffers),
            *map(self.index, call.sizes),
        ]
        codes = f", failing from {call.first_code + 1}" if call.module.failures else ""
        return f"call {call.function.name}{number}({', '.join(arguments)}){codes}"

    def _definition(self, statement: Statement) -> str:
        match statement:
            case loops.Literal(_, number):
                return repr(number)
            case loops.Evaluate(_, index):
                return self.index(index)
            case loops.Apply(result, operation, operands):
                return format_operation(operation, list(map(self.value, operands)), result.type.dtype)
            case loops.Iota():
                return "iota"
            case loops.Splat(_, scalar):
                return f"splat({self.value(scalar)})"
            case loops.Extract(_, source, part):
                return f"part {part} of {self.value(source)}"
            case loops.Unzip(_, low, high, part):
                return f"{'odd' if part else 'even'} lanes of {self.value(low)}, {self.value(high)}"
            case loops.TileLoad(_, tile, address, stride, rows):
                return f"{rows} rows of {self.address(address)} by {self.index(stride)}, in tile{tile}"
            case loops.FetchGroup(_, address, count, looks_up):
                return f"{'look up ' * looks_up}{self.index(count)} of {self.address(address)}"
            case loops.Lookup(_, table, entries, index):
                return f"look up {self.value(index)} in {entries} from {self.address(table)}"
            case loops.Shuffle(_, sources, lanes):
                return f"lanes {list(lanes)} of {', '.join(map(self.value, sources))}"
            case loops.Interleave(_, sources):
                return f"interleave({', '.join(map(self.value, sources))})"
            case loops.Horizontal(_, operation, source):
                return f"horizontal_{operation}({self.value(source)})"
            case loops.HorizontalEach(_, operation, sources):
                return f"horizontal_each_{operation}({', '.join(map(self.value, sources))})"
            case loops.Accumulate(_, instruction, accumulator, a, b):
                return f"{instruction.name}({', '.join(map(self.value, (accumulator, a, b)))})"
            case loops.Fetch(_, address, mask):
                return self.address(address, mask)
            case loops.Get(_, variable):
                return self.value(variable)
        raise TypeError(f"{type(statement).__name__} has no text")


def format_module(module: Module, printer: LoopPrinter | None = None) -> str:
    printer = printer or LoopPrinter()
    fetched = (
        statement.address.buffer
        for function in module.functions
        for statement in loops.statements(function.body)
        if isinstance(statement, loops.Fetch)
    )
    tables = [buffer for buffer in dict.fromkeys(fetched) if buffer.data is not None]
    declarations = {
        "inputs": printer.buffers(module.inputs),
        "outputs": printer.buffers(module.outputs),
        "packed": printer.buffers(module.packed),
        "tables": printer.buffers(table for table in tables if table not in module.buffers),
        "sizes": ", ".join(map(printer.size, module.sizes)),
    }
    lines = [f"{kind}: {text}" for kind, text in declarations.items() if text]
    lines += [f"failure {code}: {message!r}" for code, message in enumerate(module.failures, start=1)]
    for function in module.functions:
        lines += ["", *printer.function(function)]
    done = 0
    while done < len(printer.called):
        number, call = list(printer.called.values())[done]
        parameters = [*map(printer.name, call.module.buffers), *map(printer.size, call.module.sizes)]
        name = f"{call.function.name}{number}({', '.join(parameters)})"
        lines += ["", *printer.function(replace(call.function, name=name))]
        done += 1
    return "\n".join(lines)
