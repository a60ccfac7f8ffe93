"""Tensors whose values aren't what lies at their address."""

import numpy as np
import pytest
import torch
from comparing import Compiled
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import lanewise as lw


def shrunk(size, start=0):
    tensor = torch.ones(64 + start)[start:]
    tensor.untyped_storage().resize_(size)
    return tensor


def negated():
    return torch.complex(torch.ones(64), torch.ones(64)).conj().imag


LACKING = {
    "zero": lambda: torch._efficientzerotensor(64),
    "view of zero": lambda: torch._efficientzerotensor(80)[16:],
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(64)),
    "meta": lambda: torch.ones(64, device="meta"),
    "wrapper": lambda: TwoTensor(torch.ones(64), torch.ones(64)),
    "functional": lambda: torch._to_functional_tensor(torch.ones(64)),
    "sparse": lambda: torch.ones(64).to_sparse(),
    "negated": negated,
    "freed": lambda: shrunk(0),
    "view of freed": lambda: shrunk(0, 16),
    "cut short": lambda: shrunk(252),
}


@pytest.mark.parametrize("name", LACKING)
def test_a_kernel_refuses_a_tensor_without_storage(name):
    kernel, tensor = lw.jit(lambda x: x + 1), LACKING[name]()
    for use in kernel, lw.constant, lambda out: kernel(np.ones(64, np.float32), out=out):
        with pytest.raises(lw.ArgumentError, match="Pass"):
            use(tensor)


def test_a_kernel_refuses_a_tensor_inside_vmap():
    with pytest.raises(lw.ArgumentError, match="no storage"):
        torch.vmap(lw.jit(lambda x: x + 1))(torch.ones(2, 4))


def test_a_kernel_takes_empty_expanded_and_subclassed_tensors():
    class Marked(torch.Tensor):
        pass

    for tensor in torch.ones(0, 3), torch.ones(9)[8:].expand(5, 7), torch.ones(3).as_subclass(Marked):
        np.testing.assert_array_equal(lw.jit(lambda x: x + 1)(tensor), tensor.numpy() + 1, strict=True)


@pytest.mark.parametrize("name", ["zero", "view of zero", "negated"])
def test_the_back_end_reads_a_lazy_tensor(name):
    compiled = Compiled(lambda x, y: (x + 1) * y)
    for x in torch.ones(64), LACKING[name]():
        compiled.check(x, torch.arange(64.0))


def test_the_back_end_reads_lazy_zeros_that_are_made_in_the_graph_or_frozen():
    Compiled(lambda x: torch._efficientzerotensor(64).expand(2, 64) + x).check(torch.arange(64.0))
    layer = torch.nn.Linear(8, 8)
    layer.weight = torch.nn.Parameter(torch._efficientzerotensor(8, 8), requires_grad=False)
    torch.testing.assert_close(Compiled(layer, freeze=True)(torch.ones(2, 8)), layer.bias.expand(2, 8))


def test_the_back_end_reads_the_parts_of_a_wrapper():
    result = Compiled(lambda x: x * 2 + 1)(TwoTensor(torch.ones(4), torch.zeros(4)))
    assert (result.a.tolist(), result.b.tolist()) == ([3] * 4, [1] * 4)


@pytest.mark.parametrize("name", ["freed", "view of freed", "cut short", "fake"])
def test_the_back_end_refuses_a_tensor_without_storage(name):
    compiled = Compiled(lambda x: x + 1)
    compiled.check(torch.ones(64))
    with pytest.raises((lw.ArgumentError, RuntimeError)):
        compiled(LACKING[name]())


def test_the_back_end_refuses_weights_that_were_freed():
    model, x = torch.nn.Linear(8, 8), torch.ones(2, 8)
    compiled = Compiled(model)
    compiled.check(x)
    model.weight.untyped_storage().resize_(0)
    with pytest.raises(lw.ArgumentError, match="no storage"):
        compiled(x)


def test_a_captured_tensor_is_read_at_each_call():
    layer, gain, x = torch.nn.Linear(40, 40), torch.tensor(2.0), np.ones(40, np.float32)
    kernel = lw.jit(lambda x: x * layer.weight.detach().numpy() * gain.item())
    for _ in range(5):
        layer.weight.data += 1
        gain += 1
        for _ in range(3):
            np.testing.assert_array_equal(kernel(x), kernel.py_func(x))
