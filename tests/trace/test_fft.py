"""`np.fft`."""

import math

import numpy as np
import pytest

import lanewise as lw
from norms import assert_close, assert_like_numpy, random, runs_natively

# Each radix, a last pass that is a matrix product, and Bluestein's method.
LENGTHS = [1, 2, 3, 8, 16, 30, 63, 143, 17, 4 * 23, 67, 2 * 101, 512]


def bound(length):
    return 2 * math.log2(2 * length)


@pytest.mark.parametrize("length", LENGTHS)
def test_every_kind_of_length_is_within_the_bound(length):
    dtype = np.complex64 if LENGTHS.index(length) % 2 else np.complex128
    z = random((3, length), dtype)

    def function(z):
        return np.fft.fft(z), np.fft.rfft(z.real), np.fft.irfft(z, length)

    exact = function(z.astype(np.clongdouble))
    for got, wanted, like in zip(lw.jit(function)(z), exact, function(z), strict=True):
        assert_close(got, wanted.astype(like.dtype), bound(length))


KERNELS = {
    "lengths": lambda z: (
        np.fft.ifft(z, 16),
        np.fft.fft(z, 4, 0),
        np.fft.irfft(z),
        np.fft.rfft(z.real, 5, 1),
    ),
    "norms": lambda z: (np.fft.fft(z, norm="ortho"), np.fft.ifft(z, norm="forward"), np.fft.ifft(z[0, 0])),
    "two axes": lambda z: (np.fft.fft2(z), np.fft.rfft2(z.real), np.fft.irfft2(z, (4, 6), (2, 0))),
    "all axes": lambda z: (np.fft.ifftn(z), np.fft.irfftn(z), np.fft.rfftn(z.imag, (-1, 4), (0, 1))),
    "hermitian": lambda z: (np.fft.hfft(z[0]), np.fft.ihfft(z[0].real, norm="ortho")),
    "types": lambda z: (np.fft.fft(z.real > 0), np.fft.rfft(z.real.astype(np.float16))),
    "shifts": lambda z: (np.fft.fftshift(z), np.fft.ifftshift(z, 1), np.fft.fftshift(z.real, (0, -1))),
    "filter": lambda z: np.fft.irfft(np.fft.rfft(z.real) * np.exp(-np.fft.rfftfreq(6)), 6) + 1,
    "out": lambda z: np.fft.fft(z, out=np.empty_like(z)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_forms(name):
    assert_like_numpy(KERNELS[name], random((4, 5, 6)))


def test_other_sizes_stay_run_time_ones():
    kernel = lw.jit(lambda z, d: np.fft.fft(z) * np.fft.fftfreq(len(z), d)[:, None])
    for rows in 3, 4, 5, 9:
        assert_close(kernel(z := random((rows, 12)), 0.5), kernel.py_func(z, 0.5))
    assert runs_natively(kernel, random((11, 12)), 0.25)
    assert_close(kernel(z := random((3, 10)), 0.5), kernel.py_func(z, 0.5))


def test_each_pass_computes_its_butterflies_once():
    plan = lw.jit(lambda z: np.fft.fft(z)).compile(random(512))._listing("plan")
    assert plan.count("for [") == plan.count("unroll(8)") == 3


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda z: np.fft.fft(z, 0), ValueError),
        (lambda z: np.fft.irfft(z[:1]), ValueError),
        (lambda z: np.fft.fft(z, axis=1), IndexError),
        (lambda z: np.fft.rfft(z), lw.UnsupportedError),
        (lambda z: np.fft.fft(z, norm="none"), lw.UnsupportedError),
    ],
)
def test_errors(function, error):
    with pytest.raises(error, match=r"test_fft\.py"):
        lw.jit(function)(random(4))
