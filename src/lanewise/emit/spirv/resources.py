"""What a module's buffers are bound as: storage buffers, or ARM tensors."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lanewise.ir import gpu, loops, types
from lanewise.ir.expr import Buffer, dense_strides
from lanewise.ir.index import ZERO, Index, as_index, greatest, round_up, total
from lanewise.ir.loops import Address, Module, Type
from lanewise.ir.program import Layout, Program
from lanewise.targets import Target

HIGHEST_RANK = 4  # that every device with tensors has
Role = Literal["argument", "result", "table", "packed", "scratch"]


class Element(NamedTuple):
    name: str
    format: str
    feature: str | None = None


# Arm's emulation layer aborts on bfloat16 tensors, and NumPy's bool is a byte.
ELEMENTS = {
    types.boolean: Element("i8", "VK_FORMAT_R8_UINT", "int8"),
    types.uint8: Element("i8", "VK_FORMAT_R8_UINT", "int8"),
    **dict.fromkeys(types.CODED_TYPES, Element("i8", "VK_FORMAT_R8_UINT", "int8")),
    types.int8: Element("si8", "VK_FORMAT_R8_SINT", "int8"),
    types.uint16: Element("i16", "VK_FORMAT_R16_UINT", "int16"),
    types.int16: Element("si16", "VK_FORMAT_R16_SINT", "int16"),
    types.bfloat16: Element("i16", "VK_FORMAT_R16_UINT", "int16"),
    types.float16: Element("f16", "VK_FORMAT_R16_SFLOAT", "fp16"),
    types.uint32: Element("i32", "VK_FORMAT_R32_UINT"),
    types.int32: Element("si32", "VK_FORMAT_R32_SINT"),
    types.float32: Element("f32", "VK_FORMAT_R32_SFLOAT"),
}


@dataclass(frozen=True)
class Resource:
    binding: int
    name: str
    role: Role
    layout: Layout | None  # of an argument or a result
    origin: Index = ZERO  # where offset 0 lies in the binding, which negative strides move
    is_tensor: bool = False
    why_no_tensor: str | None = None


def resources_of(module: Module, program: Program, target: Target) -> dict[Buffer, Resource]:
    """Arguments and results come first, and in order."""
    found: dict[Buffer, Resource] = {}
    pieces = _smallest_pieces(module)
    results = [Layout(r.dtype, r.shape, dense_strides(r.shape, r.dtype.itemsize)) for r in program.results]

    def add(buffer: Buffer, name: str, role: Role, layout: Layout) -> None:
        wanted = "arm-tensors" in target.features
        obstacle = _why_no_tensor(layout, target, pieces[buffer]) if wanted else None
        found[buffer] = Resource(
            len(found), name, role, layout, _origin(layout), wanted and not obstacle, obstacle
        )

    for buffer, layout in zip(module.inputs, program.layouts, strict=False):
        add(buffer, buffer.name, "argument", layout)
    for number, (buffer, layout) in enumerate(zip(module.outputs, results, strict=True)):
        add(buffer, "result" if len(results) == 1 else f"result {number}", "result", layout)
    for launch in gpu.all_launches(module):
        for buffer in launch.buffers:
            role: Role = (
                "table" if buffer.data is not None else "packed" if buffer in module.packed else "scratch"
            )
            found.setdefault(buffer, Resource(len(found), buffer.name, role, None))
    return found


def remarks(resources: dict[Buffer, Resource]) -> Iterator[str]:
    for each in resources.values():
        if each.is_tensor and each.layout:
            kind = f"!spirv.arm.tensor<{'?x' * len(each.layout.shape)}{ELEMENTS[each.layout.dtype].name}>"
            yield f"{each.name} is a tensor: {kind}"
        elif each.why_no_tensor:
            yield f"{each.name} stays a buffer: {each.why_no_tensor}."


def is_by_lane(address: Address, mask: loops.Value | None) -> bool:
    return mask is not None or (address.extra is not None and not address.extra.type.is_scalar)


def _origin(layout: Layout) -> Index:
    backward = (
        greatest(0, -stride) * greatest(0, size - 1)
        for size, stride in zip(layout.shape, layout.strides, strict=True)
    )
    return ZERO if layout.is_dense else round_up(total(backward), gpu.ALIGNMENT)


def _smallest_pieces(module: Module) -> dict[Buffer, int]:
    """In bytes: what the start and the length of every access to a buffer are multiples of."""
    pieces: dict[Buffer, int] = defaultdict(lambda: gpu.ALIGNMENT)
    for statement in (each for function in module.functions for each in loops.statements(function.body)):
        match statement:
            case loops.Fetch(value, address, mask) | loops.Store(address, value, mask):
                kind = Type(value.type.dtype) if is_by_lane(address, mask) else value.type
                size = gpu.alignment_of(as_index(kind.lanes * kind.dtype.itemsize))
                pieces[address.buffer] = min(pieces[address.buffer], size, gpu.promised_alignment(address))
    return pieces


def _why_no_tensor(layout: Layout, target: Target, piece: int) -> str | None:
    dtype, rank = layout.dtype, len(layout.shape)
    if dtype.names:
        return "its elements are records"
    if not 0 < rank <= HIGHEST_RANK:
        return f"it has rank {rank}, and tensors have ranks from 1 to {HIGHEST_RANK}"
    if 0 in layout.shape:
        return "it is empty"
    if dtype not in ELEMENTS:
        return f"a device need not read more than 4 bytes of a tensor at once, and it is {dtype}"
    if (feature := ELEMENTS[dtype].feature) and feature not in target.features:
        return f"a tensor of {dtype} needs +{feature}"
    if not layout.is_dense:
        return "it isn't C-contiguous"
    return "the kernel takes its elements apart" if piece < dtype.itemsize else None
