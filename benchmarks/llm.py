"""Times examples/llama.py against llama.cpp on one file. `make bench-llm` builds that, and runs this."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import gguf
import numpy as np

import get_model
import lanewise as lw
import llama
from lanewise.gguf import load
from lanewise.roofline.limits import passes_over, read_loop
from llama_peer import BATCH, Peer, quantised
from scoreboard.host import host_name
from scoreboard.report import Line, table

KINDS, THREADS, DEPTHS = ("Q4_0", "Q8_0", "Q4_K_M"), (1, 2), (512, 2048)
CONTEXT = 2304
DECODING_GOAL, ENOUGH_OF_A_READ, PERPLEXITY_GAP = 1.15, 0.85, 0.01
FIRST_TOKEN_SECONDS, PYTHON_MB = {"cold": 8, "warm": 1}, 120
LARGE = {
    "layers": 2,
    "width": 4096,
    "hidden": 14336,
    "heads": 32,
    "kv_heads": 8,
}  # but for its layers, Llama 3 8B

Step = Callable[[np.ndarray, int], np.ndarray]


def small_model() -> Path:
    return get_model.gguf_path(f"{get_model.DEFAULT}:F16")


def large_model() -> Path:
    """Random weights, and the small model's vocabulary."""
    path = small_model().parents[2] / "random" / "F16.gguf"
    if path.exists():
        return path
    (layers, width, hidden, heads, kv_heads), rng = LARGE.values(), np.random.default_rng(0)
    small, writer = load(small_model()).metadata, gguf.GGUFWriter(None, "llama")
    sizes = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
    }
    get_model.add_sizes(
        writer,
        sizes | {"num_key_value_heads": kv_heads, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5},
    )
    for key, value in small.items():
        if key.startswith("tokenizer."):
            {str: writer.add_string, int: writer.add_uint32, list: writer.add_array}[type(value)](key, value)
    keys = width // heads * kv_heads
    shapes = {
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
    }
    shapes |= {
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
        "attn_norm": (width,),
        "ffn_norm": (width,),
    }
    named = {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()}
    for name, shape in (
        named | {"token_embd": (len(small["tokenizer.ggml.tokens"]), width), "output_norm": (width,)}
    ).items():
        weights = (
            (rng.standard_normal(shape, np.float32) / shape[-1] ** 0.5).astype(np.float16)
            if shape[1:]
            else np.ones(shape, np.float32)
        )
        writer.add_tensor(f"{name}.weight", weights)
    get_model.write(writer, path)
    return path


MODELS = {"SmolLM2-135M": small_model, "8B shapes": large_model}


def least_times(rounds: int, *calls: Callable[[], object]) -> list[float]:
    """They take turns."""
    times = np.empty((rounds, len(calls)))
    for turn, place in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[place]()
        times[turn, place] = time.perf_counter() - start
    return list(times.min(0))


def prefill(step: Step, tokens: np.ndarray) -> np.ndarray:
    return [step(tokens[start : start + BATCH], start) for start in range(0, len(tokens), BATCH)][-1]


def speed_lines(name: str, path: Path, threads: int, rounds: int) -> Iterator[Line]:
    metadata, tensors = load(path)
    model, peer = llama.read_model(metadata, tensors), Peer(path, threads, CONTEXT)
    caches = llama.new_caches(*model, CONTEXT)
    steps = partial(lw.jit(llama.step.py_func, threads=threads), *model, caches), peer.step
    tokens = np.random.default_rng(0).integers(100, 20_000, CONTEXT)
    for step in steps:  # as a chat begins
        step(tokens[:30], 0), step(tokens[:1], 30), step(tokens[:1], 31)
    goal = 2 if "amx-int8" in lw.Target.host().features else 3
    for depth in DEPTHS:
        cells = {"Model": name, "Threads": str(threads)}
        ours, theirs = least_times(
            max(rounds * DEPTHS[0] // depth, 1), *(partial(prefill, step, tokens[:depth]) for step in steps)
        )
        yield Line(
            cells | _rates(f"prefill of {depth}", depth / ours, depth / theirs, goal), theirs / ours >= goal
        )
        decoding = [partial(step, tokens[depth : depth + 1], depth) for step in steps]
        if np.corrcoef([decode() for decode in decoding])[0, 1] < 0.98:
            yield Line.failure(cells)
        size = (
            sum(each.nbytes for each in tensors.values())
            + sum(map(np.size, sum(caches, ()))) * 2 * depth // CONTEXT
        )
        ours, theirs, reading = least_times(10 * rounds, *decoding, plain_read(size, threads))
        share = {"Of a plain read": f"{reading / ours:.0%}"}
        holds = theirs / ours >= DECODING_GOAL or reading / ours >= ENOUGH_OF_A_READ
        yield Line(cells | _rates(f"decoding at {depth}", 1 / ours, 1 / theirs, DECODING_GOAL) | share, holds)
    peer.close()


def _rates(work: str, ours: float, theirs: float, goal: float) -> dict[str, str]:
    rates = {"lanewise, tokens/s": f"{ours:.0f}", "llama.cpp": f"{theirs:.0f}"}
    return {
        "Work": work,
        **rates,
        "Ratio": f"{ours / theirs:.2f}",
        "To reach": str(goal),
        "Of a plain read": "",
    }


def plain_read(size: int, threads: int) -> Callable[[], object]:
    parts = np.ones((threads, size // threads), np.uint8)
    assert passes_over(parts[:1]) == 1
    loops, pool = [read_loop(lw.Target.host(), [part]) for part in parts], ThreadPoolExecutor(threads)
    return lambda: list(pool.map(lambda loop: loop(), loops))


def perplexity_line(name: str, path: Path) -> Line:
    """Of this project's manual, in pieces of one batch."""
    metadata, tensors = load(path)
    model, peer = llama.read_model(metadata, tensors), Peer(path, 2, BATCH)
    text = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    pieces = np.reshape(llama.Text(metadata).encode(text)[: 4 * BATCH], (4, BATCH))

    @lw.jit
    def every(config, weights, caches, tokens):
        return llama.logits_of(config, weights, llama.hidden_states(config, weights, caches, tokens, 0))

    def perplexity(logits_for: Callable[[np.ndarray], np.ndarray]) -> float:
        shares = [
            llama.softmax(logits_for(tokens)[:-1])[np.arange(BATCH - 1), tokens[1:]] for tokens in pieces
        ]
        return float(np.exp(-np.log(shares).mean()))

    ours = perplexity(partial(every, *model, llama.new_caches(*model, BATCH)))
    theirs = perplexity(partial(peer.step, start=0, every=True))
    peer.close()
    cells = {
        "Model": name,
        "lanewise": f"{ours:.2f}",
        "llama.cpp": f"{theirs:.2f}",
        "Gap": f"{ours / theirs - 1:+.2%}",
    }
    return Line(cells, abs(ours / theirs - 1) <= PERPLEXITY_GAP)


OURS = """
import llama
chat = llama.Chat(llama.parse([sys.argv[1], "--tokens=40", "--context={context}", "--temperature=0"]))
for _ in chat.reply("Tell me a long story."): print(time.time())
"""
THEIRS = """
import numpy as np, llama_peer
before = peak()
peer = llama_peer.Peer(pathlib.Path(sys.argv[1]), 2, {context})
for start in [0, *range(40, 80)]: peer.step(np.arange(1 if start else 40), start)
print(-before)
"""
AROUND = """
import pathlib, sys, time
def peak(): return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024
%s
print(peak())
"""


def start_lines(name: str, path: Path) -> Iterator[Line]:
    """llama.cpp's memory leaves out the Python round it."""

    def run(code: str, cache: str) -> list[float]:
        command = [sys.executable, "-c", AROUND % code.format(context=CONTEXT), path]
        return list(
            map(
                float,
                subprocess.check_output(command, env=os.environ | {"LANEWISE_CACHE_DIR": cache}).split(),
            )
        )

    with tempfile.TemporaryDirectory() as cache:
        theirs = sum(run(THEIRS, cache))
        for state, goal in FIRST_TOKEN_SECONDS.items():
            start = time.time()
            *times, memory = run(OURS, cache)
            first, second, *later = np.diff([start, *times])
            most = 1.1 * theirs + PYTHON_MB
            cells = {
                "Model": name,
                "Cache": state,
                "First token": f"{first:.1f} s",
                "To reach": f"{goal} s",
                "Second": f"{second:.2f} s",
            }
            cells |= {
                "Longest later": f"{max(later):.2f} s",
                "Peak memory": f"{memory:.0f} MB",
                "Allowed": f"{most:.0f} MB",
            }
            yield Line(cells, first <= goal and memory <= most)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="words that a row's name must all have, as in: smol q4_0 speed"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options, sections = parser.parse_args(), dict[str, list[Line]]()
    for (model, source), kind in product(MODELS.items(), KINDS):
        name = f"{model} {kind}"
        jobs = {
            f"speed {count}t": partial(speed_lines, threads=count, rounds=options.rounds) for count in THREADS
        }
        if source is small_model:
            jobs |= {"perplexity": lambda *job: [perplexity_line(*job)], "start": start_lines}
        for label, job in jobs.items():
            if all(word.lower() in f"{name} {label}".lower() for word in options.only):
                for line in job(name, quantised(source(), kind)):
                    print("; ".join(line.cells.values()), flush=True)
                    sections.setdefault(label.split()[0], []).append(line)
    print(f"\n{host_name()}. Timed in turns, by the least time.", *map(table, sections.values()), sep="\n\n")
    return int(not sections or any(line.failed for lines in sections.values() for line in lines))


if __name__ == "__main__":
    sys.exit(main())
