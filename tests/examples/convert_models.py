"""Makes a small random model of each architecture, and keeps its GGUF file and transformers' logits.

python convert_models.py LLAMA_CPP_SOURCE FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "vocab_size": 49152}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
STRETCHED = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
CONFIGS = {
    "llama3": transformers.LlamaConfig(
        rope_parameters={"rope_type": "llama3", "rope_theta": 5e5, **STRETCHED}, **SIZES
    ),
    "mixtral": transformers.MixtralConfig(num_local_experts=4, **SIZES),
    "qwen2": transformers.Qwen2Config(tie_word_embeddings=True, **SIZES),
    "qwen2moe": transformers.Qwen2MoeConfig(shared_expert_intermediate_size=96, **EXPERTS, **SIZES),
    "qwen3": transformers.Qwen3Config(head_dim=64, **SIZES),
    "qwen3moe": transformers.Qwen3MoeConfig(norm_topk_prob=True, **EXPERTS, **SIZES),
}

# It knows a tokenizer by its results, and these models all borrow one.
CONVERTER = """
import sys; sys.path.insert(1, "gguf-py")
import conversion.base, convert_hf_to_gguf
conversion.base.TextModel.get_vocab_base_pre = lambda *_: "smollm"
convert_hf_to_gguf.main()
"""


def convert(source, folder, config):
    torch.manual_seed(0)
    model, tokens = (
        transformers.AutoModelForCausalLM.from_config(config).eval(),
        torch.randint(49152, (1, 60)),
    )
    with torch.no_grad():
        for weights in model.parameters():  # so that no bias is 0, and no gain 1
            weights.add_(torch.randn_like(weights) * 0.1)
        logits = model(tokens).logits[0]
    model.save_pretrained(folder)
    np.savez(folder / "expected.npz", tokens=tokens[0], logits=logits)
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name), folder)
    command = [
        sys.executable,
        "-c",
        CONVERTER,
        folder,
        "--outtype",
        "f32",
        "--outfile",
        folder / "model.gguf",
    ]
    subprocess.run(command, check=True, cwd=source)


if __name__ == "__main__":
    for name, config in CONFIGS.items():
        convert(Path(sys.argv[1]), Path(sys.argv[2], name).absolute(), config)
