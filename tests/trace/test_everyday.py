"""The functions that are written in terms of others, each compared with NumPy itself."""

import numpy as np
import pytest
from tracing import assert_like_numpy

import lanewise as lw
from lanewise.agreement import Reference, disagreement

pytestmark = pytest.mark.filterwarnings("error::lanewise.LanewiseWarning")

rng = np.random.default_rng(0)
X = rng.standard_normal((5, 19)).astype(np.float32)
V = rng.standard_normal(19)
N = rng.integers(-3, 4, (5, 19), np.int16)
HOLES = np.where(rng.random(X.shape) < 0.3, np.float32(np.nan), np.float32(1))
SPECIAL = np.array([np.nan, -np.inf, -2.5, -0.0, 0, 0.5, np.inf])


def filled(x, v, n):
    y, cube, z = x * 2, np.zeros((3, 3, 3), int), np.ndarray(x.shape, dtype=np.float32)
    seen = np.diagonal(y)
    np.fill_diagonal(y, 7)
    np.fill_diagonal(y[1:].T, v[:3])
    np.fill_diagonal(cube, n[0, :3])
    z[:] = v
    np.copyto(z, x[0], where=n > 0)
    np.putmask(z, n == 0, [1, 2, 3])
    np.flipud(np.rot90(z))[0] = 5
    return y, cube, z, seen, np.nan_to_num(x * HOLES, False, 3)


# These have NumPy's bits.
EXACT = [
    filled,
    lambda x, v, n: (
        np.linalg.trace(n[None]),
        np.linalg.diagonal(x, offset=1),
        np.linalg.outer(v, v),
        np.linalg.cross(v[:3], x[:, :3]),
    ),
    lambda x, v, n: (np.linalg.tensordot(w := n.astype(int), w), np.linalg.multi_dot([w, w.T, w, w[0]])),
    lambda x, v, n: (np.polyint(v, 2, [1, 2]), np.polyint(n[0]), np.polyadd(v, [1]), np.polysub(n[0, :2], v)),
    lambda x, v, n: (
        np.asfortranarray(x),
        np.asarray(x.T, order="C"),
        np.fromiter((each * 2 for each in v[:3]), "f4"),
    ),
    lambda x, v, n: (
        np.linspace(v[0], v[1], len(v)),
        np.linspace(x[0], 3, 7, False),
        np.linspace(0, n, 4, axis=1),
    ),
    lambda x, v, n: (
        *np.linspace(0, float(v[0]), 9, retstep=True),
        np.linspace(v[0], 1, 1),
        np.linspace(v, 1, 0),
    ),
    lambda x, v, n: (np.linspace(0, v[0] * 0 + 1e-323, 9), np.linspace(n[0, 0], -20, 8, dtype=int)),
    lambda x, v, n: (*np.meshgrid(v, n[0, :3]), *np.meshgrid(v, x[:, 0], n[0], indexing="ij", sparse=True)),
    lambda x, v, n: (
        np.mgrid[0 : len(x), 2 : len(v) : 3],
        *np.ogrid[:3, 9:1:-2],
        np.mgrid[:4],
        np.indices(x.shape),
    ),
    lambda x, v, n: (np.mgrid[-1:1:7j, 0:1:0.3], np.mgrid[0 : v[0] : 5j], x[np.ix_(n[0, :2], n[1])]),
    lambda x, v, n: (
        np.r_[0, x[0], 1:3, 0:1:3j],
        np.r_[n[0], 4],
        np.c_[v, v],
        np.c_[x, n[:, 0]],
        np.r_["0,2", v, v],
    ),
    lambda x, v, n: (np.fromfunction(lambda i, j: i * j + x, x.shape), np.ndarray((0, 3), np.int8)),
    lambda x, v, n: (np.eye(len(v)), np.eye(*x.shape, 2, bool), np.identity(3, int), np.tri(*x.shape, -1)),
    lambda x, v, n: (np.diag(x), np.diag(x, 16), np.diag(v, -2), np.diagflat(n[:2, :2], 1), np.diag(x, -9)),
    lambda x, v, n: (
        n.trace(),
        np.trace(n[:, None] * n, 1, 2, 0),
        x.diagonal(-1),
        x[np.diag_indices(len(x))],
    ),
    lambda x, v, n: (x[np.triu_indices_from(x, 1)], np.vander(v, 4), np.vander(n[0], increasing=True)),
    lambda x, v, n: (
        np.kron(x, n[:2, :2]),
        np.kron(v, x),
        np.cross(x[:, :3], v[:3]),
        np.cross(x[:3], n[:3], axis=0),
    ),
    lambda x, v, n: (
        np.roll(x, 3),
        np.roll(x, (1, -2), (0, 1)),
        np.roll(v, -45),
        np.roll(n, len(x), 1),
        np.roll(v[:0], 2),
    ),
    lambda x, v, n: (
        *(np.rot90(x, k) for k in range(-1, 3)),
        np.fliplr(x),
        np.rollaxis(x[None], 2),
        *np.unstack(x),
    ),
    lambda x, v, n: (np.append(x, 1), np.append(x, n, 0), np.dstack([x, n]), np.column_stack([v, x.T])),
    lambda x, v, n: (
        np.block([[x, n], [v, v]]),
        np.block([1, v]),
        *np.atleast_3d(v, x, 2),
        *np.broadcast_arrays(x, v),
    ),
    lambda x, v, n: (
        *np.array_split(x, 4, 1),
        *np.hsplit(x, [2, 5]),
        *np.vsplit(x, [1]),
        np.resize(v, (3, 11)),
    ),
    lambda x, v, n: (
        np.delete(x, -2, 1),
        np.delete(v, [0, 3]),
        np.delete(x, slice(1, 9, 2)),
        np.delete(v, len(x)),
    ),
    lambda x, v, n: (
        np.insert(v, 0, 1),
        np.insert(x, -1, n[:, 0], 1),
        np.insert(v, [3, 1], [7, 8]),
        np.insert(x, [2], v, 0),
    ),
    lambda x, v, n: (x.reshape(-1, len(x), order="F"), x.flatten("F"), np.pad(x, (2, 23), "symmetric")),
    lambda x, v, n: (*np.unravel_index(x.argmax(), x.shape), *np.unravel_index(n + 3, (2, 2, 3), "F")),
    lambda x, v, n: (
        np.ravel_multi_index((n + 3, n[0]), (7, len(v)), ("raise", "wrap")),
        np.ravel_multi_index(n[:2], (2, 3), "clip", "F"),
    ),
    lambda x, v, n: (
        np.packbits(x > 0),
        np.packbits(n, 1, "little"),
        np.packbits(n > 0, 0),
        np.packbits(x[:, :16] > 0, -1),
    ),
    lambda x, v, n: (
        np.diff(x),
        np.diff(n, 2, 0),
        np.diff(v > 0),
        np.diff(x, prepend=0, append=n),
        np.ediff1d(v, 9, [1, 2]),
    ),
    lambda x, v, n: (*np.gradient(x), np.gradient(n, 0.3, axis=1, edge_order=2), np.gradient(v, v[0])),
    lambda x, v, n: (
        np.gradient(x, v, axis=1),
        np.gradient(v, x[0], edge_order=2),
        np.gradient(v, np.arange(len(v)) * 3),
    ),
    lambda x, v, n: (
        np.cumulative_sum(n, axis=1, include_initial=True),
        np.cumulative_prod(v),
        np.unwrap(n, period=4),
    ),
    lambda x, v, n: (
        np.polyval([1, 2, 3], x),
        np.polyval(v, 0.3),
        np.polyder(v, 2),
        np.polynomial.polynomial.polyval(v, x),
    ),
    lambda x, v, n: (
        np.convolve(n[0], n[1]),
        np.convolve(n[0, :4], n[1], "same"),
        np.correlate(n[0, :4], n[1], "same"),
    ),
    lambda x, v, n: (
        np.ptp(x, 1),
        np.nanmax(x * HOLES, 0),
        np.nanmin(x * HOLES),
        np.nanargmax(x * HOLES, 1),
        np.nanmin(n),
    ),
    lambda x, v, n: (
        np.select([n > 1, n > 0], [x, 2], -1),
        np.choose(n, [x, v, 3], mode="wrap"),
        (n & 1).choose([1, 2]),
    ),
    lambda x, v, n: (
        np.isclose(x, n, 0.3, 0.1),
        np.isclose(SPECIAL * v[0], SPECIAL[:, None], equal_nan=True),
        np.fix(x),
    ),
    lambda x, v, n: np.array(
        [np.allclose(x, x + 1e-9), np.array_equal(x, n), np.array_equal(x, v), np.array_equiv(v, v[None])]
    ),
    lambda x, v, n: (np.nan_to_num(SPECIAL * v[0], neginf=-9), np.isposinf(SPECIAL * v[0]), np.isneginf(n)),
    lambda x, v, n: (x * x[0, 0].item() + n.item(3) + n.item(1, 2), np.array(n[:2, :2].tolist())),
]
# These reduce, or use a math function.
CLOSE = [
    lambda x, v, n: (np.logspace(v[0], 2, 6), np.geomspace(-abs(v[0]), -100, len(v)), np.sinc(x), np.sinc(n)),
    lambda x, v, n: (np.trapezoid(x), np.trapezoid(x, v), np.trapezoid(n, dx=0.1, axis=0), np.unwrap(v * 9)),
    lambda x, v, n: [
        f(v, x[0, :k], mode)
        for f in (np.convolve, np.correlate)
        for k, mode in ((4, "same"), (19, "full"), (3, "valid"))
    ],
    lambda x, v, n: (np.convolve(v, SPECIAL[:3] * v[0]), np.matvec(x, x[0]), np.vecmat(v, x.T), np.trace(x)),
    lambda x, v, n: (
        np.average(x),
        *np.average(x, 1, v, True),
        np.average(n, weights=x, keepdims=True),
        *np.average(n, 0, returned=True),
    ),
    lambda x, v, n: (
        np.cov(x),
        np.cov(n, rowvar=False, bias=True),
        np.cov(v),
        np.cov(x, v, ddof=2, dtype=np.float32),
    ),
    lambda x, v, n: (np.cov(x, fweights=n[0] + 3, aweights=abs(v)), np.corrcoef(x), np.corrcoef(v, n[0])),
    lambda x, v, n: [
        f(x * HOLES, 1) for f in (np.nansum, np.nanprod, np.nanmean, np.nanstd, np.nancumsum, np.nancumprod)
    ],
    lambda x, v, n: (np.nanvar(x * HOLES, 0, ddof=3), np.nanmean(n), np.nanmean(x * np.nan, keepdims=True)),
]
SIZES = {0: "MK", 1: "K", 2: "MK"}


@pytest.mark.parametrize("kernel", EXACT)
def test_numpys_bits(kernel):
    with np.errstate(all="ignore"):
        assert disagreement(lw.jit(kernel)(X, V, N), kernel(X, V, N)) is None


@pytest.mark.parametrize("kernel", CLOSE)
def test_within_the_contract(kernel):
    assert disagreement(lw.jit(kernel)(X, V, N), Reference(kernel, [X, V, N])) is None


@pytest.mark.parametrize("kernel", EXACT + CLOSE)
def test_run_time_sizes(kernel):
    assert_like_numpy(kernel, X, V, N, dynamic=SIZES)


@pytest.mark.parametrize(
    ("kernel", "error"),
    [
        (lambda x: np.average(x, weights=x * 0), ZeroDivisionError),
        (lambda x: np.nanargmin(x * np.nan), ValueError),
        (lambda x: np.choose(x.astype(int) - 9, [1, 2]), ValueError),
        (lambda x: np.unravel_index(x.argmax(), (0, 2)), ValueError),
        (lambda x: np.geomspace(x * 0, 1), ValueError),
        (lambda x: np.cov(x, aweights=x), ValueError),
        (lambda x: np.delete(x, 19), IndexError),
        (lambda x: np.gradient(x[:1]), ValueError),
        (lambda x: np.convolve(x, x[:0]), ValueError),
    ],
)
def test_numpys_errors(kernel, error):
    for function in (kernel, lw.jit(kernel)):
        with pytest.raises(error):
            function(V)


def test_large_covariances_and_convolutions_go_by_bands():
    def kernel(m, v):
        return np.cov(m), np.cov(m.copy("F")), np.correlate(v, v[1:], "full")

    m, v = rng.standard_normal((203, 3)), rng.integers(-9, 9, 301).astype(np.float32)
    v[7] = np.inf
    for given in ([m, v], [m, v[::-1]]):
        assert_like_numpy(kernel, *given)


def test_constants_take_options_that_run_time_values_do_not():
    def kernel(v):
        return v[:2, None] * np.logspace(0, 1, 3, base=np.arange(2, 4), axis=1)

    assert disagreement(lw.jit(kernel)(V), kernel(V)) is None
