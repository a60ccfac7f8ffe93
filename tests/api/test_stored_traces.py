"""A large program's trace comes from the disk cache, unless anything that it read is otherwise now.

A fresh namespace and a fresh kernel stand for another process, and every program counts as large.
"""

import operator
import subprocess
import sys

import numpy as np
import pytest
from test_python_state import CASES, X, agrees, run

import lanewise as lw
from lanewise.api import specialisation
from lanewise.api.portable import Names
from lanewise.trace.watch.calls import Unwatched

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.LanewiseWarning")


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    made, trace = [], specialisation.trace
    monkeypatch.setattr(specialisation, "LARGE_PROGRAM", 0)
    monkeypatch.setattr(specialisation, "trace", lambda *a, **k: made.append(a) or trace(*a, **k))
    return made


@pytest.mark.parametrize(("setup", "result", "changes"), CASES, ids=[case[1] for case in CASES])
def test_a_change_between_two_starts_is_seen(setup, result, changes):
    for count in range(len(changes) + 1):
        notebook = run(f"{setup}\ndef kernel(x): return {result}")
        for change in changes[:count]:
            notebook["kernel"](X)  # which may fill a cache that the change empties
            exec(change, notebook)
        np.testing.assert_array_equal(lw.jit(notebook["kernel"])(X), notebook["kernel"](X), strict=True)


PAIR = "class P(NamedTuple):\n    {}: int\n    {}: int"
LEVEL = "class E(enum.IntEnum):\n    A = {}\nG = E.A"


@pytest.mark.parametrize(
    ("result", "first", "second"),
    [
        ("x * P(2, 3).a", PAIR.format("a", "b"), PAIR.format("b", "a")),
        ("x * (G + 1)", LEVEL.format(1), LEVEL.format(2)),
        ("x * isinstance(c, A)", *(f"class A: pass\nclass C({base}): pass\nc = C()" for base in ("A", ""))),
        ("x * bool(c)", *(f"class C:\n    {more}\nc = C()" for more in ("pass", "__len__ = lambda _: 0"))),
        (
            "x * (type(a) is type(b))",
            *(f"class C: pass\na = C()\n{c}b = C()" for c in ("", "class C: pass\n")),
        ),
        ("f(x)", "from numpy import sort as f", "from numpy import flip as f"),
    ],
)
def test_what_only_a_new_start_can_change(traces, result, first, second):
    for setup in first, second, first, second:
        agrees(lw.jit(run(f"def kernel(x): return {result}\n{setup}")["kernel"]), X)
    assert len(traces) == 2


MODEL = """
class Result(NamedTuple):
    last: np.ndarray
    count: int

def kernel(layers, cache, tokens, at):
    x = np.eye(4)[tokens]
    for layer in layers:
        x = np.maximum(x @ layer["w"], 0)
    cache[at : at + len(x)] = x
    return Result(x[-1], len(x))
"""


def test_a_large_programs_build_is_freed_before_it_runs():
    kernel = lw.jit(lambda x: x + 1)
    kernel(X)
    assert "build" not in vars(kernel._specialisations[0])


def test_trees_writes_and_refusals_come_back(traces):
    rng = np.random.default_rng(0)
    for rows in 3, 5:
        notebook = run(MODEL)
        kernel, cache = lw.jit(notebook["kernel"]), np.zeros((8, 4))
        layers = [{"w": lw.constant(rng.integers(0, 3, (4, 4)) * 1.0)} for _ in range(24)]
        x = rng.integers(0, 4, rows)
        for at in 0, 1, 2:
            expected, result = (
                kernel.py_func(layers, wanted := cache.copy(), x, at),
                kernel(layers, cache, x, at),
            )
            assert type(result) is notebook["Result"]
            assert result.count == rows
            np.testing.assert_allclose(result.last, expected.last)
            np.testing.assert_allclose(cache, wanted)
        cache.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            kernel(layers, cache, x, 0)
    assert len(traces) == 1


def test_arrays_that_overlap_get_their_own_trace():
    def shift(a, b):
        a[:] = b
        a += b

    for overlaps in False, True, False, True:
        x, y = np.arange(9.0), np.arange(9.0)
        lw.jit(shift)(x[1:], x[:-1] if overlaps else x[:-1].copy())
        shift(y[1:], y[:-1] if overlaps else y[:-1].copy())
        np.testing.assert_array_equal(x, y)


def test_a_second_start_generalises_as_soon_as_the_first():
    for _ in range(2):
        kernel = lw.jit(lambda tree: tree["x"] * 2)
        for size in range(300, 305):
            agrees(kernel, {"x": np.ones((2, size))})
        assert len(kernel._specialisations) == 2


def test_the_order_of_a_set_is_this_process_own(tmp_path, monkeypatch):
    script = tmp_path / "sets.py"
    script.write_text("""
import numpy as np, lanewise as lw
from lanewise.api import specialisation
specialisation.LARGE_PROGRAM = 0

def kernel(x):
    for name in dict.fromkeys("abcdef").keys() - {"a"}:
        x = x * 2 + ord(name)
    return x

assert lw.jit(kernel)(np.ones(1)) == kernel(np.ones(1))
""")
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        subprocess.run([sys.executable, script], check=True)


def test_a_model_that_a_kernel_calls_is_traced_again(traces):
    for sign in 1, -1:
        part = Unwatched(operator.mul, sign)
        agrees(lw.jit(lambda x, part=part: part(x)), X)
    assert len(traces) == 2


def test_code_with_a_slice_among_its_constants_has_a_digest():
    def digest(part):
        inner = (lambda: 0).__code__.replace(co_consts=(None, (part, 1)))
        return Names().digest((lambda: 0).__code__.replace(co_consts=(inner,)))

    assert digest(slice(1, None)) == digest(slice(1, None)) != digest(slice(2, None))
