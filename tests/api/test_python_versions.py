"""Kernels follow Python's state through what each version of Python compiles in its own way, or adds."""

import dis
import sys

import pytest
from calling import assert_same
from test_python_state import X, agrees, run

import lanewise as lw
from lanewise.trace.watch import bytecode, opcodes


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


def case(minor, setup, body, *changes):
    return pytest.param(setup, body, changes, marks=since(minor), id=body.splitlines()[0])


CONTEXT = """
class M:
    def __enter__(self): return G
    def __exit__(self, *_): return H
m, G, H = M(), 2, True
"""
KEY = "class K:\n    def __hash__(self): return 0\n    def __eq__(self, other): return G\nG = True"
ARRAY = "W = np.ones(4, 'f')"

CASES = [
    case(11, ARRAY, "return x * +W", "W[0] = 3"),
    case(11, ARRAY, "return x[1:3] * W[:2]", "W[0] = 3"),
    case(11, "L = [0, 0]", "return x * any(a for a in L)", "L[1] = 1", "any = lambda _: 5"),
    case(11, "L = [[1], [1]]", "return x * all(a for a in L)", "L[1].clear()"),
    case(11, "L = [1, 2]", "return x * tuple(a for a in L)[-1]", "L.append(3)"),
    case(11, "L = [1, 2]", "return x * list(a for a in L)[-1]", "L[1] = 3"),
    case(11, KEY, "return x * len(set(K() for _ in 'ab'))", "G = False"),
    case(11, "L = [1]", "for a in L: x = x + a\nreturn x", "L.append(3)", "L = (7,)", "L = range(9)"),
    case(11, "L = [1]\ndef f(): yield from L", "return x * sum(f())", "L.append(3)"),
    case(11, "L = [1]\ndef f(*a): return sum(a) * G\nG = 1", "return x * f(*L)", "L.append(3)", "G = 2"),
    case(11, "D = {'a': 1}\ndef f(a): return a * G\nG = 1", "return x * f(**D)", "D['a'] = 3", "G = 2"),
    case(11, CONTEXT, "with m as a: return x * a", "G = 3", "M.__enter__ = lambda _: 7"),
    case(11, CONTEXT, "try:\n    with m: raise KeyError\nexcept KeyError: x = -x\nreturn x", "H = False"),
    case(11, "G = 2", "with np.errstate(all='ignore'): return x * G", "G = 3"),
    case(11, "G = 2", "y = [x * G]\nreturn y[0] + (y := [x])[0] + y[0]", "G = 3"),  # rebinds what was loaded
    case(11, "G = 2", "def f(a: int = G) -> np.ndarray: return x * a\nreturn f()", "G = 3"),
    case(11, "G = 2", "def f(a: G): pass\nreturn x * f.__annotations__['a']", "G = 3"),
    case(11, "G = 2", "class C:\n    a: int = G\nreturn x * C.a", "G = 3"),
    case(13, "c = types.SimpleNamespace(a=[1], b=2)", "return x * copy.replace(c, b=3).a[0]", "c.a[0] = 4"),
    case(14, "G = 2", "def f(a: Absent): return a * G\nreturn f(x)", "G = 3"),
    case(14, "G = 2", "return x * t'{G}'.values[0]", "G = 3"),
    case(14, ARRAY, "return t'{x}{W}'.interpolations[1].value * x", "W[0] = 3"),
    case(14, "L = [1]\nT = t'{L}'", "return x * next(iter(T)).value[0]", "L[0] = 3", "T = t'{[4]}'"),
    case(14, "L = [1]\nT = t'{L}'", "return x * T.values[0][0]", "L[0] = 3"),
    case(14, "L = [1]\nf = functools.partial(lambda a, b: a * b[0], functools.Placeholder, L)", "return f(x)",
         "L[0] = 3"),
    case(15, "D = frozendict(a=[1])", "return x * D['a'][0]", "D['a'][0] = 3", "D = frozendict(a=[4])"),
    case(15, f"{ARRAY}\nD = frozendict(a=W)", "return x * D.get('a') * len(D)", "W[0] = 3", "D |= {'b': 0}"),
    case(15, "D = frozendict(a=[1])", "d = D\nd |= {'b': 2}\nreturn x * dict(**d)['a'][0]", "D['a'][0] = 3"),
    case(15, "L = [[1], [2]]", "return x * sum([*a for a in L])", "L[0].append(3)"),
    case(15, "L = [[1], [2]]", "return x * sum(*a for a in L)", "L[0].append(3)"),
    case(15, "L = [{'a': 1}]", "return x * {**d for d in L}['a']", "L[0]['a'] = 3"),
]  # fmt: skip


def kernel_of(setup, body):
    notebook = run(f"{setup}\ndef kernel(x):\n    " + body.replace("\n", "\n    "))
    return notebook, lw.jit(notebook["kernel"])


@pytest.mark.parametrize(("setup", "body", "changes"), CASES)
def test_a_change_is_seen_at_the_next_call(setup, body, changes):
    notebook, kernel = kernel_of(setup, body)
    before = None
    for change in ["", *changes]:
        exec(change, notebook)
        agrees(kernel, X)
        now = kernel.py_func(X).tobytes()
        assert now != before, "The change must matter."
        before = now


@pytest.mark.parametrize("size", range(1, 5))
def test_a_tuple_is_compared_to_its_last_item(size):
    notebook, kernel = kernel_of("", "return x * sum(T)")
    for last in (1, 2, 3):
        notebook["T"] = (*[1] * (size - 1), last)
        agrees(kernel, X)


def test_sum_keeps_the_errors_that_this_python_keeps():
    kernel = lw.jit(lambda x, a: x * sum([a, 1, -a, a, True, 0.5, -a, a, x.shape[0] - 1, -a]))
    for a in (1e16, 2e16, 3e16, 0.5):
        agrees(kernel, X, a)


@since(14)
def test_a_kernels_annotations_are_not_evaluated():
    notebook = run("def kernel(x: Absent, a: np.absent[3] = 2) -> Absent | None: return x * a")
    agrees(lw.jit(notebook["kernel"]), X)


@since(14)
def test_a_heap_from_outside_is_left_alone():
    notebook, kernel = kernel_of("import heapq\nL = [1]", "heapq.heappush_max(L, 2)\nreturn x")
    with pytest.raises(lw.UnsupportedError, match="outlives the call"):
        kernel(X)
    assert notebook["L"] == [1]


@since(15)
@pytest.mark.parametrize(
    ("setup", "result"),
    [
        ("lazy import lazy_weights", "lazy_weights.W[0]"),
        ("lazy import lazy_weights as w", "w.first()"),
        ("lazy from lazy_weights import W", "W[0]"),
        ("lazy from lazy_weights import first", "first()"),
        ("import lazy_holder", "lazy_holder.W[0]"),
    ],
)
def test_a_kernel_may_be_the_first_to_use_a_lazy_import(setup, result, tmp_path, monkeypatch):
    (tmp_path / "lazy_weights.py").write_text("import time\nT, W = time.time(), [2]\nfirst = lambda: W[0]")
    (tmp_path / "lazy_holder.py").write_text("lazy from lazy_weights import W")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        _, kernel = kernel_of(setup, f"return x * {result}")
        assert "lazy_weights" not in sys.modules
        assert_same(kernel(X), X * 2)
        agrees(kernel, X)
        sys.modules["lazy_weights"].W[0] = 3
        assert_same(kernel(X), X * 3)
    finally:
        sys.modules.pop("lazy_weights", None)
        sys.modules.pop("lazy_holder", None)


def test_every_instruction_in_some_large_modules_is_known():
    for name in ("asyncio.base_events", "dataclasses", "typing", "_pydecimal"):
        __import__(name)
        code = sys.modules[name].__loader__.get_code(name)
        assert bytecode.with_hooks(code, lambda *_: None).co_consts[-1] is bytecode.HOOKED


@pytest.mark.parametrize("change", ["name", "stack", "operator"])
def test_an_unknown_instruction_is_refused_with_its_line(change, monkeypatch):
    _, kernel = kernel_of("", f"y = {change!r}\nreturn -x + 1")
    negative, growth = dis.opmap["UNARY_NEGATIVE"], dis.stack_effect
    if change == "name":
        monkeypatch.setattr(opcodes, "_GROWTHS", opcodes._GROWTHS - {("UNARY_NEGATIVE", 0)})
    elif change == "stack":
        monkeypatch.setattr(dis, "stack_effect", lambda op, *rest: growth(op, *rest) + (op == negative))
    else:
        monkeypatch.delitem(opcodes.BEFORE, "BINARY_OP(+)")
    line = kernel.py_func.__code__.co_firstlineno + 2
    with pytest.raises(lw.UnsupportedError, match=rf"instruction \w+ARY_.*, in kernel at <string>:{line}"):
        kernel(X)
