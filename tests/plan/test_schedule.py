"""A schedule can be printed and forced, and each that the planner could choose gives NumPy's value."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
import workloads
from cases import random
from guarded import guarded
from lanewise.agreement import Reference, disagreement
from lanewise.ir.index import Axis, as_index
from lanewise.plan.schedule import Decisions, Loop, Schedule

CANDIDATES = [
    SimpleNamespace(label=label, cycles=cycles) for label, cycles in [("a x", 3), ("b", 1), ("c x", 2)]
]


def labels(forced, count=2):
    decisions = Decisions(forced)
    return [decisions.choose(CANDIDATES).label for _ in range(count)]


@pytest.mark.parametrize(
    ("forced", "expected"),
    [
        (None, ["b", "b"]),
        ("1: a x", ["b", "a x"]),
        ("\r\n 0 : c x \r\n\r\n", ["c x", "b"]),
        ("*: x", ["c x", "c x"]),
        ("*: x\n*: a", ["a x", "a x"]),
        ("*: none has this", ["b", "b"]),
    ],
)
def test_what_is_not_forced_goes_by_cost(forced, expected):
    assert labels(forced) == expected


def test_a_seed_chooses_the_same_each_time():
    assert labels(7, 30) == labels(7, 30) != labels(8, 30)
    assert set(labels(7, 30)) == {"a x", "b", "c x"}


def test_a_label_that_is_no_candidate_is_refused_with_those_that_are():
    with pytest.raises(lw.ArgumentError, match="Decision 0 can't be 'd', but:\n  a x\n  b\n  c x"):
        labels("0: d")


def test_a_schedule_in_words():
    i, j, k = (Axis(name, as_index(100)) for name in "ijk")
    loops = Loop(j, "tile", as_index(64)), Loop(i), Loop(j, "vector", as_index(8), 2, "shift")
    said = Schedule(loops, (Loop(k),)).described(lambda axis: axis.name)
    assert said == "j tile(64), i, j vector(8 x 2, shift); reducing k"


def distances(a, b):
    return np.abs(a[:, None] - b).sum(-1)


KERNELS = {
    "softmax": (workloads.softmax, [(300, 13)]),
    "product": (lambda a, b: a @ b, [(37, 21), (21, 5)]),
    "distances": (distances, [(21, 19), (35, 19)]),
    "transpose": (lambda x: x.T + 1, [(70, 45)]),
    "columns": (lambda x: x.max(0), [(40, 700)]),
    "windows": (lambda x, w: (sliding_window_view(x, (6, 3)) * w).sum((2, 3)), [(19, 45), (6, 3)]),
    "pooling": (lambda x: sliding_window_view(x, (7, 7))[::2].max((2, 3)), [(21, 29)]),
    "stack": (lambda x: np.stack([x[1:] + x[:-1], x[1:] - x[:-1], -x[1:]]), [(23, 70)]),
    "entries": (lambda x, ids: x[np.arange(5), (ids > 0) * 299].sum(1), [(5, 300), (37, 5)]),
    "pixels": (lambda x, scale: x[..., ::-1] * scale, [(9, 53, 3), (3,)]),
}


def arguments_for(shapes):
    rng = np.random.default_rng(0)
    return [guarded(random(rng, np.float32, *shape)) for shape in shapes]


@pytest.mark.parametrize("name", KERNELS)
def test_a_printed_schedule_makes_the_same_code(name):
    function, shapes = KERNELS[name]
    kernel, arguments = lw.jit(function), arguments_for(shapes)
    chosen = kernel.compile(*arguments)
    again = kernel._forcing(schedule=chosen._listing("schedule")).compile(*arguments)
    assert again._listing("llvm") == chosen._listing("llvm")


@pytest.mark.parametrize("target", ["native", "x86-64"])
@pytest.mark.parametrize("name", KERNELS)
def test_schedules_at_random_differ_and_agree_with_numpy(name, target):
    function, shapes = KERNELS[name]
    arguments, plans = arguments_for(shapes), set()
    expected = Reference(function, arguments)
    for seed in range(6):
        compiled = lw.jit(function)._forcing(schedule=seed).compile(*arguments, target=target)
        assert disagreement(compiled.emulate(*arguments), expected) is None, compiled._listing("schedule")
        plans.add(compiled._listing("plan"))
    assert len(plans) > 2


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("distances", "unroll(4)"),
        ("distances", "horizontal(4)"),
        ("distances", "packed"),
        ("distances", "overlap"),
        ("transpose", "transpose(8)"),
        ("transpose", "tile("),
        ("columns", "tile(8)"),
        ("pixels", "fusing 2"),
        ("product", "microkernel along a0"),
        ("product", "loop nest"),
    ],
)
def test_each_transformation_can_be_forced(name, label):
    function, shapes = KERNELS[name]
    arguments = arguments_for(shapes)
    compiled = lw.jit(function)._forcing(schedule=f"*: {label}").compile(*arguments, target="x86-64-v3")
    assert re.search(rf"^\d+: .*{re.escape(label)}", compiled._listing("schedule"), re.MULTILINE)
    assert disagreement(compiled.emulate(*arguments), Reference(function, arguments)) is None
