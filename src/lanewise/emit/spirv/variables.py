"""The loop level's variables. They stay in registers within a basic block, and are stored at its end."""

from lanewise.emit.spirv.code import WORD, Register
from lanewise.emit.spirv.vectors import Vector, Vectors, count_of, fills_words, size_of
from lanewise.ir.loops import Type, Variable


class Variables:
    def __init__(self, vectors: Vectors) -> None:
        self._vectors, self._operations, self._code = vectors, vectors.operations, vectors.operations.code
        self._slots: dict[Variable, list[Register]] = {}
        self._held: dict[Variable, Vector] = {}
        self._unsaved: dict[Variable, None] = {}

    def set(self, variable: Variable, vector: Vector) -> None:
        self._held[variable], self._unsaved[variable] = vector, None

    def get(self, variable: Variable) -> Vector:
        if variable not in self._held:
            kind, own = variable.type, self._lane_kind(variable.type)
            parts = [self._code.read("OpLoad", own or WORD, slot) for slot in self._slots[variable]]
            self._held[variable] = [*parts] if own else self._vectors.from_words(parts, kind)
        return self._held[variable]

    def save(self) -> None:
        for variable in self._unsaved:
            kind, own, vector = variable.type, self._lane_kind(variable.type), self._held[variable]
            if variable not in self._slots:
                count = count_of(kind) if own else size_of(kind) // 4
                self._slots[variable] = [self._code.local(own or WORD) for _ in range(count)]
            parts = (
                [self._operations.whole(lane, kind.dtype) for lane in self._vectors.lanes(vector, kind)]
                if own
                else self._vectors.words(vector, kind.dtype)
            )
            for slot, part in zip(self._slots[variable], parts, strict=True):
                assert isinstance(part, Register)
                self._code.do("OpStore", slot, part)
        self._held, self._unsaved = {}, {}

    def _lane_kind(self, kind: Type) -> str | None:
        """Of the slot for each lane, or None if it is stored as words."""
        return None if fills_words(kind) else self._operations.kind(kind.dtype)
