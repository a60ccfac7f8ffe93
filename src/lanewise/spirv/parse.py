"""Types from MLIR's spelling."""

import re

from lanewise.spirv.grammar import SpirvError
from lanewise.spirv.types import SCALARS, ArrayType, PointerType, ScalarType, TensorType, Type

LONGEST_TEXT = 2048
BRACKETED = re.compile(r"!spirv\.([\w.]+) ?< ?(.*?) ?>", re.ASCII)
DIMENSION = re.compile(r"(\*|\?|-?[0-9]+) ?x ?")


def parse_type(text: str, /) -> Type:
    """A scalar, tensor, array or pointer type, such as `!spirv.arm.tensor<2x3xi8>`."""
    if not isinstance(text, str):
        raise SpirvError(f"A type is spelled as text, not as {type(text).__name__}.")
    if len(text) > LONGEST_TEXT:
        raise SpirvError(f"A type's text has at most {LONGEST_TEXT} characters, not {len(text)}.")
    return _type(" ".join(text.removeprefix("\ufeff").split()))


def _type(text: str) -> Type:
    if text in SCALARS:
        return ScalarType(text)
    match found.groups() if (found := BRACKETED.fullmatch(text)) else None:
        case "arm.tensor", inside:
            return _tensor(inside)
        case "rtarray", inside:
            return ArrayType(_type(inside))
        case "array", inside if parts := re.fullmatch(r"([0-9]+) ?x ?(.*)", inside):
            return ArrayType(_type(parts[2]), int(parts[1]))
        case "ptr", inside if parts := re.fullmatch(r"(.*?) ?, ?(\w+)", inside):
            return PointerType(_type(parts[1]), parts[2])
    raise SpirvError(
        f"{text!r} isn't a type. Types look like f16, !spirv.arm.tensor<2x3xi8>, !spirv.array<4 x TYPE>, "
        "!spirv.rtarray<TYPE> or !spirv.ptr<TYPE, UniformConstant>, and their case matters."
    )


def _tensor(inside: str) -> TensorType:
    sizes = []
    while found := DIMENSION.match(inside):
        sizes.append(found[1])
        inside = inside[found.end() :]
    if inside not in SCALARS:
        raise SpirvError(
            f"A tensor's element must be a scalar, not {inside!r}. Those are {', '.join(SCALARS)}."
        )
    if sizes == ["*"]:
        return TensorType(inside)
    if "*" in sizes:
        raise SpirvError("* stands for an unknown rank, so no size can be beside it.")
    if set(sizes) == {"?"}:
        return TensorType(inside, rank=len(sizes))
    if "?" in sizes:
        raise SpirvError("A tensor's shape can't mix ? with numbers. Give every size, or ? for each.")
    return TensorType(inside, shape=tuple(map(int, sizes)))
