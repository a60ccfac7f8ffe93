"""x86-64's widening multiply-adds, in each register width."""

from collections.abc import Iterator

from lanewise.ir.types import DType, bfloat16, float32, float64, int8, int16, int32, int64, uint8
from lanewise.isa.instruction import FUSED_MULTIPLY_ADD, Instruction

ADD = "\n%r = add {acc} %acc, %sums"


def _without_accumulator(width: int, prefix: str, needs: str, bytes_need: str) -> Iterator[Instruction]:
    """These only multiply and add neighbours, so an addition follows each."""
    suffix = ".512" if width == 512 else ""
    family = {128: "sse2", 256: "avx2", 512: "avx512"}[width]
    words = "pmaddw.d" if width == 512 else "pmadd.wd"
    mixed_bytes = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}[width]
    yield Instruction(
        name=f"{prefix}pmaddwd",
        arch="x86_64",
        needs=frozenset([needs]),
        operands=(int16, int16),
        accumulator=int32,
        depth=2,
        width=width,
        code=f"%sums = call {{acc}} @llvm.x86.{family}.{words}{suffix}({{a}} %a, {{b}} %b)" + ADD,
        cost=0.6,
        temporaries=1,
    )
    yield Instruction(
        name=f"{prefix}pmaddubsw",
        arch="x86_64",
        needs=frozenset([bytes_need]),
        operands=(uint8, int8),
        accumulator=int16,
        depth=2,
        width=width,
        code=f"%sums = call {{acc}} @llvm.x86.{mixed_bytes}({{a}} %a, {{b}} %b)" + ADD,
        cost=0.6,
        temporaries=1,
        saturates=True,
    )
    yield Instruction(
        name=f"{prefix}psadbw",
        arch="x86_64",
        needs=frozenset([needs]),
        operands=(uint8, uint8),
        accumulator=int64,
        depth=8,
        width=width,
        code=f"%sums = call {{acc}} @llvm.x86.{family}.psad.bw{suffix}({{a}} %a, {{b}} %b)" + ADD,
        cost=0.5,
        temporaries=1,
        pairing="distance",
    )


def _vnni(name: str, needs: str, operands: tuple[DType, DType], width: int, family: str) -> Instruction:
    return Instruction(
        name=name,
        arch="x86_64",
        needs=frozenset([needs]),
        operands=operands,
        accumulator=int32,
        depth=int32.itemsize // operands[0].itemsize,
        width=width,
        code=f"%r = call {{acc}} @llvm.x86.{family}.{name}.{width}({{acc}} %acc, {{a}} %a, {{b}} %b)",
        cost=0.5,
        latency=5,
    )


def _fma(width: int, needs: str) -> Iterator[Instruction]:
    for name, dtype in [("vfmadd231ps", float32), ("vfmadd231pd", float64)]:
        yield Instruction(
            name=name,
            arch="x86_64",
            needs=frozenset([needs]),
            operands=(dtype, dtype),
            accumulator=dtype,
            depth=1,
            width=width,
            code=FUSED_MULTIPLY_ADD,
            cost=0.5,
            latency=4,
        )


VDPBF16PS = Instruction(
    name="vdpbf16ps",
    arch="x86_64",
    needs=frozenset(["avx512bf16"]),
    operands=(bfloat16, bfloat16),
    accumulator=float32,
    depth=2,
    width=512,
    code="%r = call {acc} @llvm.x86.avx512bf16.dpbf16ps.512({acc} %acc, {a} %a, {b} %b)",
    cost=0.5,
    latency=6,
)

# By instruction, and by a core or a feature that only such cores have.
# Golden Cove starts a vdpbf16ps every other cycle, and two FMAs in each.
SPEEDS = {
    ("vdpbf16ps", core): 0.25 for core in ("sapphirerapids", "emeraldrapids", "graniterapids", "amx-tile")
}

INSTRUCTIONS = (
    *_without_accumulator(128, "", "sse2", "ssse3"),
    *_without_accumulator(256, "v", "avx2", "avx2"),
    *_without_accumulator(512, "v", "avx512bw", "avx512bw"),
    _vnni("vpdpbusd", "avxvnni", (uint8, int8), 256, "avx512"),
    _vnni("vpdpwssd", "avxvnni", (int16, int16), 256, "avx512"),
    _vnni("vpdpbssd", "avxvnniint8", (int8, int8), 256, "avx2"),
    _vnni("vpdpbuud", "avxvnniint8", (uint8, uint8), 256, "avx2"),
    _vnni("vpdpbusd", "avx512vnni", (uint8, int8), 512, "avx512"),
    _vnni("vpdpwssd", "avx512vnni", (int16, int16), 512, "avx512"),
    *_fma(256, "fma"),
    *_fma(512, "avx512f"),
    VDPBF16PS,
)
