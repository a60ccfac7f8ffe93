"""Each of GGUF's types against the gguf package, in NumPy and compiled."""

import re

import gguf
import numpy as np
import pytest

import lanewise as lw
from gguf_models import QUANTISED, TYPES, Type, random_blocks, written
from lanewise.gguf import dequantize, load, matmul

ROWS, DEPTH = 37, 512
rng = np.random.default_rng(0)


def tensor(folder, kind, *shape, largest=np.inf):
    data = random_blocks(kind, *shape, largest=largest)
    return load(written(folder / "model.gguf", {"w": (data, kind)})).tensors["w"], gguf.dequantize(data, kind)


def name_of(kind):
    return kind.name


@pytest.mark.parametrize("kind", TYPES, ids=name_of)
def test_the_weights_are_the_packages(kind, tmp_path):
    w, expected = tensor(tmp_path, kind, 2, 100, DEPTH)
    np.testing.assert_array_equal(dequantize(w), expected, strict=True)
    rows = np.array([99, 0, 7])
    picked = lw.jit(lambda w, rows: dequantize(w[1, rows]))(w, rows)
    np.testing.assert_array_equal(picked, expected[1, rows], strict=True)


def rounded(x, length):
    """To 8 bits in each block."""
    blocks = x.reshape(*x.shape[:-1], -1, length)
    step = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    return (np.rint(blocks / step) * step.astype(float)).reshape(x.shape)


def assert_is_product(actual, x, weights, kind):
    length = 16 if kind == Type.NVFP4 else gguf.GGML_QUANT_SIZES[kind][0]
    x, weights = rounded(x, length) if length > 1 else x, weights.astype(float).mT
    assert actual.dtype == np.float32
    assert actual.shape == (x @ weights).shape
    assert (np.abs(actual - x @ weights) <= 1e-5 * (np.abs(x) @ np.abs(weights))).all()


@pytest.mark.parametrize("kind", TYPES, ids=name_of)
def test_a_product_takes_a_dot_instruction_and_narrow_weights(kind, tmp_path):
    (w, weights), x = (
        tensor(tmp_path, kind, ROWS, DEPTH, largest=1e4),
        rng.standard_normal((9, DEPTH), np.float32),
    )
    compiled = lw.jit(matmul).compile(lw.Spec(("M", DEPTH), np.float32), w)
    for function in matmul, compiled:
        for rows in x, x[:1]:
            assert_is_product(function(rows, w), rows, weights, kind)
    if kind in QUANTISED:
        explained = lw.jit(matmul).compile(x, w, target="graviton2").explain().partition("At each call")[2]
        assert "slow" not in explained
        bits = int(re.search(r"contraction.*\n.*instruction: sdot(?:.*\n)*?.* (\d+) bits an", explained)[1])
        length, size = gguf.GGML_QUANT_SIZES[kind]
        assert bits <= (8 if kind.name.startswith(("IQ1", "IQ2", "IQ3")) else np.ceil(8 * size / length))


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q4_K, Type.F16], ids=name_of)
def test_stacks_and_vectors_broadcast_as_in_numpy(kind, tmp_path):
    w, weights = tensor(tmp_path, kind, 4, ROWS, DEPTH, largest=1e4)
    x, ids = rng.standard_normal((5, 1, 1, DEPTH), np.float32), rng.integers(0, 4, (5, 2))

    def experts(x, w, ids):
        return matmul(x, w[ids])

    for wrap in lambda function: function, lw.jit:
        assert_is_product(wrap(experts)(x, w, ids), x, weights[ids], kind)
        assert_is_product(wrap(matmul)(x[0, 0, 0], w), x[0, 0, 0], weights, kind)
        assert wrap(matmul)(x[0, 0, :0], w).shape == (4, 0, ROWS)
        assert not wrap(matmul)(0 * x, w).any()


def test_operands_that_do_not_fit_are_named(tmp_path):
    w, _ = tensor(tmp_path, Type.Q4_0, ROWS, DEPTH)
    with pytest.raises(lw.ShapeError, match="rows of 512, not of 64"):
        matmul(np.ones(64, np.float32), w)
    with pytest.raises(lw.ShapeError, match="not 1 and 1 axes"):
        matmul(np.ones(DEPTH, np.float32), w[0])
    with pytest.raises(lw.ArgumentError, match="isn't one of GGUF's"):
        dequantize(np.zeros(3, [("a", np.uint8)]))


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q4_K, Type.Q5_K, Type.Q6_K], ids=name_of)
def test_packed_weights_are_hardly_larger_than_the_files(kind, tmp_path):
    w, _ = tensor(tmp_path, kind, 256, DEPTH)
    plan = lw.jit(matmul).compile(np.ones((1, DEPTH), np.float32), w, target="graviton2")._listing("loops")
    assert w.nbytes <= int(re.search(r"panels\[(\d+) bytes", plan)[1]) <= 1.03 * w.nbytes
