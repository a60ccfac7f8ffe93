"""The parts of the benchmark that could flatter lanewise if they were wrong. Nothing here needs a peer."""

import ctypes
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise as lw
import workloads
from inner_loop import conversions, hottest_loop, inner_loops, modelled_rate, products
from lanewise.emit.cpu.amx import configuration
from lanewise.ir import loops
from lanewise.ir.index import as_index
from lanewise.roofline.limits import PEAKS, WHOLE_TILES, peak_loop, peaks
from scoreboard import data, limits, modelled
from scoreboard.chart import ratio_chart
from scoreboard.host import Tier
from scoreboard.measure import Contender, agrees_with, checked
from scoreboard.report import Line

X86 = """
kernel:
    pushq %rbp
    movq %rsp, %rbp
.LBB0_1:                      # =>This Loop Header: Depth=1
    vpdpbusd %zmm0, %zmm1, %zmm9
.LBB0_2:
    vmovdqu64 (%rsi), %zmm0
    vmovdqa64 %zmm0, (%rsp,%rax)
    addq $64, %rsi
    subq $1, %rdx
    jne .LBB0_2
    .p2align 4
.LBB0_3:
    vpdpbusd %zmm0, %zmm1, %zmm2
    {vex} vpdpbusd 32(%rsp), %ymm1, %ymm3
    vmovdqa %ymm3, -64(%rbp)
    jne .LBB0_3
    jb .LBB0_1
    retq
"""
ARM = """
kernel:
.LBB0_1:                      // %loop
    ldr q0, [sp, #16]
    ldr q1, [x1], #16
    sdot v2.4s, v0.16b, v1.4b[0]
    tbnz w3, #0, .LBB0_1
"""


def test_the_hottest_loop_is_innermost_and_makes_the_most_products():
    assert [len(loop.instructions) for loop in inner_loops(X86)] == [5, 4]
    loop = hottest_loop(X86)
    assert (loop.multiplier, loop.products) == ("vpdpbusd", 64 + 32)


def test_a_loop_knows_the_rest_of_the_loop_that_holds_it_alone():
    nested = ARM.replace("kernel:", "kernel:\n.LBB0_0:\n movi v2.2d, #0") + "scvtf v2.4s, v2.4s\nb.lo .LBB0_0"
    loop = hottest_loop(nested)
    assert (loop.before, loop.after) == (("movi v2.2d, #0",), ("scvtf v2.4s, v2.4s", "b.lo .LBB0_0"))
    assert hottest_loop(X86).after == ()


def test_spills_are_fixed_stack_slots():
    assert [len(loop.spills) for loop in inner_loops(X86)] == [0, 2]
    assert len(hottest_loop(X86.replace("movq %rsp, %rbp", "")).spills) == 1
    assert hottest_loop(ARM).spills == ("ldr q0, [sp, #16]",)


@pytest.mark.parametrize(("cpu", "rate"), [("icelake-server", 128), ("alderlake", 64), ("neoverse-n1", 32)])
def test_peak_loops_reach_the_modelled_rate_of_the_dot_instruction(cpu, rate):
    target = lw.Target(cpu)
    body = peaks(target, "int8")[0].body(target.arch)
    assert modelled_rate(body, target.arch, cpu) == pytest.approx(rate, rel=0.02)


@pytest.mark.parametrize("peak", PEAKS, ids=lambda peak: peak.step)
def test_a_peak_counts_the_products_of_its_instruction(peak):
    assert peak.products == sum(map(products, peak.step.replace("#", "0").split("; ")))


@pytest.mark.skipif(lw.Target.host().arch != "x86_64", reason="it assembles for the host")
@pytest.mark.parametrize("operands", ["int8", "bf16"])
def test_amx_has_a_peak_loop_with_whole_tiles(operands):
    target = lw.Target("sapphirerapids")
    peak, loads = peaks(target, operands)[0], [loops.Value(loops.Type(np.dtype(np.int8), as_index(1024)))] * 8
    assert peak.is_on_tiles and callable(peak_loop(target, peak))
    assert (
        configuration([loops.TileLoad(each, at, None, 64, 16, True) for at, each in enumerate(loads)])
        == WHOLE_TILES
    )


def test_scalable_vectors_count_at_the_cores_length():
    assert products("smmla z0.s, z1.b, z2.b", 256) == 2 * products("smmla v0.4s, v1.16b, v2.16b", 256) == 64
    converts = ["scvtf s0, s0", "scvtf v0.4s, v0.4s", "scvtf z0.s, p0/m, z0.s", "fcvtl v0.4s, v0.4h"]
    assert [conversions(instruction, 256) for instruction in converts] == [1, 4, 8, 0]


def test_the_c_kernel_is_the_same_kernel(tmp_path):
    w, x = data.blocks(workloads.Q4_0, 5, 3), data.blocks(workloads.Q8_0, 3)
    source = Path(modelled.__file__).with_name("q4_gemv.c")
    for number, flags in enumerate(modelled.C_SPELLINGS.values()):
        library, y = tmp_path / f"q4_{number}.so", np.zeros(5, np.float32)
        subprocess.run(["clang-22", "-shared", "-fPIC", "-O3", *flags, source, "-o", library], check=True)
        ctypes.CDLL(library).q4_gemv(w.ctypes, x.ctypes, y.ctypes, ctypes.c_size_t(5), ctypes.c_size_t(3))
        assert agrees_with(workloads.q4_gemv(w, x))(y)


def test_the_limits_run_on_this_machine():
    host = lw.Target.host()
    contenders = [*limits.peak_rates(host, "int8", 1), *limits.plain_read(host, np.zeros(4096))]
    assert [checked(contender).failure for contender in contenders] == [None] * len(contenders)
    assert len(contenders) >= 2


def test_a_saturated_sum_is_wrong():
    check = agrees_with(np.array([10**9, 64770], np.int32))
    assert check(np.array([10**9, 64770], np.int32))
    assert not check(np.array([10**9, 32767], np.int32))
    assert not check(np.array([10**9, np.nan], np.float32))
    assert not check(np.array([[10**9, 64770]], np.int32))


def test_a_contender_that_raises_does_not_count():
    timing = checked(Contender("peer", lambda: lambda: 1 / 0))
    assert (timing.is_right, timing.failure) == (False, "ZeroDivisionError: division by zero")


def test_peers_are_capped_to_a_lesser_tier():
    assert Tier(lw.Target("x86-64-v3")).peer_caps["ONEDNN_MAX_CPU_ISA"] == "AVX2"
    assert Tier(lw.Target("x86-64-v3+avxvnni")).peer_caps["ONEDNN_MAX_CPU_ISA"] == "AVX2_VNNI"


def test_the_charts_bars_are_as_long_as_the_ratios():
    def line(name, ratio):
        return Line({"Workload": name, "Fastest exact peer": "9 GB/s, <peer>", "Ratio": ratio}, None)

    lines = [line("a", "0.50"), line("a, as b", "9"), line("c", "1.50"), Line.failure({"Workload": "d"})]
    chart = ElementTree.fromstring(ratio_chart("R&D host", lines))
    _, a, c, d = (float(bar.get("width")) for bar in chart.iterfind("{*}rect"))
    assert (c / a, d) == (3, 0)
    assert {"R&D host", "<peer>", "0.50", "none"} <= {text.text for text in chart.iterfind("{*}text")}
