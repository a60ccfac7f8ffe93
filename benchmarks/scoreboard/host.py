"""This machine's name, and the settings that hold the peers to the tier being timed."""

import os
import subprocess
from dataclasses import dataclass
from functools import cache

import lanewise as lw

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

# Best tier first: the feature that marks it, then its name in each of the variables.
_CAP_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE")
_X86_CAPS = {
    "amx-int8": ("AVX512_CORE_AMX", "avx512", "AVX512_E4", "SapphireRapids"),
    "avx512bf16": ("AVX512_CORE_BF16", "avx512", "AVX512_E3", "Cooperlake"),
    "avx512vnni": ("AVX512_CORE_VNNI", "avx512", "AVX512_E1", "SkylakeX"),
    "avx512bw": ("AVX512_CORE", "avx512", "AVX512", "SkylakeX"),
    "avxvnni": ("AVX2_VNNI", "avx2", "AVX2_E1", "Haswell"),
    "avx2": ("AVX2", "avx2", "AVX2", "Haswell"),
    "sse2": ("SSE41", "default", "SSE4_2", "Nehalem"),
}


@cache
def _lscpu() -> dict[str, str]:
    listing = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    fields = (line.partition(":") for line in listing.splitlines())
    return {name.strip(): value.strip() for name, _, value in fields}


def host_name() -> str:
    return f"{_lscpu().get('Model name', 'An unnamed CPU')} ({lw.Target.host().cpu})"


@dataclass(frozen=True)
class Tier:
    """The instruction set that both sides may use."""

    target: lw.Target

    @property
    def is_lesser(self) -> bool:
        return self.target.features != lw.Target.host().features

    @property
    def saturates_int8_peers(self) -> bool:
        return "sse2" in self.target.features and not self.target.features & {"avxvnni", "avx512vnni"}

    @property
    def peer_caps(self) -> dict[str, str]:
        """Environment variables for the peers that have them. ONNX Runtime has none."""
        if not self.is_lesser:
            return {}
        features = self.target.features
        names = next((names for feature, names in _X86_CAPS.items() if feature in features), None)
        if names is None:
            return {}
        numba = {
            "NUMBA_CPU_NAME": self.target.cpu,
            "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in sorted(features)),
        }
        return dict(zip(_CAP_VARIABLES, names, strict=True)) | numba
