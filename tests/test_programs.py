"""The benchmark's whole programs agree with NumPy, and run no Python when they are warm."""

import copy
import sys

import numpy as np
import pytest

import lanewise as lw
from programs import CASES


def leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for part in tree for leaf in leaves(part)]
    if isinstance(tree, dict) or hasattr(tree, "__dict__"):
        return leaves(list((tree if isinstance(tree, dict) else vars(tree)).values()))
    return [] if tree is None else [tree]


@pytest.mark.parametrize(("function", "maker"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_a_program_agrees_in_results_and_arguments_and_is_one_native_call(function, maker):
    arguments, kernel, entered = maker(), lw.jit(function), []
    theirs = copy.deepcopy(arguments)
    expected = leaves([function(*theirs), theirs])
    for _ in range(3):
        ours = copy.deepcopy(arguments)
        entered.clear()
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
        result = kernel(*ours)
        sys.setprofile(None)
        for actual, wanted in zip(leaves([result, ours]), expected, strict=True):
            assert type(actual) is type(wanted)
            tolerance = 1e-4 * (np.asarray(wanted).dtype.kind == "f")
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
    assert not entered
