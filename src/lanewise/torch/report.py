"""What runs where, with each operator's share of the graph's arithmetic."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from lanewise.torch.graph import CompiledGraph
from lanewise.torch.layers import name_of
from lanewise.torch.tensors import tensors_in, value_of

aten = torch.ops.aten


def arithmetic(node: Node) -> int:
    """Operations in the call that is being compiled. Where we know no better, one for each element."""
    target, results = node.target, tensors_in(value_of(node))
    if not isinstance(target, torch._ops.OpOverload) or target.is_view or target is aten._unsafe_view.default:
        return 0
    operands = [tensor for source in node.all_input_nodes for tensor in tensors_in(value_of(source))]
    match target.overloadpacket:
        case aten.mm | aten.bmm | aten.mv | aten.dot | aten._int_mm:
            return 2 * _count(results[0].shape) * _count(operands[0].shape[-1:])
        case aten.addmm | aten.baddbmm | aten.addmv:
            return 2 * _count(results[0].shape) * _count(value_of(node.args[1]).shape[-1:])
        case aten.convolution:
            places = operands[0] if node.args[6] else results[0]
            return 2 * _count(places.shape) * _count(value_of(node.args[1]).shape[1:])
        case aten._scaled_dot_product_flash_attention_for_cpu:
            return 4 * _count(results[0].shape) * _count(value_of(node.args[1]).shape[-2:-1])
        case aten.embedding | aten.index_select | aten.index | aten.gather:
            return _count(results[0].shape)
    return max((_count(tensor.shape) for tensor in (*operands, *results)), default=0)


def _count(shape: Sequence[Any]) -> int:
    return math.prod(int(optimization_hint(size, fallback=1)) for size in shape)


def report(graph: Graph, compiled: CompiledGraph) -> str:
    whole = max(sum(map(arithmetic, graph.nodes)), 1)
    work: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for node, reason in compiled.refusals.items():
        work[f"{node.target}: {reason}"] += arithmetic(node)
        calls[f"{node.target}: {reason}"] += 1
    kernels = sum(len(runner.region.kernels) for runner in compiled.regions)
    lines = [
        f"lanewise: {1 - work.total() / whole:.1%} of this graph's arithmetic runs in our kernels.",
        f"  Native calls: {len(compiled.regions)}. Kernels: {kernels}. Compiled: {compiled.compiles}.",
    ]
    if names := dict.fromkeys(name_of(node) or node.name for node in compiled.quantized):
        lines.append(f"  Quantised: {', '.join(names)}")
    lines += [
        f"  In PyTorch: {count / whole:.1%}, {calls[what]} x {what}" for what, count in work.most_common()
    ]
    return "\n".join(lines)
