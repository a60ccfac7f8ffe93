"""`math` and `round` of run-time numbers: Python's values, and Python's errors."""

import itertools
import math

import numpy as np
import pytest

import lanewise as lw

EDGES = [
    0.0,
    -0.0,
    5e-324,
    0.3,
    0.5,
    -1.0,
    1.0,
    1.5,
    -2.5,
    3.0,
    1e3,
    -1e3,
    1.7e308,
    math.inf,
    -math.inf,
    math.nan,
]
NEAR = "exp exp2 expm1 log log2 log10 log1p erf erfc cbrt sin cos tan asin acos atan"
NEAR += " sinh cosh tanh asinh acosh atanh"
SAME = "sqrt fabs degrees radians ulp isnan isinf isfinite frexp modf"


def outcome(function, *arguments):
    try:
        return np.array(function(*arguments), float)
    except (ValueError, OverflowError, ZeroDivisionError) as error:
        return next(
            kind for kind in (OverflowError, ZeroDivisionError, ValueError) if isinstance(error, kind)
        )


def assert_like_python(kernel, cases, ulps=0):
    compiled = lw.jit(kernel)
    for case in cases:
        got, expected = outcome(compiled, *case), outcome(kernel, *case)
        if isinstance(expected, type) or isinstance(got, type):
            assert got is expected, case
            continue
        with np.errstate(all="ignore"):
            is_near = (got == expected) | (abs(got - expected) <= ulps * abs(np.spacing(expected)))
        assert np.all(
            is_near & (np.signbit(got) == np.signbit(expected)) | np.isnan(got) & np.isnan(expected)
        ), case


@pytest.mark.parametrize("name", f"{NEAR} {SAME}".split())
def test_of_one_float(name):
    function = getattr(math, name)
    assert_like_python(lambda x: function(x), zip(EDGES), 4 * (name in NEAR.split()))


@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        ("atan2", 4),
        ("hypot", 4),
        ("pow", 4),
        ("log", 8),
        *((name, 0) for name in ("copysign", "fmod", "remainder", "nextafter", "isclose")),
    ],
)
def test_of_two_floats(name, ulps):
    function = getattr(math, name)
    assert_like_python(lambda x, y: function(x, y), itertools.product(EDGES, EDGES), ulps)


@pytest.mark.parametrize("digits", [None, 0, 1, 2, 15, -1, -2])
def test_round(digits):
    rng = np.random.default_rng(0)
    ties = [
        *(np.arange(-300, 300) / 200),
        *(np.arange(-30, 30) * 5.0),
        *rng.normal(size=200) * 10,
        2.675,
        math.nan,
        math.inf,
    ]
    assert_like_python(lambda x: round(x, digits), zip(map(float, ties)))
    assert_like_python(lambda x: round(x[0], digits), zip(np.float32(ties)[:, None]))
    assert_like_python(lambda x: round(int(x[0]), digits), zip(np.arange(-260, 260, 5)[:, None]))


def test_of_ints_from_data():
    def kernel(x):
        n = int(x[0])
        return (
            math.isqrt(n),
            math.factorial(n % 19),
            math.ldexp(0.3, n % 3000 - 1100),
            math.trunc(-n % 99 / 7),
        )

    squares = [root**2 + step for root in (0, 1, 7, 94906266, 3037000499) for step in (-1, 0, 1)]
    assert_like_python(kernel, zip(np.array(squares)[:, None]))


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_gamma(function):
    others = [1e-25, -1e-25, 0.01, 23.0, 24.0, 7.7, -7.3, 150.2, -150.2, 171.7, -175.5, -250.5, -251.5, 1e300]
    assert_like_python(lambda x: function(x), zip([*EDGES, *others]), 32)
    assert_like_python(lambda x: function(x), zip([1.0, 2.0]))
    assert_like_python(lambda x: math.gamma(x), zip(map(float, range(24))))


def test_known_exponents_and_bases():
    for exponent in (0.5, -0.5, 2, -1, 0, 1.5):
        assert_like_python(lambda x, exponent=exponent: math.pow(x, exponent), zip(EDGES), 4)
    assert_like_python(lambda x: (math.pow(2, x), math.log(abs(x), 2), math.copysign(1, x)), zip(EDGES), 8)


def test_lengths():
    assert_like_python(
        lambda x: (math.dist(x, (1, 2, 3)), math.hypot(*x), math.hypot(x[0])), [[np.float32([-3, 4, 9])]], 4
    )
