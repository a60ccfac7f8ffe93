"""Global code motion: in which blocks each tensor is computed, and which tensors are stored for others.

A tensor goes as late as it can, to the common dominator of its uses, so that it fuses with them. It enters no
loop that it wasn't made in, and passes no step that changes what it depends on.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_

from lanewise.combine.inline import WORTH_STORING, cost
from lanewise.errors import UnsupportedError
from lanewise.frozen import frozen
from lanewise.ir.control import Graph
from lanewise.ir.expr import Buffer, Computed, Expr, Guard, Op, Scan, Tensor
from lanewise.ir.index import Size, locals_in
from lanewise.ir.program import Program
from lanewise.ir.types import bits
from lanewise.ir.walk import nodes, tensors
from lanewise.regions.resources import Resource, changed_by, indices_of, named_by, sharing_memory


@frozen
class _Facts:
    """Sets of resources are bit masks."""

    sources: tuple[Tensor, ...]
    is_constant: bool
    from_indices: int | None  # the cost of computing it, if it reads no memory
    is_repeatable: bool  # computing it again beats reading a copy
    depends_on: int
    repeat_depends_on: int  # leaving out what lies behind the sources that aren't repeatable


class Placement:
    def __init__(self, program: Program, graph: Graph) -> None:
        self.computed_in: dict[Tensor, set[int]] = {}
        self.stored_by: dict[Tensor, int] = {}
        self._program, self._graph = program, graph
        self._bits: dict[Resource, int] = {}
        for resource in (resource for end in graph.ends for resource in changed_by(end)):
            if resource not in self._bits:
                alike = sharing_memory(program, resource) if isinstance(resource, Buffer) else [resource]
                self._bits |= dict.fromkeys(alike, 1 << len(self._bits))
        self._changes: dict[tuple[int, int], int] = {}

        uses: defaultdict[Tensor, set[int]] = defaultdict(set)
        for block in graph.dominator:
            end = graph.ends[block]
            taken = program.results if end is None else end.tensors
            for tensor in (*(check.failed for check in graph.checks[block]), *taken):
                uses[tensor].add(block)
        self._facts: dict[Tensor, _Facts] = {}
        for tensor in tensors(uses):
            self._facts[tensor] = self._study(tensor)
        for tensor, facts in reversed(self._facts.items()):
            self._place(tensor, facts, uses[tensor])
            for source in facts.sources:
                uses[source] |= self.computed_in[tensor]

    def _mask(self, resources: Iterable[Resource]) -> int:
        return reduce(or_, (self._bits.get(resource, 0) for resource in resources), 0)

    def _study(self, tensor: Tensor) -> _Facts:
        named = named_by(tensor)
        sources = tuple(dict.fromkeys(item for item in named if isinstance(item, Tensor)))
        behind = [self._facts[source] for source in sources]
        buffers = [item for item in named if isinstance(item, Buffer)]
        sizes = {atom for index in indices_of(tensor) for atom in index.atoms() if isinstance(atom, Size)}
        is_constant = (
            sizes <= self._program.fixed
            and all(buffer.constant for buffer in buffers)
            and all(facts.is_constant for facts in behind)
        )
        parts = nodes(tensor.body)
        costs = [facts.from_indices for facts in behind if facts.from_indices is not None]
        from_indices = None
        if not buffers and len(costs) == len(behind) and not any(map(_loops, parts)):
            from_indices = min(cost(tensor.body) + sum(costs), WORTH_STORING)
        is_light = from_indices is not None and from_indices < WORTH_STORING
        own = self._mask(item for item in named if not isinstance(item, Tensor))
        return _Facts(
            sources,
            is_constant,
            from_indices,
            is_constant or is_light or all(map(_only_moves, parts)),
            reduce(or_, (facts.depends_on for facts in behind), own),
            reduce(or_, (facts.repeat_depends_on for facts in behind if facts.is_repeatable), own),
        )

    def _holds(self, depends_on: int, made: int, block: int) -> bool:
        """Whether nothing of `depends_on` changes on the way."""
        if not depends_on or not self._graph.dominates(made, block):
            return True
        if (made, block) not in self._changes:
            ends = (self._graph.ends[each] for each in self._graph.between(made, block))
            self._changes[made, block] = self._mask(item for end in ends for item in changed_by(end))
        return not depends_on & self._changes[made, block]

    def _place(self, tensor: Tensor, facts: _Facts, uses: set[int]) -> None:
        graph = self._graph
        made = graph.block_of(tensor)
        if facts.is_repeatable:
            anew = {block for block in uses if self._holds(facts.repeat_depends_on, made, block)}
        else:
            anew = {block for block in uses if not graph.dominates(made, block)}
        self.computed_in[tensor] = anew
        if not (others := uses - anew):
            return
        home = made if facts.is_repeatable else graph.common_dominator(list(others))
        while entered := [header for header in graph.loops[home] if header not in graph.loops[made]]:
            home = graph.dominator[entered[0]]
        if not self._holds(facts.depends_on, made, home):
            home = made
        anew.add(home)
        if others != {home}:
            self.stored_by[tensor] = home
        if not all(self._holds(self._mask(locals_in(*tensor.shape[1:])), home, block) for block in others):
            raise UnsupportedError(
                f"An array is used after the sizes in its shape have changed.\n{tensor.source}"
            )


def _loops(expr: Expr) -> bool:
    return bool(expr.binds) or isinstance(expr, Scan)


def _only_moves(expr: Expr) -> bool:
    """As a view, a load and a widening cast do. A look-up for each element is work."""
    if isinstance(expr, Op):
        return expr.name in ("cast", "bitcast") and bits(expr.dtype) >= bits(expr.operands[0].dtype)
    looks_up = any(isinstance(atom, Computed) and atom.axes for i in expr.indices for atom in i.atoms())
    return not (looks_up or _loops(expr) or isinstance(expr, Guard))
