"""A long module's code is generated in several processes, and runs as one."""

import gc

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime import llvm
from lanewise.runtime.cpu import shares

TABLE = np.arange(256, dtype=np.float32) ** 2
X = np.random.default_rng(0).integers(0, 4, (70, 70), np.uint8)


def stages(x):
    squares = TABLE[x] @ x.T.astype(np.float32)
    return np.sort(squares, 1)[:, ::2].sum(0), np.sin(squares * 0).max(1) + TABLE[x[0]]


@pytest.fixture
def generated(monkeypatch):
    """How many modules each job had."""
    counts = []
    monkeypatch.setattr(shares, "LEAST_LINES", 100)
    monkeypatch.setattr(shares, "usable_cores", lambda: 3)
    monkeypatch.setattr(
        shares, "object_codes", lambda *job: counts.append(len(job[0])) or llvm.object_codes(*job)
    )
    return counts


@pytest.mark.parametrize("in_children", [False, True])
def test_shares_run_as_one_and_come_back_from_the_cache(generated, monkeypatch, in_children):
    monkeypatch.setattr(llvm, "MOST_LINES_IN_PROCESS", 1000 if in_children else 1 << 30)
    kernels = [lw.jit(stages, threads=2) for _ in range(2)]
    for kernel in kernels * 3:
        np.testing.assert_equal(kernel(X), stages(X))
        gc.collect()  # a dead library would be freed at the next link
    assert generated == [3]


def test_each_task_is_defined_once_and_the_shares_are_alike_in_length():
    def sines(x):  # stages of like lengths, so that they can be shared evenly
        return [np.sin(x * scale) for scale in range(2, 8)]

    code = lw.jit(sines).compile(np.ones(100_000, np.float32))._specialisation.code
    modules = [module for module, _ in shares.shared_out(code, 2)]
    assert sum(module.count("define ") for module in modules) == code.ir.count("define ")
    assert max(map(len, modules)) < 0.7 * len(code.ir)


def test_a_task_that_calls_a_function_stays_beside_it():
    x = lw.Spec((256, 256), np.float32)
    code = lw.jit(lambda x: np.exp(x @ x).sum(1)).compile(x, target="apple-m4")._specialisation.code
    (main, _), *others = shares.shared_out(code, 8)
    assert "_streaming" in main
    assert not any("_streaming" in module for module, _ in others)
