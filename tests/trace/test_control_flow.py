"""Branches, loops and writes mean what Python means, in the results and in the arguments."""

import contextlib

import numpy as np
import pytest
from flows import CASES

import lanewise as lw


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected


@pytest.mark.parametrize(("function", "maker"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_a_program_gives_and_writes_what_python_does(function, maker):
    ours, theirs = maker(), maker()
    assert_same(lw.jit(function)(*ours), function(*theirs))
    assert_same(ours, theirs)


class TooLargeError(ArithmeticError):
    pass


def guarded(x, limit):
    for i in range(len(x)):
        assert x[i] >= 0, "negative"
        if x[i] > limit:
            raise TooLargeError(f"x[{i}] is {x[i]:.1f}")
        x[i] += 1
    return x.sum()


def test_an_error_that_the_data_decide_has_its_class_and_follows_the_earlier_writes():
    kernel = lw.jit(guarded)
    for _ in range(3):  # the later calls are warm
        assert kernel(np.zeros(200), 5.0) == 200
        x = np.arange(200.0)
        with pytest.raises(TooLargeError):
            kernel(x, 5.0)
        assert x[:8].tolist() == [1, 2, 3, 4, 5, 6, 6, 7]
        with pytest.raises(AssertionError, match="negative"):
            kernel(-x, 5.0)


@pytest.mark.parametrize(
    "step",
    [
        *(lambda n, d: n + d, lambda n, d: n - d, lambda n, d: n * d, lambda n, d: -n - d),
        *(lambda n, d: n * 3, lambda n, d: n << 2, lambda n, d: n + 2**61, lambda n, d: n - 2**61),
    ],
)
@pytest.mark.parametrize("first", [1, -1])
def test_a_carried_int_is_pythons_until_it_leaves_64_bits(step, first):
    def repeated(start, operand, turns):
        n = int(start[0])
        for _ in range(int(turns[0])):
            n = step(n, int(operand[0]))
        return n

    kernel, exact = lw.jit(repeated), first
    arguments = np.array([first]), np.array([2**61 + 5])
    for turns in range(1, 70):
        exact = step(exact, 2**61 + 5)
        if not -(2**63) <= exact < 2**63:
            with pytest.raises(OverflowError, match="beyond 64 bits"):
                kernel(*arguments, np.array([turns]))
            break
        assert kernel(*arguments, np.array([turns])) == exact


def test_an_index_from_data_touches_nothing_outside_its_array():
    def count(counts, keys):
        for key in keys:
            counts[key] += 1

    memory, kernel = np.zeros(30, np.int64), lw.jit(count)
    for key in 10, -11, 2**62, -(2**63):
        with pytest.raises(IndexError):
            kernel(memory[10:20], np.full(200, key))
    kernel(memory[10:20], np.full(200, -10))
    assert memory.tolist() == [0] * 10 + [200] + [0] * 19


def test_a_long_loop_is_the_same_code_whatever_its_count():
    def relax(u, steps):
        for _ in range(steps):
            u = (u + u[::-1]) / 3
        return u

    lengths = {
        len(lw.jit(relax).compile(np.ones(50), steps)._listing("trace").split("\n"))
        for steps in (10**3, 10**9)
    }
    assert len(lengths) == 1


def test_sizes_and_counts_that_change_stop_compiling():
    def smooth(x, steps):
        i = 0
        while i < steps:
            for j in range(1, len(x)):
                x[j] = (x[j] + x[j - 1]) % 7
            i += 1

    kernel = lw.jit(smooth)
    for size in range(2, 30):
        ours, theirs = np.arange(size * 1.0), np.arange(size * 1.0)
        kernel(ours, size + 3), smooth(theirs, size + 3)
        assert_same(ours, theirs)
    assert len(kernel._specialisations) <= 3


def test_a_function_without_source_has_its_loops_compiled():
    namespace = {}
    exec("def halve(x):\n while x.sum() > 1:\n  x = x / 2\n return x", namespace)
    assert_same(lw.jit(namespace["halve"])(np.full(4, 100.0)), namespace["halve"](np.full(4, 100.0)))


def keeps_an_iterator(x):
    numbers = iter([1, 2, 3])
    if x[0] > 0:
        next(numbers)
    return x * next(numbers)


def appends_what_it_then_writes(x):
    states = []
    for _ in range(200):
        x *= 2
        states.append(x)
    return np.stack(states)


def never_ends(x):
    while True:
        x += 1


def _replace_row(rows, x):
    if x[0] > 0:
        rows[0] = [x[1]]


def keeps_what_a_helper_may_replace(x):
    row = [x[2]]
    rows = [row]
    _replace_row(rows, x)
    return row[0], rows[0][0]


@contextlib.contextmanager
def _doubling(x):
    yield
    x *= 2


def leaves_a_generator_twice(x):
    with _doubling(x):
        if x[0] > 0:
            return
        x += 1


def searches_twice(x):
    found = (at for at, each in enumerate(x) if each > 0)
    return next(found, -1), next(found, -1)


def changes_an_item_in_memory(x):
    pairs = []
    for each in x[x > 0]:
        pair = [each, 1]
        pairs.append(pair)
        pair[1] = pairs.count([each, 2])
    return pairs


def asks_whether_rows_are_one(x):
    rows = [[0.0, 1.0], [2.0, 3.0]]
    return rows[int(x[0])] is rows[1]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (keeps_an_iterator, "iterator"),
        (never_ends, "never ends"),
        (keeps_what_a_helper_may_replace, "another one too"),
        (leaves_a_generator_twice, "context manager"),
        (searches_twice, "iterator"),
        (asks_whether_rows_are_one, "`is` on the rows"),
        (changes_an_item_in_memory, "item of a list in memory"),
    ],
)
def test_what_paths_cannot_share_is_refused_with_the_line(function, cause):
    with pytest.raises(lw.UnsupportedError, match=rf"{cause}.*\n  test_control_flow.py:\d+"):
        lw.jit(function)(np.ones(3))


def test_a_list_holds_an_array_and_not_a_copy_of_it():
    assert_same(lw.jit(appends_what_it_then_writes)(np.ones(3)), appends_what_it_then_writes(np.ones(3)))


def test_a_list_of_views_is_not_copied_from_an_argument_that_another_overlaps():
    def windows(x, other):
        found = [x[at : at + 2] for at in range(int(x[3]))]
        other[0] = 99
        return np.stack(found)

    kernel, x = lw.jit(windows), np.arange(9.0)
    assert_same(kernel(x, x[1:].copy()), windows(x, x[1:].copy()))
    with pytest.raises(lw.UnsupportedError, match="another one too"):
        kernel(x, x[1:])


def test_unpacking_a_length_from_data_raises_where_python_does():
    @lw.jit
    def spread(x):
        low, high = x[x > 0]
        return high - low

    assert spread(np.array([0.0, 2, 5])) == 3
    with pytest.raises(ValueError, match="exactly 2 values"):
        spread(np.ones(3))


def _adds_in_place(x):
    x.astype(np.uint8).__iadd__(x.astype(np.int64))


@pytest.mark.parametrize(
    "mistake",
    [
        _adds_in_place,
        lambda x: ~x,
        lambda x: (x > 0) - (x > 1),
        lambda x: np.copyto(x.astype(np.int8), x),
        lambda x: x.astype(np.int8, casting="safe"),
        lambda x: np.matmul(x, x, out=np.zeros((), np.int8)),
    ],
)
def test_types_that_numpy_rejects_raise_only_on_the_path_that_has_them(mistake):
    @lw.jit
    def function(x):
        if x[0] > 0:
            mistake(x)
        return x * 2

    assert function(np.array([-1.0, 3.0])).tolist() == [-2, 6]
    with pytest.raises(TypeError):
        function(np.array([1.0, 3.0]))


def among_sizes(x):
    if len(x) - 1 in (1, 2, 4):
        x[0] = 9
    return x * 1


def steps_by_remainders(x):
    total = 0
    for i in range(0, len(x), int(x[1]) % 3 + 1):
        for j in range(0, i % len(x), i % 3 + 1):
            total += int(x[j])
    return total


@pytest.mark.parametrize("function", [among_sizes, steps_by_remainders])
def test_one_compile_serves_every_length(function):
    compiled = lw.jit(function).compile(lw.Spec(("n",), np.int64))
    for length in range(2, 12):
        assert np.array_equal(compiled(np.arange(length)), function(np.arange(length)))
