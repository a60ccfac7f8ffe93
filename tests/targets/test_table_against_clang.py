import random
import re
import sys
from functools import cache

import pytest

import refresh_targets
from lanewise.targets import Target
from lanewise.targets.catalogue import catalogue
from lanewise.targets.table import names, table

ARCHITECTURES, CPUS = catalogue()["AArch64 architectures"], catalogue()["AArch64 CPUs"]


run = cache(refresh_targets.run)  # the script and the tests ask clang much the same


def clang(*flags):
    return run("clang-22", "--target=aarch64-linux-gnu", *flags)


@cache
def descriptions():
    """Clang lists enabled extensions by description, not by name."""
    rows = [line for line in clang("--print-supported-extensions").splitlines() if line.startswith("    ")]
    return {row.split()[0]: row[79:] for row in rows[1:]}


def clang_features(text):
    listing = clang(
        "--print-enabled-extensions", f"-march={text}" if text.startswith("armv") else f"-mcpu={text}"
    )
    assert "Extensions enabled" in listing, listing
    return {name for name, description in descriptions().items() if f" {description}\n" in listing}


def test_every_name_that_clang_lists_is_known():
    assert descriptions().keys() <= set(catalogue()["AArch64 extensions"])
    assert set(re.findall(r"^\t(\S+)$", clang("--print-supported-cpus"), re.MULTILINE)) == set(CPUS)
    assert {"armv8-a", "armv8-r", "armv8.9-a", "armv9.7-a"} <= set(ARCHITECTURES)


def test_every_architecture_and_cpu_is_clangs_and_the_refresh_script_changes_nothing(tmp_path, monkeypatch):
    for name in ARCHITECTURES + CPUS:
        assert Target(name).features == clang_features(name), name

    monkeypatch.setattr(refresh_targets, "run", run)
    monkeypatch.setattr(sys, "argv", ["refresh_targets.py", "--output", str(tmp_path)])
    refresh_targets.main()
    for name in ("aarch64.json", "x86_64.json", "nvptx.json"):
        assert (tmp_path / name).read_text() == (refresh_targets.DATA / name).read_text()


@pytest.mark.parametrize("seed", range(2))
def test_random_modifiers(seed):
    draw = random.Random(seed)
    entangled = sorted(names("crypto aes sha2 sha3 sm4 fp simd fp16 fp16fml sve sve2 sve2-aes sve2-bitperm"))
    for _ in range(40):
        base = draw.choice(draw.choice([ARCHITECTURES, CPUS]))
        chosen = [
            draw.choice(draw.choice([entangled, sorted(descriptions())])) for _ in range(draw.randint(1, 5))
        ]
        modifiers = [draw.choice(["", "", "no"]) + name for name in chosen]
        text = "+".join([base, *modifiers])
        ours, theirs = Target(text).features, clang_features(text)
        assert ours <= theirs, text

        # Clang may keep a CPU's feature after +nox. Nothing else may differ.
        removed = {modifier[2:] for modifier in modifiers if modifier.startswith("no")}
        for kept in theirs - ours:
            assert kept in Target(base).features, text
            assert removed & table("aarch64").with_prerequisites([kept]), text
