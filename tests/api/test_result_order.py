"""A result's axes lie in memory as NumPy's do."""

import re

import numpy as np
import pytest

import lanewise as lw

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


LAYOUTS = {
    "C": normal(5, 40),
    "Fortran": normal(40, 5).T,
    "block": normal(42, 9).T[2:7, 1:41],
    "Fortran in three": normal(40, 5, 3).T,
    "channels last": normal(2, 5, 40, 3).transpose(0, 3, 1, 2),
    "reversed": normal(40, 3, 5).transpose(1, 2, 0)[::-1],
}


def softmax(x):
    e = np.exp(x - 1)
    return e / e.sum()


KERNELS = {
    "arithmetic": lambda x: x * 2 + x,
    "with a row": lambda x: np.where(x > 0, x + np.arange(40, dtype=np.float32), 0),
    "complex": lambda x: x + 1j,
    "cast": lambda x: x.astype(np.float16),
    "stencil": lambda x: x[1:] - x[:-1],
    "used twice": softmax,
    "with C order": lambda x: x + np.ones(x.shape),
    "copy": lambda x: (x * 2).copy(),
    "contiguous": lambda x: np.ascontiguousarray(x * 2),
    "without a copy": lambda x: (x * 2).astype(np.float32, order="C", copy=False),
    "to Fortran": lambda x: np.array(x * 2, order="F"),
    "flattened": lambda x: (x * 2).reshape(-1, 8),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", KERNELS)
def test_a_result_has_numpys_strides(name, layout):
    kernel, x = lw.jit(KERNELS[name]), LAYOUTS[layout]
    expected = KERNELS[name](x)
    for _ in range(3):  # the later calls are native
        result = kernel(x)
        np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)
        assert result.strides == expected.strides
        assert result.flags.writeable


def test_fortran_order_takes_no_transposing():
    x = normal(300, 200).T
    compiled = lw.jit(lambda x: x * 2).compile(x)
    np.testing.assert_array_equal(compiled(x), x * 2)
    assert re.search(
        r"for \[\w+ < [^,]*\] as \w+ vector", compiled._listing("plan")
    )  # one loop, along memory


@pytest.mark.parametrize("order", "CF")
def test_out_may_have_either_order(order):
    kernel, x = lw.jit(lambda x: x * 2), normal(30, 20).T
    for _ in range(3):
        out = np.zeros(x.shape, np.float32, order)
        assert kernel(x, out=out) is out
        np.testing.assert_array_equal(out, x * 2)


def test_a_view_that_is_kept_beside_its_owner_shares_the_right_elements():
    class Model:
        def run(self, x):
            self.whole = x * 2
            return self.whole[1:, 2]

    model, x = Model(), normal(30, 20).T
    column = lw.jit(model.run)(x)
    np.testing.assert_array_equal(column, (x * 2)[1:, 2])
    column[:] = 7
    assert (model.whole[1:, 2] == 7).all()
