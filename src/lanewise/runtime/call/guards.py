"""Straight-line LLVM IR that reads Python objects, and leaves at the first check that fails."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from lanewise.ir.index import Atom, Index, Least, Quotient, Size
from lanewise.runtime.patterns import Extent
from lanewise.trace.signature import Condition

MISS = "inttoptr (i64 1 to ptr)"
PREDICATES = {"==": "eq", "!=": "ne", ">=": "sge"}


class GuardWriter:
    """Each method appends instructions. Those that compute something give its name."""

    def __init__(self) -> None:
        self.referents: list[object] = []  # the code holds their addresses
        self.symbols: dict[int, str] = {}  # by address
        self.sizes: dict[Atom, str] = {}
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._numbers = count()
        self._held = 0

    def function(self, header: str) -> str:
        self.do("miss:")
        self.leave(MISS)
        self.do("fail:")
        self.leave("null")
        room = self._held + 1
        held = (
            f"%held = alloca [{room} x ptr]",
            f"call void @llvm.memset(ptr %held, i8 0, i64 {8 * room}, i1 0)",
        )
        body = "\n".join([*self._allocas, *held, *self._lines])
        return "\n".join([*self._declarations.values(), f"define {header} nounwind {{", body, "}"])

    def hold(self, value: str) -> str:
        """Takes over a reference until the function leaves."""
        self.do(f"store ptr {value}, ptr {self.room_to_hold()}")
        return value

    def room_to_hold(self) -> str:
        """Where the next such reference goes. The first that is left null ends them."""
        self._held += 1
        return self.slot("%held", self._held - 1)

    def own(self, value: str, otherwise: str = "fail") -> str:
        """Holds a new reference, which is null after an error."""
        self.require(f"icmp ne ptr {value}, null", otherwise)
        return self.hold(value)

    def leave(self, result: str) -> None:
        if self._held:
            self.call("void", "release", "ptr %held")
        self.do(f"ret ptr {result}")

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.do(f"{name} = {instruction}")
        return name

    def declare(self, result: str, name: str, parameters: str) -> None:
        self._declarations[name] = f"declare {result} @{name}({parameters})"

    def call(self, result: str, name: str, *arguments: str, fixed: int | None = None) -> str:
        """Each argument is a type and a value. A variadic function has `fixed` parameters."""
        kinds = [argument.split()[0] for argument in arguments]
        parameters = ", ".join(kinds if fixed is None else [*kinds[:fixed], "..."])
        self.declare(result, name, parameters)
        instruction = f"call {result} ({parameters}) @{name}({', '.join(arguments)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def require(self, condition: str, otherwise: str = "miss") -> None:
        """`condition` is an instruction that gives an i1. "fail" leaves with an exception."""
        label = f"passed{next(self._numbers)}"
        self.do(f"br i1 {self.let(condition)}, label %{label}, label %{otherwise}")
        self.do(f"{label}:")

    def refuse(self, how: str = "miss") -> None:
        self.require("icmp eq i1 0, 1", how)

    @contextmanager
    def unless(self, condition: str) -> Iterator[None]:
        number = next(self._numbers)
        self.do(f"br i1 {self.let(condition)}, label %after{number}, label %unless{number}")
        self.do(f"unless{number}:")
        yield
        self.do(f"br label %after{number}")
        self.do(f"after{number}:")

    def require_condition(self, condition: Condition) -> None:
        self.require(f"icmp {PREDICATES[condition.relation]} i64 {self.evaluate(condition.index)}, 0")

    def reference(self, value: object) -> str:
        self.referents.append(value)
        return self.pointer(id(value))

    def address(self, memory: ctypes.Structure | ctypes.Array[Any]) -> str:
        self.referents.append(memory)
        return self.pointer(ctypes.addressof(memory))

    def pointer(self, address: int) -> str:
        """The linker fills it in, so that the code is the same in each process, and can be cached."""
        name = self.symbols.setdefault(address, f"lanewise_address{len(self.symbols)}")
        self._declarations[name] = f"@{name} = external dllimport global i8"
        return f"@{name}"

    def slot(self, array: str, position: int) -> str:
        """The address of an element of an array of pointers or of i64."""
        return self.let(f"getelementptr i64, ptr {array}, i64 {position}")

    def load(self, kind: str, array: str, position: int) -> str:
        return self.let(f"load {kind}, ptr {self.slot(array, position)}")

    def on_stack(self, values: Sequence[str | None]) -> str:
        """An array of words. Each is a type and a value, or None for one that is stored later."""
        array = f"%stack{next(self._numbers)}"
        self._allocas.append(f"{array} = alloca [{len(values)} x i64]")
        for position, value in enumerate(values):
            if value is not None:
                self.do(f"store {value}, ptr {self.slot(array, position)}")
        return array

    def bind(self, extent: Extent, value: str) -> None:
        """A size takes the first value that it meets. Anything else must equal the value."""
        if isinstance(extent, Size) and extent not in self.sizes:
            self.sizes[extent] = value
            if extent.least is not None:
                self.require(f"icmp sge i64 {value}, {extent.least}")
        else:
            self.require(f"icmp eq i64 {value}, {self.sizes[extent] if isinstance(extent, Size) else extent}")

    def evaluate(self, index: Index) -> str:
        """As `Index.evaluate`. An overflow is a miss."""
        total = None
        for atoms, factor in index.terms:
            if not -(2**63) <= factor < 2**63:
                self.refuse()
            factors = [*map(self._atom, atoms), *([str(factor % 2**64)] if factor != 1 or not atoms else [])]
            term = factors.pop()
            for other in factors:
                term = self._checked("smul", term, other)
            total = term if total is None else self._checked("sadd", total, term)
        return total or "0"

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Quotient(dividend, divisor):
                above = self.evaluate(dividend)
                below = self.let(f"call i64 @llvm.smax(i64 {self.evaluate(divisor)}, i64 1)")
                remainder = self.let(f"srem i64 {above}, {below}")
                rounded_up = self.let(f"lshr i64 {remainder}, 63")
                return self.let(f"sub i64 {self.let(f'sdiv i64 {above}, {below}')}, {rounded_up}")
            case Least(left, right):
                return self.let(f"call i64 @llvm.smin(i64 {self.evaluate(left)}, i64 {self.evaluate(right)})")
        return self.sizes[atom]

    def _checked(self, operation: str, left: str, right: str) -> str:
        pair = self.let(f"call {{i64, i1}} @llvm.{operation}.with.overflow(i64 {left}, i64 {right})")
        self.require(f"xor i1 {self.let(f'extractvalue {{i64, i1}} {pair}, 1')}, true")
        return self.let(f"extractvalue {{i64, i1}} {pair}, 0")
