import numpy as np
import pytest

import lanewise as lw
from emulators import needs_qemu_10
from lanewise.emulate import qemu_program
from lanewise.emulate.qemu import QemuExecutor
from lanewise.emulate.qemu_program import find_qemu
from lanewise.runtime.code import Call
from raw import raw_code

STREAMING_LENGTH = "%words = call i64 @llvm.aarch64.sme.cntsd()\n store i64 %words, ptr %result\n ret i32 0"


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Starts from a machine with no QEMU, and installs programs that only know their version."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(qemu_program, "CHECKOUT_TOOLS", tmp_path)

    def install(name, version):
        program = tmp_path / name
        program.write_text(f"#!/bin/sh\necho '{name} version {version} (Debian 1:{version}+dfsg)'\n")
        program.chmod(0o700)
        return str(program)

    return install


def sme_code(target):
    return raw_code(STREAMING_LENGTH, [], ["result"], target)


def test_a_missing_qemu_is_named(install):
    with pytest.raises(lw.TargetError, match="apt install qemu-user"):
        find_qemu(raw_code("ret i32 0", [], [], "armv8-a"))


@pytest.mark.parametrize(
    ("target", "version", "needed"), [("armv9-a+sme", "7.2.19", "10.0"), ("apple-m4", "10.1.3", "10.2")]
)
def test_an_old_qemu_is_refused_for_sme_instructions_alone(install, target, version, needed):
    old = install("qemu-aarch64", version)
    assert find_qemu(raw_code("ret i32 0", [], [], target)) == old
    with pytest.raises(lw.TargetError, match=f"needs QEMU {needed} or later"):
        find_qemu(sme_code(target))


def test_sme_gets_the_newest_qemu(install):
    install("qemu-execve-aarch64", "9.2.2")
    newest = install("qemu-aarch64", "10.0.0")
    assert find_qemu(sme_code("armv9-a+sme")) == newest


@needs_qemu_10
@pytest.mark.parametrize("target", ["armv9-a+sme", "apple-m4"])
@pytest.mark.parametrize("vector_bits", [128, 512, 2048])
def test_streaming_vectors_have_the_length_asked_for(target, vector_bits):
    result = np.zeros((), np.int64)
    QemuExecutor(sme_code(target), vector_bits=vector_bits).run(Call([], [result]))
    assert result * 64 == vector_bits
