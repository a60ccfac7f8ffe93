"""Every row of the instruction table, run as machine code or portable IR, against its own meaning."""

import re
from dataclasses import replace

import numpy as np
import pytest
from raw import raw_code

from emulators import marks_for
from lanewise import Target
from lanewise.api.executors import emulator_for
from lanewise.emit.cpu.streaming import STREAMING, za_support
from lanewise.emulate.portable import with_portable_intrinsics
from lanewise.ir.index import VSCALE
from lanewise.ir.types import bits, is_float, limits
from lanewise.isa import INSTRUCTIONS, sme, x86
from lanewise.runtime.code import Call
from lanewise.runtime.cpu.native import NativeExecutor

BASES = {"x86_64": "x86-64", "aarch64": "armv8-a"}
FLOAT_NAMES = {"float16": "half", "bfloat16": "bfloat", "float32": "float", "float64": "double"}


def row_id(row):
    return "-".join([row.name, str(row.width), *map(str, row.operands), *sorted(row.needs)])


def target_of(row):
    return "+".join([BASES[row.arch], *sorted(row.needs)])


def vector_type(row, element, lanes):
    return f"<{'vscale x ' * row.scalable}{lanes.evaluate({VSCALE: 1})} x {element}>"


def each_slice(label, types, step):
    """Runs `step` on each row of tile 0, with `%LABEL.place` pointing at that row of `%LABEL.data`."""
    return f"""br label %{label}.before
{label}.before:
  br label %{label}
{label}:
  %{label}.row = phi i32 [0, %{label}.before], [%{label}.next, %{label}]
  %{label}.place = getelementptr {types["acc"]}, ptr %{label}.data, i32 %{label}.row
  {step}
  %{label}.next = add i32 %{label}.row, 1
  %{label}.more = icmp ult i32 %{label}.next, %side
  br i1 %{label}.more, label %{label}, label %{label}.after
{label}.after:"""


def code_of(row):
    lanes = {"acc": row.lanes, "a": row.operand_lanes, "b": row.operand_lanes}
    dtypes = dict(zip(lanes, (row.accumulator, *row.operands), strict=True))
    types = {
        name: vector_type(row, FLOAT_NAMES.get(t.name, f"i{bits(t)}"), lanes[name])
        for name, t in dtypes.items()
    }
    loads = [f"%{name} = load {kind}, ptr %{name}.data, align 1" for name, kind in types.items()]
    use = row.code.format(**types, mask=vector_type(row, "i1", row.operand_lanes))
    buffers = [f"{name}.data" for name in types], ["result.data"]
    if not row.is_streaming:
        body = [*loads, use, f"store {types['acc']} %r, ptr %result.data, align 1", "ret i32 0"]
        return raw_code("\n".join(body), *buffers, target_of(row))
    every_lane, size = (
        vector_type(row, "i1", row.lanes) + " splat (i1 true)",
        {32: "w", 64: "d"}[bits(row.accumulator)],
    )
    sme = "@llvm.aarch64.sme"
    pointers = ", ".join(f"ptr %{name}" for names in buffers for name in names)
    streaming = [
        f"define internal void @streaming({pointers}) noinline nounwind {STREAMING} {{",
        "call void @take_za()",
        "%vscale = call i32 @llvm.vscale()",
        f"%side = mul i32 %vscale, {row.lanes.evaluate({VSCALE: 1})}",
        *loads[1:],
        each_slice(
            "acc",
            types,
            f"call void {sme}.ld1{size}.horiz({every_lane}, ptr %acc.place, i32 0, i32 %acc.row)",
        ),
        use.replace("%tile", "0"),
        each_slice(
            "result",
            types,
            f"call void {sme}.st1{size}.horiz({every_lane}, ptr %result.place, i32 0, i32 %result.row)",
        ),
        "call void @llvm.aarch64.sme.za.disable()\nret void\n}",
    ]
    body = f"call void @streaming({pointers})\nret i32 0"
    return raw_code(body, *buffers, target_of(row), others="\n".join([za_support(), *streaming]))


def operand(rng, dtype, count, extreme):
    if is_float(dtype):  # small whole numbers, so that every rounding is exact
        return rng.integers(-8, 9, count).astype(dtype)
    if extreme:
        return rng.choice(np.array(limits(dtype), dtype), count)
    return rng.integers(*limits(dtype), count, dtype, endpoint=True)


def check(row, executor, vscale):
    rng = np.random.default_rng(0)
    lanes = (row.lanes * row.lanes if row.is_streaming else row.lanes).evaluate({VSCALE: vscale})
    for extreme in (False, True):
        inputs = [operand(rng, row.accumulator, lanes, extreme)]
        inputs += [
            operand(rng, dtype, row.operand_lanes.evaluate({VSCALE: vscale}), extreme)
            for dtype in row.operands
        ]
        result = np.empty(lanes, row.accumulator)
        executor.run(Call(inputs, [result]))
        np.testing.assert_array_equal(result, row.meaning(*inputs))


@pytest.mark.parametrize(
    "row", [pytest.param(row, marks=marks_for(target_of(row))) for row in INSTRUCTIONS], ids=row_id
)
def test_a_row_does_what_it_means(row):
    code = code_of(row)
    # LLVM picks the operand order, and sudot is usdot with its operands swapped unless it is by element.
    assert re.search(re.sub("132|213|231", "...", row.name.replace("sudot", "usdot")), code.assembly)
    for vscale in (1, 4, 16) if row.scalable else (1,):
        check(row, emulator_for(code, vector_bits=128 * vscale), vscale)


def test_every_outer_product_has_a_twin_that_subtracts():
    for row in sme.INSTRUCTIONS:
        if row.pairing == "product":
            twin = sme.subtracting(row)
            assert replace(twin, name=row.name, code=row.code, pairing="product") == row


@pytest.mark.parametrize("row", x86.INSTRUCTIONS, ids=row_id)
def test_a_portable_definition_agrees_with_its_row(row):
    code = code_of(row)
    portable = replace(code, ir=with_portable_intrinsics(code.ir), target=Target.host())
    assert "llvm.x86" not in portable.ir
    check(row, NativeExecutor(portable, threads=1), vscale=1)
