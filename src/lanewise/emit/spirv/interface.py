"""The description that an application needs to run a module. docs/vulkan.md defines it."""

import base64
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from lanewise.emit.spirv.indices import LARGEST, split
from lanewise.emit.spirv.kernel import Kernel
from lanewise.emit.spirv.resources import ELEMENTS, Resource
from lanewise.errors import UnsupportedError
from lanewise.ir import gpu
from lanewise.ir.expr import Buffer
from lanewise.ir.index import (
    Atom,
    Index,
    Least,
    Size,
    as_index,
    at_least,
    greatest,
    interval,
    round_up,
    total,
)
from lanewise.ir.loops import Function, Module
from lanewise.ir.types import DType

Json: TypeAlias = Any


def formula(index: Index) -> Json:
    """A number, a size's name, or an operator and its operands."""
    terms = [
        _applied("*", [*([factor] if factor != 1 or not atoms else []), *map(_atom, atoms)])
        for atoms, factor in index.terms
    ]
    return _applied("+", terms or [0])


def _applied(operator: str, operands: list[Json]) -> Json:
    return operands[0] if len(operands) == 1 else [operator, *operands]


def _atom(atom: Atom) -> Json:
    if isinstance(atom, Size):
        return atom.name
    return ["min" if isinstance(atom, Least) else "//", *map(formula, atom.operands)]


def condition(index: Index, relation: str, message: str) -> Json:
    return {"value": formula(index), "relation": relation, "message": message}


def limits(indices: Iterable[Index]) -> list[Json]:
    """Formulas that are at most LARGEST only if each of these fits in an int32."""
    largest: dict[Index, int] = {}
    for low, high in (index.bounds for index in dict.fromkeys(indices)):
        for end in (high, None if low is None else -low):
            if end is not None and interval(end)[1] > LARGEST:
                varying, constant = split(end)
                largest[varying] = max(largest.get(varying, constant), constant)
    ends = [varying + constant for varying, constant in largest.items()]
    if any(at_least(end, LARGEST + 1) for end in ends):
        raise UnsupportedError("A Vulkan kernel counts in 32 bits, and these arrays are too large for that.")
    return list(map(formula, ends))


def size_in_bytes(buffer: Buffer, resource: Resource) -> Index:
    """Of a storage buffer, which holds whole vectors."""
    if layout := resource.layout:
        steps = zip(layout.shape, layout.strides, strict=True)
        reach = (
            total(greatest(0, stride) * greatest(0, size - 1) for size, stride in steps)
            + layout.dtype.itemsize
        )
        size = (
            layout.dtype.itemsize * math.prod(layout.shape, start=as_index(1))
            if layout.is_dense
            else resource.origin + reach
        )
    else:
        size = as_index(buffer.data.nbytes) if buffer.data is not None else buffer.size or as_index(0)
    return greatest(round_up(size, gpu.ALIGNMENT), gpu.ALIGNMENT)


def _element(dtype: DType) -> Json:
    if dtype.fields is None:
        return dtype.name
    fields = [
        {"name": name, "offset": offset, "dtype": _element(kind.base), "shape": list(kind.shape)}
        for name, (kind, offset, *_) in dtype.fields.items()
    ]
    return {"bytes": dtype.itemsize, "fields": fields}


def binding(buffer: Buffer, resource: Resource) -> Json:
    entry: Json = {"binding": resource.binding, "name": resource.name, "role": resource.role}
    if layout := resource.layout:
        dtype = _element(layout.dtype)
        entry |= {"dtype": dtype, "shape": list(map(formula, layout.shape)), "constant": buffer.constant}
        if resource.is_tensor:
            return entry | {"descriptor": "tensor", "format": ELEMENTS[layout.dtype].format}
        entry |= {"strides": list(map(formula, layout.strides)), "origin": formula(resource.origin)}
    entry |= {"descriptor": "buffer", "bytes": formula(size_in_bytes(buffer, resource))}
    return entry | ({} if buffer.data is None else {"data": base64.b64encode(buffer.data.tobytes()).decode()})


def steps(
    function: Function | None, module: Module, kernels: Sequence[Kernel], resources: dict[Buffer, Resource]
) -> list[Json]:
    described = {kernel.launch: _dispatch(kernel) for kernel in kernels}
    return [
        described[step]
        if isinstance(step, gpu.Launch)
        else {"check": resources[step.failed].binding, "message": module.failures[step.code - 1]}
        for step in (function.body if function else ())
        if isinstance(step, gpu.Launch | gpu.Stop)
    ]


def _dispatch(kernel: Kernel) -> Json:
    launch = kernel.launch
    return {
        "entry_point": launch.name,
        "workgroups": formula(launch.group.extent),
        "workgroup_size": launch.threads,
        "full_subgroups": kernel.threads.uses_subgroups,
        "bindings": sorted(kernel.resources[buffer].binding for buffer in launch.buffers),
        "push_constants": [size.name for size in kernel.pushed],
    }
