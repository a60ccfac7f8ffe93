"""The part that each node plays: run by PyTorch, stored by a kernel, or written out wherever it is used."""

import operator
from collections.abc import Collection, Iterable, Mapping

from torch.fx import Graph, Node

from lanewise.torch.calls import Call, is_symbolic
from lanewise.torch.operators import Kind

ANCHORS = (Kind.PRODUCT, Kind.WINDOW)  # a kernel is built round one of these
LONGEST_INLINED = 40  # steps, in the making of one value from weights and sizes alone


class Dataflow:
    """A view that PyTorch needs is made by PyTorch, so that aliasing and strides are eager's own."""

    def __init__(
        self, graph: Graph, calls: Mapping[Node, Call], state: Collection[Node], *, freeze: bool
    ) -> None:
        """`state` is the model's parameters and buffers."""
        self.calls = calls
        self.in_torch: set[Node] = set()
        self.exposed: set[Node] = set()  # ours, and needed as tensors
        live: set[Node] = set()
        for node in reversed(graph.nodes):
            needed = any(user in self.in_torch for user in node.users)
            if node not in calls:
                if needed or not (node.op == "call_function" and is_symbolic(node)):
                    self.in_torch.add(node)
            elif needed:
                (self.in_torch if calls[node].kind is Kind.VIEW else self.exposed).add(node)
            if node in live or node in self.exposed:
                live.update([node, *(calls[node].operands if node in calls else ())])

        self.steady = dict.fromkeys(state, 0)  # needs no activation; with the steps that it takes
        self.inlined: set[Node] = set()
        self.computed: list[Node] = []  # each belongs to one kernel
        for node in graph.nodes:
            if node in live and node in calls:
                self._place(node, calls[node])

        anchors = [node for node in self.computed if calls[node].kind in ANCHORS]
        fed = (operand for node in anchors for operand in calls[node].operands if operand in self.steady)
        self.weights = set(self.sources(fed))
        # PyTorch counts no write through `.data`, so only the user can promise that a weight is constant.
        self.frozen = self.weights if freeze else set()

    def _place(self, node: Node, call: Call) -> None:
        if node in self.exposed or call.kind in ANCHORS:
            self.computed.append(node)
            return
        steps = 1 + sum(self.steady.get(operand, LONGEST_INLINED) for operand in call.operands)
        is_pick = node.target is operator.getitem and call.operands[0] in self.inlined
        if steps <= LONGEST_INLINED:
            self.steady[node] = steps
        if node in self.steady or is_pick or call.kind in (Kind.VIEW, Kind.COPY):
            self.inlined.add(node)
        else:
            self.computed.append(node)

    def sources(self, nodes: Iterable[Node]) -> list[Node]:
        """The tensors in memory or in a kernel that these are made from."""
        found: dict[Node, None] = {}
        pending, seen = list(nodes), set()
        while pending:
            if (node := pending.pop()) not in self.inlined:
                found[node] = None
            elif node not in seen:
                seen.add(node)
                pending += self.calls[node].operands
        return list(found)

    def reads(self, node: Node) -> list[Node]:
        return self.sources(self.calls[node].operands)
