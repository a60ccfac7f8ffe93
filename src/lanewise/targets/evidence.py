"""The bits by which a program can tell, without lanewise, that a CPU and its OS run a target's code."""

from collections.abc import Iterator, Set
from typing import Literal, NamedTuple, TypeAlias

from lanewise.targets.detect import arm, x86
from lanewise.targets.essential import ESSENTIAL
from lanewise.targets.table import table
from lanewise.targets.target import Target, selection_of


class Hwcap(NamedTuple):
    kind: int  # for getauxval


# AVX10 has a version in place of a bit, so "avx10.2" is a word that is 1 from that version on.
# "tiles" is 1 if the OS grants AMX's tiles, and reading it asks for them.
Word: TypeAlias = Hwcap | x86.Register | Literal["xcr0", "avx10.2", "tiles"]


def evidence_for(target: Target) -> dict[Word, int]:
    """For each word, the bits that must all be set."""
    needed = table(target.arch).with_prerequisites(selection_of(target).enabled & ESSENTIAL[target.arch])
    masks: dict[Word, int] = {}
    for word, bits in _on_arm(needed) if target.arch == "aarch64" else _on_x86(needed):
        masks[word] = masks.get(word, 0) | bits
    return masks


def _on_arm(features: Set[str]) -> Iterator[tuple[Word, int]]:
    # The Exynos 9810 claims these two, which its big cores lack. Unlike any real Armv8.1, it omits rdm.
    if features & {"lse", "fp16"}:
        features = features | {"rdm"}
    words = {word for feature in features for word in arm.words_of(feature)}
    for kind, listed in arm.HWCAP_WORDS.items():
        yield from ((Hwcap(kind), 1 << bit) for bit, word in enumerate(listed.split()) if word in words)


def _on_x86(features: Set[str]) -> Iterator[tuple[Word, int]]:
    for register, bits in x86.CPUID_BITS.items():
        yield from ((register, 1 << bit) for feature, bit in bits.items() if feature in features)
    yield from (("xcr0", bits) for feature, bits in x86.XCR0_BITS.items() if feature in features)
    if "avx10.2" in features:
        yield "avx10.2", 1
    if "amx-tile" in features:
        yield "tiles", 1
