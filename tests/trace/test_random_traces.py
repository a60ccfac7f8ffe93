import pytest
from tracing import run, traced

import kernelgen
from lanewise.agreement import disagreement


@pytest.mark.parametrize("start", range(0, 400, 100))
def test_random_kernels_trace_to_what_numpy_computes(start):
    for seed in range(start, start + 100):
        kernel = kernelgen.generate(seed)
        result = traced(kernel.function, *kernel.arguments, dynamic=kernel.dynamic)
        actual = run(result, *kernel.arguments, dynamic=kernel.dynamic)
        assert disagreement(actual, kernel.reference) is None, str(kernel)
