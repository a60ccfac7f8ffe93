"""Methods, and attributes and entries that a kernel binds anew."""

import collections
import dataclasses
import functools
import operator
import pickle
import types

import numpy as np
import pytest
from calling import assert_same, integers, python_frames_in

import lanewise as lw

X = integers(4)


def follows_python(function, make, calls=6, most_compiles=1):
    """Results and arguments agree after each call, and the last runs no Python."""
    kernel, ours, pythons = lw.jit(function), make(), make()
    for seed in range(calls):
        x = integers(4, seed=seed)
        frames, result = python_frames_in(lambda: kernel(ours, x))  # noqa: B023
        assert_same((result, ours), (function(pythons, x), pythons))
    assert frames == []
    assert len(kernel._specialisations) <= most_compiles


class Cell:
    def __init__(self):
        self.w, self.h = integers(4, seed=5), np.zeros(4, np.int32)

    @lw.jit
    def step(self, x):
        self.h = self.h // 2 + self.w * x
        return self.h

    @lw.jit
    def __call__(self, x):
        return self.step(self.step(x) % 7)


def test_a_method_binds_its_state_at_each_call():
    cells, twin = [Cell(), Cell()], Cell()
    for _ in range(4):
        expected = twin.step.py_func(X)
        for cell in cells:
            before, old = cell.h, cell.h.copy()
            frames, result = python_frames_in(lambda: cell.step(X))  # noqa: B023
            assert result is cell.h
            assert_same((result, before), (expected, old))
    assert frames == []
    assert len(Cell.step._specialisations) == 1


@pytest.mark.parametrize(
    "way",
    [
        lambda cell: cell,
        lambda cell: cell.__call__.compile(lw.Spec(4, np.int32)),
        lambda cell: lw.jit(cell.__call__, threads=1),
        lambda cell: functools.partial(Cell.__call__, cell),
        lambda cell: pickle.loads(pickle.dumps(cell.__call__)),
    ],
)
def test_ways_to_call_a_method(way):
    call, twin = way(Cell()), Cell()
    for _ in range(4):
        assert_same(call(X), twin.step.py_func(twin.step.py_func(X) % 7))


def test_out_is_not_the_state():
    cell, twin = Cell(), Cell()
    for _ in range(3):
        out = np.zeros(4, np.int32)
        assert cell.step(X, out=out) is out
        assert_same(out, twin.step.py_func(X))
        assert not np.shares_memory(out, cell.h)
        assert_same(cell.h, twin.h)


def state():
    return types.SimpleNamespace(
        h=integers(4),
        n=0,
        rate=0.5,
        L=[integers(4, seed=seed) for seed in range(3)],
        D={"a": integers(4, seed=7), "b": integers(4, seed=8)},
        O=collections.OrderedDict(a=integers(4)),
        T=(integers(4), 0.5),
        nothing=None,
    )


STATEMENTS = """
s.h = s.h + x; y = s.h * 2
s.h, s.L[0] = s.L[0], s.h; y = s.h + x
s.h = x; y = s.h
s.n += 1; y = x * s.n
s.n += 1; s.rate *= 0.5; y = x * s.rate**s.n
setattr(s, "h", x + 1); y = getattr(s, "h")
vars(s)["h"] = x + 1; y = s.h
s.h = x + 1; y = vars(s)["h"]
s.L[-1] = x + s.L[2]; y = np.stack(s.L), s.L[2], s.L[1:], sum(s.L), list(s.L), s.L + [x], [*s.L], s.L.copy()
s.L = [each + x for each in s.L]; s.L.reverse(); y = s.L[0]
y = [s.D.update(b=each + x) for each in s.D.values()]
s.D["a"] = x + 1; y = dict(s.D), {**s.D}, list(s.D.items()), s.D | {}
s.D["a"] = x + 1; y = s.D.get("a"), copy.copy(s.D), sorted(s.D.items())
s.O["a"] = s.O["a"] + x; y = list(s.O.values())
s.h += x; s.D["a"] *= 2; s.L[1][:2] = 3; y = None
s.h = s.h + x; y = copy.copy(s); y.n = 7
s.h = s.h + x; y = copy.deepcopy(s); y.L[0] += 1; y.D["a"] = None
s.D["a"] = x + 1; s.h = -x; y = operator.attrgetter("h", "n")(s), operator.itemgetter("a")(s.D), set(s.D)
s.L[0] = x + 1; y = functools.reduce(operator.add, s.L, x)
y = s.L; s.L[0] = x * 2
y = [s.L]; y.append(s.D); s.D["a"] = -x; y = y[1]["a"]
"""


@pytest.mark.parametrize("statement", STATEMENTS.strip().splitlines())
def test_what_is_bound_is_what_is_read(statement):
    exec(
        f"import copy\ndef function(s, x):\n    {statement}\n    return y",
        namespace := {**globals()},
    )
    follows_python(namespace["function"], state)


def test_an_iterator_sees_what_is_bound_ahead_of_it():
    def function(s, x):
        for place, (each, _) in enumerate(zip(s.L, range(2), strict=False)):
            s.L[place + 1] = each + x

    follows_python(function, state)


def test_new_attributes_and_keys():
    def function(s, x):
        if s.nothing is None:
            s.nothing = np.zeros_like(x)
        s.nothing = s.nothing + x
        s.D["c"], s.extra = x * 2, {"y": x + 1}
        return len(s.D), "c" in s.D, list(s.D), hasattr(s, "extra")

    follows_python(function, state, most_compiles=2)


def test_a_number_in_a_tuple_of_state_becomes_a_run_time_value():
    def function(s, x):
        h, rate = s.T
        s.T = h + x, rate * 2

    follows_python(function, state, most_compiles=3)


def test_state_that_grows():
    def function(s, x):
        s.h = np.concatenate([s.h, x])
        return s.h.sum()

    follows_python(function, state, most_compiles=2)


def test_a_counter_under_compile():
    def function(s, x):
        s.n += 1
        return x * s.n

    ours = state()
    compiled = lw.jit(function).compile(ours, X)
    for n in range(1, 6):
        assert_same((compiled(ours, X), ours.n), (X * n, n))
    assert len(compiled._families.members) == 1


@dataclasses.dataclass(slots=True)
class Slotted:
    h: np.ndarray


class Doubling:
    _h = X

    @property
    def h(self):
        return self._h

    @h.setter
    def h(self, new):
        self._h = new * 2


class Noting:
    def __init__(self):
        self.h = X

    def __setattr__(self, name, new):
        super().__setattr__(name, new)
        super().__setattr__("last", name)


@pytest.mark.parametrize("make", [lambda: Slotted(X), Doubling, Noting])
def test_slots_properties_and_setters(make):
    def function(s, x):
        s.h = s.h + x
        return s.h - 1

    follows_python(function, make)


def test_a_frozen_dataclass_raises_its_own_error():
    def function(s):
        s.h = s.h + 1

    with pytest.raises(dataclasses.FrozenInstanceError):
        lw.jit(function)(dataclasses.make_dataclass("Frozen", ["h"], frozen=True)(X))


@pytest.mark.parametrize("order", [(False, True, False), (True, False, True)])
def test_two_arguments_may_be_one_object_at_some_calls(order):
    @lw.jit
    def function(a, b):
        a.h = a.h + 1
        return b.h * 2

    for is_shared in order:
        for _ in range(3):
            a, b = Slotted(X), Slotted(X * 3)
            assert_same(function(a, a if is_shared else b), (X + 1) * 2 if is_shared else X * 6)


def test_a_global_object_is_bound_at_each_call():
    average = types.SimpleNamespace(mean=np.zeros(4, np.int32))

    @lw.jit
    def function(x):
        average.mean = average.mean + x

    for turn in range(1, 5):
        function(X)
        assert_same(average.mean, X * turn)
    assert len(function._specialisations) == 1


def test_after_an_error_nothing_is_bound():
    @lw.jit
    def function(s, index):
        s.h = s.h + 1
        return s.h[index]

    s = Slotted(X)
    for turn in range(1, 4):
        function(s, np.array([1]))
        with pytest.raises(lw.BoundsError):
            function(s, np.array([9]))
        assert_same(s.h, X + turn)


def test_code_that_would_see_the_old_binding_is_refused():
    def function(s):
        s.n = 5
        return repr(s)

    with pytest.raises(lw.UnsupportedError, match="bound anew"):
        lw.jit(function)(types.SimpleNamespace(n=1))


def test_state_shares_memory_as_in_python():
    def function(s, x):
        s.h, s.nothing = x * 2, x[1:]
        s.T = s.h[::-1]
        return s.h[None]

    kernel = lw.jit(function)
    for _ in range(3):
        outcomes = []
        for call in kernel, function:
            s, x = state(), X.copy()
            call(s, x)[0, 0] = 1000
            x[-1] = 2000
            outcomes.append(s)
        assert_same(*outcomes)


def test_attributes_that_are_entries_are_refused():
    class Entries(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    def function(s):
        s.h = s.h + 1

    with pytest.raises(lw.UnsupportedError, match="outlives the call"):
        lw.jit(function)(Entries(h=X))


def in_a_loop(s, x):
    for _ in range(x[0] % 5):
        s.h = s.h + x
        s.L[1] = s.L[0] - s.h
        s.n += 1
    return s.h, s.n


def in_a_branch(s, x):
    if x[0] > 0:
        s.D["a"] = s.D["b"] + x
    else:
        s.rate = s.rate * 2
    return sum(s.D.values()) * s.rate


def by_the_data(s, x):
    s.n += int(x[0])


def before_a_return(s, x):
    s.T = s.T[0] + x, 1.5
    if x[0] > 0:
        return x[0]
    s.T = s.T[0] * 2, 2.5
    return x[1]


def through_entries(s, x):
    for each in np.tile(x, 100):
        for place, part in enumerate(s.L):
            s.L[place] = (part + each) % 100


@pytest.mark.parametrize("function", [in_a_loop, in_a_branch, by_the_data, before_a_return, through_entries])
def test_binding_that_depends_on_the_data(function):
    follows_python(function, state, calls=8, most_compiles=2)


def test_what_a_call_does_not_bind_stays_the_object_that_it_was():
    @lw.jit
    def function(s, x):
        if x[0] > 0:
            s.h = s.h + x
        return s.h

    s = state()
    for sign in [1, -1] * 3:
        before = s.h
        assert function(s, abs(X) * sign) is s.h
        assert (s.h is before) == (sign < 0)
        assert_same(s.h, before + abs(X) * (sign > 0))


def test_a_binding_whose_type_depends_on_the_data_is_named():
    def function(s, x):
        if x[0] > 0:
            s.nothing = x + 1

    with pytest.raises(lw.UnsupportedError, match="Binding `nothing`"):
        lw.jit(function)(state(), X)


def test_other_getters_and_generators_see_what_is_bound():
    class Model(Slotted):
        twice = property(lw.jit(lambda self: self.h * 2))
        alias = property(operator.attrgetter("h"))

        def __iter__(self):
            yield self.h

    def function(s, x):
        for each in s:
            s.h = each + x
        return s.twice - s.alias

    follows_python(function, lambda: Model(X))
