"""Adds hooks to a code object. opcodes.py has what depends on CPython's version.

Hooks put strong references in the place of borrowed ones and store to no local, so borrowing stays sound.
"""

from __future__ import annotations

import dis
import itertools
import platform
from collections.abc import Callable, Iterator, Sequence
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import Any, NamedTuple

from lanewise.ir.node import node
from lanewise.trace.source import unsupported
from lanewise.trace.watch import opcodes

EXTRA_STACK = 3
HOOKED = object()  # the last constant of code that has hooks


@node
class Op:
    name: str
    argument: int = 0
    caches: int = 0  # words that follow it


class Handler(NamedTuple):
    """A row of the exception table, in words."""

    start: int
    length: int
    target: int
    depth: int


def _decoded(code: CodeType) -> list[tuple[dis.Instruction, Op, int]]:
    """Each instruction, and the word where it starts with its prefixes."""
    every = list(dis.get_instructions(code))
    ends = [each.offset // 2 for each in every[1:]] + [len(code.co_code) // 2]
    decoded, start = [], 0
    for each, end in zip(every, ends, strict=True):
        if each.opname != "EXTENDED_ARG":
            decoded.append((each, Op(each.opname, each.arg or 0, end - each.offset // 2 - 1), start))
            start = end
    return decoded


_SAMPLE = [op for _, op, _ in _decoded(compile("a, b = c[d]", "", "exec"))]
_CACHES = {op.name: op.caches for op in _SAMPLE}
_SUBSCRIPT = next(op for op, after in itertools.pairwise(_SAMPLE) if after.name == "UNPACK_SEQUENCE")


def _op(name: str, argument: int = 0) -> Op:
    return Op(name, argument, _CACHES.get(name, 0))


class _Editor:
    """A hook is a constant. Subscripted by a tuple of operands, it gives their replacements, last first."""

    def __init__(self, code: CodeType, make_hook: Callable[[str, Any], object]) -> None:
        self.code, self.make_hook = code, make_hook
        self._decorating = False  # a `def` has made a function, and only calls have followed
        self.constants = [
            with_hooks(each, make_hook) if isinstance(each, CodeType) else each for each in code.co_consts
        ]

    def hook(self, name: str, count: int, detail: object = None) -> list[Op]:
        self.constants.append(self.make_hook(name, detail))
        load = _op("LOAD_CONST", len(self.constants) - 1)
        call = [_op("BUILD_TUPLE", count), load, _op("SWAP", 2), _SUBSCRIPT]
        return [*call, _op("UNPACK_SEQUENCE", count)]

    def hook_at(self, depth: int, name: str, detail: object = None) -> list[Op]:
        """For one operand. What lies above it may be NULL, which no hook can take."""
        swap = [_op("SWAP", depth)] if depth > 1 else []
        return [*swap, *self.hook(name, 1, detail), *swap]

    def around(self, this: dis.Instruction, previous: Op, following: Op) -> tuple[list[Op], list[Op]]:
        """What goes before an instruction, and what goes after it."""
        name, argument = opcodes.full_name(this), this.arg or 0
        if name == "MAKE_FUNCTION":
            made = self.code.co_consts[previous.argument]
            self._decorating = bool(made.co_flags & CO_OPTIMIZED) and made.co_name.isidentifier()
        elif name not in ("PRECALL", "CALL"):
            self._decorating = False
        null_follows, cell = opcodes.NULL_FOLLOWS, _op(opcodes.LOAD_CELL, argument)
        if name in opcodes.BEFORE:
            detail = this.argrepr if this.opname == "BINARY_OP" else this.argval
            return self.hook(*opcodes.BEFORE[name], detail), []
        if name == "LOAD_COMMON_CONSTANT" and following.name == "IS_OP" and this.argrepr in opcodes.INLINED:
            return [], [_op("BUILD_TUPLE", 1)]  # which fails the test, so that the call is made and seen
        if name == "FORMAT_VALUE":
            return self.hook("values", 2 if argument & 4 else 1), []
        if name == "LOAD_GLOBAL":
            is_callee = argument & 1
            return self.hook("name", 0, this.argval), [] if is_callee else self.hook("loaded", 1)
        if name in opcodes.CELL_LOADS and this.argval in self.code.co_freevars:
            after = self.hook("loaded", 1) if name == "LOAD_DEREF" else []
            return [cell, *self.hook("cell", 1, this.argval), _op("POP_TOP")], after
        if name in ("STORE_DEREF", "DELETE_DEREF") and this.argval in self.code.co_freevars:
            return [cell, *self.hook("set_cell", 1, this.argval), _op("POP_TOP")], []
        if name == "RETURN_VALUE" or (name == "YIELD_VALUE" and previous.name != "SEND"):
            return self.hook("returned", 1), []
        if name == "IMPORT_NAME":
            return [], self.hook("module", 1, this.argval)
        if name == "MATCH_SEQUENCE":
            return [], self.hook("matched_sequence", 2)
        if name == "PUSH_EXC_INFO":
            return [], self.hook("caught", 1)
        if name == "CALL_FUNCTION_EX":
            starred = 1 + (opcodes.KEYWORDS_HAVE_SLOT or argument & 1)
            return [*self.hook_at(starred, "uses"), *self.hook_at(starred + 1 + null_follows, "callee")], []
        if name == "KW_NAMES":  # nothing may come between this, PRECALL and CALL
            return self.hook_at(following.argument + 1, "callee"), []
        if name in ("PRECALL", "CALL", "CALL_KW") and previous.name not in ("KW_NAMES", "PRECALL"):
            second_slot = null_follows or self._decorating  # a decorator has the function in NULL's place
            return self.hook_at(argument + 1 + second_slot + (name == "CALL_KW"), "callee"), []
        return [], []


def with_hooks(code: CodeType, make_hook: Callable[[str, Any], object]) -> CodeType:
    """`make_hook` takes a hook's name, and what the instruction's argument means."""
    decoded = _decoded(code)
    _require_known(code, [instruction for instruction, _, _ in decoded])
    editor = _Editor(code, make_hook)
    old_positions = list(code.co_positions())
    ops: list[Op] = []
    positions: list[Any] = []
    firsts = {}  # for each old word, the op that now comes first
    jumps = {}  # for each op, the old word that it goes to
    for number, (instruction, op, start) in enumerate(decoded):
        following = decoded[min(number + 1, len(decoded) - 1)][1]
        before, after = editor.around(instruction, decoded[number - 1][1], following)
        firsts[start] = len(ops)
        if instruction.opcode in dis.hasjrel:
            jumps[len(ops) + len(before)] = instruction.argval // 2
        ops += [*before, op, *after]
        positions += [old_positions[instruction.offset // 2]] * (len(ops) - len(positions))
    firsts[len(code.co_code) // 2] = len(ops)

    starts = _lay_out(ops, {jump: firsts[word] for jump, word in jumps.items()})
    moved = {word: starts[first] for word, first in firsts.items()}
    handlers = [
        Handler(moved[start], moved[start + length] - moved[start], moved[target], depth)
        for start, length, target, depth in _handlers(code)
    ]
    return code.replace(
        co_code=b"".join(map(_encoded, ops)),
        co_consts=(*editor.constants, HOOKED),
        co_stacksize=code.co_stacksize + EXTRA_STACK,
        co_exceptiontable=_exception_table(handlers),
        co_linetable=bytes(_line_table(code.co_firstlineno, positions, starts)),
    )


def _require_known(code: CodeType, instructions: Sequence[dis.Instruction]) -> None:
    if unknown := next(itertools.filterfalse(opcodes.is_known, instructions), None):
        line = (unknown.positions and unknown.positions.lineno) or code.co_firstlineno
        raise unsupported(
            f"Python {platform.python_version()}'s instruction {opcodes.full_name(unknown)}, "
            f"in {code.co_name} at {code.co_filename}:{line},",
            "Upgrade lanewise, or use Python 3.11 to 3.15.",
        )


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
