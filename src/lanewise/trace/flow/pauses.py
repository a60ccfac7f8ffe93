"""Code that can stop at a branch or a join, and go on from any point with any variables.

A function runs as usual until it meets a run-time test or a long loop. It then moves its stack to spare
variables and hands them all to a driver, which runs the rest in pieces. No source is needed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property, partial
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_OPTIMIZED, CO_VARARGS, CO_VARKEYWORDS
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from lanewise.trace.flow import tests
from lanewise.trace.flow.cursors import cursor_for, may_roll
from lanewise.trace.flow.graph import Graph
from lanewise.trace.watch import opcodes
from lanewise.trace.watch.assembly import JUMP_IF_TRUE, SUBSCRIPT, Assembler, Listing, Op, extended, new_op

SUSPENDS = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
EXTRA_STACK = 3
COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>"}

Slots = Mapping[int, Any]  # those that are bound: variables, cells and then the stack


class Pause(NamedTuple):
    point: int
    at_test: bool  # whose operand is still on the stack
    slots: Slots


def can_pause(code: CodeType) -> bool:
    return bool(code.co_flags & CO_OPTIMIZED) and not code.co_flags & SUSPENDS


def _closures(code: CodeType, name: str) -> Iterator[CodeType]:
    """Those at any depth that have this variable of the code's."""
    for each in code.co_consts:
        if isinstance(each, CodeType) and name in each.co_freevars:
            yield from (each, *_closures(each, name))


class _Hook:
    """Bytecode calls it by a subscript, which is the same in every version."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, operand: Any) -> Any:
        return self._function(operand)


class Pausable:
    """The spare variables come between the function's own and its cells."""

    def __init__(self, listing: Listing, mark: object) -> None:
        self.listing, self._mark = listing, mark
        code = self.code = listing.code
        self.can_pause = can_pause(code)
        own_cells = [name for name in code.co_cellvars if name not in code.co_varnames]
        self.names = [*code.co_varnames, *own_cells, *code.co_freevars]  # by slot
        self.cells = [
            slot for slot, name in enumerate(self.names) if name in code.co_cellvars + code.co_freevars
        ]
        self.stack = len(self.names)  # the slot of its bottom
        deepest = max(self.graph.depths.values()) if self.can_pause else 0
        kept = [*self.cells, *range(self.stack, self.stack + deepest + 1)] if self.can_pause else []
        self._spares = {slot: code.co_nlocals + place for place, slot in enumerate(kept)}
        self._resumers: dict[tuple[int, ...], CodeType] = {}

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.listing)

    @cached_property
    def callers_slots(self) -> Container[int]:
        """Those through which the function may have objects that its caller has too."""
        code = self.code
        count = (
            code.co_argcount
            + code.co_kwonlyargcount
            + (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()
        )
        changing = (op for op in self.listing.ops if op.name in ("STORE_DEREF", "DELETE_DEREF"))
        given = {*range(count), *range(self.stack - len(code.co_freevars), self.stack)}
        is_rebound = any(op.argument in given for op in changing)
        is_rebound |= any(written & (1 << count) - 1 for _, written in self.graph.accesses)
        is_rebound |= any(op.name == "DELETE_FAST" and op.argument < count for op in self.listing.ops)
        return range(sys.maxsize) if is_rebound else given

    @cached_property
    def private_cells(self) -> list[int]:
        """Those that only comprehensions share, before Python 3.12. No closure keeps one."""
        users = {
            name: {each.co_name for each in _closures(self.code, name)} for name in self.code.co_cellvars
        }
        return [self.names.index(name) for name, own in users.items() if own and own <= COMPREHENSIONS]

    def line(self, point: int) -> int:
        positions = (each.positions for each in self.listing.instructions[point:])
        return next((each.lineno for each in positions if each and each.lineno), self.code.co_firstlineno)

    def resume(self, namespace: dict[str, Any], point: int, slots: Slots) -> Any:
        """Runs from `point` to the next `Pause`, or else gives what the function returns."""
        key = point, *slots
        if key not in self._resumers:
            code, words = self._driven
            self._resumers[key] = extended(code, self._restoring(point, list(slots)), words["entry", point])
        closure = tuple(CellType() for _ in self.code.co_freevars)  # the real cells are among the slots
        return FunctionType(self._resumers[key], namespace, None, None, closure)([*slots.values()])

    def _restoring(self, point: int, slots: list[int]) -> list[Op]:
        ops = [new_op("LOAD_FAST"), new_op("DELETE_FAST"), new_op("UNPACK_SEQUENCE", len(slots))]
        ops += [new_op("STORE_FAST", self._moved(s) if s < self.stack else self._spares[s]) for s in slots]
        for slot in range(self.stack, self.stack + self.graph.depths[point]):
            taken = [new_op(name, self._spares[slot]) for name in ("LOAD_FAST", "DELETE_FAST")]
            ops += taken if slot in slots else [new_op("PUSH_NULL")]
        return ops

    def _moved(self, slot: int) -> int:
        return slot if slot < self.code.co_nlocals else slot + len(self._spares)

    def _paused(self, frame: FrameType, where: tuple[int, bool]) -> Pause:
        variables, names = dict(frame.f_locals), frame.f_code.co_varnames
        homes = {
            slot: self._spares.get(slot, slot) for slot in range(self.stack + self.graph.depths[where[0]])
        }
        return Pause(
            *where, {slot: variables[names[at]] for slot, at in homes.items() if names[at] in variables}
        )

    def _hand_over(self, where: tuple[int, bool]) -> Any:
        from lanewise.trace.flow.driver import drive  # which most kernels never need

        frame = sys._getframe(2)
        return drive(self, frame, self._paused(frame, where))

    def _give_back(self, where: tuple[int, bool]) -> Pause:
        return self._paused(sys._getframe(2), where)

    @cached_property
    def _driven(self) -> tuple[CodeType, dict[Any, int]]:
        return self.assembled(driven=True)

    def assembled(self, *, driven: bool) -> tuple[CodeType, dict[Any, int]]:
        """The code as it is first called, or as the driver resumes it."""
        code, new = self.code, Assembler(self.listing)
        constants, stubs = list(code.co_consts), list[tuple[int, bool]]()

        def constant(item: object) -> Op:
            constants.append(item)
            return new_op("LOAD_CONST", len(constants) - 1)

        def applied(function: Callable[[Any], Any]) -> list[Op]:
            return [constant(_Hook(function)), new_op("SWAP", 2), SUBSCRIPT]

        def pause(point: int, *ops: Op, at_test: bool = False) -> None:
            stubs.append((point, at_test))
            new.add(point, *ops, to=("stub", point, at_test))

        start = next(point for point, op in enumerate(self.listing.ops) if op.name == "RESUME")
        for point, op in enumerate(self.listing.ops):
            new.label(point)
            if driven and point <= start:  # the cells are made already
                new.add(point, *[op] * (op.name != "MAKE_CELL"))
                new.add(
                    point, *[new_op("JUMP_FORWARD")] * (point == start), to="end" if point == start else None
                )
                continue
            can_pause = self.can_pause and self.graph.can_pause(point)
            if can_pause and self.graph.is_join(point):
                if driven:
                    pause(point, new_op("JUMP_FORWARD"))
                elif op.name == "FOR_ITER":
                    pause(point, new_op("COPY", opcodes.ITERATOR_DEPTH), *applied(may_roll), JUMP_IF_TRUE)
                elif max(self.graph.predecessors[point]) >= point:
                    pause(point, constant(None), *applied(tests.is_steering), JUMP_IF_TRUE)
            new.label(("entry", point))
            if op.name in opcodes.TESTS and can_pause:
                is_open = partial(tests.is_open, driven=driven)
                pause(point, new_op("COPY", 1), *applied(is_open), JUMP_IF_TRUE, at_test=True)
            new.add(point, *self._replaced(op, applied), to=self.listing.targets.get(point))
        new.label(len(self.listing.ops))

        leave = constant(_Hook(self._give_back if driven else self._hand_over))
        for point, at_test in stubs:
            new.label(("stub", point, at_test))
            for slot in reversed(range(self.stack, self.stack + self.graph.depths[point])):
                new.add(point, new_op("STORE_FAST", self._spares[slot]))
            for slot in self.cells:
                is_free = slot >= self.stack - len(code.co_freevars)  # and so must never be empty
                taken = new_op(opcodes.LOAD_CELL if is_free else opcodes.TAKE_CELL, self._moved(slot))
                new.add(point, taken, new_op("STORE_FAST", self._spares[slot]))
            new.add(point, leave, constant((point, at_test)), SUBSCRIPT, new_op("RETURN_VALUE"))
        new.label("end")

        names = (*code.co_varnames, *(f".spare{slot}" for slot in self._spares))
        changes: dict[str, Any] = {"co_varnames": names, "co_nlocals": len(names)}
        if driven:
            changes |= {"co_argcount": 1, "co_posonlyargcount": 0, "co_kwonlyargcount": 0}
            changes |= {"co_flags": code.co_flags & ~(CO_VARARGS | CO_VARKEYWORDS)}
        depth = code.co_stacksize + EXTRA_STACK + driven * len(self.names)
        return new.code(co_consts=(*constants, self, self._mark), co_stacksize=depth, **changes), new.words

    def _replaced(self, op: Op, applied: Callable[[Callable[[Any], Any]], list[Op]]) -> list[Op]:
        """What would make a bool of a run-time value gives a run-time bool instead."""
        match op.name:
            case "TO_BOOL":
                return applied(tests.truth)
            case "UNARY_NOT":
                return applied(tests.negation)
            case "COMPARE_OP" if op.argument & opcodes.COMPARISON_TO_BOOL:
                return [
                    Op(op.name, op.argument ^ opcodes.COMPARISON_TO_BOOL, op.caches),
                    *applied(tests.truth),
                ]
            case "CONTAINS_OP":
                return [
                    new_op("BUILD_TUPLE", 2),
                    *applied(tests.contains),
                    *applied(tests.negation) * op.argument,
                ]
            case "GET_ITER" if not op.argument:
                return [*applied(cursor_for), op]
            case name if name in opcodes.TESTS and opcodes.COMPARISON_TO_BOOL:
                return [*applied(bool), op]
            case name if name in opcodes.NAMES_SLOT and not opcodes.has_two_slots(name):
                return [Op(name, self._moved(op.argument), op.caches)]
        return [op]


class Eager:
    """A generator expression as a function. Its cursor's `sink` takes each item, and last this class."""

    def __init__(self, code: CodeType, mark: object) -> None:
        self._lazy, self._mark = code, mark

    @cached_property
    def code(self) -> CodeType:
        listing = Listing(self._lazy)
        new, ops, first = Assembler(listing), listing.ops, len(self._lazy.co_consts)
        hook, end = (new_op("LOAD_CONST", first + number) for number in range(2))
        sink = [new_op("LOAD_FAST"), new_op("BUILD_TUPLE", 2), hook, new_op("SWAP", 2), SUBSCRIPT]
        start = next(point for point, op in enumerate(ops) if op.name == "RETURN_GENERATOR")
        prefix = ("MAKE_CELL", "COPY_FREE_VARS")
        listing.handlers = []  # they only turn StopIteration into RuntimeError
        loops = sum(op.name == "FOR_ITER" for op in ops) * opcodes.ITERATOR_DEPTH  # slots, at the yield
        new.add(0, *(op for op in ops[:start] if op.name in prefix), new_op("RESUME"))
        for point, op in enumerate(ops):
            new.label(point)
            if op.name == "YIELD_VALUE":
                new.add(point, *sink, JUMP_IF_TRUE, to="end")
                new.add(point, end)  # in the place of what `send` would bring
            elif op.name in ("RETURN_VALUE", "RETURN_CONST"):
                new.add(
                    point,
                    *[new_op("POP_TOP")] * (op.name == "RETURN_VALUE"),
                    end,
                    *sink,
                    new_op("RETURN_VALUE"),
                )
            elif (
                op.name != "RESUME"
                and point not in (start, start + 1)
                and (point > start or op.name not in prefix)
            ):
                new.add(point, op, to=listing.targets.get(point))
        new.label("end")
        new.add(len(ops) - 1, *[new_op("POP_TOP")] * loops, end, *sink, new_op("RETURN_VALUE"))
        constants = (*self._lazy.co_consts, _Hook(lambda pair: pair[1].sink(pair[0])), Eager)
        flags, depth = self._lazy.co_flags & ~CO_GENERATOR, self._lazy.co_stacksize + EXTRA_STACK
        return with_pauses(new.code(co_consts=constants, co_flags=flags, co_stacksize=depth), self._mark)


_CONCERNED = {*opcodes.TESTS, "TO_BOOL", "UNARY_NOT", "CONTAINS_OP", "GET_ITER", "FOR_ITER", "JUMP_BACKWARD"}


def with_pauses(code: CodeType, mark: object) -> CodeType:
    """`mark` becomes its last constant."""
    if code.co_name == "<genexpr>" and code.co_flags & SUSPENDS == CO_GENERATOR:
        code = code.replace(co_consts=(*code.co_consts, Eager(code, mark)))
    if opcodes.names_in(code).isdisjoint(_CONCERNED):
        return code.replace(co_consts=(*code.co_consts, mark))
    return Pausable(Listing(code), mark).assembled(driven=False)[0]
