import numpy as np
import pytest
from tracing import run, traced

from lanewise.errors import ArgumentError, BoundsError, ShapeError, UnsupportedError

X = np.ones((4, 6), np.float32)
TABLE = np.arange(4)
RNG = np.random.default_rng(0)


def writes_captured(x):
    TABLE[0] = 1


def writes_doubtful_view(x):
    (x.T + 1).reshape(-1)[0] = 1


def writes_ravelled_gaps(x):
    (x + 1)[0, ::2].ravel()[0] = 1


def reads_merged_broadcast(x):
    y = x + 1
    flat = np.broadcast_to(y, (2, 4, 6)).reshape(-1)
    y += 1
    return flat


def writes_diagonal(x):
    np.einsum("ii->i", x @ x.T)[:] = 1


def writes_attribute(x):
    (x + 1).strides = 1


def writes_wider_type(x):
    y = x.astype(np.int32)
    y += x


def grows_a_tuple(x):
    rows = ()
    while x.sum() > len(rows):
        rows += (x[0],)


@pytest.mark.parametrize(
    ("kernel", "error", "cause"),
    [
        (lambda x: np.roots(x), UnsupportedError, "np.roots can't be compiled"),
        (lambda x: x.byteswap(), UnsupportedError, "ndarray.byteswap"),
        (lambda x: np.add(x, x, axes=0), UnsupportedError, "keyword argument 'axes'"),
        (lambda x: x.max(where=x > 0), UnsupportedError, "needs `initial`"),
        (lambda x: x if x.sum() > 0 else None, UnsupportedError, "depends on the data"),
        (lambda x: (x * 1j).clip(0, 1), UnsupportedError, "np.clip of complex numbers"),
        (lambda x: x & x, ArgumentError, "bitwise_and"),
        (lambda x: x.astype(np.int8) + 300, UnsupportedError, "300 is out of bounds for int8"),
        (lambda x: x + np.random.rand(), UnsupportedError, "np.random"),
        (lambda x: x + RNG.normal(), UnsupportedError, "np.random"),
        (lambda x: x @ x, ShapeError, r"\[4, 6\] and \[4, 6\] don't fit matmul"),
        (lambda x: x + x.T, ShapeError, "broadcast"),
        (lambda x: x.reshape(5, -1), ShapeError, "reshaped"),
        (lambda x: x.sum(2), ShapeError, "axis 2"),
        (lambda x: x[:0].argmax(0), ShapeError, "empty axis"),
        (lambda x: x[4], BoundsError, "index 4"),
        (lambda x: x[[0, 4]], BoundsError, "size 4"),
        (lambda x: x[0, 0, 0], BoundsError, "too many"),
        (lambda x, y: x, ArgumentError, "'y'"),
        (writes_captured, UnsupportedError, "captured array"),
        (writes_doubtful_view, UnsupportedError, "may have copied"),
        (writes_ravelled_gaps, UnsupportedError, "may have copied"),
        (reads_merged_broadcast, UnsupportedError, "may have copied"),
        (writes_diagonal, UnsupportedError, "a diagonal"),
        (writes_attribute, UnsupportedError, "ndarray.strides"),
        (writes_wider_type, ArgumentError, "float64 to int32"),
        (grows_a_tuple, UnsupportedError, "A loop that carries `rows`"),
    ],
)
def test_errors_name_the_cause_and_the_line(kernel, error, cause):
    with pytest.raises(error, match=cause) as raised:
        traced(kernel, X)
    assert "\n  test_trace_messages.py:" in str(raised.value)


@pytest.mark.parametrize("index", [-5, 4])
def test_an_index_from_data_is_checked_when_the_kernel_runs(index):
    result = traced(lambda ids: TABLE[ids], np.array([0, 0]))
    assert run(result, np.array([-4, 3])).tolist() == [0, 3]
    with pytest.raises(BoundsError, match=r"(?s)size 4.*TABLE\[ids\]"):
        run(result, np.array([0, index]))


@pytest.mark.parametrize(
    ("kernel", "trap"),
    [
        (lambda q: q @ q.T, "wraps round to int8"),
        (lambda q: (q * q).sum(), "wrap round to int8"),
        (lambda q: q.astype(np.int32) * np.float32(2), "int32 with float32 gives float64"),
        (lambda q: q.astype(np.float32) / np.sqrt(8), "float64 with float32 gives float64"),
    ],
)
def test_traps_warn_with_the_line_and_the_fix(kernel, trap):
    (warning,) = traced(kernel, X.astype(np.int8)).warnings
    assert trap in warning and "lambda q" in warning and ".astype(np." in warning.splitlines()[-1]
