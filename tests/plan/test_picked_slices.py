"""A slice of a constant that is picked at run time keeps its packing."""

import numpy as np
import pytest

import lanewise as lw
import unforeseen
import workloads
from cases import CASES, random
from differential import interpreted
from emulators import marks_for
from guarded import guarded
from lanewise.agreement import Reference, disagreement
from lanewise.ir.walk import nodes, reads
from lanewise.plan.stages import expressions_of
from scoreboard.unforeseen_inputs import INPUTS

rng = np.random.default_rng(0)
f32 = np.float32
INT = lw.Spec("i", np.float64)


def constant(array):
    """Between guard pages, so that packing a slice too many is fatal."""
    array = guarded(array)
    array.flags.writeable = False
    return lw.constant(array)


def by_length(function, at):
    return lambda *arrays: function(*arrays[:at], len(arrays[at]), *arrays[at + 1 :])


def checked(function, *calls, target="native", specs=None, interpreting=False):
    """What `explain` says of each call, once the values are right. An int becomes a run-time size."""
    if places := [at for at, each in enumerate(calls[0]) if isinstance(each, int)]:
        function, (at,) = by_length(function, *places), places
        calls = [(*call[:at], np.zeros(call[at]), *call[at + 1 :]) for call in calls]
        specs = specs or (*calls[0][:at], INT, *calls[0][at + 1 :])
    compiled = lw.jit(function)._forcing(schedule="*: microkernel").compile(*specs or calls[0], target=target)
    for call in calls:
        expected = Reference(function, [np.asarray(a) if hasattr(a, "shape") else a for a in call])
        result = compiled(*call) if target == "native" else compiled.emulate(*call, vector_bits=256)
        assert disagreement(result, expected) is None
        if interpreting:
            assert disagreement(interpreted(compiled, call, expected, workers=2), expected) is None
    return compiled


def each_call(compiled):
    return compiled.explain().partition("At each call")[2]


def assert_packed_once(compiled, slices):
    assert f"picked: one of {slices} packed slices" in each_call(compiled)
    assert "at each call" not in each_call(compiled)
    assert "lw.constant" not in each_call(compiled)
    plans = [part.plan for part in compiled._specialisation.build.parts]
    run = nodes(*(expr for plan in plans for stage in plan.run for expr in expressions_of(stage)))
    summed = reads(*(part for part in run if part.binds))
    assert not any(read.buffer.constant and read.buffer.size is None for read in summed)


FORMS = {
    unforeseen.q4_k_gemv: (21, 512),
    unforeseen.q6_k_gemv: (21, 512),
    unforeseen.q3_k_gemv: (21, 256),
    unforeseen.q5_0_gemv: (21, 96),
    unforeseen.mxfp4_gemv: (21, 96),
    unforeseen.nvfp4_gemv: (21, 192),
    unforeseen.iq4_nl_gemv: (21, 96),
    unforeseen.nf4_gemv: (21, 128),
    unforeseen.gptq_gemv: (21, 256),
    unforeseen.two_bit_gemv: (21, 100),
    unforeseen.q4_prefill: (7, 21, 96),
    unforeseen.weight_only_gemv: (21, 70),
    unforeseen.requantized_linear: (7, 21, 70),
    unforeseen.fp8_linear: (3, 21, 70),
}


def layouts(compiled):
    return [line.strip() for line in each_call(compiled).splitlines() if "layout:" in line]


@pytest.mark.parametrize("by", [int, np.int32], ids=["a size", "data"])
@pytest.mark.parametrize("kernel", FORMS, ids=lambda kernel: kernel.__name__)
def test_each_form_has_the_instruction_and_layout_of_a_lone_matrix(kernel, by):
    inputs = INPUTS[kernel]
    versions = list(zip(*(inputs.make(*FORMS[kernel]) for _ in range(3)), strict=True))
    stacks = [constant(np.stack(a)) if at in inputs.weights else a[0] for at, a in enumerate(versions)]

    def picking(i, *arrays):
        return kernel(*(a[i] if at in inputs.weights else a for at, a in enumerate(arrays)))

    compiled = checked(picking, *((by(i), *stacks) for i in (2, 0, 1)))
    alone = lw.jit(kernel).compile(
        *(lw.constant(a[0]) if at in inputs.weights else a[0] for at, a in enumerate(versions))
    )
    assert_packed_once(compiled, 3)
    assert compiled._instructions == alone._instructions
    assert layouts(compiled) == layouts(alone)


@pytest.mark.parametrize(
    ("target", "name", "instruction"),
    [
        ("x86-64-v3", "gemm", "vpmaddwd"),
        ("znver4", "gemm", "vpdpbusd"),
        ("znver4", "gemm_bfloat16", "vdpbf16ps"),
        ("neoverse-n1", "gemm_zero_point", "sdot"),
        ("neoverse-v1", "gemm", "smmla"),
        ("a64fx", "gemm_float16", "fmla"),
        pytest.param("apple-m4", "gemm_zero_point", "usmopa", marks=marks_for("apple-m4")),
    ],
)
def test_corrections_are_packed_for_each_slice_too(target, name, instruction):
    kernel, make, _ = CASES[name]
    *others, w = make(rng, 40, 37, 48)
    w = constant(random(rng, w.dtype, 3, *w.shape))
    compiled = checked(lambda w, i, *rest: kernel(*rest, w[i]), (w, np.int8(-1), *others), target=target)
    assert_packed_once(compiled, 3)
    assert any(instruction in each for each in compiled._instructions)


SPELLINGS = {
    "the middle axis": (lambda x, w, i: x @ w[:, i].T, (20, 5, 24), range(5), 5),
    "the last axis": (lambda x, w, i: x @ w[..., i], (24, 20, 5), range(5), 5),
    "from the end": (lambda x, w, i: x @ w[-1 - i].T, (5, 20, 24), range(5), 5),
    "reversed": (lambda x, w, i: x @ w[::-1][i].T, (5, 20, 24), range(5), 5),
    "odd ones": (lambda x, w, i: x @ w[2 * i + 1].T, (5, 20, 24), range(2), 2),
    "a remainder": (lambda x, w, i: x @ w[i % 5].T, (5, 20, 24), (3, 7, 14), 5),
    "two indices": (lambda x, w, i: x @ w[i // 3, i % 3].T, (2, 3, 20, 24), range(6), 6),
    "a reshape": (lambda x, w, i: x @ w.reshape(5, 20, 24)[i].T, (100, 24), range(5), 5),
    "a run of rows": (lambda x, w, i: x @ w[20 * i : 20 * i + 20].T, (110, 24), range(5), 5),
    "part of each": (lambda x, w, i: x @ w[i, 3:-2, 1:25].T, (5, 20, 30), range(5), 5),
    "rearranged": (lambda x, w, i: x @ np.vstack([w[i, 7:], w[i, :7]]).T, (5, 20, 24), range(5), 5),
    "padded": (lambda x, w, i: x @ np.pad(w[i], [(1, 2), (2, 2)]).T, (5, 20, 20), range(5), 5),
    "heads": (lambda x, w, i: x @ w[i], (5, 2, 24, 20), range(5), 5),
    "joined groups": (lambda x, w, i: np.einsum("mk,hnk->mhn", x, w[i]), (5, 4, 6, 24), range(5), 5),
    "converted first": (lambda x, w, i: x @ (w * 3).T[..., i], (5, 20, 24), range(5), 5),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    function, shape, picks, slices = SPELLINGS[name]
    x, w = random(rng, f32, 5, 24), constant(random(rng, f32, *shape))
    assert_packed_once(checked(function, *((x, w, i) for i in picks)), slices)


def linear(x, w):
    dots = np.einsum("...bj,...nbj->...nb", x["qs"].astype(np.int32), workloads.nibbles(w))
    return (dots.astype(f32) * x["d"][..., None, :] * w["d"]).sum(-1)


ROUTINGS = {
    "one token": (lambda x, w, ids: w[ids[0]] @ x[0, 0], f32),
    "each token": (lambda x, w, ids: np.einsum("tk,tsnk->tsn", x[:, 0], w[ids]), f32),
    "each slot": (lambda x, w, ids: (w[ids] @ x[..., None])[..., 0], f32),
    "many rows": (lambda x, w, ids: x[:, 0] @ w[ids[0]].mT, f32),
    "summed": (lambda x, w, ids: np.einsum("tsk,tsnk->tn", x, w[ids]), f32),
    "summed rows": (lambda x, w, ids: np.einsum("tsk,snk->tn", x, w[ids[0]]), f32),
    "gated": (lambda x, w, ids: (np.einsum("tsk,tsnk->tsn", x, w[ids]) * x[..., :1]).sum(1), f32),
    "the best": (lambda x, w, ids: w[x[0, 0, :5].argmax()] @ x[0, 0], f32),
    "bytes": (lambda x, w, ids: np.einsum("tsk,tsnk->tsn", x, w[ids], dtype=np.int32), np.int8),
    "blocks": (lambda x, w, ids: linear(x[:, :1], w[ids]), workloads.Q4_0),
    "gated blocks": (lambda x, w, ids: (linear(x, w[ids]) * x["d"][..., :1]).sum(1), workloads.Q4_0),
    "summed blocks": (lambda x, w, ids: linear(x, w[ids]).sum(1), workloads.Q4_0),
}


@pytest.mark.parametrize("name", ROUTINGS)
def test_data_picks_for_each_token_of_any_number(name):
    function, dtype = ROUTINGS[name]
    depth, of_x = (3, workloads.Q8_0) if dtype is workloads.Q4_0 else (24, dtype)
    w = constant(random(rng, dtype, 5, 20, depth))
    calls = [(random(rng, of_x, count, 2, depth), w, rng.integers(-5, 5, (count, 2))) for count in (1, 2, 11)]
    specs = lw.Spec(("T", 2, depth), of_x), w, lw.Spec(("T", 2), np.int64)
    assert_packed_once(checked(function, *calls, specs=specs, interpreting=True), 5)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("native", f32), ("native", np.int8), ("neoverse-v1", np.int8), ("a64fx", f32)],
)
def test_tokens_that_share_an_expert_are_multiplied_together(target, dtype):
    def experts(x, w, bias, ids):
        return np.einsum("tk,tsnk->tsn", x, w[ids], dtype=bias.dtype) + bias[ids]

    w, bias = constant(random(rng, dtype, 4, 64, 16)), random(rng, f32 if dtype is f32 else np.int32, 4, 64)
    x = guarded(random(rng, dtype, 150, 16))
    routes = rng.integers(0, 4, (150, 2)), np.full((150, 2), 2), rng.integers(0, 40, (150, 2)) // 39 * 3
    compiled = checked(experts, *((x, w, bias, ids) for ids in routes), target=target)
    assert_packed_once(compiled, 4)
    assert "taken together" in each_call(compiled)


def test_a_stack_of_any_size():
    def picking(x, w, i):
        return unforeseen.q4_prefill(x, w[i])

    specs = lw.Spec(("M", "B"), workloads.Q8_0), lw.Spec(("E", "N", "B"), workloads.Q4_0, constant=True), INT
    calls = [
        (random(rng, workloads.Q8_0, m, b), constant(random(rng, workloads.Q4_0, e, n, b)), e - 1)
        for m, e, n, b in [(1, 1, 1, 1), (7, 4, 21, 3), (2, 3, 0, 2), (2, 3, 5, 0), (0, 2, 5, 1)]
    ]
    assert "packed slices" in each_call(checked(picking, *calls, specs=specs, interpreting=True))


def test_a_stack_of_one():
    x, w = random(rng, np.int8, 5, 32), constant(random(rng, np.int8, 1, 20, 32))
    checked(
        lambda x, w, i: workloads.gemm(x, w[i]), (x, w, np.int32(0)), (x, w, np.int32(-1)), target="znver4"
    )


def test_a_chain_picks_both_of_its_matrices():
    x, up, down = (random(rng, f32, *shape) for shape in [(40, 8), (3, 160, 8), (3, 8, 160)])
    compiled = checked(
        lambda x, w, down, i: np.tanh(x @ w[i].T) @ down[i].T, (x, constant(up), constant(down), np.int64(2))
    )
    assert "fusion group, " in compiled._listing("plan")
    assert_packed_once(compiled, 3)


def test_each_stack_is_packed_once_however_often_it_is_used():
    def chosen(x, w, other, ids):
        first, second = (unforeseen.q4_prefill(x, w[ids[slot]]) for slot in (0, 1))
        return first * np.abs(second) - unforeseen.q4_prefill(x, other[ids[0]])

    w, other = (constant(random(rng, workloads.Q4_0, 3, 20, 2)) for _ in range(2))
    compiled = checked(chosen, (random(rng, workloads.Q8_0, 5, 2), w, other, np.array([2, 1])))
    assert_packed_once(compiled, 3)
    assert compiled.explain().count("pack the columns") == 2


def through_layers(x, w, ends):
    for layer in range(ends[10]):
        x = np.tanh(x @ w[layer].T)
    return x


def through_all(x, w, ends):
    for matrix in w:
        x = np.tanh(x @ matrix.T)
    return x


def by_runs_of_rows(x, w, ends):
    y, start = np.zeros_like(x), 0
    for expert in range(len(w)):
        y[start : ends[expert]] = x[start : ends[expert]] @ w[expert].T
        start = ends[expert]
    return y


@pytest.mark.parametrize("function", [through_layers, through_all, by_runs_of_rows])
def test_a_loops_counter_picks(function):
    x, w = random(rng, f32, 30, 32), constant(random(rng, f32, 40, 32, 32) / 8)
    ends = np.minimum(np.arange(40) ** 2 // 9, 30)
    compiled = lw.jit(function).compile(x, w, ends)
    np.testing.assert_allclose(compiled(x, w, ends), function(x, np.asarray(w), ends), rtol=1e-4, atol=1e-6)
    assert_packed_once(compiled, 40)
    assert compiled.explain().count("pack the columns") == 1
    assert any("fm" in name for name in compiled._instructions)


def test_a_python_int_picks_from_either_end():
    def picking(x, w, i):
        return unforeseen.q4_prefill(x, w[i])

    x, w = random(rng, workloads.Q8_0, 3, 2), constant(random(rng, workloads.Q4_0, 3, 20, 2))
    kernel = lw.jit(picking)
    compiled = kernel.compile(x, w, lw.Spec((), int))
    for i in 0, 1, 2, -1, -3:
        expected = Reference(picking, [x, np.asarray(w), i])
        assert disagreement(kernel(x, w, i), expected) is None
        assert disagreement(compiled(x, w, i % 3), expected) is None  # compiled for an index from the start
    assert_packed_once(compiled, 3)
    assert all("one of 3 packed slices" in each.build.explanation for each in kernel._specialisations[1:])


def test_an_index_out_of_bounds_is_an_error():
    kernel, x, w = lw.jit(lambda x, w, i: x @ w[i]), random(rng, f32, 8), constant(random(rng, f32, 3, 8, 8))
    for kind in int, np.int64:
        for i in range(-3, 3):
            np.testing.assert_allclose(kernel(x, w, kind(i)), x @ w[i], atol=1e-5)
        for i in 3, -4:
            with pytest.raises(IndexError):
                kernel(x, w, kind(i))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, i: x @ w[0, i : i + 16].T,
        lambda x, w, i: x @ (w[0] * w[1, 0, i]).T,
        lambda x, w, i: x @ (w[i] + w[i // 2]).T,
    ],
    ids=["overlapping", "shared weights", "two slices"],
)
def test_what_would_outgrow_the_constant_is_packed_at_each_call_and_says_why(function):
    x, w = random(rng, f32, 20, 24), constant(random(rng, f32, 5, 40, 24))
    said = each_call(checked(function, (x, w, 4), (x, w, 1)))
    assert "Only whole slices of a stack" in said
    assert "lw.constant" not in said


def dequantised(w):
    return (workloads.nibbles(w).astype(f32) * w["d"][..., None]).reshape(*w.shape[:-1], -1)


LOOK_UPS = {
    "embedding": lambda x, w, ids: dequantised(w[ids]),
    "decoded first": lambda x, w, ids: dequantised(w)[ids],
    "normalised": lambda x, w, ids: workloads.rms_norm(dequantised(w[ids]), x[0]),
    "by a vector": lambda x, w, ids: dequantised(w[ids]) @ x[0],
    "by a matrix": lambda x, w, ids: dequantised(w[ids]) @ x.T,
    "as columns": lambda x, w, ids: x @ dequantised(w[ids]).T,
}


@pytest.mark.parametrize("name", LOOK_UPS)
def test_rows_that_are_looked_up_leave_the_table_alone(name):
    x, w = constant(random(rng, f32, 20, 64)), constant(random(rng, workloads.Q4_0, 1009, 2))
    compiled = checked(LOOK_UPS[name], (x, w, rng.integers(0, 1009, 17)))
    assert "w." not in compiled._listing("plan").partition("\nrun:")[0].partition("prepare:")[2]
    assert "< 1009]" not in compiled._listing("plan")
    assert "lw.constant" not in compiled.explain()
