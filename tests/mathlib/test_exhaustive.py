import numpy as np
import pytest
from expansions import BINARY
from measure import CHUNK, NAMES, kernel, over_every_half, over_float32

from lanewise.ir.types import HALVES


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("name", [name for name in NAMES if name not in BINARY])
def test_every_16_bit_value_is_all_but_correctly_rounded(name, dtype):
    assert over_every_half(name, dtype, "native") <= 0.501


@pytest.mark.parametrize("fault", [lambda y: y * np.float32(1 + 1e-6), np.negative, lambda y: y * np.nan])
def test_the_sweep_of_float32_finds_a_single_wrong_value(fault):
    right = kernel("exp")

    def faulty(x, out):
        right(x, out=out)
        out[CHUNK - 7] = fault(out[CHUNK - 7])
        return out

    usual, found = over_float32("exp", [0x3F800000], [right, faulty])
    assert usual <= 4 < found
