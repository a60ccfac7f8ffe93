"""A whole block-quantised language model in plain NumPy: a tree of weights, and caches that it writes."""

import re
from functools import partial

import numpy as np
import pytest

import lanewise as lw
from api.calling import python_frames_in
from cases import random
from workloads import Q4_0, nibbles, rms_norm, softmax

f32 = np.float32
WIDTH, HIDDEN, HEADS, KV_HEADS, WORDS, CONTEXT, LAYERS = 128, 96, 4, 2, 211, 40, 3
SIDE = WIDTH // HEADS


def project(x, w):
    blocks = x.reshape(len(x), -1, 32)
    step = np.maximum(np.abs(blocks).max(-1), 1e-12) / 127
    levels = np.rint(blocks / step[..., None]).astype(np.int8)
    dots = np.einsum("mbj,nbj->mnb", levels.astype(np.int32), nibbles(w))
    return (dots.astype(f32) * step[:, None] * w["d"]).sum(-1)


def rotated(x, places):
    x = x.reshape(len(x), -1, SIDE)
    angles = (places[:, None, None] * 1e4 ** (np.arange(SIDE // 2) / -SIDE)).astype(f32)
    even, odd, turned = x[..., ::2], x[..., 1::2], np.empty_like(x)
    turned[..., ::2] = even * np.cos(angles) - odd * np.sin(angles)
    turned[..., 1::2] = even * np.sin(angles) + odd * np.cos(angles)
    return turned


def attend(x, layer, keys, values, start):
    stop = start + len(x)
    places = np.arange(start, stop)
    keys[start:stop] = rotated(project(x, layer["k"]), places)
    values[start:stop] = project(x, layer["v"]).reshape(len(x), KV_HEADS, SIDE)
    k, v = (np.repeat(each[:stop], HEADS // KV_HEADS, axis=1).astype(f32) for each in (keys, values))
    scores = np.einsum("thd,shd->hts", rotated(project(x, layer["q"]), places), k) / SIDE**0.5
    weights = softmax(np.where(np.arange(stop) <= places[:, None], scores, -np.inf))
    return project(np.einsum("hts,shd->thd", weights, v).reshape(x.shape), layer["out"])


def logits_after(model, tokens, caches, start):
    rows = model["words"][tokens]
    x = (nibbles(rows).astype(f32) * rows["d"][..., None]).reshape(len(tokens), WIDTH)
    for layer, (keys, values) in zip(model["layers"], caches, strict=True):
        x = x + attend(rms_norm(x, layer["gain"]), layer, keys, values, start)
        x = x + project(np.maximum(project(rms_norm(x, layer["gain"]), layer["up"]), 0), layer["down"])
    return project(x[-1:], model["words"])[0]


def new_model(wrap):
    rng = np.random.default_rng(0)

    def weights(rows, columns):
        w = random(rng, Q4_0, rows, columns // 32)
        w["d"] /= 5 * columns**0.5
        return wrap(w)

    shapes = dict.fromkeys(["q", "out"], (WIDTH, WIDTH)) | dict.fromkeys("kv", (KV_HEADS * SIDE, WIDTH))
    shapes |= {"up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}
    layers = [
        {"gain": wrap(1 + random(rng, f32, WIDTH) / 8)} | {name: weights(*at) for name, at in shapes.items()}
        for _ in range(LAYERS)
    ]
    return {"words": weights(WORDS, WIDTH), "layers": layers}


def new_caches():
    """NaN shows a read past the end."""
    return [[np.full((CONTEXT, KV_HEADS, SIDE), np.nan, np.float16) for _ in "kv"] for _ in range(LAYERS)]


def assert_near(found, wanted):
    """A sum in another order may move an activation to its next level."""
    np.testing.assert_allclose(found, wanted, rtol=0, atol=np.nanmax(np.abs(wanted)) / 40)


@pytest.fixture(scope="module")
def decoded():
    """The kernel after a prompt and twenty tokens, and the Python functions that its last call ran."""
    kernel, model, plain = lw.jit(logits_after), new_model(lw.constant), new_model(np.asarray)
    caches, expected, tokens, start = new_caches(), new_caches(), np.array([5, 200, 17, 17, 90]), 0
    for _ in range(21):
        call = partial(kernel, model, tokens, caches, start)
        frames, logits = python_frames_in(call) if start > 20 else (None, call())
        assert_near(logits, logits_after(plain, tokens, expected, start))
        assert_near(caches, expected)
        tokens, start = np.argsort(logits)[-1 - start % 3 :][:1].copy(), start + len(tokens)
    return kernel, frames


def test_decoding_compiles_once_and_is_one_native_call(decoded):
    kernel, frames = decoded
    assert len(kernel._specialisations) == 1
    assert frames == []


def test_decoding_uses_dot_instructions_and_copies_no_cache(decoded):
    build = decoded[0]._specialisations[0].build
    said = build.explanation.partition("At each call")[2]
    assert not build.misses
    assert "4 bits an element" in said
    assert "written in place" in said
    assert "slow:" not in said
    # No loop that stores runs over both the positions and a head's elements.
    loops = re.findall(r"for \[(.*?)\]", build.listing("plan"))
    assert any("n1" in axes for axes in loops)
    assert not any("n1" in axes and re.search(rf"< {SIDE}\b", axes) for axes in loops)
