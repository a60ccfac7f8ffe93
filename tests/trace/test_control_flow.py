"""Branches, loops and writes mean what Python means, in the results and in the arguments."""

import numpy as np
import pytest
from flows import CASES

import lanewise as lw


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected


@pytest.mark.parametrize(("function", "maker"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_a_program_gives_and_writes_what_python_does(function, maker):
    ours, theirs = maker(), maker()
    assert_same(lw.jit(function)(*ours), function(*theirs))
    assert_same(ours, theirs)
