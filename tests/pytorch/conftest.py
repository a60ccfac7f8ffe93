import gc

import pytest
import torch

# PyTorch and transformers keep millions of objects, and walking them again and again is slow.
gc.set_threshold(200_000)


@pytest.fixture(autouse=True)
def fresh_inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
