"""`lanewise bench`: what it counts and what it reports. No test depends on how fast anything is."""

import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
import workloads
from lanewise.backends import cpu
from lanewise.cli import bench
from lanewise.roofline import measure
from lanewise.roofline.plot import roofline
from lanewise.roofline.work import work_of

GEMM = ("bench", "workloads:gemm", "--arg=int8[M,64]", "--arg=const int8[48,64]", "--size=M=8")


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(bench, "KERNEL_SECONDS", 0.01)
    monkeypatch.setattr(measure.best_seconds, "__defaults__", (0.01,))


def work(function, *specs):
    program = lw.jit(function).compile(*specs)._specialisation.build.combined
    given = [math.prod(spec.shape) * spec.dtype.itemsize for spec in specs]
    return work_of(program, lw.Target.host(), {}, given)


@pytest.mark.parametrize(
    ("function", "dtype", "operands"),
    [
        (workloads.gemm, np.int8, "int8"),
        (workloads.gemm_broadcast, np.int8, "int8"),
        (workloads.gemm_float, bfloat16, "bf16"),
        (workloads.gemm_float, np.float32, "f32"),
    ],
)
def test_a_product_counts_two_operations_and_each_byte_once(function, dtype, operands):
    counted = work(function, lw.Spec((5, 64), dtype), lw.Spec((7, 64), dtype))
    assert counted.operations == {operands: 2 * 5 * 7 * 64}
    assert counted.bytes == (5 + 7) * 64 * np.dtype(dtype).itemsize + 5 * 7 * 4


def test_a_table_counts_for_what_is_read_of_it():
    counted = work(lambda table, at: table[at] * 2, lw.Spec((1000, 8), np.float32), lw.Spec(3, np.int32))
    assert (counted.operations, counted.bytes) == ({"f32": 24}, 96 + 12 + 96)


def test_a_program_counts_the_turns_that_it_takes(lanewise, tmp_path):
    source = "def doubles(x, ends):\n  for _ in range(ends[0]):\n    x[:ends[1]] *= x[0]\n  return x[x != 0]"
    (tmp_path / "looping.py").write_text(source)
    given = f"{tmp_path}/looping.py:doubles", "--arg=float32[50]", "--arg=(200, 10)"
    report = json.loads(lanewise("bench", *given, "--threads=1", "--json").out)
    assert report["operations"] == 200 * 10
    assert 2 * 200 <= report["bytes"] <= 3 * 200
    for level in ("explain", "trace", "combine", "plan", "loops", "llvm"):
        assert "x" in lanewise("compile", *given, f"--show={level}").out


def test_a_math_function_counts_as_its_usual_path():
    assert 1000 <= work(lambda x: np.sin(x), lw.Spec(100, np.float32)).operations["f32"] <= 4000


@pytest.mark.parametrize("threads", [1, 2])
def test_the_report_names_the_limit_that_binds(lanewise, tmp_path, threads):
    result = lanewise(*GEMM, "--threads", threads, "--json", "--plot", tmp_path / "roof.SVG")
    report = json.loads(result.out)
    floors = {name: limit["seconds"] for name, limit in report["limits"].items()}
    assert (result.status, report["threads"], report["operations"]) == (0, threads, 2 * 8 * 48 * 64)
    assert min(floors.values()) > 0
    assert floors[report["binding"]] == max(floors.values())
    assert report["share_of_limit"] == max(floors.values()) / report["seconds"]["lanewise"]
    assert "gemm on " in "".join(ElementTree.parse(tmp_path / "roof.SVG").getroot().itertext())


def test_a_kernel_with_no_work_is_bound_by_its_call(lanewise):
    result = lanewise("bench", "workloads:byte_sum", "--arg=uint8[0]")
    assert result.status == 0
    assert "The call limit binds" in result.out


def test_a_kernel_at_its_limit_is_drawn_on_the_roof():
    picture = ElementTree.fromstring(roofline("k", 100, 10, 10, {"lanewise": 100, "NumPy": 1}))
    ours, _, numpy, _ = picture.iterfind("{*}circle")
    ridge = picture.find("{*}polyline[@stroke-width='2']").get("points").split()[1]
    assert ridge == f"{ours.get('cx')},{ours.get('cy')}"
    assert float(numpy.get("cy")) > float(ours.get("cy"))


def test_a_wrong_result_is_not_timed(lanewise, monkeypatch):
    emit = cpu.emit
    monkeypatch.setattr(cpu, "emit", lambda *given: emit(*given).replace("fdiv", "fmul"))
    result = lanewise("bench", "workloads:quantize_rows", "--arg=float32[4,64]")
    assert (result.status, result.out) == (1, "")
    assert "differs from NumPy's" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (GEMM[:-1], "--size M=64"),
        ([*GEMM, "--target=sm_80"], "can't run sm_80"),
        ([*GEMM, "--plot=roof.png"], "roof.svg"),
        ([*GEMM, "--plot=missing/roof.svg"], "no folder missing"),
        ([*GEMM, "--threads=0"], "--threads"),
        ([*GEMM, "--threads=100000"], "from 1 to"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(lanewise, arguments, message):
    result = lanewise(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
