"""What a core can do at best: a plain vector read, and the peak rate of each exact instruction.

Both are built straight with llvmlite, so that they owe nothing to the compiler that they judge.
"""

import ctypes
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from lanewise.runtime.memory import Array
from lanewise.targets import Target

PEAK_ITERATIONS = 100_000
LEAST_BYTES_READ = 16 << 20  # A call reads small arrays many times, to hide the cost of ctypes.
LOADS_A_STEP = 8

# Enough independent accumulators to hide any latency, and the registers that a peak loop may touch.
ACCUMULATORS = {"x86_64": 12, "aarch64": 16}
REGISTERS = {"x86_64": [f"xmm{i}" for i in range(16)], "aarch64": [f"v{i}" for i in range(32)]}
TILE_ACCUMULATORS = 6  # of AMX's eight tiles
WHOLE_TILES = bytes([1, *[0] * 15, *[64, 0] * 8, *[0] * 16, *[16] * 8, *[0] * 8])  # as ldtilecfg takes it

# The operands that each kind fits into, and whose instructions therefore serve for it too.
WIDER = {"int4": "int8", "bf16": "f32"}


class Peak(NamedTuple):
    """Instructions that add exact products into accumulator `#`, with no memory traffic."""

    operands: str
    needs: str
    products: int  # of one step
    step: str

    @property
    def is_on_tiles(self) -> bool:
        return "%tmm" in self.step

    def accumulators(self, arch: str) -> int:
        return TILE_ACCUMULATORS if self.is_on_tiles else ACCUMULATORS[arch]

    @property
    def name(self) -> str:
        words = re.findall(r"(?:^|; )(?:\{vex\} )?(\w+)", self.step)
        return str(next(word for word in words if not word.startswith("mov")))

    def body(self, arch: str) -> list[str]:
        lines = self.step.split("; ")
        return [line.replace("#", str(number)) for number in range(self.accumulators(arch)) for line in lines]

    def operations(self, arch: str) -> int:
        """The multiplications and additions in one call of its `peak_loop`."""
        return 2 * self.products * self.accumulators(arch) * PEAK_ITERATIONS


# Within a family, the best instruction comes first.
PEAKS = (
    Peak("int8", "amx-int8", 16 * 16 * 64, "tdpbssd %tmm6, %tmm7, %tmm#"),
    Peak("bf16", "amx-bf16", 16 * 16 * 32, "tdpbf16ps %tmm6, %tmm7, %tmm#"),
    Peak("int8", "avx512vnni", 64, "vpdpbusd %zmm14, %zmm15, %zmm#"),
    Peak("int8", "avxvnni", 32, "{vex} vpdpbusd %ymm14, %ymm15, %ymm#"),
    Peak("int4", "avx512bw", 64, "vpmaddubsw %zmm14, %zmm15, %zmm13; vpaddw %zmm13, %zmm#, %zmm#"),
    Peak("int8", "avx512bw", 32, "vpmaddwd %zmm14, %zmm15, %zmm13; vpaddd %zmm13, %zmm#, %zmm#"),
    Peak("int4", "avx2", 32, "vpmaddubsw %ymm14, %ymm15, %ymm13; vpaddw %ymm13, %ymm#, %ymm#"),
    Peak("int8", "avx2", 16, "vpmaddwd %ymm14, %ymm15, %ymm13; vpaddd %ymm13, %ymm#, %ymm#"),
    Peak("int8", "sse2", 8, "movdqa %xmm14, %xmm13; pmaddwd %xmm15, %xmm13; paddd %xmm13, %xmm#"),
    Peak("bf16", "avx512bf16", 32, "vdpbf16ps %zmm14, %zmm15, %zmm#"),
    Peak("f32", "avx512f", 16, "vfmadd231ps %zmm14, %zmm15, %zmm#"),
    Peak("f32", "fma", 8, "vfmadd231ps %ymm14, %ymm15, %ymm#"),
    Peak("f32", "sse2", 4, "movaps %xmm14, %xmm13; mulps %xmm15, %xmm13; addps %xmm13, %xmm#"),
    Peak("int8", "i8mm", 32, "smmla v#.4s, v30.16b, v31.16b"),
    Peak("int8", "dotprod", 16, "sdot v#.4s, v30.16b, v31.16b"),
    Peak("int8", "simd", 8, "smull v29.8h, v30.8b, v31.8b; sadalp v#.4s, v29.8h"),
    Peak("bf16", "bf16", 16, "bfmmla v#.4s, v30.8h, v31.8h"),
    Peak("f32", "simd", 4, "fmla v#.4s, v30.4s, v31.4s"),
)


def peaks(target: Target, operands: str) -> list[Peak]:
    """Each exact way that the target has to multiply `operands`."""
    usable = operands, WIDER.get(operands)
    return [peak for peak in PEAKS if peak.operands in usable and peak.needs in target.features]


def passes_over(arrays: Sequence[Array]) -> int:
    """How many times one call of `read_loop` reads them."""
    return max(1, LEAST_BYTES_READ // sum(array.nbytes for array in arrays))


def peak_loop(target: Target, peak: Peak) -> Callable[[], None]:
    registers = REGISTERS[target.arch]

    def assembly(lines: Sequence[str]) -> str:
        text = r"\0A".join(lines)
        clobbers = ",".join(f"~{{{register}}}" for register in registers)
        return f'call void asm sideeffect "{text}", "{clobbers}"()'

    # Denormals left in the registers would slow the float instructions, and dirty upper halves slow SSE.
    if target.arch == "aarch64":
        clear = assembly([f"movi {register}.2d, #0" for register in registers])
    elif "avx" in Target.host().features:
        clear = assembly(["vzeroall"])
    else:
        clear = assembly([f"pxor %{register}, %{register}" for register in registers])
    loop = _loop("peak", PEAK_ITERATIONS, [assembly(peak.body(target.arch))])
    if peak.is_on_tiles:
        shapes = ", ".join(f"i8 {byte}" for byte in WHOLE_TILES)
        configure = ["%shapes = alloca <64 x i8>", f"store <64 x i8> <{shapes}>, ptr %shapes"]
        loop = [
            *configure,
            "call void @llvm.x86.ldtilecfg(ptr %shapes)",
            *loop,
            "call void @llvm.x86.tilerelease()",
        ]
    return _NativeFunction(target, [clear, *loop, clear])


def read_loop(target: Target, arrays: Sequence[Array]) -> Callable[[], None]:
    """Loads contiguous arrays of 512 bytes or more into vector registers, and does nothing else."""
    width = 64 if "avx512f" in target.features else 32 if "avx2" in target.features else 16
    vector = f"<{width // 4} x i32>"
    one_pass = []
    for number, array in enumerate(arrays):
        name, base = f"array{number}", f"inttoptr (i64 {array.ctypes.data} to ptr)"
        step = []
        for load in range(LOADS_A_STEP):
            address = f"%{name}.at{load}"
            step.append(
                f"{address} = getelementptr [{LOADS_A_STEP} x {vector}], ptr {base}, i64 %{name}, i64 {load}"
            )
            step.append(f"load volatile {vector}, ptr {address}, align 1")
        one_pass += _loop(name, array.nbytes // (width * LOADS_A_STEP), step)
    return _NativeFunction(target, _loop("pass", passes_over(arrays), one_pass), reads=arrays)


def _loop(name: str, count: int, body: Sequence[str]) -> list[str]:
    """LLVM IR that runs `body` with `%name` counting from zero."""
    return [
        f"br label %{name}.enter",
        f"{name}.enter: br label %{name}.body",
        f"{name}.body: %{name} = phi i64 [0, %{name}.enter], [%{name}.next, %{name}.latch]",
        *body,
        f"br label %{name}.latch",
        f"{name}.latch: %{name}.next = add i64 %{name}, 1",
        f"%{name}.more = icmp ult i64 %{name}.next, {count}",
        f"br i1 %{name}.more, label %{name}.body, label %{name}.done",
        f"{name}.done:",
    ]


class _NativeFunction:
    """LLVM IR statements as a callable, which keeps its code and the arrays that it reads alive."""

    def __init__(self, target: Target, statements: Sequence[str], reads: Sequence[Array] = ()) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()
        needed = sorted({peak.needs for peak in PEAKS} & target.features - {"simd"})
        machine = llvm.Target.from_default_triple().create_target_machine(
            features=",".join(f"+{feature}" for feature in needed)
        )
        module = llvm.parse_assembly("\n".join(["define void @run() nounwind {", *statements, "ret void }"]))
        self._reads = reads
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self._run = ctypes.CFUNCTYPE(None)(self._engine.get_function_address("run"))

    def __call__(self) -> None:
        self._run()
