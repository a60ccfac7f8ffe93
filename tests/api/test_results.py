"""Trees and plain values as results."""

import collections
import dataclasses
import fractions
import sys
import types

import numpy as np
import pytest
from calling import assert_same, check_cold_and_warm, integers, python_frames_in

import lanewise as lw

Pair = collections.namedtuple("Pair", "a b")
X = integers(4, 6)


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: object
    b: object = None


@dataclasses.dataclass(slots=True)
class Slotted:
    a: object


class Entries(dict):
    pass


@pytest.mark.parametrize(
    "function",
    [
        lambda x: None,
        lambda x: (),
        lambda x: [[], {}],
        lambda x: x.shape,
        lambda x: (x + 1, None, "name", 3, 0.5, True, 2**70, np.float32(2), x.dtype, np.int8, b"", {1, 2}),
        lambda x: {"b": x * 2, 1: [x.sum(), (x.max(0), {"deep": -x})]},
        lambda x: collections.OrderedDict(b=x + 1, a=x - 1),
        lambda x: Entries(a=x + 1),
        lambda x: Pair(Frozen(x + 1, [x.min()]), Slotted(x * x)),
        lambda x: types.SimpleNamespace(a=x + 1, half=fractions.Fraction(1, 2)),
        lambda x: (int(x.sum()), float(x[0, 0]), x[0, 1] > 0, x.max()),
    ],
)
def test_a_result_has_pythons_form_and_types(function):
    check_cold_and_warm(lw.jit(function), X)
    assert_same(lw.jit(function).compile(X).emulate(X), function(X))


def test_run_time_numbers_are_pythons():
    kernel = lw.jit(lambda x, n, rate: (n + len(x), rate * 2, n > 3, rate, [n]))
    for n in range(2, 6):
        check_cold_and_warm(kernel, X[:n], n, n / 3)


def test_each_call_makes_its_own_containers_and_leaks_none():
    kernel = lw.jit(lambda x: {"all": [x + 1, x.sum(), int(x[0, 0]) + 10**6], "empty": []})
    for _ in range(4):
        result = kernel(X)
        assert result["empty"] == []
        result["empty"].append(1)
        counts = [sys.getrefcount(each) for each in (result, result["all"], *result["all"])]
        plain = kernel.py_func(X)
        assert counts == [sys.getrefcount(each) for each in (plain, plain["all"], *plain["all"])]


def test_what_is_one_object_in_python_is_one_object():
    @lw.jit
    def function(x, tree):
        y, cycle = x + 1, []
        cycle.append(cycle)
        return y, {"y": y}, x, tree, tree["w"], np.asarray(tree["w"]), cycle

    for _ in range(3):
        x, tree = X.copy(), {"w": X.copy()}
        y, entries, *given, cycle = function(x, tree)
        assert y is entries["y"]
        assert list(map(id, given)) == list(map(id, [x, tree, tree["w"], tree["w"]]))
        assert cycle[0] is cycle


@pytest.mark.parametrize("function", [lambda x: (each for each in x), lambda x: [lambda: x]])
def test_code_is_no_result(function):
    with pytest.raises(lw.UnsupportedError, match=r"(?s)Keeping a .*test_results.py"):
        lw.jit(function)(X)


@pytest.mark.parametrize("as_tree", [False, True])
def test_out_fills_the_leaves_in_order(as_tree):
    kernel = lw.jit(lambda x: {"b": x + 1, "none": None, "a": [x.sum(0)]})
    for _ in range(3):
        b, a = np.zeros((4, 6), np.int32), np.zeros(6, np.int64)
        frames, result = python_frames_in(lambda: kernel(X, out={"b": b, "a": [a]} if as_tree else (b, a)))  # noqa: B023
        assert result["b"] is b
        assert result["a"][0] is a
        assert_same(result, kernel.py_func(X))
    assert as_tree or frames == []


def test_out_gets_copies_of_arguments_numbers_and_shared_results():
    kernel = lw.jit(lambda x: (x, y := x + 1, y, 7))
    for _ in range(3):
        out = *np.zeros((3, 4, 6), np.int32), np.zeros((), int)
        assert list(map(id, kernel(X, out=out))) == list(map(id, out))
        assert_same(out, (X, X + 1, X + 1, np.array(7)))


def test_a_result_whose_size_depends_on_data():
    kernel = lw.jit(lambda x, n: {"head": x[: n[0]] + 1, "tail": x[n[0] :, : n[1]] * 2j, "sum": x.sum()})
    for sizes in [1, 2], [0, 6], [4, 0]:
        check_cold_and_warm(kernel, X, np.array(sizes))
    head, n = lw.jit(lambda x, n: x[: n[0]] + 1), np.array([3])
    for _ in range(3):
        assert_same(head(X, n, out=np.zeros((3, 6), np.int32)), X[:3] + 1)
        with pytest.raises(lw.ShapeError, match=r"shape \(3, 6\)"):
            head(X, n, out=X.copy())
