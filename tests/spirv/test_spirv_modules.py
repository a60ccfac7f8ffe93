"""Modules against MLIR, glslang and Khronos's assembler and validator."""

import random
import re
import struct
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from lanewise import LanewiseError
from lanewise.spirv import ArrayType, Module, TensorType, parse_type
from vulkan_tools import assemble, from_glsl, from_mlir, needs, to_mlir, validate

pytestmark = needs("bin/spirv-val", "bin/glslang")

TENSORS = [
    f"!spirv.arm.tensor<{sizes}x{element}>"
    for sizes in ("*", "?x?x?", "2x3")
    for element in ("i1", "i8", "si16", "i32", "i64", "f16", "bf16", "f32", "f64")
]
HOLDERS = ["!spirv.array<4 x !spirv.arm.tensor<?xi8>>", "!spirv.rtarray<!spirv.arm.tensor<?xi8>>"]
CONSTANTS = {
    "!spirv.arm.tensor<3xi8>": np.array([1, -2, 127], np.int8),
    "!spirv.arm.tensor<2x3xi32>": np.array([[1, 2, 3], [-4, 5, 6]], np.int32),
    "!spirv.arm.tensor<2x1x2xf32>": np.array([[[0.5, -1.25]], [[3, 4]]], np.float32),
    "!spirv.arm.tensor<2xf16>": np.array([0.5, -2], np.float16),
    "!spirv.arm.tensor<2xi64>": np.array([-(2**40), 7]),
}
SHADER = """#version 460
#extension GL_ARM_tensors : require
#extension GL_EXT_nonuniform_qualifier : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(binding = 0) readonly uniform tensorARM<int8_t, 2> inputs[4];
layout(binding = 1) writeonly uniform tensorARM<float, 1> result;
layout(push_constant) uniform Choice { uint chosen; };
layout(constant_id = 0) const uint shift = 1;
void main() {
    int8_t values[4];
    tensorReadARM(inputs[INDEX], uint[](gl_GlobalInvocationID.x, shift + 1), values);
    float total = sqrt(float(values[1])) * 0.1;
    switch (tensorSizeARM(result, 0)) { case 3: total = -total; }
    tensorWriteARM(result, uint[](gl_GlobalInvocationID.x), total);
}"""


def in_mlir(lines):
    needed = "[Shader, Linkage, TensorsARM, Int8, Int16, Int64, Float16, Float64, BFloat16TypeKHR]"
    version = f"#spirv.vce<v1.6, {needed}, [SPV_ARM_tensors, SPV_KHR_bfloat16]>"
    return f"spirv.module Logical GLSL450 requires {version} {{\n{chr(10).join(lines)}\n}}"


def returning(module, kind, value):
    """Adds a function, since MLIR shows only the constants that are used."""
    result = module.add_type(kind)
    module.add("OpFunction", result, "None", module.add("OpTypeFunction", result))
    module.add("OpLabel")
    module.add("OpReturnValue", value())
    module.add("OpFunctionEnd")


@pytest.fixture(scope="module")
def shader(tmp_path_factory):
    return from_glsl(SHADER.replace("INDEX", "chosen"), tmp_path_factory.mktemp("glsl"))


@pytest.fixture(scope="module")
def constants():
    return from_mlir(
        in_mlir(
            f'spirv.func @f{number}() -> {kind} "None" {{\n'
            f"%0 = spirv.Constant dense<{value.tolist()}> : {kind}\nspirv.ReturnValue %0 : {kind}\n}}"
            for number, (kind, value) in enumerate(CONSTANTS.items())
        )
    )


def test_types_from_mlir_come_back_unchanged():
    pointers = [f"!spirv.ptr<{kind}, UniformConstant>" for kind in TENSORS + HOLDERS]
    binary = from_mlir(in_mlir(f"spirv.GlobalVariable @v{n} : {kind}" for n, kind in enumerate(pointers)))
    module = Module.from_bytes(binary)
    assert list(map(str, module.tensor_types)) == [*TENSORS, "!spirv.arm.tensor<?xi8>"]
    assert module.to_bytes() == binary
    assert re.findall(r"@v\d+ : (.*)", to_mlir(module.to_bytes())) == pointers


def test_constants_from_mlir_come_back_unchanged(constants):
    module = Module.from_bytes(constants)
    assert [str(kind) for kind, _ in module.tensor_constants] == list(CONSTANTS)
    for (_, value), expected in zip(module.tensor_constants, CONSTANTS.values(), strict=True):
        np.testing.assert_array_equal(value, expected, strict=True)
    assert module.to_bytes() == constants


def test_mlir_reads_the_types_that_we_build():
    module = Module()
    pointers = [f"!spirv.ptr<{kind}, UniformConstant>" for kind in TENSORS + HOLDERS]
    for kind in pointers:
        module.add("OpVariable", module.add_type(kind), "UniformConstant")
    validate(module.to_bytes(), "spv1.6")
    assert re.findall(r"GlobalVariable @\w+ : (.*)", to_mlir(module.to_bytes())) == pointers


def test_mlir_reads_the_constants_that_we_build(constants):
    module = Module()
    for kind, value in CONSTANTS.items():
        returning(module, kind, lambda: module.add_constant(kind, value))  # noqa: B023
    validate(module.to_bytes(), "spv1.6")
    ours, theirs = (re.findall("dense<.*", to_mlir(binary)) for binary in (module.to_bytes(), constants))
    assert ours == theirs
    assert len(ours) == len(CONSTANTS)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", bool), ("si8", np.int8), ("si16", np.int16), ("bf16", ml_dtypes.bfloat16), ("f64", np.float64)],
)
def test_constants_keep_their_values(element, dtype):
    module, value = Module(), np.array([[-3, 0], [2, -3]]).astype(dtype)
    module.add_constant(TensorType(element, shape=(2, 2)), value)
    validate(module.to_bytes(), "spv1.6")
    ((_, read),) = Module.from_bytes(module.to_bytes()).tensor_constants
    np.testing.assert_array_equal(read, value, strict=True)


def test_an_arrays_length_may_come_from_numpy():
    module = Module()
    module.add_constant(ArrayType(TensorType("i32", shape=(1,)), np.int64(2)), [[5], [6]])
    assert [value.tolist() for _, value in module.tensor_constants] == [[5], [6]]


def test_a_shaped_tensor_is_a_composite():
    module, kind = Module(), "!spirv.arm.tensor<3xi32>"
    whole = module.add_constant(kind, [1, 2, 3])
    returning(module, "i32", lambda: module.add("OpCompositeExtract", module.add_type("i32"), whole, 1))
    assert re.search(rf"CompositeExtract %\w+\[1 : i32\] : {kind}", to_mlir(module.to_bytes()))
    with pytest.raises(LanewiseError, match="isn't a composite"):
        module.add_constant("!spirv.arm.tensor<?xi32>", [1])


@pytest.mark.parametrize(
    ("value", "cause"),
    [([1, 2, 3], "shape"), ([1, 256], "can't hold"), ([1, 0.5], "can't hold"), (["1", "2"], "numbers")],
)
def test_a_constant_must_fit_its_type(value, cause):
    with pytest.raises(LanewiseError, match=cause):
        Module().add_constant("!spirv.arm.tensor<2xi8>", value)


@pytest.mark.parametrize(
    ("element", "capabilities", "extensions"),
    [
        ("f32", [], []),
        ("i8", ["Int8"], []),
        ("ui16", ["Int16"], []),
        ("f16", ["Float16"], []),
        ("bf16", ["BFloat16TypeKHR"], ["SPV_KHR_bfloat16"]),
        ("f8E5M2", ["Float8EXT"], ["SPV_EXT_float8"]),
    ],
)
def test_elements_bring_their_capabilities(element, capabilities, extensions):
    module = Module()
    assert module.capabilities == {"Shader", "Linkage"}
    module.add_type(TensorType(element, rank=2))
    assert module.capabilities == {"Shader", "Linkage", "TensorsARM", *capabilities}
    assert module.extensions == {"SPV_ARM_tensors", *extensions}
    validate(module.to_bytes(), "spv1.6")


@pytest.mark.parametrize(
    ("index", "wanted"),
    [
        ("2", set()),
        ("chosen", {"StorageTensorArrayDynamicIndexingARM"}),
        ("nonuniformEXT(gl_LocalInvocationID.x)", {"StorageTensorArrayNonUniformIndexingARM"}),
    ],
)
def test_a_shader_from_glslang(index, wanted, tmp_path):
    binary = from_glsl(SHADER.replace("INDEX", index), tmp_path)
    module = Module.from_bytes(binary)
    assert set(module.tensor_types) == {TensorType("si8", rank=2), TensorType("f32", rank=1)}
    assert {name for name in module.capabilities if "Indexing" in name} == wanted
    assert module.to_bytes() == binary
    validate(module.to_bytes())

    # With its declarations taken out, inference alone must make it valid again.
    bare = Module.from_bytes(assemble(re.sub(".*Op(Capability|Extension) .*", "", module.disassemble())))
    bare.add_type("f32")
    bare.add("OpModuleProcessed", "lanewise")
    validate(bare.to_bytes())
    assert all(f"OpCapability {name}" in bare.disassemble() for name in wanted)


def test_khronos_assembles_the_disassembly(shader):
    text = Module.from_bytes(shader).disassemble()
    assert "OpTypeTensorARM %si8 %i32_2  ; !spirv.arm.tensor<?x?xsi8>" in text
    assert re.search(r"OpExtInst %f32 %\w+ Sqrt", text)
    again = Module.from_bytes(assemble(text)).disassemble()
    assert re.sub(r" *%\w*\d", "%", again) == re.sub(r" *%\w*\d", "%", text)


def test_what_is_unknown_is_kept(shader):
    capability, instruction = (
        struct.pack("<2I", 2 << 16 | 17, 99999),
        struct.pack("<3I", 3 << 16 | 60000, 7, 8),
    )
    newer = shader[:20] + capability + shader[20:] + instruction
    module = Module.from_bytes(newer)
    assert module.to_bytes() == newer
    assert "OpCapability !99999" in module.disassemble()
    assert "Op60000 !7 !8" in module.disassemble()
    module.add_type("!spirv.arm.tensor<?xf16>")
    assert capability in module.to_bytes()
    assert module.to_bytes().endswith(instruction)


def test_either_byte_order_is_read(shader):
    assert Module.from_bytes(np.frombuffer(shader, "<u4").astype(">u4").tobytes()).to_bytes() == shader


def declaring(text):
    start = """OpCapability Shader
        OpMemoryModel Logical GLSL450
        %int = OpTypeInt 32 0
        %zero = OpConstant %int 0
        %two = OpConstant %int 2
        %huge = OpConstant %int 4000000000
        %pair = OpTypeArray %int %two
    """
    return assemble(start + text.replace(";", "\n"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("%t = OpTypeTensorARM %int %zero", "rank 0"),
        ("%t = OpTypeTensorARM %int %huge", "from 1 to 64"),
        ("%t = OpTypeTensorARM %pair %two", "must be a scalar"),
        ("%t = OpTypeTensorARM %int %int", "rank must be a constant"),
        ("%t = OpTypeTensorARM %int %two %two", "constant array"),
        ("%s = OpConstantComposite %pair %two %zero; %t = OpTypeTensorARM %int %two %s", "size of zero"),
        ("%s = OpConstantComposite %pair %two; %t = OpTypeTensorARM %int %two %s", "rank 2"),
    ],
)
def test_a_bad_tensor_in_a_binary_says_what_is_wrong(text, cause):
    with pytest.raises(LanewiseError, match=cause):
        Module.from_bytes(declaring(text))


def test_a_specialisation_constant_counts_as_its_default():
    module = Module.from_bytes(declaring("%rank = OpSpecConstant %int 3; %t = OpTypeTensorARM %int %rank"))
    assert module.tensor_types == [TensorType("i32", rank=3)]


def test_huge_claims_take_little_memory(shader):
    null = "%s = OpConstantComposite %pair %huge %huge; %t = OpTypeTensorARM %int %two %s"
    binary, nothings = (
        declaring(f"{null}; %c = OpConstantNull %t"),
        shader + struct.pack("<I", 1 << 16) * 2**20,
    )
    tracemalloc.start()
    try:
        Module.from_bytes(shader[:12] + b"\xff\xff\xff\xff" + shader[16:]).disassemble()
        with pytest.raises(LanewiseError, match="more than"):
            Module.from_bytes(binary).tensor_constants  # noqa: B018
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(LanewiseError, match="at most 1048576 instructions"):
        Module.from_bytes(nothings)
    with pytest.raises(LanewiseError, match="at most 32 MiB"):
        Module.from_bytes(bytes(33 << 20))


def test_every_truncation_is_refused(shader):
    for size in [*range(24), *range(24, len(shader), 4)]:
        with pytest.raises(LanewiseError, match="truncated"):
            Module.from_bytes(shader[:size])


def test_text_is_not_a_binary():
    with pytest.raises(LanewiseError, match="magic number"):
        Module.from_bytes(b"; SPIR-V\nOpCapability Shader\n")


def mutated(words, choices):
    words = list(words)
    for _ in range(choices.choice([1, 1, 2, 4])):
        place = choices.randrange(len(words))
        word = words[place]
        words[place : place + 1] = choices.choice(
            [
                [choices.randrange(60)],
                [choices.randrange(60)],
                [word ^ 1 << choices.randrange(32)],
                [word & ~0xFFFF | choices.choice(words) & 0xFFFF],
                [choices.choice([0, 2**31, 2**32 - 1])],
                [word, choices.choice(words)],
                [],
            ]
        )
    return struct.pack(f"<{len(words)}I", *words)


def fuzz_reader(binaries, seeds):
    """Gives how many were read."""
    count = 0
    for seed in seeds:
        choices = random.Random(seed)
        binary = mutated(np.frombuffer(choices.choice(binaries), "<u4").tolist(), choices)
        try:
            module = Module.from_bytes(binary)
            assert module.to_bytes() == binary
            count += 1
            assert module.disassemble().startswith("; SPIR-V")
            assert len(module.tensor_constants) <= 20
            module.add_type("!spirv.arm.tensor<7x7xi16>")
            assert "TensorsARM" in module.capabilities
            assert len(module.to_bytes()) > len(binary)
        except LanewiseError:
            pass
    return count


def test_a_fuzz_of_the_reader_raises_only_our_error(shader, constants):
    assert 50 < fuzz_reader([shader, constants], range(400)) < 350


def test_a_fuzz_of_the_parser_raises_only_our_error():
    pieces = [
        *"<>x?*,0123 -\n\0²",
        "!spirv.",
        "array<",
        "ptr<",
        "i8",
        "f32",
        "9" * 30,
        "!spirv.rtarray<" * 60,
    ]
    choices, parsed = random.Random(0), 0
    for _ in range(5000):
        text = choices.choice([*TENSORS, *HOLDERS, f"!spirv.ptr<{HOLDERS[0]}, Function>"])
        for _ in range(choices.randint(1, 3)):
            place = choices.randrange(len(text))
            text = text[:place] + choices.choice(pieces) + text[place + choices.randrange(3) :]
        try:
            kind = parse_type(text)
        except LanewiseError:
            continue
        assert parse_type(str(kind)) == kind
        parsed += 1
    assert parsed > 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["OpFrobnicate"], "no instruction"),
        (["OpTypeInt", 32], "lacks an operand"),
        (["OpTypeInt", 32, 0, 1], "too many"),
        (["OpTypeInt", "wide", 0], "takes a LiteralInteger"),
        (["OpIAdd"], "result's type"),
        (["OpName", 1, "a\0b"], "takes a LiteralString"),
    ],
)
def test_a_bad_instruction_is_refused(arguments, cause):
    with pytest.raises(LanewiseError, match=cause):
        Module().add(*arguments)
