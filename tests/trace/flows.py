"""Programs with branches, loops and writes. Each has makers of arguments, which take different paths."""

# ruff: noqa: SIM108, B007  (these forms are what is tested)

import array
import bisect
import copy
import heapq
import itertools
from collections import OrderedDict, UserDict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CASES = []


def floats(*shape, seed=0, dtype=np.float64):
    """Small integers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def ints(*shape, high=10, seed=0, dtype=np.int64):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def case(*makers):
    def register(function):
        CASES.extend((function, maker) for maker in makers)
        return function

    return register


def vector():
    return (floats(150),)


def positive():
    return (abs(floats(150)) + 1,)


def matrix():
    return (floats(12, 12),)


# Branches


@case(vector, positive)
def if_else(x):
    if x.min() > 0:
        y = x * 2
    else:
        y = x - 1
    return y + 1


@case(vector, positive)
def early_return(x):
    if (x < 0).any():
        return x[:3] * 0
    return x[:5] + 1


@case(vector, positive)
def and_or_not(x):
    a, b = x[0] * 0, x[1]
    return (a or b), (b and a), not b, 1 if x[0] > 0 and not x[1] < 0 else 2, -9 < x[2] <= x[3]


@case(vector, positive)
def conditional_argument(x):
    return np.maximum(x, x[0] if x[1] > 0 else x[2]) + max(1.0, 2.0 if x.min() > 0 else 0.5)


@case(vector, positive)
def writes_on_one_side(x):
    y = x + 1
    if x.min() < 0:
        y[3:7] = 0
        x[0] = 100
    return y


@case(vector, positive)
def picks_an_array_to_write(x):
    a, b = x + 1, x + 2
    chosen = a if x.min() > 0 else b
    chosen[0] = 99
    return a, b


@case(vector, positive)
def writes_after_choosing(x):
    a, b = x + 1, x + 2
    chosen = a if x.min() > 0 else b
    a[0] = 99
    return chosen * 1


@case(vector, positive)
def picks_python_objects(x):
    name, size = ("a", 2) if x.min() > 0 else ("b", 3)
    return x[:size].sum() * {"a": 1, "b": 5}[name]


@case(vector, positive)
def picks_a_key(x):
    key = 2 if x.min() > 0 else 3
    return x * {2: 7, 3: 9}[key]


@case(lambda: (ints(9),), lambda: (ints(9, seed=4),))
def membership_and_match(x):
    total = 0
    for each in x:
        match each:
            case 1 | 2:
                total += 1
            case _ if each in (5, 6) or each not in range(0, 9, 2):
                total += 10
        total += 100 * (3 in x)
    return total


@case(vector, positive)
def bound_on_one_side(x):
    if x.min() > 0:
        scale = x[0]
    y = x + 1
    if x.min() > 0:
        y = y * scale
    return y


@case(vector, positive)
def inside_with_and_try(x):
    with np.errstate(all="ignore"):
        try:
            if x.min() < 0:
                raise KeyError("negative")
            y = x * 2
        except KeyError:
            y = -x
    return y


@case(vector, positive)
def changes_a_dict(x):
    counts = {"low": 0, "high": 0}
    for name in ("a", "b", "c"):
        counts["low" if x[ord(name)] < 0 else "high"] += 1
    return counts


# Scalar loops


@case(vector, lambda: (floats(0),), lambda: (floats(150, dtype=np.float32),))
def sums(x):
    total = 0
    for i in range(len(x)):
        total += x[i] * i
    return total


@case(lambda: (ints(1, high=60) + 1,))
def collatz(x):
    n, steps = int(x[0]), 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case(vector, positive)
def break_continue_else(x):
    count = 0
    for i, each in enumerate(x, 1):
        if each == 1:
            continue
        if each < -7:
            break
        count += i
    else:
        count = -count
    return count, i


@case(vector)
def while_with_continue(x):
    i = total = 0
    while i < len(x):
        i += 1
        if x[i - 1] < 0:
            continue
        total += int(x[i - 1])
    return total


@case(vector)
def while_true(x):
    i = 0
    while True:
        if x[i] == 8:
            return i
        i += 1


@case(vector)
def zips_and_reverses(x):
    out = np.zeros(len(x))
    for i, (a, b) in enumerate(zip(x, reversed(x[1:]), strict=False)):
        out[i] = a * b
    for i in reversed(range(1, len(x), 7)):
        out[i] += out[i - 1]
    return out


@case(vector)
def best_so_far(x):
    best, where = 0, None
    for i in range(len(x)):
        if x[i] > best:
            best, where = x[i], i
    return best * 1.0 + (-1 if where is None else where)


@case(vector)
def running_builtins(x):
    best = here = 0
    for each in x:
        here = max(0, here + each)
        best = max(best, here)
    return best


@case(lambda: (ints(20, high=256, dtype=np.uint8),))
def crc(data):
    state = 0xFFFF
    for byte in data:
        for _ in range(8):
            state = (state >> 1) ^ 0x8408 if (state & 1) ^ (byte & 1) else state >> 1
            byte >>= 1
    return state


@case(lambda: (ints(9, high=3), ints(7, high=3, seed=1)))
def edit_distance(a, b):
    previous = np.arange(len(b) + 1)
    for i in range(len(a)):
        row = np.zeros(len(b) + 1, np.int64)
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(row[j] + 1, previous[j + 1] + 1, previous[j] + (a[i] != b[j]))
        previous = row
    return previous[-1]


@case(lambda: (np.ones(200, bool),))
def sieve(is_prime):
    is_prime[:2] = False
    i = 2
    while i * i < len(is_prime):
        if is_prime[i]:
            is_prime[i * i :: i] = False
        i += 1


@case(lambda: (floats(14),))
def insertion_sort(x):
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1


@case(matrix)
def products_of_ranges(a):
    for i, j in itertools.product(range(1, len(a)), range(len(a))):
        a[i, j] += a[i - 1, j]
    for i, j in np.ndindex(a.shape):
        a[i, j] -= j


@case(vector)
def closes_over_the_counter(x):
    total = 0.0

    def add(scale):
        nonlocal total
        total += float(x[i]) * scale

    for i in range(len(x)):
        add(2)
    return total


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


@case(matrix)
def calls_a_search(a):
    out = np.zeros(len(a), np.int64)
    for i in range(len(a)):
        out[i] = first_above(a[i], 6)
    return out


@case(vector)
def indexes_a_list_of_numbers(x):
    table, counts = [3, 1, 4, 1, 5], [0] * 17
    for i in range(len(x)):
        counts[int(x[i]) + 8] += table[i % 5]
    return np.array(counts)


# Arrays in loops


@case(matrix)
def triangular(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= np.sign(a[i, :j] @ a[:j, j])
        a[i, i:] += a[i:, i][::-1]


@case(lambda: (floats(9, 9), 30))
def overlapping_stencil(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) % 7


@case(lambda: (floats(20), floats(20, seed=1)))
def swaps_arguments(u, v):
    for _ in range(31):
        v[1:] = (u[:-1] + u[1:]) % 5
        u, v = v, u
    return u * 1


@case(lambda: (floats(20),))
def rotates_three(x):
    a, b, c = x * 1, x * 2, x * 0
    for _ in range(40):
        c[1:] = (a[:-1] + b[1:]) % 5
        a, b, c = b, c, a
    return a, b, c


@case(lambda: (floats(20),))
def first_turn_writes_the_argument(x):
    for _ in range(200):
        x += 1
        x = x[::-1] % 9
    return x


@case(lambda: (floats(20),))
def keeps_the_old_value(x):
    for _ in range(60):
        old, first = x.copy(), x[0]
        x[:] = x[::-1] + 1
        x[3:] -= old[3:] // 2
        x[1] = first
    return old


@case(lambda: (floats(60, 3),))
def carries_a_view(xs):
    out, h = np.zeros_like(xs), np.ones(3)
    for t in range(len(xs)):
        out[t] = (h + xs[t]) % 7
        h *= 2
        h = out[t]
    return out


@case(lambda: (floats(20),))
def alias_made_by_a_turn(x):
    current, previous, total = x * 1, x * 0, 0.0
    for _ in range(200):
        current += 1
        total += previous.sum()
        previous = current
    return total


@case(vector)
def shrinks(x):
    total = x[0] * 0
    while len(x) > 1 and x[0] != 100:
        total += x.max()
        x = x[2:] - 1
    return total, x


@case(vector)
def in_chunks(x):
    out = np.empty_like(x)
    for start in range(0, len(x), 4):
        out[start : start + 4] = x[start : start + 4] - x[start : start + 4].max()
    return out


@case(lambda: (np.array([0, 2, 2, 5, 9, 9, 12]), ints(12, high=5), floats(12), floats(5)))
def sparse_rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


@case(lambda: (floats(200, 3),))
def indexes_a_list_of_arrays(xs):
    rows, total = list(xs), 0
    for i in range(len(rows)):
        total = total + rows[i]
    return total


@case(lambda: (floats(3),))
def needs_the_counter_afterwards(x):
    for i in range(200):
        x = x + i
    return x * {199: 2}[i]


class Pair(NamedTuple):
    h: np.ndarray
    count: int


@dataclass
class Counter:
    h: np.ndarray
    count: int = 0


@case(lambda: (floats(200, 3),))
def carries_objects(xs):
    pair, counter = Pair(xs[0], 0), Counter(xs[0] * 0)
    for x in xs:
        pair = Pair((pair.h + x) % 5, pair.count + 1)
        if x[0] > 0:
            counter.h = counter.h + x
            counter.count += 1
    return pair.h, pair.count, counter.h, counter.count


class Cell:
    def __init__(self):
        self.h, self.steps = np.zeros(3), 0

    def __call__(self, x):
        self.h = (self.h + x) % 7
        self.steps += 1
        return self.h


@case(lambda: ([Cell(), Cell()], floats(200, 3)))
def rebinds_attributes(cells, xs):
    for x in xs:
        for cell in cells:
            x = cell(x) if x[0] != 3 else x
    return x * 1


# Lists


@case(lambda: (floats(200, 3),))
def stacks(xs):
    ys, h = [], xs[0]
    for x in xs:
        h = (h + x) % 7
        ys.append(h)
    return np.stack(ys), np.stack(ys, axis=1), np.concatenate(ys), np.array(ys).sum(), len(ys), ys[-2]


@case(vector)
def filters(x):
    return np.array([each * 2 for each in x if each > 0]), [
        (i, each) for i, each in enumerate(x) if each < -6
    ]


@case(vector)
def ragged(x):
    parts = []
    for i in range(len(x)):
        if x[i] > 4:
            parts.append(x[i : i + int(x[i])])
    return np.concatenate(parts), parts


@case(lambda: (ints(30, 2, high=30),))
def walks_a_graph(edges):
    seen, stack, order = np.zeros(len(edges), bool), [0], []
    while stack:
        node = stack.pop()
        if not seen[node]:
            seen[node] = True
            order.append(node)
            for other in edges[node]:
                stack.append(other)
    return np.array(order), order


@case(lambda: (ints(30, 2, high=30),))
def swaps_frontiers(edges):
    depth, frontier, level = np.full(len(edges), -1), [0], 0
    while frontier:
        following = []
        for node in frontier:
            if depth[node] < 0:
                depth[node] = level
                following += [int(edges[node, 0]), int(edges[node, 1])]
        frontier, level = following, level + 1
    return depth


@case(vector)
def folds_a_list(x):
    kept = [each for each in x if each > -3]
    return sum(kept), max(kept), min(kept), np.mean(kept), any(kept), all(kept)


@case(vector, positive)
def folds_generators(x):
    n = len(x)
    return (
        sum(x[i] * x[n - 1 - i] for i in range(n) if x[i] > 0),
        sum(1 for a in x for b in x[:40] if a < b),
        max(abs(each) for each in x),
        min(range(n), key=lambda i: x[i]),
        any(x[i] == 8 and x[i + 1] > -100 for i in range(n + 1000)),
        all(each > 0 for each in x),
        np.array(list(each + 1 for each in x if each > 6)),  # noqa: C400
        max((each for each in x if each > 100), default=x[0]),
        bool(x[0]),
    )


@case(vector, lambda: (floats(150, seed=3),))
def list_methods(x):
    kept = [int(each) for each in x if each > 2]
    both = kept[:-1] + kept[::-3] + [7]
    both.reverse()
    both.insert(2, 100)
    both.remove(kept[4])
    del both[1]
    both.extend(kept)
    return both, both.pop(3), both.pop(0), both.index(100), both.count(5), 4 in both, -4 in both, kept.copy()


@case(vector)
def sorts_lists(x):
    pairs = [(x[i], i) for i in range(len(x)) if x[i] > 3]
    by_value = sorted(pairs, key=lambda pair: pair[0], reverse=True)
    pairs.sort()
    return (
        pairs,
        by_value[:5],
        sorted([x[0], x[1], x[2]]),
        sorted(range(len(x)), key=lambda i: -x[i]),
        pairs[0] < pairs[1],
    )


@case(lambda: (ints(40, 3, high=40), abs(floats(40, 3))))
def shortest_paths(edges, lengths):
    distance, heap, order = np.full(len(edges), np.inf), [(0.0, 0)], []
    while heap:
        so_far, node = heapq.heappop(heap)
        if so_far < distance[node]:
            distance[node] = so_far
            order.append(int(node))
            for other, length in zip(edges[node], lengths[node], strict=True):
                heapq.heappush(heap, (so_far + length, other))
    return distance, order


@case(vector)
def keeps_the_largest(x):
    heap, tails = [float(each) for each in x[:6]], []
    heapq.heapify(heap)
    for each in x[6:]:
        heapq.heappushpop(heap, float(each))
        at = bisect.bisect_left(tails, each)
        if at == len(tails):
            tails.append(each)
        else:
            tails[at] = each
    return heap, tails


@case(lambda: (ints(30, 2, high=30),))
def breadth_first(edges):
    depth, queue = np.full(len(edges), -1), deque([(0, 0)])
    while queue:
        node, level = queue.popleft()
        if depth[node] < 0:
            depth[node] = level
            for other in edges[node]:
                queue.append((other, level + 1))
    return depth


@case(vector)
def moving_window(x):
    window, out = deque(maxlen=9), []
    for each in x:
        window.append(each)
        out.append(sum(window) - window[0])
    return np.array(out), list(window)


@case(lambda: (floats(60), [2, 3, 5, 7, 11, 13] * 40))
def loops_over_a_list_of_numbers(x, widths):
    total = 0.0
    for i, width in enumerate(widths):
        total += (x[width:] - x[:-width]).max() * i
    return total


@case(lambda: (ints(30, high=20).tolist(), (ints(30, seed=1) + 1).tolist(), 50))
def fills_a_list_of_lists(values, weights, capacity):
    best = [[0] * (capacity + 1) for _ in range(len(values) + 1)]
    last = best[-1]
    for i in range(1, len(values) + 1):
        row = best[i]
        for room in range(capacity + 1):
            row[room] = best[i - 1][room]
            if weights[i - 1] <= room:
                row[room] = max(row[room], best[i - 1][room - weights[i - 1]] + values[i - 1])
    return last[capacity], max(best[3]), np.array(best[7])


# What paths share


def signs():
    """Makers whose first items take each side of a branch."""
    return [lambda first=first: (np.r_[first, floats(149)],) for first in (3.0, -3.0)]


@dataclass
class Box:
    item: object


def _boxes_anew(outer, x):
    for each in x:
        outer.item = Box(outer.item.item + each)


def _writes_and_drops(box, x):
    if x[0] > 0:
        box.item += 1
        box.item = box.item * 2


def _writes_what_it_took(arrays, x):
    taken = arrays.pop()
    if x[0] > 0:
        taken += 1


def _boxes_anew_if(outer, x):
    if x[0] > 0:
        outer.item = Box(x[2])


@case(*signs())
def keeps_what_helpers_drop(x):
    first, second, third, dead = Box(x[1]), x * 1, x * 2, Box(x[3])
    outer, box, other = Box(first), Box(second), Box(dead)
    _boxes_anew(outer, x)
    _writes_and_drops(box, x)
    _writes_what_it_took([third], x)
    _boxes_anew_if(other, x)
    return first, outer, second, box, third, other


@case(*signs())
def keeps_on_its_stack_what_helpers_drop(x):
    def doubled(box):
        _writes_and_drops(box, x)
        return box.item

    first, second, name = Box(x * 1), Box(x * 2), x * 3
    third, outer = Box(name), Box(Box(x[1]))
    total = outer.item.item + (_boxes_anew_if(outer, x) or outer.item.item)
    return first.item, doubled(first), [second.item, 1], doubled(second), name, doubled(third), total


@case(*signs())
def changes_what_only_containers_reach(x):
    def count(*, calls=[0]):  # noqa: B006
        calls[0] += 1
        count.last = calls[0]

    values, members, keys = {"a": x * 2}.values(), {Key(x[1])}, {Key(x[2]): 0}
    numbers, entries = array.array("d", [1.0]), UserDict(a=x[3])
    count()
    if x[0] > 0:
        count()
        numbers[0], entries["a"] = 2.0, x[4] + 50
        for each in values:
            each += 1
        for key in *members, *keys:
            key.number += 100
    count()
    return sum(values) * count.last * numbers[0], [key.number for key in (*members, *keys)], entries["a"]


class Key:
    def __init__(self, number):
        self.number = number


@case(lambda: (floats(40),))
def counts_with_an_iterator(x):
    numbers, total = itertools.count(), x[0]
    for each in np.repeat(x, 4):
        total += each * next(numbers)
    return total


@case(*signs())
def adds_to_the_list_that_it_goes_through(x):
    queue = [int(x[0]) + 20]
    for each in queue:
        if each > 0:
            queue.append(each - 1)
    return queue


@case(*signs())
def writes_to_the_list_that_it_goes_through(x):
    items, total = [1.0, 2.0, 3.0, 4.0], 0.0
    for at, each in enumerate(items):
        items[int(x[at]) % 4] += 10
        total += each
    return total


@case(*signs())
def branches_over_a_generator(x):
    total = 0.0
    for each in (x[at] for at in range(5)):
        if each > 0:
            total += each
    return total


@case(vector)
def copies_lists_in_memory(x):
    items, rows = [each for each in x if each > 0], [[0.0] * 9 for _ in range(9)]
    rows[int(abs(x[0]))][1] += 1.0
    copies = copy.copy(items), copy.deepcopy([items, rows])
    items[0], rows[int(abs(x[0]))][1] = x[1] + 100, 5.0
    return copies, items


@case(lambda: (floats(20),))
def writes_in_the_next_turn_what_it_appended(x):
    rows, row = [], np.zeros(2)
    for each in x:
        row[1] = each
        row = np.zeros(2)
        rows.append(row)
    return np.array(rows)


@case(lambda: (floats(20),))
def writes_what_it_took_from_a_list(x):
    start = x[:3] * 1
    rows = [start]
    for each in x:
        rows.append(rows[-1] + each)
    first = rows[0]
    start += 1
    return first


@case(*signs())
def asks_whether_arrays_are_one(x):
    first = x * 1
    second, count = first if x[0] > 0 else x * 2, 0
    for each in x[:20]:
        count += second is first
        if each > 4:
            second = first * 2
        elif each < -4:
            second = first
    return count


@case(lambda: (np.r_[floats(3), -9.0, 0.0, 0.0], np.array([6])))
def writes_what_an_earlier_turn_passed_on(x, turns):
    shared, current, kept = x * 5, x * 1, x * 2
    for at in range(turns[0]):
        if x[at] < -8:
            kept = current
        current = shared
    shared += 1
    return kept


@case(vector)
def writes_what_a_product_has_taken(x):
    total = 0.0
    for first, second in itertools.product(x[:20], x[:20]):
        x[3] += 1
        total += first * second
    return total


@case(*signs())
def leaves_errstate_early(x):
    total = x[1]
    for each in x:
        with np.errstate(all="ignore"):
            if each > 0:
                continue
            total += each
    with np.errstate(divide="ignore"):
        if x[0] > 0:
            return total
        return total + 1


@case(vector, positive)
def searches(x):
    return (
        next((at for at, each in enumerate(x) if each < -6), -1),
        next(each for each in x if each > 6),
        min((each, at) for at, each in enumerate(x)),
        max((x[0], x[1]), (x[2], x[3])),
        max([0, 1, 2], key=lambda at: x[at]),
        min(x[0], x[1], key=abs),
    )


@case(vector)
def steps_either_way(x):
    total = 0
    for each in x:
        if step := int(each):
            for at in range(-3, step * 5 - 2, step):
                total += at * int(x[at])
            for at in reversed(range(0, 7, step)):
                total = (total * 3 + at) % 1009
    return total


@case(vector, positive)
def branches_as_it_goes_through_containers(x):
    entries, members, total = dict.fromkeys(range(5)), set(range(0, 400, 7)), x[0]
    del entries[0], entries[1]
    members -= set(range(350))
    for container in entries, members, OrderedDict.fromkeys([1, 2, 3]), deque([4, 5, 6]):
        for each in container:
            if x[each % 9] > 0:
                total = total * 2 + each
    return total


@case(vector)
def looks_between_two_places(x):
    items = [each for each in x if each > -8]
    return items.index(3, 20), items.index(3, -60, 1000), items.index(items[9], int(x[0]) - 4, -2)


@case(lambda: (abs(floats(150)),))
def serves_a_queue(durations):
    free_at = [0.0] * 3
    for duration in durations:
        free_at[free_at.index(min(free_at))] += duration
    return free_at, max(free_at[0], free_at[1])


@case(lambda: (ints(20_000),), lambda: (ints(3),))
def takes_a_vector_as_a_list(x):
    numbers, total = x.tolist(), 0
    for each in numbers:
        total += each * each
    return total, numbers[-2:]


@case(vector, positive)
def unpacks_what_the_data_cut(x):
    peak = int(x[1:-1].argmax()) + 1
    before, at, after = x[peak - 1 : peak + 2]
    first, second = [each for each in x if each > 2][:2]
    return before - 2 * at + after, first, second
