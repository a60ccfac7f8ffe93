"""The calling side of writes: who may be written, what overlaps, and what an error leaves."""

import types

import numpy as np
import pytest
from calling import assert_same, integers, python_frames_in
from numpy.lib.stride_tricks import as_strided

import lanewise as lw


def shift(target, source):
    target += 1
    target *= source
    return source.sum()


def in_tree(tree):
    return shift(tree["target"], tree["more"][0].source)


def tree_of(target, source):
    return {"target": target, "more": [types.SimpleNamespace(source=source)]}


PAIRS = [
    (np.s_[:8], np.s_[8:16]),
    (np.s_[:8], np.s_[7:15]),
    (np.s_[8:16], np.s_[:8]),
    (np.s_[:8], np.s_[:8]),
    (np.s_[8:16], np.s_[1:9]),
    (np.s_[7::-1], np.s_[:8]),
    (np.s_[:16:2], np.s_[1:16:2]),
]


@pytest.mark.parametrize("is_tree", [False, True])
def test_overlap_is_found_at_each_call(is_tree):
    kernel = lw.jit(in_tree if is_tree else shift)
    for turn in range(3):
        for target, source in PAIRS:
            ours, numpys = integers(20), integers(20)
            given = (tree_of(ours[target], ours[source]),) if is_tree else (ours[target], ours[source])
            frames, result = python_frames_in(lambda: kernel(*given))  # noqa: B023
            assert_same((result, ours), (shift(numpys[target], numpys[source]), numpys))
            assert turn < 2 or frames == []


def test_an_array_that_overlaps_itself():
    @lw.jit
    def function(x):
        x[0] = 7
        return x[1] + 0

    for strides in [(32, 4), (4, 4), (0, 4), (32, 4), (4, 4)] * 2:
        ours, numpys = integers(20), integers(20)
        results = function(as_strided(ours, (2, 4), strides)), ours
        assert_same(results, (function.py_func(as_strided(numpys, (2, 4), strides)), numpys))


def test_many_arrays_in_any_order():
    @lw.jit
    def function(arrays):
        for each in arrays[:3]:
            each += 1
        return sum(arrays)

    rng = np.random.default_rng(0)
    for turn in range(40):
        starts = rng.permutation(6) * 4
        starts[rng.integers(6)] += turn % 2 * 2
        ours, numpys = integers(30), integers(30)
        result = function([ours[start : start + 4] for start in starts])
        assert_same((result, ours), (function.py_func([numpys[at : at + 4] for at in starts]), numpys))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("wrap", [read_only, lw.constant, lambda x: read_only(x.astype(">i4"))])
def test_what_is_read_only_gets_numpys_error(wrap):
    flat, tree, source = lw.jit(shift), lw.jit(in_tree), integers(8)
    for call in flat, flat.compile(source, source), lambda *pair: tree(tree_of(*pair)):
        for _ in range(3):
            with pytest.raises(ValueError, match="assignment destination is read-only"):
                call(target := wrap(integers(8)), source)
            assert (np.asarray(target) == integers(8)).all()
            call(integers(8), source)


@pytest.mark.parametrize("size", [4, 1000])
def test_a_captured_array_may_be_written(size):
    counts = np.zeros(size, np.int32)

    @lw.jit
    def function(x):
        before = counts[:4] + x
        counts[:4] += x
        return before

    for turn in range(1, 5):
        assert_same((function(integers(4)), counts[:4]), (integers(4) * turn,) * 2)
    assert len(function._specialisations) == 1


def test_a_small_captured_array_may_be_the_argument_that_is_written():
    table = np.zeros(4, np.int32)

    @lw.jit
    def function(x):
        x += 1
        return table * 2

    for _ in range(3):
        assert_same(function(integers(4)), table * 2)
    for _ in range(3):
        assert_same(function(table), table * 2)


class Tensor:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (lambda: integers(8).astype(">i4"), np.asarray),
        (lambda: integers(16)[::2], np.asarray),
        (lambda: integers(8), Tensor),
    ],
)
def test_writes_pass_through_conversions(make, wrap):
    flat, tree, source = lw.jit(shift), lw.jit(in_tree), integers(8, seed=1)
    compiled = flat.compile(source, source)
    for call in flat, compiled, compiled.emulate, lambda *pair: tree(tree_of(*pair)):
        ours, numpys = make(), make()
        for _ in range(3):
            call(wrap(ours), source), shift(numpys, source)
            assert_same(ours, numpys)


def test_a_record_is_written_where_it_lies():
    @lw.jit
    def function(record):
        record["a"] += 1

    records = np.zeros(2, [("a", np.int32, 3)])
    for turn in range(1, 4):
        function(records[1])
        assert records["a"].tolist() == [[0] * 3, [turn] * 3]


def test_a_copy_that_would_hide_an_overlap_is_refused():
    swapped = integers(16).astype(">i4")
    with pytest.raises(lw.UnsupportedError, match="shares memory"):
        lw.jit(shift)(swapped[:8], swapped[4:12])
    assert (swapped == integers(16)).all()


def test_compiled_code_takes_overlapping_arrays_of_another_layout():
    plain, expected = integers(16), integers(16)
    compiled = lw.jit(shift).compile(plain[:8], plain[8:])
    for step in 2, 2, 2, -2, 1:
        compiled(plain[:8], plain[::step][:8])
        shift(expected[:8], expected[::step][:8])
        assert plain.tolist() == expected.tolist()


def test_a_call_that_fails_has_written_once():
    @lw.jit
    def function(counter, index):
        counter += 1
        return counter[index]

    counter = np.zeros(2, np.int32)
    for turn in range(1, 5):
        function(counter, np.array([0]))
        with pytest.raises(lw.BoundsError):
            function(counter, np.array([5]))
        assert counter.tolist() == [2 * turn] * 2


def test_a_written_argument_is_returned_as_itself():
    @lw.jit
    def function(x):
        x += 1
        return x

    for x in [integers(4)] * 3 + [integers(4).astype(">i4")]:
        assert function(x) is x
    assert not function._specialisations[0].traced.program.results


@pytest.mark.parametrize(
    "view",
    [
        lambda x, n: x[1:, ::-2].T,
        lambda x, n: x[: n[0]],
        lambda x, n: x[n[0]],
        lambda x, n: x[None, 2, n[0] :],
        lambda x, n: x[:0],
        lambda x, n: np.broadcast_to(x[0], (3, 6)),
        lambda x, n: x.T.reshape(-1),
        lambda x, n: x[[0, 1]],
    ],
)
@pytest.mark.parametrize("whole", [np.s_[:4], np.s_[::-2]])
def test_a_view_of_a_written_argument_is_a_view(view, whole):
    @lw.jit
    def function(x, n):
        x += 1
        return view(x, n)

    for turn in range(3):
        ours, numpys, n = integers(8, 6), integers(8, 6), np.array([turn + 1])
        frames, result = python_frames_in(lambda: function(ours[whole], n))  # noqa: B023
        expected = function.py_func(numpys[whole], n)
        ours *= 3
        numpys *= 3
        ours = None
        assert_same(result, expected)
        assert result.flags.writeable == expected.flags.writeable
    assert frames == []
