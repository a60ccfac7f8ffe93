"""Seeded random programs with loops, branches and writes. The smallest case of each finding is here too."""

import os
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
import random_programs
from cases import ARM, X86
from emulators import marks_for
from lanewise.plan.cpu import planner
from lanewise.trace.flow import loops
from random_programs import Evaluator, assert_same, run_by

TARGETS = [*X86, *ARM]


@pytest.mark.parametrize("seed", range(24))
def test_on_this_machine(seed):
    random_programs.check(seed, "native")


@pytest.mark.parametrize("target", [pytest.param(target, marks=marks_for(target)) for target in TARGETS])
def test_on_each_target(target):
    random_programs.check(100 + TARGETS.index(target), target)


def assert_like_python(function, *makers):
    kernel = lw.jit(function)
    for maker in makers * 3:
        ours, theirs = maker(), maker()
        assert_same(kernel(*ours), function(*theirs))
        assert_same(ours, theirs)


def sums_the_positive(x):
    total = 0
    for each in x:
        if each > 0:
            total += each
    return total, max(x[0], 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_result_has_the_type_that_its_path_gave_it(dtype):
    assert_like_python(sums_the_positive, lambda: [np.ones(99, dtype)], lambda: [-np.ones(99, dtype)])


def test_out_takes_such_a_result_in_its_widest_type():
    out = np.ones((), np.float32), np.ones((), np.float32)
    lw.jit(sums_the_positive)(-np.ones(99, np.float32), out=out)
    assert out == (0, 0.5)


@pytest.mark.parametrize("key", [np.s_[:9], np.s_[-9:], np.s_[1:9], np.s_[9::-1], np.s_[:-9:-1], np.s_[-1:1]])
def test_every_slice_of_an_empty_array_is_empty(key):
    assert_like_python(lambda x: x[:0][key] + 1, lambda: [np.ones(3)])


def test_a_remainder_by_a_run_time_size_is_an_index():
    kernel, x = lw.jit(lambda x: x[5 % len(x)] + x[7 % len(x) - len(x)]), np.arange(9) ** 2
    compiled = kernel.compile(lw.Spec("N", x.dtype))
    assert [compiled(x[:n]) for n in (1, 3, 9)] == [kernel.py_func(x[:n]) for n in (1, 3, 9)]


def appends_on_one_side(x):
    x, kept = x + 1, []
    if x[0] > 5:
        return []
    if x[1] > 0:
        kept.append(x[1])
    return kept


def test_a_list_that_was_there_before_the_paths_parted():
    assert_like_python(appends_on_one_side, *(lambda n=n: [np.full(2, n)] for n in (-1, 1, 9)))
    compiled = lw.jit(appends_on_one_side).compile(np.full(2, -1))
    assert run_by(Evaluator, compiled, [np.full(2, -1)]) == []


def steps_by_data(x):
    total = int(np.arange(len(x)).sum())
    for i in range(1, len(x), int(x[0])):
        if i < len(x) - 2 and not np.zeros_like(x).any():
            total += x[i]
    return total, x[np.ones_like(x).argmax() :].sum(), isinstance(max(x[0], 0.5), np.ndarray)


def test_a_step_from_data_fixes_no_size():
    compiled = lw.jit(steps_by_data).compile(lw.Spec("N", np.int64))
    for x in np.arange(1, 30), np.arange(3, 12), np.arange(50, 52):
        assert_same(compiled(x), steps_by_data(x))


def rotates(a, turns):
    u = v = a * 0
    for _ in range(turns[0]):
        u, v, a = v, a, u
    return u * 1, v * 1, a * 1


def parts_two_names(a, turns):
    u = v = a * 0
    if turns[0] == 1:
        u = a + 1
    elif turns[0] == 2:
        v = a + 2
    return u * 1, v * 1


@pytest.mark.parametrize("function", [rotates, parts_two_names])
def test_two_names_of_one_array_part_one_at_a_time(function):
    assert_like_python(function, *(lambda n=n: [np.arange(5), np.array([n])] for n in range(5)))


def test_a_remainder_of_a_falling_counter_is_a_positive_step():
    def kernel(x):
        for i in range(400, 1, -1):
            x[:: i % 3 + 1] += i

    assert_like_python(kernel, lambda: [np.arange(7)])


def test_a_view_that_a_loop_finds_can_be_written_afterwards():
    def kernel(m):
        own = m * 2
        for column, row in zip(m.T, own, strict=True):  # noqa: B007
            if column[0] > 3:
                break
        column[1:] += 1
        row[:] = 0
        return own

    assert_like_python(kernel, *(lambda n=n: [np.arange(900).reshape(30, 30) - n] for n in (0, 20, 999)))


def test_nested_loops_with_too_many_versions_are_refused(monkeypatch):
    def kernel(x):
        s, t, r = 0, 0.0, x[0]
        while x[0] < 3:
            while x[1] < 3:
                s, t, r = t, r, s
                x[1] += 1
            x[0] += 1
        return s + t

    monkeypatch.setattr(loops, "MOST_IN_A_NEST", 3)
    with pytest.raises(lw.UnsupportedError, match=r"so many ways.*\n  test_random_programs.py"):
        lw.jit(kernel)(np.zeros(2, np.int8))


def test_many_versions_of_much_code_are_refused(monkeypatch):
    def kernel(x):
        names = "a", "b", "c", "d", "e", "f"
        while x[0] < 9:
            x[0] += 1 + (names[0] == "c")
            names = *names[1:], names[0]

    assert_like_python(kernel, lambda: [np.zeros(1)])
    monkeypatch.setattr(loops, "MOST_STEPS", 9)
    with pytest.raises(lw.UnsupportedError, match=r"so many ways.*\n  test_random_programs.py"):
        lw.jit(kernel)(np.zeros(2))


def test_a_write_to_what_a_helper_chose_is_refused_for_that_reason():
    def chosen(x, y):
        return x if x[0] > 0 else y

    with pytest.raises(lw.UnsupportedError, match="may be another one too"):
        lw.jit(lambda x, y: chosen(x, y).fill(0))(np.ones(3), np.ones(3))


def test_a_count_of_run_time_length_is_not_prepared_ahead():
    def kernel(x):
        count, last = 0, 0
        for each in x:
            count, last = count + 1, each
        return last, count

    compiled = lw.jit(kernel).compile(lw.Spec("N", np.int64))
    for size in 0, 1, 9, 200_000:
        assert_same(compiled(np.arange(size)), kernel(np.arange(size)))


def test_a_run_time_int_is_a_step():
    x = np.arange(9)
    compiled = lw.jit(lambda x, step: x[1::step] + 1).compile(x, lw.Spec((), int))
    for step in 1, 2, 9:
        assert_same(compiled(x, step), x[1::step] + 1)


def test_a_list_never_misses_a_write_through_another_argument():
    def kernel(a, b, turns):
        rows = []
        for _ in range(turns[0]):
            rows.append(a)
        b += 1
        return np.stack(rows)

    x = np.arange(4)
    assert_like_python(kernel, lambda: [x, x.copy(), np.array([2])])
    with pytest.raises(lw.UnsupportedError, match="may be another one too"):
        lw.jit(kernel)(x, x[::-1], np.array([2]))


def test_loops_with_too_many_stages_call_them(monkeypatch):
    def program(a, m):
        for row in m:
            a[:] = (a + row) % 7
        return a.sum()

    def compiled():
        return lw.jit(program).compile(lw.Spec("N", int), lw.Spec(("M", "N"), int))

    def vectors_in_entry(kernel):
        return kernel._listing("llvm").partition("\n}\n")[0].count(" x i64>")

    inlined, with_tasks = vectors_in_entry(compiled()), planner.with_tasks
    monkeypatch.setenv("LANEWISE_CACHE_DIR", os.devnull)
    monkeypatch.setattr(
        planner, "with_tasks", lambda stages, costs: with_tasks(stages, replace(costs, most_inlined=0))
    )
    called, m = compiled(), np.arange(95).reshape(5, 19)
    assert vectors_in_entry(called) == 0 < inlined
    assert called(m[0].copy(), m) == program(m[0].copy(), m)


def test_a_slice_of_a_slice_of_a_size_from_data_many_times_over():
    def kernel(x):
        rest = x[: x[0]]
        for _ in "a" * 40:  # which is always unrolled
            rest = rest[1:]
        return rest * 1

    assert_like_python(kernel, *(lambda n=n: [np.arange(n, n + 60)] for n in (0, 7, 43, 99)))


def each_count(*counts):
    return [lambda n=n: [np.arange(4), np.array([n])] for n in counts]


def writes_an_item_of_a_list_that_a_loop_empties(a, turns):
    first = a * 1
    rows, v = [first], a + 1
    for turn in range(turns[0]):
        v = rows[-1] if rows else v
        v[0] += turn + 1
        if turn == 2:
            rows = []
    return v * 1, first, np.stack(rows) if rows else a[None] * 0


def writes_what_a_loop_has_put_in_a_list(a, turns):
    rows, v = [], a + 1
    for turn in range(turns[0]):
        rows = [v] if turn % 2 else []
        v[0] += 1
    return np.stack(rows) if rows else a[None] * 0


@pytest.mark.parametrize(
    "function", [writes_an_item_of_a_list_that_a_loop_empties, writes_what_a_loop_has_put_in_a_list]
)
def test_a_list_of_few_lengths_shares_writes_with_its_arrays(function):
    assert_like_python(function, *each_count(0, 1, 2, 3, 6))


def test_a_write_to_an_item_of_a_list_of_any_length_is_refused_with_its_line():
    def kernel(a, turns):
        rows = [a * 1]
        for _ in range(turns[0]):
            rows.append(rows[-1] + 1)
        rows[-1][0] = 9
        return np.stack(rows)

    with pytest.raises(lw.UnsupportedError, match=rf"{random_programs.WRITES_AN_ITEM}.*\n.*\[0\] = 9"):
        lw.jit(kernel)(np.arange(4), np.array([2]))


def writes_a_row_of_what_a_turn_may_make(a, turns):
    table = np.outer(a, a)
    row = same = table[0]
    for turn in range(turns[0]):
        row += table.sum(0) % 5
        if turn % 3:
            table = table.T.copy() % 7
        row = same = table[turn % 4]
    row[1] = 99
    return table, row is same


def writes_two_views_of_what_has_no_name(a, turns):
    whole = a * 1
    left, right = whole[:3], whole[1:]
    for _ in range(turns[0]):
        left += 1
        whole = np.concatenate([right, left[:1]])
        left, right = whole[:3], whole[1:]
    right[0] = 99
    return left * 1


def writes_a_view_of_one_of_many_arrays(a, turns):
    whole = a * 1
    part = whole[:2]
    for turn in range(6):
        if turns[0] > turn:
            whole = whole[::-1] + part[0]
            part = whole[turn % 3 :]
        part += 1
    return whole


@pytest.mark.parametrize(
    "function",
    [
        writes_a_row_of_what_a_turn_may_make,
        writes_two_views_of_what_has_no_name,
        writes_a_view_of_one_of_many_arrays,
    ],
)
def test_an_array_is_carried_with_its_views(function):
    assert_like_python(function, *each_count(0, 1, 2, 3, 9))


def test_two_names_keep_one_view_that_a_loop_moves():
    def kernel(a, turns):
        part = same = a[:2]
        for turn in range(turns[0]):
            part += 1
            part = same = a[turn % 3 :]
        return part is same

    assert_like_python(kernel, *each_count(0, 1, 5))


def sets_what_comprehensions_read(a, turns):
    total, last = 0, a
    for turn in range(turns[0]):
        if a[turn % 4] > 0:
            u = a + turn
            total += sum([u[at] for at in range(4)])
        if a[turn % 4] > 1:
            v = a[turn % 4]
            total += sum([v * at for at in (a if turn % 2 else a[1:])])
        if a[turn % 4] > 2:
            w = a[None] * turn
            total += sum({at: sum([w[0, at] for _ in range(2)]) for at in range(2)}.values())
        if a[turn % 3] > 0:
            last = a * 2
        a = np.array([a[at] + last[0] for at in range(4)]) % 5
    return total, [last[at] for at in range(4)]


def _rebinds_what_a_comprehension_reads(a, turns):
    for _ in range(turns[0]):
        a += 1
        a = np.array([a[-at] for at in range(4)])
    return a * 1


def keeps_what_a_helper_rebinds(a, turns):
    own = a * 1
    return _rebinds_what_a_comprehension_reads(own, turns), own


def keeps_a_closure_from_a_comprehension(a, turns):
    scale = 1
    (scaled,) = [lambda: a * scale for _ in range(1)]
    for turn in range(turns[0]):
        scale = turn
    return scaled()


@pytest.mark.parametrize(
    "function",
    [sets_what_comprehensions_read, keeps_what_a_helper_rebinds, keeps_a_closure_from_a_comprehension],
)
def test_what_only_comprehensions_read_is_a_variable_like_any_other(function, monkeypatch):
    monkeypatch.setattr(loops, "MOST_VERSIONS", 3)
    assert_like_python(function, *each_count(0, 1, 7))


def sets_what_a_closure_reads(a, turns):
    for turn in range(turns[0]):
        last = a + turn
        a[0] += sum(last[at] for at in range(4))


def sets_what_is_read_afterwards(a, turns):
    for turn in range(turns[0]):
        if turn % 2:
            last = a + turn
    a += last


@pytest.mark.parametrize("function", [sets_what_a_closure_reads, sets_what_is_read_afterwards])
def test_too_many_versions_for_want_of_a_value_are_refused_for_that_reason(function, monkeypatch):
    monkeypatch.setattr(loops, "MOST_VERSIONS", 1)
    with pytest.raises(lw.UnsupportedError, match=r"`last`, which.* may have no value yet"):
        lw.jit(function)(np.arange(4), np.array([3]))


@pytest.mark.parametrize("item", [lambda a, at: a[at], lambda a, at: a * at, lambda a, at: a[:at] * 1])
def test_two_lists_that_trade_places_on_some_paths_have_a_memory_each(item):
    def kernel(a, turns):
        new, old = [], [item(a, 1)]
        for turn in range(turns[0]):
            new = []
            if a[turn] != 1:
                new, old = old, new
        new.append(item(a, 2))
        old.append(item(a, 3))
        return new, old

    assert_like_python(kernel, *each_count(0, 1, 2, 3))


def test_a_write_to_a_part_stays_on_its_path_when_unrolling_is_taken_back():
    def kernel(a, turns):
        u, rest = a * 1, a
        if a[2] % 2:
            for _ in range(turns[0]):
                rest = u = u + 1
            u[-1] += 1
        while len(rest) > 1:
            rest = rest[1:]
            u += 1
        return u

    compiled = lw.jit(kernel).compile(np.arange(33), np.array([3]))
    for a in np.arange(33), np.arange(1, 34):
        assert_same(run_by(Evaluator, compiled, [a, np.array([3])]), kernel(a, np.array([3])))
