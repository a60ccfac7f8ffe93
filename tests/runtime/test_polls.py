"""Loops that run in strips give what they gave whole, and only loops that may be long have strips."""

import numpy as np
import pytest

import lanewise as lw
import workloads
from lanewise.emit.cpu import polls
from lanewise.runtime.cpu import context

rng = np.random.default_rng(5)

KERNELS = {
    "product": lambda a: workloads.gemm(a, a),
    "sums": lambda a: a.sum(-1) + a.max(-1) + a.sum(),
    "columns": lambda a: a.sum(0) + a.argmax(0),
    "scan": lambda a: np.cumsum(a, -1).T * 2,
}


@pytest.mark.parametrize("target", ["native", "armv9-a"])
@pytest.mark.parametrize("function", KERNELS.values(), ids=KERNELS)
def test_short_strips_give_the_same_results(monkeypatch, function, target):
    monkeypatch.setattr(polls, "RATION", 100)
    monkeypatch.setattr(context, "PATIENCE", 1)
    for spec in (("M", "N"), (37, 1003)):
        a = rng.integers(-128, 128, (37, 1003), np.int8)
        kernel = lw.jit(function, target=target, threads=2).compile(lw.Spec(spec, np.int8))
        np.testing.assert_array_equal(kernel(a), function(a), strict=True)


@pytest.mark.parametrize(("shape", "count"), [((8, 100), 0), ((10**6, 100), 1), (("M", "N"), 1)])
def test_only_the_loop_over_many_rows_polls(shape, count):
    asm = lw.jit(workloads.softmax, target="x86-64-v3").compile(lw.Spec(shape, np.float32)).asm
    task = asm[asm.index("run_stage1:") :]
    assert task.count("call") == count
