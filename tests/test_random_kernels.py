"""Seeded random kernels agree in NumPy, in the loop interpreter and as compiled code."""

import pytest

import differential
import kernelgen
import random_calls
import random_layers
from cases import ARM, X86
from emulators import marks_for

TARGETS = [*X86, *ARM]


@pytest.mark.parametrize("seed", range(60))
def test_on_this_machine(seed):
    differential.check(seed, "native")


@pytest.mark.parametrize("target", [pytest.param(target, marks=marks_for(target)) for target in TARGETS])
@pytest.mark.parametrize("number", range(7))
def test_on_each_target(number, target):
    differential.check(100 + number * len(TARGETS) + TARGETS.index(target), target)


@pytest.mark.parametrize("target", [pytest.param(target, marks=marks_for(target)) for target in TARGETS])
@pytest.mark.parametrize("number", range(3))
def test_a_random_layer(number, target):
    random_layers.check(number * len(TARGETS) + TARGETS.index(target), target)


@pytest.mark.parametrize("seed", range(24))
def test_a_sequence_of_calls(seed):
    random_calls.check(seed, "native")


def test_the_generator_keeps_a_sum_that_cancels_to_noise():
    builder = kernelgen.Builder(0)
    builder.add("{a}.mean()", builder.add("{a} - {a}.mean(0)", builder.argument("float32", 4, 3)))
    assert builder.lines == ["t0 = x0 - x0.mean(0)", "t1 = t0.mean()"]
