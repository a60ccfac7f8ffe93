"""The CPU that QEMU plays for a target. It lacks what the target lacks, as far as QEMU's models allow."""

from collections.abc import Collection

from lanewise.targets import Target, runs_on

# The first model that has all of a target's features is used. Each has its longest SVE vector.
ARM_MODELS = {"cortex-a72": 0, "neoverse-n1": 0, "a64fx": 512, "neoverse-v1": 256}

# What LLVM may pick by itself on x86-64, and QEMU's name for each.
X86_FLAGS = {
    "sse3": "pni",
    "ssse3": "ssse3",
    "sse4.1": "sse4.1",
    "sse4.2": "sse4.2",
    "sse4a": "sse4a",
    "popcnt": "popcnt",
    "lzcnt": "abm",
    "movbe": "movbe",
    "bmi": "bmi1",
    "bmi2": "bmi2",
    "adx": "adx",
    "pclmul": "pclmulqdq",
    "xsave": "xsave",
    "avx": "avx",
    "avx2": "avx2",
    "f16c": "f16c",
    "fma": "fma",
}
X86_BEYOND_QEMU = ("amx", "avx5", "avx10", "avxvnni", "avxifma", "avxneconvert", "gfni", "fma4", "xop", "tbm")


def qemu_has_instructions(target: Target) -> bool:
    return target.arch == "aarch64" or not any(name.startswith(X86_BEYOND_QEMU) for name in target.features)


def unfit_models(version: tuple[int, int], ir: str) -> list[str]:
    """neoverse-v1 came with QEMU 8.1, and wrongly lacks NEON's bfloat16 instructions."""
    return ["neoverse-v1"] if version < (8, 1) or "@llvm.aarch64.neon.bf" in ir else []


def qemu_cpu(target: Target, vector_bits: int, unfit: Collection[str] = ()) -> str:
    """The value of -cpu."""
    features = target.features
    if target.arch == "x86_64":
        flags = (f"{flag}={'on' if name in features else 'off'}" for name, flag in X86_FLAGS.items())
        return ",".join(["qemu64", *flags])

    lengths = [
        f"{unit}-default-vector-length={vector_bits // 8}" for unit in ("sve", "sme") if unit in features
    ]
    for model, longest in ARM_MODELS.items():
        if (
            model not in unfit
            and runs_on(target, Target(model))
            and (vector_bits <= longest if lengths else not longest)
        ):
            return ",".join([model, *lengths])
    # QEMU has no SME without SVE.
    without = "sme_fa64=off" if "sme" in features else "sme=off" if "sve" in features else "sve=off"
    return ",".join(["max", without, *lengths])
