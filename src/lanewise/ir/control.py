"""A program's steps as a graph of blocks, with its dominators and loops."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from lanewise.ir.node import Numbered
from lanewise.ir.steps import Check, Jump, Land, Raise, Step


class Graph:
    """A block is some checks and then one other step, its end. The last block has no end, and returns.

    Blocks are numbered in order, so a block's dominators have smaller numbers.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self.checks: list[list[Check]] = [[]]
        self.ends: list[Step | None] = []
        for step in steps:
            if isinstance(step, Check):
                self.checks[-1].append(step)
            else:
                self.ends.append(step)
                self.checks.append([])
        self._serials = [end.serial for end in self.ends if end]
        self.ends.append(None)
        self.last = len(self.ends) - 1
        self._labelled = {end.label: at + 1 for at, end in enumerate(self.ends) if isinstance(end, Land)}

        self.predecessors: dict[int, list[int]] = {0: []}
        self.dominator: dict[int, int] = {}  # the nearest, for each block that can be reached, in order
        for block in range(len(self.ends)):
            if block in self.predecessors:
                self.dominator[block] = self.common_dominator(self.predecessors[block] or [0])
                for successor in self.successors(block):
                    self.predecessors.setdefault(successor, []).append(block)

        self.loops: dict[int, list[int]] = {block: [] for block in self.dominator}  # headers, outermost first
        for header in self.dominator:
            if latches := [block for block in self.predecessors[header] if block >= header]:
                for block in self._leading_to(latches, header):
                    self.loops[block].append(header)

    def successors(self, block: int) -> Iterator[int]:
        end = self.ends[block]
        if isinstance(end, Jump):
            yield self._labelled[end.label]
        if not (end is None or isinstance(end, Raise) or (isinstance(end, Jump) and end.when is None)):
            yield block + 1

    def block_of(self, made: Numbered) -> int:
        return bisect_left(self._serials, made.serial)

    def common_dominator(self, blocks: Sequence[int]) -> int:
        found = blocks[0]
        for block in blocks:
            while block != found:
                block, found = min(block, found), self.dominator[max(block, found)]
        return found

    def dominates(self, earlier: int, later: int) -> bool:
        return earlier in self.dominator and self.common_dominator([earlier, later]) == earlier

    def between(self, earlier: int, later: int) -> set[int]:
        """The blocks whose ends may run after `earlier`, a dominator, last began, and before `later` does."""
        return set() if earlier == later else self._leading_to(self.predecessors[later], earlier)

    def _leading_to(self, blocks: Sequence[int], first: int) -> set[int]:
        found, pending = {first}, list(blocks)
        while pending:
            if (block := pending.pop()) not in found:
                found.add(block)
                pending += self.predecessors[block]
        return found
