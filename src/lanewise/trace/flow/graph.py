"""A function's control-flow graph. A point is the number of an instruction, and a slot that of a variable."""

from __future__ import annotations

import dis
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from lanewise.trace.watch import opcodes
from lanewise.trace.watch.assembly import Listing


class Loop(NamedTuple):
    header: int
    body: frozenset[int]  # the points from which the header can be reached again


class Graph:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.depths = {0: 0}  # of the stack, before each point that can be reached
        self.handling: set[int] = set()  # the points inside `except` and `finally`
        self.successors: dict[int, list[int]] = {}
        self.predecessors: defaultdict[int, list[int]] = defaultdict(list)
        covering = {
            point: row for row in listing.handlers for point in range(row.start, row.start + row.length)
        }
        pending = [(0, 0)]
        while pending:
            point, errors = pending.pop()
            self.handling |= {point} if errors else set()
            edges = self._edges(point, errors)
            if row := covering.get(point):
                edges.append((row.target, row.depth // 2 + 1 + row.depth % 2, errors))
            self.successors[point] = [target for target, _, _ in edges]
            for target, depth, later in edges:
                self.predecessors[target].append(point)
                if target not in self.depths:
                    self.depths[target] = depth
                    pending.append((target, later))
        self.handling |= {row.target for row in listing.handlers}

    def _edges(self, point: int, errors: int) -> list[tuple[int, int, int]]:
        """Where it leads, with the stack's depth and the errors that are being handled there."""
        instruction = self.listing.instructions[point]
        errors += (instruction.opname == "PUSH_EXC_INFO") - (instruction.opname == "POP_EXCEPT")
        targets = [] if instruction.opname in opcodes.ENDS else [(point + 1, False)]
        targets += [(self.listing.targets[point], True)] if point in self.listing.targets else []
        return [
            (
                to,
                self.depths[point] + dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps),
                errors,
            )
            for to, jumps in targets
        ]

    def can_pause(self, point: int) -> bool:
        return point in self.depths and point not in self.handling

    def is_join(self, point: int) -> bool:
        is_turn = self.listing.ops[point].name == "FOR_ITER"
        return self.can_pause(point) and (is_turn or len(self.predecessors[point]) > 1)

    @cached_property
    def order(self) -> dict[int, int]:
        """Reverse postorder: an edge goes to a later point, unless it closes a loop."""
        finished: list[int] = []
        seen, stack = {0}, [(0, reversed(self.successors[0]))]
        while stack:
            following = next((each for each in stack[-1][1] if each not in seen), None)
            if following is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, reversed(self.successors[following])))
        return {point: place for place, point in enumerate(reversed(finished))}

    @cached_property
    def loops(self) -> list[Loop]:
        """The outermost first."""
        found = []
        for header in filter(self.is_join, self.order):
            pending = [each for each in self.predecessors[header] if self.order[each] >= self.order[header]]
            if pending or self.listing.ops[header].name == "FOR_ITER":
                body = {header}
                while pending:
                    if (point := pending.pop()) not in body:
                        body.add(point)
                        pending += self.predecessors[point]
                found.append(Loop(header, frozenset(body)))
        return found

    def inner_loop(self, outer: Loop | None, point: int) -> Loop | None:
        """The outermost loop inside `outer` that has the point."""
        start = -1 if outer is None else self.order[outer.header]
        return next(
            (loop for loop in self.loops if point in loop.body and self.order[loop.header] > start), None
        )

    @cached_property
    def doomed(self) -> set[int]:
        """The points from which the function can only raise, as the failing side of an `assert` does."""
        ops = self.listing.ops
        pending = [point for point in self.order if ops[point].name in ("RETURN_VALUE", "RETURN_CONST")]
        pending += [loop.header for loop in self.loops] + list(self.handling)
        doomed = set(self.order)
        while pending:
            if (point := pending.pop()) in doomed:
                doomed.remove(point)
                pending += self.predecessors[point]
        return doomed

    @cached_property
    def accesses(self) -> list[tuple[int, int]]:
        """For each point, the slots that it reads and those that it then sets, as bits."""
        return [opcodes.accesses(op.name, op.argument) for op in self.listing.ops]

    @cached_property
    def live(self) -> dict[int, int]:
        """The slots whose values before each point may still be read, as bits."""
        code = self.listing.code
        names = {
            each.argval
            for at, each in enumerate(self.listing.instructions)
            if each.opcode in dis.hasname and at not in self.doomed
        }
        always = -1 if names & {"locals", "vars"} else int("__class__" in code.co_freevars)
        live, changed = dict.fromkeys(self.order, always), True
        while changed:
            changed = False
            for point in reversed(self.order):
                later = 0
                for following in self.successors[point]:
                    later |= live[following]
                read, written = self.accesses[point]
                now = later & ~written | read | always
                changed, live[point] = changed or now != live[point], now
        return live
