"""What is particular to Arm: streaming mode, ZA's calling convention, tiles that fit, and the docs' table."""

import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
import workloads
from arm_code import functions, sve_outside_streaming, unknown_instructions
from cases import random
from emulators import needs_qemu_10
from inner_loop import hottest_loop
from instruction_table import table
from lanewise.api.executors import emulator_for
from lanewise.emit.cpu.streaming import STREAMING, za_support
from lanewise.runtime.code import Call
from raw import raw_code


def compiled_gemm(target, dtype=np.int8):
    function = workloads.gemm if np.dtype(dtype).kind in "iu" else workloads.gemm_float
    specs = lw.Spec((256, 512), dtype), lw.Spec((256, 512), dtype, constant=True)
    return lw.jit(function).compile(*specs, target=target)


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("cortex-a72", np.int8, "smull"),
        ("neoverse-n1", np.int8, "sdot"),
        ("neoverse-n1", np.float32, "fmla"),
        ("a64fx", np.int8, "sdot"),
        ("neoverse-n2", np.int8, "smmla"),
        ("neoverse-v1", np.int8, "smmla"),
        ("neoverse-v2", bfloat16, "bfmmla"),
    ],
)
def test_the_inner_loop_has_no_spills(target, dtype, instruction):
    loop = hottest_loop(compiled_gemm(target, dtype).asm)
    assert (loop.multiplier, loop.spills) == (instruction, ())


def test_the_checks_on_object_code_find_what_a_core_lacks():
    compiled = compiled_gemm("neoverse-v1")
    assert unknown_instructions(compiled, "neoverse-n1")
    assert sve_outside_streaming(compiled, "neoverse-v1")


def test_streaming_mode_and_za_are_on_only_round_the_products():
    listing = "".join(functions(compiled_gemm("apple-m4"), "apple-m4").values())
    events = re.findall(r"smst(?:art|op)\s+\w+|smopa|\bbl\b", listing)
    order = " ".join(" ".join(event.split()) for event in events)
    assert "smstart sm bl smstop sm" in order
    assert re.search("smstart za( smopa)+ smstop za|smstart za smstop za( smopa)+", order)


@needs_qemu_10
@pytest.mark.parametrize("bits", [128, 512])
def test_a_callers_dormant_za_is_saved_before_it_is_used(bits):
    side, sme = bits // 8, "@llvm.aarch64.sme"
    caller = f"""
define internal void @caller(ptr %contents, ptr %saved, ptr %tpidr2) noinline nounwind {STREAMING} {{
  %block = alloca [2 x i64], align 16
  call void {sme}.za.enable()
  {" ".join(f"call void {sme}.ldr(i32 0, ptr %contents, i32 {row})" for row in range(side))}
  store ptr %saved, ptr %block
  %count = getelementptr i64, ptr %block, i64 1
  store i64 {side - 1}, ptr %count
  %address = ptrtoint ptr %block to i64
  call void {sme}.set.tpidr2(i64 %address)
  call void @take_za()
  %after = call i64 {sme}.get.tpidr2()
  store i64 %after, ptr %tpidr2
  call void {sme}.za.disable()
  ret void
}}"""
    body = "call void @caller(ptr %contents, ptr %saved, ptr %tpidr2)\nret i32 0"
    code = raw_code(body, ["contents"], ["saved", "tpidr2"], "apple-m4", others=za_support() + caller)
    contents = random(np.random.default_rng(0), np.uint8, side, side)
    saved, tpidr2 = np.zeros((side - 1, side), np.uint8), np.ones(1, np.int64)
    emulator_for(code, vector_bits=bits).run(Call([contents], [saved, tpidr2]))
    np.testing.assert_array_equal(saved, contents[:-1])
    assert tpidr2 == 0


def test_the_table_in_the_docs_is_made_from_the_rows():
    assert table() in (Path(__file__).parents[1] / "docs/arm.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("vector_bits", [128, 512])
@pytest.mark.parametrize("dtype", [np.uint32, np.float32, np.int64])
@pytest.mark.parametrize("wide", [np.float64, np.float32, np.int8])
def test_pairs_are_unzipped_in_vectors_of_any_width(dtype, wide, vector_bits):
    def products(x):
        return x[::2].astype(wide) * x[1::2].astype(wide)

    x = (np.arange(600) % 11).astype(dtype)
    compiled = lw.jit(products).compile(x, target="neoverse-v1")
    np.testing.assert_array_equal(compiled.emulate(x, vector_bits=vector_bits), products(x))
