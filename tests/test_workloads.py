"""Each benchmark kernel agrees with NumPy on each CPU target, at odd, tiny, empty and large shapes."""

import pytest

import lanewise as lw
from arm_code import sve_outside_streaming, unknown_instructions
from cases import ARM, CASES, X86, arguments_for, specs_for
from emulators import marks_for
from guarded import guarded
from lanewise.agreement import Reference, disagreement

ODD, TINY, LARGE = (13, 37, 70), (1, 1, 1), (200, 300, 1100)
EMPTY = [(0, 5, 8), (3, 0, 8), (3, 5, 0)]
LARGE_WHEN_EMULATED = (31, 290, 600)
TARGETS = [pytest.param(target, marks=marks_for(target)) for target in [*X86, *ARM]]


def check(compiled, function, arguments, weights=None, lengths=(128, 512)):
    expected = Reference(function, arguments)
    given = [guarded(argument) for argument in arguments]
    if weights is not None:
        given[weights] = lw.constant(given[weights])
    is_scalable = "vscale" in compiled._listing("llvm")
    for bits in lengths if is_scalable else [128]:
        assert disagreement(compiled.emulate(*given, vector_bits=bits), expected) is None


def check_exact_shape(name, shape, target, *, constant):
    function, _, weights = CASES[name]
    arguments = arguments_for(name, shape)
    weights = weights if constant else None
    specs = [lw.Spec(a.shape, a.dtype, constant=place == weights) for place, a in enumerate(arguments)]
    check(lw.jit(function).compile(*specs, target=target), function, arguments, weights)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_with_run_time_sizes(name, target):
    """One compilation serves every shape."""
    function, _, weights = CASES[name]
    large = LARGE if target in X86[:2] and name != "gemm_broadcast" else LARGE_WHEN_EMULATED
    calls = [arguments_for(name, shape) for shape in [ODD, TINY, *EMPTY, large]]
    compiled = lw.jit(function).compile(*specs_for(name, calls), target=target)
    lengths = [(128, 256, 512, 1024, 2048), (128, 2048), (256,), (512,), (1024,), (256, 2048)]
    for arguments, its_lengths in zip(calls, lengths, strict=True):
        check(compiled, function, arguments, weights, its_lengths)
    if target in ARM:
        assert unknown_instructions(compiled, target) == []
    if target == "apple-m4":
        assert sve_outside_streaming(compiled, target) == []


@pytest.mark.parametrize(
    ("name", "target"),
    [  # each kernel takes every third target
        pytest.param(name, *target.values, marks=target.marks)
        for place, name in enumerate(CASES)
        for target in TARGETS[place % 3 :: 3]
    ],
)
def test_with_exact_sizes_and_plain_weights(name, target):
    check_exact_shape(name, ODD, target, constant=False)


@pytest.mark.parametrize("name", CASES)
def test_with_exact_sizes_on_this_machine(name):
    large = (64, 128, 512) if name == "gemm_broadcast" else (192, 512, 1024)
    for shape in [TINY, *EMPTY, (1, 70, 200), large]:
        check_exact_shape(name, shape, "native", constant=sum(shape) % 2 == 0)


@pytest.mark.parametrize(
    ("target", "for_gemm", "for_q4"),
    [
        ("x86-64-v3", "vpmaddwd", "vpmaddubsw"),
        ("znver4", "vpdpbusd", "vpdpbusd"),
        ("neoverse-n1", "sdot", "sdot"),
        ("neoverse-v1", "smmla", "sdot"),
        ("apple-m4", "smopa", "sdot"),
    ],
)
def test_every_spelling_reaches_the_same_instruction(target, for_gemm, for_q4):
    def instruction(name):
        function, _, weights = CASES[name]
        arguments = list(arguments_for(name, (64, 128, 256)))
        arguments[weights] = lw.constant(arguments[weights])
        return lw.jit(function, strict=True).compile(*arguments, target=target)._instructions[0]

    assert {instruction(name) for name in ("gemm", "gemm_einsum", "gemm_broadcast", "linear_gelu")} == {
        for_gemm
    }
    assert instruction("gemm_zero_point") == instruction("gemm_unsigned")
    assert {instruction(name) for name in CASES if name.startswith("q4")} == {for_q4}
