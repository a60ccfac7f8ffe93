"""Every row of the instruction table, run as machine code or portable IR, against its own meaning."""

import re
from dataclasses import replace

import numpy as np
import pytest

from emulators import marks_for
from lanewise import Target
from lanewise.api.executors import emulator_for
from lanewise.emit.cpu.module import emit
from lanewise.emulate.portable import with_portable_intrinsics
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import VSCALE, ZERO, as_index
from lanewise.ir.types import bits, is_float, limits
from lanewise.isa import INSTRUCTIONS, MatrixInstruction, amx, sibling, sme, x86
from lanewise.lower.builder import Builder
from lanewise.runtime.code import Call, Code
from lanewise.runtime.cpu.native import NativeExecutor
from raw import raw_code

BASES = {"x86_64": "x86-64", "aarch64": "armv8-a"}
FLOAT_NAMES = {"float16": "half", "bfloat16": "bfloat", "float32": "float", "float64": "double"}


def row_id(row):
    return "-".join(
        [row.name, str(row.width), *map(str, (*row.operands, row.accumulator)), *sorted(row.needs)]
    )


def target_of(row):
    return "+".join([BASES[row.arch], *sorted(row.needs)])


def vector_type(row, element, lanes):
    return f"<{'vscale x ' * row.scalable}{lanes.evaluate({VSCALE: 1})} x {element}>"


def matrix_code(row):
    """Twice, from zero, so that the second use adds."""
    a, b, sums = map(Buffer, ["a", "b", "sums"])
    build, operands = Builder(), []
    for tile, (buffer, dtype, count) in enumerate(
        zip((a, b), row.operands, operand_sizes(row), strict=True), 1
    ):
        operands.append(value := loops.Value(loops.Type(dtype, count)))
        if row.file.reads_memory:
            build.add(loops.TileLoad(value, tile, loops.Address(buffer, ZERO), as_index(64), 16, True))
        else:
            build.add(loops.Fetch(value, loops.Address(buffer, ZERO)))
    build.add(loops.TileZero((0,)))
    build.block += [loops.TileMultiply(row, 0, *operands, lane=1)] * 2
    stride = row.columns * row.accumulator.itemsize
    build.add(loops.TileStore(row, 0, loops.Address(sums, ZERO), stride, row.rows, row.columns))
    run = loops.Function("run", [loops.InMode(row.file.mode.name, build.block)], ())
    module, target = loops.Module((a, b), (sums,), (), (), (), None, run), Target(target_of(row))
    return Code(module, emit(module, target), target)


def operand_sizes(row):
    if not isinstance(row, MatrixInstruction):
        return row.operand_lanes, row.operand_lanes
    return (row.lanes if row.by_element else row.rows) * row.shape.k, row.columns * row.shape.k


def code_of(row):
    if isinstance(row, MatrixInstruction):
        return matrix_code(row)
    lanes = {"acc": row.lanes, "a": row.operand_lanes, "b": row.operand_lanes}
    dtypes = dict(zip(lanes, (row.accumulator, *row.operands), strict=True))
    types = {
        name: vector_type(row, FLOAT_NAMES.get(t.name, f"i{bits(t)}"), lanes[name])
        for name, t in dtypes.items()
    }
    loads = [f"%{name} = load {kind}, ptr %{name}.data, align 1" for name, kind in types.items()]
    use = row.code.format(**types, mask=vector_type(row, "i1", row.operand_lanes))
    buffers = [f"{name}.data" for name in types], ["result.data"]
    body = [*loads, use, f"store {types['acc']} %r, ptr %result.data, align 1", "ret i32 0"]
    return raw_code("\n".join(body), *buffers, target_of(row))


def operand(rng, dtype, count, extreme):
    if is_float(dtype):  # small whole numbers, so that every rounding is exact
        return rng.integers(-8, 9, count).astype(dtype)
    if extreme:
        return rng.choice(np.array(limits(dtype), dtype), count)
    return rng.integers(*limits(dtype), count, dtype, endpoint=True)


def check(row, executor, vscale):
    rng, is_matrix = np.random.default_rng(0), isinstance(row, MatrixInstruction)
    lanes = (row.rows * row.columns if is_matrix else row.lanes).evaluate({VSCALE: vscale})
    for extreme in (False, True):
        total, a, b = (
            operand(rng, dtype, count.evaluate({VSCALE: vscale}), extreme)
            for dtype, count in zip(
                (row.accumulator, *row.operands), (as_index(lanes), *operand_sizes(row)), strict=True
            )
        )
        result = np.empty(lanes, row.accumulator)
        if not is_matrix:
            executor.run(Call([total, a, b], [result]))
            np.testing.assert_array_equal(result, row.meaning(total, a, b))
            continue
        if row.by_element:  # each 128 bits of the group take that word of their own
            a = np.resize(a[: len(a) // vscale], len(a))
        executor.run(Call([a, b], [result]))
        a = a[row.depth : 2 * row.depth] if row.by_element else a
        np.testing.assert_array_equal(result, row.meaning(row.meaning(np.zeros_like(total), a, b), a, b))


@pytest.mark.parametrize(
    "row", [pytest.param(row, marks=marks_for(target_of(row))) for row in INSTRUCTIONS], ids=row_id
)
def test_a_row_does_what_it_means(row):
    code = code_of(row)
    # LLVM picks the operand order, and sudot is usdot with its operands swapped unless it is by element.
    name = row.name if isinstance(row, MatrixInstruction) else row.name.replace("sudot", "usdot")
    assert re.search(re.sub("132|213|231", "...", name), code.assembly)
    for vscale in (1, 4, 16) if row.scalable else (1,):
        check(row, emulator_for(code, vector_bits=128 * vscale), vscale)


def test_every_outer_product_has_a_twin_that_subtracts():
    for row in sme.INSTRUCTIONS:
        if row.pairing == "product" and row.file is sme.TILES:
            twin = sibling(row, "negated product")
            assert replace(twin, name=row.name, code=row.code, pairing="product") == row


@pytest.mark.parametrize("row", [*x86.INSTRUCTIONS, *amx.INSTRUCTIONS], ids=row_id)
def test_a_portable_definition_agrees_with_its_row(row):
    code = code_of(row)
    portable = replace(code, ir=with_portable_intrinsics(code.ir), target=Target.host())
    assert "llvm.x86" not in portable.ir
    check(row, NativeExecutor(portable, threads=1), vscale=1)
