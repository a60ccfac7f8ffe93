"""Finds the hottest inner loop in x86-64 or AArch64 assembly, and models it with llvm-mca."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

LLVM_MCA = "llvm-mca-22"

# How many products an instruction makes in each 128 bits of its registers.
PRODUCTS_PER_128_BITS = {
    r"vpdpb(us|ss|su|uu)d|v?pmaddubsw|(s|u|us|su)dot": 16,
    r"vpdpwssd|v?pmaddwd|vdpbf16ps|bfdot|[su]m(ull|lal)[2bt]?": 8,
    r"vfmadd\d+ps|v?mulps|fmla": 4,
    r"(s|u|us)mmla": 32,
    r"bfmmla": 16,
}
PRODUCTS_OF_WHOLE_TILES = {r"tdpb[su][su]d": 16 * 16 * 64, r"tdp(bf|fp)16ps": 16 * 16 * 32}

_LABEL = re.compile(r"([\w.$]+):")
_COMMENT = re.compile(r"(//|#\s).*")
_BRANCH = re.compile(r"(?:j\w+|b|b\.\w+|[ct]bn?z) (?:.*, )?([\w.$]+)")
_STACK_SLOT = r"\(%rsp\)|\[sp(, #[^\]]*)?\]"
_FRAME_SLOT = r"\(%rbp\)|\[x29(, #[^\]]*)?\]"
_SETS_FRAME_POINTER = re.compile(r"movq %rsp, %rbp|(mov|add) x29, sp")


def mnemonic(instruction: str) -> str:
    return instruction.removeprefix("{vex} ").split()[0]


def products(instruction: str, vector_bits: int = 128) -> int:
    """How many products the instruction makes. `vector_bits` is the length of a scalable vector."""
    for pattern, count in PRODUCTS_PER_128_BITS.items():
        if re.fullmatch(pattern, mnemonic(instruction)):
            return count * _width(instruction, vector_bits) // 128
    tiles = PRODUCTS_OF_WHOLE_TILES.items()
    return next((count for pattern, count in tiles if re.fullmatch(pattern, mnemonic(instruction))), 0)


def conversions(instruction: str, vector_bits: int = 128) -> int:
    """How many integers an AArch64 instruction converts to float32."""
    return _width(instruction, vector_bits) // 32 if mnemonic(instruction) == "scvtf" else 0


def _width(instruction: str, vector_bits: int) -> int:
    """In bits, of the register that it writes."""
    widths = {"%zmm": 512, "%ymm": 256, r"^\w+ z\d": vector_bits, r"^\w+ v\d+\.2s": 64, r"^\w+ s\d": 32}
    return next((bits for pattern, bits in widths.items() if re.search(pattern, instruction)), 128)


@dataclass(frozen=True)
class Loop:
    """A loop with no other inside it, from its first instruction to its branch back."""

    instructions: tuple[str, ...]
    has_frame_pointer: bool = False
    before: tuple[str, ...] = ()  # the rest of the loop that holds this one, if it holds no other
    after: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self.instructions)

    @property
    def mnemonics(self) -> Counter[str]:
        return Counter(map(mnemonic, self.instructions))

    @property
    def products(self) -> int:
        return sum(map(products, self.instructions))

    @property
    def multiplier(self) -> str:
        """The mnemonic that makes the most products at once."""
        return mnemonic(max(self.instructions, key=products))

    @property
    def spills(self) -> tuple[str, ...]:
        """The instructions that store to or load from a fixed slot on the stack."""
        slot = f"{_STACK_SLOT}|{_FRAME_SLOT}" if self.has_frame_pointer else _STACK_SLOT
        return tuple(line for line in self.instructions if re.search(slot, line))


def inner_loops(assembly: str) -> list[Loop]:
    instructions: list[str] = []
    labels: dict[str, int] = {}
    spans: list[range] = []  # of each branch back
    loops: list[Loop] = []
    has_frame_pointer = False
    for raw in assembly.splitlines():
        line = " ".join(_COMMENT.sub("", raw).split())
        if label := _LABEL.fullmatch(line):
            labels[label[1]] = len(instructions)
            if not line.startswith(".L"):  # a new function
                has_frame_pointer = False
        elif line and not line.startswith("."):
            instructions.append(line)
            has_frame_pointer |= bool(_SETS_FRAME_POINTER.match(line))
            branch = _BRANCH.fullmatch(line)
            if not branch or branch[1] not in labels:
                continue
            start = labels[branch[1]]
            match [span for span in spans if span.stop > start]:
                case []:
                    loops.append(Loop(tuple(instructions[start:]), has_frame_pointer))
                case [inner] if inner.start >= start:
                    before, after = instructions[start : inner.start], instructions[inner.stop :]
                    loops[-1] = replace(loops[-1], before=tuple(before), after=tuple(after))
            spans.append(range(start, len(instructions)))
    return loops


def hottest_loop(assembly: str) -> Loop:
    """The inner loop that makes the most products in one iteration, and the longest among equals."""
    loops = inner_loops(assembly)
    if not loops:
        raise ValueError("The assembly has no loop.")
    return max(loops, key=lambda loop: (loop.products, len(loop.instructions)))


def modelled_rate(instructions: Sequence[str], arch: str, cpu: str, vector_bits: int = 128) -> float:
    """Products a cycle."""
    made = sum(products(instruction, vector_bits) for instruction in instructions)
    return made / modelled_cycles(instructions, arch, cpu)


def modelled_cycles(instructions: Sequence[str], arch: str, cpu: str) -> float:
    """For one turn, when llvm-mca repeats the instructions on its model of `cpu`."""
    report = subprocess.run(
        [LLVM_MCA, f"-mtriple={arch}", f"-mcpu={cpu}", "-iterations=300", "-json"],
        input="\n".join(instructions),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    summary = json.loads(report.stdout)["CodeRegions"][0]["SummaryView"]
    return summary["TotalCycles"] / summary["Iterations"]
