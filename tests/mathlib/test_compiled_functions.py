"""The expansions as machine code: natively where the host can run it, and otherwise under QEMU."""

import re

import numpy as np
import pytest
from expansions import REFERENCES, any_bits, arguments, edges, operand_pairs, same_values, ulp_errors

from lanewise.api.executors import executor_for
from lanewise.ir.expr import Buffer, Op, Read, Tensor
from lanewise.ir.index import Axis, Size
from lanewise.ir.interpreter import interpret
from lanewise.ir.ops import apply
from lanewise.ir.program import Program
from lanewise.ir.types import (
    HALVES,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
    uint32,
    uint64,
)
from lanewise.options import Options
from lanewise.pipeline import build
from lanewise.runtime.code import Call, Code
from lanewise.targets import Target

COUNT = Size("count", 0)
targets = pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "armv8-a"])
floats = pytest.mark.parametrize("dtype", [float32, float64], ids=str)


def compiled(name, operands, dtype, target):
    axis, inputs = Axis("i", COUNT.index), tuple(Buffer("x") for _ in operands)
    source = operands[0].dtype
    body = Op(name, tuple(Read(buffer, axis.index * source.itemsize, source) for buffer in inputs), dtype)
    built = build(Program(name, inputs, (COUNT,), (Tensor("y", (axis,), body),)), Target(target), Options())
    return Code(built.module, built.llvm, built.target)


def run(name, operands, dtype, target):
    code, result = compiled(name, operands, dtype, target), np.empty(len(operands[0]), dtype)
    called = re.findall(r"\t(?:callq|bl)\t(\w+)", code.assembly)
    assert all(f"\n{symbol}:" in code.assembly for symbol in called), "calls a library"
    executor_for(code, threads=1).run(Call(operands, [result], {COUNT: len(result)}))
    return result


def assert_exact(name, operands, dtype, target):
    wrong = ~same_values(run(name, operands, dtype, target), apply(name, operands, dtype))
    assert not wrong.any(), [operand[wrong] for operand in operands]


@targets
@floats
@pytest.mark.parametrize("name", REFERENCES)
def test_within_4_ulp(name, dtype, target):
    operands = arguments(name, dtype, 2000)
    errors = ulp_errors(name, run(name, operands, dtype, target), *operands)
    assert errors.max() <= 4, [operand[errors.argmax()] for operand in operands]


@targets
def test_exp_nonpositive(target):
    x = np.append(np.linspace(-87.3, 0, 5000, dtype=float32), np.array([-np.inf, np.nan, -np.nan], float32))
    assert ulp_errors("exp", run("exp_nonpositive", [x], float32, target), x).max() <= 4


@targets
@pytest.mark.parametrize(
    ("name", "dtype"),
    [  # each holds a division and a remainder
        *(("floordiv", dtype) for dtype in (int8, int32, int64, float32)),
        *(("mod", dtype) for dtype in (int32, uint32, float64)),
    ],
    ids=str,
)
def test_division(name, dtype, target):
    assert_exact(name, operand_pairs(dtype), dtype, target)


@targets
@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        *((half, float32) for half in HALVES),
        *((source, half) for source in (float32, float64) for half in HALVES),
        *((float32, dtype) for dtype in (int8, uint8, int32, uint32, int64)),
        (float64, uint64),
        (int64, bfloat16),
        (int32, float16),
    ],
    ids=str,
)
def test_casts(source, dtype, target):
    if source in HALVES:
        x = np.arange(1 << 16, dtype=np.uint16).view(source)
    else:
        x = np.concatenate([edges(source), any_bits(np.random.default_rng(0), source, 100_000)])
    assert_exact("cast", [x], dtype, target)


@pytest.mark.parametrize("name", ["sin", "log", "pow"])
def test_the_interpreter_gives_the_bits_of_unfused_code(name):
    operands = [operand[:500] for operand in arguments(name, float32, 100)]
    (result,) = interpret(compiled(name, operands, float32, "x86-64").module, operands, {COUNT: 500})
    assert same_values(result.view(float32), run(name, operands, float32, "x86-64")).all()
