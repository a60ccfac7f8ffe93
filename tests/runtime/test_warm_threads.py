"""Warm calls while other threads add entries. On a build of Python without the GIL, they truly overlap."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lanewise as lw

DTYPES = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.float32, np.float64]


def test_calls_go_on_while_entries_are_added():
    kernel, done = lw.jit(lambda x: x + x), threading.Event()
    arrays = [np.full((2,) * rank, 3, dtype) for dtype in DTYPES for rank in (1, 2)]
    ready = arrays[:1]

    def call():
        while not done.wait(1e-4):
            x = ready[-1]
            np.testing.assert_array_equal(kernel(x), x + x, strict=True)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            for x in arrays:
                ready.append(x)
                for _ in range(3):
                    np.testing.assert_array_equal(kernel(x), x + x, strict=True)
        finally:
            done.set()
        for caller in callers:
            caller.result()


def test_the_warm_call_keeps_its_entries_and_frees_them():
    kernel, x = lw.jit(lambda x: x + 1), np.arange(4)
    for _ in range(3):
        kernel(x)
    call, alive = kernel.__call__, weakref.ref(kernel)
    del kernel
    gc.collect()
    np.testing.assert_array_equal(call(x), x + 1)
    del call
    gc.collect()
    assert alive() is None
