"""Each call frees its device memory in finalisers, where Python drops exceptions."""

import gc
import sys
import weakref

import numpy as np
import pytest

import lanewise as lw


def test_an_interrupt_while_a_call_frees_its_buffers_is_not_lost():
    def interrupt(frame, event, _):
        if event == "call" and frame.f_back.f_code is weakref.finalize.__call__.__code__:
            raise KeyboardInterrupt  # which also ends the profiling

    kernel, x = lw.jit(lambda x: x + 1, target="vulkan"), np.arange(8, dtype=np.int32)
    kernel(x)
    gc.collect()
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel(x)
    finally:
        sys.setprofile(None)
    np.testing.assert_array_equal(kernel(x), x + 1)
