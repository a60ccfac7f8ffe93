"""`Module`: instructions in their sections, read from bytes or added one by one."""

from __future__ import annotations

import struct
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.spirv import binary, grammar
from lanewise.spirv.definitions import Definitions
from lanewise.spirv.disassembly import disassemble
from lanewise.spirv.grammar import VERSIONS, SpirvError
from lanewise.spirv.instruction import Instruction, words_for
from lanewise.spirv.needs import Needs, declarations, needs
from lanewise.spirv.parse import parse_type
from lanewise.spirv.sections import FUNCTIONS, GLOBALS, section_of
from lanewise.spirv.types import SCALARS, ArrayType, PointerType, ScalarType, TensorType, Type, part_of

# Two of these that are alike may be decorated differently, so they stay two.
NEVER_SHARED = ("OpTypeStruct", "OpTypeArray", "OpTypeRuntimeArray")


class Module:
    """A SPIR-V module. Ids are plain integers."""

    def __init__(self, version: str = "1.6") -> None:
        if not isinstance(version, str) or version not in VERSIONS:
            raise SpirvError(f"SPIR-V's versions are {', '.join(VERSIONS)}, not {version!r}.")
        self._start(binary.Header(VERSIONS[version], generator=0, bound=1, schema=0))
        self.add("OpMemoryModel", "Logical", "GLSL450")

    def _start(self, header: binary.Header) -> None:
        self._header, self._bound = header, max(header.bound, 1)
        self._sections: list[list[Instruction]] = [[] for _ in range(FUNCTIONS + 1)]
        self._definitions = Definitions()
        self._shared: dict[tuple[int, int, tuple[int, ...]], int] = {}
        self._types: dict[Type, int] = {}
        self._is_changed = False
        self._inferred: Needs | None = None

    @classmethod
    def from_bytes(cls, data: bytes, /) -> Module:
        """Unknown instructions, enumerants and operands are kept as they are."""
        header, instructions = binary.read(data)
        module = cls.__new__(cls)
        module._start(header)
        section = 0
        for instruction in instructions:
            section = max(section, section_of(instruction) or 0)
            module._record(instruction, section)
        return module

    def to_bytes(self) -> bytes:
        """Once anything has been added, it declares every capability and extension that it needs."""
        return binary.write(self._header._replace(bound=self._bound), self._completed())

    def disassemble(self) -> str:
        return disassemble(self._completed(), self._definitions, self.version)

    @property
    def version(self) -> str:
        return f"1.{self._header.version >> 8 & 0xFF}"

    @property
    def capabilities(self) -> frozenset[str]:
        """Those that its instructions need, whatever it declares."""
        return frozenset(self._needs()[0])

    @property
    def extensions(self) -> frozenset[str]:
        """Those that its instructions need, whatever it declares."""
        return frozenset(self._needs()[1])

    @property
    def tensor_types(self) -> list[TensorType]:
        """Each once, in the order of their declarations."""
        return list(dict.fromkeys(self._definitions.tensors.values()))

    @property
    def tensor_constants(self) -> list[tuple[TensorType, NDArray[Any]]]:
        """Its constant tensors, but for those that are only parts of others."""
        return self._definitions.tensor_constants()

    def new_id(self) -> int:
        """For a result that is used before the instruction that gives it is added."""
        if self._bound == 0xFFFFFFFF:
            raise SpirvError("The module has no ids left.")
        self._bound += 1
        return self._bound - 1

    def add(self, name: str, /, *operands: int | str, result: int | None = None) -> int:
        """Appends an instruction to its section, and gives its result's id, or 0 if it has none.

        `operands` start with the result's type, if there is one, and leave the result out.
        """
        entry = grammar.entry("Op", name)
        is_typed, has_result = "IdResultType" in entry.operands, "IdResult" in entry.operands
        result_type = operands[0] if is_typed and operands else 0
        if is_typed and not (isinstance(result_type, int) and 0 < result_type < self._bound):
            raise SpirvError(f"{name} takes the id of its result's type first. add_type gives one.")
        words = words_for(entry, operands[is_typed:])
        if result is None and name not in NEVER_SHARED and (entry.number, result_type, words) in self._shared:
            return self._shared[entry.number, int(result_type), words]
        if result is not None and not (has_result and self._is_free(result)):
            raise SpirvError(f"{name} can't have the result {result!r}. new_id gives one that is free.")
        result = (result or self.new_id()) if has_result else 0
        instruction = Instruction(name, entry.number, int(result_type), result, words)
        section = section_of(instruction)
        if name == "OpMemoryModel" and section is not None:
            self._sections[section].clear()
        self._record(instruction, FUNCTIONS if section is None else section)
        self._is_changed, self._inferred = True, None
        return result

    def add_type(self, kind: Type | str, /) -> int:
        """Declares the type and its parts, unless the module has them."""
        kind = kind if isinstance(kind, Type) else parse_type(kind)
        if kind not in self._types:
            self._types[kind] = self._declared_type(kind)
        return self._types[kind]

    def add_constant(self, kind: Type | str, value: ArrayLike, /) -> int:
        """A scalar, a shaped tensor or an array of them. `value` has exactly the type's shape."""
        kind = element = kind if isinstance(kind, Type) else parse_type(kind)
        shape: tuple[int, ...] = ()
        while not isinstance(element, ScalarType):
            element, count = part_of(element)
            shape += (count,)
        return self._constant(kind, _converted(value, element, shape))

    def _declared_type(self, kind: Type) -> int:
        match kind:
            case ScalarType(name):
                return self.add(*SCALARS[name].declaration)
            case PointerType(pointee, storage_class):
                return self.add("OpTypePointer", storage_class, self.add_type(pointee))
            case ArrayType(element, int(length)):
                return self._array(self.add_type(element), self.add_constant(_holding(length), length))
            case ArrayType(element):
                return self.add("OpTypeRuntimeArray", self.add_type(element))
        operands = [self.add_type(kind.element_type)]
        if kind.rank is not None:
            operands.append(self.add_constant("i32", kind.rank))
        if kind.shape is not None:
            operands.append(self.add_constant(ArrayType(_holding(max(kind.shape)), kind.rank), kind.shape))
        alike = (result for result, other in self._definitions.tensors.items() if other == kind)
        return next(alike, 0) or self.add("OpTypeTensorARM", *operands)

    def _array(self, element: int, length: int) -> int:
        key = grammar.entry("Op", "OpTypeArray").number, 0, (element, length)
        if key not in self._shared:
            self._shared[key] = self.add("OpTypeArray", element, length)
        return self._shared[key]

    def _constant(self, kind: Type, value: NDArray[Any]) -> int:
        if not isinstance(kind, ScalarType):
            parts = [self._constant(part_of(kind)[0], value[place, ...]) for place in range(len(value))]
            return self.add("OpConstantComposite", self.add_type(kind), *parts)
        if kind.name == "i1":
            return self.add("OpConstantTrue" if value else "OpConstantFalse", self.add_type(kind))
        extends_sign = kind.name in ("si8", "si16")
        wide = value.astype(np.int32) if extends_sign else value
        raw = int(wide.view(f"u{wide.itemsize}")).to_bytes(max(wide.itemsize, 4), "little")
        return self.add("OpConstant", self.add_type(kind), *struct.unpack(f"<{len(raw) // 4}I", raw))

    def _is_free(self, result: object) -> bool:
        return isinstance(result, int) and 0 < result < self._bound and not self._definitions.name_of(result)

    def _record(self, instruction: Instruction, section: int) -> None:
        name, opcode, result_type, result, words = instruction
        if result:
            self._definitions.add(instruction)
            is_plain = section == GLOBALS and name.startswith(("OpType", "OpConstant"))
            if (is_plain and name not in NEVER_SHARED) or name == "OpExtInstImport":
                self._shared.setdefault((opcode, result_type, words), result)
        self._sections[section].append(instruction)

    def _instructions(self) -> list[Instruction]:
        return [instruction for section in self._sections for instruction in section]

    def _needs(self) -> Needs:
        if self._inferred is None:
            self._inferred = needs(self._instructions(), self._definitions, self._header.version)
        return self._inferred

    def _completed(self) -> list[Instruction]:
        if not self._is_changed:
            return self._instructions()
        missing = declarations(self._instructions(), self._needs())
        pairs = zip_longest(self._sections, missing, fillvalue=())
        return [instruction for pair in pairs for instruction in chain(*pair)]


def _holding(count: int) -> ScalarType:
    return ScalarType("i32" if count < 1 << 31 else "i64")


def _converted(value: ArrayLike, element: ScalarType, shape: tuple[int, ...]) -> NDArray[Any]:
    """Floats are rounded. A signless integer may be given as signed or as unsigned."""
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            converted = given.astype(
                element.dtype, casting="unsafe" if given.dtype.kind in "biufV" else "safe"
            )
    except (TypeError, ValueError):
        raise SpirvError(f"A constant of {element} must be an array of numbers that fit it.") from None
    if given.shape != shape:
        raise SpirvError(f"The constant has shape {given.shape}, and its type has shape {shape}.")
    is_signless = element.name.startswith("i")
    other = converted.view(f"u{converted.itemsize}") if is_signless else converted
    if element.dtype.kind in "biu" and not np.all((converted == given) | (other == given)):
        raise SpirvError(f"The constant has a value that {element} can't hold.")
    return converted
