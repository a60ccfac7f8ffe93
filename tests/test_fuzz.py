"""The long fuzz reports each way in which a case can fail. The smallest case of each finding is here too."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import differential
import lanewise as lw
from guarded import guarded

FAULTY = """
import os, signal, sys, time, differential, fuzz

def check(seed, target, right=differential.check):
    assert seed != 1, "a wrong element"
    if seed == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == 3:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(60)
    right(seed, target)

differential.check = check
sys.exit(fuzz.main(["--seed=0", "--cases=5", "native"]))
"""


def test_wrong_results_crashes_and_hangs_are_findings():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", FAULTY], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    for line in ["a wrong element", "Died of SIGKILL", "Timed out", "SEED=2 CASES=1", "5 cases, 3 failed"]:
        assert line in done.stdout


def test_only_the_interpreter_gets_more_time(monkeypatch):
    limits, interpret = [], differential.interpret

    def watched(*arguments, **options):
        limits.append(signal.getitimer(signal.ITIMER_REAL)[0])
        return interpret(*arguments, **options)

    monkeypatch.setattr(differential, "interpret", watched)
    signal.alarm(1000)
    try:
        differential.check(1, "native")
    finally:
        left = signal.alarm(0)
    assert 0 < left <= 1000 < limits[0]


def test_a_running_sum_down_the_columns_of_a_long_array():
    x = np.arange(8 * 16.0).reshape(8, 16)
    kernel = lw.jit(lambda x: np.cumsum(x, axis=0)).compile(lw.Spec(("M", 16), x.dtype), target="a64fx")
    np.testing.assert_array_equal(kernel(x), np.cumsum(x, axis=0))


def test_a_long_sum_over_a_concatenation_of_run_time_size():
    kernel, x = lw.jit(lambda x: np.concatenate([x[:1] * 2, x[1:]]).sum()), np.arange(1, 200_002)
    assert kernel.compile(lw.Spec("M", x.dtype))(x) == kernel.py_func(x)


def test_the_bytes_of_an_empty_slice_of_a_triangle():
    def kernel(x):
        copy = abs(np.triu(x, -4)[:, 2:1].view(np.int8).T)
        copy[..., 5:] *= 5
        return copy

    x = np.ones((3, 3), np.int16)
    np.testing.assert_array_equal(lw.jit(kernel)(x), kernel(x), strict=True)


def test_a_guard_whose_sides_turn_out_to_be_one_stored_value():
    def kernel(x):
        least = x.min(0)
        copy = least.reshape(-1).copy()
        copy.T[1:] = copy.T[:-1]
        return np.stack([copy, least, copy], -1), least

    x = np.arange(4.0, 0, -1)[:, None]
    np.testing.assert_equal(lw.jit(kernel)(x), kernel(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_masked_load_that_feeds_a_masked_multiply_add_keeps_its_mask(dtype):
    x = guarded(np.arange(4, dtype=dtype).reshape(2, 2), "end")
    compiled = lw.jit(lambda x: np.var(x / 2)).compile(lw.Spec(("K", "K"), dtype), target="x86-64-v4")
    assert not re.search(r"vmovup.\s+\(.*zmm\d+\n\s+vfm.*\{z\}", compiled.asm)
    assert compiled.emulate(x) == np.var(x / 2)


@pytest.mark.parametrize(
    "kernel", [lambda x: x[:1] + x[:0], lambda x: np.squeeze(x[-1:])], ids=["beside nothing", "squeezed"]
)
def test_a_slice_of_at_most_one_element_counts_as_one(kernel):
    x = np.arange(3)
    compiled = lw.jit(kernel).compile(lw.Spec("K", x.dtype))
    np.testing.assert_array_equal(compiled(x), kernel(x), strict=True)


@pytest.mark.parametrize("kernel", [lambda x: np.squeeze(x[0:-2:-3]), lambda x: x[0:-2:-3] + x[:0]])
def test_a_slice_that_is_empty_in_any_long_array_counts_as_empty(kernel):
    x = np.arange(15)
    assert lw.jit(kernel).compile(lw.Spec("K", x.dtype))(x).shape == (0,)


@pytest.mark.parametrize("start", [lambda s: s, lambda s: np.asarray(s)], ids=["scalar", "no axes"])
@pytest.mark.parametrize(
    "move",
    [
        lambda s: s.reshape(()),
        lambda s: s.squeeze(),
        lambda s: s.T,
        lambda s: np.expand_dims(s, ()),
        lambda s: np.pad(s, 1),
    ],
    ids=["reshape", "squeeze", "transpose", "expand_dims", "pad"],
)
def test_adding_in_place_rebinds_what_numpy_makes_a_scalar(start, move):
    def kernel(x):
        total = alias = move(start(x.max())).copy()
        total += 1
        return alias

    x = np.arange(3)
    assert lw.jit(kernel)(x) == kernel(x)


@pytest.mark.parametrize("target", ["native", "sm_80"])
def test_a_stored_operand_with_an_axis_of_one(target):
    def kernel(x):
        y = np.triu(x[:, :8], -1)[::-1, None].copy()
        y.T[1:] = y.T[:-1]
        return y.mean(keepdims=True)

    x = np.ones((7, 17), np.float32)
    compiled = lw.jit(kernel).compile(lw.Spec(("M", 17), x.dtype), target=target)
    np.testing.assert_allclose(compiled.emulate(x), kernel(x), rtol=1e-6)


def test_a_view_of_the_same_type_after_an_assignment():
    def kernel(x):
        y = x.copy()
        y[:, -2:] = -3
        return y.view(np.int32)

    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    np.testing.assert_array_equal(lw.jit(kernel).compile(lw.Spec(("M", "K"), x.dtype))(x), kernel(x))
