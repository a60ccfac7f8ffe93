"""Inputs that have broken other libraries of this kind. The one about `fork` is in runtime/test_pool.py."""

import mmap

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
import workloads
from cases import ARM, X86
from guarded import guarded_empty
from lanewise.agreement import Reference, disagreement

every_target = pytest.mark.parametrize("target", [*X86, *ARM])


def run(function, *arguments, target="native", **keywords):
    return lw.jit(function).compile(*arguments, target=target)(*arguments, **keywords)


@pytest.mark.parametrize("target", X86)
@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("weights", [np.asarray, lw.constant])
@pytest.mark.parametrize("pairs", [1, 64])
def test_neighbouring_products_do_not_saturate(target, rows, weights, pairs):
    a, b = np.full((rows, 2 * pairs), 255, np.uint8), np.full((32, 2 * pairs), 127, np.int8)
    assert (run(workloads.gemm, a, weights(b), target=target) == 64770 * pairs).all()


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("weights", [np.asarray, lw.constant])
@pytest.mark.parametrize("a, b", [(np.int8(-128), np.int8(-128)), (np.uint8(255), np.int8(-128))])
def test_long_extreme_sums_without_dotprod(rows, weights, a, b):
    result = run(workloads.gemm, np.full((rows, 4096), a), weights(np.full((16, 4096), b)), target="armv8-a")
    assert (result == 4096 * int(a) * int(b)).all()


@every_target
def test_a_float16_tail_widens_too(target):
    x = np.zeros(33, np.float16)
    x[-1] = 256
    assert run(lambda a, b: np.vecdot(a, b, dtype=np.float32), x, x, target=target) == 65536


@every_target
def test_rounding_to_bfloat16(target):
    x = np.array([0x7F800001, 0x3E89CCD5], np.uint32).view(np.float32)
    result = run(lambda x: x.astype(bfloat16), x, target=target)
    assert np.isnan(result[0].astype(np.float32))
    assert result.view(np.uint16)[1] == 0x3E8A


@every_target
def test_softmax_of_a_half_masked_row(target):
    x = np.random.default_rng(0).standard_normal((2, 256), np.float32)
    x[:, :128] = -np.inf
    result = run(workloads.softmax, x, target=target)
    assert (result[:, :128] == 0).all()
    assert disagreement(result, Reference(workloads.softmax, [x])) is None


def test_a_single_row_with_a_zero_stride():
    rng = np.random.default_rng(0)
    a = np.lib.stride_tricks.as_strided(rng.integers(-128, 128, 512, np.int8), (1, 512), (0, 1))
    b = rng.integers(-128, 128, (24, 512), np.int8)
    assert np.array_equal(run(workloads.gemm, a, b), workloads.gemm(a, b))


@pytest.mark.parametrize("depth", [0, "K"])
def test_an_empty_product_writes_every_element(depth):
    specs = lw.Spec((4, depth), np.float32), lw.Spec((depth, 4), np.float32)
    out = guarded_empty((4, 4), np.float32)
    lw.jit(lambda a, b: a @ b).compile(*specs)(
        np.ones((4, 0), np.float32), np.ones((0, 4), np.float32), out=out
    )
    assert (out == 0).all()


def test_elements_more_than_2_to_the_31_apart(tmp_path):
    apart = 2**31 + mmap.PAGESIZE
    sparse = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=(4, apart))
    rows = sparse[:, :64]
    rows[:] = np.random.default_rng(0).integers(-128, 128, rows.shape)
    assert np.array_equal(run(workloads.gemm, rows, rows), workloads.gemm(rows, rows))
    assert np.array_equal(run(lambda x: x.T + 1, rows), rows.T + 1)
    places = np.array([0, apart, 3 * apart + 5])
    assert np.array_equal(run(lambda x, at: x[at], sparse.reshape(-1), places), sparse.reshape(-1)[places])
