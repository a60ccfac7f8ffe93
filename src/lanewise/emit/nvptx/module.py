"""A GPU module as LLVM IR for NVIDIA: one kernel for each launch.

A kernel's parameters are the launch's buffers, and then its numbers. Its grid has one dimension, and
its shared memory is given when it is launched.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from lanewise.emit.body import Body
from lanewise.emit.nvptx.packed import apply_packed, in_words
from lanewise.emit.nvptx.tiles import await_tiles, descriptors, multiply_tiles
from lanewise.emit.text import FunctionText
from lanewise.emit.types import element, spell
from lanewise.ir import gpu, loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import Atom, Axis, Quotient, interval
from lanewise.ir.loops import Address, Module, Statement, Type, Value, Variable
from lanewise.ir.types import bits, boolean, float16, is_float
from lanewise.isa import Instruction, nvidia
from lanewise.isa.matrix import MatrixInstruction

GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
MOST_GROUPS = 2**31 - 1
# Without this, ptxas spills a loop's registers to fit one more workgroup on a multiprocessor.
ONE_WORKGROUP_WILL_DO = ' "nvvm.minctasm"="1"'
ROLLED = '!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}}'


# A captured graph can't wait for a check, so the device makes it.
TRAP = f"""define ptx_kernel void @lanewise_trap({GLOBAL} %flag) nounwind "nvvm.reqntid"="1" {{
  %byte = load i8, {GLOBAL} %flag
  %failed = icmp ne i8 %byte, 0
  br i1 %failed, label %stop, label %done
stop:
  call void @llvm.trap()
  br label %done
done:
  ret void
}}"""


def emit(module: Module, *, is_overlapping: bool) -> str:
    kernels = [str(_Kernel(launch, is_overlapping).text) for launch in gpu.all_launches(module)]
    kernels += [TRAP] * has_stops(module)
    return (
        "\n\n".join(["@shared = external addrspace(3) global [0 x i8], align 1024", *kernels, ROLLED]) + "\n"
    )


def has_stops(module: Module) -> bool:
    return any(
        isinstance(each, gpu.Stop) for _, function in gpu.all_functions(module) for each in function.body
    )


def needs(module: Module) -> Iterator[frozenset[str]]:
    """The versions that its statements need."""
    yield nvidia.SHUFFLES
    paired = {(row.operation, row.dtype): row.needs for row in nvidia.PAIRED}
    for _, function in gpu.all_functions(module):
        for statement in loops.statements(function.body):
            match statement:
                case gpu.Copy():
                    yield nvidia.ASYNCHRONOUS_COPIES
                case gpu.PackPair():
                    yield nvidia.FINITE_PAIRS
                case gpu.FetchFragments():
                    yield nvidia.FRAGMENT_LOADS
                case (
                    loops.Accumulate(_, Instruction() as row)
                    | gpu.MultiplyMatrices(_, Instruction() as row)
                    | gpu.MultiplyTiles(Instruction() as row)
                ):
                    yield row.needs
                case loops.Apply(result, name) if (name, result.type.dtype) in paired:
                    yield paired[name, result.type.dtype]


def _by_value(buffer: Buffer) -> str:
    return f"i{8 * buffer.by_value}" if buffer.by_value <= 8 else f"<{buffer.by_value // 8} x i64>"


class _Kernel(Body):
    def __init__(self, launch: gpu.Launch, is_overlapping: bool) -> None:
        self.launch = launch
        self.pointers = {buffer: f"%buffer{place}" for place, buffer in enumerate(launch.buffers)}
        # A load that is known to read constant memory may be moved anywhere, to save its register.
        holds = any(isinstance(each, gpu.BarrierAfterLoads) for each in loops.statements(launch.body))
        parameters = [
            f"{self._parameter(each, is_overlapping, holds)} {name}" for each, name in self.pointers.items()
        ]
        sizes = {size: f"%size{place}" for place, size in enumerate(launch.numbers)}
        parameters += [f"i64 {name}" for name in sizes.values()]
        attributes = f'nounwind "no-builtins" "no-jump-tables"="true" "nvvm.reqntid"="{launch.threads}"'
        if any(isinstance(statement, loops.For) for statement in loops.statements(launch.body)):
            attributes += ONE_WORKGROUP_WILL_DO
        header = f"define ptx_kernel void @{launch.name}({', '.join(parameters)}) {attributes}"
        super().__init__(FunctionText(header), "nvptx")
        for buffer, start in zip(launch.shared, accumulate([0, *launch.shared_sizes]), strict=False):
            self.pointers[buffer] = self.text.value(f"getelementptr i8, {SHARED} @shared, i64 {start}")
        for buffer in (buffer for buffer in launch.buffers if buffer.by_value):
            kind = _by_value(buffer)
            self.text.do(
                f"store {kind} {self.pointers[buffer]}, ptr {(slot := self.text.slot(kind, gpu.ALIGNMENT))}"
            )
            self.pointers[buffer] = slot
        self.atoms.update(sizes.items())
        self._read_position(launch.group, "ctaid")
        self._read_position(launch.thread, "tid")
        self.block(launch.body)
        self.text.do("ret void")

    def _parameter(self, buffer: Buffer, is_overlapping: bool, holds: bool) -> str:
        if buffer.by_value:
            return _by_value(buffer)
        if is_overlapping and not buffer.constant:
            return GLOBAL
        return f"{GLOBAL}{'' if holds else ' noalias'}{'' if buffer in self.launch.written else ' readonly'}"

    def _atom(self, atom: Atom) -> str:
        return self.atoms.get(atom) or super()._atom(atom)

    def _computed(self, atom: Atom) -> str:
        """A workgroup's number has 31 bits, and a division of 64 is a long subroutine."""
        if not (isinstance(atom, Quotient) and atom.dividend == self.launch.group.index):
            return super()._computed(atom)
        pure = self.text.pure
        divisor = pure(f"call i64 @llvm.smax(i64 {self.index(atom.divisor)}, i64 1)")
        sides = self.index(atom.dividend), pure(f"call i64 @llvm.smin(i64 {divisor}, i64 {MOST_GROUPS + 1})")
        top, bottom = (pure(f"trunc i64 {side} to i32") for side in sides)
        return pure(f"zext i32 {pure(f'udiv i32 {top}, {bottom}')} to i64")

    def _read_position(self, axis: Axis, register: str) -> None:
        """Its range lets LLVM do index arithmetic in 32 bits."""
        count = int(max(min(interval(axis.extent)[1], MOST_GROUPS), 1))
        narrow = self.text.value(f"call range(i32 0, {count}) i32 @llvm.nvvm.read.ptx.sreg.{register}.x()")
        self.atoms[axis] = self.text.value(f"zext i32 {narrow} to i64")

    def loop_metadata(self, loop: loops.For) -> str:
        return ", !llvm.loop !0" if isinstance(loop, gpu.RolledFor) else ""

    def pointer(self, buffer: Buffer) -> str:
        return self.pointers[buffer]

    def pointer_type(self, buffer: Buffer) -> str:
        return SHARED if buffer in self.launch.shared else "ptr" if buffer.by_value else GLOBAL

    def alignment(self, address: Address, kind: Type) -> int:
        return gpu.promised_alignment(address)

    def address(self, address: Address) -> str:
        """The constant goes last, where it becomes the instruction's own offset."""
        constant = dict(address.offset.terms).get((), 0)
        base = super().address(Address(address.buffer, address.offset - constant, address.extra))
        return f"{base.rsplit(' ', 1)[0]} {self.text.value(f'getelementptr i8, {base}, i64 {constant}')}"

    def statement(self, statement: Statement) -> None:
        text = self.text
        match statement:
            case gpu.Barrier():
                text.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
            case gpu.Shuffle(result, source, partner):
                self.values[result] = self._shuffle(source, partner)
            case gpu.Copy():
                self._copy(statement)
            case gpu.CommitCopies():
                text.do("call void @llvm.nvvm.cp.async.commit.group()")
            case gpu.AwaitCopies(pending):
                text.do(f"call void @llvm.nvvm.cp.async.wait.group(i32 {pending})")
            case gpu.FetchFragments(results, address, is_transposed):
                name = f"@llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * is_transposed}.b16"
                self._call(results, name, [self.address(address)])
            case gpu.MultiplyMatrices(results, MatrixInstruction() as row, sums, a, b):
                register = "<2 x half>" if row.operands[0] == float16 else "i32"
                fragments = [text.value(f"bitcast {self.typed(each)} to {register}") for each in (*a, *b)]
                operands = [f"{register} {fragment}" for fragment in fragments]
                self._call(results, f"@{row.code}", [*operands, *map(self.typed, sums)])
            case gpu.PackPair(result, low, high):
                code = '"cvt.rn.satfinite.bf16x2.f32 $0, $1, $2;", "=r,f,f"'
                self.values[result] = text.value(
                    f"call i32 asm {code}({self.typed(high)}, {self.typed(low)})"
                )
            case gpu.PublishTiles():
                text.do("call void @llvm.nvvm.fence.proxy.async.shared_cta()")
            case gpu.MultiplyTiles(MatrixInstruction() as tile_row, variables, left, right):
                tiles = [each for side in (left, right) for each in descriptors(text, self.address(side))]
                self._assemble(multiply_tiles(tile_row, len(variables)), variables, tiles)
            case gpu.AwaitTiles(variables, pending):
                self._assemble(await_tiles(pending), variables, [])
            case loops.Extract(result, source, part) if result.type.lanes * bits(result.type.dtype) == 32:
                words = in_words(text, source.type, self.values[source])
                word = text.value(f"extractelement {words}, i64 {part}")
                self.values[result] = text.value(f"bitcast i32 {word} to {spell(result.type)}")
            case loops.Apply(result, name, operands) if packed := apply_packed(
                text, name, result.type, operands[-1].type, [self.values[operand] for operand in operands]
            ):
                self.values[result] = packed
            case _:
                super().statement(statement)

    def _call(self, results: Sequence[Value], callee: str, operands: Sequence[str]) -> None:
        kind = "{" + ", ".join(spell(result.type) for result in results) + "}"
        whole = self.text.value(f"call {kind} {callee}({', '.join(operands)}) convergent")
        for place, result in enumerate(results):
            self.values[result] = self.text.value(f"extractvalue {kind} {whole}, {place}")

    def _assemble(self, code: str, variables: Sequence[Variable], words: Sequence[str]) -> None:
        """Inline PTX, whose operands are the variables that it updates, the same again, and 64-bit words."""
        before, after = ([Value(variable.type) for variable in variables] for _ in range(2))
        for value, variable in zip(before, variables, strict=True):
            self.statement(loops.Get(value, variable))
        registers = ["=f" if is_float(variable.type.dtype) else "=r" for variable in variables]
        constraints = [*registers, *map(str, range(len(variables))), *"l" * len(words), "~{memory}"]
        operands = [*map(self.typed, before), *(f"i64 {word}" for word in words)]
        self._call(after, f'asm sideeffect "{code}", "{",".join(constraints)}"', operands)
        for value, variable in zip(after, variables, strict=True):
            self.statement(loops.Set(variable, value))

    def _copy(self, copy: gpu.Copy) -> None:
        name = "cp.async.cg.shared.global.16"
        operands = [self.address(copy.destination), self.address(copy.source)]
        if copy.present is not None:
            size = self.text.value(f"select {self.typed(copy.present)}, i32 {gpu.ALIGNMENT}, i32 0")
            name, operands = f"{name}.s", [*operands, f"i32 {size}"]
        self.text.do(f"call void @llvm.nvvm.{name}({', '.join(operands)})")

    def _shuffle(self, source: Value, partner: int) -> str:
        """The instruction moves 32 bits."""
        value, dtype = self.text.value, source.type.dtype
        width = 1 if dtype == boolean else bits(dtype)
        count = -(-width // 32)
        padded, words = f"i{32 * count}", f"<{count} x i32>"
        plain = value(f"bitcast {self.typed(source)} to i{width}")
        plain = value(f"zext i{width} {plain} to {padded}") if width < 32 else plain
        moved = value(f"bitcast {padded} {plain} to {words}")
        for place in range(count):
            own = value(f"extractelement {words} {moved}, i64 {place}")
            other = value(f"call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 {own}, i32 {partner}, i32 31)")
            moved = value(f"insertelement {words} {moved}, i32 {other}, i64 {place}")
        plain = value(f"bitcast {words} {moved} to {padded}")
        plain = value(f"trunc {padded} {plain} to i{width}") if width < 32 else plain
        return value(f"bitcast i{width} {plain} to {element(dtype)}")
