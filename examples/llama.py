"""Chats with a GGUF model that is written in plain NumPy: Llama, Qwen 2 or Qwen 3, dense or with experts.

python examples/llama.py model.gguf ["a question"]
"""

import argparse
import json
import re
import sys
import time
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from operator import eq

import jinja2.sandbox
import numpy as np
from tokenizers import Tokenizer

import lanewise as lw
from lanewise.gguf import dequantize, load, matmul

ARCHITECTURES = ("llama", "qwen2", "qwen2moe", "qwen3", "qwen3moe")
BATCH = 512  # tokens in one call
SAMPLING = {"temperature": 0.7, "top-k": 40, "top-p": 0.95, "repeat-penalty": 1.1, "tokens": 1024}

# How text is cut into words before its bytes are merged.
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
QWEN += r"|\s+(?!\S)|\s+"
LLAMA = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
SPLITS = {"gpt-2": [GPT2], "smollm": [r"\p{N}", GPT2], "qwen2": [QWEN], "llama-bpe": [LLAMA]}
ENDS, NO_TEMPLATE = ("<|im_end|>", "<|eot_id|>"), "{{ messages | map(attribute='content') | join }}"


@dataclass(frozen=True)
class Config:
    architecture: str
    kv_heads: int
    head_size: int
    theta: float
    eps: float
    experts_used: int


def read_model(metadata, tensors):
    """The configuration, and the weights with a dict for each layer."""
    architecture = metadata.get("general.architecture")
    if architecture not in ARCHITECTURES:
        raise ValueError(f"This is a {architecture!r} model, and not one of {', '.join(ARCHITECTURES)}.")
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    if (scaling := own.get("rope.scaling.type", "none")) != "none":
        raise ValueError(f"This model scales its positions by {scaling!r}, which isn't written here.")
    heads = own["attention.head_count"]
    config = Config(
        architecture,
        kv_heads=own.get("attention.head_count_kv", heads),
        head_size=own.get("attention.key_length", own["embedding_length"] // heads),
        theta=own.get("rope.freq_base", 1e4),
        eps=own["attention.layer_norm_rms_epsilon"],
        experts_used=own.get("expert_used_count", 0),
    )
    weights = {"layers": [{} for _ in range(own["block_count"])]}
    for name, tensor in tensors.items():
        layer, name = re.fullmatch(r"(?:blk\.(\d+)\.)?(.*?)(?:\.weight)?", name).groups()
        (weights["layers"][int(layer)] if layer else weights)[name] = tensor
    return config, weights


def new_caches(config, weights, context):
    shape = 2, config.kv_heads, context, config.head_size
    return [tuple(np.zeros(shape, np.float16)) for _ in weights["layers"]]


def linear(x, weights, name):
    y = matmul(x, weights[name])
    return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y


def rms_norm(x, gain, config):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + config.eps) * gain


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rotate(x, cos, sin, config):
    """Llama turns neighbours, and Qwen each element with the one half a head on."""
    axis = -1 if config.architecture == "llama" else -2
    a, b = np.unstack(x.reshape(*x.shape[:2], *((-1, 2) if axis == -1 else (2, -1))), axis=axis)
    return np.stack([a * cos - b * sin, a * sin + b * cos], axis).reshape(x.shape)


def attention(x, layer, cache, start, cos, sin, config):
    (keys, values), count, end = cache, len(x), start + len(x)
    q, k, v = (linear(x, layer, f"attn_{name}").reshape(count, -1, config.head_size) for name in "qkv")
    if "attn_q_norm" in layer:
        q, k = rms_norm(q, layer["attn_q_norm"], config), rms_norm(k, layer["attn_k_norm"], config)
    keys[:, start:end] = rotate(k, cos, sin, config).swapaxes(0, 1)
    values[:, start:end] = v.swapaxes(0, 1)
    q = rotate(q, cos, sin, config).reshape(count, config.kv_heads, -1, config.head_size)
    scores = np.einsum("tgrd,gsd->gtrs", q, keys[:, :end].astype(np.float32)) * config.head_size**-0.5
    is_earlier = np.arange(end) <= np.arange(start, end)[:, None, None]
    shares = softmax(np.where(is_earlier, scores, -np.inf))
    mixed = np.einsum("gtrs,gsd->tgrd", shares, values[:, :end].astype(np.float32))
    return linear(mixed.reshape(count, -1), layer, "attn_output")


def gated(x, gate, up, down):
    hidden = matmul(x, gate)
    return matmul(hidden * sigmoid(hidden) * matmul(x, up), down)


def feed_forward(x, layer, config):
    def matrices(suffix):
        return [layer[f"ffn_{name}{suffix}"] for name in ("gate", "up", "down")]

    if not config.experts_used:
        return gated(x, *matrices(""))
    shares = softmax(linear(x, layer, "ffn_gate_inp"))
    chosen = np.argsort(-shares, axis=-1)[:, : config.experts_used]
    shares = np.take_along_axis(shares, chosen, axis=-1)
    each = gated(x[:, None, None], *(stack[chosen] for stack in matrices("_exps")))[:, :, 0]
    mixed = (each * shares[..., None]).sum(1)
    if "ffn_gate_inp_shexp" not in layer:
        return mixed / shares.sum(-1, keepdims=True)
    share = sigmoid(x @ dequantize(layer["ffn_gate_inp_shexp"]).ravel())
    return mixed + gated(x, *matrices("_shexp")) * share[:, None]


def hidden_states(config, weights, caches, tokens, start):
    """It writes the tokens' keys and values to the caches, from position `start` on."""
    rates = config.theta ** (-np.arange(0, config.head_size, 2) / config.head_size)
    angles = np.arange(start, start + len(tokens))[:, None, None] * rates / weights.get("rope_freqs", 1)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    x = dequantize(weights["token_embd"][tokens])
    for layer, cache in zip(weights["layers"], caches, strict=True):
        x = x + attention(rms_norm(x, layer["attn_norm"], config), layer, cache, start, cos, sin, config)
        x = x + feed_forward(rms_norm(x, layer["ffn_norm"], config), layer, config)
    return x


def logits_of(config, weights, x):
    return matmul(rms_norm(x, weights["output_norm"], config), weights.get("output", weights["token_embd"]))


@lw.jit
def step(config, weights, caches, tokens, start):
    """The logits for the token that follows."""
    return logits_of(config, weights, hidden_states(config, weights, caches, tokens, start)[-1])


def sample(logits, recent, uniform, options):
    logits[recent] *= np.where(logits[recent] > 0, 1 / options.repeat_penalty, options.repeat_penalty)
    if options.temperature == 0:
        return logits.argmax()
    best = np.argpartition(logits, -min(options.top_k or len(logits), len(logits)))[-options.top_k :]
    best = best[np.argsort(-logits[best])]
    shares = softmax(logits[best].astype(float) / options.temperature)
    totals = np.cumsum(shares)
    return best[np.searchsorted(totals, uniform * totals[totals - shares < options.top_p][-1])]


def tokenizer_of(own, ids):
    """By way of a tokenizer.json, which tokenizers reads alike before and after its 1.0."""
    kind = own.get("pre") if own["model"] == "gpt2" else own["model"]
    if kind == "llama":  # SentencePiece, which merges by the scores of the results
        ranked = (own["tokens"][number] for number in np.argsort(-np.array(own["scores"]), kind="stable"))
        pairs = ((token[:cut], token[cut:]) for token in ranked for cut in range(1, len(token)))
        model = {"merges": [two for two in pairs if ids.keys() >= {*two}], "byte_fallback": True}
        mark, unmark = ({"type": "Replace", "pattern": {"String": a}, "content": b} for a, b in (" ▁", "▁ "))
        first = {"type": "Prepend", "prepend": "▁"}
        parts = {"normalizer": {"type": "Sequence", "normalizers": [first, mark]}}
        parts["decoder"] = {"type": "Sequence", "decoders": [unmark, {"type": "ByteFallback"}]}
    elif kind in SPLITS:
        model = {"merges": own["merges"], "ignore_merges": kind == "llama-bpe"}
        split = {"type": "Split", "behavior": "Isolated", "invert": False}
        as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        steps = [*(split | {"pattern": {"Regex": pattern}} for pattern in SPLITS[kind]), as_bytes]
        parts = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": as_bytes}
    else:
        raise ValueError(f"This model's tokenizer is {kind!r}, and not one of llama, {', '.join(SPLITS)}.")
    built = Tokenizer.from_str(json.dumps(parts | {"model": {"type": "BPE", "vocab": ids, **model}}))
    return built.compile() if hasattr(built, "compile") else built


class Text:
    """The file's tokenizer and chat template."""

    MARK = "\ufdd0"  # No text has it, so it can keep a user's words from spelling a special token.

    def __init__(self, metadata):
        own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        self.ids = {token: number for number, token in enumerate(own["tokens"])}
        self.tokenizer = tokenizer_of(own, self.ids)
        special = [token for token, number in self.ids.items() if own["token_type"][number] in (3, 4)]
        self.special = re.compile(f"({'|'.join(map(re.escape, sorted(special, reverse=True))) or '(?!)'})")
        self.ends = {own.get("eos_token_id"), own.get("eot_token_id"), *map(self.ids.get, ENDS)} - {None}
        names = {f"{name}_token": own["tokens"][own.get(f"{name}_token_id", 0)] for name in ("bos", "eos")}
        starts = own.get("add_bos_token", own["model"] == "llama" or own.get("pre") == "llama-bpe")
        self.first, names["strftime_now"] = names["bos_token"] * starts, time.strftime
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = environment.from_string(own.get("tokenizer.chat_template", NO_TEMPLATE), names)

    def encode(self, text):
        pieces, ids = self.special.split(self.first + text.removeprefix(self.first)), []
        for words, special in zip_longest(pieces[::2], pieces[1::2]):
            ids += self.tokenizer.encode(words.replace(self.MARK, "")).ids if words else []
            ids += [self.ids[special]] if special else []
        return ids

    def said(self, role, words):
        return {"role": role, "content": self.special.sub(lambda found: self.MARK.join(found[0]), words)}

    def prompt(self, messages):
        return self.encode(self.template.render(messages=messages, add_generation_prompt=True))


class Chat:
    def __init__(self, options):
        metadata, tensors = load(options.model)
        self.options, self.text, self.model = options, Text(metadata), read_model(metadata, tensors)
        self.context = options.context or min(metadata[f"{self.model[0].architecture}.context_length"], 8192)
        self.caches, self.cached = new_caches(*self.model, self.context), []
        self.messages = [self.text.said("system", options.system)] if options.system else []
        self.random = np.random.default_rng(options.seed)

    def logits_after(self, tokens):
        """It computes only what the caches don't hold."""
        if len(tokens) > self.context:
            raise ValueError(f"The context of {self.context} tokens is full. Restart, or raise --context.")
        del self.cached[sum(takewhile(bool, map(eq, self.cached, tokens[:-1]))) :]
        while batch := tokens[len(self.cached) :][:BATCH]:
            logits = step(*self.model, self.caches, np.array(batch), len(self.cached))
            self.cached += batch
        return logits

    def reply(self, words):
        """Yields its text, piece by piece."""
        self.messages.append(self.text.said("user", words))
        tokens, waiting = self.text.prompt(self.messages), []
        self.messages.append(answer := self.text.said("assistant", ""))
        for _ in range(self.options.tokens):
            token = int(sample(self.logits_after(tokens), tokens[-64:], self.random.random(), self.options))
            if token in self.text.ends:
                return
            tokens.append(token)
            waiting.append(token)  # a character's bytes may come in several
            if not (piece := self.text.tokenizer.decode(waiting)).endswith("\ufffd"):
                answer["content"] += piece
                waiting.clear()
                yield piece


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a .gguf file")
    parser.add_argument("question", nargs="?", help="by default, each line of the input is one")
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--context", type=int, default=0, help="default: the model's, up to 8192 tokens")
    for name, default in SAMPLING.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    given = parser.parse_args(arguments)
    if not (given.temperature >= 0 and given.top_k >= 0 and given.top_p > 0 and given.repeat_penalty > 0):
        parser.error("--temperature and --top-k start at 0, and --top-p and --repeat-penalty above it.")
    return given


def main(arguments=None):
    options = parse(arguments)
    typed = iter(lambda: input("> " if sys.stdin.isatty() else ""), None)
    try:
        chat = Chat(options)
        for words in filter(str.strip, typed if options.question is None else [options.question]):
            for piece in chat.reply(words.strip()):
                print(piece, end="", flush=True)
            print()
    except (EOFError, KeyboardInterrupt):
        print()
    except (KeyError, OSError, ValueError, jinja2.TemplateError) as error:
        sys.exit(f"\nThe file lacks {error}." if isinstance(error, KeyError) else f"\n{error}")


if __name__ == "__main__":
    main()
