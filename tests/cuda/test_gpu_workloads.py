"""Each benchmark kernel assembles for NVIDIA, and agrees with NumPy in the interpreter and the emulator."""

import numpy as np
import pytest
from gpu_cases import (
    EMPTY,
    ODD,
    TINY,
    assert_assembles_cleanly,
    compile_for_all,
    with_constant_weights,
)

import differential
import lanewise as lw
import workloads
from cases import CASES, arguments_for, random, specs_for
from differential import interpreted
from lanewise.agreement import Reference, disagreement

TARGETS = ["sm_75", "sm_80", "sm_90", "sm_90a"]
REAL_SIZES = {
    "gemm": (2048, 2048, 256),
    "linear": (512, 2048, 256),
    "attention": (512, 512, 252),
    "conv2d": (440, 64, 504),
}
OTHER_TYPES = ("gemm_unsigned", "softmax_float16", "attention_bfloat16")  # each is assembled for one chip
assembled = set()  # several spellings give the same code


def some_target(name):
    return TARGETS[list(CASES).index(name) % len(TARGETS)]


def check(compiled, function, arguments, given=None):
    expected = Reference(function, arguments)
    assert disagreement(compiled.emulate(*given or arguments), expected) is None
    assert disagreement(interpreted(compiled, given or arguments, expected), expected) is None


@pytest.mark.parametrize("name", CASES)
def test_a_real_size_assembles_with_no_spills(name):
    arguments = arguments_for(name, REAL_SIZES.get(name.partition("_")[0], (256, 256, 4096)))
    specs = specs_for(name, [arguments])
    for target in [some_target(name)] if name in OTHER_TYPES else TARGETS[:3]:
        compiled = lw.jit(CASES[name][0]).compile(*specs, target=target)
        if (code := (target, compiled._listing("llvm"))) not in assembled:
            assert_assembles_cleanly(compiled.asm)
            assembled.add(code)


@pytest.mark.parametrize("name", CASES)
def test_with_exact_sizes_and_plain_weights(name):
    function, arguments = CASES[name][0], arguments_for(name, ODD)
    check(lw.jit(function).compile(*arguments, target=some_target(name)), function, arguments)


ROW_LENGTHS = [(2, 5, 64), (3, 5, 4160), (2, 5, 1031)]


@pytest.mark.parametrize(
    ("name", "target", "shapes"),
    [
        ("gemm_float16", "sm_90a", [*ROW_LENGTHS[:2], (70, 9, 32), (513, 9, 16)]),
        ("q4_gemv", "sm_80", [(1, 5, 64), (1, 5, 544), (1, 5, 532)]),
        ("softmax", "sm_90", ROW_LENGTHS),
        ("quantize_rows", "sm_75", ROW_LENGTHS),
        ("sum_abs_diff", "sm_80", [(1, 1, 16400)]),
    ],
)
def test_one_compilation_serves_every_shape(name, target, shapes):
    """The shapes reach rows that are aligned or not and short or long, and tiles of each height."""
    calls = [arguments_for(name, shape) for shape in [ODD, TINY, *EMPTY, *shapes]]
    compiled = compile_for_all(name, calls, target)
    for arguments in calls:
        check(compiled, CASES[name][0], arguments, with_constant_weights(name, arguments))


@pytest.mark.parametrize("seed", range(12, 24))
def test_a_random_kernel(seed):
    differential.check(seed, ["sm_61", *TARGETS][seed % 5])


def test_a_row_is_read_once_in_whole_vectors():
    compiled = lw.jit(workloads.softmax).compile(lw.Spec((1024, 4096), np.float32), target="sm_80")
    assert compiled.asm.count(".entry") == 1
    assert compiled.asm.count("ld.global") == compiled.asm.count("ld.global.nc.v") == 4
    assert compiled.asm.count("st.global") == compiled.asm.count("st.global.v") == 4
    assert "shfl.sync.bfly" in compiled.asm


def test_a_run_time_length_keeps_whole_vectors_where_it_can():
    compiled = lw.jit(workloads.softmax).compile(lw.Spec(("M", "N"), np.float32), target="sm_80")
    assert "4 elements at a time\n     only if N is a multiple of 4" in compiled.explain()


def test_every_height_shares_one_copy_of_the_weights():
    x, w = lw.Spec(("M", 128), np.float32), lw.Spec((128, 96), np.float32, constant=True)
    explanation = lw.jit(lambda x, w: x @ w).compile(x, w, target="sm_80").explain()
    assert explanation.count("pack an operand") == 1


def test_a_softmax_row_may_start_with_minus_infinity():
    x = random(np.random.default_rng(0), np.float32, 3, 600)
    x[:, :300], x[2, 400] = -np.inf, np.nan
    compiled = lw.jit(workloads.softmax).compile(x, target="sm_80")
    check(compiled, workloads.softmax, [x])
    assert not compiled.emulate(x)[:2, :300].any()


def test_softmaxs_exponential_loses_nothing_on_large_differences():
    x = np.linspace(-87, 0, 4096, dtype=np.float32)[None]
    compiled = lw.jit(lambda x: np.exp(x - x.max(-1, keepdims=True))).compile(x, target="sm_80")
    assert "ex2.approx.ftz.f32" in compiled.asm
    np.testing.assert_array_max_ulp(compiled.emulate(x), np.exp(x.astype(np.float64)).astype(np.float32), 1)


def test_an_index_out_of_range_raises():
    table, at = np.arange(5), np.array([1, 4])
    compiled = lw.jit(lambda table, at: table[at]).compile(table, at, target="sm_80")
    assert compiled.emulate(table, at).tolist() == [1, 4]
    with pytest.raises(IndexError):
        compiled.emulate(table, at + 1)
