"""What `lw.export` and `lanewise export` write, and what they refuse."""

import json
import os
import platform
import resource
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
import workloads
from lanewise.exporter.ladders import LADDERS

VECTOR = lw.Spec("N", np.float32)


def twice(x):
    return x * 2


def export(folder, kernel=twice, **options):
    return lw.export(kernel, VECTOR, **{"targets": ["x86-64"], "directory": folder} | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def awkward(int, context, new, größe, __x, out, size_t, linux):
    return int + context + new + größe + __x + out + size_t["*/ d"] + linux


awkward.__doc__ = "Ends */ #error one\r\n/* opens ??/\n*\\\n/ #error two \u202e \0 \ud800 é *"


@pytest.mark.parametrize(
    "compiler", ["gcc -xc -std=c99", "g++ -xc++", "clang-22 -xc", "clang-22 -xc++ -std=c++98"]
)
def test_the_users_text_stays_text_in_the_header(tmp_path, compiler, shared_cache, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", shared_cache)
    specs = [lw.Spec(("class", "out"), np.float32, constant=place == 2) for place in range(8)]
    specs[6] = lw.Spec(("class", "out"), [("*/ d", np.float32), ("q", np.uint8, 3)])
    header, _ = lw.export(awkward, *specs, targets="armv8-a", directory=tmp_path)
    use = f'#include "{header}"\n' * 2 + "int main(void) { return awkward(0,0,0,0,0,0,0,0, 0, 1, 2, 0); }\n"
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-"]
    subprocess.run([*compiler.split(), *flags], input=use, text=True, check=True)
    assert "Ends * / #error one\n" in header.read_text()
    assert "{* / d: float32 at 0, q: uint8[3] at 4; 7 bytes}[class_, out]" in header.read_text()


@pytest.mark.parametrize(
    "name", ["", "2x", "a-b", "../up", "x\n", "größe", "int", "new", "_x", "lw_context", "tanh", "a" * 300, 3]
)
def test_a_name_that_c_cannot_have_is_refused(tmp_path, name):
    with pytest.raises(lw.ArgumentError, match="Choose another"):
        export(tmp_path / "new", name=name)
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["x86-64", "graviton3"]}, "two architectures"),
        ({"targets": ["sm_90"]}, "is neither"),
        ({"targets": []}, "at least one"),
        ({"targets": None}, "A target is a name"),
        ({"targets": {"x86-64", "x86-64-v3"}}, "order of targets"),
        ({"targets": ["x86-65"]}, "Unknown target"),
        ({"directory": None}, "must be a path"),
        ({"kernel": lambda x: x}, "'<lambda>' isn't a C identifier"),
        ({"kernel": np.add}, "takes a kernel"),
        ({"kernel": lambda x: np.roots(x), "name": "ranked"}, "np.roots"),
        ({"kernel": lambda x, y: x, "name": "two"}, "missing a required argument"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, options, message):
    with pytest.raises(lw.LanewiseError, match=message):
        export(tmp_path / "new", **options)
    assert not contents(tmp_path)


def test_a_target_that_can_never_win_gets_a_warning(tmp_path):
    with pytest.warns(lw.LanewiseWarning, match="x86-64-v2 is never chosen: x86-64 comes later"):
        export(tmp_path, targets=["x86-64-v2", "x86-64"])


def test_a_folder_that_cannot_be_written_is_refused_before_compiling(tmp_path, monkeypatch):
    def broken(x):
        raise AssertionError

    (tmp_path / "file").touch()
    (tmp_path / "broken.h").mkdir()
    with pytest.raises(lw.ArgumentError, match="file isn't a folder"):
        export(tmp_path / "file" / "inside", broken)
    with pytest.raises(lw.ArgumentError, match=r"broken\.h is a folder"):
        export(tmp_path, broken)
    (tmp_path / "broken.h").chmod(0o500)
    if os.geteuid() == 0:  # whom no mode stops
        monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(lw.ArgumentError, match="is read-only"):
        export(tmp_path / "broken.h" / "inside", broken)


def test_a_disk_that_fills_leaves_the_earlier_files_whole(tmp_path):
    assert export(tmp_path) == (tmp_path / "twice.h", tmp_path / "libtwice.a")
    earlier, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)

    def wordy(x):
        return x * 3

    wordy.__doc__ = "So that the header fails after the library was written.\n" * 5000
    resource.setrlimit(resource.RLIMIT_FSIZE, (256 << 10, limits[1]))
    try:
        with pytest.raises(lw.ArgumentError, match="File too large"):
            export(tmp_path, wordy, name="twice")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == earlier


@pytest.fixture
def command(lanewise):
    return partial(lanewise, "export", f"{workloads.__file__}:byte_sum", "--arg", "uint8[N]")


def test_the_command_takes_this_machines_ladder_and_needs_no_tools(tmp_path, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, out, _ = command("-o", tmp_path / "a" / "b", "--json")
    report = json.loads(out)
    assert status == 0
    assert list(map(lw.Target, report["targets"])) == list(map(lw.Target, LADDERS[platform.machine()]))
    assert "byte_sum(const uint8_t *a, uint64_t *out, int64_t N," in Path(report["header"]).read_text()
    assert Path(report["library"]).read_bytes().startswith(b"!<arch>\n")


def test_the_command_takes_targets_a_name_and_fixed_sizes(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = command("--target", "Raspberry Pi 4", "--name", "add_up", "--size", "N=64")
    assert status == 0
    assert "cortex-a72" in out
    assert "add_up(const uint8_t *a, uint64_t *out, const lw_context" in Path("add_up.h").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--arch", "riscv"],
        ["--arch", "ARM64", "--target", "armv8-a"],
        ["--name", "a b"],
        ["--target", "cuda"],
    ],
)
def test_bad_usage_exits_2(tmp_path, command, arguments):
    status, _, err = command("-o", tmp_path, *arguments)
    assert (status, contents(tmp_path)) == (2, {})
    assert "Error: " in err


@pytest.mark.parametrize("dtype", [">i4", [("d", ">f2"), ("q", "i1", 4)]])
def test_an_array_in_the_other_byte_order_is_refused(tmp_path, dtype):
    with pytest.raises(lw.ArgumentError, match="`x` is in the other byte order"):
        lw.export(lambda x: x, np.zeros(4, dtype), targets="x86-64", directory=tmp_path, name="same")
