"""Random subscripts of slices, integers, arrays and masks read and write as NumPy's do."""

import itertools

import numpy as np
import pytest
from tracing import run, traced


def subscript(rng, shape):
    keys, axis = [], 0
    while axis < len(shape) and (not keys or rng.random() < 0.85):
        size, kind = shape[axis], rng.integers(8)
        choices = [
            slice(None, None, int(rng.choice([1, -1, 2]))),
            int(rng.integers(-size, size)),
            None,
            rng.integers(-size, size, [(2,), (1,), (3, 1)][rng.integers(3)]),
            True,
        ]
        if kind < len(choices):
            keys.append(choices[kind])
            axis += kind not in (2, 4)
        else:
            taken = shape[axis : axis + rng.integers(1, 3)]
            keys.append(rng.permutation(np.prod(taken)).reshape(taken) < 2)
            axis += len(taken)
    return [..., *keys] if axis == len(shape) and rng.random() < 0.3 else keys


@pytest.mark.parametrize("seed", range(120))
def test_a_random_subscript(seed):
    rng = np.random.default_rng(seed)
    x = rng.permutation(120).reshape(2, 3, 4, 5)
    keys = subscript(rng, x.shape)
    arrays, numbers = [key for key in keys if isinstance(key, np.ndarray)], itertools.count()
    form = [[next(numbers)] if isinstance(key, np.ndarray) else key for key in keys]

    def kernel(x, *arrays):
        where = tuple([arrays[key[0]] if isinstance(key, list) else key for key in form])
        filled, doubled, turned, added = x + 0, x + 1, x + 2, x + 3
        filled[where] = -1
        doubled[where] *= 2
        turned[where] = np.flip(x[where])
        np.add.at(added, where, x[where])
        return x[where], filled, doubled, turned, added

    for found, wanted in zip(run(traced(kernel, x, *arrays), x, *arrays), kernel(x, *arrays), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
