"""What loops become: array code where the turns are independent. And the memory that they need."""

import numpy as np
import pytest

import lanewise as lw
from emulators import marks_for
from stepped import agrees, whole

N = 40


def element_by_element(a, b):
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] = a[i, j] * 2 + b[j, i]


def backwards_by_twos(a, b):
    for i in range(len(a) - 1, 0, -2):
        a[i] += b[i] * i


def column_by_column(a, b):
    for j in range(1, len(a)):
        b[0, j] = a[:, 0] @ a[:, j]
        a[:, j] -= a[:, 0] * b[0, j]


def looked_up(a, b):
    for i in range(len(a)):
        a[i] = b[b[0, i].astype(np.int64)]


def appended(a, b):
    rows = []
    for i in range(len(a)):
        rows.append(a[i] @ b)
    return np.stack(rows)


def counter_afterwards(a, b):
    for i in range(3, len(a)):
        a[i] = b[i]
    a[i - 5] = 7


def either_side(a, b):
    for i in range(len(a)):
        for j in range(len(a)):
            if b[i, j] > 2:
                a[i, j] = 7
            elif a[i, j] > 1 and b[j, i] > 0:
                a[i, j] += 1
            else:
                if b[i, j] == 0:
                    continue
                a[i, j] = -a[i, j]


def set_then_corrected(a, b):
    for i in range(len(a)):
        a[0, i] = 5
        if b[i, 0] > 1:
            a[0, i] = 6
        a[1, i] = a[0, i]
        if b[i, 1] > 1:
            a[0, i] = 8


def accumulators(a, b):
    count, total, most = 0, np.int64(3), np.int32(-1)
    for i in range(len(a)):
        whole = a[1, i].astype(np.int32)
        if b[0, i] > 1:
            count += 1
            total -= whole
        else:
            total += 2
        if whole > most:
            most = whole
    return count, total, most


def place_of_the_largest(a, b):
    most, place = np.int32(-1), np.int64(0)
    for i in range(len(a)):
        if (whole := a[1, i].astype(np.int32)) > most:
            most, place = whole, np.int64(i)
    return most, place


def sum_in_order(a, b):
    total = np.float32(0)
    for i in range(len(a)):
        total += a[0, i] / 3
    return total


def guarded_by_its_index(a, b):
    for i in range(len(a)):
        if i + 1 < len(a):
            a[-1, i] = b[-1, i + 1]


def recurrence(a, b):
    for i in range(1, len(a)):
        a[i] += a[i - 1]


def read_ahead(a, b):
    for i in range(len(a) - 1):
        b[i] = a[i + 1]
        a[i] = b[i + 1]


def overlapping_windows(a, b):
    for i in range(len(a) - 1):
        a[:, i : i + 2] += b[:, i, None]


def one_place(a, b):
    for i in range(len(a)):
        a[0] = b[i]


def scattered(a, b):
    for i in range(len(a)):
        a[int(b[0, i])] += b[i]


def mirrored(a, b):
    for i in range(len(a)):
        a[i] = a[:, i] + 1


def last_value(a, b):
    for i in range(len(a)):
        old = a[i].copy()
        a[i] = b[i]
    return old


def running_sums(a, b):
    for i in range(len(a)):
        a[0, i] = np.cumsum(a[0])[i] % 5


def triangle(a, b):
    for i in range(len(a)):
        a[i, :i] = b[i, :i] @ b[:i, :i]


def branching(a, b):
    for i in range(len(a)):
        if b[i, 0] > 1:
            a[i] = b[i] @ b
        elif b[i, 1] > 2:
            break


def shrinking(a, b):
    rest, sizes = a[:, :], []
    while len(rest) > 2:
        rest = rest[1 + int(rest[0, 0]) :] % 3 + b[0] % 2
        sizes.append(len(rest))
    return rest, np.array(sizes)


INDEPENDENT = [
    element_by_element,
    backwards_by_twos,
    column_by_column,
    looked_up,
    appended,
    counter_afterwards,
    either_side,
    set_then_corrected,
    accumulators,
]
DEPENDENT = [
    place_of_the_largest,
    sum_in_order,
    guarded_by_its_index,
    recurrence,
    read_ahead,
    overlapping_windows,
    one_place,
    scattered,
    mirrored,
    last_value,
    running_sums,
    triangle,
    branching,
    shrinking,
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", INDEPENDENT + DEPENDENT)
def test_only_independent_turns_become_array_code(function, dynamic):
    side = 13 if dynamic else 130  # a short loop of known length is unrolled
    a, b = whole(side, side), whole(side, side, seed=1)
    explanation = agrees(function, a, b, dynamic=dynamic, interpreting=dynamic).explain()
    assert ("a loop" in explanation) == (function in DEPENDENT)


@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=marks_for(name)) for name in ("a64fx", "apple-m4")]
)
@pytest.mark.parametrize("function", [triangle, shrinking])
def test_loops_and_sizes_from_data_under_an_emulator(function, target):
    agrees(function, whole(N, N), whole(N, N, seed=1), target=target, dynamic=True, interpreting=False)


def test_a_convolution_by_pixels_is_a_contraction():
    def convolve(x, w):
        out = np.empty((len(x) - 2, len(x) - 2, w.shape[-1]), np.float32)
        for i in range(len(out)):
            for j in range(len(out)):
                out[i, j] = np.sum(x[i : i + 3, j : j + 3, :, None] * w, axis=(0, 1, 2))
        return out

    explanation = agrees(convolve, whole(70, 70, 4), whole(3, 3, 4, 16), interpreting=False).explain()
    assert "contraction, 4624 rows by 16 columns" in explanation


def test_a_check_still_fails_when_the_turns_run_at_once():
    b = whole(100, 100)
    b[0, 70] = 100
    with pytest.raises(IndexError):
        lw.jit(looked_up)(whole(100, 100), b)


def test_a_count_far_beyond_an_array_fails_at_once():
    def copy(a, b, count):
        for i in range(count[0]):
            a[i] = b[i]

    assert "a loop" not in agrees(copy, whole(50), whole(50, seed=1), np.array([49])).explain()
    for count in 51, 1 << 47:
        with pytest.raises(IndexError):
            lw.jit(copy)(whole(50), whole(50), np.array([count]))


def test_a_loop_of_no_turns_reads_nothing():
    def first_sums(a, b, count):
        n = count[0]
        for i in range(n):
            a[i] = b[n - 1].sum()

    agrees(first_sums, whole(5), whole(5, 100), np.array([-(1 << 30)]))
    agrees(first_sums, whole(5), whole(5, 100), np.array([4]))


def test_scalar_code_calls_and_allocates_nothing():
    def checksum(data):
        low, high = np.uint32(1), np.uint32(0)
        for byte in data:
            low = (low + byte) % 65521
            high = (high + low) % 65521
        return high << 16 | low

    compiled = agrees(checksum, whole(300, dtype=np.uint8, below=256), dynamic=True)
    assert "a loop of scalar code" in compiled.explain()
    assert not any(word in compiled._listing("loops") for word in ("parallel", "scratch", "grown"))


def growing(counts):
    total = np.zeros(1, np.int64)
    for count in counts:
        total = np.concatenate([total, np.cumsum(np.arange(count) + total[-1] % 3)])
    return total


def test_a_block_keeps_its_contents_as_it_grows():
    agrees(growing, np.arange(25), dynamic=True)


def test_a_block_that_cannot_grow_is_an_error():
    compiled = lw.jit(growing).compile(lw.Spec(("n",), np.int64))
    with pytest.raises(MemoryError):
        compiled(np.array([3, 1 << 47]))
    np.testing.assert_array_equal(compiled(np.array([3, 4])), growing(np.array([3, 4])))


def test_a_branch_that_is_not_taken_allocates_nothing():
    def careful(x, n):
        if x[0] > 100:
            x[1] = np.cumsum(np.arange(n[0]) * x[2]).max()

    agrees(careful, whole(4, dtype=np.int64), np.array([1 << 47]))


def test_out_is_not_written_before_a_check_fails():
    def spread(places):
        out = np.zeros(8)
        for place in places:
            out[place] += 1
        return out

    out = np.full(8, -1.0)
    with pytest.raises(IndexError):
        lw.jit(spread)(np.array([1] * 200 + [8]), out=out)
    assert (out == -1).all()
