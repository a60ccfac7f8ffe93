"""oneDNN and lanewise in one thread, where both use AMX if this machine has it."""

import numpy as np
import torch

import lanewise as lw


def test_each_keeps_its_results_when_they_take_turns():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-8, 8, (96, 48), np.int8) for _ in range(2))
    kernel, expected = lw.jit(lambda x, w: x.astype(np.int32) @ w.T), x.astype(np.int32) @ w.T
    a = torch.from_numpy(rng.integers(-1, 2, (128, 128))).to(torch.bfloat16)
    for _ in range(5):
        np.testing.assert_array_equal(kernel(x, w), expected)
        assert torch.equal((a @ a).float(), a.float() @ a.float())
