"""Writes src/lanewise/gguf/codebooks.json: the I-quants' codebooks, as the gguf package has them."""

import json
import textwrap
from pathlib import Path

import numpy as np
from gguf import quants

FORMATS = {
    "IQ1": quants.IQ1_S,
    **{name: getattr(quants, name) for name in ("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")},
}


def codebook(kind):
    """A digit for each weight of each entry, which counts through the levels."""
    kind.init_grid()
    levels, digits = np.unique(kind.grid.astype(int).ravel(), return_inverse=True)
    codes = textwrap.wrap("".join(map(str, digits)), 512)
    return {"length": kind.grid_shape[1], "levels": levels.tolist(), "codes": codes}


if __name__ == "__main__":
    source = "Part of the GGUF format, by the ggml authors. Written by scripts/refresh_codebooks.py."
    stored = {"source": source, "codebooks": {name: codebook(kind) for name, kind in FORMATS.items()}}
    path = Path(__file__).parents[1] / "src/lanewise/gguf/codebooks.json"
    path.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")
