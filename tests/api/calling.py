"""Calls that go through both the slow path and the native one."""

import dataclasses
import sys

import numpy as np


def python_frames_in(call):
    """The functions of lanewise that ran, and the result."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("lanewise"):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        result = call()
    finally:
        sys.setprofile(None)
    return names, result


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        return np.testing.assert_array_equal(actual, expected, strict=True)
    if (parts := _parts(expected)) is None:
        return np.testing.assert_equal(actual, expected)
    for got, wanted in zip(_parts(actual), parts, strict=True):
        assert_same(got, wanted)
    return None


def _parts(node):
    """None for a plain value."""
    if isinstance(node, tuple | list | dict):
        return list(node.items() if isinstance(node, dict) else node)
    if dataclasses.is_dataclass(node):
        return [getattr(node, field.name) for field in dataclasses.fields(node)]
    return list(vars(node).items()) if hasattr(node, "__dict__") and not callable(node) else None


def check_cold_and_warm(kernel, *arguments, reference=None, **keywords):
    """Each of three calls gives NumPy's result, and the last runs no Python."""
    expected = (reference or kernel.py_func)(*arguments, **keywords)
    for _ in range(3):
        frames, actual = python_frames_in(lambda: kernel(*arguments, **keywords))
        assert_same(actual, expected)
    assert frames == []


def integers(*shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(-100, 100, shape).astype(dtype)


def add(a, b):
    return a + b


def gemm(x, w):
    return x.astype(np.int32) @ w.astype(np.int32).T
