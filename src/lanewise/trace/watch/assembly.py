"""Taking a code object apart, and putting one together."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from lanewise.ir.node import node


@node
class Op:
    name: str
    argument: int = 0
    caches: int = 0  # words that follow it


class Handler(NamedTuple):
    """A row of the exception table."""

    start: int
    length: int
    target: int
    depth: int  # of the stack, times two, plus one if the place of the error is pushed too


class Listing:
    """A code object's instructions. Jumps and handlers name them by their numbers."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.instructions: list[dis.Instruction] = []
        self.ops: list[Op] = []
        every = list(dis.get_instructions(code))
        ends = [each.offset // 2 for each in every[1:]] + [len(code.co_code) // 2]
        numbers = {0: 0}  # by the word where each starts, with its prefixes
        for each, end in zip(every, ends, strict=True):
            if each.opname != "EXTENDED_ARG":
                self.instructions.append(each)
                self.ops.append(Op(each.opname, each.arg or 0, end - each.offset // 2 - 1))
                numbers[end] = len(self.ops)
        self.targets = {
            number: numbers[each.argval // 2]
            for number, each in enumerate(self.instructions)
            if each.opcode in dis.hasjrel
        }
        self.handlers = [
            Handler(numbers[start], numbers[start + length] - numbers[start], numbers[target], depth)
            for start, length, target, depth in _handlers(code)
        ]


class Assembler:
    """New code for a listing. A label is anything, and an old instruction's is its number."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.words: dict[Any, int] = {}  # where each label is, once the code is made
        self._ops: list[Op] = []
        self._positions: list[Any] = []
        self._labels: dict[Any, int] = {}
        self._jumps: dict[int, Any] = {}

    def label(self, label: Any) -> None:
        self._labels[label] = len(self._ops)

    def add(self, number: int, *ops: Op, to: Any = None) -> None:
        """On the line of the old instruction `number`. The last may jump `to` a label."""
        self._ops += ops
        self._positions += [self.listing.instructions[number].positions] * len(ops)
        if to is not None:
            self._jumps[len(self._ops) - 1] = to

    def code(self, **changes: Any) -> CodeType:
        starts = _lay_out(self._ops, {jump: self._labels[label] for jump, label in self._jumps.items()})
        words = self.words = {label: starts[first] for label, first in self._labels.items()}
        handlers = [
            Handler(words[start], words[start + length] - words[start], words[target], depth)
            for start, length, target, depth in self.listing.handlers
        ]
        old = self.listing.code
        return old.replace(
            co_code=b"".join(map(_encoded, self._ops)),
            co_exceptiontable=_exception_table(handlers),
            co_linetable=bytes(_line_table(old.co_firstlineno, self._positions, starts)),
            **changes,
        )


def extended(code: CodeType, ops: Sequence[Op], word: int) -> CodeType:
    """With more at its end, on no line, and then a jump back to `word`."""
    body = code.co_code + b"".join(map(_encoded, ops))
    jumps = (_encoded(Op("JUMP_BACKWARD_NO_INTERRUPT", len(body) // 2 + size - word)) for size in (1, 2, 3))
    body += next(jump for size, jump in enumerate(jumps, 1) if len(jump) == 2 * size)
    words, no_line = (len(body) - len(code.co_code)) // 2, 128 | 15 << 3
    lines = bytes(no_line | min(8, words - start) - 1 for start in range(0, words, 8))
    return code.replace(co_code=body, co_linetable=code.co_linetable + lines)


def _encoded(op: Op) -> bytes:
    *high, low = op.argument.to_bytes(max(1, (op.argument.bit_length() + 7) // 8))
    prefixes = [byte for part in high for byte in (dis.EXTENDED_ARG, part)]
    return bytes([*prefixes, dis.opmap[op.name], low]) + bytes(2 * op.caches)


def _lay_out(ops: list[Op], jumps: dict[int, int]) -> list[int]:
    """Aims the jumps, until none grows. Gives the word where each op starts, and the end."""
    lengths = [len(_encoded(op)) // 2 for op in ops]
    while True:
        starts = [0, *itertools.accumulate(lengths)]
        for jump, target in jumps.items():
            ops[jump] = Op(ops[jump].name, abs(starts[target] - starts[jump + 1]), ops[jump].caches)
            lengths[jump] = len(_encoded(ops[jump])) // 2
        if sum(lengths) == starts[-1]:
            return starts


# CPython describes these two formats in InternalDocs/exception_handling.md and locations.md.


def _handlers(code: CodeType) -> list[Handler]:
    numbers, number = [], 0
    for byte in code.co_exceptiontable:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    return [Handler(*numbers[first : first + 4]) for first in range(0, len(numbers), 4)]


def _digits(number: int) -> list[int]:
    """In base 64, the least first."""
    return [number >> shift & 63 for shift in range(0, max(1, number.bit_length()), 6)]


def _continued(digits: Sequence[int]) -> list[int]:
    return [*(digit | 64 for digit in digits[:-1]), digits[-1]]


def _exception_table(handlers: Sequence[Handler]) -> bytes:
    rows = [[byte for number in row for byte in _continued(_digits(number)[::-1])] for row in handlers]
    return b"".join(bytes([first | 128, *others]) for first, *others in rows)


def _line_table(line: int, positions: Sequence[Any], starts: Sequence[int]) -> Iterator[int]:
    """What has no line gets the one before, since a hook may raise there."""
    long_form = 128 | 14 << 3
    for (first, last, *columns), words in zip(positions, itertools.pairwise(starts), strict=True):
        for start in range(*words, 8):
            step, line = (first or line) - line, first or line
            yield long_form | min(8, words[1] - start) - 1
            lines = abs(step) << 1 | (step < 0), max(0, (last or line) - line)
            for number in (*lines, *(0 if each is None else each + 1 for each in columns)):
                yield from _continued(_digits(number))


_SAMPLE = Listing(compile("a, b = c[d]\nif not a: b", "", "exec")).ops
_CACHES = {op.name: op.caches for op in _SAMPLE}
SUBSCRIPT = next(op for op, after in itertools.pairwise(_SAMPLE) if after.name == "UNPACK_SEQUENCE")
JUMP_IF_TRUE = next(op for op in _SAMPLE if op.name.startswith("POP_JUMP"))


def new_op(name: str, argument: int = 0) -> Op:
    return Op(name, argument, _CACHES.get(name, 0))
