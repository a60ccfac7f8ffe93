"""A `Streaming` statement as a function of its own, so that LLVM switches mode at the call."""

from importlib.resources import files

from lanewise.emit.body import Body
from lanewise.emit.text import FunctionText
from lanewise.emit.types import shaped, spell
from lanewise.ir import loops
from lanewise.ir.loops import Statement, statements

STREAMING = '"aarch64_pstate_sm_enabled"'
ALL_TILES = 0xFF


def za_support() -> str:
    return files("lanewise.emit.cpu").joinpath("za.ll").read_text(encoding="utf-8")


class _StreamingBody(Body):
    def statement(self, statement: Statement) -> None:
        text = self.text
        match statement:
            case loops.ClearTiles():
                text.do(f"call void @llvm.aarch64.sme.zero(i32 {ALL_TILES})")
            case loops.OuterProduct(row, tile, a, b):
                self.use(row, {"a": a, "b": b}, tile=str(tile))
            case loops.TileSlice(result, tile, position):
                own, number = spell(result.type), text.value(f"trunc i64 {self.index(position)} to i32")
                lanes = f"{own} poison, {shaped(result.type, 'i1')} splat (i1 true)"
                self.values[result] = text.value(
                    f"call {own} @llvm.aarch64.sme.read.horiz({lanes}, i32 {tile}, i32 {number})"
                )
            case _:
                super().statement(statement)


def call_streaming(caller: Body, streaming: loops.Streaming, name: str, attributes: str) -> FunctionText:
    """Writes the call, and gives the function. It takes the caller's positions, and its own buffers."""
    accesses = [each for each in statements(streaming.body) if isinstance(each, loops.Fetch | loops.Store)]
    buffers = dict.fromkeys(each.address.buffer for each in accesses)
    pointers = {buffer: f"%buffer{place}" for place, buffer in enumerate(buffers)}
    atoms = {atom: f"%position{place}" for place, atom in enumerate(caller.atoms)}
    arguments = [
        *(f"ptr {caller.pointer(buffer)}" for buffer in pointers),
        *(f"i64 {caller.atoms[atom]}" for atom in atoms),
    ]
    parameters = [*(f"ptr {each}" for each in pointers.values()), *(f"i64 {each}" for each in atoms.values())]
    caller.text.do(f"call void {name}({', '.join(arguments)}) {STREAMING}")

    header = f"define internal void {name}({', '.join(parameters)}) noinline {STREAMING} {attributes}"
    body = _StreamingBody(FunctionText(header), caller.arch, pointers.__getitem__)
    body.bind(atoms)
    body.text.do("call void @take_za()")
    body.block(streaming.body)
    body.text.do("call void @llvm.aarch64.sme.za.disable()")
    body.text.do("ret void")
    return body.text
