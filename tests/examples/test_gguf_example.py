"""The block formats that the CMake example writes out by hand."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import gguf_formats as formats
import lanewise as lw
from gguf_models import random_blocks


@pytest.mark.parametrize("name", ["Q4_0", "Q8_0", "Q4_K"])
def test_each_has_ggufs_values_and_multiplies_with_a_dot_instruction(name):
    values, matvec = (getattr(formats, f"{name.lower()}_{job}") for job in ("values", "matvec"))
    data, vector = (
        random_blocks(Type[name], 24, 512, largest=1e3),
        random_blocks(Type.Q8_0, 1, 512, largest=1e3)[0],
    )
    w, x = lw.constant(data.view(getattr(formats, name))), vector.view(formats.Q8_0)
    weights = gguf.dequantize(data, Type[name])
    np.testing.assert_array_equal(values(np.asarray(w)), weights)
    expected = weights.astype(float) @ gguf.dequantize(vector, Type.Q8_0)
    np.testing.assert_allclose(lw.jit(matvec)(w, x), expected, atol=5e-5 * np.abs(expected).max())
    assert any(
        each.endswith("dot") for each in lw.jit(matvec).compile(w, x, target="graviton2")._instructions
    )
