"""Tests of type and identity take Python's branch, and no handler swallows a refusal."""

import contextlib
import copy
import functools
import json
import numbers
import statistics
from collections import abc
from fractions import Fraction

import numpy as np
import pytest
from calling import assert_same

import lanewise as lw

X = np.array([3, 1, 2], np.float32)
TABLE, ACTIVATION, KIND = np.ones(3), np.tanh, np.float32


@functools.singledispatch
def kind_of(item):
    return 0


for number, kind in enumerate([np.ndarray, np.floating, float, int, bool], 1):
    kind_of.register(kind, lambda _, number=number: number)


class Kinds:
    @functools.singledispatchmethod
    def of(self, item):
        return 0

    @of.register
    def _(self, item: np.ndarray):
        return 1


def matched(item):
    match item:
        case np.ndarray(ndim=2):
            return 1
        case np.ndarray(shape=(length,)):
            return length
        case np.floating():
            return 5
        case float(same) | int(same):
            return 6 + (same is item)
    return 0


QUESTIONS = """
x.dtype.type is np.float32
x.dtype.type is KIND
x.dtype is np.dtype(np.float32)
{np.float32: 1, np.float64: 2}[x.dtype.type]
x.dtype.type in (np.int8, np.float32)
issubclass(x.dtype.type, np.floating)
type(x) is np.ndarray
type(x) == np.ndarray
len(type(x).__name__)
x.__class__ is np.ndarray
type(x[0]) is np.float32
type(x.sum()) is np.float32
type(TABLE) is np.ndarray
type(np.zeros(2)) is np.ndarray
type(s) is float
type(n) is int
type(len(x)) is int
type(n / 2) is float
type(n > 2) is bool
(n > 2) is True
(len(x) == 3) is not False
type(n + np.int64(1)) is np.int64
isinstance(x, np.ndarray)
isinstance(x, (list, tuple))
isinstance(x[0], np.generic | None)
isinstance(s, numbers.Real) + isinstance(n, numbers.Integral) + isinstance(s, np.floating)
isinstance(x, abc.Iterable) + isinstance(s, abc.Iterable)
isinstance(np.add, np.ufunc) + isinstance(np.float32, type) + callable(x)
hasattr(s, "shape") + 2 * hasattr(x, "shape") + 4 * hasattr(x, "value") + 8 * hasattr(n, "__len__")
getattr(n, "index", 5) + getattr(x, "scalar", 2) + getattr(s, "ndim", 7)
ACTIVATION is np.tanh
[np.exp, np.tanh].index(ACTIVATION) + len(str(ACTIVATION))
np.isscalar(x) + 2 * np.isscalar(s) + 4 * np.isscalar(x[0]) + 8 * np.iterable(x) + 16 * np.iterable(n)
int is type(1)
x is y
x is TABLE
x is x.T.T
np.asarray(x) is x
kind_of(x) + 10 * kind_of(x[0]) + 100 * kind_of(s) + 1000 * kind_of(n) + 10000 * kind_of(n > 2)
Kinds().of(x) + 2 * Kinds().of(s)
matched(x) + 10 * matched(x[None]) + 100 * matched(x[0]) + 1000 * matched(s) + 10000 * matched(n)
"""


@pytest.mark.parametrize("question", QUESTIONS.strip().splitlines())
def test_the_answer_is_pythons(question):
    function = eval(
        f"lambda x, y, s, n: np.full(1, {question})", {**globals(), "abc": abc, "numbers": numbers}
    )
    kernel = lw.jit(function)
    for arguments in [
        (X, X, 0.5, 2),
        (X, X.copy(), 0.5, 3),
        (X[:2], X, 0.5, 4),
        (TABLE, X, np.float64(1), 1),
    ]:
        for _ in range(3):
            assert_same(kernel(*arguments), function(*arguments))


def test_the_type_of_an_argument_is_the_one_that_was_passed():
    class Tagged(np.ndarray):
        pass

    kernel = lw.jit(lambda x: np.full(1, isinstance(x, Tagged) + 2 * isinstance(x, np.ndarray)))
    compiled = kernel.compile(lw.Spec((3,), np.float32))
    for x in [X, X.view(Tagged), lw.constant(X)] * 3:
        assert kernel(x) == compiled(x) == kernel.py_func(x)


def test_a_stand_in_has_the_attributes_of_the_real_thing_and_no_others():
    def function(x):
        try:
            return x.value
        except AttributeError:
            return x.__neg__() * (2.5).real

    assert_same(lw.jit(function)(X), function(X))


def by_attribute_error(x):
    try:
        return x * len(x.__array_interface__)
    except AttributeError:
        return x


def by_exception(x):
    try:
        return np.roots(x)
    except Exception:
        return x


def by_bare_except(x):
    while True:
        try:
            return x * len(f"{x[0]}")
        except:  # noqa: E722
            continue


def by_suppress(x):
    with contextlib.suppress(BaseException):
        x = np.roots(x)
    return x


def by_finally(x):
    try:
        x = np.roots(x)
    finally:
        return x  # noqa: B012


def by_another_error(x):
    try:
        print(x)
    except Exception as error:
        raise KeyError from error


def by_type_error(x):
    try:
        return x * memoryview(x).nbytes
    except TypeError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        by_exception,
        by_bare_except,
        by_suppress,
        by_finally,
        by_another_error,
        by_type_error,
        by_attribute_error,
    ],
)
def test_a_refusal_is_not_swallowed(function):
    with pytest.raises(lw.UnsupportedError, match=r"test_types_and_handlers\.py"):
        lw.jit(function)(X)


def test_pythons_own_errors_are_caught():
    options = {}

    def function(x, y):
        try:
            x = x * options["scale"]
        except KeyError:
            x = x * 2
        try:
            return x + y
        except ValueError:
            return x

    kernel = lw.jit(function)
    for _ in range(2):
        for sizes in (3, 2), (4, 3), (5, 2), (5, 5), (4, 1):
            arguments = [np.ones(size) for size in sizes]
            assert_same(kernel(*arguments), function(*arguments))
        options["scale"] = 5


class Doubling(np.ndarray):
    def __rmul__(self, other):
        return np.asarray(self) * other * 2


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ma.array(X, mask=[0, 1, 0]),
        lambda: np.asmatrix(X).T,
        lambda: X.view(Doubling),
        lambda: np.ma.masked,
    ],
)
def test_a_captured_subclass_is_refused_unless_it_is_made_plain(make):
    odd = make()
    held = {"list": [odd]}
    for function in [
        lambda x: (x * odd).sum(),
        lambda x: x * odd.sum(),
        lambda x: x * np.sum(held["list"]),
        lambda x: x * make(),
    ]:
        with pytest.raises(lw.UnsupportedError, match=r"test_types_and_handlers\.py"):
            lw.jit(function)(X)
    with pytest.raises(lw.ArgumentError, match="plain array"):
        lw.jit(lambda x, y: x * y)(X, odd)
    plain = lw.jit(lambda x: x * np.asarray(odd))
    assert_same(plain(X), plain.py_func(X))


def caught(error, attempt):
    def kernel(x, scalar):
        try:
            return x * attempt(x, scalar)
        except error:
            return -x

    return kernel


@pytest.mark.parametrize(
    ("error", "attempt"),
    [
        (TypeError, lambda x, scalar: len(x.sum())),
        (TypeError, lambda x, scalar: [*scalar]),
        (np.exceptions.AxisError, lambda x, scalar: x.sum(axis=1)),
        (IndexError, lambda x, scalar: x.max(axis=1)),
    ],
)
def test_a_handler_gets_the_class_that_numpy_raises(error, attempt):
    assert_same(lw.jit(caught(error, attempt))(X, np.float32(2)), -X)


@pytest.mark.parametrize(
    "of",
    [
        lambda n: statistics.mean([n, 2]),
        lambda n: len(json.dumps({"n": n})),
        lambda n: float(Fraction(n, 4)),
        copy.copy,
    ],
)
def test_the_standard_library_gets_a_real_int(of):
    kernel = lw.jit(lambda x, n: x * of(n))
    for n in 3, 4, 50, 600:
        assert_same(kernel(X, n), kernel.py_func(X, n))


def test_a_sequence_pattern_matches_what_it_matches_in_python():
    def first_of(item):
        match item:
            case [first, *_]:
                return first * 2
        return 7

    kernel = lw.jit(lambda x: x * first_of(x) + first_of(x.sum()) + first_of([x, 1]) + first_of(X))
    assert_same(kernel(X), kernel.py_func(X))
