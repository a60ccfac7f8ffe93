"""Adds hooks to a code object. opcodes.py has what depends on CPython's version.

Hooks put strong references in the place of borrowed ones and store to no local, so borrowing stays sound.
"""

from __future__ import annotations

import dis
import itertools
import platform
from collections.abc import Callable, Sequence
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import Any

from lanewise.trace.flow.pauses import with_pauses
from lanewise.trace.source import unsupported
from lanewise.trace.watch import opcodes
from lanewise.trace.watch.assembly import SUBSCRIPT, Assembler, Listing, Op, new_op

EXTRA_STACK = 3
HOOKED = object()  # the last constant of code that has hooks


class _Editor:
    """A hook is a constant. Subscripted by a tuple of operands, it gives their replacements, last first."""

    def __init__(self, listing: Listing, make_hook: Callable[[str, Any], object]) -> None:
        code = listing.code
        self.code, self.make_hook, self._raised = code, make_hook, _part_of_a_raise(listing)
        self._decorating = False  # a `def` has made a function, and only calls have followed
        self.constants = [
            with_hooks(each, make_hook) if isinstance(each, CodeType) else each for each in code.co_consts
        ]

    def hook(self, name: str, count: int, detail: object = None) -> list[Op]:
        self.constants.append(self.make_hook(name, detail))
        load = new_op("LOAD_CONST", len(self.constants) - 1)
        call = [new_op("BUILD_TUPLE", count), load, new_op("SWAP", 2), SUBSCRIPT]
        return [*call, new_op("UNPACK_SEQUENCE", count)]

    def hook_at(self, depth: int, name: str, detail: object = None) -> list[Op]:
        """For one operand. What lies above it may be NULL, which no hook can take."""
        swap = [new_op("SWAP", depth)] if depth > 1 else []
        return [*swap, *self.hook(name, 1, detail), *swap]

    def around(self, this: dis.Instruction, previous: Op, following: Op) -> tuple[list[Op], list[Op]]:
        """What goes before an instruction, and what goes after it."""
        name, argument = opcodes.full_name(this), this.arg or 0
        if name == "MAKE_FUNCTION":
            made = self.code.co_consts[previous.argument]
            self._decorating = bool(made.co_flags & CO_OPTIMIZED) and made.co_name.isidentifier()
        elif name not in ("PRECALL", "CALL"):
            self._decorating = False
        null_follows, cell = opcodes.NULL_FOLLOWS, new_op(opcodes.LOAD_CELL, argument)
        if name in opcodes.BEFORE:
            detail = this.argrepr if this.opname == "BINARY_OP" else this.argval
            return self.hook(*opcodes.BEFORE[name], detail), []
        if name == "LOAD_COMMON_CONSTANT" and following.name == "IS_OP" and this.argrepr in opcodes.INLINED:
            return [], [new_op("BUILD_TUPLE", 1)]  # which fails the test, so that the call is made and seen
        if name in opcodes.FORMATS:
            count = opcodes.FORMATS[name] + (name == "FORMAT_VALUE" and argument & 4 > 0)
            return self.hook("formatted", count, this.offset in self._raised), []
        if name == "LOAD_GLOBAL":
            is_callee = argument & 1
            return self.hook("name", 0, this.argval), [] if is_callee else self.hook("loaded", 1)
        if name in opcodes.CELL_LOADS and this.argval in self.code.co_freevars:
            after = self.hook("loaded", 1) if name == "LOAD_DEREF" else []
            return [cell, *self.hook("cell", 1, this.argval), new_op("POP_TOP")], after
        if name in ("STORE_DEREF", "DELETE_DEREF") and this.argval in self.code.co_freevars:
            return [cell, *self.hook("set_cell", 1, this.argval), new_op("POP_TOP")], []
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


def _part_of_a_raise(listing: Listing) -> set[int]:
    """The offsets of the instructions whose results can go only into an error that leaves the function."""
    found, is_raised = set(), False
    for point, each in reversed(list(enumerate(listing.instructions))):
        if each.opname == "RAISE_VARARGS":
            is_raised = not any(row.start <= point < row.start + row.length for row in listing.handlers)
        elif point in listing.targets or each.opname.startswith(("STORE", "POP", "RETURN", "RERAISE")):
            is_raised = False
        elif is_raised:
            found.add(each.offset)
    return found


def with_hooks(code: CodeType, make_hook: Callable[[str, Any], object]) -> CodeType:
    """`make_hook` takes a hook's name, and what the instruction's argument means."""
    listing = Listing(code)
    _require_known(code, listing.instructions)
    editor, new, ops = _Editor(listing, make_hook), Assembler(listing), listing.ops
    for number, instruction in enumerate(listing.instructions):
        before, after = editor.around(instruction, ops[number - 1], ops[min(number + 1, len(ops) - 1)])
        new.label(number)
        new.add(number, *before, ops[number], to=listing.targets.get(number))
        new.add(number, *after)
    new.label(len(ops))
    hooked = new.code(co_consts=tuple(editor.constants), co_stacksize=code.co_stacksize + EXTRA_STACK)
    return with_pauses(hooked, HOOKED)


def _require_known(code: CodeType, instructions: Sequence[dis.Instruction]) -> None:
    if unknown := next(itertools.filterfalse(opcodes.is_known, instructions), None):
        line = (unknown.positions and unknown.positions.lineno) or code.co_firstlineno
        raise unsupported(
            f"Python {platform.python_version()}'s instruction {opcodes.full_name(unknown)}, "
            f"in {code.co_name} at {code.co_filename}:{line},",
            "Upgrade lanewise, or use Python 3.11 to 3.15.",
        )
