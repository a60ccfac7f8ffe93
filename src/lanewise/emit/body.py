"""The statements that every LLVM back end emits alike."""

import re
from collections.abc import Callable

from lanewise.emit import operations
from lanewise.emit.horizontal import horizontal_each
from lanewise.emit.permutes import shuffle
from lanewise.emit.text import FunctionText
from lanewise.emit.types import FLOAT_NAMES, constant, element, shaped, spell
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import VSCALE, Atom, Index, Least, Quotient, at_least, shortest
from lanewise.ir.loops import Address, Block, Statement, Type, Value, Variable
from lanewise.ir.types import HALVES, boolean
from lanewise.isa import Instruction


class Body:
    """A back end supplies the sizes in `atoms` and each buffer's `pointer`, and adds its own statements."""

    def __init__(self, text: FunctionText, arch: str) -> None:
        self.text, self.arch = text, arch
        self.atoms: dict[Atom, str] = {}
        self.values: dict[Value, str] = {}
        self._variables: dict[Variable, str] = {}
        self._bound_at: dict[Atom, int] = {}
        self._lifted: dict[tuple[Atom, int], str] = {}
        self._leaves: dict[Atom, tuple[Atom, ...]] = {}

    def pointer(self, buffer: Buffer) -> str:
        raise NotImplementedError

    def leaves(self, atom: Atom) -> tuple[Atom, ...]:
        """Each once, in order. They are remembered, since a tile's bounds nest deep and share their parts."""
        if atom not in self._leaves:
            inner = (each for operand in atom.operands for atoms, _ in operand.terms for each in atoms)
            found = dict.fromkeys(leaf for each in inner for leaf in self.leaves(each))
            self._leaves[atom] = tuple(found) if atom.operands else (atom,)
        return self._leaves[atom]

    def bind(self, atoms: dict[Atom, str]) -> None:
        """Divisions of these atoms alone are then done here, outside the loops that follow."""
        self.atoms |= atoms
        self._bound_at |= dict.fromkeys(atoms, self.text.mark())

    def index(self, index: Index) -> str:
        total = None
        # The constant comes last, so that a tile's addresses share the rest.
        for atoms, factor in sorted(index.terms, key=lambda term: not term[0]):
            term = str(factor)
            for atom in map(self._atom, atoms):
                term = atom if term == "1" else self.text.pure(f"mul nsw i64 {atom}, {term}")
            total = term if total is None else self.text.pure(f"add nsw i64 {total}, {term}")
        return total or "0"

    def last_bound(self, index: Index) -> int | None:
        """The earliest mark at which it can be computed, if that is known."""
        atoms = (atom for atoms, _ in index.terms for atom in atoms)
        leaves = [leaf for atom in atoms for leaf in self.leaves(atom) if leaf is not VSCALE]
        is_known = leaves and all(leaf in self._bound_at for leaf in leaves)
        return max(self._bound_at[leaf] for leaf in leaves) if is_known else None

    def _atom(self, atom: Atom) -> str:
        if not atom.operands or (mark := self.last_bound(atom.index)) is None:
            return self._computed(atom)
        if (atom, mark) not in self._lifted:
            with self.text.back_at(mark):
                # Unless it is frozen, LLVM's strength reduction computes it again inside the loops.
                self._lifted[atom, mark] = self.text.value(f"freeze i64 {self._computed(atom)}")
        return self._lifted[atom, mark]

    def _computed(self, atom: Atom) -> str:
        value = self.text.pure
        match atom:
            case Least(left, right):
                return value(f"call i64 @llvm.smin(i64 {self.index(left)}, i64 {self.index(right)})")
            case Quotient(dividend, divisor):
                top, bottom = self.index(dividend), self.index(divisor)
                if divisor.value is None:
                    bottom = value(f"call i64 @llvm.smax(i64 {bottom}, i64 1)")
                elif divisor.value.bit_count() == 1:
                    return value(f"ashr i64 {top}, {divisor.value.bit_length() - 1}")
                if at_least(dividend, 0):
                    return value(f"udiv i64 {top}, {bottom}")
                # Flipping the bits before and after makes a negative quotient round down.
                sign = value(f"ashr i64 {top}, 63")
                flipped = value(f"xor i64 {top}, {sign}")
                return value(f"xor i64 {value(f'udiv i64 {flipped}, {bottom}')}, {sign}")
        return value("call i64 @llvm.vscale()") if atom is VSCALE else self.atoms[atom]

    def typed(self, value: Value) -> str:
        return f"{spell(value.type)} {self.values[value]}"

    def block(self, block: Block, positions: dict[Atom, str] | None = None) -> None:
        outer = dict(self.atoms), dict(self._bound_at)
        if positions:
            self.bind(positions)
        for statement in block:
            self.statement(statement)
        self.atoms, self._bound_at = outer

    def statement(self, statement: Statement) -> None:
        text, values = self.text, self.values
        match statement:
            case loops.Literal(result, number):
                values[result] = constant(number, result.type)
            case loops.Evaluate(result, index):
                values[result] = self.index(index)
            case loops.Locate(axis, value):
                self.bind({axis: values[value]})
            case loops.Let(axis, index):
                self.bind({axis: self.index(index)})
            case loops.Apply(result, name, operands):
                names = [values[operand] for operand in operands]
                values[result] = operations.apply(
                    text, self.arch, name, result.type, operands[-1].type, names
                )
            case loops.Iota(result):
                values[result] = text.value(f"call {spell(result.type)} @llvm.stepvector()")
            case loops.Splat(result, segment) if not segment.type.is_scalar:
                own = spell(result.type)
                lowest = text.value(
                    f"call {own} @llvm.vector.insert({own} poison, {self.typed(segment)}, i64 0)"
                )
                values[result] = text.value(f"call {own} @llvm.aarch64.sve.dupq.lane({own} {lowest}, i64 0)")
            case loops.Splat(result, scalar):
                values[result] = self._splat(scalar, result.type)
            case loops.Extract(result, source, part) if result.type.is_scalar:
                values[result] = text.value(f"extractelement {self.typed(source)}, i64 {part}")
            case loops.Extract(result, source, part):
                first = shortest(result.type.lanes) * part
                values[result] = text.value(
                    f"call {spell(result.type)} @llvm.vector.extract({self.typed(source)}, i64 {first})"
                )
            case loops.Unzip(result, low, high, part):
                values[result] = self._unzip(low, high, part)
            case loops.Horizontal(result, name, source):
                values[result] = operations.horizontal(text, self.arch, name, source.type, values[source])
            case loops.HorizontalEach(result, name, sources):
                names = [values[source] for source in sources]
                values[result] = horizontal_each(text, self.arch, name, sources[0].type, names)
            case loops.Accumulate(result, instruction, accumulator, a, b):
                values[result] = self.use(instruction, {"acc": accumulator, "a": a, "b": b})
            case loops.Fetch(result, address, mask):
                values[result] = self._fetch(result.type, address, mask)
            case loops.Store(address, value, mask):
                self._store(address, value, mask)
            case loops.Prefetch(address, near):
                pointer = self.address(address)
                text.do(f"call void @llvm.prefetch({pointer}, i32 0, i32 {3 if near else 2}, i32 1)")
            case loops.Get(result, variable):
                values[result] = text.value(f"load {spell(variable.type)}, ptr {self._variables[variable]}")
            case loops.Set(variable, value):
                if variable not in self._variables:
                    self._variables[variable] = text.slot(spell(variable.type))
                text.do(f"store {self.typed(value)}, ptr {self._variables[variable]}")
            case loops.For():
                self._loop(statement)
            case loops.If(condition, then, otherwise):
                self.branch(values[condition], lambda: self.block(then), lambda: self.block(otherwise))
            case _:
                raise AssertionError(f"{self.arch} has no {type(statement).__name__}")

    def branch(self, condition: str, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        labels = [self.text.name(stem) for stem in ("then", "else", "joined")]
        self.text.do(f"br i1 {condition}, label %{labels[0]}, label %{labels[1]}")
        for label, emit in zip(labels, (then, otherwise), strict=False):
            self.text.label(label)
            emit()
            self.text.do(f"br label %{labels[2]}")
        self.text.label(labels[2])

    def _loop(self, loop: loops.For) -> None:
        text = self.text
        if at_least(loop.stop, loop.start + 1) and at_least(loop.start + loop.step, loop.stop):
            self.block([loops.Let(loop.axis, loop.start), *loop.body])
            return
        start, stop, step = self.index(loop.start), self.index(loop.stop), self.index(loop.step)
        counter, begin, after = text.slot("i64"), text.name("begin"), text.name("after")
        text.do(f"store i64 {start}, ptr {counter}")
        text.do(f"br i1 {text.value(f'icmp slt i64 {start}, {stop}')}, label %{begin}, label %{after}")
        text.label(begin)
        self.turns(loop, counter, stop, step)
        text.do(f"br label %{after}")
        text.label(after)

    def turns(self, loop: loops.For, counter: str, stop: str, step: str) -> None:
        """At least one, from the position in `counter`, where it leaves the position that would be next."""
        text = self.text
        top, done = text.name("loop"), text.name("done")
        text.do(f"br label %{top}")
        text.label(top)
        position = text.value(f"load i64, ptr {counter}")
        self.block(loop.body, {loop.axis: position})
        following = text.value(f"add nsw i64 {position}, {step}")
        text.do(f"store i64 {following}, ptr {counter}")
        again = text.value(f"icmp slt i64 {following}, {stop}")
        text.do(f"br i1 {again}, label %{top}, label %{done}{self.loop_metadata(loop)}")
        text.label(done)

    def loop_metadata(self, loop: loops.For) -> str:
        return ""

    def _splat(self, scalar: Value, kind: Type) -> str:
        if not self.values[scalar].startswith("%"):
            return f"splat ({self.typed(scalar)})"
        own = spell(kind)
        first = self.text.pure(f"insertelement {own} poison, {self.typed(scalar)}, i64 0")
        return self.text.pure(
            f"shufflevector {own} {first}, {own} poison, {shaped(kind, 'i32')} zeroinitializer"
        )

    def _unzip(self, low: Value, high: Value, part: int) -> str:
        lanes = low.type.lanes.value
        if lanes is None and shortest(low.type.lanes) * low.type.dtype.itemsize != 16:  # not one register
            own, both = spell(low.type), spell(Type(low.type.dtype, low.type.lanes * 2))
            joined = "poison"
            for first, half in (0, low), (shortest(low.type.lanes), high):
                joined = self.text.value(
                    f"call {both} @llvm.vector.insert({both} {joined}, {self.typed(half)}, i64 {first})"
                )
            parts = self.text.value(f"call {{{own}, {own}}} @llvm.vector.deinterleave2({both} {joined})")
            return self.text.value(f"extractvalue {{{own}, {own}}} {parts}, {part}")
        if lanes is None:
            pair = f"{self.typed(low)}, {self.typed(high)}"
            return self.text.value(f"call {spell(low.type)} @llvm.aarch64.sve.uzp{part + 1}({pair})")
        return shuffle(self.text, low.type, self.values[low], self.values[high], range(part, 2 * lanes, 2))

    def use(self, instruction: loops.Instruction, registers: dict[str, Value], **names: str) -> str:
        """Writes an instruction's code, and gives the name of its result if it has one."""
        assert isinstance(instruction, Instruction)
        types = {"mask": shaped(registers["a"].type, "i1")} if registers else {}
        for role, value in registers.items():
            names[role], types[role] = self.values[value], spell(value.type)
            if value.type.dtype in HALVES:
                types[role] = shaped(value.type, FLOAT_NAMES[value.type.dtype])
                names[role] = self.text.value(f"bitcast {self.typed(value)} to {types[role]}")
        for line in instruction.code.format(**types).splitlines():
            result, _, operation = line.rpartition(" = ")
            named = re.sub(r"%(\w+)", lambda found: names[found[1]], operation)
            if result:
                names[result[1:]] = self.text.value(named)
            else:
                self.text.do(named)
        return names.get("r", "")

    def pointer_type(self, buffer: Buffer) -> str:
        return "ptr"

    def alignment(self, address: Address, kind: Type) -> int:
        return 1

    def address(self, address: Address) -> str:
        """A pointer or a vector of them, with its type."""
        kind = self.pointer_type(address.buffer)
        base = self.text.value(
            f"getelementptr i8, {kind} {self.pointer(address.buffer)}, i64 {self.index(address.offset)}"
        )
        if address.extra is None:
            return f"{kind} {base}"
        moved = self.text.value(f"getelementptr i8, {kind} {base}, {self.typed(address.extra)}")
        return f"{shaped(address.extra.type, kind)} {moved}"

    def _access(self, address: Address, kind: Type, mask: Value | None) -> tuple[str, str] | None:
        """The pointer and mask arguments of a masked intrinsic, or None if a plain access will do."""
        scattered = address.extra is not None and not address.extra.type.is_scalar
        if mask is None and not scattered:
            return None
        pointer_type, pointer = self.address(address).rsplit(" ", 1)
        aligned = f"{pointer_type} align {self.alignment(address, Type(kind.dtype))} {pointer}"
        return aligned, self.typed(mask) if mask else f"{shaped(kind, 'i1')} splat (i1 true)"

    def _fetch(self, kind: Type, address: Address, mask: Value | None) -> str:
        stored = shaped(kind, "i8" if kind.dtype == boolean else element(kind.dtype))
        if access := self._access(address, kind, mask):
            name = "gather" if access[0].startswith("<") else "load"
            value = self.text.value(
                f"call {stored} @llvm.masked.{name}({access[0]}, {access[1]}, {stored} zeroinitializer)"
            )
        else:
            value = self.text.value(
                f"load {stored}, {self.address(address)}, align {self.alignment(address, kind)}"
            )
        return (
            self.text.value(f"icmp ne {stored} {value}, zeroinitializer") if kind.dtype == boolean else value
        )

    def _store(self, address: Address, value: Value, mask: Value | None) -> None:
        stored = self.typed(value)
        if value.type.dtype == boolean:
            kind = shaped(value.type, "i8")
            stored = f"{kind} {self.text.value(f'zext {stored} to {kind}')}"
        if access := self._access(address, value.type, mask):
            name = "scatter" if access[0].startswith("<") else "store"
            self.text.do(f"call void @llvm.masked.{name}({stored}, {access[0]}, {access[1]})")
        else:
            self.text.do(
                f"store {stored}, {self.address(address)}, align {self.alignment(address, value.type)}"
            )
