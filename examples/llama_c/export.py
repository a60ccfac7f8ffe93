"""Exports a language model's step as a C library, whose weights stay in the GGUF file.

python examples/llama_c/export.py model.gguf build --target cortex-a76
aarch64-linux-gnu-gcc -O2 -static examples/llama_c/main.c -Ibuild -Lbuild -lllama_step -o generate
./generate model.gguf 40 $(cat build/prompt.txt)
"""

import argparse
import sys
from pathlib import Path

import gguf
import numpy as np

import lanewise as lw
from lanewise.gguf import load

sys.path.insert(0, str(Path(__file__).parents[1]))
import llama


def as_specs(tree):
    if isinstance(tree, dict):
        return {name: as_specs(each) for name, each in tree.items()}
    return (
        list(map(as_specs, tree))
        if isinstance(tree, list)
        else lw.Spec(tree.shape, tree.dtype, constant=True)
    )


def leaves(tree):
    """In the order of the C function's parameters."""
    if not isinstance(tree, dict | list):
        return [tree]
    return [leaf for each in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(each)]


def pieces(metadata):
    """Each token's bytes."""
    tokens = metadata["tokenizer.ggml.tokens"]
    if metadata["tokenizer.ggml.model"] == "llama":
        return [
            bytes.fromhex(each[3:5]) if each.startswith("<0x") else each.replace("▁", " ").encode()
            for each in tokens
        ]
    bytes_of = {character: bytes([byte]) for byte, character in gguf.vocab.bytes_to_unicode().items()}
    return [b"".join(bytes_of.get(character, character.encode()) for character in each) for each in tokens]


def glue(path, metadata, caches, ends):
    """What main.c needs to know of this file."""
    starts = {each.name: each.data_offset for each in gguf.GGUFReader(path).tensors}
    weights = (f"(const void *)((file) + {start})" for start in leaves(llama.read_model(metadata, starts)[1]))
    size, count = caches[0][0].size, 2 * len(caches)
    texts = ('"' + "".join(f"\\{byte:03o}" for byte in piece) + '"' for piece in pieces(metadata))
    return f"""#define FILE_BYTES {path.stat().st_size}
#define CONTEXT {caches[0][0].shape[1]}
#define CACHE_ELEMENTS {size * count}
#define WEIGHTS(file) {", ".join(weights)}
#define CACHES(cache) {", ".join(f"(cache) + {size * place}" for place in range(count))}
#define IS_END(token) ({" || ".join(f"(token) == {end}" for end in sorted(ends)) or 0})
static const char *const PIECES[] = {{{", ".join(texts)}}};
"""


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="a .gguf file, in one part")
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--target", action="append", help="once for each, with the best last (default: native)"
    )
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--prompt", default="Why is the sky blue?", help="whose tokens go in prompt.txt")
    options = parser.parse_args(arguments)
    metadata, tensors = load(options.model)
    if metadata.get("split.count", 1) > 1:
        parser.error("main.c maps one file, so join the parts first.")
    (config, weights), text = llama.read_model(metadata, tensors), llama.Text(metadata)
    caches = llama.new_caches(config, weights, options.context)
    specs = config, as_specs(weights), caches, lw.Spec("count", np.int64), lw.Spec((), int)
    lw.export(
        llama.step, *specs, targets=options.target or ["native"], directory=options.folder, name="llama_step"
    )
    (options.folder / "model.h").write_text(glue(options.model, metadata, caches, text.ends))
    prompt = text.prompt([text.said("user", options.prompt)])
    (options.folder / "prompt.txt").write_text(" ".join(map(str, prompt)) + "\n")


if __name__ == "__main__":
    main()
