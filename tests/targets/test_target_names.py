import pickle
import random

import llvmlite.binding as llvm
import pytest

from lanewise.errors import TargetError
from lanewise.targets import (
    Target,
    llvm_machine,
    lowest_ptx,
    missing_features,
    ptx_version,
    runs_on,
    sm_version,
)
from lanewise.targets.catalogue import catalogue
from lanewise.targets.essential import ESSENTIAL
from lanewise.targets.table import table


@pytest.mark.parametrize(
    ("text", "has", "lacks"),
    [
        ("armv9-a+sve2+fp16fml+sha3+bf16+i8mm", "sve sve2 fp16 fp16fml sha2 sha3 bf16 i8mm dotprod", "aes"),
        ("armv8-a+sve2", "sve fp16", "dotprod"),
        ("armv8.2-a+crypto", "aes sha2", "sha3 sm4"),
        ("armv8.4-a+crypto", "aes sha2 sha3 sm4", ""),
        ("armv8.2-a+sve+nofp16", "simd", "fp16 sve"),
        ("armv8.2-a+nofp16+sve", "fp16 sve", ""),
        ("neoverse-v1+nosve", "i8mm bf16", "sve"),
        ("cortex-a320+noi8mm", "sve2", "i8mm"),  # clang keeps these two
        ("c1-ultra+nolse", "sme2", "lse"),
        ("armv9-a+sme-i64+sme-f64+tme", "sme sme-i16i64 sme-f64f64", "tme"),
        ("armv8-a+rdma", "rdm", ""),
        ("graviton1", "crc", "lse dotprod"),
        ("graviton2", "dotprod fp16", "i8mm sve"),
        ("graviton3", "sve i8mm bf16", "sve2"),
        ("graviton4", "sve2 aes sha3", "sm4 sme"),
        ("raspberry-pi-4", "crc simd", "aes sha2 lse"),
        ("raspberry-pi-5", "dotprod aes", "i8mm"),
        ("apple-m4", "sme2 i8mm", "sve"),
        ("x86-64", "sse2", "ssse3"),
        ("znver3", "cmov avx2", "avx512f"),
        ("x86-64-v3+avxvnni", "avx2 avxvnni", "avx512f"),
        ("znver5+noavx512f", "avxvnni", "avx512vnni avx512bf16"),
        ("vulkan1.3+int8+int16+fp16+dotprod+arm-tensors", "int8 arm-tensors", "fp64"),
    ],
)
def test_features(text, has, lacks):
    features = Target(text).features
    assert set(has.split()) <= features
    assert features.isdisjoint(lacks.split())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("  -march=ARMv8.2-A+DotProd\r\n", "armv8.2-a+dotprod"),
        ("-mcpu=Neoverse-V1 + nosve", "neoverse-v1+nosve"),
        ("Raspberry Pi 4", "raspberry-pi-4"),
        ("Graviton 3", "graviton3"),
        ("Cobalt 100", "cobalt-100"),
        ("AmpereOne", "ampere1"),
        ("armv8.0-a", "armv8-a"),
        ("armv9a", "armv9-a"),
        ("x86_64_v3", "x86-64-v3"),
    ],
)
def test_spellings(typed, meant):
    assert Target(typed) == Target(meant)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gravitron3", "Did you mean graviton3"),
        ("aarch64", "Did you mean armv8-a"),
        ("cpu", "Did you mean native"),
        ("armv8.2-a+dotpord", "Did you mean dotprod"),
        ("x86-64+sve", "no extension 'sve'"),
        ("armv8-a+", "no extension behind it"),
        ("", "Unknown target"),
        ("sm_90+ptx70", "needs ptx78"),
        ("sm_75+ptx69", "no extension 'ptx69'"),
        ("sm_91", "Did you mean sm_90"),
        ("cuda+ptx70", "device present"),
        ("vulkan1.1+arm-tensors", "needs vulkan1.3"),
        ("armv8-a" + "+crc" * 2000, "at most 4096"),
        (None, "not None"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_names(text, message):
    with pytest.raises(TargetError, match=message):
        Target(text)


def test_text_parses_back_to_an_equal_target():
    draw = random.Random(0)
    texts = ["cuda", "vulkan", "native", "sm_75+ptx70", *catalogue()["Products"]]
    for arch in ("aarch64", "x86_64"):
        modifiers = [prefix + name for name in table(arch).extensions for prefix in ("", "no")]
        texts += [
            "+".join([base, *draw.sample(modifiers, 6)]) for base in table(arch).bases for _ in range(3)
        ]
    for text in texts:
        target = Target(text)
        assert {Target(str(target)), Target(target), pickle.loads(pickle.dumps(target))} == {target}, text


def test_essential_features_are_in_the_table():
    for arch, features in ESSENTIAL.items():
        assert features <= table(arch).extensions.keys()


def test_nvidia_numbers():
    assert (sm_version(Target("sm_75+ptx70")), ptx_version(Target("sm_75+ptx70"))) == (75, 70)
    assert (sm_version(Target("sm_90a")), ptx_version(Target("sm_90a"))) == (90, None)
    assert (lowest_ptx(80), lowest_ptx("sm_90a")) == (70, 80)
    assert llvm_machine(Target("sm_80")) == ("nvptx64-nvidia-cuda", "sm_80", "+ptx70")


@pytest.mark.parametrize(
    ("code", "machine", "missing"),
    [
        ("armv9-a+sve2+fp16fml+sha3+bf16+i8mm", "graviton3", "sve2 frintts"),
        ("graviton3", "graviton4", ""),
        ("armv8.5-a", "armv8.5-a+noras+nopredres+nopauth+nobti", ""),
        ("graviton2", "a64fx", "dotprod rcpc"),
        ("haswell", "znver3", ""),
        ("x86-64-v3+avxvnni", "znver4", "avxvnni"),
        ("x86-64", "graviton3", "x86_64"),
        ("sm_75", "sm_90", ""),
        ("sm_90", "sm_80", "sm_90"),
        ("sm_90a", "sm_100", "sm_90a"),
        ("sm_100f", "sm_103", ""),
        ("sm_100f", "sm_120", "sm_100f"),
        ("sm_75+ptx80", "sm_80+ptx70", "ptx80"),
        ("vulkan1.3+int8", "vulkan1.2", "int8 vulkan1.3"),
    ],
)
def test_what_runs_on_what(code, machine, missing):
    assert missing_features(Target(code), Target(machine)) == set(missing.split())
    assert runs_on(Target(code), Target(machine)) == (not missing)


HALF_ADD = "define half @f(half %a, half %b) {\n %c = fadd half %a, %b\n ret half %c\n}"
WIDE_ADD = "define <8 x i32> @f(<8 x i32> %a) {\n %c = add <8 x i32> %a, %a\n ret <8 x i32> %c\n}"


@pytest.mark.parametrize(
    ("text", "removed", "module", "sign"),
    [("neoverse-v2", "+nofp16", HALF_ADD, "fadd\th"), ("znver3", "+noavx", WIDE_ADD, "ymm")],
    ids=["aarch64", "x86_64"],
)
def test_llvm_uses_nothing_that_was_removed_from_a_cpu(text, removed, module, sign, capfd):
    def assembly(target):
        triple, cpu, features = llvm_machine(Target(target))
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features)
        return machine.emit_assembly(llvm.parse_assembly(module))

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    assert sign in assembly(text)
    assert sign not in assembly(text + removed)
    assert "not a recognized" not in capfd.readouterr().err
