"""The targets that a library gets unless the user names others. Each ladder starts at the baseline."""

LADDERS = {
    "x86_64": (
        "x86-64",
        "x86-64-v3",  # Haswell, Zen
        "x86-64-v3+avxvnni",  # Alder Lake
        "x86-64-v4",  # Skylake servers
        "x86-64-v4+avx512vnni",  # Cascade Lake, Ice Lake
        "x86-64-v4+avx512bf16+avx512vnni",  # Zen 4
        "x86-64-v4+avx512bf16+avx512vnni+amx-bf16+amx-int8",  # Sapphire Rapids
        "x86-64-v4+avx512bf16+avx512vnni+amx-bf16+amx-fp16+amx-int8",  # Granite Rapids
    ),
    "aarch64": (
        "armv8-a",
        "armv8.2-a+sve",  # A64FX
        "armv8.2-a+dotprod+fp16",  # Graviton2, Raspberry Pi 5, Apple M1
        "armv8.2-a+dotprod+fp16+bf16+i8mm",  # Apple M2, and Armv9 phones that hide SVE
        "armv8.2-a+dotprod+sve+bf16+i8mm",  # Graviton3
        "armv9-a+bf16+i8mm",  # Graviton4, Grace, Cobalt
        "armv8.6-a+sme2",  # Apple M4, which has no SVE, and Arm's C1
    ),
}
