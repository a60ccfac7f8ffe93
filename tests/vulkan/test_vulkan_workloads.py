"""The benchmark kernels and random ones are valid SPIR-V, and agree with NumPy on lavapipe."""

import numpy as np
import pytest

import differential
import lanewise as lw
from cases import CASES, arguments_for, specs_for
from lanewise.agreement import Reference, disagreement, liberties_of
from lanewise.ir import gpu
from lanewise.runtime.vulkan.binding import make
from lanewise.runtime.vulkan.device import open_device
from vulkan_tools import BARE, BUFFERS, TENSORS, agreeing, needs_lavapipe, validate

pytestmark = needs_lavapipe

ODD, ALIGNED = (13, 37, 70), (13, 40, 128)
# A driver takes seconds over each kernel, so with tensors each function runs at one type.
OTHER_TYPES = ("gemm_unsigned", "gemm_float32", "gemm_float16", "softmax", "attention_bfloat16")
# A tile is the slowest to compile. Kernels whose tile is like another's get too few rows for one.
FEW_ROWS = (3, 8, 60)
TILED_ELSEWHERE = {
    BUFFERS: ("gemm_unsigned", "gemm_float32", "gemm_bfloat16", "attention_bfloat16"),
    TENSORS: ("gemm_zero_point", "linear_gelu", "attention"),
}
NO_DOTS = ("float", "softmax", "rms_norm", "quantize_rows", "attention")


def check(name, shape, target, constant=False):
    function, _, weights = CASES[name]
    arguments = list(arguments_for(name, shape))
    if constant and weights is not None:
        arguments[weights] = lw.constant(arguments[weights])
    code = agreeing(function, arguments, target)._specialisation.code
    for launch in gpu.launches(code.module.run.body):  # lavapipe allows more than every device does
        assert launch.threads <= 128
        assert sum(launch.shared_sizes) + 4 * launch.threads <= 16384
    used = set(code.interface["capabilities"])
    assert ("DotProduct" in used) == ("dotprod" in target and not any(word in name for word in NO_DOTS))
    assert ("TensorsARM" in used) == (target == TENSORS)
    assert target != BARE or used <= {"Shader", "SignedZeroInfNanPreserve", "RoundingModeRTE"}


def check_run_time_sizes(name, target):
    function, shapes = CASES[name][0], [ODD, (1, 1, 1), (0, 5, 8), (3, 0, 8), (3, 5, 0), (40, 70, 2200)]
    calls = [arguments_for(name, shape) for shape in shapes]
    compiled = agreeing(function, calls[0], target, specs_for(name, calls))
    for arguments in calls[1:]:
        assert (
            disagreement(compiled(*arguments), Reference(function, arguments), liberties_of(target)) is None
        )


def make_an_empty_buffer():
    device = open_device(prefers_software=True, with_tensors=False)
    wanted = make("VkBufferCreateInfo", usage="VK_BUFFER_USAGE_STORAGE_BUFFER_BIT")
    device.vk.vkDestroyBuffer(
        device.handle, device.vk.create("vkCreateBuffer", device.handle, wanted, None), None
    )


def test_the_validation_layer_is_listening(validated):
    with pytest.raises(AssertionError, match="VUID-VkBufferCreateInfo"):
        validated(make_an_empty_buffer)


@pytest.mark.parametrize("name", CASES)
def test_with_buffers(name, validated):
    validated(check, name, FEW_ROWS if name in TILED_ELSEWHERE[BUFFERS] else ODD, BUFFERS, True)


@pytest.mark.parametrize("name", [name for name in CASES if name not in OTHER_TYPES])
def test_with_tensors(name):
    check(name, FEW_ROWS if name in TILED_ELSEWHERE[TENSORS] else ALIGNED, TENSORS)


@pytest.mark.parametrize("name", ["gemm", "gemm_float16", "q4_gemv_summed", "softmax_half", "quantize_rows"])
def test_with_no_features(name, validated):
    validated(check, name, ODD, BARE)


@pytest.mark.parametrize("name", ["gemm_float32", "quantize_rows"])
def test_run_time_sizes_with_buffers(name, validated):
    validated(check_run_time_sizes, name, BUFFERS)


def test_run_time_sizes_with_tensors():
    def scaled_sums(x, scale):
        return x.sum(-1) * scale

    specs = [lw.Spec(("M", "K"), np.float32), lw.Spec(("M",), np.float32)]
    calls = [
        (np.ones((m, k), np.float32).cumsum(1), np.ones(m, np.float32)) for m, k in [(5, 7), (0, 7), (3, 0)]
    ]
    compiled = agreeing(scaled_sums, calls[0], TENSORS, specs)
    assert all(f"OpTensor{verb}ARM" in compiled.asm for verb in ("Read", "Write", "QuerySize"))
    for arguments in calls[1:]:
        assert disagreement(compiled(*arguments), Reference(scaled_sums, arguments)) is None


def test_the_large_tile():
    function, arguments = CASES["gemm_float32"][0], arguments_for("gemm_float32", (700, 710, 24))
    assert "tile: 64 x 64 for 128 threads" in agreeing(function, arguments, BARE).explain()


def check_random(seed, target):
    validate(differential.check(seed, target, interpreting=False).binary)


@pytest.mark.parametrize("seed", [*range(4), 10, 12, 14, 15])
def test_random_kernels_with_buffers(seed, validated):
    validated(check_random, seed, [BUFFERS, "vulkan1.3+int64+fp64"][seed % 2])


@pytest.mark.parametrize("seed", [16, 21, 22, 28])
def test_random_kernels_with_tensors(seed):
    check_random(seed, TENSORS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_zero_that_the_driver_can_see_is_divided_like_any_other(dtype):
    def quotients(x, flags):
        return 0 / x, (np.arange(5, dtype=np.int16) % flags).astype(x.dtype) / flags

    arguments = np.array([0, np.nan, np.inf, -1, 1], dtype), np.array([0, 0, 1, 1, 0], bool)
    with np.errstate(all="ignore"):
        expected = quotients(*arguments)
    assert repr(lw.jit(quotients, target="vulkan")(*arguments)) == repr(expected)
