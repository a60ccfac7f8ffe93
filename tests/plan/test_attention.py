"""Attention in any spelling is fused, shares keys among grouped heads, and skips what is masked."""

import random
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from differential import interpreted
from emulators import marks_for
from guarded import guarded
from lanewise.agreement import Reference, disagreement
from workloads import softmax

f32, GROUPS, SHARING, SIZE = np.float32, 2, 3, 8
rng = np.random.default_rng(0)


def causal(i, j):
    return j <= i


def masked(scores, rule=causal):
    """Of [..., tokens, keys], where the tokens are the last keys."""
    tokens, keys = scores.shape[-2:]
    return np.where(rule(np.arange(keys - tokens, keys)[:, None], np.arange(keys)), scores, -np.inf)


def grouped(q):
    return q.reshape(len(q), GROUPS, SHARING, SIZE)


def repeated(q, k, v, mask=masked):
    k, v = (np.repeat(each, SHARING, 1).astype(f32) for each in (k, v))
    return np.einsum("hts,shd->thd", softmax(mask(np.einsum("thd,shd->hts", q.astype(f32), k) / 4)), v)


def heads_first(q, k, v):
    return np.einsum("grts,sgd->tgrd", softmax(masked(np.einsum("tgrd,sgd->grts", grouped(q), k))), v)


def tokens_first(q, k, v):
    scores = masked(np.einsum("tgrd,sgd->tgrs", grouped(q), k).transpose(1, 2, 0, 3)).transpose(2, 0, 1, 3)
    return np.einsum("tgrs,sgd->tgrd", softmax(scores), v)


def by_matmul(q, k, v):
    scores = grouped(q).transpose(1, 2, 0, 3) @ k.transpose(1, 2, 0)[:, None]
    scores = np.where(np.tri(len(q), len(k), len(k) - len(q), dtype=bool), scores, -np.inf)
    return softmax(scores) @ v.swapaxes(0, 1)[:, None]


def heads_joined(q, k, v):
    scores = np.einsum("tgrd,sgd->grts", grouped(q), k).reshape(GROUPS * SHARING, len(q), len(k))
    return np.einsum("grts,sgd->gtrd", softmax(masked(scores)).reshape(GROUPS, SHARING, len(q), len(k)), v)


def normalised_afterwards(q, k, v):
    scores = masked(np.einsum("tgrd,sgd->grts", grouped(q), k)) * 0.5
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("grts,sgd->grtd", e, v) / e.sum(-1, keepdims=True)


def added(scores):
    tokens, keys = scores.shape[-2:]
    return scores + np.triu(np.full((tokens, keys), -np.inf, f32), keys - tokens + 1)


def under(mask):
    return lambda q, k, v: repeated(q, k, v, mask)


def by_rule(rule):
    return under(lambda scores: masked(scores, rule))


SPELLINGS = {
    **{
        each.__name__: each
        for each in [heads_first, tokens_first, by_matmul, heads_joined, normalised_afterwards]
    },
    "repeated": under(masked),
    "added": under(added),
    "sliding": by_rule(lambda i, j: (j <= i) & (i - j < 40)),
    "negated": by_rule(lambda i, j: ~((j > i) | (j < i - 17))),
    "twice": under(lambda scores: masked(masked(scores), lambda i, j: j > i - 33)),
    "ahead": by_rule(lambda i, j: j >= i),
    "some rows see nothing": by_rule(lambda i, j: j < i - 150),
}


def arguments(tokens, keys, dtype=f32):
    shapes = (tokens, GROUPS * SHARING, SIZE), *[(keys, GROUPS, SIZE)] * 2
    return [guarded(rng.standard_normal(shape).astype(dtype)) for shape in shapes]


def for_any_sizes(function, dtype=f32, **options):
    specs = lw.Spec(("T", GROUPS * SHARING, SIZE), dtype), *[lw.Spec(("S", GROUPS, SIZE), dtype)] * 2
    return lw.jit(function).compile(*specs, **options)


def assert_close(actual, function, given):
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual, function(*given), atol=1e-5, strict=True)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_fused_and_skips_what_it_masks(name):
    function, compiled = SPELLINGS[name], for_any_sizes(SPELLINGS[name])
    plan = compiled._listing("plan")
    (fused,) = re.findall(r"fusion group.*(?:\n {8}.*)*", plan)
    assert re.search(rf"keys \[(?s:.*){SHARING}\*T rows by(?s:.*){SHARING}\*T rows by {SIZE} columns", fused)
    assert "skipped" in compiled.explain()
    assert not re.search(r"scratch.*(S\*T|T\*S)", compiled._listing("loops"))
    for sizes in (1, 1), (1, 300), (2, 67), (70, 70), (131, 700), (0, 5):
        given = arguments(*sizes)
        assert_close(compiled(*given), function, given)
    given = arguments(
        37, 90
    )  # The interpreter's memory starts as NaN, so it shows a read of what was skipped.
    assert_close(interpreted(compiled, given, compiled(*given), workers=2), function, given)


@pytest.mark.parametrize("name", ["repeated", "sliding", "added", "ahead"])
@pytest.mark.parametrize("spoiled", [np.nan, np.inf])
def test_a_key_that_is_not_finite_reaches_the_rows_that_it_does_in_numpy(name, spoiled):
    q, k, v = arguments(120, 120)
    k[100, 0], q[7, 4] = spoiled, spoiled
    assert_close(lw.jit(SPELLINGS[name])(q, k, v), SPELLINGS[name], [q, k, v])


@pytest.mark.parametrize(
    "mask",
    [
        lambda scores: np.where(np.isinf(masked(scores * 0)), -1e9, scores).astype(f32),
        lambda scores: -masked(-scores) * (scores < 9) + 0,
        lambda scores: masked(scores, lambda i, j: (j <= i) | (j % 50 == 0)),
        lambda scores: np.maximum(masked(scores), -3),
    ],
    ids=["a finite filler", "inf", "a union", "a floor"],
)
def test_nothing_is_skipped_that_might_count(mask):
    given = arguments(70, 70)
    compiled = lw.jit(under(mask)).compile(*given)
    assert "skipped" not in compiled.explain()
    assert_close(compiled(*given), under(mask), given)


def test_positions_may_be_data():
    def attend(q, k, v, positions):
        return repeated(
            q, k, v, lambda scores: np.where(np.arange(len(k)) <= positions[:, None], scores, -np.inf)
        )

    positions = np.concatenate(
        [rng.integers(0, 30, 40), [-5, 2**63 - 1, -(2**63), 199], rng.integers(0, 200, 26)]
    )
    given = [*arguments(70, 200), positions]
    compiled = lw.jit(attend).compile(*given)
    assert "skipped" in compiled.explain()
    assert_close(compiled(*given), attend, given)


def test_one_token_reads_only_the_part_of_a_whole_cache_that_is_in_use():
    def decode(q, k, v, position):
        return repeated(
            q, k, v, lambda scores: masked(scores, lambda _, j: (j <= position) & (j > position - 50))
        )

    given = arguments(1, 4000)
    compiled = lw.jit(decode).compile(*given, lw.Spec((), int))
    assert "< 4000]" not in compiled._listing("plan")
    for position in 0, 49, 50, 2000, 3999, 4020, 9000:
        assert_close(compiled(*given, position), decode, [*given, position])


def test_decoding_takes_a_groups_heads_together_and_packs_nothing():
    def attend(q, k, v):
        return np.einsum(
            "grts,sgd->tgrd", softmax(np.einsum("tgrd,sgd->grts", q, k.astype(f32))), v.astype(f32)
        )

    specs = lw.Spec(("T", GROUPS, SHARING, 64), f32), *[lw.Spec(("S", GROUPS, 64), np.float16)] * 2
    plan = lw.jit(attend).compile(*specs, target="znver4")._listing("plan")
    single = "".join(re.findall(r"if min.*(?:\n {8}.*)*", plan))
    assert single.count(f"unroll({SHARING})") >= 2
    assert "contraction" not in single


def in_bfloat16(q, k, v):
    scores = masked(
        np.einsum("thd,shd->hts", q.astype(f32), np.repeat(k, SHARING, 1).astype(f32)) / 8,
        lambda i, j: (j <= i) & (j > i - 99),
    )
    shares = softmax(scores).astype(bfloat16).astype(f32)
    return np.einsum("hts,shd->thd", shares, np.repeat(v, SHARING, 1).astype(f32))


@pytest.mark.parametrize(
    ("target", "uses"),
    [
        pytest.param(target, uses, marks=marks_for(target))
        for target, uses in [
            ("graniterapids", "tdpbf16ps"),
            ("neoverse-v1", "bfmmla"),
            ("apple-m4", "bfmopa"),
        ]
    ],
)
def test_a_mask_is_skipped_on_matrix_instructions_too(target, uses):
    given = [
        rng.standard_normal(shape).astype(bfloat16) for shape in [(150, 3, 64), (333, 1, 64), (333, 1, 64)]
    ]
    compiled = lw.jit(in_bfloat16).compile(*given, target=target)
    assert compiled.explain().count(f"instruction: {uses}") == 2
    assert "skipped" in compiled.explain()
    assert disagreement(compiled.emulate(*given, vector_bits=256), Reference(in_bfloat16, given)) is None


def random_rule(pick, depth=2):
    if depth and pick.random() < 0.6:
        left, right = random_rule(pick, depth - 1), random_rule(pick, depth - 1)
        return pick.choice([f"({left} & {right})", f"({left} & {right})", f"({left} | {right})", f"~{left}"])
    row = pick.choice(["i", "i", "i", "2 * i", "i // 16 * 16", "90 - i", "0 * i"])
    key, shift = pick.choice(["j", "j", "j", "j // 8 * 8", "2 * j"]), pick.randint(-40, 40)
    sides = pick.choice(
        [(key, f"{row} + {shift}"), (f"{row} - {key}", shift), (f"{key} - {shift}", f"({row})")]
    )
    return f"({sides[0]} {pick.choice(['<', '<=', '>', '>=', '==', '!='])} {sides[1]})"


@pytest.mark.parametrize("seed", range(6))
def test_random_masks(seed):
    pick = random.Random(seed)
    rule, fill = random_rule(pick), pick.choice([-np.inf, -np.inf, -np.inf, -1e9])
    sees, is_added = eval(f"lambda i, j: {rule}"), pick.random() < 0.3

    def mask(scores):
        tokens, keys = scores.shape[-2:]
        is_seen = sees(np.arange(keys - tokens, keys)[:, None], np.arange(keys))
        return (
            scores + np.where(is_seen, f32(0), f32(-np.inf)) if is_added else np.where(is_seen, scores, fill)
        )

    dtype = pick.choice([f32, np.float16])
    compiled = for_any_sizes(function := under(mask), dtype)
    for tokens in 1, pick.randint(2, 30), pick.randint(31, 200):
        given = arguments(tokens, tokens + pick.choice([0, pick.randint(1, 200)]), dtype)
        assert_close(compiled(*given), function, given)
