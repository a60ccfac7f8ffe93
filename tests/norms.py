"""Comparing results that are held to a bound in the norm."""

import copy

import numpy as np

import lanewise as lw
from api.calling import python_frames_in


def random(shape, dtype=np.complex128, seed=0):
    generator = np.random.default_rng(seed)
    real, imag = generator.standard_normal((2, *np.atleast_1d(shape).astype(int)))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(got, expected, epsilons=8):
    """The same types and shapes, and within so many `eps` of the whole array's norm."""
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for number, pair in enumerate(zip(got, expected, strict=True)):
            try:
                assert_close(*pair, epsilons)
            except AssertionError as error:
                raise AssertionError(f"result {number}: {error}") from None
        return
    if isinstance(expected, np.ndarray | np.generic):
        assert type(got) is type(expected)
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    difference, size = (np.linalg.norm(each.astype(complex).ravel()) for each in (got - expected, expected))
    assert difference <= epsilons * float(np.finfo(got.dtype).eps) * size, (difference, size)


def runs_natively(kernel, *arguments):
    """Whether code that was compiled for other arguments takes these."""
    frames, got = python_frames_in(lambda: kernel(*arguments))
    assert_close(got, kernel.py_func(*arguments))
    return not frames


def assert_like_numpy(function, *arguments, epsilons=8, **options):
    """In its results and in its arguments. Gives the kernel."""
    kernel, ours, numpys = lw.jit(function, **options), copy.deepcopy(arguments), copy.deepcopy(arguments)
    got, expected = kernel(*ours), function(*numpys)
    assert_close([] if got is None else got, [] if expected is None else expected, epsilons)
    assert_close(ours, numpys, epsilons)
    return kernel
