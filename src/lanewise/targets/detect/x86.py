"""x86-64 as CPUID, Linux and macOS report it."""

from collections.abc import Callable, Sequence, Set
from functools import cache
from typing import NamedTuple

from lanewise.targets.essential import runnable_levels
from lanewise.targets.selection import Selection
from lanewise.targets.table import names, table

EAX, EBX, ECX, EDX = range(4)


class Register(NamedTuple):
    leaf: int
    subleaf: int
    which: int


# Each feature's bit, as in clang's cpuid.h.
CPUID_BITS = {
    Register(1, 0, ECX): {
        "sse3": 0, "pclmul": 1, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "crc32": 20,
        "movbe": 22, "popcnt": 23, "aes": 25, "avx": 28, "f16c": 29, "rdrnd": 30,
        "xsave": 27,  # OSXSAVE: the OS has enabled it
    },
    Register(7, 0, EBX): {
        "fsgsbase": 0, "sgx": 2, "bmi": 3, "avx2": 5, "bmi2": 8, "invpcid": 10, "avx512f": 16, "avx512dq": 17,
        "rdseed": 18, "adx": 19, "avx512ifma": 21, "clflushopt": 23, "clwb": 24, "avx512cd": 28, "sha": 29,
        "avx512bw": 30, "avx512vl": 31,
    },
    Register(7, 0, ECX): {
        "avx512vbmi": 1, "pku": 4, "waitpkg": 5, "avx512vbmi2": 6, "gfni": 8, "vaes": 9, "vpclmulqdq": 10,
        "avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14, "rdpid": 22, "cldemote": 25,
        "movdiri": 27, "movdir64b": 28, "enqcmd": 29,
    },
    Register(7, 0, EDX): {
        "avx512vp2intersect": 8, "serialize": 14, "tsxldtrk": 16, "pconfig": 18, "amx-bf16": 22,
        "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25,
    },
    Register(7, 1, EAX): {
        "sha512": 0, "sm3": 1, "sm4": 2, "avxvnni": 4, "avx512bf16": 5, "cmpccxadd": 7, "amx-fp16": 21,
        "avxifma": 23,
    },
    Register(7, 1, EDX): {
        "avxvnniint8": 4, "avxneconvert": 5, "amx-complex": 8, "avxvnniint16": 10, "prefetchi": 14,
        "avx10.1": 19, "egpr": 21, "ndd": 21, "nf": 21, "ccmp": 21, "ppx": 21, "push2pop2": 21, "zu": 21,
    },
    Register(0xD, 1, EAX): {"xsaveopt": 0, "xsavec": 1, "xsaves": 3},
    Register(0x8000_0001, 0, ECX): {
        "sahf": 0, "lzcnt": 5, "sse4a": 6, "prfchw": 8, "xop": 11, "fma4": 16, "tbm": 21, "mwaitx": 29,
    },
    Register(0x8000_0008, 0, EBX): {"clzero": 0, "rdpru": 4, "wbnoinvd": 9},
}  # fmt: skip

_APX = names("egpr ndd nf ccmp ppx push2pop2 zu")

# The bits of XCR0 that say that the OS saves a feature's registers.
XCR0_BITS = {"avx": 0b110, "avx512f": 0b1110_0110, "amx-tile": 0b11 << 17} | dict.fromkeys(_APX, 1 << 19)

# A feature's word in /proc/cpuinfo and in sysctl, where it differs by more than punctuation.
_OTHER_WORDS = {
    "avx": "avx1.0",
    "bmi": "bmi1",
    "crc32": "sse4_2",
    "fsgsbase": "rdwrfsgs",
    "lzcnt": "abm",
    "pclmul": "pclmulqdq",
    "prfchw": "3dnowprefetch prefetchw",
    "rdrnd": "rdrand",
    "sahf": "lahf_lm lahf",
    "sha": "sha_ni",
    "shstk": "user_shstk",
    "sse3": "pni",
}

# Linux knows these or leaves them to CPUID, and prints none of them.
NEVER_IN_DUMPS = _APX | names("avxvnniint8 avxvnniint16 avxifma avxneconvert cmpccxadd avx10.2")

# Intel's family 6, by model.
_INTEL_MODELS = {
    "nehalem": (0x1A, 0x1E, 0x1F, 0x2E),
    "westmere": (0x25, 0x2C, 0x2F),
    "sandybridge": (0x2A, 0x2D),
    "ivybridge": (0x3A, 0x3E),
    "haswell": (0x3C, 0x3F, 0x45, 0x46),
    "broadwell": (0x3D, 0x47, 0x4F, 0x56),
    "skylake": (0x4E, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6),
    "skylake-avx512": (0x55,),
    "cannonlake": (0x66,),
    "icelake-client": (0x7D, 0x7E),
    "icelake-server": (0x6A, 0x6C),
    "tigerlake": (0x8C, 0x8D),
    "rocketlake": (0xA7,),
    "alderlake": (0x97, 0x9A),
    "raptorlake": (0xB7, 0xBA, 0xBF),
    "meteorlake": (0xAA, 0xAC),
    "arrowlake": (0xB5, 0xC5),
    "arrowlake-s": (0xC6,),
    "lunarlake": (0xBD,),
    "pantherlake": (0xCC,),
    "sapphirerapids": (0x8F,),
    "emeraldrapids": (0xCF,),
    "graniterapids": (0xAD,),
    "graniterapids-d": (0xAE,),
    "silvermont": (0x37, 0x4A, 0x4C, 0x4D, 0x5A, 0x5D),
    "goldmont": (0x5C, 0x5F),
    "goldmont-plus": (0x7A,),
    "tremont": (0x86, 0x8A, 0x96, 0x9C),
    "gracemont": (0xBE,),
    "sierraforest": (0xAF,),
    "grandridge": (0xB6,),
    "clearwaterforest": (0xDD,),
}
_AMD_FAMILIES = {0x17: "znver1", 0x19: "znver3", 0x1A: "znver5"}

# Cores that share a number with an earlier one, and the feature that tells them apart.
_SUCCESSORS = {
    "skylake-avx512": ("avx512vnni", "cascadelake"),
    "cascadelake": ("avx512bf16", "cooperlake"),
    "znver1": ("clwb", "znver2"),
    "znver3": ("avx512f", "znver4"),
}


def from_cpuid(
    cpuid: Callable[[int, int], Sequence[int]],
    read_xcr0: Callable[[], int],
    request_tiles: Callable[[], bool],
) -> Selection:
    # Past its last leaf, a CPU answers with another leaf's bits.
    last_leaf = {first: cpuid(first, 0)[EAX] for first in (0, 0x8000_0000)}

    def read(leaf: int, subleaf: int, which: int) -> int:
        return cpuid(leaf, subleaf)[which] if leaf <= last_leaf[leaf & 0x8000_0000] else 0

    features = set()
    for register, bits in CPUID_BITS.items():
        value = read(*register)
        features |= {name for name, bit in bits.items() if value >> bit & 1}
    if "avx10.1" in features and read(0x24, 0, EBX) & 0xFF >= 2:
        features.add("avx10.2")

    xcr0 = read_xcr0() if "xsave" in features else 0  # xgetbv faults without it
    features -= {name for name, bits in XCR0_BITS.items() if xcr0 & bits != bits}
    if "amx-tile" in features and not request_tiles():
        features.remove("amx-tile")

    signature, vendor = read(1, 0, EAX), cpuid(0, 0)
    family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF)
    model = (signature >> 4 & 0xF) | (signature >> 12 & 0xF0)
    vendor_name = b"".join(vendor[which].to_bytes(4, "little") for which in (EBX, EDX, ECX))
    return _tuned_for(vendor_name.decode("latin-1").lower(), family, model, features)


def from_words(words: Set[str], vendor: str, family: int, model: int) -> Selection:
    listed = {_bare(word) for word in words}
    features = {name for name in table("x86_64").extensions if _bare_words(name) & listed}
    return _tuned_for(vendor, family, model, features)


def is_word(word: str) -> bool:
    return _bare(word) in _all_words()


@cache
def _all_words() -> set[str]:
    return {word for name in table("x86_64").extensions for word in _bare_words(name)}


def _bare_words(feature: str) -> set[str]:
    return {_bare(word) for word in (feature, *_OTHER_WORDS.get(feature, "").split())}


def _bare(word: str) -> str:
    return word.replace("_", "").replace("-", "").replace(".", "")


def _tuned_for(vendor: str, family: int, model: int, reported: Set[str]) -> Selection:
    rows = table("x86_64")
    features = rows.without_orphans(rows.bases["x86-64"].features | reported)
    core = ""
    if vendor == "genuineintel" and family == 6:
        core = next((name for name, models in _INTEL_MODELS.items() if model in models), "")
    elif vendor == "authenticamd":
        core = _AMD_FAMILIES.get(family, "")
    for earlier, (sign, later) in _SUCCESSORS.items():
        if core == earlier and sign in features:
            core = later
    return Selection("x86_64", core or runnable_levels("x86_64", features)[0], features)
