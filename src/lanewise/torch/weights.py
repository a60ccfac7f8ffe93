"""Frozen weights as constants, which stay the same objects until PyTorch sees the weights change."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from lanewise.api.dlpack import from_dlpack
from lanewise.runtime.constant import Constant

# Shared by all graphs, so that a prompt and its decoding use one packed copy. A constant keeps its tensor's
# memory alive but not the tensor, so no other tensor can turn up at the address in a stamp.
_constants = WeakIdKeyDictionary()


def stamp_of(tensor: Any) -> Hashable:
    """Changes when the contents do, unless that is done behind PyTorch's back, as through `.data`."""
    try:
        return tensor.data_ptr(), tensor._version, tensor.stride()
    except RuntimeError:  # an inference tensor counts no versions
        return object()


def constant_for(tensor: Any) -> Constant:
    stamp = stamp_of(tensor)
    if tensor not in _constants or _constants[tensor][0] != stamp:
        _constants[tensor] = stamp, Constant.in_place(from_dlpack(torch.Tensor.detach(tensor), "A weight"))
    constant: Constant = _constants[tensor][1]
    return constant


def forget_weights() -> None:
    _constants.clear()


def _count_fused_step(optimizer: Any, *_: object) -> None:
    """A fused optimiser changes its parameters without counting a version, as the others do."""
    fused = (group["params"] for group in optimizer.param_groups if group.get("fused"))
    changed = [weight for weights in fused for weight in weights if weight in _constants]
    torch.autograd.graph.increment_version([weight for weight in changed if weight.grad is not None])


register_optimizer_step_post_hook(torch.compiler.disable(_count_fused_step))
