"""One entry point, as a module of its own."""

from itertools import pairwise

from lanewise.spirv import binary, grammar
from lanewise.spirv.definitions import Definitions
from lanewise.spirv.instruction import Instruction, operands_of, words_for
from lanewise.spirv.needs import declarations, needs


class EntryPoints:
    """Those of a module whose functions call no others."""

    def __init__(self, module: bytes) -> None:
        self._header, instructions = binary.split(module)
        starts = [place for place, each in enumerate(instructions) if each.name == "OpFunction"]
        self._bodies = {
            instructions[a].result: instructions[a:b] for a, b in pairwise([*starts, len(instructions)])
        }
        self._preamble = instructions[: starts[0]]

    def alone(self, name: str, new_name: str) -> bytes:
        """With only what it uses."""
        entries = (each for each in self._preamble if each.name == "OpEntryPoint")
        entry = next(each for each in entries if operands_of(each)[2].value == name)
        (model,), function, _, *variables = (operand.value for operand in operands_of(entry))
        words = words_for(grammar.entry("Op", entry.name), [model.name, function, new_name, *variables])
        used = {*variables, *(each for instruction in self._bodies[function] for each in _ids(instruction))}
        for instruction in reversed(self._preamble):
            if instruction.result in used:
                used.update(_ids(instruction))

        kept = [
            each._replace(words=words) if each is entry else each
            for each in self._preamble
            if each is entry or _is_needed(each, used)
        ]
        kept += self._bodies[function]
        definitions = Definitions()
        for instruction in filter(lambda each: each.result, kept):
            definitions.add(instruction)
        capabilities, extensions = declarations(kept, needs(kept, definitions, self._header.version))
        return binary.write(self._header, [*capabilities, *extensions, *kept])


def _is_needed(instruction: Instruction, used: set[int]) -> bool:
    """What has no result is a name, a decoration or a mode, of its first operand."""
    if instruction.name in ("OpCapability", "OpExtension", "OpEntryPoint"):
        return False
    return instruction.name == "OpMemoryModel" or (instruction.result or instruction.words[0]) in used


def _ids(instruction: Instruction) -> list[int]:
    operands = (operand.value for operand in operands_of(instruction) if operand.kind.startswith("Id"))
    return list(filter(None, [instruction.result_type, instruction.result, *operands]))
