import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from cpu_dumps import V8_6, V9, arm_cpuinfo

from lanewise.targets.toolchain import compiler
from lanewise.targets.toolchain.probes import PROBES

GCC, CLANG = "aarch64-linux-gnu-gcc", "clang-22 --target=aarch64-linux-gnu"
PROGRAM = Path(__file__).with_name("intrinsics.c")
ARMV9 = "armv9-a+sve2+fp16fml+sha3+bf16+i8mm"

# target: (QEMU's model, the features whose intrinsics must run)
MODELS = {
    "cortex-a72": ("cortex-a72", "simd crc"),
    "graviton2": ("neoverse-n1", "simd crc dotprod fp16"),
    "a64fx": ("a64fx", "simd crc fp16 sve"),
    ARMV9: ("max,sme=off", "simd crc dotprod fp16 fp16fml sha3 i8mm bf16 sve sve2"),
}


@pytest.fixture
def choose(lanewise):
    def run(cc, *arguments):
        status, out, err = lanewise("flags", "--cc", cc, "--json", *arguments)
        assert status == 0, err
        report = json.loads(out)
        assert err == "".join(f"lost {name}: {why}\n" for name, why in report["lost"].items())
        return report

    return run


@pytest.fixture
def wrapper(tmp_path):
    """Makes a compiler that runs some shell, and then GCC's preprocessor. Its $source is the file's text."""

    def make(script):
        path = tmp_path / "my cc"
        source = 'for word; do case "$word" in *.c) source=$(cat "$word");; esac; done'
        path.write_text(f'#!/bin/sh\n{source}\n{script}\nexec {GCC} -E "$@"\n')
        path.chmod(0o755)
        return path

    return make


def emulate(program, model):
    return subprocess.run(
        ["qemu-aarch64", "-cpu", model, program], capture_output=True, text=True, check=False
    )


def build(cc, flags, program):
    subprocess.run([*shlex.split(cc), *flags, "-O2", "-static", PROGRAM, "-o", program], check=True)
    return program


@pytest.mark.parametrize("cc", [GCC, CLANG], ids=["gcc", "clang"])
@pytest.mark.parametrize("target", MODELS)
def test_a_program_uses_the_promised_intrinsics_and_runs(choose, tmp_path, cc, target):
    model, features = MODELS[target]
    report = choose(cc, "--target", target)
    done = emulate(build(cc, report["flags"], tmp_path / "program"), model)
    assert (done.returncode, done.stdout.split()) == (0, features.split())
    assert set(features.split()) - {"simd"} <= set(report["features"])


def test_flags_that_compile_need_not_run(choose, tmp_path):
    done = emulate(build(GCC, ["-march=armv9-a"], tmp_path / "program"), "neoverse-n1")
    assert done.returncode == -signal.SIGILL
    assert choose(GCC, "--target", "graviton2")["flags"][0].startswith("-march=armv8.2-a+")


def test_cmake(lanewise, tmp_path):
    _, script, _ = lanewise("flags", "--cc", GCC, "--target", "a64fx", "--vector-bits", 512, "--cmake")
    (tmp_path / "flags.cmake").write_text(script)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(example C)
        include(flags.cmake)
        if(NOT LANEWISE_SVE_FOUND OR LANEWISE_SVE2_FOUND OR NOT DEFINED LANEWISE_SME_I16I64_FOUND)
          message(FATAL_ERROR "wrong features")
        endif()
        add_executable(program "{PROGRAM}")
        target_compile_options(program PRIVATE ${{LANEWISE_FLAGS}})
        target_link_options(program PRIVATE -static)
    """)
    assert "-msve-vector-bits=512" in script
    cross = [f"-DCMAKE_C_COMPILER={GCC}", "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", *cross], check=True)
    subprocess.run(["cmake", "--build", tmp_path / "build"], check=True)
    assert emulate(tmp_path / "build/program", "a64fx").stdout.split() == MODELS["a64fx"][1].split()


def test_the_default_machine_is_the_host(lanewise, tmp_path):
    status, out, _ = lanewise("flags", "--cc", "gcc")
    source = (
        "int main(int n, char **v) { int s = 0; for (int i = 0; i < 99 * n; i++) s += i * i; return s % 7; }"
    )
    subprocess.run(
        ["gcc", *out.split(), "-O3", "-xc", "-", "-o", tmp_path / "a"], input=source.encode(), check=True
    )
    assert status == 0
    assert subprocess.run([tmp_path / "a"], check=False).returncode == sum(i * i for i in range(99)) % 7


@pytest.mark.parametrize(
    ("arch", "base", "driver"), [("aarch64", "armv9-a", "clang++-22"), ("x86_64", "x86-64", "clang-22")]
)
def test_clang_builds_every_probe(choose, arch, base, driver):
    report = choose(f"{driver} --target={arch}-linux-gnu", "--target", "+".join([base, *PROBES[arch]]))
    assert report["features"] == list(PROBES[arch])


def test_plain_armv9_stays_armv9_where_gcc_implies_more_than_clang(choose):
    report = choose(GCC, "--target", "armv9-a")
    assert (report["flags"], report["lost"]) == (["-march=armv9-a+nofp16fml"], {})


def test_armv9_needs_sve2(choose, tmp_path):
    for features, level in [(V9, "armv9-a"), (V8_6, "armv8.5-a")]:
        (tmp_path / "cpuinfo").write_text(arm_cpuinfo(features, 0xD4E))
        report = choose(CLANG, "--cpuinfo", tmp_path / "cpuinfo")
        assert report["flags"][0].startswith(f"-march={level}+")
        assert ("sve" in report["flags"][0]) == (level == "armv9-a")
        assert {"i8mm", "bf16"} <= set(report["features"])


def test_a_compiler_without_armv9_keeps_sve2(choose, wrapper):
    cc = wrapper('case "$*" in *armv9*) echo "cc1: error: no such architecture" >&2; exit 1;; esac')
    report = choose(cc, "--target", f"{ARMV9}+aes")
    assert report["flags"][0].startswith("-march=armv8.5-a+")
    assert {"sve2", "bf16", "i8mm", "sha3", "fp16fml"} <= set(report["features"])
    assert report["lost"] == {"armv9-a": "no such architecture"}


def test_an_accepted_flag_whose_intrinsic_fails_is_dropped(choose, wrapper):
    cc = wrapper('case "$source" in *svmlalb*) echo "probe.c:1: error: no svmlalb" >&2; exit 1;; esac')
    report = choose(cc, "--target", "armv9-a+bf16+fp16fml")
    assert report["flags"] == ["-march=armv8.5-a+fp16+fp16fml+bf16+sve"]
    assert report["lost"] == {"armv9-a": "it implies sve2: no svmlalb", "sve2": "no svmlalb"}


def test_features_that_clash_are_not_both_kept(choose, wrapper):
    cc = wrapper('case "$*" in *dotprod*i8mm*) echo "error: they clash" >&2; exit 1;; esac')
    report = choose(cc, "--target", "armv8.2-a+dotprod+i8mm")
    assert (report["flags"], report["lost"]) == (["-march=armv8.2-a+dotprod"], {"i8mm": "they clash"})


def test_a_flag_that_brings_what_the_machine_lacks_is_dropped(choose, wrapper):
    cc = wrapper('case "$*" in *+dotprod*) set -- "$@" -march=armv8.2-a+dotprod+sve;; esac')
    report = choose(cc, "--target", "armv8.2-a+fp16+dotprod")
    assert report["flags"] == ["-march=armv8.2-a+fp16"]
    assert report["lost"] == {"dotprod": "it turns on sve, which the machine lacks"}


def test_probes_are_cached_until_the_compiler_changes(choose, wrapper, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    log = tmp_path / "log"

    def compiles(cc):
        log.write_text("")
        assert choose(cc, "--target", "armv8-a+crc")["flags"] == ["-march=armv8-a+crc"]
        return log.read_text().count(" -c ")

    cc = wrapper(f'echo "$*" >> "{log}"')
    cold = compiles(cc)
    assert cold > compiles(cc) == 0
    for entry in tmp_path.glob("cache/*/*/*"):
        entry.write_text("damaged")
    assert compiles(cc) == cold
    assert compiles(wrapper(f'echo "$*" >> "{log}" # upgraded')) == cold


def test_the_command_never_reaches_a_shell(lanewise, tmp_path):
    status, _, _ = lanewise("flags", "--cc", f"{GCC} ; touch {tmp_path}/made", "--target", "graviton2")
    assert status == 2
    assert not (tmp_path / "made").exists()


def test_a_compiler_that_hangs(lanewise, wrapper, monkeypatch):
    monkeypatch.setattr(compiler, "IDENTIFY_TIMEOUT", 0.2)
    status, _, err = lanewise("flags", "--cc", wrapper("sleep 600"))
    assert (status, err.count("\n")) == (2, 1)
    assert "hangs" in err


@pytest.mark.parametrize(
    ("cc", "arguments", "message"),
    [
        ("no-such-compiler -O2", [], "no compiler 'no-such-compiler'"),
        ("", [], "empty"),
        ("gcc '", [], "can't be split"),
        ("true", [], "doesn't work as GCC or clang"),
        (__file__, [], "can't be run"),
        (GCC, ["--target", "haswell"], "builds for aarch64, and the machine is x86_64"),
        ("clang-22 --target=armv7a-linux-gnueabihf", ["--target", "cortex-a72"], "builds for 32-bit Arm"),
        (GCC, ["--target", "sm_90"], "GPU target"),
        (GCC, ["--target", "armv8-a+nosimd"], "lacks NEON"),
        (GCC, ["--target", "graviton3", "--vector-bits", 512], "have 256 bits"),
        (GCC, ["--target", "graviton2", "--vector-bits", 128], "has no SVE"),
        (GCC, ["--target", "armv9-a", "--vector-bits", 200], "not 200"),
        (GCC, ["--json", "--cmake"], "not both"),
    ],
)
def test_bad_usage(lanewise, cc, arguments, message):
    status, out, err = lanewise("flags", "--cc", cc, *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
