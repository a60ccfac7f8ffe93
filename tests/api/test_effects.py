"""What would happen once and not at each call is refused with its line, and leaves Python's state alone."""

import logging
import pickle

import numpy as np
import pytest
from calling import assert_same

import lanewise as lw

X = np.arange(1, 5, dtype=np.float32)

PRELUDE = """
import bisect, collections, contextlib, copy, dataclasses, datetime, functools, heapq, io, itertools, logging
import array, operator, os, statistics, pathlib, random, secrets, struct, sys, time, types, uuid, warnings
import numpy as np
from random import random as draw
from time import perf_counter

G, L, D, S, Q = 1, [0], {"a": 0, "list": []}, set(), collections.deque()
T, W, Z = np.ones(4), np.ones((600, 4)), np.ones(4, complex)
c, counts = types.SimpleNamespace(a=0, inner=types.SimpleNamespace()), collections.defaultdict(list)
append, numbers, generator = L.append, itertools.count(), (n for n in range(9))
rng, old_rng, python_rng = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
holder, log, stream, environ = types.SimpleNamespace(rng=rng), logging.getLogger(), io.StringIO(), os.environ
A, B, tally = array.array("f", [0] * 4), bytearray(16), collections.Counter()

class Mortal:
    def __del__(self):
        L.append(1)

class Own:
    def __init__(self, *notes):
        L.extend(notes) if notes else None
    def __add__(self, other):
        L.append(other)
    __radd__ = __add__
    def __enter__(self):
        self.start = time.time()
    def __exit__(self, *_):
        pass
    def __next__(self):
        self.count = 1
    @property
    def noisy(self):
        return random.random()
    @noisy.setter
    def noisy(self, value):
        D["a"] = value

own = Own()

@contextlib.contextmanager
def timed():
    yield time.time()

def registering():
    @L.append
    def inner():
        pass

def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
    return step

step = counter()
"""

REFUSED = """
global G; G = x
global G; del G
global NEW; NEW = x
globals()["G"] = x
step()
del c.a
Own.a = x
np.extra = x
kernel.calls = 1
Own(x)
own + x
sum([own])
registering()
np.frompyfunc(lambda _: draw(), 1, 1)([1])
L.append(x)
append(x)
list.append(L, x)
list(map(L.append, [x]))
L[:] = [x]
del L[0]
alias = L; alias += [x]
L.sort()
D["list"].append(x)
[each for each in D.values()][1].append(x)
copy.copy(D)["list"].append(x)
D.pop("a")
counts[1].append(x)
S.add(1)
Q.append(x)
heapq.heappush(L, 1)
bisect.insort(L, 1)
operator.setitem(L, 0, x)
argument.append(x)
T.shape = (2, 2)
T.resize(8)
print(x)
print("here")
list(map(print, [1]))
sys.stdout.write("here")
stream.write("here")
log.warning("here")
log.error("here")
warnings.simplefilter("ignore")
with warnings.catch_warnings(record=True): pass
with np.errstate(over="raise"): pass
np.frombuffer(B, np.float32)[:] = x
total = np.asarray(A); total += x
memoryview(B)[0] = 1
struct.pack_into("f", B, 0, 1)
tally.update([len(x)])
Mortal()
dataclasses.make_dataclass("Noisy", [("a", float, dataclasses.field(default_factory=draw))])()
logging.info("here")
warnings.warn("here")
np.seterr(all="ignore")
next(numbers)
next(generator)
list(zip(range(2), generator))
[n for n in generator]
np.random.rand(4)
np.random.default_rng().random(4)
np.random.seed(0)
rng.random(4)
holder.rng.normal(size=4)
copy.deepcopy(rng)
old_rng.rand(4)
python_rng.random()
random.random()
random.gauss(0, 1)
random.Random().random()
draw()
next(iter(draw, None))
sorted([1, 2], key=lambda _: draw())
own.noisy
statistics.NormalDist().samples(1)
secrets.randbits(8)
os.urandom(4)
uuid.uuid4()
time.time()
perf_counter()
time.sleep(0)
datetime.datetime.now()
datetime.date.today()
np.datetime64("now")
with Own(): pass
with timed(): pass
os.environ.setdefault("HOME", "")
os.getenv("HOME")
os.getpid()
open("absent")
pathlib.Path("absent").read_text()
np.load("absent.npy")
np.save("absent.npy", T)
T.tofile("absent")
eval("G")
raise ValueError(x)
"""


def defined(tmp_path, statement):
    source = f"{PRELUDE}\ndef kernel(x, argument):\n    {statement}\n    return x + 1\n"
    (path := tmp_path / "notebook.py").write_text(source)
    exec(compile(source, str(path), "exec"), notebook := {"__name__": "notebook"})
    return notebook


def state_of(notebook):
    names = ["A", "B", "tally", "G", "L", "D", "S", "Q", "T", "W", "Z", "c", "counts", "rng", "python_rng"]
    others = [vars(notebook[name]) for name in ("own", "kernel")], sorted(notebook), dir(notebook["Own"])
    return pickle.dumps(([notebook[name] for name in names], others))


@pytest.mark.parametrize("statement", REFUSED.strip().splitlines())
def test_it_is_refused_with_its_line_and_nothing_changes(statement, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    notebook, argument = defined(tmp_path, statement), []
    before = state_of(notebook)
    with pytest.raises(lw.UnsupportedError, match=r"notebook\.py:\d+ "):
        lw.jit(notebook["kernel"])(X, argument)
    assert state_of(notebook) == before
    assert (argument, capsys.readouterr().out, list(tmp_path.glob("absent*"))) == ([], "", [])
    assert notebook["stream"].getvalue() == ""
    assert next(notebook["numbers"]) == next(notebook["generator"]) == 0


REPEATED = """
c.a = x
c.a += 1
c.inner.b = x
setattr(c, "a", x)
object.__setattr__(c, "a", x)
vars(c)["a"] = x
c.__dict__.update(a=x)
Own().noisy = x
next(own)
L[0] = x
D["a"] = x
D.setdefault("b", x)
T[0] = 2
W[0] = x
alias = T; alias += x
np.add(x, x, out=T)
np.copyto(W, x)
T.fill(2)
Z[0] = 2
"""


@pytest.mark.parametrize("statement", REPEATED.strip().splitlines())
def test_it_happens_at_each_call(statement, tmp_path):
    ours, pythons = defined(tmp_path, statement), defined(tmp_path, statement)
    kernel = lw.jit(ours["kernel"])
    for scale in (1, 2, 3):
        for notebook, function in (ours, kernel), (pythons, pythons["kernel"]):
            notebook["T"][:], vars(notebook["own"])["count"] = scale, 0
            function(X * scale, None)
        for name in "L", "D", "T", "W", "Z", "c":
            assert_same(ours[name], pythons[name])
        assert vars(ours["own"]) == vars(pythons["own"])


ALLOWED = """
parts = []; parts.append(x); parts += [x]; parts[0] = T; x = sum(parts)
parts = list(L); parts.append(x); x = parts.pop()
entries = dict(D); entries["a"] = x; entries.update(b=x); x = entries["a"] + entries["b"]
entries = collections.defaultdict(list); entries[0].append(x); x = entries[0][0]
mine = Own(); mine.a = x; setattr(mine, "b", x); x = mine.a * mine.b
mine = copy.copy(c); mine.a = x; x = mine.a
mine = types.SimpleNamespace(a=x); mine.a = mine.a * 2; x = mine.a
mine = counter(); mine(); mine()
mine = T.copy(); mine[0] = 5; x = x * mine
mine = copy.deepcopy(x * 2); other = copy.copy(mine); other[0] = 0; x = mine + other
mine = itertools.count(); x = x * next(mine) + next(mine)
heap = [2]; heapq.heappush(heap, 1); x = x * heap[0]
x = collections.namedtuple("Pair", "a b")(x, 1).a
x = dataclasses.make_dataclass("Pair", ["a"], frozen=True)(x).a
x = x * sys.float_info.epsilon * (sys.byteorder == "little") * np.finfo(x.dtype).eps
with np.errstate(all="ignore"): x = x * 2
with warnings.catch_warnings(): warnings.simplefilter("ignore"); x = 1 / x
log.debug("%s", x)
x = x * datetime.timedelta(minutes=2).total_seconds() * len(os.path.join("a", "b"))
import math; from math import pi; x = x * math.sqrt(pi)
"""


@pytest.mark.parametrize("statement", ALLOWED.strip().splitlines())
def test_a_kernel_may_change_what_it_made(statement, tmp_path):
    function = defined(tmp_path, statement)["kernel"]
    assert_same(lw.jit(function)(X, None), function(X, None))


def test_a_method_that_keeps_an_average():
    class Average:
        mean = np.zeros(4, np.float32)

        def step(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x
            return self.mean

    kernel, twin = lw.jit(Average().step), Average()
    for _ in range(4):
        assert_same(kernel(X), twin.step(X))
    assert not Average.mean.any()


def test_logging_is_refused_once_it_is_enabled(caplog):
    log = logging.getLogger("layers")
    kernel = lw.jit(lambda x: log.debug("shape %s", x.shape) or x + 1)
    for _ in range(3):
        assert_same(kernel(X), X + 1)
    with caplog.at_level("DEBUG", "layers"), pytest.raises(lw.UnsupportedError, match="while it is enabled"):
        kernel(X)


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_function_that_writes_a_captured_array_does_so_at_each_call(dtype):
    counts, order = np.zeros(4, dtype), np.array([3.0, 1.0, 2.0])

    @lw.jit
    def tally(x):
        np.add.at(counts, [0, 0], 1)
        order.sort()
        return x

    for call in range(1, 4):
        order[:] = 3, call + 1, 0
        tally(np.ones(1))
        assert counts.tolist() == [2 * call, 0, 0, 0]
        assert order.tolist() == sorted([3, call + 1, 0])
