from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.emulate.qemu import QemuExecutor
from lanewise.emulate.qemu_cpus import qemu_cpu
from lanewise.ir.index import Size
from lanewise.runtime.code import Call
from raw import raw_code

BASELINES = ["armv8-a", "x86-64"]
OFFSET = Size("offset", None)
READ_BYTE = """
  %address = getelementptr i8, ptr %source, i64 %offset
  %byte = load i8, ptr %address
  store i8 %byte, ptr %result
  ret i32 0
"""


def read_byte(target, source, offset):
    result = np.zeros(1, np.uint8)
    code = raw_code(READ_BYTE, ["source"], ["result"], target, sizes=[OFFSET])
    QemuExecutor(code).run(Call([source], [result], {OFFSET: offset}))
    return result[0]


@pytest.mark.parametrize("target", BASELINES)
def test_a_buffer_ends_at_a_guard_page(target):
    source = np.arange(100, dtype=np.uint8)
    assert read_byte(target, source, 99) == 99
    with pytest.raises(lw.TargetError, match="SIGSEGV"):
        read_byte(target, source, 100)


def test_strides_are_kept():
    assert read_byte("armv8-a", np.arange(100, dtype=np.uint8)[::-3], -6) == 93


@pytest.mark.parametrize("target", [*BASELINES, "x86-64-v3"])
def test_scratch_tasks_and_tables_work(target):
    others = """
    @table = private constant [4 x i64] [i64 5, i64 7, i64 11, i64 13]
    define internal void @task(ptr %scratch, i64 %index, i64 %worker) {
      %from = getelementptr i64, ptr @table, i64 %index
      %to = getelementptr i64, ptr %scratch, i64 %index
      %value = load i64, ptr %from
      store i64 %value, ptr %to
      ret void
    }"""
    body = """
      %scratch = call ptr %allocate(ptr %context, i64 32)
      call void %parallel_for(ptr %context, ptr @task, ptr %scratch, i64 4)
      %values = load <4 x i64>, ptr %scratch, align 64
      store <4 x i64> %values, ptr %result, align 8
      call void %release(ptr %context, ptr %scratch)
      ret i32 0"""
    result = np.zeros(4, np.int64)
    QemuExecutor(raw_code(body, [], ["result"], target, others=others)).run(Call([], [result]))
    assert result.tolist() == [5, 7, 11, 13]


@pytest.mark.parametrize("target", ["armv8.2-a+sve", "armv9-a"])
@pytest.mark.parametrize("vector_bits", [128, 256, 512, 2048])
def test_vectors_have_the_length_asked_for(target, vector_bits):
    body = "%scale = call i64 @llvm.vscale.i64()\n store i64 %scale, ptr %result\n ret i32 0"
    result = np.zeros((), np.int64)
    QemuExecutor(raw_code(body, [], ["result"], target), vector_bits=vector_bits).run(Call([], [result]))
    assert result * 128 == vector_bits


@pytest.mark.parametrize(
    ("built", "claimed", "intrinsic", "lanes", "operands"),
    [
        (
            "armv8.2-a+dotprod",
            "armv8-a",
            "aarch64.neon.sdot",
            "<4 x i32>",
            ["<4 x i32>", "<16 x i8>", "<16 x i8>"],
        ),
        (
            "armv8.6-a",
            "neoverse-n1",
            "aarch64.neon.smmla",
            "<4 x i32>",
            ["<4 x i32>", "<16 x i8>", "<16 x i8>"],
        ),
        ("x86-64-v3", "x86-64-v2", "x86.avx2.pmadd.wd", "<8 x i32>", ["<16 x i16>", "<16 x i16>"]),
    ],
)
def test_the_cpu_lacks_what_the_target_lacks(built, claimed, intrinsic, lanes, operands):
    lines = [f"%p{number} = load {kind}, ptr %data, align 1" for number, kind in enumerate(operands)]
    passed = ", ".join(f"{kind} %p{number}" for number, kind in enumerate(operands))
    lines += [
        f"%r = call {lanes} @llvm.{intrinsic}({passed})",
        f"store {lanes} %r, ptr %data, align 1",
        "ret i32 0",
    ]
    code = raw_code("\n".join(lines), [], ["data"], built)
    call = Call([], [np.zeros(32, np.uint8)])
    QemuExecutor(code).run(call)

    mislabelled = replace(code, target=lw.Target(claimed))
    vars(mislabelled)["binary"] = code.binary
    with pytest.raises(lw.TargetError, match="SIGILL"):
        QemuExecutor(mislabelled).run(call)


@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        ("raspberry-pi-4", "cortex-a72"),
        ("armv8.2-a+dotprod", "neoverse-n1"),
        ("armv8.2-a+sve", "a64fx,sve-default-vector-length=32"),
        ("armv8.6-a", "max,sve=off"),
        ("graviton3", "neoverse-v1,sve-default-vector-length=32"),
        ("graviton4", "max,sme=off,sve-default-vector-length=32"),
    ],
)
def test_the_least_model_is_chosen(target, cpu):
    assert qemu_cpu(lw.Target(target), 256) == cpu


def test_a_failure_code_comes_back():
    code = raw_code("ret i32 2", [], [], "armv8-a", failures=["first", "second"])
    with pytest.raises(lw.BoundsError, match="second"):
        QemuExecutor(code).run(Call([], []))


def test_a_library_call_is_named():
    code = raw_code("call void @absent()\n ret i32 0", [], [], "armv8-a", others="declare void @absent()")
    with pytest.raises(lw.TargetError, match="absent"):
        QemuExecutor(code)
