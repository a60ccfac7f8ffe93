"""The features that decide whether code runs on a machine.

A feature is essential if an OS reports it and a compiler, ours included, may use it unasked. No OS
reports `ras` or `predres`. Some hide `pauth` and `bti`, which plain code doesn't need.
"""

from collections.abc import Set

from lanewise.targets.selection import Selection
from lanewise.targets.table import Arch, names, table

ESSENTIAL: dict[Arch, frozenset[str]] = {
    "aarch64": names("""
        fp simd crc aes sha2 sha3 rdm fcma jscvt frintts fprcvt faminmax lut
        lse lse2 lse128 rcpc rcpc2 rcpc3 mops hbc cssc cmpbr
        fp16 fp16fml bf16 dotprod i8mm f32mm f64mm fp8 fp8fma fp8dot2 fp8dot4
        sve sve2 sve2p1 sve2p2 sve-b16b16
        sme sme2 sme2p1 sme2p2 sme-fa64 sme-i16i64 sme-f64f64 sme-f16f16 sme-b16b16
    """),
    "x86_64": names("""
        sse sse2 sse3 ssse3 sse4.1 sse4.2 sse4a crc32 pclmul gfni vpclmulqdq
        cx16 sahf popcnt lzcnt movbe bmi bmi2 tbm cmpccxadd egpr ndd nf ccmp ppx push2pop2 zu
        avx avx2 f16c fma fma4 xop avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert
        avx512f avx512cd avx512bw avx512dq avx512vl avx512vnni avx512bf16 avx512fp16 avx512ifma
        avx512vbmi avx512vbmi2 avx512bitalg avx512vpopcntdq avx10.2 amx-tile amx-int8 amx-bf16
        amx-fp16
    """),
}


def lacking(code: Selection, machine: Selection) -> frozenset[str]:
    """The essential features of one CPU that another doesn't have."""
    return (code.enabled & ESSENTIAL[code.arch]) - machine.enabled


def runnable_levels(arch: Arch, features: Set[str]) -> list[str]:
    """The Armv8-A and Armv9-A versions, or x86-64 levels, that these features can run. Best first."""
    bases = table(arch).bases
    levels = [name for name in bases if name.startswith(("armv", "x86-64")) and name != "armv8-r"]
    return [name for name in sorted(levels, key=_rank, reverse=True) if _needs(arch, name) <= features]


def _needs(arch: Arch, level: str) -> frozenset[str]:
    return table(arch).bases[level].features & ESSENTIAL[arch]


def _rank(level: str) -> str:
    return level.removesuffix("-a")
