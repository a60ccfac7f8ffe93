"""Ways that people write NumPy, each compared with NumPy itself."""

import functools
import math
from dataclasses import dataclass
from types import SimpleNamespace

import ml_dtypes
import numpy
import numpy as np
import pytest
from numpy import exp, float32
from tracing import assert_like_numpy, run, traced

import workloads
from lanewise.trace import erf
from workloads import Q4_0, Q8_0

rng = np.random.default_rng(0)
X = rng.standard_normal((4, 6)).astype(np.float32)
Q = rng.integers(0, 256, (4, 36), np.uint8)
SPECIAL = np.array([np.nan, -np.inf, -2.5, -0.0, 0, 0.5, 3, np.inf], np.float32)
TABLE = np.linspace(-1, 1, 256, dtype=np.float32)
TABLES = {"first": [TABLE]}
CONFIG = SimpleNamespace(table=TABLE)


@dataclass
class Layer:
    table: np.ndarray

    def __call__(self, q):
        return self.table[q] * np.float32(2)


def scaled(x, by, table=TABLE):
    return x * by + table[3]


def imports_inside(x):
    import numpy as inner
    from numpy.linalg import norm

    return inner.arange(len(x)) + inner.float64(norm(x) > 1)


def views_alias(x):
    y = x * 2
    row, columns, flat = y[1], y.T[::-2], y.reshape(-1)
    row += 1
    columns[0] = 7
    flat[::5] *= -1
    y.view(np.uint32)[3] &= 0x7FFFFFFF
    first = y[0, 0]
    first += 1
    np.add(y, 1, out=y)
    return y, row, columns, flat, first


def scalars_index_as_ints_do(x):
    y = x * 2
    for at in np.arange(3):
        y[at] += y[at + 1]
    best, diagonal = y[x[:, 0].argmax()], np.einsum("ii->i", y[:, :4])
    y += 1
    return y, best, diagonal


def gaps_are_copied(x):
    y = x * 2
    for copy in np.ascontiguousarray(y.T[0]), np.ascontiguousarray(np.broadcast_to(y[0], (2, 6))):
        copy += 1
    return y, copy


def quantise_q8(x):
    blocks = np.tile(x, 16).reshape(-1, 32)
    out = np.empty(len(blocks), Q8_0)
    out["d"] = scale = np.abs(blocks).max(-1) / 127
    out["qs"] = np.rint(blocks / scale[:, None])
    return out, out["d"], out[::2].copy().view(np.uint8), np.concatenate([out, out[:1]])


def filled_by_rows(x):
    out = np.zeros_like(x)
    for at, row in enumerate(x):
        out[at] = row + out[at - 1]
    return out


LAYER, HALVED = Layer(TABLE), functools.partial(scaled, by=0.5)
JITTED = type("Jitted", (), {"py_func": staticmethod(scaled), "__call__": staticmethod(scaled)})()

OF_FLOATS = [
    lambda x: exp(x).astype(float32) + numpy.float32(x) + np.sqrt(2 / np.pi).astype("f4"),
    lambda x: (x.astype(ml_dtypes.bfloat16) * 2.0, x.astype(float), x.astype(int), x.astype(bool)),
    lambda x: (HALVED(x), JITTED(x, 2), workloads.softmax(x), erf(x)),
    lambda x: x + (x.dtype == np.float32) + isinstance(x, np.ndarray) + np.finfo(np.float32).eps,
    lambda x: (x.sum(), x[1, 2], x[1, 2, ...], np.where(x[0, 0] > 0, 1, 2), x.max().astype(np.float16)),
    lambda x: (x / math.sqrt(x.shape[-1]), x * len(x) ** -0.5, x.reshape(np.prod(x.shape))),
    lambda x: (x.std(ddof=1), np.linalg.norm(x, 1, 0), np.linalg.norm(x, np.inf, 1), np.maximum.reduce(x)),
    lambda x: (
        np.einsum("ii", x[:, :4]),
        np.einsum("ij,kj,kl,ml", x, x, x, x),
        np.outer(x, x),
        np.inner(x, x),
    ),
    lambda x: (np.round(x, 1), x // 0.3, x % 0.3, x**-2, 2**x, np.clip(x, min=0), np.copysign(2, x)),
    lambda x: (x[np.arange(4), x.argmax(1)], x[None][0, :, [1, 2]], x[:, [[0], [5]]], x[[1], None, 2]),
    lambda x: (
        np.pad(x, (2, 19), "reflect"),
        np.pad(x, ((0, 1), (7, 0)), "wrap"),
        np.flip(x),
        np.hstack([x, x]),
    ),
    lambda x: (np.array([x[0, 0], 1.5]), np.repeat(x, [1, 0, 2, 1], 0), x * np.cumprod(np.arange(1.0, 7))),
    lambda x: (np.tril(np.ones((3, 3), bool)), np.full((2,), x[0, 0]), np.arange(9, 1, -3), np.eye(4) @ x),
    lambda x: (x.view(np.uint8), x.view(np.uint64), (-x).view(np.int16), (-x).view(np.int64), x, x),
    lambda x: x * max(float(x.max()), 0.5) * min(len(x), 3),
    lambda x: (x / np.prod(x.shape), x * (2 * np.prod(x.shape) - 1), x * int(np.prod(x.shape))),
    imports_inside,
    views_alias,
    scalars_index_as_ints_do,
    gaps_are_copied,
    quantise_q8,
    filled_by_rows,
]
OF_BYTES = [
    lambda q: (TABLE[q], TABLES["first"][0][q], CONFIG.table[q], LAYER(q), np.array([3, 4])[q & 1]),
    lambda q: (q.view(Q4_0)["qs"], (q >> 2).view(Q4_0)["d"], q.view(Q4_0)[q[0, :3] % 4]["qs"]),
    lambda q: (q < 300, q > -1, q.astype(np.uint64) > q.view(np.int8), np.clip(q, -5, 999), q << 9),
    lambda q: (
        (q > 9) + (q > 99),
        (q > 9) @ (q > 250).T,
        (q > 9).cumsum(),
        np.round(q >> 1, -1),
        *divmod(q, 7),
    ),
    lambda q: np.clip(q.astype(np.uint64), 0, len(q)),
    lambda q: (np.unpackbits(q, 1, 5, "little"), np.take(q, q, mode="wrap"), np.matmul(q, q.T, dtype="i4")),
]
OF_SPECIALS = [
    lambda x: (np.sign(x), x**0.5, x**-0.5, x**0, np.isinf(x), np.isfinite(x), np.signbit(x), np.fmax(x, 1)),
    lambda x: (x.argmax(), x[::-1].argmin(), x[1:].argmax(), x.max(), np.clip(x, 0, 1), x.astype(bool)),
]


@pytest.mark.parametrize("kernel", OF_FLOATS)
@pytest.mark.parametrize("dynamic", [None, {0: "MK"}])
def test_floats(kernel, dynamic):
    assert_like_numpy(kernel, X, dynamic=dynamic)


@pytest.mark.parametrize("kernel", OF_BYTES)
@pytest.mark.parametrize("dynamic", [None, {0: "MK"}])
def test_bytes(kernel, dynamic):
    assert_like_numpy(kernel, Q, dynamic=dynamic)


@pytest.mark.parametrize("kernel", OF_SPECIALS)
def test_infinities_zeros_and_nan(kernel):
    assert_like_numpy(kernel, SPECIAL)


def test_python_floats_are_weak_and_numpy_scalars_strong():
    def kernel(x, weak, strong):
        return x * (1 - weak) / math.sqrt(weak), x * strong, np.float16(weak), x * (weak > 0)

    assert_like_numpy(kernel, X, 0.25, np.float64(3))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_accumulate_in_float32(dtype):
    ones = np.ones((4096, 2), dtype)
    result = traced(lambda x: (x.sum(0), x.cumsum(0)[-1], x.mean(0) * 4096, np.dot(x.T, x)[0]), ones)
    for total in run(result, ones):
        assert total.dtype == dtype and total.tolist() == [4096, 4096]


def test_captured_arrays_are_copied_and_the_kernel_is_left_alone():
    table = np.arange(256)

    def kernel(q):
        return table[q]

    result = traced(kernel, Q)
    table[:] = 0
    assert np.array_equal(run(result, Q), Q)
    assert type(kernel(Q)) is np.ndarray and not kernel(Q).any()


def test_erf_of_plain_values():
    assert erf(0.5) == math.erf(0.5)
    assert erf(X).dtype == np.float32 and erf(X)[1, 2] == np.float32(math.erf(X[1, 2]))
