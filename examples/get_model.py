"""Prints the path of a GGUF file for a model, after downloading or making it if need be.

    python examples/get_model.py MODEL

MODEL is a file, `owner/name` on the Hugging Face hub, or `owner/name:Q4_0`.
A repository whose name ends in GGUF gives its file of that type. One with a dense Llama or Qwen in
safetensors is quantised here, to Q8_0 by default.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  so that safetensors can read bfloat16
import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download, list_repo_files
from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open
from tqdm import tqdm

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MADE_HERE = ("Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "F16")
ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# What marks each of llama.cpp's ways to split text, in a tokenizer.json.
SPLITS = {'"individual_digits": true': "smollm", r"\\p{N}{1,3}": "llama-bpe", r"|\\p{N}|": "qwen2"}


def gguf_path(model):
    if Path(model).expanduser().exists():
        return Path(model).expanduser()
    if model.lower().endswith(".gguf") or not (
        named := re.fullmatch(r"(?:https://huggingface\.co/)?([\w.-]+/[\w.-]+)/?(?::(\w+))?", model)
    ):
        raise ValueError(f"{model} is neither a file nor a name such as {DEFAULT}.")
    name, kind = named[1], (named[2] or "").upper()
    path = platformdirs.user_cache_path("lanewise-models") / name / f"{kind or MADE_HERE[0]}.gguf"
    if path.exists():
        return path
    if not name.lower().endswith("gguf"):
        return converted(name, kind or MADE_HERE[0], path)
    files = sorted(file for file in list_repo_files(name) if file.endswith(".gguf") and "mmproj" not in file)
    for wanted in [kind] if kind else ["Q4_K_M", "Q4_0", "Q8_0"]:
        if found := [
            file
            for file in files
            if re.search(rf"(^|[-./]){wanted}(-\d+-of-\d+)?\.gguf$", file, re.IGNORECASE)
        ]:
            return [Path(hf_hub_download(name, file)) for file in found][0]  # noqa: RUF015  it needs every part
    raise ValueError(f"Name a type after a colon. {name} has: {', '.join(files) or 'no GGUF file'}.")


def converted(name, kind, path):
    def read(file):
        return json.loads(Path(hf_hub_download(name, file)).read_text(encoding="utf-8"))

    config = read("config.json")
    if kind not in MADE_HERE or config["model_type"] not in ARCHITECTURES or config.get("rope_scaling"):
        raise ValueError(
            f"This makes {', '.join(MADE_HERE)} from {', '.join(ARCHITECTURES)} with unscaled positions. "
            "For others, name a repository of GGUF files."
        )
    writer = gguf.GGUFWriter(None, config["model_type"], use_temp_file=True)
    add_sizes(writer, config)
    add_tokenizer(writer, read("tokenizer.json"), read("tokenizer_config.json"), config["vocab_size"])
    try:
        files = sorted(set(read("model.safetensors.index.json")["weight_map"].values()))
    except (EntryNotFoundError, OSError):
        files = ["model.safetensors"]
    for file in files:
        add_tensors(writer, hf_hub_download(name, file), config, gguf.GGMLQuantizationType[kind])
    return write(writer, path)


def write(writer, path):
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        writer.write_header_to_file(Path(folder, path.name))
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        os.replace(Path(folder, path.name), path)
    return path


def add_sizes(writer, config):
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 1e4))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer, tokenizer, settings, count):
    splits = [name for mark, name in SPLITS.items() if mark in json.dumps(tokenizer["pre_tokenizer"])]
    if not splits:
        raise ValueError("This model's tokenizer isn't known here. Name a repository of GGUF files.")
    added = {each["content"]: each["id"] for each in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    names = {number: token for token, number in ids.items()}
    tokens = [names.get(number, f"[PAD{number}]") for number in range(count)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splits[0])
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    for name, add in ("bos_token", writer.add_bos_token_id), ("eos_token", writer.add_eos_token_id):
        if token := settings.get(name):
            add(ids[token if isinstance(token, str) else token["content"]])
    if template := settings.get("chat_template"):
        writer.add_chat_template(template)


def add_tensors(writer, file, config, kind):
    names = gguf.get_tensor_name_map(ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(file, "numpy") as tensors:
        for name in tqdm(tensors.keys(), desc=f"Quantising to {kind.name}", unit="tensor"):
            w, count = tensors.get_tensor(name).astype(np.float32), heads.get(name.split(".")[-2])
            if count and config["model_type"] == "llama":  # GGUF has the two halves of a head interleaved
                w = w.reshape(count, 2, -1, *w.shape[1:]).swapaxes(1, 2).reshape(w.shape)
            is_vocabulary = len(w) == config["vocab_size"] and kind.name != "F16"  # which few bits hurt most
            own = gguf.GGMLQuantizationType.Q8_0 if is_vocabulary else kind
            data, raw = (gguf.quantize(w, own), own) if w.ndim == 2 else (w, None)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=raw)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="")
    try:
        print(gguf_path(parser.parse_args().model.strip() or DEFAULT))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
