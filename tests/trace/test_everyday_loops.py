"""The everyday functions that take a loop, and those whose sizes come from data."""

import math

import numpy as np
import pytest
from tracing import run, traced

import lanewise as lw
from lanewise.agreement import disagreement

rng = np.random.default_rng(0)
X = rng.standard_normal((150, 3))
N = rng.integers(-60, 60, (150, 3))
N[:3] = [[0, 0, -(2**63)], [0, 5, 6], [2**62, 3**39, -(2**63)]]


@np.vectorize
def collatz_steps(n):
    steps = 0
    while n > 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps


def scaled_sign(value, by, offset):
    if value > 0:
        return by + offset[0], value
    return -by, 0.0


def shapes_are_assigned(x, n):
    i, j = np.mgrid[0 : len(x), 0:3]
    y = x * 2
    row, column, same = y[1], y.T[0], y
    i.shape = j.shape = y.shape = len(x) * 3
    row[0], column[2], y[4] = 7, 8, 9
    j += 1
    row.shape = 3, 1
    row[2] = 5
    y[n[5, 0] % 7] = 1
    y.shape = -1, 2
    y[0] += 1
    return i, j, same, row, column


def flat(x, n):
    y = x[:3].copy()
    y.flat[::4] += 1
    part = y.flat[2:5]
    part += 1
    y.T.flat[1:5] = 7
    y[:, :2].flat[n[4, 0] % 6] = 8
    y[::-1].T.flat[::2] *= 2
    return y, part, x.T.flat[4], sum(each for each in n.flat[9:])


KERNELS = [
    shapes_are_assigned,
    flat,
    lambda x, n: [
        np.interp(at, [-1, 0, 0, 0.5, 1], x[:5, 0], right=3) for at in (x[:, 1], np.sort(x[:, 1].round(1)))
    ],
    lambda x, n: (
        np.interp(x, np.arange(150) / 50 - 1, x[:, 0]),
        np.interp(n, [0, 1, 1, 9], x[:4, 1], -1, 7),
        np.interp(x[0, 0], [1], [2]),
    ),
    lambda x, n: (
        np.interp(1 / (n % 5), [0.25, 0.4, 0.6, 1], [np.inf, np.inf, 1, -np.inf]),
        np.interp(x, x[:9, 0], x[:9, 1], period=2),
    ),
    lambda x, n: (
        np.piecewise(x, [x < -1, n > 9, x > 99], [lambda a: a - a.max(), 1, np.min, np.abs]),
        np.delete(x, x[:, 0] > 0, 0),
        np.delete(x, n[3:9, 0], 0),
    ),
    lambda x, n: (
        np.gcd(n, n[::-1]),
        np.lcm(n.astype(np.int8), 12),
        np.gcd(n[4, 0], n[5, 1]),
        np.gcd.reduce(n * 6, 1),
    ),
    lambda x, n: (
        np.lcm.reduce(n[3:].ravel() % 9 + 1),
        np.lcm.outer(n[4], n[5]),
        np.gcd.accumulate(n[:, 1] * 4),
    ),
    lambda x, n: (
        np.subtract.reduce(x),
        np.divide.reduce(x, 1, keepdims=True),
        np.subtract.accumulate(x[:, 0]),
    ),
    lambda x, n: (
        np.subtract.reduce(n, where=x > 0, initial=3),
        np.equal.reduce(x[:, 0] > 0),
        np.divide.accumulate(x, 1),
    ),
    lambda x, n: (
        np.add.reduceat(n, n[:, 0] % 150),
        np.maximum.reduceat(x[:, 0], [0, 7, 7, 3]),
        np.subtract.reduceat(x, [0, 2], 1),
    ),
    lambda x, n: (np.repeat(x[:, 0], n[:, 1] % 4), np.repeat(x, n[4] % 3, 1), np.repeat(x, n[4, :1] % 5, 0)),
    lambda x, n: (
        np.arange(x[0, 0], 9, abs(x[0, 1])),
        np.arange(3, 200, n[4, 0] % 7 + 1),
        np.arange(abs(x[1, 0]), dtype=np.float32),
    ),
    lambda x, n: (
        np.trim_zeros(n[:3].ravel() & 7),
        np.trim_zeros(n[0] & 7),
        np.trim_zeros(n[1], "b"),
        np.roll(x, n[4, 0], 0),
    ),
    lambda x, n: (
        np.delete(x, n[4, 0], 0),
        np.insert(x[:, 0], n[5, 0], 7),
        np.eye(n[4, 0] % 9),
        np.linspace(0, 1, n[4, 0] % 9),
    ),
    lambda x, n: (
        np.apply_along_axis(lambda row: row[::-1] * row.max(), 1, x),
        np.apply_along_axis(np.max, 1, n.reshape(15, 2, 15)),
    ),
    lambda x, n: (
        np.apply_along_axis(np.diag, 0, x[:2]),
        np.apply_along_axis(lambda row, by: row[0] * by, 0, x[0], 2),
    ),
    lambda x, n: (
        collatz_steps(n[3:]),
        *np.vectorize(scaled_sign, "fd", excluded=["offset"])(x, x[0], offset=x[1]),
    ),
    lambda x, n: np.array(
        [
            math.gcd(n[4, 0], n[5, 0], 30),
            math.lcm(int(n[4, 0]), 14),
            pow(int(n[4, 0]), int(n[5, 0]) ** 2, -1009),
        ]
    ),
    lambda x, n: np.array(
        [
            f(n[4, 0] % 9 + 54, k)
            for f, k in ((math.comb, 30), (math.comb, 99), (math.perm, 9), (math.perm, 99))
        ]
    ),
    lambda x, n: np.array(
        [int(n[2, 1]).bit_length(), int(n[0, 2] + 1).bit_count(), float(x[0, 0]).is_integer()]
    ),
    lambda x, n: np.array(
        [
            math.fsum(x[:, 0] * n[:, 1] ** 9),
            math.fsum([x[0, 0] * 0 + 1, 2.0**-53, 2.0**-200]),
            math.fsum(1 / n[:, 0]),
        ]
    ),
]


def of_a_count_from_data(function):
    return lambda x, n: function(x[: n[4, 0] % 9 + 5, 0])


KERNELS += map(
    of_a_count_from_data,
    [
        lambda v: (np.diff(v, 2), np.gradient(v), np.roll(v, 2), np.append(v, 0), np.ptp(v), np.cumprod(v)),
        lambda v: (
            np.diag(v),
            np.tri(len(v)),
            np.vander(v, 3),
            np.packbits(v > 0),
            np.r_[v, 1],
            np.nanmax(v),
        ),
        lambda v: (
            *np.meshgrid(v, v),
            np.kron(v, v),
            np.resize(v, 20),
            *np.array_split(v, 3),
            np.mgrid[: len(v), :2],
        ),
        lambda v: (np.convolve(v.round(), [1, 2, 1], "same"), np.correlate(v.round(), v.round(), "full")),
        lambda v: (
            np.polyval(v, 2),
            np.average(v.round(), weights=v * 0 + 2),
            np.cov(v * 0 + 1),
            np.array_equal(v, v[1:]) + v,
        ),
    ],
)


@pytest.mark.parametrize("kernel", KERNELS)
def test_numpys_bits(kernel):
    with np.errstate(all="ignore"):
        assert disagreement(lw.jit(kernel)(X, N), kernel(X, N)) is None


@pytest.mark.parametrize("kernel", KERNELS)
def test_run_time_sizes(kernel):
    dynamic, given = {0: ["M", ""], 1: ["M", ""]}, (X, N)
    with np.errstate(all="ignore"):
        assert (
            disagreement(
                run(traced(kernel, *given, dynamic=dynamic), *given, dynamic=dynamic), kernel(*given)
            )
            is None
        )


@pytest.mark.parametrize(
    "kernel",
    [
        lambda z: (
            z.prod(),
            np.prod(z, 1),
            z.cumprod(0),
            np.nanprod(z),
            np.nanmean(z),
            np.vander(z[0]),
            np.subtract.reduce(z),
        ),
        lambda z: (
            np.cov(z),
            np.correlate(z[0, :2], z[1], "same"),
            np.convolve(z[0], z[1]),
            np.vecmat(z[0], z.T),
            np.matvec(z, z[0]),
        ),
        lambda z: (
            np.r_[z[0], 1j],
            z.trace(),
            z * z.item(2),
            np.polyder(z[0]),
            np.sinc(z),
            np.vectorize(lambda a: a * a)(z),
        ),
    ],
)
def test_complex_operands(kernel):
    z = X[:4] + 1j * X[4:8]
    for got, expected in zip(lw.jit(kernel)(z), kernel(z), strict=True):
        np.testing.assert_allclose(got, expected, 1e-13, strict=True)


def reshapes_an_argument(x):
    x.shape = -1


def reshapes_on_one_path(x):
    y = x + 1
    if x[0, 0] > 0:
        y.shape = -1
    return y[0].sum()


@pytest.mark.parametrize("kernel", [reshapes_an_argument, reshapes_on_one_path])
def test_a_shape_that_others_would_see_change_is_refused(kernel):
    with pytest.raises(lw.UnsupportedError, match="reshape"):
        traced(kernel, X)
