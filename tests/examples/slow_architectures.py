"""`make check-llm`: examples/llama.py gives transformers' logits, on what convert_models.py made."""

from pathlib import Path

import numpy as np
import pytest

import llama
from lanewise.gguf import load

FOLDER = Path(__file__).parents[2] / "build/models"


@pytest.mark.parametrize("name", ["llama3", "mixtral", "qwen2", "qwen2moe", "qwen3", "qwen3moe"])
def test_a_prompt_and_then_single_tokens(name):
    model, expected = (
        llama.read_model(*load(FOLDER / name / "model.gguf")),
        np.load(FOLDER / name / "expected.npz"),
    )
    caches = llama.new_caches(*model, 64)
    for start, end in (0, 57), (57, 58), (58, 59), (59, 60):
        logits, wanted = (
            llama.step(*model, caches, expected["tokens"][start:end], start),
            expected["logits"][end - 1],
        )
        assert np.abs(logits - wanted).max() < 0.01 * wanted.std()  # the caches are float16
