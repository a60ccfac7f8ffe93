"""Ctrl-C inside a region, whose kernels run in one native call."""

import os
import signal
import threading
import time

import pytest
import torch


@pytest.fixture
def interrupt_soon():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, usual)


def outer(x):
    return torch.sin(x[:, None] * x).sum(-1)


def layers(x):
    for _ in range(40):
        x = torch.tanh(x @ x.T @ x)
    return x


@pytest.mark.parametrize(
    ("function", "small", "large"), [(outer, [100], [10**7]), (layers, [40, 30], [6000, 5000])]
)
def test_a_region_stops_and_runs_again(interrupt_soon, function, small, large):
    compiled, x = torch.compile(function, backend="lanewise", dynamic=True), torch.ones(small)
    torch.testing.assert_close(compiled(x), function(x))
    huge, start = torch.ones(large), time.monotonic()
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        compiled(huge)
    assert time.monotonic() - start < 10  # the call would take minutes
    torch.testing.assert_close(compiled(x), function(x))


def test_a_region_with_very_long_rows():
    def function(x):
        return torch.tanh(x * torch.tanh(x).amax(-1, keepdim=True)).amax(-1)

    compiled = torch.compile(function, backend="lanewise", dynamic=True)
    for length in (100, 40_000_000, 200):
        x = torch.zeros(2, length)
        x[0, -1], x[1, length // 2] = 1, 2
        torch.testing.assert_close(compiled(x), function(x.amax(-1, keepdim=True)))
