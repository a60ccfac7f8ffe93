"""`np.linalg`."""

import numpy as np
import pytest

import lanewise as lw
from norms import assert_close, assert_like_numpy, random, runs_natively

EPSILON = np.finfo(float).eps


def definite(shape, dtype):
    factor = random(shape, dtype)
    return factor @ factor.conj().mT + np.eye(shape[-1], dtype=dtype)


def norm(x):
    return np.linalg.norm(x, axis=(-2, -1))


def assert_solves(a, x, b):
    assert (norm(a @ x - b) <= 2 * a.shape[-1] * EPSILON * norm(a) * norm(x)).all()


# Written out, in narrow blocks, and in wide ones.
SHAPES = [(9, 1, 1), (9, 3, 3), (2, 4, 4), (2, 3, 19, 19), (257, 257)]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", SHAPES)
def test_cholesky_is_within_its_bound(shape, dtype):
    a = definite(shape, dtype)
    lower = lw.jit(lambda a: np.linalg.cholesky(a))(np.where(np.tri(shape[-1]), a, np.nan))
    assert (norm(lower @ lower.conj().mT - a) <= shape[-1] * 2 * EPSILON * norm(a)).all()
    assert not np.triu(lower, 1).any()
    assert_close(lower, np.linalg.cholesky(a), 1000)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", SHAPES)
def test_solve_is_within_its_bound(shape, dtype):
    a, b = random(shape, dtype), random((*shape[:-1], shape[-1] // 2 + 2), dtype, 1)
    a[..., 0, 0] *= shape[-1] == 1  # it must pivot
    assert_solves(a, lw.jit(lambda a, b: np.linalg.solve(a, b))(a, b), b)


def test_an_ill_conditioned_system_still_has_a_small_residual():
    hilbert, b = 1 / (np.arange(40) + np.arange(40)[:, None] + 1), random((40, 9), float)
    assert_solves(hilbert, lw.jit(lambda a, b: np.linalg.solve(a, b))(hilbert, b), b)


KERNELS = {
    "inv": lambda a: np.linalg.inv(a),
    "vector": lambda a: np.linalg.solve(a, a[0, 0].real),
    "broadcast": lambda a: np.linalg.solve(a[0].real, a[:, :, :2]),
    "det": lambda a: np.linalg.det(a),
    "slogdet": lambda a: np.linalg.slogdet(a[1]),
    "upper": lambda a: np.linalg.cholesky(a @ a.conj().mT, upper=True),
    "powers": lambda a: [np.linalg.matrix_power(a, n) for n in (0, 1, 5, -2)],
}


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("name", KERNELS)
def test_forms(name, size):
    dtype = [np.complex64, np.float32, complex, np.int32][(list(KERNELS).index(name) + size // 2) % 4]
    a = (random((2, size, size), dtype) + 5 * np.eye(size)[::-1]).astype(dtype)
    assert_like_numpy(KERNELS[name], a, epsilons=64)


def test_norms():
    def norms(a):
        orders = None, "fro", 1, -1, np.inf, -np.inf
        of_matrices = [np.linalg.norm(a, order, (2, 0), keepdims=order == 1) for order in orders]
        of_vectors = [np.linalg.norm(a, order, 1) for order in (None, 0, 1, 3, np.inf)]
        return *of_matrices, *of_vectors, np.linalg.norm(a), np.linalg.matrix_norm(a, ord=1)

    for dtype in np.complex64, np.int16:
        assert_like_numpy(norms, (random((3, 4, 5), dtype) * 3).astype(dtype))


def test_run_time_sizes():
    kernel = lw.jit(lambda a: (np.linalg.inv(a), np.linalg.cholesky(a), np.linalg.det(a / len(a))))
    for size in 5, 70, 2, 0, 1, 33, 200:
        a = definite((size, size), float) + size * np.eye(size)
        assert_close(kernel(a), kernel.py_func(a), 2000)
    assert runs_natively(kernel, np.eye(9) * 9)


def test_a_spec_takes_every_size():
    solve = lw.jit(lambda a, b: np.linalg.solve(a, b))
    compiled = solve.compile(lw.Spec(("N", "N"), float), lw.Spec(("N", "M"), float))
    for size, count in (3, 2), (14, 1), (0, 2), (5, 0), (260, 9):
        a, b = random((size, size), float), random((size, count), float, 1)
        assert_solves(a, compiled(a, b), b)


def test_a_size_may_come_from_data():
    def function(a):
        kept = a[0] > 0
        return np.linalg.inv(a[kept][:, kept])

    assert_like_numpy(function, random((30, 30), float), epsilons=500)


def test_the_work_runs_in_contractions():
    for function in np.linalg.inv, np.linalg.cholesky:
        compiled = lw.jit(lambda a, function=function: function(a)).compile(lw.Spec((300, 300), float))
        assert "contraction" in compiled._listing("plan")


@pytest.mark.parametrize("size", [3, 30])
def test_numpys_errors(size):
    a = np.stack([np.eye(size)] * 2)
    a[1, 2] = a[1, 1]
    for function, message in (
        (np.linalg.inv, "Singular matrix"),
        (np.linalg.cholesky, "not positive definite"),
    ):
        with pytest.raises(np.linalg.LinAlgError, match=rf"(?s){message}.*test_linalg\.py"):
            lw.jit(lambda a, function=function: function(a))(a)
    assert_close(lw.jit(lambda a: np.linalg.det(a))(a), np.array([1.0, 0.0]), 0)
    for bad in a[:, 1:], a[0, 0]:
        with pytest.raises(np.linalg.LinAlgError, match=r"square|two-dim"):
            lw.jit(lambda a: np.linalg.inv(a))(bad)
