"""A program with steps is judged against its own spread under reordered sums, which a fault lies outside."""

from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from lanewise.agreement import Reference, disagreement
from lanewise.trace import ufuncs

f32 = np.float32


def normal(*shape, dtype=f32):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(dtype)


def recurrence(xs, w, h):
    ys = []
    for x in xs:
        h[:] = np.tanh(h @ w / 8 + x)
        ys.append(h.sum() + 100)
    return {"ys": np.array(ys), "name": "rnn"}


def arguments(dtype=f32):
    return [normal(20, 32, dtype=dtype), normal(32, 32, dtype=dtype), normal(32, dtype=dtype)]


@pytest.fixture(scope="module")
def judged():
    given = arguments()
    reference = Reference(recurrence, given)
    assert (given[2] == arguments()[2]).all()
    return reference, lw.jit(recurrence)(*given), given


def test_a_recurrence_agrees_without_numpys_bits(judged):
    reference, result, _ = judged
    verdict = reference.judge(result)
    assert (verdict.problem, verdict.error > 0) == (None, True)


def test_a_small_error_in_a_result_or_an_argument_does_not(judged):
    reference, result, (xs, w, h) = judged
    assert "['ys']: " in disagreement(result | {"ys": result["ys"] * f32(1.0001)}, reference)
    assert "expected" in disagreement(result | {"name": "other"}, reference)
    assert "argument 2: " in reference.judge(result, arguments=[xs, w, h + f32(1e-4)]).problem
    assert "argument 1: " in reference.judge(result, arguments=[xs, np.nextafter(w, 9), h]).problem


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_in_other_types(dtype):
    reference = Reference(recurrence, given := arguments(dtype))
    assert disagreement(lw.jit(recurrence)(*given), reference) is None


def test_without_a_sum_only_numpys_bits_agree():
    def stencil(u, v):
        for _ in range(150):
            u[1:] = (u[1:] + v[:-1]) / 3

    u = normal(9)
    reference = Reference(stencil, [u, u])
    lw.jit(stencil)(u, u)
    assert disagreement(None, reference) is None
    u[4] = np.nextafter(u[4], 9)
    assert "1 of 9 elements differ" in disagreement(None, reference)


def test_a_fault_in_the_tracer_is_not_believed(monkeypatch):
    monkeypatch.setitem(ufuncs.UFUNCS, np.tanh, ufuncs.UFUNCS[np.sin])
    reference = Reference(recurrence, given := arguments())
    assert "elements differ" in disagreement(lw.jit(recurrence)(*given), reference)


@pytest.mark.parametrize("dtype", [f32, np.float64])
def test_a_fused_product_may_overflow_otherwise(dtype):
    def first_sum(x, w, out):
        out[0] = (x * w).sum()

    x, out = np.full(2, np.finfo(dtype).max), np.ones(9, dtype)
    reference = Reference(first_sum, [x, np.array([2, -2], dtype), out])
    out[0] = np.inf
    assert disagreement(None, reference) is None
    out[1] = np.inf
    assert "at [1] got inf" in disagreement(None, reference)


def test_chaos_is_undecided():
    def logistic(x):
        s = (x * x).mean() / 3
        for _ in range(130):
            s = f32(3.9) * s * (1 - s)
        return s

    verdict = Reference(logistic, [normal(99)]).judge(f32(0.123))
    assert verdict.is_undecided
    assert verdict.problem


@dataclass
class Cell:
    w: np.ndarray
    h: np.ndarray


def test_an_attribute_that_is_bound_anew_is_judged():
    def step(cell, x):
        cell.h = np.tanh(cell.h @ cell.w + x)

    cell = Cell(lw.constant(normal(32, 32)), normal(32))
    reference = Reference(step, [cell, 0.5])
    assert "argument 0: .h: " in disagreement(None, reference)
    lw.jit(step)(cell, 0.5)
    assert disagreement(None, reference) is None


def test_a_pure_kernel_on_trees_keeps_the_strict_oracle():
    reference = Reference(lambda tree: {"sum": tree["x"].sum(), "half": tree["x"] / 2}, [{"x": normal(99)}])
    total, half = reference.expected.values()
    assert disagreement({"sum": np.nextafter(total, 99), "half": half}, reference) is None
    assert disagreement({"sum": total, "half": np.nextafter(half, 99)}, reference)
