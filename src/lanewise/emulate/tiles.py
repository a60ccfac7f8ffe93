"""AMX's intrinsics in generic IR, by Intel's pseudocode. Each function has tiles on its stack."""

import re
from collections.abc import Iterator

from lanewise.emulate.definitions import Definition
from lanewise.runtime.llvm import packaged

CALL = re.compile(r"call void @llvm\.x86\.(\w*tile\w+|tdp\w+)\((.*)\)")
FUNCTION = re.compile(r"^(define .*\{\n(?:\w+:\n)?)((?:(?!\}$).*\n)*)", re.MULTILINE)
STATE_BYTES = 64 + 8 * 1024  # see tiles.ll
LANES, WORDS = 16, "<16 x i32>"


def with_portable_tiles(ir: str) -> str:
    names = dict.fromkeys(call[1] for call in CALL.finditer(ir))
    if not names:
        return ir

    def with_state(function: re.Match[str]) -> str:
        body, count = CALL.subn(
            lambda call: f"call void @tiles.{call[1]}(ptr %tiles{', ' * bool(call[2])}{call[2]})", function[2]
        )
        start = f"%tiles = alloca [{STATE_BYTES} x i8], align 64\ncall void @tiles.tilerelease(ptr %tiles)\n"
        return function[1] + start * bool(count) + body

    products = (line for name in names if name.startswith("tdp") for line in _product(name))
    return "\n".join([FUNCTION.sub(with_state, ir), packaged("emulate/tiles.ll"), *products])


def _product(name: str) -> Iterator[str]:
    for parity in (0, 1):
        code = Definition(LANES, "i32", [WORDS] * 3)
        yield code.function(f"{name}.step{parity}", _step(code, name, parity))
    code = Definition(LANES, "i32", [WORDS] * 2)
    if name.endswith("ps"):
        total = code.rounded(code.apply("fadd", "float", code.flushed("%p0"), code.flushed("%p1")))
        yield code.function(f"{name}.add", code.convert("bitcast", total, "float", "i32"))
    else:
        yield code.function(f"{name}.add", code.total("i32", "%p0", "%p1"))
    tiles = "ptr %state, i8 %tile, i8 %a, i8 %b"
    yield f"define internal void @tiles.{name}({tiles}) noinline nounwind {{"
    yield f"call void @tiles.multiply({tiles}, ptr @{name}.step0, ptr @{name}.step1, ptr @{name}.add)"
    yield "ret void\n}"


def _step(code: Definition, name: str, parity: int) -> str:
    """A mnemonic spells its operands: tdpbsud takes bytes, signed by unsigned."""
    if not name.endswith("ps"):
        return code.total("i32", "%p0", *code.products(1, "i8", name[4:6], "i32")[parity::2])
    a, b = (code.bfloats(at) if "bf16" in name else code.parts(at, "half", "fpext", "float") for at in (1, 2))
    total = code.rounded(code.call("fma", "float", a[parity], b[parity], code.flushed("%p0")))
    return code.convert("bitcast", total, "float", "i32")
