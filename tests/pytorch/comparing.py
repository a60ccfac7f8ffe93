"""Running a model with the back end and in eager, side by side."""

import contextlib
import io
import re
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree


def assert_like_eager(actual, expected, tolerance=1e-4):
    """The same types and strides. A value is within a share of itself or, as sums cancel, of the median."""
    for ours, theirs in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        share = tolerance * theirs.is_floating_point()
        sizes = theirs[theirs != 0].double().abs()
        usual = sizes.nanmedian().item() if sizes.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=share, atol=share * usual)
        steps = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
        assert all(size <= 1 or own == wanted for size, own, wanted in steps)


@dataclass
class Counts:
    share: float
    native_calls: int
    kernels: int
    compiled: int


class Compiled:
    """A compiled model that keeps its reports, one for each graph."""

    def __init__(self, model, dynamic=None, **options):
        self.eager, self.text = model, ""
        self._compiled = torch.compile(
            model, backend="lanewise", dynamic=dynamic, options={"report": True, **options}
        )

    def __call__(self, *arguments, **keywords):
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            result = self._compiled(*arguments, **keywords)
        self.text += errors.getvalue()
        return result

    def check(self, *arguments, tolerance=1e-4, **keywords):
        actual = self(*arguments, **keywords)
        assert_like_eager(actual, self.eager(*arguments, **keywords), tolerance)
        return actual

    @property
    def graphs(self):
        found = re.findall(
            r"([\d.]+)% of this.*\n  Native calls: (\d+). Kernels: (\d+). Compiled: (\d+)", self.text
        )
        return [Counts(float(share), *map(int, counts)) for share, *counts in found]

    @property
    def quantized(self):
        return [name for line in re.findall("Quantised: (.*)", self.text) for name in line.split(", ")]
